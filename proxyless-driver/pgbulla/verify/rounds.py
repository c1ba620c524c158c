"""The round that a budget must have reached in each period, from signed counts alone."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from pgbulla.core.budget import Tally
from pgbulla.core.history import Integers, Nodes
from pgbulla.core.sample import LEVELS, count_levels, positions
from pgbulla.manifest.state import Table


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
