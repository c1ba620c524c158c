"""Statements that read many records take turns.

Each needs tens of megabytes for batches on their way and for sorting, and all share one
interpreter, so running many at once would take more memory and no less time. One that has waited
also finds in the cache what the others fetched. A turn lapses by itself: a forgotten cursor, a
stalled server or a very long scan delays the others only briefly.
"""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from pgbulla.keyring.keyring import Keyring
from pgbulla.read.session import Session, Snapshot
from pgbulla.server.connection import Server
from pgbulla.verify.history import Tally

# Seconds that a turn lasts: at most, and after its holder's last batch.
_LONGEST, _IDLE = 10.0, 1.0
_GLANCE = 0.05
_MANY_RECORDS, _VERY_MANY_RECORDS = 20_000, 200_000


class Lane:
    """For statements that read at least `least` records. First come, first served."""

    def __init__(self, least: int, width: int, clock: Callable[[], float] = time.monotonic) -> None:
        self.least, self._width, self._clock = least, width, clock
        self._waiting: deque[object] = deque()
        # When each holder got its turn, and when it last read.
        self._held: dict[object, tuple[float, float]] = {}
        self._changed = threading.Condition()

    def enter(self, reader: object, check_cancelled: Callable[[], None]) -> None:
        with self._changed:
            self._waiting.append(reader)
            try:
                while self._waiting[0] is not reader or self._running() >= self._width:
                    self._changed.wait(_GLANCE)
                    check_cancelled()
                self._held[reader] = (self._clock(),) * 2
            finally:
                self._waiting.remove(reader)
                self._changed.notify_all()

    def renew(self, reader: object) -> None:
        with self._changed:
            self._held[reader] = self._held[reader][0], self._clock()

    def leave(self, reader: object) -> None:
        with self._changed:
            del self._held[reader]
            self._changed.notify_all()

    def _running(self) -> int:
        now = self._clock()
        return sum(now < min(got + _LONGEST, read + _IDLE) for got, read in self._held.values())


def new_lanes() -> list[Lane]:
    """A large read keeps about two cores busy: one checks, and the other evaluates."""
    pairs = min(max(len(os.sched_getaffinity(0)) // 2, 1), 4)
    return [Lane(_VERY_MANY_RECORDS, pairs), Lane(_MANY_RECORDS, 2 * pairs)]


class Turn:
    """One snapshot's place in `lanes`, of which the one for the largest reads comes first."""

    def __init__(self, lanes: list[Lane], check_cancelled: Callable[[], None]) -> None:
        self._lanes, self._check_cancelled = lanes, check_cancelled
        self._lane: Lane | None = None
        self._records = 0

    def read(self, records: int) -> None:
        """Returns when so many more may be read."""
        self._records += records
        lane = next((each for each in self._lanes if self._records >= each.least), None)
        if lane and lane is self._lane:
            lane.renew(self)
        elif lane:
            self.close()
            lane.enter(self, self._check_cancelled)
            self._lane = lane

    def close(self) -> None:
        if lane := self._lane:
            self._lane = None
            lane.leave(self)


@dataclass(frozen=True)
class _PacedSnapshot(Snapshot):
    turn: Turn

    def sealed_tally(self, *arguments: Any, **options: Any) -> Tally:
        return replace(super().sealed_tally(*arguments, **options), pace=self.turn.read)


class PacedSession(Session):
    def __init__(self, server: Server, keyring: Keyring, lanes: list[Lane]) -> None:
        super().__init__(server, keyring)
        self._lanes = lanes

    @contextmanager
    def snapshot(self, *arguments: Any, **options: Any) -> Iterator[Snapshot]:
        with (
            super().snapshot(*arguments, **options) as snapshot,
            closing(Turn(self._lanes, self.server.check_cancelled)) as turn,
        ):
            yield _PacedSnapshot(self, snapshot.manifest, snapshot.seen, turn)
