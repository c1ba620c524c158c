"""A span of record times, and what a node's signed bounds prove about it."""

from typing import NamedTuple

import numpy as np

from pgbulla.core.history import Mask, Nodes
from pgbulla.model.schema import MAX_TIME, MIN_TIME


class Window(NamedTuple):
    """Record times from `first` to `last`, both included."""

    first: int = MIN_TIME
    last: int = MAX_TIME

    @property
    def empty(self) -> bool:
        return self.first > self.last

    def touches(self, nodes: Nodes) -> Mask:
        inside = (nodes["max_time"] >= self.first) & (nodes["min_time"] <= self.last)
        return np.asarray(inside & (nodes["rows"] > 0) & (not self.empty))

    def holds(self, nodes: Nodes) -> Mask:
        return np.asarray((nodes["min_time"] >= self.first) & (nodes["max_time"] <= self.last))


ALL_TIME = Window()
