"""Finding out which levels of a table's epochs its budget has dropped."""

from collections.abc import Callable, Collection

import numpy as np

from pgbulla.core.history import Integers, Nodes, pick
from pgbulla.errors import NotSupportedError
from pgbulla.manifest.state import Table
from pgbulla.model.schema import MAX_TIME, MIN_TIME
from pgbulla.verify.rounds import PeriodRounds, final_rounds, periods_of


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
