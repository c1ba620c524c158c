"""Reading what summaries hold of a column of floats. client/floats.h says how they hold it."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from pgbulla.core.binding import ffi, lib
from pgbulla.core.history import Integers, Mask
from pgbulla.core.layout import Layout
from pgbulla.model.schema import Column

_MOMENTS = np.dtype([("sum", "f8"), ("spread", "f8"), ("unit", "i8")])


class FloatTotals:
    """Of one column, for each row of `summaries`. Only the counts mean anything unless `known`."""

    def __init__(self, layout: Layout, column: Column, summaries: NDArray[np.uint8]) -> None:
        self._layout, self._column, self._summaries = layout, column, summaries
        self._slot = layout.slots[layout.schema.payload.index(column)]

    @cached_property
    def counts(self) -> Integers:
        return self._field("count")

    @cached_property
    def known(self) -> Mask:
        """False where a node of version 1 went into the summary: see bulla_nodes_open()."""
        ranks = self._field("min")
        return np.asarray(ranks != np.iinfo(ranks.dtype).min)

    def extreme(self, name: str) -> NDArray[np.floating]:
        """The "min" or the "max", in the column's own type."""
        ranks = self._field(name)
        bits = np.where(ranks < 0, ranks ^ np.iinfo(ranks.dtype).max, ranks)
        return bits.view(f"f{ranks.itemsize}")

    def moments(self) -> NDArray[np.float64]:
        """Rows of the count, the sum, and the sum of squared distances from the mean.

        The last is NaN if a value is not finite, as in PostgreSQL. Otherwise an infinity in either
        sum is an overflow.
        """
        parts = np.ascontiguousarray(self._summaries[:, self._layout.summary_part(self._column)])
        found = np.empty(len(parts), _MOMENTS)
        out = ffi.from_buffer("bulla_moments[]", found)
        lib.bulla_moments_of(out, ffi.from_buffer(parts), self._slot, len(parts))
        least, greatest = self.extreme("min"), self.extreme("max")
        finite = np.isfinite(least) & np.isfinite(greatest)
        with np.errstate(all="ignore"):
            sums = np.ldexp(found["sum"], found["unit"])
            spreads = np.where(finite, np.ldexp(found["spread"], 2 * found["unit"]), np.nan)
            # The bounds add up to the right infinity, NaN or sign of zero.
            by_bounds = ~finite | ((least == 0) & (greatest == 0))
            sums = np.where(by_bounds, least + greatest, sums)
        return np.column_stack([self.counts, sums, spreads])

    def _field(self, name: str) -> Integers:
        field = self._summaries[:, self._layout.summary_field(self._column, name)]
        return np.ascontiguousarray(field).view(f"i{field.shape[1]}").ravel()
