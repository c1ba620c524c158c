"""Exclusions: the epochs that the owner has taken out of a table, and why."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgbulla.errors import ProgrammingError

MAX_REASON_BYTES = 1024


def check_reason(reason: str) -> None:
    if not (reason.strip() and reason.isprintable() and len(reason.encode()) <= MAX_REASON_BYTES):
        raise ProgrammingError(f"a reason is one line of 1 to {MAX_REASON_BYTES:,} bytes")


class Gap(NamedTuple):
    """Consecutive epochs of one device, and their records. The ends are not included."""

    first: int
    end: int
    first_seq: int
    end_seq: int

    @property
    def records(self) -> int:
        return self.end_seq - self.first_seq


def merged(gaps: Iterable[Gap]) -> tuple[Gap, ...]:
    """In order, with an epoch that is kept between any two."""
    found: list[Gap] = []
    for gap in sorted(gaps):
        if not found or found[-1].end < gap.first:
            found.append(gap)
        elif found[-1].end < gap.end:
            found[-1] = found[-1]._replace(end=gap.end, end_seq=gap.end_seq)
    return tuple(found)


@dataclass(frozen=True, eq=False)
class Exclusion:
    """A table's are numbered from 1. `kind` is "retracted" (with its `load`), "pruned" or "lost".

    Each row of `ranges` is a device's number, a Gap, and its least and greatest record time.
    """

    number: int
    kind: str
    reason: str
    at: int
    load: str | None
    ranges: NDArray[np.int64]

    @property
    def devices(self) -> int:
        return len(np.unique(self.ranges[:, 0]))

    @property
    def epochs(self) -> int:
        return int(np.sum(self.ranges[:, 2] - self.ranges[:, 1]))

    @property
    def records(self) -> int:
        return int(np.sum(self.ranges[:, 4] - self.ranges[:, 3]))

    @property
    def times(self) -> tuple[int, int] | None:
        filled = self.ranges[self.ranges[:, 4] > self.ranges[:, 3]]
        return (int(filled[:, 5].min()), int(filled[:, 6].max())) if len(filled) else None


class Exclusions:
    """All of one table's, laid out so that years of them cost a query little."""

    def __init__(self, exclusions: Sequence[Exclusion]) -> None:
        self._exclusions = exclusions
        self._ranges = np.concatenate([np.empty((0, 7), np.int64), *(e.ranges for e in exclusions)])
        self._owners = np.repeat(np.arange(len(exclusions)), [len(e.ranges) for e in exclusions])

    def touching(self, devices: Iterable[int], first: int, last: int) -> list[Exclusion]:
        """Those that may have taken records of these devices from between these times."""
        if not self._exclusions or first > last:
            return []
        device, _, _, first_seq, end_seq, least, greatest = self._ranges.T
        near = (end_seq > first_seq) & (least <= last) & (greatest >= first)
        touched = self._owners[near][np.isin(device[near], list(devices))]
        return [self._exclusions[at] for at in np.unique(touched).tolist()]
