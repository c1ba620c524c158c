"""The plans that read whole records, and the interface that all plans share."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from pgbulla.core.history import Mask, Nodes
from pgbulla.core.rows import Rows
from pgbulla.query.plan.grouping import StandIns
from pgbulla.query.plan.scope import Scope
from pgbulla.query.plan.source import Source
from pgbulla.query.plan.top import First
from pgbulla.verify.ends import ByTime, first_rows
from pgbulla.verify.heads import Cut
from pgbulla.verify.history import History, Tally
from pgbulla.verify.streams import Wanted, in_any_order, in_time_order, time_sorted
from pgbulla.verify.verdict import Sampled, counted

READS = "these devices, this window{}, and which nodes and epochs are read"


class VerifiedScan:
    """Every record in the scope. The other plans read less, and fall back on this one.

    `stops` says that the query may not want all. With `after`, it reads only the epochs past that
    point. `name` and `level` are what the verdict will say.
    """

    name = "verified scan"
    level = "complete"
    stand_ins: StandIns | None = None
    sampled: Sampled | None = None
    steerable = 0

    def __init__(self, source: Source, stops: bool = False, after: Cut | None = None) -> None:
        self.source, self.table, self.stops, self._after = source, source.table, stops, after
        self.columns = [column for column in source.columns if column in self.table.schema.payload]

    def rows(self, history: History, scope: Scope) -> Iterator[Rows]:
        """At least those that the query needs of the scope, in any order that the plan promised."""
        wanted, lazily = self.wanted(history, scope), self.stops and not history.dry
        if direction := self.source.step.ordered:
            return in_time_order(history, wanted, direction, lazily)
        return in_any_order(history, wanted, lazily)

    def reads_little(self, scope: Scope) -> bool:
        """Whether the rows for many devices at once are far fewer than their records."""
        return False

    def wanted(self, history: History, scope: Scope) -> Wanted:
        keys, layout = self.keys(scope), self.table.layout
        if keys is None and not self._after:
            return Wanted(scope.window, self.columns)
        hashed = None if keys is None else [layout.key_bytes(key) for key in keys]

        def subtrees(nodes: Nodes) -> Mask:
            mask = self._after.reaches_past(nodes) if self._after else nodes["rows"] > 0
            if hashed is not None:
                mask[mask] = history.may_hold(nodes[mask], hashed)
            return mask

        return Wanted(scope.window, self.columns, subtrees)

    def keys(self, scope: Scope) -> pa.Array | None:
        return (
            None if scope.keys is None else pa.array(sorted(scope.keys), self.table.key.type.arrow)
        )

    def in_order(self, parts: Sequence[Rows]) -> Iterator[Rows]:
        """For a plan that has all its rows at once."""
        if (direction := self.source.step.ordered) and parts:
            return iter([time_sorted(self.table, Rows.join(parts), direction)])
        return iter(parts)

    def claims(self, tally: Tally, scope: Scope, dry: bool) -> Iterator[str]:
        """For EXPLAIN, once the rows have been read or counted."""
        yield f"Records read: {'up to ' * (self.stops and dry)}{tally.records:,}"
        more = ", and the hashes of what is left out" if self.sampled and dry else ""
        yield f"Proof size: {counted(tally.prover.proof_bytes, 'byte')}{more}"
        yield f"Proves: complete; {self.proves}"
        columns = ", which columns" * self.table.packed
        yield f"Server learns: {READS.format(columns)}{self.shows(scope)}"

    @property
    def proves(self) -> str:
        return "every sealed record in the window is there, unaltered and once"

    def shows(self, scope: Scope) -> str:
        keyed = ", so which epochs may hold the key" * (scope.keys is not None)
        return keyed + ", so roughly where the query stops" * self.stops


class FreshnessProof(VerifiedScan):
    """Only the newest records, or the oldest, with a proof that there are none beyond them."""

    name = "freshness proof"

    def __init__(self, source: Source, first: First) -> None:
        super().__init__(source, stops=True)
        self._first = first

    def rows(self, history: History, scope: Scope) -> Iterator[Rows]:
        first, keys, device = self._first, self.keys(scope), self.table.schema.device
        if not scope.exact or (first.each not in (None, device) and keys is None):
            self.name = self.name if self.source.step.ordered else VerifiedScan.name
            self.stops = True
            return super().rows(history, scope)
        searches = [keys]
        if first.each not in (None, device) and keys:
            searches = [keys[at : at + 1] for at in range(len(keys))]
        each_device, order = scope.loose or first.each is device, ByTime(first.direction)
        # What it reads depends on what it finds, so it cannot only count.
        history.dry = self.stops = False
        found = [
            first_rows(history, scope.window, self.columns, order, first.rows, each_device, some)
            for some in searches
        ]
        # A sort keeps the first of equals, so ties go to the greatest device and sequence number.
        return iter([time_sorted(self.table, Rows.join(found), first.direction)])

    def reads_little(self, scope: Scope) -> bool:
        return scope.exact

    @property
    def proves(self) -> str:
        beyond = "newer" if self._first.direction < 0 else "older"
        return f"the records are genuine, and no {beyond} one that matches is sealed"
