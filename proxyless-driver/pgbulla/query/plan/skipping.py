"""Reading a scan's conditions and order for what the table's `skipping` columns can serve."""

from collections.abc import Collection
from typing import NamedTuple

from pgbulla.model.schema import Column
from pgbulla.model.skipping import has_extremes
from pgbulla.model.terms.filters import Filter, join, tests
from pgbulla.query.plan.filters import FilterReader
from pgbulla.query.plan.scope import Narrowing
from pgbulla.query.plan.source import Source
from pgbulla.query.plan.top import First
from pgbulla.query.plan.tree import Expression


class Skips(NamedTuple):
    """Every row that the scan needs passes `filter`, which is exact for the `settled` conditions.

    `tested` are the filter's payload columns. If there is a `first`, only those rows are needed.
    """

    filter: Filter
    tested: list[Column]
    settled: list[Expression]
    first: First | None


def find_skips(
    source: Source, narrowing: Narrowing, first: First | None, byte_orders: Collection[int]
) -> tuple[Skips | None, list[str]]:
    """Also gives the reasons why no more is skipped."""
    table, schema = source.table, source.table.schema
    allowed = {schema.device, schema.time, *table.skipping}
    reader = FilterReader(source, byte_orders, lambda test: test.column in allowed)
    compared = {each: _compared(reader, each) for each in source.step.conditions}
    unlisted = {column for columns in compared.values() for column in columns} - allowed
    ranked = first and first.column in schema.payload and has_extremes(first.column, table.packed)
    if first and ranked and first.column not in allowed:
        unlisted.add(first.column)
    reasons = []
    if names := ", ".join(column.name for column in schema.payload if column in unlisted):
        reasons.append(f"the table's option skipping is not set for {names}")
    if not table.skipping:
        return None, reasons
    readings = {
        condition: reader.read(condition)
        for condition, columns in compared.items()
        if condition in narrowing.unused or not columns.isdisjoint(table.skipping)
    }
    filter = join(True, [reading.filter for reading in readings.values()])
    tested = [c for c in table.skipping if any(test.column == c for test in tests(filter))]
    settled = [condition for condition, reading in readings.items() if reading.exact]
    if not (first and _can_rank(source, first, filtered=bool(tested))):
        first = None
    elif not set(narrowing.unused) <= set(settled):
        first = None
        reasons.append("which rows come first depends on a condition that summaries cannot test")
    return Skips(filter, tested, settled, first) if tested or first else None, reasons


def _can_rank(source: Source, first: First, filtered: bool) -> bool:
    """By the time, it is worth it only with a filter: the freshness proof serves the rest."""
    schema = source.table.schema
    if first.column is schema.time:
        return filtered and first.each in (None, schema.device)
    return first.column in source.table.skipping and not source.step.ordered


def _compared(reader: FilterReader, condition: Expression) -> set[Column]:
    """The columns whose extremes could rule the condition out. This evaluates no constant."""
    source, schema = reader.source, reader.source.table.schema
    if condition.kind in ("and", "or"):
        parts = [_compared(reader, part) for part in condition.args]
        return set().union(*parts) if condition.kind == "and" or all(parts) else set()
    if condition.kind in ("null", "not null"):
        found = [source.column(condition.args[0])]
    else:
        found = [reader.operand(side) for side, _, to in condition.sides() if not to.parameters]
    return {
        c for c in found if c and (has_extremes(c, source.table.packed) or c not in schema.payload)
    }
