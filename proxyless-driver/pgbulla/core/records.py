"""Opening records that the server picked out of their epochs."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from pgbulla.core.binding import CoreError, ffi, lib
from pgbulla.core.crypto import RangeKeys
from pgbulla.core.history import SEAL_SIZE, parse_seal
from pgbulla.core.layout import Layout
from pgbulla.core.rows import Rows
from pgbulla.core.widening import JoiningBuilder
from pgbulla.model.schema import Column

START_SIZE = 12


class Runs(NamedTuple):
    """A bulla_runs: trusted seals end to end, and the server's word on where epochs start."""

    seals: bytes = b""
    starts: bytes = b""

    def newest_first(self) -> Iterator[Any]:
        for at in reversed(range(0, len(self.seals), SEAL_SIZE)):
            yield parse_seal(self.seals[at : at + SEAL_SIZE])


class RecordError(CoreError):
    def __init__(self, status: int, device: int, epoch: int) -> None:
        super().__init__(status)
        self.device, self.epoch = device, epoch if epoch >= 0 else None


def open_records(
    layout: Layout, columns: Collection[Column], packs: Sequence[tuple[int, RangeKeys, Runs, bytes]]
) -> Rows:
    """Checks and decrypts each (device, keys, runs, pack)."""
    room = sum(len(pack) for *_, pack in packs)
    if room >= 1 << 31:  # Arrow's offsets have 32 bits
        raise RecordError(lib.BULLA_TOO_LARGE, packs[0][0], -1)
    rows = JoiningBuilder(
        layout, columns, room // (lib.BULLA_PACK_HEADER + lib.BULLA_TAG_SIZE), room
    )
    epoch = ffi.new("int64_t *")
    for device, keys, (seals, starts), pack in packs:
        known = ffi.from_buffer("bulla_seal[]", seals)
        runs = ffi.new(
            "bulla_runs *", [known, len(known), ffi.from_buffer(starts), len(starts) // START_SIZE]
        )
        before, sent = rows.c.count, (ffi.from_buffer(pack), len(pack))
        if status := lib.bulla_records_open(rows.c, epoch, layout.c, keys.c, runs, sent):
            raise RecordError(status, device, epoch[0])
        rows.devices[before : rows.c.count] = device
    return rows.finish()


def epoch_hash(seal: bytes) -> bytes:
    """Of a seal that parses."""
    digest = ffi.new("uint8_t[32]")
    lib.bulla_epoch_hash(digest, ffi.from_buffer("bulla_seal[]", seal))
    return bytes(digest)
