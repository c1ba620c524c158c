"""Reading what a table's checked heads commit to."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pgbulla.core.history import SEAL_SIZE, Mask, Nodes, may_hold, pick
from pgbulla.core.rows import Rows
from pgbulla.core.sample import Sample
from pgbulla.errors import NotGrantedError
from pgbulla.keyring.keyring import Keyring
from pgbulla.manifest.paths import PROOF
from pgbulla.manifest.state import Table
from pgbulla.model.schema import MAX_TIME, MIN_TIME, Column
from pgbulla.read.paths import PathTally
from pgbulla.read.rounds import Rounds
from pgbulla.server.background import Background
from pgbulla.server.proofs import PATH_ROW, Prover
from pgbulla.server.replies import ROW_OVERHEAD, expecting
from pgbulla.verify.contents import check_entries, check_parts, check_rows
from pgbulla.verify.heads import Head, peaks_of, roots_of
from pgbulla.verify.tree import NO_NODES, Walk
from pgbulla.verify.verdict import Sampled

_BATCH_BYTES = 3 << 20
_LARGE_BATCH = 64 << 20
_FIRST_BATCH_ROWS = 2048
_PARTS_BYTES = 32 << 20


class Window(NamedTuple):
    """Record times from `first` to `last`, both included."""

    first: int = MIN_TIME
    last: int = MAX_TIME

    @property
    def empty(self) -> bool:
        return self.first > self.last

    def touches(self, nodes: Nodes) -> Mask:
        inside = (nodes["max_time"] >= self.first) & (nodes["min_time"] <= self.last)
        return np.asarray(inside & (nodes["rows"] > 0) & (not self.empty))

    def holds(self, nodes: Nodes) -> Mask:
        return np.asarray((nodes["min_time"] >= self.first) & (nodes["max_time"] <= self.last))


ALL_TIME = Window()


class History:
    """Each node, row and part that this returns is checked. If `dry`, rows are only counted."""

    def __init__(
        self, table: Table, heads: list[Head], prover: Prover, keyring: Keyring, paths: bool = True
    ) -> None:
        self.table, self.heads, self.prover = table, heads, prover
        self.keys_of = partial(keyring.range_keys, table)
        self._access = keyring.access(table)
        self.paths = PathTally(table, prover, paths and any(head.device.paths for head in heads))
        self.records_read = 0
        self.dry = False
        self.rounds: Rounds | None = None
        self.sampled: Sampled | None = None
        self.steerable = 0

    @property
    def peaks(self) -> Nodes:
        return peaks_of(self.heads)

    @property
    def roots(self) -> Nodes:
        """Like the peaks, without the excluded epochs."""
        return roots_of(self.heads)

    def opens(self, nodes: Nodes, part: str = "summary") -> Mask:
        """Whether each node's part can be read. A grantee must go down past those it has no key to.

        Whoever checks a saved proof goes the way that its maker went, whose keys may differ.
        """
        keyed = self._access.opens(nodes) if self._access else np.ones(len(nodes), np.bool_)
        if (chosen := self.prover.chosen(nodes["id"], part)) is None:
            return keyed
        if (chosen & ~keyed).any():
            raise NotGrantedError(
                f"the proof rests on a {part} beyond the grant: save it with the grantee's keyring"
            )
        return chosen

    def admit(self, window: Window) -> None:
        """Refuses a grantee's query that reaches past the grant, even one that needs no key."""
        if access := self._access:
            access.check([head.device for head in self.heads], *window)
            if access.oldest < self.table.generation:
                newer = self.leaves(window, wanted=lambda n: n["generation"] > access.oldest)
                access.check_leaves(newer)

    def walk(self, window: Window = ALL_TIME, span: int | None = None) -> Walk:
        """The server sends ahead the children of nodes that the window cuts or that last `span`."""
        return Walk(self.table, partial(self.prover.nodes, window=window, span=span))

    def leaves(
        self,
        window: Window,
        keys: Sequence[bytes] | None = None,
        wanted: Callable[[Nodes], Mask] | None = None,
        roots: Nodes | None = None,
    ) -> Nodes:
        """The epochs that may have records in the window, with one of `keys` if those are given.

        Subtrees for which `wanted` is false are left out.
        """

        def matches(nodes: Nodes) -> Mask:
            mask = window.touches(nodes) & (wanted(nodes) if wanted else True)
            if keys is not None:
                mask[mask] = self.may_hold(pick(nodes, mask), keys)
            if mask.any():
                found.append(nodes["id"][mask])
            return mask

        found = [np.empty(0, np.int64)]
        walk = self.walk(window, 0 if keys is None and not wanted else None)
        nodes = walk.refine(self.roots if roots is None else roots, matches)
        return pick(nodes, np.isin(nodes["id"], np.concatenate(found)))

    def rows(
        self,
        leaves: Nodes,
        columns: Collection[Column],
        window: Window = ALL_TIME,
        sample: Sample | None = None,
    ) -> Iterator[Rows]:
        """At least one batch. `leaves` are sorted by id."""
        if self._access:
            self._access.check_leaves(leaves)
        if self.rounds and not sample:
            self.rounds.check_whole(leaves)
        if self.dry:
            self.records_read += sample.size(leaves) if sample else int(leaves["rows"].sum())
            self.prover.proof_bytes += len(leaves) * SEAL_SIZE
            self.prover.proof_bytes += len(self.paths.needed(leaves)) * PROOF.size
            leaves = NO_NODES
        for batch, sent in self.packs(leaves, sample):
            self.records_read += sample.size(batch) if sample else int(batch["rows"].sum())
            self.paths.check(batch, sent)
            # A batch is sized before its records are seen, and they may be far larger.
            step = len(batch) if sum(len(e[2] or b"") for e in sent) < _LARGE_BATCH else 1
            for start in range(0, len(batch), step) if step else [0]:
                part = slice(start, start + step)
                yield check_rows(
                    self.table, self.keys_of, batch[part], sent[part], columns, window, sample
                )

    def as_written(self, head: Head, window: Window) -> Iterator[pa.RecordBatch]:
        """A device's rows, each batch with the columns that its writer knew."""
        schema, leaves = self.table.schema, self.leaves(window, roots=roots_of([head]))
        for count in np.unique(leaves["columns"]).tolist():
            columns = schema.columns[: count + 2]
            for rows in self.rows(pick(leaves, leaves["columns"] == count), columns, window):
                yield self.as_arrow(rows, columns)

    def packs(
        self, leaves: Nodes, sample: Sample | None = None
    ) -> Iterator[tuple[Nodes, list[Any]]]:
        """Not checked. The server makes each batch while the caller checks the one before."""
        ends = np.cumsum(leaves["rows"] + 8)

        def batch_from(start: int, rows: int) -> Nodes:
            end = np.searchsorted(ends, (ends[start - 1] if start else 0) + rows)
            return leaves[start : end + 1]

        batch, done = batch_from(0, _FIRST_BATCH_ROWS), 0
        sent = self.fetch(batch, sample) if len(batch) else []
        with Background() as background:
            while (done := done + len(batch)) < len(leaves):
                rows, size = int((batch["rows"] + 8).sum()), sum(len(e[2] or b"") for e in sent)
                ahead = batch_from(done, min(4 * rows, rows * _BATCH_BYTES // (size + 1)))
                background.submit(partial(self.fetch, ahead, sample))
                yield batch, sent
                batch, sent = ahead, background.result()
        yield batch, sent

    def fetch(self, leaves: Nodes, sample: Sample | None = None) -> list[Any]:
        """Each leaf's id, seal and pack, not checked."""
        most = self.table.layout.largest_epochs(len(leaves), int(leaves["rows"].sum()))
        self.prover.bring_paths(endorsed := self.paths.needed(leaves))
        with expecting(most + len(leaves) * ROW_OVERHEAD + len(endorsed) * PATH_ROW):
            ids = leaves["id"]
            return self.prover.sample(ids, sample) if sample else self.prover.epochs(ids)

    def no_rows(self, columns: Collection[Column]) -> Rows:
        return next(self.rows(NO_NODES, columns))

    def parts(self, nodes: Nodes, part: str) -> NDArray[np.uint8]:
        """The plain "summary" or "filter" of each node. Each must have one."""
        if part == "summary":
            self.paths.summarised(nodes)
        order, layout = np.argsort(nodes["id"]), self.table.layout
        size = layout.summary_size if part == "summary" else layout.filter_size
        plain, step = np.empty((len(nodes), size), np.uint8), _PARTS_BYTES // (size + 1)
        for start in range(0, len(nodes), step):
            some = nodes.take(at := order[start : start + step])
            sent = self.prover.parts(some["id"], part)
            plain[at] = check_parts(self.table, self.keys_of, some, part, sent)
        return plain

    def entries(self, nodes: Nodes) -> list[bytes]:
        """Each node with its parts, still encrypted."""
        sent = self.prover.entry_parts(nodes["id"]) if len(nodes) else {}
        return check_entries(self.table, nodes, sent)

    def may_hold(self, nodes: Nodes, keys: Sequence[bytes]) -> Mask:
        """False where a node's filter proves that it has none of the keys."""
        mask, filtered = (
            np.full(len(nodes), bool(keys)),
            (nodes["filter_size"] > 0) & self.opens(nodes, "filter"),
        )
        if keys and filtered.any():
            mask[filtered] = may_hold(self.parts(pick(nodes, filtered), "filter"), keys)
        return mask

    def as_arrow(self, rows: Rows, columns: Sequence[Column]) -> pa.RecordBatch:
        schema = self.table.schema

        def array(column: Column) -> pa.Array:
            if column == schema.device:
                return self.table.device_values.take(rows.devices)
            if column == schema.time:
                return pa.array(rows.times).view(column.type.arrow)
            return rows.values[column]

        return pa.record_batch([array(c) for c in columns], names=[c.name for c in columns])
