"""The plans that read a sample: because the query asks for one, or a budget has left no more."""

import math
import secrets
import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import psycopg

from pgbulla.core.history import Integers, Mask
from pgbulla.core.rows import Rows
from pgbulla.core.sample import GSC, Sample
from pgbulla.query.plan.scope import Scope
from pgbulla.query.plan.source import Source
from pgbulla.query.plan.tree import Step
from pgbulla.query.plan.values import UNKNOWN, Values
from pgbulla.query.scans.records import VerifiedScan
from pgbulla.verify.history import History, Tally
from pgbulla.verify.verdict import Sampled


class Asked(NamedTuple):
    percent: float
    seed: int | None


def asked_of(scan: Step, values: Values) -> Asked:
    """The arguments of a scan's TABLESAMPLE, with the errors that PostgreSQL has for them."""
    percent, *seed = given = list(map(values.of, scan.more))
    if any(each is UNKNOWN for each in given):
        raise psycopg.errors.InvalidTablesampleArgument("TABLESAMPLE's arguments have no value")
    if percent is None or not 0 <= float(percent) <= 100:
        raise psycopg.errors.InvalidTablesampleArgument(
            "sample percentage must be between 0 and 100"
        )
    if None in seed:
        raise psycopg.errors.InvalidTablesampleRepeat(
            "TABLESAMPLE REPEATABLE parameter cannot be null"
        )
    return Asked(float(percent), _seed(float(seed[0])) if seed else None)


def _seed(number: float) -> int:
    """A whole number is the same seed as in bulla.sample(). Any other stands for its bits."""
    if math.isfinite(number) and number.is_integer() and abs(number) < 2**63:
        return int(number)
    return int.from_bytes(struct.pack("<d", number), "little", signed=True)


class LocalDraw:
    """A sample that the server cannot draw, of rows that have all been read."""

    def __init__(self) -> None:
        self._seed = secrets.randbits(63)

    def keeps(self, asked: Asked, devices: Integers | int, places: Integers) -> Mask:
        """It depends on each row's place alone, and not on what else was read. This is SplitMix."""
        mixed = np.full(len(places), self._seed if asked.seed is None else asked.seed)
        mixed = mixed.view(np.uint64)
        for part in (devices, places):
            mixed = (mixed + np.asarray(part).astype(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
            mixed = (mixed ^ mixed >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
            mixed = (mixed ^ mixed >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
            mixed ^= mixed >> np.uint64(31)
        return np.asarray(mixed >> np.uint64(11) < asked.percent / 100 * 2**53)


class SampledScan(VerifiedScan):
    """With nothing `asked`, it reads all that the budget has kept, which may be everything."""

    def __init__(self, source: Source, asked: Asked | None) -> None:
        super().__init__(source)
        self._asked = asked

    def rows(self, history: History, scope: Scope) -> Iterator[Rows]:
        table, window = self.table, scope.window
        leaves = history.leaves(window)
        # One round for all epochs, or quiet periods would outweigh busy ones.
        round = int(history.rounds_of(leaves).max(initial=0))
        if not (self._asked or round):
            return super().rows(history, scope)
        percent, seed = self._asked or (100, 0)
        sample = Sample(table.signing, percent, 0, round)
        if not table.signing & GSC:
            sample = sample._replace(seed=history.seed() if seed is None else seed)
        rate = sample.plan()[1]
        seeded = self._asked and not table.signing & GSC
        self.name, self.steerable = "verified sample", sample.steerable(leaves)
        self.sampled = Sampled(
            rate, int(leaves["rows"].sum()), sample.size(leaves), sample.seed if seeded else None
        )
        return history.rows(leaves, self.columns, window, sample)

    def claims(self, tally: Tally, scope: Scope, dry: bool) -> Iterator[str]:
        yield from [f"Sample: {self.sampled}"] if self.sampled else ()
        yield from super().claims(tally, scope, dry)

    @property
    def proves(self) -> str:
        chosen = "the records are exactly the sample that the rate and any seed choose"
        return chosen if self.sampled else super().proves

    def shows(self, scope: Scope) -> str:
        return ", with the rate and any seed" if self.sampled else super().shows(scope)
