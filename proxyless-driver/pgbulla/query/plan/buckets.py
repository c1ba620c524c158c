"""Expressions of the time column that are constant over stretches of time."""

from typing import NamedTuple

from pgbulla.query.plan.expression import Catalog, Expression
from pgbulla.query.plan.scans import Scan

_SPANS = {
    "second": "1 second",
    "minute": "1 minute",
    "hour": "1 hour",
    "day": "1 day",
    "week": "7 days",
    "month": "31 days",
    "quarter": "92 days",
    "year": "366 days",
    "decade": "3653 days",
}
_FIELDS = {"dow": "day", "isodow": "day", "doy": "day", "isoyear": "week"} | {
    unit: unit for unit in _SPANS if unit != "second"
}
SESSION_ZONE = "current_setting('TimeZone')"


class Bucket(NamedTuple):
    """All three are SQL. `key` is one or more values that tell stretches of about `span` apart.

    While the offset of `zone` stays the same, `key` never comes back to an earlier value. If
    `is_start`, it is the start of the stretch.
    """

    key: str
    span: str
    zone: str | None
    is_start: bool = True


def bucket_at(
    scan: Scan, level: Expression, at: int, catalog: Catalog
) -> tuple[Bucket, int] | None:
    """The bucket expression that starts at this item, and how many items it takes."""
    item = level.items[at]
    if isinstance(item, Expression) and level.token(at + 1).means("::"):
        if level.token(at + 2).means("date") and (found := _time(scan, item.part(0), catalog)):
            return Bucket(level.part(at, at + 3).text, "interval '1 day'", found[0]), 3
        return None
    if not (call := level.call_at(at)):
        return None
    name, text = call[0], level.part(at, at + 2).text
    arguments = call[1].split("from" if name == "extract" else ",")
    time = arguments[min(1, len(arguments) - 1)]
    others = [argument for argument in arguments if argument is not time]
    if not (found := _time(scan, time, catalog)) or not all(
        _fixed(scan, o, catalog) for o in others
    ):
        return None
    (zone,), unit = found, arguments[0].token(0).value.lower().removesuffix("s")
    if name == "date":
        return Bucket(text, "interval '1 day'", zone), 2
    if name == "date_bin":
        return Bucket(text, arguments[0].text, None if zone == SESSION_ZONE else zone), 2
    if name == "date_trunc" and unit in _SPANS:
        zone = arguments[2].text if len(arguments) == 3 else zone
        return Bucket(text, f"interval '{_SPANS[unit]}'", zone), 2
    if name in ("extract", "date_part") and (unit := _FIELDS.get(unit, "")):
        key = f"date_trunc('{unit}', ({time.text})), {text}"
        return Bucket(key, f"interval '{_SPANS[unit]}'", zone, is_start=False), 2
    return None


def _fixed(scan: Scan, expression: Expression, catalog: Catalog) -> bool:
    """A literal, or a field's name. Outside filters, a column need not be qualified."""
    first = expression.token(0)
    literal = first.kind == "string" and expression.token(1).means("::")
    return expression.is_constant(catalog) and (literal or first.means(*_FIELDS))


def _time(scan: Scan, expression: Expression, catalog: Catalog) -> tuple[str | None] | None:
    """The zone in which this reads the time column, if that is all that it does."""
    time = scan.table.schema.time
    zoned = time.type.name == "timestamptz"
    if scan.column(expression) == time:
        return (SESSION_ZONE if zoned else None,)
    if (call := expression.call_at(0)) and call[0] == "timezone" and len(expression.items) == 2:
        zone, value = call[1].split(",")[0], call[1].split(",")[-1]
    elif (cuts := expression.find("at")) and expression.token(cuts[-1] + 2).means("zone"):
        zone, value = expression.part(cuts[-1] + 3), expression.part(0, cuts[-1])
    else:
        return None
    if zoned and scan.column(value) == time and _fixed(scan, zone, catalog):
        return (zone.text,)
    return None
