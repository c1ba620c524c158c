"""Conditions on rows, in the form that terms can serve. Each stands for "is true" in SQL."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pgbulla.model.schema import Column
from pgbulla.model.terms import sortable
from pgbulla.model.terms.ranges import Ranges, key_of


@dataclass(frozen=True)
class Within:
    column: Column
    values: Ranges

    def passes(self, values: pa.Array) -> NDArray[np.bool_]:
        coded = sortable.encode(values, self.column.type).dictionary_encode(null_encoding="encode")
        inside = [key_of(value) in self.values for value in coded.dictionary.to_pylist()]
        return np.array(inside, np.bool_).take(np.asarray(coded.indices))


@dataclass(frozen=True)
class Joined:
    """Whether `every` part holds, or else any."""

    every: bool
    parts: tuple["Filter", ...]


Filter: TypeAlias = Within | Joined
ALWAYS = Joined(True, ())


def join(every: bool, filters: Iterable[Filter]) -> Filter:
    """Flattens, and merges the tests of each column into one."""
    by_column: dict[Column, list[Ranges]] = {}
    others: list[Filter] = []
    for each in filters:
        for part in each.parts if isinstance(each, Joined) and each.every == every else [each]:
            if isinstance(part, Within):
                by_column.setdefault(part.column, []).append(part.values)
            elif not part.parts:
                return part
            else:
                others.append(part)
    for column, sets in by_column.items():
        merged = ~Ranges.union(*(~s for s in sets)) if every else Ranges.union(*sets)
        others.append(Within(column, merged))
    return others[0] if len(others) == 1 else Joined(every, tuple(others))


def conjuncts(filter: Filter) -> tuple[Filter, ...]:
    return filter.parts if isinstance(filter, Joined) and filter.every else (filter,)


def tests(filter: Filter) -> list[Within]:
    if isinstance(filter, Within):
        return [filter]
    return [test for part in filter.parts for test in tests(part)]


def widened(filter: Filter, keep: Callable[[Within], bool]) -> Filter:
    """A filter that passes at least the same rows, with only the tests that are kept."""
    if isinstance(filter, Within):
        return filter if keep(filter) else ALWAYS
    return join(filter.every, (widened(part, keep) for part in filter.parts))


def passes(filter: Filter, rows: pa.RecordBatch) -> NDArray[np.bool_]:
    if isinstance(filter, Joined):
        masks = [np.full(rows.num_rows, filter.every), *(passes(p, rows) for p in filter.parts)]
        return np.asarray(np.all(masks, axis=0) if filter.every else np.any(masks, axis=0))
    return filter.passes(rows[filter.column.name])
