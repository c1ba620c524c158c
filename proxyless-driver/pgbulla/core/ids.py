"""A node's id: its device, its last epoch and its height, in one number that sorts in that order.

So a subtree's ids lie between that of its first leaf and its own. Each function takes an int or an
array of them. This is the only Python that knows the bits.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_HEIGHT_BITS, _EPOCH_BITS = 6, 32
_DEVICE_SHIFT = _HEIGHT_BITS + _EPOCH_BITS
_HEIGHT_MASK, _EPOCH_MASK = (1 << _HEIGHT_BITS) - 1, (1 << _EPOCH_BITS) - 1
_HALF_AN_EPOCH = 1 << _HEIGHT_BITS - 1


def node_id(device: Any, epoch: Any, height: Any = 0) -> Any:
    """With a count of epochs for `epoch`, it is the least id past their nodes."""
    return (device << _DEVICE_SHIFT) + (epoch << _HEIGHT_BITS) + height


def device_of(ids: Any) -> Any:
    return ids >> _DEVICE_SHIFT


def epoch_of(ids: Any) -> Any:
    """The last one below the node."""
    return ids >> _HEIGHT_BITS & _EPOCH_MASK


def height_of(ids: Any) -> Any:
    return ids & _HEIGHT_MASK


def first_epoch_of(ids: Any) -> Any:
    return epoch_of(ids) + 1 - (1 << (ids & _HEIGHT_MASK))


def first_leaf_of(ids: Any) -> Any:
    return node_id(device_of(ids), first_epoch_of(ids))


def children_of(ids: NDArray[np.int64]) -> NDArray[np.int64]:
    """All the left children, then all the right ones."""
    return np.concatenate([ids - 1 - (_HALF_AN_EPOCH << (ids & _HEIGHT_MASK)), ids - 1])


def right_edge(id: int) -> list[int]:
    """Its right child, that node's right child, and so on down to a leaf."""
    return [id - step for step in range(1, height_of(id) + 1)]


def peak_ids(device: int, epochs: int) -> list[int]:
    """The roots of the full trees that make up a history of so many epochs, oldest first."""
    heights = [height for height in range(epochs.bit_length()) if epochs >> height & 1]
    return [node_id(device, (epochs >> h << h) - 1, h) for h in reversed(heights)]
