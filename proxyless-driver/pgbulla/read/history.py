"""Reading what a table's checked heads commit to."""

from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pgbulla.core.history import SEAL_SIZE, Mask, Nodes, may_hold, pick
from pgbulla.core.rows import Rows
from pgbulla.core.sample import Sample
from pgbulla.errors import DataError, NotGrantedError
from pgbulla.keyring.keyring import Keyring
from pgbulla.manifest.paths import PROOF
from pgbulla.manifest.state import Table
from pgbulla.model.schema import MAX_TIME, MIN_TIME, Column
from pgbulla.read.cache import Cache, joined
from pgbulla.read.packs import Sent, in_batches
from pgbulla.read.paths import PathTally
from pgbulla.read.rounds import Rounds
from pgbulla.server.proofs import PATH_ROW, Prover
from pgbulla.server.replies import ROW_OVERHEAD, expecting
from pgbulla.verify.contents import check_entries, check_parts, check_rows
from pgbulla.verify.heads import Head, peaks_of, roots_of
from pgbulla.verify.tree import NO_NODES, Memory, Walk

_LARGE_BATCH = 64 << 20
_CACHED_ROWS = 32_768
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


@dataclass
class Tally:
    """What the reads of one table in one query share. `heads` are by device number."""

    prover: Prover
    paths: PathTally
    cache: Cache | None = None
    heads: dict[int, Head] = field(default_factory=dict)
    records: int = 0


class History:
    """Each node, row and part that this returns is checked. If `dry`, rows are only counted."""

    def __init__(self, table: Table, heads: list[Head], tally: Tally, keyring: Keyring) -> None:
        self.table, self.heads, self.tally = table, heads, tally
        self.prover, self.paths = tally.prover, tally.paths
        self.keys_of = partial(keyring.range_keys, table)
        self._access = keyring.access(table)
        self._memory = None
        if cache := tally.cache:
            name = table.uuid.bytes
            self._memory = Memory(partial(cache.recall, name), partial(cache.remember, name))
        self.dry = False
        self.rounds: Rounds | None = None

    @property
    def peaks(self) -> Nodes:
        return peaks_of(self.heads)

    @cached_property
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
        return Walk(self.table, partial(self.prover.nodes, window=window, span=span), self._memory)

    def knows_children(self, nodes: Nodes) -> bool:
        hashes = [*nodes["left"].tolist(), *nodes["right"].tolist()]
        return self._memory is not None and None not in self._memory.recall(hashes)

    def leaves(
        self,
        window: Window,
        wanted: Callable[[Nodes], Mask] | None = None,
        roots: Nodes | None = None,
    ) -> Nodes:
        """The epochs that may have records in the window, but for subtrees that are not wanted."""
        return self.leaves_and_rest(window, wanted, self.roots if roots is None else roots)[0]

    def leaves_and_rest(
        self, window: Window, wanted: Callable[[Nodes], Mask] | None, roots: Nodes
    ) -> tuple[Nodes, Nodes]:
        """The rest are the subtrees that lie outside the window."""

        def matches(nodes: Nodes) -> Mask:
            mask = window.touches(nodes)
            if wanted and mask.any():
                mask[mask] = wanted(pick(nodes, mask))
                found.append(nodes["id"][mask])
            return mask

        found = [np.empty(0, np.int64)]
        nodes = self.walk(window, None if wanted else 0).refine(roots, matches)
        inside = window.touches(nodes)
        leaves = np.isin(nodes["id"], np.concatenate(found)) if wanted else inside
        return pick(nodes, leaves), pick(nodes, ~inside)

    def rows(
        self,
        leaves: Nodes,
        columns: Collection[Column],
        window: Window = ALL_TIME,
        sample: Sample | None = None,
    ) -> Iterator[Rows]:
        """At least one batch, in the order of `leaves`."""
        return (rows for _, rows in self.epochs(leaves, columns, window, sample))

    def epochs(
        self,
        leaves: Nodes,
        columns: Collection[Column],
        window: Window = ALL_TIME,
        sample: Sample | None = None,
    ) -> Iterator[tuple[Nodes, Rows]]:
        """Like rows(), with the leaves that each batch is of."""
        if self._access:
            self._access.check_leaves(leaves)
        if self.rounds and not sample:
            self.rounds.check_whole(leaves)
        if self.dry:
            self.tally.records += sample.size(leaves) if sample else int(leaves["rows"].sum())
            self.prover.proof_bytes += len(leaves) * SEAL_SIZE
            self.prover.proof_bytes += len(self.paths.needed(leaves)) * PROOF.size
            leaves = NO_NODES
        columns = [column for column in self.table.schema.payload if column in columns]
        if (cache := self.tally.cache) and cache.room and len(leaves) and not sample:
            batches = self._through(cache, leaves, columns, window)
        else:
            batches = self._checked(leaves, columns, window, sample)
        for batch, rows in batches:
            self.tally.records += sample.size(batch) if sample else int(batch["rows"].sum())
            yield batch, rows

    def _through(
        self, cache: Cache, leaves: Nodes, columns: Sequence[Column], window: Window
    ) -> Iterator[tuple[Nodes, Rows]]:
        """What is fetched is kept with all its columns, unless it would push itself out again."""
        name, schema = self.table.uuid.bytes, self.table.schema
        blocks = cache.find(name, leaves, columns)
        lacking = np.array([block is None for block in blocks])
        self.paths.checked_before(pick(leaves, ~lacking))
        keeps = int(leaves["rows"].sum()) * schema.row_bytes <= cache.room
        fetched = self._checked(pick(leaves, lacking), columns, ALL_TIME, None, whole=keeps)
        with closing(fetched):
            done, ends = 0, np.cumsum(leaves["rows"])
            gaps = iter(np.flatnonzero(lacking).tolist())
            while done < len(leaves):
                if blocks[done] is None:
                    batch, rows = next(fetched)
                    for block in cache.blocks(name, batch, rows, keep=keeps):
                        blocks[next(gaps)] = block
                end = int(np.searchsorted(ends, ends[done] + _CACHED_ROWS)) + 1
                run = list(filter(None, takewhile(bool, blocks[done:end])))
                batch, rows = leaves[done : done + len(run)], joined(run, columns)
                blocks[done : done + len(run)] = [None] * len(run)
                done += len(run)
                if not window.holds(batch).all():
                    rows = rows.where((rows.times >= window.first) & (rows.times <= window.last))
                yield batch, rows

    def _checked(
        self,
        leaves: Nodes,
        columns: Collection[Column],
        window: Window,
        sample: Sample | None,
        whole: bool = False,
    ) -> Generator[tuple[Nodes, Rows], None, None]:
        """If `whole`, with the other columns too, unless one has a value that it cannot hold."""
        check = partial(check_rows, self.table, self.keys_of)
        for batch, sent in self.packs(leaves, sample):
            self.paths.check(batch, sent)
            # A batch is sized before its records are seen, and they may be far larger.
            step = len(batch) if sum(len(e[2] or b"") for e in sent) < _LARGE_BATCH else 1
            for start in range(0, len(batch), step) if step else [0]:
                part, rows = batch[start : start + step], None
                with suppress(DataError):
                    rows = check(part, sent, self.table.schema.payload, window) if whole else None
                yield part, check(part, sent, columns, window, sample) if rows is None else rows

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
        """Not checked."""
        return in_batches(self.table.layout, leaves, partial(self._fetch_all, sample=sample))

    def _fetch_all(self, batches: Sequence[Nodes], sample: Sample | None) -> Iterator[Sent]:
        if len(batches) == 1 or sample or self.paths.active:
            yield from (self.fetch(batch, sample) for batch in batches)
            return
        with expecting(2 * max(map(self._largest, batches))):
            yield from self.prover.epoch_batches([batch["id"] for batch in batches])

    def _largest(self, leaves: Nodes) -> int:
        most = self.table.layout.largest_epochs(len(leaves), int(leaves["rows"].sum()))
        return most + len(leaves) * ROW_OVERHEAD

    def fetch(self, leaves: Nodes, sample: Sample | None = None) -> list[Any]:
        """Each leaf's id, seal and pack, not checked."""
        self.prover.bring_paths(endorsed := self.paths.needed(leaves))
        with expecting(self._largest(leaves) + len(endorsed) * PATH_ROW):
            ids = leaves["id"]
            return self.prover.sample(ids, sample) if sample else self.prover.epochs(ids)

    def no_rows(self, columns: Collection[Column]) -> Rows:
        return next(self.rows(NO_NODES, columns))

    def parts(self, nodes: Nodes, part: str) -> NDArray[np.uint8]:
        """The plain "summary" or "filter" of each node. Each must have one."""
        if part == "summary":
            self.paths.summarised(nodes)
        layout, cache = self.table.layout, self.tally.cache
        size = layout.summary_size if part == "summary" else layout.filter_size
        plain, step = np.empty((len(nodes), size), np.uint8), _PARTS_BYTES // (size + 1)
        # An added column makes summaries longer.
        name, order = self.table.uuid.bytes + f"{part} {size}".encode(), np.argsort(nodes["id"])
        if cache:
            found = cache.recall(name, nodes["hash"].tolist())
            known = np.array([each is not None for each in found], np.bool_)
            plain[known] = np.frombuffer(b"".join(filter(None, found)), np.uint8).reshape(-1, size)
            order = order[~known[order]]
        for start in range(0, len(order), step):
            some = nodes.take(at := order[start : start + step])
            sent = self.prover.parts(some["id"], part)
            plain[at] = opened = check_parts(self.table, self.keys_of, some, part, sent)
            if cache:
                cache.remember(name, some["hash"].tolist(), opened.tobytes())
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
