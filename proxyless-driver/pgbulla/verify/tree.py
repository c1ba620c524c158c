"""Walking down history trees, from checked nodes to their children.

A node holds the hashes of its two children, so an offered node becomes a checked one when its hash
is the one that its checked parent has. Every read goes down this way from the peaks of a head.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np

from pgbulla.core.history import NODE, Integers, Mask, Nodes, OfferedNodes, join, parse_nodes, pick
from pgbulla.core.ids import children_of, device_of, epoch_of, first_epoch_of
from pgbulla.errors import AlteredError, MissingError, VerificationError
from pgbulla.manifest.state import Table

NO_NODES: Nodes = np.empty(0, NODE)
_NONE_OFFERED: OfferedNodes = np.empty(0, NODE)
# Gives the ids of nodes below some, which will probably be needed next.
Likely = Callable[[Nodes], Integers]


class Memory(NamedTuple):
    """Nodes that were checked before: to find by their hashes, and to add to."""

    recall: Callable[[list[bytes]], list[bytes | None]]
    remember: Callable[[list[bytes], bytes], None]


class Walk:
    """`fetch` asks the server for nodes by id. It may bring more, which are kept for later."""

    def __init__(
        self, table: Table, fetch: Callable[[Integers], bytes], memory: Memory | None = None
    ) -> None:
        self._table, self._fetch, self._memory = table, fetch, memory
        self._offered, self._ids = _NONE_OFFERED, np.empty(0, np.int64)

    def offered(self, ids: Integers, likely: Callable[[], Integers] | None = None) -> OfferedNodes:
        """The server's word on these nodes. Not checked. A trip asks for `likely` ones too."""
        at = self._fetched(ids, likely)
        if (at < 0).any():
            raise self._error(MissingError, "is not there", ids[at < 0][0])
        return self._offered.take(at)

    def available(self, ids: Integers) -> Integers:
        """Those that offered() can give."""
        return ids[self._fetched(ids) >= 0]

    def children(self, parents: Nodes, likely: Likely | None = None) -> Nodes:
        """Trusted, if the parents are."""
        ids = children_of(parents["id"])
        hashes = np.concatenate([parents["left"], parents["right"]])
        found = self._memory.recall(hashes.tolist()) if self._memory else [None] * len(ids)
        if None in found:
            new = np.array([node is None for node in found])
            offered = self.offered(ids[new], likely and (lambda: likely(parents)))
            if (wrong := offered["hash"] != hashes[new]).any():
                raise self._error(AlteredError, "is not what was signed", ids[new][wrong][0])
            children = cast("Nodes", offered)
            if self._memory:
                self._memory.remember(children["hash"].tolist(), children.tobytes())
            if new.all():
                return children
            fetched = iter(children.view(f"V{NODE.itemsize}").tolist())
            found = [node or next(fetched) for node in found]
        children = np.frombuffer(b"".join(filter(None, found)), NODE)
        # A device could sign the hash of a node that belongs elsewhere.
        if (wrong := children["id"] != ids).any():
            raise self._error(AlteredError, "is not what was signed", ids[wrong][0])
        return children

    def refine(
        self, nodes: Nodes, must_open: Callable[[Nodes], Mask], likely: Likely | None = None
    ) -> Nodes:
        """Replaces nodes by their children until `must_open` wants none but leaves.

        The result covers the same epochs, each once, and is sorted by device and epoch.
        """
        closed = []
        while len(nodes):
            opening = must_open(nodes) & (nodes["height"] > 0)
            closed.append(pick(nodes, ~opening))
            nodes = self.children(pick(nodes, opening), likely) if opening.any() else NO_NODES
        nodes = join(closed)
        return nodes.take(np.argsort(nodes["id"]))

    def _fetched(self, ids: Integers, likely: Callable[[], Integers] | None = None) -> Integers:
        """Each one's place among the offered nodes, or -1."""
        if len(lacking := ids[self._find(ids) < 0]):
            if likely:
                lacking = np.union1d(lacking, (more := likely())[self._find(more) < 0])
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
        device = self._table.roster[device_of(id)].name
        return kind(f"{node} in the history tree {problem}", self._table.name, device, last)
