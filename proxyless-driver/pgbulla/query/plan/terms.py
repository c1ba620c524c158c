"""Reading ALTER TABLE, and recognising filters, top rows and joins that terms can serve."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pgbulla.errors import NotSupportedError
from pgbulla.model.terms.declare import OPTIONS, Term
from pgbulla.model.terms.filters import Filter, join
from pgbulla.model.terms.requests import Top
from pgbulla.query.plan.expression import Expression, parse_expression
from pgbulla.query.plan.filters import FilterReader
from pgbulla.query.plan.latest import MAX_LIMIT, find_limit
from pgbulla.query.plan.lexer import Token, starts
from pgbulla.query.plan.scans import Node, Scan
from pgbulla.query.plan.statement import Params, Statement, options, table_name

_KEEP_ROWS = ("Hash", "Sort", "Materialize", "Memoize")
_KEEP_VALUES = (*_KEEP_ROWS, "Aggregate", "Unique")
_CONDITIONS = ("Hash Cond", "Merge Cond", "Join Filter")


class Partner(NamedTuple):
    """A row is needed only if its `term` is the `other_term` of a row of the other scan."""

    term: Term
    other: Scan
    other_term: Term


def alter_table(statement: Statement) -> tuple[str, dict[str, str]]:
    """The table and the options that it sets. Those that it resets are empty."""
    name, rest = table_name(statement.tokens[2:])
    changes = {}
    if starts(rest, "set", "("):
        changes = options(rest[1:])
    elif starts(rest, "reset", "(") and [t.value for t in rest[3::2]] == [","] * (
        len(rest) // 2 - 2
    ) + [")"]:
        changes = {token.value: "" for token in rest[2::2]}
    if not changes or not changes.keys() <= set(OPTIONS):
        raise NotSupportedError(
            f"ALTER TABLE can only ADD COLUMN, and SET or RESET the options {', '.join(OPTIONS)}"
        )
    return name, changes


def find_filter(filters: FilterReader, devices_known: bool) -> tuple[Filter, list[Expression]]:
    """What the server can test, and the conditions that this does not settle.

    `devices_known` says that the caller settles those that are on the device alone.
    """
    scan, parts, residual = filters.scan, [], []
    device = {(scan.alias, scan.table.schema.device.name)}
    for conjunct in scan.conjuncts:
        on_device = conjunct.references() == device and conjunct.is_repeatable(filters.catalog)
        if not (devices_known and on_device):
            reading = filters.read(conjunct)
            parts.append(reading.filter)
            residual += [] if reading.exact else [conjunct]
    return join(True, parts), residual


def find_top(filters: FilterReader, statement: Statement, params: Params) -> Top | None:
    scan = filters.scan
    steps = [scan.node, *scan.above[:3]]
    kinds = [step["Node Type"] for step in steps[1:]]
    if scan.opaque or not (kinds[:2] == ["Sort", "Limit"] or kinds == ["Sort", "Result", "Limit"]):
        return None
    if any(
        step.get("Parent Relationship") != "Outer" for step in steps[: kinds.index("Limit") + 1]
    ):
        return None
    keys = steps[1]["Sort Key"]
    key, limit = parse_expression(keys[0]), _rows_needed(statement.tokens, params)
    words = key.find("desc", "nulls")
    column = filters.ordered_column(key.part(0, words[0] if words else None))
    if not column or limit is None or not 0 < limit <= MAX_LIMIT:
        return None
    descending, nulls = bool(key.find("desc")), key.find("nulls")
    nulls_first = key.token(nulls[0] + 1).means("first") if nulls else descending
    return Top(column, descending, nulls_first, limit, ties=len(keys) > 1)


def _rows_needed(tokens: Sequence[Token], params: Params) -> int | None:
    """The LIMIT, plus the OFFSET if the statement ends with both."""
    words = [token for token in tokens[-4::2] if token.means("limit", "offset")]
    if len(words) < 2:
        return find_limit(tokens, params)
    limit = next(word for word in words if word.means("limit"))
    last = find_limit([limit, tokens[-1]], params)
    if params and not isinstance(params, Mapping) and tokens[-1].kind == "param":
        params = params[:-1]
    first = find_limit([*tokens[:-4], limit, tokens[-3]], params)
    return None if first is None or last is None else first + last


def find_partners(scan: Scan, scans: Sequence[Scan]) -> list[Partner]:
    partners = []
    for node in _joins_above(scan, _KEEP_ROWS):
        others = [
            other
            for other in scans
            if other is not scan and any(node is up for up in _joins_above(other, _KEEP_VALUES))
        ]
        for text in (node[name] for name in _CONDITIONS if name in node):
            for test in parse_expression(text).split("and"):
                if len(sides := test.split("=")) != 2:
                    continue
                partners += [
                    Partner(term, other, other_term)
                    for own, theirs in (sides, sides[::-1])
                    if (term := _join_term(scan, own))
                    for other in others
                    if (other_term := _join_term(other, theirs))
                    and (term.group, term.generation) == (other_term.group, other_term.generation)
                ]
    return partners


def _joins_above(scan: Scan, through: Sequence[str]) -> list[Node]:
    """The inner joins that the scan's rows reach through nothing but such joins and these steps."""
    joins, below = [], scan.node
    for node in () if scan.opaque else scan.above:
        if below.get("Parent Relationship") not in ("Outer", "Inner"):
            break
        if node.get("Join Type") in ("Inner", "Semi"):
            joins.append(node)
        elif node["Node Type"] not in through:
            break
        below = node
    return joins


def _join_term(scan: Scan, side: Expression) -> Term | None:
    column = scan.column(side) if len(side.items) == 3 else None
    return next((term for term in scan.table.terms if term.group and term.column == column), None)
