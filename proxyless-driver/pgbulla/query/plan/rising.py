"""Expressions of the time column that never fall as time goes on, by an allow-list.

Such an expression has one value between any two times at which it has that value. That makes it a
bucket which summaries can fill, an order in which rows can come, and a bound on the times to read.

Local clocks jump when a zone changes its offset. An expression that reads them rises only between
those changes, and between times that are further apart than its slack.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pgbulla.core.history import Integers, Mask
from pgbulla.model.schema import DAY, MAX_TIME, MIN_TIME, SECOND
from pgbulla.postgres.channel import NULL
from pgbulla.query.plan.source import Source
from pgbulla.query.plan.tree import (
    INSTANT,
    INTERVAL,
    NUMBERS,
    TEXT,
    TIMES,
    Expression,
)
from pgbulla.query.plan.values import Zone

_OF_NUMBERS = {
    *("int2", "int4", "int8", "float4", "float8", "numeric"),
    *("floor", "ceil", "ceiling", "round", "trunc"),
}
_HOUR = 3600 * SECOND
# The least time after which a field can have its value again.
_CYCLES = {"minute": _HOUR - 60 * SECOND, "hour": 23 * _HOUR, "dow": 6 * DAY, "isodow": 6 * DAY}
_CYCLES |= {"day": 27 * DAY, "doy": 364 * DAY, "week": 350 * DAY}
_CYCLES |= {"month": 330 * DAY, "quarter": 270 * DAY}
_YEARS = ("year", "isoyear", "decade")
# Zones repeat their last rules long before this.
_YEAR_2100 = 4_102_444_800 * SECOND
_WAYS = 256


class Rising(NamedTuple):
    """It jumps only where `zone` changes its offset, or if `shifted` within `slack` of there.

    A `clock` is the time, moved or cut short. A field such as the hour falls after a `cycle`.
    """

    expression: Expression
    zone: Zone | None = None
    shifted: bool = False
    slack: int = 0
    clock: bool = True
    cycle: int = 0


def rising(source: Source, expression: Expression) -> Rising | None:
    if not source.is_on(expression, source.table.schema.time):
        return None
    if expression.kind == "column":
        return Rising(expression)
    if expression.kind != "call" or len(inner := [a for a in expression.args if a.columns]) != 1:
        return None
    if not (below := rising(source, inner[0])) or below.cycle:
        return None
    found = _of_number(expression, below) if inner[0].type in NUMBERS else None
    found = _of_time(source, expression, below) if inner[0].type in TIMES else found
    return found and found._replace(expression=expression)


def compared(source: Source, side: Expression, constant: Expression) -> Rising | None:
    """One side of a comparison. A time without a zone is first put into the session's."""
    found = rising(source, side)
    if not found or found.cycle or (side.type in TIMES) != (constant.type in TIMES):
        return None
    if constant.type == INSTANT != side.type:
        return _in_zone(found, source.values.session_zone)
    return found if side.type in TIMES or {side.type, constant.type} <= NUMBERS else None


def _of_number(call: Expression, below: Rising) -> Rising | None:
    first, *others = call.args
    if call.operator in ("+", "*") and others and first is not below.expression:
        first, others = others[0], [first]
    if first is not below.expression or not call.name:
        return None
    if call.name == "to_timestamp" and not others:
        return below
    if call.type not in NUMBERS or not all(_is_finite(other) for other in others):
        return None
    if call.operator:
        grows = others and call.operator in ("*", "/") and float(others[0].value) > 0
        return below if grows or (others and call.operator in ("+", "-")) else None
    return below if call.name in _OF_NUMBERS else None


def _is_finite(number: Expression) -> bool:
    known = number.kind == "constant" and number.type in NUMBERS and number.value is not None
    return known and math.isfinite(float(number.value))


def _of_time(source: Source, call: Expression, below: Rising) -> Rising | None:
    name, args, time = call.name, call.args, below.expression
    place, session = args.index(time), source.values.session_zone
    local = _in_zone(below, session) if time.type == INSTANT else below
    word = args[0].value.lower() if args[0].type == TEXT and args[0].value else ""
    if name == "date_bin" and place == 1:
        return below
    if name == "date_trunc" and place == 1:
        return local if len(args) == 2 else _in_zone(below, _named(source, args[2]))
    if name == "timezone" and place == 1:
        return below if args[0].type == INTERVAL else _in_zone(below, _named(source, args[0]))
    if name in ("date", "timestamp", "timestamptz") and len(args) == 1:
        return _in_zone(below, session) if call.type == INSTANT else local
    if name in ("extract", "date_part") and place == 1:
        if word == "epoch":
            return below._replace(clock=False)
        if local and word in _YEARS:
            return local._replace(clock=False)
        unscaled = time.kind == "column" or (time.name == "timezone" and _is_column(time.args[1]))
        return (
            local._replace(cycle=_CYCLES[word]) if local and unscaled and word in _CYCLES else None
        )
    # An interval with months is no number, and adding one maps several days to one in turn.
    if call.operator in ("+", "-") and name and not place and args[1].type == INTERVAL:
        moved = local if args[1].kind == "constant" and isinstance(args[1].value, int) else None
        return moved and moved._replace(shifted=bool(moved.zone), slack=2 * moved.slack)
    return None


def _is_column(expression: Expression) -> bool:
    return expression.kind == "column"


def _named(source: Source, name: Expression) -> Zone | None:
    return source.values.named_zone(name.value) if name.type == TEXT and name.value else None


def _in_zone(below: Rising, zone: Zone | None) -> Rising | None:
    if zone and zone.fixed:
        return below
    if not zone or not below.clock:
        return None
    direct = _is_column(below.expression) and below.expression.type == INSTANT
    return below._replace(zone=zone, shifted=not direct, slack=below.slack + zone.slack)


def at_times(source: Source, expression: Expression, times: Integers) -> Integers | None:
    return source.values.probe(expression, pa.array(times))


def changes_of(zone: Zone, first: int, last: int) -> Integers:
    """The instants on both sides of each change of offset between two times."""
    starts = zone.starts[slice(*np.searchsorted(zone.starts, [first, last], "right"))]
    return np.stack([starts - 1, starts], axis=1).ravel()


def keeps_order(source: Source, expression: Expression) -> bool:
    """Whether rows in the order of their times are in the order of this expression too."""
    if not (found := rising(source, expression)) or found.cycle or found.shifted:
        return False
    if not found.zone:
        return True
    if expression.type not in TIMES:
        return False
    results = at_times(source, expression, changes_of(found.zone, MIN_TIME, _YEAR_2100))
    return results is not None and bool((results[::2] <= results[1::2]).all())


def first_time(
    source: Source, expression: Expression, reached: Callable[[Integers], Mask]
) -> int | None:
    """A time at which `reached` turns true of the expression's results. None if it fails."""
    low, high = MIN_TIME, MAX_TIME + 1
    while low < high:
        times = np.arange(low, high, max((high - low) // _WAYS, 1))
        if (results := at_times(source, expression, times)) is None or (results == NULL).any():
            return None
        past = int(np.argmax(np.append(reached(results), True)))
        low = int(times[past - 1]) + 1 if past else low
        high = int(times[past]) if past < len(times) else high
    return low
