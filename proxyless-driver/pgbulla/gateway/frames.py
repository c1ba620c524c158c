"""Reading devices' frames and writing the replies. See docs/spec/frames.md."""

import struct
import zlib
from enum import StrEnum
from typing import NamedTuple

from pgbulla.core.parts import Seal
from pgbulla.core.sample import LEVELS
from pgbulla.link.names import MAX_FRAME
from pgbulla.model.schema import MAX_TIME, MIN_TIME

RECORD, NODE, SEAL, ANSWER, BATCH, ACK, QUESTION, ROUND = 1, 2, 3, 4, 5, 128, 129, 130
ENDORSED = 16
MAX_REPLY_BODY = 512 - 26

_VERSION = 1
_CRC_RESIDUE = 0x2144DF1C  # the CRC-32 of any bytes followed by their own
_RECORD = struct.Struct("<IQqI")
_TERM = struct.Struct("<IBH")
_ANSWER = struct.Struct("<16sIHH")
_PAYLOAD_SIZES = range(16, (1 << 20) + 1)
_TOKEN_SIZES = range(17, 1042)
_TERM_SIZES = {1: _TOKEN_SIZES, 2: _TOKEN_SIZES, 3: (33,), 4: (65, 97)}
_ORDERED = 2
_LEVEL_MARK = _TERM.pack(0, 5, 1)


class Reason(StrEnum):
    """Why a frame is set aside."""

    CORRUPT = "corrupt"
    MALFORMED = "malformed"
    UNSUPPORTED = "unsupported"
    WRONG_TOPIC = "wrong topic"
    UNKNOWN = "unknown device"
    RETIRED = "retired"
    BAD_SIGNATURE = "bad signature"
    WRONG_PATH = "wrong path"
    WRONG_LINK = "wrong link"
    FORK = "fork"
    REFUSED = "refused"
    TOO_FAR = "too far ahead"
    OVER_LIMIT = "over limit"


class BadFrameError(Exception):
    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


class Rejected(NamedTuple):
    source: str
    reason: Reason
    detail: str
    frame: bytes


def number(address: bytes) -> int:
    return int.from_bytes(address[16:], "little")


def is_fog(frame: bytes) -> bool:
    """Kinds 32 to 47 are for a fog gateway, which may listen on the same topics."""
    return len(frame) > 1 and frame[1] >> 4 == 2


def addressee(frame: bytes) -> bytes:
    """The address in a frame, after checking all but its kind and body."""
    if not 26 <= len(frame) <= MAX_FRAME:
        raise BadFrameError(Reason.MALFORMED, f"a frame has 26 to {MAX_FRAME} bytes")
    if zlib.crc32(frame) != _CRC_RESIDUE:
        raise BadFrameError(Reason.CORRUPT, "the CRC is wrong")
    if frame[0] != _VERSION:
        raise BadFrameError(Reason.UNSUPPORTED, f"the frame is of version {frame[0]}")
    return frame[2:22]


def read_record(body: bytes, ordered: set[int]) -> int:
    """Returns the sequence number, and adds the numbers of the order terms to `ordered`."""
    try:
        _, seq, time, size = _RECORD.unpack_from(body)
        at = _RECORD.size + size
        while at < len(body):
            term, scheme, length = _TERM.unpack_from(body, at)
            if scheme in _TERM_SIZES and length not in _TERM_SIZES[scheme]:
                raise BadFrameError(Reason.MALFORMED, f"term {term} cannot have {length} bytes")
            if scheme == _ORDERED:
                ordered.add(term)
            at += _TERM.size + length
    except struct.error:
        at = -1
    if at != len(body):
        raise BadFrameError(Reason.MALFORMED, "the record's sizes do not add up")
    if seq >> 62 or size not in _PAYLOAD_SIZES or not MIN_TIME <= time <= MAX_TIME:
        raise BadFrameError(Reason.MALFORMED, "the record's number, time or size is out of range")
    return int(seq)


def record_header(body: bytes) -> tuple[int, int, int]:
    """The epoch, sequence number and time that a record's body starts with."""
    epoch, seq, time = struct.unpack_from("<IQq", body)
    return epoch, seq, time


def stated_level(body: bytes) -> int | None:
    """The level that a record's body ends with under a budget. Boards of 0.1.0 state none."""
    return min(body[-1], LEVELS - 1) if body[-8:-1] == _LEVEL_MARK else None


class Answer(NamedTuple):
    cookie: bytes
    term: int
    below: int
    equal: int


def read_answer(body: bytes) -> Answer:
    if len(body) != _ANSWER.size:
        raise BadFrameError(Reason.MALFORMED, f"an answer has {_ANSWER.size} bytes")
    return Answer(*_ANSWER.unpack(body))


def frame(kind: int, address: bytes, body: bytes) -> bytes:
    start = bytes([_VERSION, kind]) + address + body
    return start + zlib.crc32(start).to_bytes(4, "little")


def ack(address: bytes, next_seq: int, head: Seal) -> bytes:
    return frame(ACK, address, struct.pack("<QQ", next_seq, head.epochs) + head.hash)


def sampling_round(address: bytes, period: int, round: int) -> bytes:
    return frame(ROUND, address, struct.pack("<qB", period, round))


def question(cookie: bytes, term: int, tokens: list[bytes]) -> bytes:
    """The body alone, which may be too long to send."""
    sized = (len(token).to_bytes(2, "little") + token for token in tokens)
    return b"".join([cookie, term.to_bytes(4, "little"), *sized])
