"""The plan that leaves out the subtrees whose summaries show that they have no row that matters."""

from collections.abc import Iterator

from pgbulla.core.history import Mask, Nodes, pick
from pgbulla.core.rows import Rows
from pgbulla.query.plan.scope import Scope
from pgbulla.query.plan.skipping import Skips
from pgbulla.query.plan.source import Source
from pgbulla.query.scans.records import VerifiedScan
from pgbulla.verify.heads import Cut
from pgbulla.verify.history import History
from pgbulla.verify.ranking import Ranking, leading_rows
from pgbulla.verify.skipping import Sieve
from pgbulla.verify.streams import Wanted


class SkippingScan(VerifiedScan):
    """For a plan with `skips.first`, an exact scope is one in which the filter decides alone."""

    name = "skipping scan"

    def __init__(self, source: Source, stops: bool, after: Cut | None, skips: Skips) -> None:
        super().__init__(source, stops, after)
        self._skips, self._ranked = skips, False

    def rows(self, history: History, scope: Scope) -> Iterator[Rows]:
        if self.reads_little(scope):
            return self._first_rows(history, scope)
        if not self._skips.tested:
            self.name = VerifiedScan.name
        elif not (self.stops or self.source.step.ordered or self._after):
            window, columns, subtrees = self.wanted(history, scope)
            roots = self._sieve(history, scope).inside(window)
            return history.rows(history.leaves(window, subtrees, roots), columns, window)
        return super().rows(history, scope)

    def reads_little(self, scope: Scope) -> bool:
        return bool(self._skips.first) and scope.exact

    def wanted(self, history: History, scope: Scope) -> Wanted:
        wanted, sieve = super().wanted(history, scope), self._sieve(history, scope)

        def subtrees(nodes: Nodes) -> Mask:
            # What was followed before is not tested again.
            mask = self._after.reaches_past(nodes) if self._after else nodes["rows"] > 0
            mask[mask] = sieve.keeps(sieve.outlines(pick(nodes, mask)))
            if wanted.subtrees:
                mask[mask] = wanted.subtrees(pick(nodes, mask))
            sieve.will_open(pick(nodes, mask))
            return mask

        return wanted._replace(subtrees=subtrees) if self._skips.tested else wanted

    def _sieve(self, history: History, scope: Scope) -> Sieve:
        return Sieve(history, self._skips.filter, keyed=scope.keys is not None)

    def _first_rows(self, history: History, scope: Scope) -> Iterator[Rows]:
        first = self._skips.first
        assert first
        ranking = Ranking(
            first.column,
            first.direction < 0,
            first.nulls_first,
            first.rows,
            ties=first.ties or first.column is self.table.schema.time,
            each_device=scope.loose or first.each is not None,
        )
        # What it reads depends on what it finds, so it cannot only count.
        history.dry, self.stops, self._ranked = False, False, True
        wanted = super().wanted(history, scope)
        found = leading_rows(self._sieve(history, scope), wanted, ranking, self.keys(scope))
        return self.in_order(list(found)) if self.source.step.ordered else found

    @property
    def proves(self) -> str:
        if self.name == VerifiedScan.name:
            return super().proves
        matters = "comes before those read" if self._ranked else "passes the conditions"
        return f"signed summaries show that no record in the epochs left out {matters}"

    def shows(self, scope: Scope) -> str:
        shown, first = [], self._skips.first
        if names := ", ".join(column.name for column in self._skips.tested):
            shown.append(f"which epochs may pass the conditions on {names}")
        if self._ranked and first and first.column in self.table.skipping:
            end = "greatest" if first.direction < 0 else "least"
            nulls = ", or NULLs" * (first.nulls_first and not first.column.not_null)
            shown.append(f"which epochs hold the {end} values of {first.column.name}{nulls}")
        return "".join(f", so {each}" for each in shown) + super().shows(scope)
