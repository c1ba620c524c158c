"""Seals, chains and arrays of history nodes."""

from collections.abc import Collection, Sequence
from typing import Any, NewType, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from pgbulla.core.binding import check, ffi, lib
from pgbulla.core.crypto import RangeKeys
from pgbulla.core.ids import epoch_of
from pgbulla.core.layout import Layout
from pgbulla.model.schema import Column

NODE_SIZE: int = lib.BULLA_NODE_SIZE
SEAL_SIZE: int = lib.BULLA_SEAL_SIZE

# Offered evidence is the server's word. Checked evidence has been tied to a signature, and only
# verify/ may say so. The difference is mypy's alone: at run time these are arrays and bytes.
OfferedNode = NewType("OfferedNode", np.void)
CheckedNode = NewType("CheckedNode", np.void)
OfferedNodes: TypeAlias = NDArray[OfferedNode]
Nodes: TypeAlias = NDArray[CheckedNode]
# A checked seal. An offered one is plain bytes.
Seal = NewType("Seal", bytes)
_Node = TypeVar("_Node", bound=np.void)
Integers: TypeAlias = NDArray[np.int64]
Mask: TypeAlias = NDArray[np.bool_]


def _fields(struct: str) -> list[tuple[str, str]]:
    """Counts are read as signed, so that numpy never mixes signs and falls back on floats."""
    return [
        (name, f"{'V' if field.type.kind == 'array' else 'i'}{ffi.sizeof(field.type)}")
        for name, field in ffi.typeof(struct).fields
    ]


NODE: np.dtype[Any] = np.dtype([*_fields("bulla_node"), ("hash", "V32"), ("id", "i8")])


def parse_nodes(data: bytes) -> OfferedNodes:
    """Hashes whole nodes laid end to end. They are not trusted until a hash has been matched."""
    nodes = np.empty(len(data) // NODE_SIZE, NODE)
    lib.bulla_nodes_hash(ffi.from_buffer("bulla_hashed_node[]", nodes), data, len(nodes))
    return nodes


def node_bytes(nodes: NDArray[np.void]) -> bytes:
    return nodes.view(np.uint8).reshape(-1, NODE.itemsize)[:, :NODE_SIZE].tobytes()


def join(parts: Sequence[NDArray[_Node]]) -> NDArray[_Node]:
    """np.concatenate, without its copying field by field."""
    return np.frombuffer(b"".join(part.view(np.uint8).data for part in parts), NODE)


def pick(nodes: NDArray[_Node], mask: Mask) -> NDArray[_Node]:
    return nodes.take(np.flatnonzero(mask))


def history_root(epochs: int, peaks: Nodes) -> bytes:
    hasher, root, hashes = (
        ffi.new("bulla_hasher *"),
        ffi.new("uint8_t[32]"),
        peaks["hash"].tobytes(),
    )
    lib.bulla_root_init(hasher, epochs)
    lib.bulla_hash_update(hasher, hashes, len(hashes))
    lib.bulla_hash_final(root, hasher)
    return bytes(root)


def seal_in(bundle: bytes) -> bytes:
    """A bundle is a seal, then its epoch's leaf, then the other nodes that the epoch adds."""
    return bundle[:SEAL_SIZE]


def leaf_in(bundle: bytes) -> bytes:
    return bundle[SEAL_SIZE : SEAL_SIZE + NODE_SIZE]


def parse_seal(data: bytes) -> Any:
    """A bulla_seal, whose fields have the names of the C struct's."""
    seal = ffi.new("bulla_seal *")
    check(lib.bulla_seal_parse(seal, data, len(data)))
    return seal


def seal_hash(seal: Any) -> bytes:
    digest = ffi.new("uint8_t[32]")
    lib.bulla_seal_hash(digest, seal)
    return bytes(digest)


def epoch_hash(seal: Any) -> bytes:
    """What the epoch's leaf holds of the seal."""
    digest = ffi.new("uint8_t[32]")
    lib.bulla_epoch_hash(digest, seal)
    return bytes(digest)


class Chain:
    """One device's chain, followed with public keys alone."""

    def __init__(self, owner: bytes, table: bytes, device: int) -> None:
        self._c = ffi.new("bulla_chain *", [owner, table, device])

    def resume(self, seal: Any, peaks: bytes, public_key: bytes) -> None:
        check(lib.bulla_chain_resume(self._c, seal, peaks, len(peaks), public_key))

    def skip_to(self, peaks: Nodes, previous: bytes) -> None:
        """Goes on after the epochs of these trusted peaks, whose seals need not exist any more."""
        for at, height in enumerate(peaks["height"].tolist()):
            ffi.memmove(self._c.peaks + height, node_bytes(peaks[at : at + 1]), NODE_SIZE)
        self._c.epochs, self._c.previous = epoch_of(int(peaks["id"][-1])) + 1, previous
        self._c.next_seq = int(peaks["rows"].sum())

    def extend(self, bundle: bytes, public_key: bytes) -> None:
        check(lib.bulla_chain_extend(self._c, bundle, len(bundle), public_key))


def open_parts(
    layout: Layout, nodes: Nodes, part: str, data: bytes, keys: Sequence[RangeKeys]
) -> NDArray[np.uint8]:
    """Checks and decrypts the "summary" or "filter" of each node, as one row of the result.

    `keys` are those of the nodes' devices, in the order of their numbers.
    """
    summary = part == "summary"
    size = layout.summary_size if summary else layout.filter_size
    plain, done = np.zeros((len(nodes), size), np.uint8), ffi.new("size_t *")
    held = np.array([(key.address, key.count) for key in keys], np.uintp)
    each = held.take(np.unique(nodes["device"], return_inverse=True)[1], axis=0)
    status = lib.bulla_nodes_open(
        ffi.from_buffer(plain),
        size,
        done,
        ffi.from_buffer("bulla_hashed_node[]", nodes),
        len(nodes),
        lib.BULLA_PART_SUMMARY if summary else lib.BULLA_PART_FILTER,
        (ffi.from_buffer(data), len(data)),
        ffi.from_buffer("bulla_keys[]", each),
        layout.c,
    )
    check(status, done[0])
    return plain


def sum_up(layout: Layout, nodes: Nodes, columns: Collection[Column]) -> Mask:
    """False where a node of version 1 has one of these columns, and only counts its floats."""
    places = [layout.schema.payload.index(c) for c in columns if c in layout.floats]
    before = nodes["columns"] <= min(places, default=lib.BULLA_MAX_COLUMNS)
    return np.asarray(before | (nodes["version"] == lib.BULLA_NODE_FLOATS))


def may_hold(filters: NDArray[np.uint8], keys: Sequence[bytes]) -> Mask:
    """For each filter, whether it may hold any of the keys."""
    count, size = filters.shape
    found = np.zeros((len(keys), count), np.bool_)
    for out, key in zip(found, keys, strict=True):
        value = ffi.from_buffer(key), len(key)
        lib.bulla_filters_test(
            ffi.from_buffer("bool[]", out), ffi.from_buffer(filters), size, count, value
        )
    return np.asarray(found.any(axis=0))
