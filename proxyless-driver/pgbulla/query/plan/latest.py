"""Recognising queries for the newest records."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pgbulla.model.schema import Column
from pgbulla.query.plan.conditions import Conditions
from pgbulla.query.plan.expression import parse_expression
from pgbulla.query.plan.lexer import Token, starts
from pgbulla.query.plan.scans import Scan
from pgbulla.query.plan.statement import Params, Statement

MAX_LIMIT = 100_000


class Latest(NamedTuple):
    """The query needs only the newest `limit` records, and their ties, of each value of `each`."""

    limit: int
    each: Column | None = None


def find_latest(
    scan: Scan, conditions: Conditions, statement: Statement, params: Params
) -> Latest | None:
    above, schema, tokens = scan.above, scan.table.schema, statement.tokens
    if scan.opaque or conditions.residual or len(above) < 2 or above[0]["Node Type"] != "Sort":
        return None
    if any(node.get("Parent Relationship") != "Outer" for node in (scan.node, above[0])):
        return None
    order = [_sort_key(scan, text) for text in above[0]["Sort Key"]]
    newest, step = (schema.time, True), above[1]
    if step["Node Type"] == "Result" and len(above) > 2 and "Filter" not in step:
        step = above[2]
    if step["Node Type"] == "Limit" and order[0] == newest:
        limit = find_limit(tokens, params)
        return Latest(limit) if limit is not None and 0 < limit <= MAX_LIMIT else None
    if step["Node Type"] != "Unique" or not (on := _distinct_on(tokens)):
        return None
    if order[0] == newest:
        # The planner drops the first sort key if the filter makes it constant.
        ordered = [at for at, token in enumerate(tokens) if token.means("order")]
        first = tokens[ordered[0] + 2 : ordered[0] + 3 + len(on)] if len(ordered) == 1 else []
        same = [token.value for token in first] == [*(token.value for token in on), ","]
        return Latest(1) if same else None
    each = order[0][0]
    if order[1:2] == [newest] and each in (schema.device, conditions.keys and scan.table.key):
        return Latest(1, each) if each else None
    return None


def _sort_key(scan: Scan, text: str) -> tuple[Column | None, bool]:
    """The column, and whether it is descending. The columns that matter here are never NULL."""
    key = parse_expression(text)
    words = key.find("desc", "nulls")
    return scan.column(key.part(0, words[0] if words else None)), bool(key.find("desc"))


def find_limit(tokens: Sequence[Token], params: Params) -> int | None:
    """EXPLAIN does not print the count, so it is taken from a statement's only LIMIT."""
    found = [at for at, token in enumerate(tokens) if token.means("limit", "offset", "fetch")]
    if len(found) != 1 or not tokens[at := found[0]].means("limit"):
        return None
    count, *rest = tokens[at + 1 : at + 3]
    if rest and not rest[0].means(")"):
        return None
    if count.kind == "number" and count.value.isdigit():
        return int(count.value)
    if count.kind != "param" or not params:
        return None
    if isinstance(params, Mapping):
        value = params.get(count.value[2:-2])
    else:
        value = params[-1] if not any(token.kind == "param" for token in tokens[at + 2 :]) else None
    return value if isinstance(value, int) else None


def _distinct_on(tokens: Sequence[Token]) -> Sequence[Token]:
    """The tokens of the single column of a statement's only DISTINCT ON. EXPLAIN omits that too."""
    found = [at for at, token in enumerate(tokens) if token.means("distinct", "union")]
    if len(found) != 1 or not starts(tokens[found[0] :], "distinct", "on", "("):
        return []
    rest = tokens[found[0] + 3 :]
    size = 3 if rest[1].means(".") else 1
    return rest[:size] if rest[size].means(")") else []
