"""Evaluating a scan's conditions, to learn which devices, times and keys it can match."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import psycopg
import pyarrow as pa

from pgbulla.manifest.state import Device
from pgbulla.model.schema import DAY, MAX_TIME, MIN_TIME, SECOND
from pgbulla.query.evaluate.evaluator import Evaluator
from pgbulla.query.plan.aggregate import WEIGHT
from pgbulla.query.plan.conditions import Bound, Conditions, Junction, Times
from pgbulla.query.plan.lexer import quote
from pgbulla.query.plan.scans import Scan
from pgbulla.read.history import ALL_TIME, Window

_NEVER = Window(MAX_TIME, MIN_TIME)
_MAX_KEYS = 1000
# More than any two time zones differ by.
_SLACK = 2 * DAY


@dataclass(frozen=True)
class Scope:
    """All that a scan can match. If `exact`, only the residual conditions can reject more."""

    devices: Sequence[Device]
    window: Window = ALL_TIME
    keys: pa.Array | None = None
    exact: bool = False

    def union(self, other: "Scope") -> "Scope":
        devices = {device.number: device for device in [*self.devices, *other.devices]}
        window = _hull([self.window, other.window])
        return Scope([devices[number] for number in sorted(devices)], window)


def find_scope(evaluator: Evaluator, scan: Scan, conditions: Conditions) -> Scope:
    table = scan.table
    if not (conditions.devices or conditions.times or conditions.keys):
        return Scope(table.roster, exact=not scan.opaque)
    times = Junction("and", conditions.times)
    bounds = list(dict.fromkeys(_bounds(times)))
    try:
        with evaluator.attempt():
            numbers, keys, *values = evaluator.rows(_query(scan, conditions, bounds))[0]
    except (
        psycopg.DataError,
        psycopg.ProgrammingError,
        psycopg.NotSupportedError,
        psycopg.errors.ProgramLimitExceeded,
        psycopg.errors.TooManyColumns,
    ):
        # The query itself may never evaluate what failed here.
        return Scope(table.roster)
    each = {bound: _window(bound, *value) for bound, value in zip(bounds, values, strict=True)}
    exact = all(sure or bound.span for bound, (_, sure) in each.items())
    if keys is not None and len(keys) > _MAX_KEYS:
        keys, exact = None, False
    elif keys is not None:
        keys = pa.array([getattr(key, "bytes", key) for key in keys], table.key.type.arrow)
    devices = table.roster if numbers is None else [table.roster[n] for n in sorted(numbers)]
    return Scope(devices, _combine(times, {b: w for b, (w, _) in each.items()}), keys, exact)


def _query(scan: Scan, conditions: Conditions, bounds: Sequence[Bound]) -> str:
    table, devices, keys = scan.table, "NULL", "NULL"
    if conditions.devices:
        devices = (
            f"ARRAY(SELECT {WEIGHT} FROM bulla_roster.{quote(table.name)} AS {quote(scan.alias)}"
            f" WHERE {' AND '.join(conditions.devices)})"
        )
    if conditions.keys:
        key = f"CAST(v AS {table.key.type})"
        keys = f"ARRAY(SELECT DISTINCT {key} FROM unnest({conditions.keys}) v WHERE v = {key})"
    type = table.schema.time.type
    # A timestamp is compared with a timestamptz in the session's zone, which may skip or repeat.
    sure = "true" if type.name == "timestamptz" else "pg_typeof(v) <> 'timestamptz'::regtype"
    values = [
        f"(SELECT ROW(extract(epoch FROM CAST(v AS {type})),"
        f" extract(epoch FROM {bound.span or 'NULL::interval'}), {sure})"
        f" FROM (SELECT {bound.value}) given(v))"
        for bound in bounds
    ]
    return f"SELECT {', '.join([devices, keys, *values])}"


def _window(bound: Bound, seconds: Decimal | None, span: Any, sure: bool) -> tuple[Window, bool]:
    if seconds is None:
        return _NEVER, True
    at = int(max(min(seconds, Decimal(MAX_TIME)), Decimal(MIN_TIME)) * SECOND)
    sure = sure and span is None
    before = 0 if sure else _SLACK
    after = before + int((span or 0) * SECOND)
    first = MIN_TIME if "<" in bound.operator else at - before + (bound.operator == ">")
    last = MAX_TIME if ">" in bound.operator else at + after - (bound.operator == "<")
    window = Window(max(first, MIN_TIME), min(last, MAX_TIME))
    return _NEVER if window.empty else window, sure


def _bounds(times: Times) -> Iterator[Bound]:
    if isinstance(times, Bound):
        yield times
    else:
        for part in times.parts:
            yield from _bounds(part)


def _combine(times: Times, windows: dict[Bound, Window]) -> Window:
    if isinstance(times, Bound):
        return windows[times]
    parts = [_combine(part, windows) for part in times.parts]
    if times.word == "or":
        return _hull(parts)
    parts.append(ALL_TIME)
    window = Window(max(part.first for part in parts), min(part.last for part in parts))
    return _NEVER if window.empty else window


def _hull(windows: Sequence[Window]) -> Window:
    return Window(min(w.first for w in windows), max(w.last for w in windows))
