"""Answering a query: plan it, fetch and check what it needs, and leave it ready to run."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import partial

import psycopg
import pyarrow as pa

from pgbulla.errors import NotSupportedError, ProgrammingError
from pgbulla.manifest.state import Manifest, Table
from pgbulla.query.by_terms import ByTerms, TermPlanner
from pgbulla.query.definitions import interval
from pgbulla.query.evaluate.evaluator import Evaluator, default_time_zone
from pgbulla.query.plan.lexer import quote
from pgbulla.query.plan.scans import Node, find_scans, hides_scans, walk
from pgbulla.query.plan.statement import Params, Statement
from pgbulla.query.plans import DirectScan, Summaries, VerifiedScan, choose_plans
from pgbulla.query.samples import Sampling
from pgbulla.read.history import History
from pgbulla.read.session import Session, Snapshot
from pgbulla.server.ordinary import OrdinaryTable, copy_out, ordinary_tables
from pgbulla.verify.verdict import LEVELS, TableVerdict, Verdict

APPEND_ONLY = (
    "Bulla tables are append-only: a sealed record cannot change or go without breaking its"
    " device's signatures. Insert a newer version instead, or see bulla retract and bulla prune"
)
_WORTH_AN_INDEX = 2000


@dataclass(frozen=True)
class Demands:
    """What the caller asks of an answer."""

    verify: str = "complete"
    max_staleness: timedelta | str | None = None

    def __post_init__(self) -> None:
        if self.verify not in LEVELS:
            raise ProgrammingError(f"verify must be one of {', '.join(LEVELS)}")


@dataclass
class Ready:
    """A statement whose tables are loaded. If `direct` is set, that is the answer instead."""

    statement: Statement
    plan: Node
    manifest: Manifest
    verdict: Verdict = field(default_factory=lambda: Verdict("complete"))
    steps: list[tuple[VerifiedScan, History]] = field(default_factory=list)
    direct: pa.Table | None = None


class Executor:
    """`uncommitted` has the rows that this transaction has inserted, by table name."""

    def __init__(self, session: Session, time_zone: str | None = None) -> None:
        self.session, self._time_zone = session, time_zone
        self.uncommitted: dict[str, tuple[Table, list[pa.RecordBatch]]] = {}
        self._evaluator: Evaluator | None = None

    @property
    def evaluator(self) -> Evaluator:
        if self._evaluator is None:
            if not self.session.manifest.hashes:
                with self.session.snapshot():
                    pass
            zone = self._time_zone or default_time_zone()
            self._evaluator = Evaluator(self.session.manifest.locale, zone)
        return self._evaluator

    @property
    def broken(self) -> bool:
        return self.session.server.connection.broken or bool(
            self._evaluator and self._evaluator.broken
        )

    def close(self) -> None:
        if self._evaluator:
            self._evaluator.close()

    @contextmanager
    def ready(
        self,
        statement: Statement,
        params: Params,
        demands: Demands,
        *,
        direct: bool = False,
        dry: bool = False,
        after: Mapping[int, int] | None = None,
    ) -> Iterator[Ready]:
        """`direct` allows Ready.direct. `dry` reads no more than it takes to size the proof."""
        with ExitStack() as stack:
            attempt = partial(self._ready, statement, params, demands, direct, dry, after)
            yield self.session.retrying(lambda: stack.enter_context(attempt()))

    @contextmanager
    def _ready(
        self,
        statement: Statement,
        params: Params,
        demands: Demands,
        direct: bool,
        dry: bool,
        after: Mapping[int, int] | None,
    ) -> Iterator[Ready]:
        with ExitStack() as stack:
            with self.session.snapshot() as snapshot:
                evaluator, manifest = self.evaluator, snapshot.manifest
                evaluator.mirror(manifest)
                stack.enter_context(evaluator.transaction())
                plan, ordinary = self._explain(snapshot, statement, params)
                scans = find_scans(plan, manifest.tables, statement)
                fast = after is None and not any(s.table.name in self.uncommitted for s in scans)
                sampling = Sampling(plan, scans, statement, self.uncommitted)
                statement, scans = sampling.statement, sampling.scans
                fast = fast and not sampling.asked
                ready = Ready(statement, plan, manifest)
                alone = not ordinary and statement.verb == "select"
                steps = choose_plans(evaluator, scans, statement, params, fast, alone)
                keyed = all(self.session.keyring.has_terms(scan.table) for scan in scans)
                if fast and keyed and demands.verify != "complete":
                    planner = TermPlanner(
                        self.session, evaluator, statement, params, demands.verify
                    )
                    steps = planner.improve(steps, scans, alone)
                for step in [sampling.adapt(step, after is not None) for step in steps]:
                    step.after = after
                    history = snapshot.history(step.table, step.scope.devices, self._limit(demands))
                    history.admit(step.scope.window)
                    history.dry = dry and step.name != "freshness proof"
                    self._load(ready, step, history, direct)
                for table in [] if dry else ordinary:
                    relation = f"{quote(table.schema)}.{quote(table.name)}"
                    data = copy_out(self.session.server, table)
                    evaluator.copy_in(f"COPY {relation} FROM STDIN", data)
                verdict = self._verdict(ready, ordinary)
                ready.verdict = replace(verdict, sampled_locally=sampling.local)
            yield ready

    def _limit(self, demands: Demands) -> timedelta | None:
        limit = demands.max_staleness
        return interval(self.evaluator, limit) if isinstance(limit, str) else limit

    def _explain(
        self, snapshot: Snapshot, statement: Statement, params: Params
    ) -> tuple[Node, list[OrdinaryTable]]:
        """Also returns the ordinary tables that it reads. The server is told no unknown name."""
        ordinary = []
        try:
            plan = self.evaluator.explain(statement, params)
        except psycopg.errors.UndefinedTable:
            if not self.session.pinned:
                raise
            names = statement.names() - snapshot.manifest.tables.keys()
            ordinary = [
                table
                for table in ordinary_tables(self.session.server)
                if table.name in names and not table.schema.startswith(("bulla_", "pg_"))
            ]
            self.evaluator.create_ordinary(ordinary)
            plan = self.evaluator.explain(statement, params)
        for node, above in walk(plan):
            if node["Node Type"] == "ModifyTable" and node["Operation"] != "Insert":
                raise NotSupportedError(APPEND_ONLY)
            if node["Node Type"] == "ModifyTable" and (above or statement.verb != "insert"):
                raise NotSupportedError("INSERT must be a statement of its own")
            if node.get("Schema", "").startswith("bulla_"):
                raise psycopg.errors.UndefinedTable(f"there is no schema {node['Schema']}")
        read = {(node.get("Schema"), node.get("Relation Name")) for node, _ in walk(plan)}
        return plan, [
            table for table in ordinary if (table.schema, table.name) in read or hides_scans(plan)
        ]

    def _load(self, ready: Ready, step: VerifiedScan, history: History, direct: bool) -> None:
        ready.steps.append((step, history))
        evaluator, schema = self.evaluator, step.table.schema
        if direct and isinstance(step, DirectScan):
            rows = pa.Table.from_batches(step.batches(history))
            ready.direct = rows.select([column.name for column in step.outputs])
            return
        count, relation = step.load(evaluator, history), f"public.{quote(step.table.name)}"
        if step.after is None:
            count += evaluator.load(relation, self._own_rows(step.table))
        if isinstance(step, Summaries | ByTerms) and step.statement:
            ready.statement = step.statement
        nodes = [node for node, _ in walk(ready.plan)]
        if count > _WORTH_AN_INDEX and sum("Relation Name" in node for node in nodes) > 1:
            kinds = {
                node.get(what) for node in nodes for what in ("Node Type", "Parent Relationship")
            }
            if kinds & {"Nested Loop", "SubPlan"}:
                columns = f"{quote(schema.device.name)}, {quote(schema.time.name)}"
                evaluator.run(f"CREATE INDEX ON {relation} ({columns})")
            evaluator.run(f"ANALYZE {relation}")

    def _own_rows(self, table: Table) -> Sequence[pa.RecordBatch]:
        target, batches = self.uncommitted.get(table.name, (table, []))
        return batches if target.uuid == table.uuid else []

    def _verdict(self, ready: Ready, ordinary: Sequence[OrdinaryTable]) -> Verdict:
        tables = [
            TableVerdict(
                step.table.name,
                step.name,
                history.heads,
                history.records_read,
                sum(batch.num_rows for batch in self._own_rows(step.table)),
                sample=history.sampled,
                endorsements=history.paths.result(),
                steerable=history.steerable,
                exclusions=step.table.excluded.touching(
                    (device.number for device in step.scope.devices), *step.scope.window
                ),
            )
            for step, history in ready.steps
        ]
        size = sum(history.prover.proof_bytes for _, history in ready.steps)
        bare = "none" if ordinary else "complete"
        level = max((step.level for step, _ in ready.steps), key=LEVELS.index, default=bare)
        return Verdict(level, tables, [table.name for table in ordinary], size)
