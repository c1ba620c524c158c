"""Batches: frames that hold the bodies of many. See docs/spec/frames.md."""

import struct
from collections.abc import Iterable, Iterator

from pgbulla.gateway import frames
from pgbulla.gateway.frames import BATCH, BadFrameError, Reason

_HEADER = struct.Struct("<BI")
# Of a record. It keeps a batch from being a million things to refuse.
_LEAST_BODY = 40
_KINDS = frozenset((frames.RECORD, frames.NODE, frames.SEAL))

Item = tuple[int, bytes]


def items(frame: bytes) -> list[Item]:
    """The kind and body of each frame in a batch, or else of this frame itself."""
    return list(_split(frame)) if frame[1] == BATCH else [(frame[1], frame[22:-4])]


def batch(address: bytes, contents: Iterable[Item]) -> bytes:
    body = b"".join(_HEADER.pack(kind, len(body)) + body for kind, body in contents)
    return frames.frame(BATCH, address, body)


def seals_apart(frame: bytes) -> list[bytes]:
    """A batch less its seals, and then those as frames, since a relay endorses each by itself."""
    try:
        contents = items(frame) if frame[1] == BATCH else []
    except BadFrameError:
        return [frame]  # the last gateway refuses it whole
    address = frame[2:22]
    if seals := [frames.frame(k, address, body) for k, body in contents if k == frames.SEAL]:
        return [batch(address, (item for item in contents if item[0] != frames.SEAL)), *seals]
    return [frame]


def _split(frame: bytes) -> Iterator[Item]:
    at, end = 22, len(frame) - 4
    while at < end:
        kind, size = _HEADER.unpack_from(frame, at)
        start, at = at + _HEADER.size, at + _HEADER.size + size
        if at > end or size < _LEAST_BODY:
            raise BadFrameError(Reason.MALFORMED, "the batch's sizes do not add up")
        if kind not in _KINDS:
            raise BadFrameError(Reason.UNSUPPORTED, f"a batch holds no frame of kind {kind}")
        yield kind, frame[start:at]
