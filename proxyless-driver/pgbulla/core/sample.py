"""Sample levels, rounds and samplers."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgbulla.core import ffi, lib

LEVELS: int = lib.BULLA_LEVELS
DIGESTS_SIZE: int = lib.BULLA_DIGESTS_SIZE
GSC: int = lib.BULLA_SIGNING_GSC
BUDGET: int = lib.BULLA_SIGNING_BUDGET
_uncleared = ffi.new_allocator(should_clear_after_alloc=False)


def level(device: int, epoch: int, seq: int) -> int:
    return int(lib.bulla_level(device, epoch, seq))


def levels(device: int, epoch: int, first_seq: int, rows: int) -> NDArray[np.uint8]:
    found = np.empty(rows, np.uint8)
    lib.bulla_levels(ffi.from_buffer(found), device, epoch, first_seq, rows)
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
