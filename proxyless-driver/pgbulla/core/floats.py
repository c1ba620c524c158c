"""Reading what summaries hold of a column of floats. client/floats.h says how they hold it."""

import numpy as np
from numpy.typing import NDArray

from pgbulla.core.binding import ffi, lib
from pgbulla.core.history import Integers, Mask
from pgbulla.core.layout import Layout
from pgbulla.model.schema import Column

_PARTS = {
    size: np.dtype([("count", "i8"), ("totals", "V32"), ("min", f"i{size}"), ("max", f"i{size}")])
    for size in (4, 8)
}
_MOMENTS = np.dtype([("sum", "f8"), ("spread", "f8"), ("unit", "i8")])


class FloatTotals:
    """Of one column, for each row of `summaries`. Only the counts mean anything unless `known`."""

    def __init__(self, layout: Layout, column: Column, summaries: NDArray[np.uint8]) -> None:
        self._slot = _, size = layout.slots[layout.schema.payload.index(column)]
        self._parts = summaries[:, layout.summary_part(column)].copy().view(_PARTS[size]).ravel()
        self._highest = (1 << 8 * size - 1) - 1
        self.counts: Integers = self._parts["count"]
        # False where a node of version 1 went into the summary: see bulla_nodes_open().
        self.known: Mask = self._parts["min"] != ~self._highest

    def extreme(self, name: str) -> NDArray[np.floating]:
        """The "min" or the "max", in the column's own type."""
        ranks = self._parts[name]
        bits = np.where(ranks < 0, ranks ^ self._highest, ranks)
        return bits.view(f"f{ranks.itemsize}")

    def moments(self) -> NDArray[np.float64]:
        """Rows of the count, the sum, and the sum of squared distances from the mean.

        The last is NaN if a value is not finite, as in PostgreSQL. Otherwise an infinity in either
        sum is an overflow.
        """
        found = np.empty(len(self._parts), _MOMENTS)
        out = ffi.from_buffer("bulla_moments[]", found)
        lib.bulla_moments_of(out, ffi.from_buffer(self._parts), self._slot, len(found))
        least, greatest = self.extreme("min"), self.extreme("max")
        finite = np.isfinite(least) & np.isfinite(greatest)
        with np.errstate(all="ignore"):
            sums = np.ldexp(found["sum"], found["unit"])
            spreads = np.where(finite, np.ldexp(found["spread"], 2 * found["unit"]), np.nan)
            # The bounds add up to the right infinity, NaN or sign of zero.
            by_bounds = ~finite | ((least == 0) & (greatest == 0))
            sums = np.where(by_bounds, least + greatest, sums)
        return np.column_stack([self.counts, sums, spreads])
