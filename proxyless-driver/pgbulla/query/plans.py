"""The ways to bring what a query needs of one table into the private PostgreSQL."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import psycopg
import pyarrow as pa
import pyarrow.compute as pc

from pgbulla.core.rows import Rows
from pgbulla.manifest.state import Table
from pgbulla.model.schema import Column
from pgbulla.query.aggregate import partial_aggregates
from pgbulla.query.evaluate.evaluator import Evaluator
from pgbulla.query.evaluate.partials import Classifier, load_partials
from pgbulla.query.evaluate.scope import Scope, find_scope
from pgbulla.query.latest import newest_rows
from pgbulla.query.plan.aggregate import Aggregate, count_by_weight, find_aggregate
from pgbulla.query.plan.conditions import Conditions, find_conditions
from pgbulla.query.plan.latest import Latest, find_latest
from pgbulla.query.plan.lexer import quote
from pgbulla.query.plan.scans import Scan, find_scans
from pgbulla.query.plan.statement import Params, Statement
from pgbulla.read.history import History
from pgbulla.verify.heads import Cut


@dataclass
class VerifiedScan:
    """Every record in the scope. With `after`, only the epochs past each device's count there."""

    table: Table
    scope: Scope
    columns: Sequence[Column]
    after: Mapping[int, int] | None = None
    name = "verified scan"
    level = "complete"

    def batches(self, history: History) -> Iterator[pa.RecordBatch]:
        scope, layout = self.scope, self.table.layout
        keys = None if scope.keys is None else [layout.key_bytes(key) for key in scope.keys]
        wanted = Cut(self.table, self.after).reaches_past if self.after else None
        leaves = history.leaves(scope.window, keys, wanted)
        for rows in history.rows(leaves, self.columns, scope.window):
            yield history.as_arrow(rows, self.columns)

    def load(self, evaluator: Evaluator, history: History) -> int:
        return evaluator.load(self.emptied(evaluator), self.batches(history))

    def emptied(self, evaluator: Evaluator) -> str:
        """The table's shadow, in new files that the transaction's end removes."""
        relation = f"public.{quote(self.table.name)}"
        evaluator.start(f"TRUNCATE {relation}")
        return relation


@dataclass
class DirectScan(VerifiedScan):
    """A scan whose rows, in the columns `outputs`, are the whole answer."""

    outputs: Sequence[Column] = ()


@dataclass
class FreshnessProof(VerifiedScan):
    latest: Latest = Latest(1)  # noqa: RUF009
    name = "freshness proof"

    def batches(self, history: History) -> Iterator[pa.RecordBatch]:
        (limit, each), keys = self.latest, self.scope.keys
        each_device = each == self.table.schema.device
        searches = [keys]
        if each and not each_device and keys:
            searches = [keys[at : at + 1] for at in range(len(keys))]
        window = self.scope.window
        rows = Rows.join(
            [newest_rows(history, window, self.columns, limit, each_device, k) for k in searches]
        )
        # The query's sort keeps the first of equals, so ties go to the greatest device and seq.
        devices = pc.rank(self.table.device_values).to_numpy().astype(np.int64)[rows.devices]
        order = np.lexsort([-rows.seqs, -devices, -rows.times])
        rows = rows.take(order)
        yield history.as_arrow(rows, self.columns)


@dataclass
class Summaries(VerifiedScan):
    """`statement` is the query as it must run on the partial aggregates."""

    statement: Statement | None = None
    classifier: Classifier | None = None
    name = "summaries"

    def load(self, evaluator: Evaluator, history: History) -> int:
        assert self.classifier
        groups = partial_aggregates(history, self.scope.window, self.columns, self.classifier)
        load_partials(evaluator, self.table, self.columns, groups)
        return 0


def choose_plans(
    evaluator: Evaluator,
    scans: Sequence[Scan],
    statement: Statement,
    params: Params,
    fast: bool,
    alone: bool,
) -> list[VerifiedScan]:
    """One plan a table. `alone` says that no other table is involved; without `fast`, all scan."""
    by_table: dict[Table, list[tuple[Scan, Conditions, Scope]]] = {}
    for scan in scans:
        conditions = find_conditions(scan, evaluator.catalog)
        found = scan, conditions, find_scope(evaluator, scan, conditions)
        by_table.setdefault(scan.table, []).append(found)
    plans = []
    for table, readings in by_table.items():
        schema = table.schema
        needed = {schema.time}.union(*(scan.columns() for scan, _, _ in readings))
        columns = [column for column in schema.columns if column in needed]
        scope = reduce(Scope.union, [scope for _, _, scope in readings])
        plan = VerifiedScan(table, scope, columns)
        if fast and scope.exact:
            [(scan, conditions, _)] = readings
            if latest := find_latest(scan, conditions, statement, params):
                plan = FreshnessProof(table, scope, columns, latest=latest)
            elif len(scans) == 1 and alone:
                if aggregate := find_aggregate(scan, conditions, evaluator.catalog):
                    plan = _summaries(evaluator, scan, scope, aggregate, statement, params) or plan
                elif not (
                    scan.above or "Plans" in scan.node or conditions.residual or conditions.keys
                ):
                    outputs = [c for output in scan.outputs if (c := scan.column(output))]
                    if outputs and len(outputs) == len(scan.outputs):
                        plan = DirectScan(table, scope, columns, outputs=outputs)
        plans.append(plan)
    return plans


def _summaries(
    evaluator: Evaluator,
    scan: Scan,
    scope: Scope,
    aggregate: Aggregate,
    statement: Statement,
    params: Params,
) -> Summaries | None:
    table, catalog = scan.table, evaluator.catalog
    if aggregate.counts_rows:
        statement = count_by_weight(statement, scan)
    try:
        with evaluator.attempt():
            classifier = Classifier(evaluator, scan, aggregate.buckets)
    except psycopg.DataError:
        return None
    if classifier.span is not None and classifier.span < table.schema.epoch:
        return None
    evaluator.run("SAVEPOINT plain; SET LOCAL search_path = bulla_partial")
    try:
        again = find_scans(evaluator.explain(statement, params), {table.name: table}, statement)
    except (psycopg.ProgrammingError, psycopg.DataError):
        again = []
    if len(again) == 1 and again[0].node["Schema"] == "bulla_partial":
        found = find_aggregate(again[0], find_conditions(again[0], catalog), catalog)
        if found and not found.counts_rows and found.columns == aggregate.columns:
            columns = [column for column in table.schema.payload if column in found.columns]
            return Summaries(table, scope, columns, statement=statement, classifier=classifier)
    evaluator.run("ROLLBACK TO plain")
    return None
