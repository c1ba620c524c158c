"""Recognising aggregates that terms can answer.

The server groups by everything that the query can tell rows apart by. One genuine record then
stands for each group, with the group's count and sums beside it, and the query runs on those with
only the arguments of count, sum and avg replaced.
"""

from collections.abc import Sequence
from decimal import Decimal

from pgbulla.model.schema import MAX_TIME, MIN_TIME, SECOND, Column
from pgbulla.model.terms.declare import Term
from pgbulla.model.terms.filters import Within
from pgbulla.model.terms.ranges import NULLS
from pgbulla.model.terms.requests import Binned, Grouping, GroupKey, Top, Truncated, token_term
from pgbulla.model.terms.sortable import FLOATS
from pgbulla.query.plan.aggregate import WEIGHT, count_by_weight
from pgbulla.query.plan.buckets import Bucket, bucket_at
from pgbulla.query.plan.expression import Expression, parse_expression
from pgbulla.query.plan.filters import FilterReader
from pgbulla.query.plan.lexer import quote, splice
from pgbulla.query.plan.scans import Scan, walk
from pgbulla.query.plan.statement import Statement, parse

PARTIAL = "bulla_of_"
_ADDED = ("count", "sum", "avg")
_RANKED = ("percentile_disc", "percentile_cont", "mode")
_BLIND_TO_REPEATS = ("min", "max", "bool_and", "bool_or", "every")
_SYSTEM_COLUMNS = ("ctid", "xmin", "xmax", "cmin", "cmax", "tableoid")
# By a bucket's span.
_UNITS = {f"1 {unit}": unit for unit in ("second", "minute", "hour", "day")} | {
    "7 days": "week",
    "31 days": "month",
    "92 days": "quarter",
    "366 days": "year",
    "3653 days": "decade",
}


class GroupingReader:
    """`usable` are the sum terms that it may use. `added` are the arguments to replace.

    `partials` has, for each count, sum and avg in turn, the partial aggregate that it must read.
    """

    def __init__(self, filters: FilterReader, usable: Sequence[Term]) -> None:
        self._filters, self._scan, self._usable = filters, filters.scan, usable
        self._table, self._catalog = filters.scan.table, filters.catalog
        self._keys: dict[GroupKey, None] = {}
        self._sums: dict[Column, Term] = {}
        self._extremes: dict[Top, None] = {}
        self._repeated = self.counts_rows = False
        self.added: set[Column] = set()
        self.partials: list[str] = []

    def read(self, residual: Sequence[Expression]) -> Grouping | None:
        """`residual` are the conditions that the server does not test exactly."""
        if (expressions := _grouped_expressions(self._scan)) is None:
            return None
        for expression in [*expressions, *residual]:
            if self._add_key(self._scan.column(expression)) or self._is_partial(expression):
                continue
            if not (expression.is_repeatable(self._catalog) and self._allows(expression)):
                return None
        # The extra records that carry extremes would count among the repeated ones.
        if self._repeated and not all(self._add_key(top.column) for top in self._extremes):
            return None
        counted = bool(self.added or self.counts_rows or self._repeated)
        nodes = [node for node, _ in walk(self._scan.above[-1])]
        if counted and sum(node["Node Type"] == "Aggregate" for node in nodes) > 1:
            return None
        extremes = tuple(top for top in self._extremes if top.column not in self._keys)
        sums = tuple(self._sums.items())
        return Grouping(tuple(self._keys), sums, extremes, counted, self._repeated)

    def _is_partial(self, expression: Expression) -> bool:
        size = len(expression.items)
        name = expression.token(size - 1).value
        return (
            size in (1, 3)
            and name.startswith((WEIGHT, PARTIAL))
            and not self._scan.column(expression)
        )

    def _add_key(self, column: Column | None) -> bool:
        if column and (
            column == self._table.schema.device or token_term(self._table.terms, column)
        ):
            self._keys[column] = None
            return True
        return False

    def _add_operand(self, column: Column | None) -> bool:
        """An expression can tell -0 from 0, which have one token."""
        return bool(column and column.type.name not in FLOATS and self._add_key(column))

    def _allows(self, level: Expression) -> bool:
        """Adds the keys that make the expression the same for all rows of a group."""
        at, schema = 0, self._table.schema
        while at < len(level.items):
            item, token, call = level.items[at], level.token(at), level.call_at(at)
            size, allowed = 1, True
            if bucket := bucket_at(self._scan, level, at, self._catalog):
                size, allowed = bucket[1], self._add_bucket(bucket[0])
            elif call and call[0] in self._catalog.aggregates:
                size = self._aggregate(level, at)
                allowed = size > 0 and not level.token(at - 1).means(".")
            elif call:
                size, allowed = 2, self._allows(call[1])
            elif isinstance(item, Expression):
                allowed = self._allows(item)
            elif level.token(at + 1).means("."):
                size, allowed = 3, self._add_operand(self._scan.column(level.part(at, at + 3)))
            elif token.is_name and token.value in _SYSTEM_COLUMNS:
                allowed = False
            elif token.is_name and (column := schema.column(token.value)):
                allowed = token.means("time") or self._add_operand(column)  # a column's is quoted
            if not allowed:
                return False
            at += size
        return True

    def _aggregate(self, level: Expression, at: int) -> int:
        """How many items the call and its clauses take, or 0 if it cannot be answered."""
        name, arguments = level.token(at).value, level.part(at + 1, at + 2)
        end, column = at + 2, self._scan.column(arguments)
        if level.token(end).means("within"):
            order, end = level.part(end + 2, end + 3), end + 3
            self._repeated = True
            words = order.find("desc", "nulls")
            sorted_by = self._scan.column(order.part(2, words[0] if words else None))
            allowed = name in _RANKED and self._allows(arguments)
            allowed = allowed and (self._add_key(sorted_by) or self._allows(order))
        elif arguments.token(0).means("distinct"):
            counted = self._scan.column(arguments.part(1)) if name == "count" else None
            allowed = self._add_key(counted) or self._allows(arguments)
        elif name in _ADDED:
            allowed = self._add_total(name, arguments, column)
        elif name in ("min", "max") and (ranked := self._ranked(arguments, column)):
            self._extremes[Top(ranked, name == "max", False, 1)], allowed = None, True
        else:
            allowed = name in _BLIND_TO_REPEATS and self._allows(arguments)
        if allowed and level.token(end).means("filter"):
            condition, end = level.part(end + 1, end + 2).part(1), end + 2
            if (reading := self._filters.read(_qualified(self._scan, condition))).exact:
                self._keys[reading.filter] = None
            else:
                allowed = self._allows(condition)
        return end - at if allowed else 0

    def _ranked(self, arguments: Expression, column: Column | None) -> Column | None:
        timed = column == self._table.schema.time
        return column if timed else self._filters.ordered_column(arguments)

    def _add_total(self, name: str, arguments: Expression, column: Column | None) -> bool:
        schema = self._table.schema
        if self._is_partial(arguments):
            self.partials.append(arguments.token(len(arguments.items) - 1).value)
            return True
        if name == "count" and (
            arguments.text in ("*", "1") or column in (schema.device, schema.time)
        ):
            self.counts_rows = True
            self.partials.append(WEIGHT)
            return True
        if not column:
            return False
        self.added.add(column)
        self.partials.append(f"{PARTIAL}{column.id}")
        for term in self._usable:
            if column in term.columns:
                self._sums[column] = term
                return True
        if name != "count" or not token_term(self._table.terms, column):
            return False
        self._keys[Within(column, NULLS)] = None
        return True

    def _add_bucket(self, bucket: Bucket) -> bool:
        call, evaluate = parse_expression(bucket.key).call_at(0), self._filters.evaluate
        if call and call[0] == "date_bin":
            stride, _, origin = (argument.text for argument in call[1].split(","))
            found = evaluate(f"SELECT extract(epoch FROM {stride}), extract(epoch FROM {origin})")
            seconds = [n for n in found or () if isinstance(n, Decimal) and n.is_finite()]
            if bucket.zone or len(seconds) != 2:
                return False
            binned = Binned(*(int(n * SECOND) for n in seconds))
            self._keys[binned] = None
            return 0 < binned.stride < MAX_TIME and MIN_TIME <= binned.origin <= MAX_TIME
        found = evaluate(f"SELECT {bucket.zone}") if bucket.zone else ("UTC",)
        unit = _UNITS.get(bucket.span.split("'")[1])
        if not (found and isinstance(found[0], str) and unit):
            return False
        truncates = call and call[0] == "date_trunc" and bucket.is_start
        instants = call and truncates and self._scan.column(call[1].split(",")[1])
        self._keys[Truncated(unit, found[0], local=not instants)] = None
        return True


def _grouped_expressions(scan: Scan) -> list[Expression] | None:
    """All that is computed from the scan's rows, if they go straight into grouping."""
    steps = [scan.node, *scan.above]
    at = 2 if steps[1:] and steps[1]["Node Type"] == "Sort" else 1
    if (
        scan.opaque
        or len(steps) <= at
        or any(step.get("Parent Relationship") != "Outer" for step in steps[:at])
    ):
        return None
    node = steps[at]
    if node["Node Type"] not in ("Aggregate", "Group", "Unique"):
        return None
    texts = [*node.get("Output", ()), *node.get("Group Key", ()), node.get("Filter", "true")]
    for sets in node.get("Grouping Sets", ()):
        for keys in [*sets.get("Group Keys", ()), *sets.get("Hash Keys", ())]:
            texts += keys
    # Unique does not say what it compares, so all that the scan gives it must be a key.
    unique = node["Node Type"] == "Unique"
    return [
        *map(parse_expression, texts),
        *(o for o in scan.outputs if unique or not scan.column(o)),
    ]


def _qualified(scan: Scan, condition: Expression) -> Expression:
    """With its columns written alias.column, as they are in a scan's filter."""
    starts = sorted(
        token.start - condition.start
        for level in condition.levels()
        for at in range(len(level.items))
        if (token := level.token(at)).is_name
        and not (level.token(at - 1).means(".", "::") or level.token(at + 1).means("."))
        and (scan.table.schema.column(token.value) or token.value in _SYSTEM_COLUMNS)
        and not (level.call_at(at) or token.means("time"))
    )
    edits = [(at, at, f"{quote(scan.alias)}.") for at in starts]
    return parse_expression(splice(condition.text, edits))


def on_partials(statement: Statement, scan: Scan, added: set[Column], rows: bool) -> Statement:
    """Replaces the arguments. The new statement's plan must be checked again."""
    if rows:
        statement = count_by_weight(statement, scan)
    tokens, names, edits = statement.tokens, {column.name: column for column in added}, []
    for at, token in enumerate(tokens[:-3]):
        if token.means(*_ADDED) and tokens[at + 1].means("("):
            last = at + (4 if tokens[at + 3].means(".") else 2)
            argument, after = tokens[last], tokens[last + 1 : last + 3]
            plain = after and after[0].means(")") and not after[-1].means("over")
            if plain and argument.is_name and argument.value in names:
                edits.append((argument.start, argument.end, f"{PARTIAL}{names[argument.value].id}"))
    return parse(splice(statement.text, edits))
