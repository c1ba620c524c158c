"""Reading what a table's checked heads commit to.

A read starts from the roots of the heads' trees. It goes down only into nodes whose signed times
touch the window, so the leaves that it reaches are all the epochs that can matter. Each leaf then
vouches for its epoch's records, and each node for its summary and filter. The plans in ends.py,
streams.py and summaries.py are built on this class, and never see the prover.
"""

from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pgbulla.core.epochs import is_columnar
from pgbulla.core.history import SEAL_SIZE, Integers, Mask, Nodes, may_hold, pick
from pgbulla.core.ids import children_of
from pgbulla.core.rows import Rows
from pgbulla.core.sample import Sample
from pgbulla.core.writer import Rewriter
from pgbulla.errors import DataError, MissingError, NotGrantedError, VerificationError
from pgbulla.manifest.paths import PROOF
from pgbulla.manifest.state import Table
from pgbulla.model.schema import Column
from pgbulla.verify.contents import KeysOf, check_batches, check_entries, check_parts, check_rows
from pgbulla.verify.heads import Head, peaks_of, roots_of
from pgbulla.verify.ledger import Ledger
from pgbulla.verify.matches import Writers, check_records
from pgbulla.verify.path_tally import PathTally
from pgbulla.verify.paths import epoch_failures
from pgbulla.verify.prover import Access, Batch, Cache, OfferedEpochs, Packs, Prover
from pgbulla.verify.rounds import PeriodRounds, Rounds
from pgbulla.verify.tree import NO_NODES, Likely, Memory, Walk
from pgbulla.verify.window import ALL_TIME, Window

_LARGE_BATCH = 64 << 20
_PARTS_BYTES = 32 << 20


@dataclass
class Tally:
    """What the reads of one table in one query share. `heads` are by device number.

    With a `ledger`, they see the table as corrected: see corrected.py.
    `opened` is told of each epoch and node whose key is used: see disclosure.py.
    `pace` is told how many records are about to be read, and 0 after each batch. It may wait.
    """

    prover: Prover
    packs: Packs
    paths: PathTally
    keys_of: KeysOf
    seed: Callable[[], int]
    access: Access | None = None
    cache: Cache | None = None
    ledger: Ledger | None = None
    heads: dict[int, Head] = field(default_factory=dict)
    records: int = 0
    opened: Callable[[str, Nodes], None] = lambda *_: None
    pace: Callable[[int], None] = lambda _: None


class History:
    """Each node, row and part that this returns is checked. If `dry`, rows are only counted."""

    def __init__(
        self, table: Table, heads: list[Head], tally: Tally, rounds: Rounds | None = None
    ) -> None:
        self.table, self.heads, self._tally, self._rounds = table, heads, tally, rounds
        self._prover, self._paths = tally.prover, tally.paths
        self._keys_of, self._access = tally.keys_of, tally.access
        self._memory = None
        if cache := tally.cache:
            name = table.uuid.bytes
            self._memory = Memory(partial(cache.recall, name), partial(cache.remember, name))
        self.dry = False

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
        if (chosen := self._prover.chosen(nodes["id"], part)) is None:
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
        return Walk(self.table, partial(self._prover.nodes, window=window, span=span), self._memory)

    def look_ahead(
        self, parents: Nodes, likely: Likely, parts: Sequence[str] = ("filter",)
    ) -> None:
        """Unless the children are known, has them sent with these parts and the likely nodes."""
        hashes = [*parents["left"].tolist(), *parents["right"].tolist()]
        if self._memory is None or None in self._memory.recall(hashes):
            self._prover.look_ahead(children_of(parents["id"]), likely(parents), parts)

    def look_ahead_below(self, nodes: Nodes, likely: Likely, parts: Sequence[str]) -> None:
        """Has the summaries that are not known sent with these parts of the likely nodes."""
        if cache := self._tally.cache:
            found = cache.recall(self._part_name("summary"), nodes["hash"].tolist())
            nodes = pick(nodes, np.array([each is None for each in found], np.bool_))
        if len(nodes):
            self._prover.look_ahead(nodes["id"], likely(nodes), parts)

    def seed(self) -> int:
        """For a sample. The reader draws it, unless it is a saved proof's."""
        return self._tally.seed()

    def rounds_of(self, leaves: Nodes) -> Integers:
        """The lowest level that each leaf must have kept. Without a budget, that is 0."""
        return self._rounds.of(leaves) if self._rounds else np.zeros(len(leaves), np.int64)

    def rounds_in(self, periods: Collection[int]) -> dict[int, PeriodRounds]:
        """For a table with a budget. Each period must have records."""
        assert self._rounds
        return self._rounds.of_periods(periods)

    def check_whole(self, window: Window) -> None:
        """Refuses a window from which a budget has dropped records."""
        if self._rounds:
            self._rounds.check_whole(self.leaves(window))

    def note_summarised(self, nodes: Nodes) -> None:
        """For the verdict: the answer rests on these nodes' counts, and on none of their seals."""
        self._paths.summarised(nodes)

    def note_read(self, records: int = 0, proof_bytes: int = 0) -> None:
        """For the verdict: what came by terms, and so not through the prover."""
        self._tally.records += records
        self._prover.proof_bytes += proof_bytes

    def note_by_terms(self, used: bool = True) -> None:
        """For the verdict: whether the answer rests on records that came without their seals."""
        self._paths.by_terms(used)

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
    ) -> Iterator[Batch]:
        """Like rows(), with the leaves that each batch is of."""
        if self._access:
            self._access.check_leaves(leaves)
        if self._rounds and not sample:
            self._rounds.check_whole(leaves)
        if self.dry:
            self._tally.records += sample.size(leaves) if sample else int(leaves["rows"].sum())
            self._prover.proof_bytes += len(leaves) * SEAL_SIZE
            self._prover.proof_bytes += len(self._paths.needed(leaves)) * PROOF.size
            leaves = NO_NODES
        columns = [column for column in self.table.schema.payload if column in columns]
        self._tally.pace(int(leaves["rows"].sum()))
        if (cache := self._tally.cache) and cache.room and len(leaves) and not sample:
            batches = self._through(cache, leaves, columns, window)
        else:
            batches = self._checked(leaves, columns, window, sample)
        for batch, rows in batches:
            self._tally.records += sample.size(batch) if sample else int(batch["rows"].sum())
            self._tally.opened("epoch", batch)
            self._tally.pace(0)
            yield batch, rows

    def _through(
        self, cache: Cache, leaves: Nodes, columns: Sequence[Column], window: Window
    ) -> Iterator[Batch]:
        def check(
            some: Nodes, asked: Sequence[Column], whole: bool
        ) -> Generator[Batch, None, None]:
            return self._checked(some, asked, ALL_TIME, None, whole)

        found = self._paths.checked_before
        for batch, rows in cache.through(self.table, leaves, columns, check, found):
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
    ) -> Generator[Batch, None, None]:
        """If `whole`, records that came with their other columns have those too.

        That is, unless one has a value that it cannot hold.
        """
        check, every = partial(check_batches, self.table, self._keys_of), self.table.schema.payload
        for batch, sent in self.packs(leaves, sample, columns):
            self._paths.check(batch, sent)
            # A batch is sized before its records are seen, and they may be far larger.
            step = len(batch) if sum(len(e[2] or b"") for e in sent) < _LARGE_BATCH else 1
            has_all = whole and not any(is_columnar(seal or b"") for _, seal, _ in sent)
            for start in range(0, len(batch), step) if step else [0]:
                part, found = batch[start : start + step], None
                with suppress(DataError):
                    found = [*check(part, sent, every, window)] if has_all else None
                yield from found or check(part, sent, columns, window, sample)

    def as_written(self, head: Head, window: Window) -> Iterator[pa.RecordBatch]:
        """A device's rows, each batch with the columns and types that its writer knew."""
        schema, leaves = self.table.schema, self.leaves(window, roots=roots_of([head]))
        for count in np.unique(leaves["columns"]).tolist():
            columns = schema.as_of(count)
            for rows in self.rows(pick(leaves, leaves["columns"] == count), columns, window):
                yield self.as_arrow(rows, columns)

    def packs(
        self, leaves: Nodes, sample: Sample | None = None, columns: Collection[Column] | None = None
    ) -> Iterator[tuple[Nodes, OfferedEpochs]]:
        """Every leaf, batch by batch, with what is offered for it: of these columns, or of all."""
        done = 0
        for count, sent in self._tally.packs.batches(leaves, sample, columns):
            yield leaves[done : done + count], sent
            done += count
        if done < len(leaves):
            raise MissingError("the epochs stop short", self.table.name)

    def with_packs(self, leaves: Nodes, columns: Collection[Column]) -> tuple[Rows, OfferedEpochs]:
        """The leaves' records, and the answer that they were found in. Paths are not checked."""
        sent = self._tally.packs.fetch(leaves)
        return check_rows(self.table, self._keys_of, leaves, sent, columns, ALL_TIME), sent

    def records(
        self,
        writers: Mapping[int, Writers],
        sent: Sequence[tuple[str, bytes]],
        columns: Collection[Column],
    ) -> Rows:
        """Records that came without their epochs, and rest on their tags: see matches.py."""
        return check_records(self.table, self._keys_of, writers, sent, columns)

    def no_rows(self, columns: Collection[Column]) -> Rows:
        return next(self.rows(NO_NODES, columns))

    def parts(self, nodes: Nodes, part: str) -> NDArray[np.uint8]:
        """The plain "summary" or "filter" of each node. Each must have one."""
        size, cache = self._part_size(part), self._tally.cache
        plain, step = np.empty((len(nodes), size), np.uint8), _PARTS_BYTES // (size + 1)
        name, order = self._part_name(part), np.argsort(nodes["id"])
        if cache:
            found = cache.recall(name, nodes["hash"].tolist())
            known = np.array([each is not None for each in found], np.bool_)
            plain[known] = np.frombuffer(b"".join(filter(None, found)), np.uint8).reshape(-1, size)
            order = order[~known[order]]
        for start in range(0, len(order), step):
            some = nodes.take(at := order[start : start + step])
            sent = self._prover.parts(some["id"], part)
            plain[at] = opened = check_parts(self.table, self._keys_of, some, part, sent)
            if cache:
                cache.remember(name, some["hash"].tolist(), opened.tobytes())
        self._tally.opened("node", nodes)
        return plain

    def _part_size(self, part: str) -> int:
        layout = self.table.layout
        return layout.summary_size if part == "summary" else layout.filter_size

    def _part_name(self, part: str) -> bytes:
        """In the cache. An added column makes summaries longer."""
        return self.table.uuid.bytes + f"{part} {self._part_size(part)}".encode()

    def entries(self, nodes: Nodes) -> list[bytes]:
        """Each node with its parts, still encrypted."""
        return check_entries(self.table, nodes, self.offered_parts(nodes) if len(nodes) else {})

    def offered_parts(self, nodes: Nodes) -> Mapping[int, bytes]:
        """By id, for a Writer, which checks them as it takes up a history."""
        return self._prover.entry_parts(nodes["id"])

    def path_failures(self, leaves: Nodes) -> list[VerificationError]:
        """Each fault in these epochs' path proofs. It reads no records."""
        seals = self._prover.seals(leaves["id"].tolist())
        return epoch_failures(self.table, leaves, seals, self._prover.paths)

    def may_hold(self, nodes: Nodes, keys: Sequence[bytes]) -> Mask:
        """False where a node's filter proves that it has none of the keys."""
        mask, filtered = (
            np.full(len(nodes), bool(keys)),
            (nodes["filter_size"] > 0) & self.opens(nodes, "filter"),
        )
        if keys and filtered.any():
            mask[filtered] = may_hold(self.parts(pick(nodes, filtered), "filter"), keys)
        return mask

    def rewriter(self, device: int) -> Rewriter:
        """Makes the device's summaries and filters again from its records."""
        return Rewriter(self.table.layout, self._keys_of(device))

    def as_arrow(self, rows: Rows, columns: Sequence[Column]) -> pa.RecordBatch:
        schema = self.table.schema

        def array(column: Column) -> pa.Array:
            if column == schema.device:
                return self.table.device_values.take(rows.devices)
            if column == schema.time:
                return pa.array(rows.times).view(column.type.arrow)
            return rows.values[column]

        return pa.record_batch([array(c) for c in columns], names=[c.name for c in columns])
