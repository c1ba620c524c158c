"""Batches: frames that hold the bodies of many. See docs/spec/frames.md."""

import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from pgbulla.core.parts import run_at
from pgbulla.gateway import frames
from pgbulla.gateway.frames import BATCH, BadFrameError, Reason

_HEADER = struct.Struct("<BI")
# Of a record. It keeps a batch from being a million things to refuse.
_LEAST_BODY = 40
_KINDS = frozenset((frames.RECORD, frames.NODE, frames.SEAL))

# PostgreSQL would try to compress a longer row.
_RUN_BYTES = 1900

Item = tuple[int, bytes]


@dataclass(slots=True)
class Run:
    """Consecutive records with terms alike, which a gateway need not handle one by one."""

    first_body: bytes
    count: int
    data: bytes

    def items(self) -> Iterator[Item]:
        at = 0
        while at < len(self.data):
            kind, size = _HEADER.unpack_from(self.data, at)
            at += _HEADER.size + size
            yield kind, self.data[at - size : at]


def items(frame: bytes) -> list[Item]:
    """The kind and body of each frame in a batch, or else of this frame itself."""
    return [item for it in pieces(frame) for item in (it.items() if isinstance(it, Run) else [it])]


def pieces(frame: bytes) -> list[Item | Run]:
    """As items(), but with a batch's records in runs."""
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


def _split(frame: bytes) -> Iterator[Item | Run]:
    at, end = 22, len(frame) - 4
    while at < end:
        kind, size = _HEADER.unpack_from(frame, at)
        first, start, at = at, at + _HEADER.size, at + _HEADER.size + size
        if at > end or size < _LEAST_BODY:
            raise BadFrameError(Reason.MALFORMED, "the batch's sizes do not add up")
        if kind not in _KINDS:
            raise BadFrameError(Reason.UNSUPPORTED, f"a batch holds no frame of kind {kind}")
        body = frame[start:at]
        count, stop = run_at(frame, first, end, _RUN_BYTES)
        if count:
            yield Run(body, count, frame[first:stop])
            at = stop
        else:
            yield kind, body
