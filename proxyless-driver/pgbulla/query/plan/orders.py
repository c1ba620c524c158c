"""What the wrapper is told to do to a plan. wrapper/reshape.c carries it out."""

from collections.abc import Iterable, Iterator, Mapping

from pgbulla.query.plan.grouping import StandIns
from pgbulla.query.plan.tree import Expression, Step

_WATCH, _LOOK_AHEAD, _ADD_COLUMN, _HAND_UP, _REPLACE_CALLS = range(5)


def watch(scan: Step, expressions: Iterable[Expression]) -> Iterator[int]:
    """Each request for the scan's rows will come with the values of these."""
    for expression in expressions:
        yield from (_WATCH, scan.id, expression.id)


def look_ahead(scan: Step, loop: Step) -> Iterator[int]:
    """Before the loop starts, the wrapper will send the watched values for all its outer rows."""
    yield from (_LOOK_AHEAD, scan.id, loop.id)


def use_stand_ins(scan: Step, stand_ins: StandIns, functions: Mapping[str, int]) -> Iterator[int]:
    """`functions` has the OID of each function of setup.sql."""
    (aggregation, replacements), parts = stand_ins, stand_ins.parts
    if not parts:
        return
    for part in parts:
        yield from (_ADD_COLUMN, scan.id, part.column.type.oid)
    for step, input in aggregation.path:
        yield from (_HAND_UP, step.id, input, len(parts))
    yield from (_REPLACE_CALLS, aggregation.step.id, len(parts), len(replacements))
    for call, (function, aggregates) in replacements.items():
        yield from (call, functions[function] if function else 0, len(aggregates))
        for name, part in aggregates:
            yield from (functions[name] if name else 0, parts.index(part))
