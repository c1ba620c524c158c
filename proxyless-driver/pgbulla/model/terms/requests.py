"""What the planner can ask of a table's terms."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from pgbulla.model.schema import Column
from pgbulla.model.terms.declare import Term
from pgbulla.model.terms.filters import ALWAYS, Filter, tests


class Top(NamedTuple):
    """The first rows in a column's order, with all that tie with the last if `ties`."""

    column: Column
    descending: bool
    nulls_first: bool
    limit: int
    ties: bool = False


class Truncated(NamedTuple):
    """date_trunc() of the time, or if `local` of what the zone's clocks showed."""

    unit: str
    zone: str
    local: bool


class Binned(NamedTuple):
    """date_bin() of the time. Both are in microseconds."""

    stride: int
    origin: int


GroupKey: TypeAlias = Column | Truncated | Binned | Filter


@dataclass(frozen=True)
class Grouping:
    """Groups so fine that the query cannot tell their rows apart, except by `sums` and `extremes`.

    So one record can stand for each group. `repeated` has it do so once for each row, for the
    aggregates that are not added up from terms.
    """

    keys: tuple[GroupKey, ...] = ()
    sums: tuple[tuple[Column, Term], ...] = ()
    extremes: tuple[Top, ...] = ()
    counted: bool = True
    repeated: bool = False


def token_term(terms: Sequence[Term], column: Column, ordered: bool = False) -> Term | None:
    """The term that serves comparisons of a column."""
    schemes = ("ordered",) if ordered else ("ordered", "equality")
    return next((t for s in schemes for t in terms if (t.scheme, t.column) == (s, column)), None)


@dataclass(frozen=True)
class Request:
    """Rows that pass a filter: all, the top ones, or one for each group."""

    filter: Filter = ALWAYS
    top: Top | None = None
    grouping: Grouping | None = None

    @property
    def sums(self) -> tuple[tuple[Column, Term], ...]:
        return self.grouping.sums if self.grouping else ()


def terms_used(terms: Sequence[Term], request: Request) -> list[Term]:
    columns = [test.column for test in tests(request.filter)]
    grouping = request.grouping or Grouping()
    for key in grouping.keys:
        if isinstance(key, Column):
            columns.append(key)
        elif isinstance(key, Filter):
            columns += [test.column for test in tests(key)]
    columns += [top.column for top in (request.top, *grouping.extremes) if top]
    used = {token_term(terms, column) for column in columns} | {t for _, t in grouping.sums}
    return [term for term in terms if term in used]
