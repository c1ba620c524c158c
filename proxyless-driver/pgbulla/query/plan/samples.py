"""Recognising the TABLESAMPLE clauses that the server can answer with a proof."""

import math
import re
import struct
from collections.abc import Sequence
from typing import NamedTuple

import psycopg

from pgbulla.manifest.state import Table
from pgbulla.query.plan.lexer import outermost, splice, starts
from pgbulla.query.plan.scans import Node, Scan, walk
from pgbulla.query.plan.statement import Statement, parse

_CONSTANT = re.compile(r"'([^']+)'::(real|double precision)")


class Asked(NamedTuple):
    percent: float
    seed: int | None


def is_sampled(node: Node) -> bool:
    return node.get("Node Type") == "Sample Scan"


def find_samples(plan: Node, scans: Sequence[Scan], statement: Statement) -> dict[Table, Asked]:
    """All of a query's samples or none, since a plan does not say which clause made which scan."""
    sampled = [scan for scan in scans if is_sampled(scan.node)]
    if len(sampled) != sum(is_sampled(node) for node, _ in walk(plan)):
        return {}
    clauses = [at for at, token in enumerate(statement.tokens) if token.means("tablesample")]
    if not all(starts(statement.tokens[at + 1 : at + 3], "bernoulli", "(") for at in clauses):
        return {}
    found = {}
    for table in {scan.table for scan in sampled}:
        first, *others = [_asked(scan.node) for scan in scans if scan.table is table]
        # A table is loaded once, so its scans must all mean the same rows.
        if first is None or any(other != first or first.seed is None for other in others):
            return {}
        found[table] = first
    return found


def _asked(node: Node) -> Asked | None:
    if not is_sampled(node):
        return None
    texts = [*node["Sampling Parameters"], *filter(None, [node.get("Repeatable Seed")])]
    numbers = [float(match[1]) for text in texts if (match := _CONSTANT.fullmatch(text))]
    if len(numbers) < len(texts):
        return None
    if not 0 <= numbers[0] <= 100:
        raise psycopg.errors.InvalidTablesampleArgument(
            "sample percentage must be between 0 and 100"
        )
    return Asked(numbers[0], _seed(numbers[1]) if numbers[1:] else None)


def _seed(number: float) -> int:
    """A whole number is the same seed as in bulla.sample(). Any other stands for its bits."""
    if math.isfinite(number) and number.is_integer() and abs(number) < 2**63:
        return int(number)
    return int.from_bytes(struct.pack("<d", number), "little", signed=True)


def taking_all(statement: Statement) -> Statement:
    """The statement with each percentage raised to 100, and its parameters where they were."""
    edits, tokens = [], statement.tokens
    for at, token in enumerate(tokens):
        if token.means("tablesample"):
            (_, opening), (_, closing), *_ = outermost(tokens[at + 2 :])
            edits.append((opening.end, opening.end, "GREATEST(100, CAST("))
            edits.append((closing.start, closing.start, " AS real))"))
    return parse(splice(statement.text, sorted(edits)))
