"""Checking the path proof of each epoch that a read opens, and counting those that it does not."""

from collections import Counter
from collections.abc import Iterator

from pgbulla.core.history import Nodes
from pgbulla.core.ids import epoch_of, first_epoch_of
from pgbulla.manifest.paths import Path, bound_epochs
from pgbulla.manifest.state import Table
from pgbulla.verify.paths import Endorsements, epoch_failures
from pgbulla.verify.prover import OfferedEpochs, Prover


class PathTally:
    """Unless `active`, it asks the server for nothing, checks nothing and counts nothing."""

    def __init__(self, table: Table, prover: Prover, active: bool) -> None:
        self._table, self._prover, self.active = table, prover, active
        self._read: dict[tuple[int, int], Path | None] = {}
        self._summarised: set[tuple[int, int, int]] = set()
        self._by_terms = False

    def needed(self, leaves: Nodes) -> list[tuple[int, int]]:
        """The device and epoch of each leaf that must have a proof."""
        return [place for place, path in self._paths(leaves) if path]

    def check(self, leaves: Nodes, sent: OfferedEpochs) -> None:
        """`sent` has each leaf's id, seal and pack."""
        if not self.active:
            return
        if self._prover.has_epoch_paths:
            seals = {id: seal for id, seal, _ in sent if seal}
            if failures := epoch_failures(self._table, leaves, seals, self._prover.paths):
                raise failures[0]
        self._read.update(self._paths(leaves))

    def checked_before(self, leaves: Nodes) -> None:
        """Notes epochs from the cache, which has them only under the paths that they passed."""
        self._read.update(self._paths(leaves))

    def summarised(self, nodes: Nodes) -> None:
        """Notes that the answer rests on these nodes' counts or summaries, and on no seal."""
        if self.active:
            some = nodes[nodes["rows"] > 0]
            spans = some["device"], first_epoch_of(some["id"]), epoch_of(some["id"]) + 1
            self._summarised.update(zip(*(each.tolist() for each in spans), strict=True))

    def by_terms(self, used: bool = True) -> None:
        """Notes whether the answer rests on records or sums that came without their seals."""
        self._by_terms = used and self.active

    def result(self) -> Endorsements:
        read = Counter(path for path in self._read.values() if path)
        free, bound = len(self._read) - read.total(), 0
        for number, first, end in self._summarised:
            count = sum(map(len, bound_epochs(self._table.roster[number].paths, first, end)))
            bound, free = bound + count, free + end - first - count
        saved = self._prover.has_epoch_paths
        return Endorsements(
            dict(read) if saved else {}, free, bound, 0 if saved else read.total(), self._by_terms
        )

    def _paths(self, leaves: Nodes) -> Iterator[tuple[tuple[int, int], Path | None]]:
        for number, epoch in leaves[["device", "epoch"]].tolist() if self.active else ():
            yield (number, epoch), self._table.roster[number].path(epoch)
