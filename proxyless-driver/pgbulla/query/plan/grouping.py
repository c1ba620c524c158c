"""Recognising that a scan's rows only go into an aggregation, so that stand-ins can replace them.

A stand-in is one row for a group of records, with the group's counts and sums in extra columns. It
passes the same conditions and joins as each of them would, provided that the records agree in all
that those look at. The calls of the aggregation are then replaced by ones that read the extra
columns. Summaries and terms both make stand-ins, and each says which records it can group.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from pgbulla.model.schema import Column
from pgbulla.model.types import MAX_PRECISION, Type
from pgbulla.query.plan.source import Source
from pgbulla.query.plan.tree import NUMERIC, Expression, Step

SPREADS = ("variance", "var_samp", "var_pop", "stddev", "stddev_samp", "stddev_pop")
_BLIND_TO_REPEATS = ("min", "max", "bool_and", "bool_or", "every", "bit_and", "bit_or")
# The inputs of each kind of join whose rows come out as they went in, each as often as its like.
_KEPT = {"inner": (0, 1), "left": (0,), "semi": (0,), "anti": (0,), "right": (1,)}
_BIGINT, _ANY_NUMBER, _BYTES = Type("bigint"), Type("numeric", MAX_PRECISION), Type("bytea")
_OF_A_SAMPLE = {"variance": "var_samp", "stddev": "stddev_samp"}


class Part(NamedTuple):
    """An extra column: the "count", "sum", "squares", "min" or "max" of one of the table's.

    With no column, it is the count of records. A "total" is a sum that is a bigint. The "moments"
    of floats are their count, sum and spread in one value: see postgres/wrapper/moments.c.
    """

    kind: str
    of: Column | None = None

    @property
    def column(self) -> Column:
        """Its name in Rows. The precision of a numeric one means nothing."""
        name, type = f"{self.kind} {self.of.id if self.of else ''}", _BIGINT
        if self.of and self.kind in ("min", "max"):
            type = self.of.type
        elif self.kind in ("sum", "squares"):
            type = _ANY_NUMBER
        elif self.kind == "moments":
            type = _BYTES
        return Column(0, name, type)


ROWS = Part("count")


class Replacement(NamedTuple):
    """A function of setup.sql, or none, of aggregates of parts. One with no name stays the same."""

    function: str
    aggregates: Sequence[tuple[str, Part]]


class Aggregation(NamedTuple):
    """`path` leads from the scan to `step`. A stand-in's records must agree in `expressions`."""

    step: Step
    path: list[tuple[Step, int]]
    expressions: list[Expression]
    calls: list[Expression]

    @property
    def joined(self) -> bool:
        return any(step.kind == "join" for step, _ in self.path)


def find_aggregation(source: Source) -> Aggregation | None:
    """It leaves out the scan's own conditions, and the calls' arguments and filters."""
    path, tested = [], []
    if not all(each.repeatable for each in source.step.conditions):
        return None
    for step, input in source.step.above:
        if step.kind in ("group", "unique"):
            break
        if step.kind == "join":
            if input not in _KEPT.get(step.join, ()) or not step.inputs[1 - input].repeatable:
                return None
        elif step.kind not in ("sort", "buffer", "projection"):
            return None
        path.append((step, input))
        tested += [*step.conditions, *step.more, *step.passed]
    else:
        return None
    results = [part for each in [*step.outputs, *step.conditions] for part in _taken_in(each)]
    calls = [part for part in results if part.kind == "aggregate"]
    tested += [*step.key_expressions, *(part for part in results if part.kind != "aggregate")]
    if not all(each.repeatable for each in [*tested, *calls]):
        return None
    return Aggregation(step, path, tested, calls)


def _taken_in(result: Expression) -> Iterator[Expression]:
    """The calls of aggregates in a group's result, and what it takes from the group's first row."""
    if result.kind in ("aggregate", "column", "computed") or (
        result.standalone and result.columns and result.kind == "call"
    ):
        yield result
    else:
        for arg in result.args:
            yield from _taken_in(arg)


def is_blind(call: Expression) -> bool:
    """Whether it gives the same result however often a row is repeated."""
    return bool(call.name) and (call.name in _BLIND_TO_REPEATS or bool(call.distinct))


def replacement(source: Source, call: Expression) -> Replacement | None:
    """For count(*), and the plain aggregates of one of the scan's columns that parts can serve."""
    if call.distinct or call.ordered or len(call.args) > 1:
        return None
    schema, name = source.table.schema, call.name
    column = source.column(call.args[0]) if call.args else None
    if name == "count":
        # A constant that a lower step computes may have been made NULL by an outer join.
        always = not call.args or call.args[0].value is not None
        if always or column in (schema.device, schema.time):
            return Replacement("", [("tally", ROWS)])
        return Replacement("", [("tally", Part("count", column))]) if column else None
    if column and column in source.table.layout.floats:
        return _of_floats(name, column)
    if name in ("min", "max") and column and (column is schema.time or column.type.exact):
        return None if column is schema.device else Replacement("", [("", Part(name, column))])
    if not column or not column.type.exact or column is schema.device:
        return None
    count, total = ("tally", Part("count", column)), ("exact_total", Part("sum", column))
    if name == "sum":
        return Replacement(
            "", [total if call.type == NUMERIC else ("total", Part("total", column))]
        )
    if name == "avg":
        return Replacement("mean", [count, total])
    if name in SPREADS:
        return Replacement(name, [count, total, ("exact_total", Part("squares", column))])
    return None


def _of_floats(name: str, column: Column) -> Replacement | None:
    if name in ("min", "max"):
        return Replacement("", [("", Part(name, column))])
    if name not in ("sum", "avg", *SPREADS):
        return None
    # Only the sum of reals is itself a real.
    prefix = "real" if name == "sum" and column.type.size == 4 else "float"
    return Replacement("", [(f"{prefix}_{_OF_A_SAMPLE.get(name, name)}", Part("moments", column))])


def parts_of(replacements: Iterable[Replacement]) -> list[Part]:
    return list(dict.fromkeys(part for each in replacements for _, part in each.aggregates))


class StandIns(NamedTuple):
    """`replacements` are by the id of the call."""

    aggregation: Aggregation
    replacements: Mapping[int, Replacement]

    @property
    def parts(self) -> list[Part]:
        return parts_of(self.replacements.values())
