"""Packs of records, made and taken apart without the extension."""

import struct

_HEADER = struct.Struct("<qqI")


def unpacked(pack):
    """Each record's sequence number, time in microseconds, and payload."""
    at = 0
    while at < len(pack):
        seq, time, size = _HEADER.unpack_from(pack, at)
        at += _HEADER.size + size
        yield seq, time, pack[at - size : at]


def packed(seq, time, payload):
    return _HEADER.pack(seq, time, len(payload)) + payload
