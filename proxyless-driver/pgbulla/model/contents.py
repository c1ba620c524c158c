"""The rows of a reference table, and the parts in which they are stored."""

import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from pgbulla.errors import NotSupportedError

MAX_ROWS = 250_000
MAX_BYTES = 64 << 20
Ids: TypeAlias = npt.NDArray[np.int64]
# For each column that has a sequence: its last value, and whether that has been given out.
Counters: TypeAlias = list[list[Any]]
Part: TypeAlias = dict[str, Any]

_numbering, _unused = threading.Lock(), [0]


def new_ids(count: int) -> Ids:
    with _numbering:
        _unused[0] += count
        return np.arange(_unused[0] - count, _unused[0], dtype=np.int64)


def too_large(name: str) -> NotSupportedError:
    return NotSupportedError(
        f'"{name}" is a reference table, which holds at most {MAX_ROWS:,} rows and'
        f" {MAX_BYTES >> 20} MiB. For more, make a sealed table: CREATE TABLE name (...)"
        " WITH (device = 'column', time = 'column')"
    )


@dataclass(frozen=True, eq=False)
class Contents:
    """`columns` has each value as PostgreSQL prints it.

    A row keeps its id until it changes, and no other row in this process ever has it. So the ids
    show how any two versions differ. They are not stored.
    """

    ids: Ids
    columns: Sequence[pa.Array]
    counters: Counters = field(default_factory=list)
    # Whatever a reader has made of the columns, to use again.
    encoded: dict[object, Any] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def size(self) -> int:
        """Counts 4 bytes for each value, besides its text."""
        return sum(column.nbytes for column in self.columns)

    @classmethod
    def empty(cls, width: int) -> Self:
        return cls(new_ids(0), [pa.array([], pa.string())] * width)

    def changed(self, gone: Ids, added: "Contents") -> "Contents":
        """Without the rows of these ids, and with others at the end."""
        kept = ~np.isin(self.ids, gone)
        return self._joined(np.flatnonzero(kept), added)

    def after(self, parts: Iterable[Part]) -> "Contents":
        """Copies the rows once, however many parts there are."""
        places, count, counters = np.arange(len(self)), 0, self.counters
        texts: list[list[str | None]] = [[] for _ in self.columns]
        for part in parts:
            first, counters = len(self) + count, part["counters"]
            new = np.arange(first, first + part["count"])
            places = np.concatenate([np.delete(places, part["removed"]), new])
            count += part["count"]
            for column, values in zip(texts, part["added"], strict=True):
                column += values
        added = Contents(new_ids(count), [pa.array(each, pa.string()) for each in texts], counters)
        old, new = places[places < len(self)], places[places >= len(self)] - len(self)
        return self._joined(old, added.at(new))

    def part(self, since: "Contents | None" = None) -> Part:
        """What makes this of an earlier version, or of no rows."""
        earlier = new_ids(0) if since is None else since.ids
        added = self.at(np.flatnonzero(~np.isin(self.ids, earlier)))
        return {
            "removed": np.flatnonzero(~np.isin(earlier, self.ids)).tolist(),
            "count": len(added),
            "added": [column.to_pylist() for column in added.columns],
            "counters": self.counters,
        }

    def at(self, places: npt.NDArray[np.intp]) -> "Contents":
        """The places are in rising order."""
        if len(places) == len(self):
            return self
        columns = [column.take(places) for column in self.columns]
        return Contents(self.ids[places], columns, self.counters)

    def _joined(self, places: npt.NDArray[np.intp], added: "Contents") -> "Contents":
        kept = self.at(places)
        pairs = zip(kept.columns, added.columns, strict=True)
        columns = [pa.concat_arrays(pair) for pair in pairs]
        return Contents(np.concatenate([kept.ids, added.ids]), columns, added.counters)
