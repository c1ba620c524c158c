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
SALTED: int = lib.BULLA_SIGNING_SALTED
_uncleared = ffi.new_allocator(should_clear_after_alloc=False)


def unsalted_level(device: int, epoch: int, seq: int) -> int:
    return int(lib.bulla_level(device, epoch, seq))


def salt_of(seal: Any) -> bytes | None:
    return bytes(seal.commitment) if seal.signing & SALTED else None


class Position(NamedTuple):
    """A run of one epoch's records, with all that decides their levels."""

    device: int
    epoch: int
    first_seq: int
    rows: int
    salt: bytes | None = None

    def seal(self) -> Any:
        """A bulla_seal that has these fields and no others."""
        seal = ffi.new("bulla_seal *")
        seal.device, seal.epoch, seal.first_seq, seal.rows, salt = self
        if salt is not None:
            seal.signing, seal.commitment = SALTED, salt
        return seal

    def levels(self) -> NDArray[np.uint8]:
        found = np.empty(self.rows, np.uint8)
        lib.bulla_seal_levels(ffi.from_buffer(found), self.seal())
        return found


def positions(leaves: Nodes) -> list[Position]:
    """A device may sign a leaf that no seal could have."""
    found, size = [], lib.BULLA_COMMITMENT_SIZE
    fields = leaves[["device", "epoch", "first_seq", "rows", "right"]].tolist()
    for device, epoch, first_seq, rows, right in fields:
        if min(device, epoch, first_seq, rows) < 0 or rows > lib.BULLA_MAX_EPOCH_ROWS:
            raise AlteredError(f"device {device} signed a malformed leaf", epoch=epoch)
        salt = right[:size] if right[size] & SALTED else None
        found.append(Position(device, epoch, first_seq, rows, salt))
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
        sampler, _ = self.plan()
        return sum(lib.bulla_sample_choose(sampler, each.seal()) for each in positions(leaves))

    def steerable(self, leaves: Nodes) -> int:
        """How many of these records it takes or leaves by a level that was known in advance."""
        if not (self.signing & GSC or self.round) or self.plan()[1] in (0, 1):
            return 0
        return sum(each.rows for each in positions(leaves) if each.salt is None)
