"""Walking down history trees, from trusted nodes to their children."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pgbulla.core.history import (
    NODE,
    Integers,
    Mask,
    Nodes,
    children_of,
    epoch_of,
    first_epoch_of,
    join,
    parse_nodes,
    pick,
)
from pgbulla.errors import AlteredError, MissingError, VerificationError
from pgbulla.manifest.state import Table

NO_NODES: Nodes = np.empty(0, NODE)


class Walk:
    """`fetch` asks the server for nodes by id. It may bring more, which are kept for later."""

    def __init__(self, table: Table, fetch: Callable[[Integers], bytes]) -> None:
        self._table, self._fetch = table, fetch
        self._offered, self._ids = NO_NODES, np.empty(0, np.int64)

    def offered(self, ids: Integers) -> Nodes:
        """The server's word on these nodes. Not checked."""
        at = self._fetched(ids)
        if (at < 0).any():
            raise self._error(MissingError, "is not there", ids[at < 0][0])
        return self._offered.take(at)

    def available(self, ids: Integers) -> Integers:
        """Those that offered() can give."""
        return ids[self._fetched(ids) >= 0]

    def children(self, parents: Nodes) -> Nodes:
        """Trusted, if the parents are."""
        children = self.offered(children_of(parents["id"]))
        wrong = children["hash"] != np.concatenate([parents["left"], parents["right"]])
        if wrong.any():
            raise self._error(AlteredError, "is not what was signed", children["id"][wrong][0])
        return children

    def refine(self, nodes: Nodes, must_open: Callable[[Nodes], Mask]) -> Nodes:
        """Replaces nodes by their children until `must_open` wants none but leaves.

        The result covers the same epochs, each once, and is sorted by device and epoch.
        """
        closed = []
        while len(nodes):
            opening = must_open(nodes) & (nodes["height"] > 0)
            closed.append(pick(nodes, ~opening))
            nodes = self.children(pick(nodes, opening)) if opening.any() else NO_NODES
        nodes = join(closed)
        return nodes.take(np.argsort(nodes["id"]))

    def _fetched(self, ids: Integers) -> Integers:
        if len(lacking := ids[self._find(ids) < 0]):
            nodes = join([self._offered, parse_nodes(self._fetch(lacking))])
            self._offered = nodes.take(np.argsort(nodes["id"], kind="stable"))
            self._ids = self._offered["id"].copy()
        return self._find(ids)

    def _find(self, ids: Integers) -> Integers:
        if not len(self._ids):
            return np.full(len(ids), -1)
        at = np.minimum(np.searchsorted(self._ids, ids), len(self._ids) - 1)
        return np.where(self._ids[at] == ids, at, -1)

    def _error(self, kind: type[VerificationError], problem: str, id: Any) -> VerificationError:
        first, last = int(first_epoch_of(id)), int(epoch_of(id))
        node = "its leaf" if first == last else f"the node of epochs {first} to {last}"
        device = self._table.roster[id >> 38].name
        return kind(f"{node} in the history tree {problem}", self._table.name, device, last)
