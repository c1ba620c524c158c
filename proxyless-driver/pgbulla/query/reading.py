"""All that one statement reads of one table, through however many scans."""

from collections.abc import Sequence
from datetime import timedelta

from pgbulla.manifest.state import Device, Table
from pgbulla.query.plan.scope import Scope, hull
from pgbulla.query.scans.records import VerifiedScan
from pgbulla.read.cache import Cache
from pgbulla.read.session import Snapshot
from pgbulla.verify.history import History
from pgbulla.verify.ledger import Draft
from pgbulla.verify.portion import Portion
from pgbulla.verify.verdict import TableVerdict
from pgbulla.verify.window import Window

# A verdict names one plan for a table: of its scans' plans, the first in this order.
_PLANS = (
    *("verified sample", "groups by terms", "top rows by terms", "rows by terms"),
    *("verified scan", "skipping scan", "freshness proof", "summaries"),
)


class Reading:
    """Each device's head is checked once, so every scan sees the same history of it.

    With a `portion`, the scans see no more of the table than that.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        table: Table,
        max_staleness: timedelta | None,
        cache: Cache,
        drafts: Sequence[Draft] = (),
        as_sealed: bool = False,
        portion: Portion | None = None,
    ) -> None:
        self._snapshot, self.table, self._max_staleness = snapshot, table, max_staleness
        self.tally = snapshot.tally(table, cache)
        self._ledger, self._as_sealed = self.tally.ledger, as_sealed
        self._drafted = 0 if as_sealed else sum(each.updated + each.deleted for each in drafts)
        if as_sealed or drafts:
            self.tally.ledger = None if as_sealed else snapshot.session.ledgers.of(table, drafts)
        self.scans: list[VerifiedScan] = []
        self._portion = portion
        self.is_limited = bool(portion or snapshot.session.keyring.access(table))
        self._covered: set[int] = set()
        self._scopes: set[Scope] = set()

    def history(self, scope: Scope) -> History:
        """For a scope that the answer rests on, which must be fresh and within any grant."""
        devices = self.devices(scope)
        history = self._snapshot.history(self.table, devices, self._max_staleness, tally=self.tally)
        if scope not in self._scopes:
            self._admit(history, scope.window)
            self._covered.update(device.number for device in devices)
            self._scopes.add(scope)
        return self._cut(history, scope.window)

    def ahead(self, scope: Scope) -> History:
        """For a scope that the answer may come to rest on. cover() says when it does."""
        history = self._snapshot.history(self.table, self.devices(scope), tally=self.tally)
        return self._cut(history, scope.window)

    def _admit(self, history: History, window: Window) -> None:
        if not self._portion:
            history.admit(window)
            return
        # The portion may be a saved proof's, and a revoked grant lacks its newer keys.
        read = {head.device.number: head.device for head in history.heads}
        for numbers, span in self._portion.within(window):
            devices = [read[number] for number in numbers if number in read]
            self._snapshot.history(self.table, devices, tally=self.tally).admit(span)

    def _cut(self, history: History, window: Window) -> History:
        if self._portion:
            history.roots = self._portion.roots(history, window)
        return history

    def cover(self, scope: Scope) -> None:
        if self.is_limited or self._max_staleness is not None or scope.devices is None:
            if scope not in self._scopes:
                self.history(scope)
        else:
            self._covered |= scope.devices
            self._scopes.add(scope)

    def devices(self, scope: Scope) -> Sequence[Device]:
        roster = self.table.roster
        if self._portion:
            scope = scope.within(Scope(self._portion.devices))
        return roster if scope.devices is None else [roster[n] for n in sorted(scope.devices)]

    def verdict(self, uncommitted: int) -> TableVerdict:
        covered = sorted(self._covered)
        window = hull(list(self._scopes)).window if self._scopes else (1, 0)
        samples = [scan.sampled for scan in self.scans if scan.sampled]
        return TableVerdict(
            self.table.name,
            min((scan.name for scan in self.scans), key=_PLANS.index),
            [self.tally.heads[number] for number in covered],
            self.tally.records,
            uncommitted + self._drafted,
            sample=min(samples, key=lambda sample: sample.rate, default=None),
            steerable=max(scan.steerable for scan in self.scans),
            endorsements=self.tally.paths.result(),
            exclusions=self.table.excluded.touching(covered, *window),
            corrections=self._ledger.touching(covered, *window) if self._ledger else (),
            as_sealed=self._as_sealed,
            part=self._portion,
        )
