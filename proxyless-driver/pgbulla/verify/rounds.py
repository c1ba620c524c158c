"""The round that a budget must have reached in each period, from signed counts alone."""

from collections import defaultdict

import numpy as np

from pgbulla.core.history import Integers, Nodes
from pgbulla.core.sample import LEVELS, count_levels, positions, round_of
from pgbulla.manifest.state import Table


def periods_of(table: Table, leaves: Nodes) -> Integers:
    return np.asarray(leaves["min_time"] // table.schema.epoch)


def level_counts(leaves: Nodes) -> Integers:
    """A row of counts for each leaf. They follow from its position and salt."""
    counts = np.zeros((len(leaves), LEVELS), np.int64)
    for out, position in zip(counts, positions(leaves), strict=True):
        out[:] = count_levels(position.levels())
    return counts


def final_rounds(table: Table, budget: int, leaves: Nodes) -> dict[int, int]:
    """`leaves` are trusted, and for each of their periods they are all that any device sealed."""
    totals: defaultdict[int, Integers] = defaultdict(lambda: np.zeros(LEVELS, np.int64))
    periods = periods_of(table, leaves).tolist()
    for period, counts in zip(periods, level_counts(leaves), strict=True):
        totals[period] += counts
    return {
        period: max(round_of(counts, budget), table.least_rounds.get(period, 0))
        for period, counts in totals.items()
    }
