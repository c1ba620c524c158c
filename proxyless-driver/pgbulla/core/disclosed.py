"""The keys of single epochs and nodes. No other key follows from one."""

from collections.abc import Iterable

from pgbulla.core.binding import check, ffi, lib
from pgbulla.core.crypto import RangeKeys
from pgbulla.core.history import Nodes, Seal, parse_seal
from pgbulla.core.ids import epoch_of, height_of

KEY_SIZE: int = lib.BULLA_KEY_SIZE
_USES = {"epoch": lib.BULLA_KEY_RECORDS, "node": lib.BULLA_KEY_NODE}
KINDS = tuple(_USES)


def epoch_key(seal: Seal, keys: RangeKeys) -> bytes:
    check(lib.bulla_epoch_key(key := ffi.new("uint8_t[]", KEY_SIZE), parse_seal(seal), keys.c))
    return bytes(key)


def node_key(nodes: Nodes, at: int, keys: RangeKeys, epoch_length: int) -> bytes:
    node = ffi.addressof(ffi.from_buffer("bulla_hashed_node[]", nodes)[at], "node")
    check(lib.bulla_node_key(key := ffi.new("uint8_t[]", KEY_SIZE), node, keys.c, epoch_length))
    return bytes(key)


def holding(disclosed: Iterable[tuple[str, int, bytes]]) -> RangeKeys:
    """One device's keys, each with its kind and the id of its node or leaf."""
    by_path = {
        lib.bulla_disclosed_path(_USES[kind], epoch_of(id), height_of(id)): key
        for kind, id, key in disclosed
    }
    return RangeKeys([(by_path[path], path, 0, lib.BULLA_DISCLOSED) for path in sorted(by_path)])
