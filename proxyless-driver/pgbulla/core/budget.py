"""The rounds that one period's sealed counts give under a budget. See docs/guides/sampling.md.

A device's own round is the least that keeps at most `device_budget` of its records. The shared
round is the least at which all devices fit the budget, each counting for at most `device_budget`. A
device keeps what the higher of the two keeps.

Dropped records never come back, so no round may fall when records are added. That is why a device
past its cap counts for the whole cap, and not for the fewer records that its own round keeps.
"""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from pgbulla.core.history import Integers
from pgbulla.core.sample import LEVELS, round_of


def _none() -> Integers:
    return np.zeros(LEVELS, np.int64)


@dataclass
class Tally:
    """`charged` has the records of each level that count towards the shared round."""

    budget: int
    device_budget: int | None = None
    charged: Integers = field(default_factory=_none)
    devices: dict[int, Integers] = field(default_factory=dict)

    def add(self, device: int | None, counts: Integers) -> None:
        """Counts of no device are charged in full."""
        if device is None or self.device_budget is None:
            self.charged = self.charged + counts
            return
        before = self.devices.get(device, _none())
        self.devices[device] = after = before + counts
        cap = self.device_budget
        self.charged = self.charged + _highest(after, cap) - _highest(before, cap)

    def copy(self) -> Self:
        return replace(self, devices=dict(self.devices))

    def shared_round(self) -> int:
        return round_of(self.charged, self.budget)

    def own_round(self, device: int) -> int:
        if self.device_budget is None or device not in self.devices:
            return 0
        return round_of(self.devices[device], self.device_budget)

    def round(self, device: int) -> int:
        return max(self.shared_round(), self.own_round(device))


def _highest(counts: Integers, most: int) -> Integers:
    """The counts by level of at most so many records, taken from the highest level down."""
    return np.diff(np.minimum(np.cumsum(counts[::-1]), most), prepend=0)[::-1]
