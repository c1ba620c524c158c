"""Recognising that a query keeps only the first few rows in some order."""

from typing import NamedTuple

from pgbulla.model.schema import Column
from pgbulla.query.plan.source import Source
from pgbulla.query.plan.tree import Step

MOST_ROWS = 100_000


class First(NamedTuple):
    """Of the rows that pass the scan's conditions, no others matter than the first `rows`.

    That is in the order of `column`, and for each value of `each`. With `ties`, those that tie with
    the last of them matter too.
    """

    column: Column
    direction: int
    rows: int
    each: Column | None = None
    nulls_first: bool = False
    collation: int = 0
    ties: bool = False


class _Key(NamedTuple):
    column: Column | None
    direction: int
    nulls_first: bool = False
    collation: int = 0


def find_first(source: Source) -> First | None:
    steps = [step for step, _ in source.step.above if not _only_projects(step)]
    if steps and steps[0].kind == "sort":
        keys = [
            _Key(source.column(key.expression), key.direction, key.nulls_first, key.collation)
            for key in steps.pop(0).sort_keys
        ]
    elif source.step.ordered:
        keys = [_Key(source.table.schema.time, source.step.ordered)]
    else:
        return None
    if steps and steps[0].kind == "unique":
        return _distinct_on(source, steps[0], keys)
    if not steps or steps[0].kind != "limit":
        return None
    (column, direction, nulls_first, collation), count = keys[0], _rows_kept(source, steps[0])
    # An ordered scan may stand for an order by day, in which more rows tie than by time.
    if not (column and direction and count) or (steps[0].with_ties and source.step.ordered):
        return None
    ties = len(keys) > 1 or bool(steps[0].with_ties)
    return First(column, direction, count, None, nulls_first, collation, ties)


def _only_projects(step: Step) -> bool:
    return step.kind == "projection" and not step.conditions


def _rows_kept(source: Source, limit: Step) -> int | None:
    given = [*limit.count, *limit.offset]
    if not limit.count or not all(each.constant and not each.parameters for each in given):
        return None
    count, *offset = map(source.values.of, given)
    if type(count) is not int or not all(each is None or type(each) is int for each in offset):
        return None
    total = count + max(sum(filter(None, offset)), 0)
    return total if 0 < total <= MOST_ROWS else None


def _distinct_on(source: Source, unique: Step, keys: list[_Key]) -> First | None:
    """A column that the conditions fix is left out of the sort, and of the keys."""
    schema, on = source.table.schema, [source.column(key) for key in unique.key_expressions]
    if (
        on not in ([], [schema.device], [source.table.key])
        or [k.column for k in keys[: len(on)]] != on
    ):
        return None
    key = keys[min(len(on), len(keys) - 1)]
    in_order = key.column is schema.time and key.direction
    return First(schema.time, key.direction, 1, on[0] if on else None) if in_order else None


def may_stop(scan: Step, in_subquery: bool) -> bool:
    """Whether the plan may want no more rows before the scan has ended. This is only a hint."""
    for step, input in scan.above:
        if step.kind == "limit" or (step.join in ("semi", "anti") and input and step.passes):
            return True
        if not scan.ordered and step.kind in ("sort", "group"):
            return False
    return in_subquery


def runs_for_every_row(scan: Step, loop: Step) -> bool:
    """Whether the loop will run the scan once for each of its outer rows. This is only a hint."""
    steps = [step for step, _ in scan.above]
    between = steps[: steps.index(loop)]
    passed = all(step.kind in ("limit", "sort", "group", "row by row") for step in between)
    return passed and not may_stop(loop, not steps[-1].is_root)
