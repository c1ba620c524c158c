"""The coordinator's reads and writes, for one batch of a table that has a budget."""

import time
from functools import cache

import numpy as np
import psycopg

from pgbulla.core import sample
from pgbulla.core.budget import Tally
from pgbulla.core.parts import Seal
from pgbulla.gateway import frames
from pgbulla.gateway.budget import Coordinator, Epoch, Held, Member, Wait
from pgbulla.gateway.frames import Reason
from pgbulla.gateway.intake import Intake, write_records
from pgbulla.server.pending import Pending

_REFUSALS = psycopg.DataError, psycopg.IntegrityError


class BudgetedBatch:
    """`intakes` has every device that was heard or has something pending, their parts written."""

    def __init__(self, pending: Pending, intakes: list[Intake], waits: dict[bytes, Wait]) -> None:
        table = pending.table
        assert table.budget is not None
        self._pending, self._table = pending, table
        self._intakes = {intake.number: intake for intake in intakes}
        self._members = {i.number: Member(i.number, i.head, i.next_seq, i.heard) for i in intakes}
        self._stored: set[tuple[int, int]] = set()
        self._load_records()
        self._load_epochs()
        self._signed = cache(self._signed_counts)
        self._rounds_before = rounds = pending.rounds()
        members = list(self._members.values())
        self._coordinator = Coordinator(table.budget, members, self._signed, dict(rounds), waits)

    def run(self, grace: float) -> None:
        """Accepts what it can, stores what fits, and leaves each device's news in its intake."""
        coordinator = self._coordinator
        while (rounds := coordinator.acceptable()) and not self._accept(rounds):
            pass
        self._signed.cache_clear()
        coordinator.accepted(rounds)
        coordinator.thin(time.monotonic(), grace)
        held = {(m.number, seq) for m in self._members.values() for seq in m.held}
        self._pending.drop_records(list(self._stored - held))
        self._write(held)
        self._save_rounds()
        for number, intake in self._intakes.items():
            member = self._members[number]
            intake.advice = coordinator.advise(member)
            intake.head, intake.next_seq = member.head, member.next_seq

    def _signed_counts(self, period: int) -> Tally:
        table = self._pending.table
        assert table.budget is not None
        tally = Tally(table.budget, table.device_budget)
        for device, counts in self._pending.signed_counts(period):
            tally.add(device, np.array(counts, np.int64))
        return tally

    def _claim(self, device: int, body: bytes) -> Held:
        epoch, seq, at = frames.record_header(body)
        period = at // self._table.epoch_length
        if (level := frames.stated_level(body)) is not None:
            return Held(epoch, period, level, salted=True)
        return Held(epoch, period, sample.unsalted_level(device, epoch, seq))

    def _load_records(self) -> None:
        for device, seq, ends in self._pending.record_ends():
            self._stored.add((device, seq))
            if (member := self._members.get(device)) and seq >= member.head.end_seq:
                member.held[seq] = self._claim(device, ends)
        for device, intake in self._intakes.items():
            member = self._members[device]
            for seq, body in intake.records.items():
                if seq < member.head.end_seq or seq in member.held:
                    intake.repeats += 1
                if seq >= member.head.end_seq:
                    member.seen[seq] = self._claim(device, body)
            member.arrived = member.seen.keys() - member.held.keys()
            member.held |= member.seen

    def _load_epochs(self) -> None:
        for device, body in self._pending.seals():
            if member := self._members.get(device):
                seal = Seal.read(body)
                last = member.epochs[-1].seal if member.epochs else member.head
                if seal.epochs == last.epochs + 1:
                    member.add_epoch(seal)

    def _write(self, positions: set[tuple[int, int]]) -> None:
        """Stores those of this batch's records that are at these positions."""
        for device, intake in self._intakes.items():
            chosen = {s: body for s, body in intake.records.items() if (device, s) in positions}
            intake.again = {s: body for s, body in chosen.items() if (device, s) in self._stored}
            intake.fresh = {s: body for s, body in chosen.items() if s not in intake.again}
            self._stored.update((device, seq) for seq in chosen)
        write_records(self._pending, self._intakes.values())

    def _accept(self, rounds: dict[Epoch, int]) -> bool:
        """Accepts all of the epochs, or else sets aside the seal of one."""
        pending = self._pending
        self._write({(e.device, seq) for e, round in rounds.items() for seq in e.wanted(round)})
        try:
            with pending.connection.transaction():
                for epoch, round in rounds.items():
                    pending.settle_sample(epoch.device, epoch.seal.epochs - 1, round)
                pending.apply_budget()
        except _REFUSALS as error:
            seal = pending.drop_seal(epoch.device, epoch.seal.epochs - 1)
            intake, waiting = self._intakes[epoch.device], self._members[epoch.device].epochs
            frame = frames.frame(frames.SEAL, intake.address, seal)
            intake.reject(Reason.REFUSED, error.diag.message_primary or "", frame)
            del waiting[waiting.index(epoch) :]
            return False
        return True

    def _save_rounds(self) -> None:
        rounds = {period: round for period, round in self._coordinator.rounds.items() if round}
        if rounds != self._rounds_before:
            self._pending.replace_rounds(rounds)
