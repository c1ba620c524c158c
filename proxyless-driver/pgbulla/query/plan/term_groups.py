"""Recognising the aggregations that terms can serve.

The server groups by everything that the query can tell rows apart by. One genuine record then
stands in for each group, with the group's count and sums beside it.
"""

from collections.abc import Sequence

from pgbulla.model.schema import MAX_TIME, MIN_TIME, Column
from pgbulla.model.terms.declare import Term
from pgbulla.model.terms.filters import Within
from pgbulla.model.terms.ranges import NULLS
from pgbulla.model.terms.requests import Binned, Grouping, GroupKey, Top, Truncated, token_term
from pgbulla.query.plan.filters import FilterReader
from pgbulla.query.plan.grouping import (
    Aggregation,
    Replacement,
    StandIns,
    is_blind,
    replacement,
)
from pgbulla.query.plan.tree import INSTANT, TEXT, Expression

_RANKED = ("percentile_disc", "percentile_cont", "mode")
_UNITS = ("second", "minute", "hour", "day", "week", "month", "quarter", "year", "decade")
# The unit within which each field of a time stays the same.
_FIELDS = {"dow": "day", "isodow": "day", "doy": "day", "isoyear": "week"} | {
    unit: unit for unit in _UNITS[1:]
}


class GroupingReader:
    """`usable` are the sum terms that it may use."""

    def __init__(self, filters: FilterReader, usable: Sequence[Term]) -> None:
        self._filters, self._source, self._usable = filters, filters.source, usable
        self._table = filters.source.table
        self._keys: dict[GroupKey, None] = {}
        self._sums: dict[Column, Term] = {}
        self._extremes: dict[Top, None] = {}
        self._replacements: dict[int, Replacement] = {}
        self._repeated = False

    def read(
        self, aggregation: Aggregation, residual: Sequence[Expression]
    ) -> tuple[Grouping, StandIns] | None:
        """`residual` are the conditions that the server does not test exactly."""
        if aggregation.joined or not all(map(self._add_call, aggregation.calls)):
            return None
        for expression in [*aggregation.expressions, *residual]:
            if not (self._add_key(self._source.column(expression)) or self._allows(expression)):
                return None
        # The extra records that carry extremes would count among the repeated ones.
        if self._repeated and not all(self._add_key(top.column) for top in self._extremes):
            return None
        extremes = tuple(top for top in self._extremes if top.column not in self._keys)
        counted, sums = bool(self._replacements or self._repeated), tuple(self._sums.items())
        grouping = Grouping(tuple(self._keys), sums, extremes, counted, self._repeated)
        return grouping, StandIns(aggregation, self._replacements)

    def _add_key(self, column: Column | None) -> bool:
        if column and (
            column is self._table.schema.device or token_term(self._table.terms, column)
        ):
            self._keys[column] = None
            return True
        return False

    def _allows(self, expression: Expression) -> bool:
        """Adds the keys that make the expression the same for all rows of a group."""
        if expression.kind == "column":
            column = self._source.column(expression)
            # An expression can tell -0 from 0, which have one token.
            return bool(column and not column.type.floating and self._add_key(column))
        if bucket := self._bucket(expression):
            self._keys[bucket] = None
            return True
        return all(map(self._allows, expression.args))

    def _add_call(self, call: Expression) -> bool:
        name, column = call.name, self._source.column(call.args[0]) if call.args else None
        if call.ordered and name in _RANKED:
            self._repeated = True
            allowed = self._add_key(column) or all(map(self._allows, call.args))
            allowed = allowed and all(map(self._allows, call.direct))
        elif name in ("count", "sum", "avg") and not call.distinct:
            allowed = self._add_total(call, column)
        elif name in ("min", "max") and column and self._is_ranked(column, call.collation):
            self._extremes[Top(column, name == "max", False, 1)], allowed = None, True
        else:
            counted = name == "count" and self._add_key(column)
            allowed = is_blind(call) and (counted or all(map(self._allows, call.args)))
        for condition in call.filter:
            if (reading := self._filters.read(condition)).exact:
                self._keys[reading.filter] = None
            else:
                allowed = allowed and self._allows(condition)
        return allowed

    def _is_ranked(self, column: Column, collation: int) -> bool:
        ordered = token_term(self._table.terms, column, ordered=True)
        return column is self._table.schema.time or bool(
            ordered and self._filters.in_order(column, collation)
        )

    def _add_total(self, call: Expression, column: Column | None) -> bool:
        if not (found := replacement(self._source, call)):
            return False
        self._replacements[call.id] = found
        if not column or column not in self._table.schema.payload:
            return True
        if term := next((term for term in self._usable if column in term.columns), None):
            self._sums[column] = term
            return True
        if call.name != "count" or not token_term(self._table.terms, column):
            return False
        self._keys[Within(column, NULLS)] = None
        return True

    def _bucket(self, call: Expression) -> Truncated | Binned | None:
        """The bucket that the server can compute, within which the expression has one value."""
        if call.kind != "call" or not self._source.is_on(call, self._table.schema.time):
            return None
        name, args = call.name, call.args
        time, word = args[min(1, len(args) - 1)], _text(args[0]).lower().removesuffix("s")
        if name == "date_bin" and time.kind == "column":
            stride, origin = (arg.value for arg in args[::2])
            known = type(stride) is int and type(origin) is int and 0 < stride < MAX_TIME
            return Binned(stride, origin) if known and MIN_TIME <= origin <= MAX_TIME else None
        if not (zone := self._zone_of(time)):
            return None
        if name == "date_trunc" and word in _UNITS:
            zone = _text(args[2]) if args[2:] else zone
            plain = time.kind == "column"
            return (
                Truncated(word, zone, local=not plain) if zone and (plain or not args[2:]) else None
            )
        unit = _FIELDS.get(word) if name in ("extract", "date_part") else None
        unit = "day" if name == "date" and len(args) == 1 else unit
        return Truncated(unit, zone, local=True) if unit else None

    def _zone_of(self, time: Expression) -> str:
        """The zone in which this reads the time column, if that is all that it does."""
        if time.kind == "column":
            session = self._source.values.session_zone
            return "UTC" if time.type != INSTANT else session.name if session else ""
        if time.name == "timezone" and len(time.args) == 2:
            zone, column = time.args
            return _text(zone) if column.kind == "column" and column.type == INSTANT else ""
        return ""


def _text(constant: Expression) -> str:
    return constant.value or "" if constant.type == TEXT else ""
