"""What a scan's filter says about devices, time and the key, as SQL still to be evaluated."""

from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from pgbulla.query.plan.buckets import bucket_at
from pgbulla.query.plan.expression import Catalog, Expression
from pgbulla.query.plan.scans import Scan

_MIRROR = {"<": ">", "<=": ">=", "=": "=", ">=": "<=", ">": "<"}


class Bound(NamedTuple):
    """time `operator` value. With a `span`, the start of the time's bucket is what is compared."""

    operator: str
    value: str
    span: str | None = None


class Junction(NamedTuple):
    word: str
    parts: list["Times"]


Times: TypeAlias = Bound | Junction


@dataclass
class Conditions:
    """The filter implies all of `devices`, `times` and `keys`.

    It is their conjunction with `residual`.
    """

    devices: list[str] = field(default_factory=list)
    times: list[Times] = field(default_factory=list)
    keys: str | None = None
    residual: list[Expression] = field(default_factory=list)


def find_conditions(scan: Scan, catalog: Catalog) -> Conditions:
    found = Conditions()
    for conjunct in scan.conjuncts:
        devices, times = _devices(scan, conjunct, catalog), _times(scan, conjunct, catalog)
        found.devices += [devices] if devices else []
        found.times += [times] if times else []
        if not found.keys and (keys := _keys(scan, conjunct, catalog)):
            found.keys = keys
        elif not (
            _on_device(scan, conjunct, catalog) or (isinstance(times, Bound) and not times.span)
        ):
            found.residual.append(conjunct)
    return found


def _on_device(scan: Scan, expression: Expression, catalog: Catalog) -> bool:
    only = {(scan.alias, scan.table.schema.device.name)}
    return expression.references() == only and expression.is_repeatable(catalog)


def _devices(scan: Scan, expression: Expression, catalog: Catalog) -> str | None:
    if _on_device(scan, expression, catalog):
        return f"({expression.text})"
    for word in ("or", "and"):
        if len(parts := expression.split(word)) > 1:
            known = [sql for part in parts if (sql := _devices(scan, part, catalog))]
            if known and (word == "and" or len(known) == len(parts)):
                return f"({f' {word} '.join(known)})"
            break
    return None


def _times(scan: Scan, expression: Expression, catalog: Catalog) -> Times | None:
    for word in ("or", "and"):
        if len(parts := expression.split(word)) > 1:
            known = [times for part in parts if (times := _times(scan, part, catalog))]
            whole = word == "and" or len(known) == len(parts)
            return Junction(word, known) if known and whole else None
    for left, operator, right in _comparisons(expression, catalog):
        if right.token(0).means("any", "all"):
            break
        if scan.column(left) == scan.table.schema.time:
            return Bound(operator, right.text)
        found = bucket_at(scan, left, 0, catalog) if left.items else None
        if found and found[1] == len(left.items) and found[0].is_start:
            return Bound(operator, right.text, found[0].span)
    return None


def _keys(scan: Scan, expression: Expression, catalog: Catalog) -> str | None:
    """An array of all the values that the key may have."""
    for left, operator, right in _comparisons(expression, catalog):
        if operator == "=" and scan.column(left) == scan.table.key != scan.table.schema.device:
            if right.token(0).means("any"):
                return right.part(1).text
            if not right.token(0).means("all"):
                return f"ARRAY[{right.text}]"
    return None


def _comparisons(
    expression: Expression, catalog: Catalog
) -> list[tuple[Expression, str, Expression]]:
    """The ways to read it as (something, operator, constant)."""
    if len(cuts := expression.find(*_MIRROR)) != 1:
        return []
    left, right = expression.part(0, cuts[0]), expression.part(cuts[0] + 1)
    operator = expression.token(cuts[0]).value
    ways = [(left, operator, right), (right, _MIRROR[operator], left)]
    return [way for way in ways if way[2].is_constant(catalog)]
