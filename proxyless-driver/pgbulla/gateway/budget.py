"""The coordinator of a storage budget: which records to hold, and which epochs to accept. No I/O.

Round j of a period keeps the records of level j or more. The coordinator raises it whenever the
period's stored and pending records pass the budget. But unsealed records count towards that round,
and an audit believes signed counters alone. So an epoch is accepted only once the seals justify
every record that it lacks: with the others of its period or, if they do not come, after its device
has sent the rest again.

A salted epoch's levels are known only from its seal. Until then each record states its own, and a
record that was lost cannot be told from one that was not wanted.

A device budget enters only what the seals justify. Until they come, one round serves all devices.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pgbulla.core import sample
from pgbulla.core.budget import Tally
from pgbulla.core.parts import Seal

# A device that sends nothing of what it is asked for in this time stops counting for as long.
PATIENCE = 60.0
MAX_EPOCH_ROWS = 65_536


class Held(NamedTuple):
    """What a pending record claims to be."""

    epoch: int
    period: int
    level: int
    salted: bool = False


class Epoch:
    """A pending epoch whose seal and nodes are in. It lacks no record of level `lacks` or more."""

    def __init__(self, device: int, seal: Seal, held: Iterable[int]) -> None:
        self.device, self.seal, self.period = device, seal, seal.period
        rows = seal.end_seq - seal.first_seq
        self.levels = sample.Position(
            device, seal.epochs - 1, seal.first_seq, rows, seal.salt
        ).levels()
        self.counts = sample.count_levels(self.levels)
        self.missing = np.ones(rows, bool)
        self.missing[[seq - seal.first_seq for seq in held if seq in self]] = False
        self.lacks = int(self.levels[self.missing].max()) + 1 if self.missing.any() else 0

    def __contains__(self, seq: int) -> bool:
        return self.seal.first_seq <= seq < self.seal.end_seq

    def wanted(self, round: int) -> list[int]:
        return [self.seal.first_seq + int(i) for i in np.flatnonzero(self.levels >= round)]


@dataclass
class Member:
    """A device. `epochs` continue from `head`, and `seen` has this batch's records, held or not.

    `arrived` has those of them that were not held before.
    """

    number: int
    head: Seal
    next_seq: int
    heard: bool
    held: dict[int, Held] = field(default_factory=dict)
    seen: dict[int, Held] = field(default_factory=dict)
    epochs: list[Epoch] = field(default_factory=list)
    arrived: set[int] = field(default_factory=set)

    def add_epoch(self, seal: Seal) -> None:
        """The seal overrules the levels that its records claimed."""
        self.epochs.append(epoch := Epoch(self.number, seal, self.held))
        for seq, held in self.held.items():
            if seq in epoch:
                self.held[seq] = held._replace(level=int(epoch.levels[seq - seal.first_seq]))


@dataclass
class Wait:
    """From `due` on, an epoch's device is asked for more. It last obliged at `moved`."""

    due: float | None = None
    moved: float | None = None
    stalled: bool = False


class Coordinator:
    """One batch's decisions for one table.

    `signed` gives a period's tally of accepted epochs. `rounds` is by period and
    `waits` by seal hash; both outlast the batch, and are updated in place.
    """

    def __init__(
        self,
        budget: int,
        members: list[Member],
        signed: Callable[[int], Tally],
        rounds: dict[int, int],
        waits: dict[bytes, Wait],
    ) -> None:
        self._budget, self._members, self._signed = budget, members, signed
        self.rounds, self._waits = rounds, waits
        self._asked: dict[Epoch, int] = {}

    def acceptable(self) -> dict[Epoch, int]:
        """The most epochs that lack nothing at the rounds that they give together, with those."""
        epochs = self._leading(lambda _: True)
        while True:
            rounds = self._justified(epochs)
            whole = {epoch for epoch in epochs if epoch.lacks <= rounds[epoch]}
            if len(whole) == len(epochs):
                return rounds
            epochs = self._leading(whole.__contains__)

    def accepted(self, rounds: dict[Epoch, int]) -> None:
        for member in self._members:
            while member.epochs and member.epochs[0] in rounds:
                epoch = member.epochs.pop(0)
                member.head = epoch.seal
                # Whatever raised the round beyond the signed one has to show itself again.
                if epoch.levels.size and epoch.period in self.rounds:
                    self.rounds[epoch.period] = self._signed(epoch.period).shared_round()
            member.held = {s: held for s, held in member.held.items() if s >= member.head.end_seq}

    def thin(self, now: float, grace: float) -> None:
        """Raises the rounds until every period is within the budget, and lets go of the rest."""
        self._ask_overdue(now, grace)
        asked = {(e.device, seq) for e, round in self._asked.items() for seq in e.wanted(round)}
        # The extra level is for records that an overdue epoch needs, whatever the round.
        pending: dict[int, list[int]] = defaultdict(lambda: [0] * (sample.LEVELS + 1))
        for member in self._members:
            for seq, held in member.held.items():
                pending[held.period][-1 if (member.number, seq) in asked else held.level] += 1
        waiting = {epoch.period for member in self._members for epoch in member.epochs}
        for period in self.rounds.keys() - pending.keys() - waiting:
            del self.rounds[period]
        for period in pending.keys() | waiting:
            *counts, needed = pending[period]
            charged = self._signed(period).charged + counts
            least = sample.round_of(charged, max(self._budget - needed, 0))
            self.rounds[period] = max(self.rounds.get(period, 0), least)
        for member in self._members:
            member.held = {
                seq: held
                for seq, held in member.held.items()
                if held.level >= self.rounds[held.period] or (member.number, seq) in asked
            }

    def advise(self, member: Member) -> tuple[int, int] | None:
        """Sets `next_seq`, and returns the period that the device is to send for and its round."""
        advice, last = None, member.head
        for epoch in member.epochs:
            round = self._round(epoch)
            if gaps := [seq for seq in epoch.wanted(round) if seq not in member.held]:
                member.next_seq = gaps[0]
                return epoch.period, round
            advice, last = (epoch.period, round) if epoch.levels.size else advice, epoch.seal
        known = {s: h for s, h in (member.held | member.seen).items() if h.epoch == last.epochs}
        if not known:
            member.next_seq = last.end_seq
            return advice
        # Where the open epoch ends is unknown, so go no further than a record that was seen.
        end = min(max(member.next_seq, max(known) + 1), last.end_seq + MAX_EPOCH_ROWS)
        end, newest = max(end, last.end_seq), known[max(known)]
        round = self.rounds.get(newest.period, 0)
        member.next_seq = end
        if not (newest.salted and round):
            run = sample.Position(member.number, last.epochs, last.end_seq, end - last.end_seq)
            wanted = (last.end_seq + int(i) for i in np.flatnonzero(run.levels() >= round))
            member.next_seq = next((seq for seq in wanted if seq not in member.held), end)
        return newest.period, round

    def _round(self, epoch: Epoch) -> int:
        return min(self.rounds.get(epoch.period, 0), self._asked.get(epoch, sample.LEVELS))

    def _leading(self, test: Callable[[Epoch], bool]) -> list[Epoch]:
        """Each device's epochs up to the first that fails the test."""
        epochs = []
        for member in self._members:
            for epoch in member.epochs:
                if not test(epoch):
                    break
                epochs.append(epoch)
        return epochs

    def _justified(self, epochs: list[Epoch]) -> dict[Epoch, int]:
        """The round of each epoch, if just these epochs were accepted."""
        tallies = {period: self._signed(period).copy() for period in {e.period for e in epochs}}
        for epoch in epochs:
            tallies[epoch.period].add(epoch.device, epoch.counts)
        return {epoch: tallies[epoch.period].round(epoch.device) for epoch in epochs}

    def _ask_overdue(self, now: float, grace: float) -> None:
        """Lowers the round for the epochs that did their part and have waited long enough."""
        waits, members = self._waits, {member.number: member for member in self._members}
        ready = self._leading(lambda epoch: epoch.lacks <= self.rounds.get(epoch.period, 0))
        for seal_hash in waits.keys() - {epoch.seal.hash for epoch in ready}:
            del waits[seal_hash]
        for epoch in ready:
            wait = waits.setdefault(epoch.seal.hash, Wait())
            if wait.due is None and members[epoch.device].heard:
                wait.due = now + (PATIENCE if wait.stalled else grace)

        def overdue(epoch: Epoch) -> bool:
            due = waits.get(epoch.seal.hash, Wait()).due
            return due is not None and due <= now

        # The others count on a device's signed counters, so one that stalls must drop out.
        for epoch, round in self._justified(self._leading(overdue)).items():
            wait, arrived = waits[epoch.seal.hash], members[epoch.device].arrived
            if wait.moved is None or epoch.lacks <= round or arrived & set(epoch.wanted(round)):
                wait.moved = now
            elif wait.moved < now - PATIENCE:
                waits[epoch.seal.hash] = Wait(stalled=True)
        self._asked = self._justified(self._leading(overdue))
