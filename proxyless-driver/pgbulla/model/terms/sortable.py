"""Columns of values to and from the bytes inside tokens, which sort as the values do."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pgbulla.model.types import Type

_MAX = np.iinfo(np.int64).max


def present(values: pa.Array) -> NDArray[np.uint8]:
    """A byte for each value, which is 0 for NULL."""
    return np.asarray(values.is_valid()).view(np.uint8)


def integers(values: pa.Array) -> NDArray[np.int64]:
    """Exact numbers in units of their last digit. What stands in for NULL is arbitrary."""
    if not pa.types.is_decimal(values.type):
        return np.asarray(values.cast(pa.int64()).fill_null(0))
    return np.ascontiguousarray(_matrix(values).view(np.int64)[:, 0])


def encode(values: pa.Array, type: Type) -> pa.Array:
    size = type.sortable_width
    if type.token_form == "bytes":
        return values.cast(pa.large_binary())
    return _array(fixed(values, type), pa.binary(size), values).cast(pa.large_binary())


def fixed(values: pa.Array, type: Type) -> NDArray[np.uint8]:
    """A row of bytes for each number, time or boolean. What stands in for NULL is arbitrary."""
    if type.token_form == "float":
        floats = values.cast(pa.float64()).to_numpy(zero_copy_only=False)
        bits = floats.view(np.int64)
        keys = np.where(np.isnan(floats), _MAX, np.where(bits < 0, -(bits & _MAX), bits))
        little = keys.view(np.uint8).reshape(-1, 8)
    else:
        little = _matrix(values.cast(pa.int8()) if type.arrow == pa.bool_() else values)
    return from_little(little, type.sortable_width)


def from_little(little: NDArray[np.uint8], size: int) -> NDArray[np.uint8]:
    """From rows of little-endian bytes, each a signed number that fits in `size` of them."""
    big = little[:, size - 1 :: -1].copy()
    big[:, 0] ^= 0x80
    return big


def decode(values: pa.Array, type: Type) -> pa.Array:
    size = type.sortable_width
    if type.token_form == "bytes":
        return values.cast(type.arrow)
    little = _matrix(values.cast(pa.binary(size)))[:, ::-1].copy()
    little[:, -1] ^= 0x80
    if type.token_form == "float":
        keys = little.view(np.int64)
        floats = np.copysign(np.abs(keys).view(np.float64), keys)
        return _array(floats, pa.float64(), values).cast(type.arrow)
    if type.arrow == pa.bool_():
        return _array(little, pa.int8(), values).cast(type.arrow)
    signs = np.repeat((little[:, -1:] >> 7) * 255, type.arrow.byte_width - size, axis=1)
    return _array(np.hstack([little, signs]), type.arrow, values)


def _matrix(values: pa.Array) -> NDArray[np.uint8]:
    size = values.type.byte_width
    data = np.frombuffer(values.buffers()[1] or b"", np.uint8)
    return data[values.offset * size :][: len(values) * size].reshape(-1, size)


def _array(data: NDArray[np.generic], type: pa.DataType, nulls_from: pa.Array) -> pa.Array:
    valid = pc.invert(nulls_from.is_null()).buffers()[1]
    return pa.Array.from_buffers(type, len(nulls_from), [valid, pa.py_buffer(data)])
