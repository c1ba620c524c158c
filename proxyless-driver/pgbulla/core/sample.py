"""Sample levels, rounds and samplers."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgbulla.core.binding import check, ffi, lib
from pgbulla.core.history import SEAL_SIZE, Nodes, parse_seal
from pgbulla.errors import AlteredError

LEVELS: int = lib.BULLA_LEVELS
GSC: int = lib.BULLA_SIGNING_GSC
BUDGET: int = lib.BULLA_SIGNING_BUDGET
_uncleared = ffi.new_allocator(should_clear_after_alloc=False)


def level(device: int, epoch: int, seq: int) -> int:
    return int(lib.bulla_level(device, epoch, seq))


def levels(device: int, epoch: int, first_seq: int, rows: int) -> NDArray[np.uint8]:
    found = np.empty(rows, np.uint8)
    lib.bulla_levels(ffi.from_buffer(found), device, epoch, first_seq, rows)
    return found


def positions(leaves: Nodes) -> list[tuple[int, int, int, int]]:
    """The device, epoch, first seq and rows of each. A device may sign what no seal could hold."""
    found: list[tuple[int, int, int, int]] = leaves[
        ["device", "epoch", "first_seq", "rows"]
    ].tolist()
    for position in found:
        if min(position) < 0 or position[3] > lib.BULLA_MAX_EPOCH_ROWS:
            raise AlteredError(f"device {position[0]} signed a malformed leaf", epoch=position[1])
    return found


def count_levels(found: NDArray[np.uint8]) -> NDArray[np.int64]:
    return np.bincount(found, minlength=LEVELS)


def round_of(counts: Sequence[int] | NDArray[np.int64], budget: int) -> int:
    """The least round that keeps at most `budget` of these records."""
    return int(lib.bulla_round([int(count) for count in counts], budget))


def filter_copy(rows: memoryview, keep: NDArray[np.bool_]) -> memoryview:
    """Drops rows in binary COPY format, in place."""
    mask = ffi.from_buffer("bool[]", keep)
    return rows[: lib.bulla_copy_filter(ffi.from_buffer(rows), len(rows), mask)]


class Sample(NamedTuple):
    """`percent` of all records, or as many as `round` keeps. `seed` is a signed 64-bit number."""

    signing: int
    percent: float = 100.0
    seed: int = 0
    round: int = 0

    def plan(self) -> tuple[Any, float]:
        """A bulla_sampler, and the probability that it draws a record."""
        sampler, seed = _uncleared("bulla_sampler *"), self.seed % 2**64
        return sampler, lib.bulla_sample_plan(sampler, self.signing, self.percent, self.round, seed)

    def check(self, leaf: Nodes, seal_and_proof: bytes, pack: bytes) -> None:
        """Needs no key. `leaf` holds one trusted node."""
        node = ffi.addressof(ffi.from_buffer("bulla_hashed_node[]", leaf)[0], "node")
        proof = seal_and_proof[SEAL_SIZE:]
        sent = [(ffi.from_buffer(part), len(part)) for part in (pack, proof)]
        check(lib.bulla_sample_check(self.plan()[0], parse_seal(seal_and_proof), node, *sent))

    def size(self, leaves: Nodes) -> int:
        """How many records it draws from these epochs."""
        (sampler, _), seal, size = self.plan(), ffi.new("bulla_seal *"), 0
        for position in positions(leaves):
            seal.device, seal.epoch, seal.first_seq, seal.rows = position
            size += lib.bulla_sample_choose(sampler, seal)
        return size
