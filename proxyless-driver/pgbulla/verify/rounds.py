"""The round that a budget must have reached in each period, from signed counts alone.

Each record has a level, and a budget drops the lowest levels of a period, one a round, until the
rest fit. Levels follow from what a leaf signs, so the reader works out the round by itself, and a
server cannot pass off a withheld record as a dropped one.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import numpy as np

from pgbulla.core.budget import Tally
from pgbulla.core.history import Integers, Nodes, pick
from pgbulla.core.sample import LEVELS, count_levels, positions
from pgbulla.errors import NotSupportedError
from pgbulla.manifest.state import Table
from pgbulla.model.schema import MAX_TIME, MIN_TIME


def periods_of(table: Table, leaves: Nodes) -> Integers:
    return np.asarray(leaves["min_time"] // table.schema.epoch)


def level_counts(leaves: Nodes) -> Integers:
    """A row of counts for each leaf. They follow from its position and salt."""
    counts = np.zeros((len(leaves), LEVELS), np.int64)
    for out, position in zip(counts, positions(leaves), strict=True):
        out[:] = count_levels(position.levels())
    return counts


class PeriodRounds(NamedTuple):
    """`own` is by device, under a device budget."""

    shared: int
    own: Mapping[int, int]

    def of(self, device: int) -> int:
        return max(self.shared, self.own.get(device, 0))


def final_rounds(table: Table, budget: int, leaves: Nodes) -> dict[int, PeriodRounds]:
    """`leaves` are trusted, and for each of their periods they are all that any device sealed."""
    tallies: defaultdict[int, Tally] = defaultdict(lambda: Tally(budget, table.device_budget))
    periods, devices = periods_of(table, leaves).tolist(), leaves["device"].tolist()
    for period, device, counts in zip(periods, devices, level_counts(leaves), strict=True):
        tallies[period].add(device, counts)
    return {period: _rounds(table, period, tally) for period, tally in tallies.items()}


def _rounds(table: Table, period: int, tally: Tally) -> PeriodRounds:
    own = {
        device: max(tally.own_round(device), table.least_own_rounds.get((period, device), 0))
        for device in tally.devices
    }
    return PeriodRounds(max(tally.shared_round(), table.least_rounds.get(period, 0)), own)


class ThinnedError(NotSupportedError):
    """Every record of an epoch was asked for, and the budget has dropped some."""


class Rounds:
    """`leaves` gives the checked leaves of the whole fleet between two times."""

    def __init__(self, table: Table, budget: int, leaves: Callable[[int, int], Nodes]) -> None:
        self._table, self._budget, self._leaves = table, budget, leaves
        self._known: dict[int, PeriodRounds] = {}

    def of(self, leaves: Nodes) -> Integers:
        """The lowest level that each leaf must have kept."""
        rounds, filled = np.zeros(len(leaves), np.int64), leaves["rows"] > 0
        periods = periods_of(self._table, leaves)[filled].tolist()
        known, devices = self.of_periods(periods), leaves["device"][filled].tolist()
        rounds[filled] = [known[p].of(device) for p, device in zip(periods, devices, strict=True)]
        return rounds

    def of_periods(self, periods: Collection[int]) -> dict[int, PeriodRounds]:
        """Each must have records."""
        table = self._table
        if new := sorted(set(periods) - self._known.keys()):
            length = table.schema.epoch
            fleet = self._leaves(
                max(new[0] * length, MIN_TIME), min((new[-1] + 1) * length - 1, MAX_TIME)
            )
            fleet = pick(fleet, np.isin(periods_of(table, fleet), new))
            self._known |= final_rounds(table, self._budget, fleet)
        return {period: self._known[period] for period in periods}

    def check_whole(self, leaves: Nodes) -> None:
        if len(thinned := np.flatnonzero(self.of(leaves))):
            device, epoch = leaves[["device", "epoch"]][thinned[0]].tolist()
            raise ThinnedError(
                f'this needs every record of epoch {epoch} of device "'
                f'{self._table.roster[device].name}", and the budget of "{self._table.name}" has'
                " dropped some. To load more rows, give only those outside the times already stored"
            )
