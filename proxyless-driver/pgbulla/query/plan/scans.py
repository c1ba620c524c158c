"""Finding a query's scans in its plan."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from pgbulla.manifest.state import Table
from pgbulla.model.schema import Column
from pgbulla.query.plan.expression import Expression, parse_expression
from pgbulla.query.plan.lexer import quote
from pgbulla.query.plan.statement import Statement

Node: TypeAlias = Mapping[str, Any]
_AFTER_A_TABLE = (
    *("where", "on", "using", "join", "having", "limit", "offset", "tablesample"),
    *("union", "intersect", "except", "values", "select", "from", "in", "and", "or"),
)


def walk(node: Node, above: Sequence[Node] = ()) -> Iterator[tuple[Node, Sequence[Node]]]:
    """Each node with those above it, nearest first."""
    yield node, above
    for child in node.get("Plans", ()):
        yield from walk(child, (node, *above))


@dataclass(frozen=True)
class Scan:
    """One reading of a Bulla table. If it is `opaque`, its expressions must not be read."""

    table: Table
    node: Node
    above: Sequence[Node]
    opaque: bool

    @property
    def alias(self) -> str:
        return str(self.node["Alias"])

    @property
    def outputs(self) -> list[Expression]:
        return [parse_expression(text) for text in self.node.get("Output", ())]

    @property
    def conjuncts(self) -> list[Expression]:
        if self.opaque or "Filter" not in self.node:
            return []
        return parse_expression(self.node["Filter"]).split("and")

    def column(self, expression: Expression) -> Column | None:
        """The column, if the expression is nothing but one of this scan's."""
        size, first = len(expression.items), expression.token(0)
        if size == 3 and expression.token(1).means(".") and first.value == self.alias:
            name = expression.token(2)
        elif size == 1:
            name = first
        else:
            return None
        return self.table.schema.column(name.value) if name.is_name else None

    def source(self, column: Column, value: str) -> str:
        """A FROM item in which expressions on `column` can be evaluated for `value`."""
        return f"(SELECT {value}) AS {quote(self.alias)}({quote(column.name)})"

    def columns(self) -> set[Column]:
        """At least all that it reads."""
        columns, names = self.table.schema.columns, set()
        for expression in [*self.outputs, *self.conjuncts]:
            # A subplan is printed without the columns that are compared with its rows.
            if (self.alias, "*") in expression.references() or "SubPlan" in expression.source:
                return set(columns)
            for level in expression.levels():
                names |= {level.token(at).value for at in range(len(level.items))}
        return {column for column in columns if self.opaque or column.name in names}


def hides_scans(plan: Node) -> bool:
    """EXPLAIN leaves out the subqueries in the output of a recursive query's work table."""
    nodes = [node for node, _ in walk(plan)]
    shown = {node.get("Subplan Name") for node in nodes}
    texts = [str(value) for node in nodes for key, value in node.items() if key != "Plans"]
    return not shown.issuperset(re.findall(r"SubPlan \w+", "\n".join(texts)))


def find_scans(plan: Node, tables: Mapping[str, Table], statement: Statement) -> list[Scan]:
    if hides_scans(plan):
        names = tables if _escapes(statement) else statement.names() & tables.keys()
        return [Scan(tables[name], {"Alias": name}, (), opaque=True) for name in sorted(names)]
    return [
        Scan(tables[name], node, above, is_opaque(node, above, statement))
        for node, above in walk(plan)
        if node["Node Type"] != "ModifyTable"
        and node.get("Schema") in ("public", "bulla_partial")
        and (name := node.get("Relation Name", "")) in tables
    ]


def is_opaque(node: Node, above: Sequence[Node], statement: Statement) -> bool:
    """EXPLAIN prints a value from an outer row as an expression, which may look like a constant."""
    words = [token.value for token in statement.tokens if token.kind == "word"]
    nested = "lateral" in words or words.count("select") > 1
    for child, parent in zip([node, *above], above, strict=False):
        link = child["Parent Relationship"]
        if link == "SubPlan" or (
            nested and (link, parent["Node Type"]) == ("Inner", "Nested Loop")
        ):
            return True
    return node["Node Type"] != "Seq Scan" or _renames(statement, node["Relation Name"])


def _escapes(statement: Statement) -> bool:
    """Whether it may spell a name with Unicode escapes, which the lexer does not decode."""
    return 'u&"' in statement.text.lower()


def _renames(statement: Statement, table: str) -> bool:
    """Whether it may say `table AS alias(a, b)`: EXPLAIN would print those names, not the real."""
    tokens = statement.tokens
    if _escapes(statement):
        return True
    for at, token in enumerate(tokens):
        if token.is_name and token.value == table:
            rest = [t for t in tokens[at + 1 : at + 6] if not t.means("as", "*", ")")]
            called = len(rest) > 1 and rest[0].is_name and rest[1].means("(")
            if called and not rest[0].means(*_AFTER_A_TABLE):
                return True
    return False
