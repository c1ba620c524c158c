"""Recognising aggregates that summaries can answer.

Such a query runs almost unchanged, on a table of the same name whose columns hold partial
aggregates, with sum, avg and the rest overloaded for them. Each group of records is two rows there,
one at its first time and one at its last, so any expression of the device or of a bucket, and
min and max of the time, need no help. Only the counting of rows must be rewritten.
"""

from dataclasses import dataclass, field

from pgbulla.model.schema import Column
from pgbulla.query.plan.buckets import Bucket, bucket_at
from pgbulla.query.plan.conditions import Conditions
from pgbulla.query.plan.expression import Catalog, Expression, parse_expression
from pgbulla.query.plan.lexer import splice
from pgbulla.query.plan.scans import Scan, walk
from pgbulla.query.plan.statement import Statement, parse

WEIGHT = "bulla_rows"
_OF_NUMBERS = (
    *("sum", "avg", "min", "max", "variance", "var_samp", "var_pop"),
    *("stddev", "stddev_samp", "stddev_pop"),
)


@dataclass
class Aggregate:
    columns: set[Column] = field(default_factory=set)
    buckets: set[Bucket] = field(default_factory=set)
    counts_rows: bool = False


def find_aggregate(scan: Scan, conditions: Conditions, catalog: Catalog) -> Aggregate | None:
    above = [node for node in scan.above[:2] if node["Node Type"] != "Sort"]
    if scan.opaque or conditions.keys or not above:
        return None
    if (node := above[0])["Node Type"] not in ("Aggregate", "Group", "Unique"):
        return None
    if any(
        step.get("Parent Relationship", "Outer") != "Outer"
        for step in (scan.node, scan.above[0])
        if step is not node
    ):
        return None
    texts = [*node.get("Output", ()), *node.get("Group Key", ())]
    texts += [node["Filter"]] if "Filter" in node else []
    for sets in node.get("Grouping Sets", ()):
        texts += [
            key
            for kind in ("Group Keys", "Hash Keys")
            for keys in sets.get(kind, ())
            for key in keys
        ]
    computed = [output for output in scan.outputs if not scan.column(output)]
    checker = _Checker(scan, catalog)
    expressions = [*map(parse_expression, texts), *computed, *conditions.residual]
    if not all(e.is_repeatable(catalog) and checker.allows(e) for e in expressions):
        return None
    aggregates = [n for n, _ in walk(scan.above[-1]) if n["Node Type"] == "Aggregate"]
    return None if checker.found.counts_rows and len(aggregates) > 1 else checker.found


class _Checker:
    def __init__(self, scan: Scan, catalog: Catalog) -> None:
        self._scan, self._catalog, self._schema = scan, catalog, scan.table.schema
        self.found = Aggregate()

    def allows(self, level: Expression) -> bool:
        """Whether the columns occur only as the device, in buckets and in known aggregates."""
        at = 0
        while at < len(level.items):
            item, token, call = level.items[at], level.token(at), level.call_at(at)
            if found := bucket_at(self._scan, level, at, self._catalog):
                self.found.buckets.add(found[0])
                at += found[1]
            elif call:
                name, arguments = call
                if name in self._catalog.aggregates:
                    if level.token(at - 1).means(".") or not self._aggregates(name, arguments):
                        return False
                elif not self.allows(arguments):
                    return False
                at += 2
            elif isinstance(item, Expression):
                if not self.allows(item):
                    return False
                at += 1
            elif level.token(at + 1).means("."):
                if self._scan.column(level.part(at, at + 3)) != self._schema.device:
                    return False
                at += 3
            elif token.is_name and token.value in ("ctid", "xmin", "xmax", "cmin", "cmax"):
                return False
            elif token.is_name and self._schema.column(token.value) not in (
                None,
                self._schema.device,
            ):
                if not (token.kind == "word" and token.value == "time"):  # a column's is quoted
                    return False
                at += 1
            else:
                at += 1
        return True

    def _aggregates(self, name: str, arguments: Expression) -> bool:
        inner, first = arguments.part(0), arguments.token(0)
        column = self._scan.column(inner)
        if column in self._schema.payload:
            self.found.columns.add(column)
            return name == "count" or (name in _OF_NUMBERS and column.type.exact)
        if name == "count" and len(inner.items) in (1, 3) and inner.text.endswith(WEIGHT):
            return True
        if name == "count" and (column or inner.text in ("*", "1")):
            self.found.counts_rows = True
            return True
        if name in ("min", "max") and column:
            return True
        return (name in ("min", "max") or first.means("distinct")) and self.allows(arguments)


def count_by_weight(statement: Statement, scan: Scan) -> Statement:
    """Rewrites count(*) and its equivalents. The new statement's plan must be checked again."""
    tokens, edits = statement.tokens, []
    never_null = (scan.table.schema.device.name, scan.table.schema.time.name)
    for at, token in enumerate(tokens[:-3]):
        if not (token.means("count") and tokens[at + 1].means("(")):
            continue
        last = at + (4 if tokens[at + 3].means(".") else 2)
        argument, after = tokens[last], tokens[last + 1 : last + 3]
        counts = argument.value in (never_null if argument.is_name else ("*", "1"))
        if counts and after and after[0].means(")") and not after[-1].means("over"):
            edits.append((tokens[at + 2].start, argument.end, WEIGHT))
    return parse(splice(statement.text, edits))
