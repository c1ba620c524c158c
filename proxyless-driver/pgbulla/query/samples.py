"""The plans that read a sample: because the query asks for one, or a budget has left no more."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from pgbulla.core.sample import GSC, Sample
from pgbulla.errors import NotSupportedError
from pgbulla.query.evaluate.evaluator import Evaluator
from pgbulla.query.plan.samples import Asked, find_samples, is_sampled, taking_all
from pgbulla.query.plan.scans import Node, Scan, hides_scans, is_opaque, walk
from pgbulla.query.plan.statement import Statement
from pgbulla.query.plans import FreshnessProof, Summaries, VerifiedScan
from pgbulla.read.history import History
from pgbulla.read.rounds import ThinnedError
from pgbulla.verify.verdict import Sampled


@dataclass
class SampledScan(VerifiedScan):
    """With nothing `asked`, it reads all that the budget has kept, which may be everything."""

    asked: Asked | None = None

    def batches(self, history: History) -> Iterator[pa.RecordBatch]:
        table, window = self.table, self.scope.window
        leaves = history.leaves(window)
        # One round for all epochs, or quiet periods would outweigh busy ones.
        round = int(history.rounds.of(leaves).max(initial=0)) if history.rounds else 0
        if not (self.asked or round):
            yield from super().batches(history)
            return
        percent, seed = self.asked or (100, 0)
        sample = Sample(table.signing, percent, 0, round)
        if not table.signing & GSC:
            sample = sample._replace(seed=history.prover.seed() if seed is None else seed)
        rate = sample.plan()[1]
        seeded = self.asked and not table.signing & GSC
        self.name = "verified sample"
        history.sampled = Sampled(
            rate, int(leaves["rows"].sum()), sample.size(leaves), sample.seed if seeded else None
        )
        history.steerable = sample.steerable(leaves)
        for rows in history.rows(leaves, self.columns, window, sample):
            yield history.as_arrow(rows, self.columns)


@dataclass
class BudgetedSummaries(Summaries):
    """Exact summaries are never mixed with sampled edges: then the whole answer is a sample."""

    def load(self, evaluator: Evaluator, history: History) -> int:
        try:
            return super().load(evaluator, history)
        except ThinnedError:
            evaluator.run("ROLLBACK TO plain")
        scan = SampledScan(self.table, self.scope, self.table.schema.columns)
        count = scan.load(evaluator, history)
        self.name, self.statement = scan.name, None
        return count


class Sampling:
    """Has the `statement` and `scans` to plan with, once the server draws the samples `asked`.

    Any other TABLESAMPLE is left to the private PostgreSQL, after a verified scan, and
    then `local` is true.
    """

    def __init__(
        self, plan: Node, scans: Sequence[Scan], statement: Statement, uncommitted: Container[str]
    ) -> None:
        self.asked = find_samples(plan, scans, statement)
        if any(table.name in uncommitted for table in self.asked):
            self.asked = {}
        # Only the text shows a clause that the plan leaves out.
        hidden = hides_scans(plan) and "tablesample" in statement.text.lower()
        self.local = not self.asked and (hidden or any(is_sampled(node) for node, _ in walk(plan)))
        self.statement = taking_all(statement) if self.asked else statement
        self.scans = [self._plain(scan, statement) for scan in scans]
        clause = any(token.means("tablesample") for token in statement.tokens)
        for table in {scan.table for scan in scans if scan.table.budget}:
            if table.name in uncommitted:
                raise NotSupportedError(
                    f'"{table.name}" has a budget: commit its new rows before reading it'
                )
            if clause and not self.asked:
                raise NotSupportedError(
                    f'"{table.name}" has a budget, so a query can take only one sample of it, by'
                    " TABLESAMPLE BERNOULLI with constants"
                )

    def _plain(self, scan: Scan, statement: Statement) -> Scan:
        if not (self.asked and is_sampled(scan.node)):
            return scan
        node = {**scan.node, "Node Type": "Seq Scan"}
        return replace(scan, opaque=is_opaque(node, scan.above, statement))

    def adapt(self, step: VerifiedScan, following: bool) -> VerifiedScan:
        table = step.table
        if table not in self.asked and not table.budget:
            return step
        if following:
            raise NotSupportedError("a sample, or a table with a budget, cannot be followed")
        if isinstance(step, FreshnessProof):
            raise NotSupportedError(
                f'"{table.name}" has a budget, which may drop the newest records, so it cannot'
                " answer a query for the latest values"
            )
        if isinstance(step, Summaries):
            return BudgetedSummaries(**vars(step))
        return SampledScan(table, step.scope, step.columns, asked=self.asked.get(table))
