"""A bounded store of what has been checked, so that a later query need not fetch it again.

A sealed epoch never changes. Everything here is found by the hash that a trusted node holds of it,
so a query reaches an entry only through heads that it has just checked, and none can be stale.
"""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import compress
from typing import NamedTuple, TypeAlias

import numpy as np

from pgbulla.core.history import Nodes, pick
from pgbulla.core.rows import Rows
from pgbulla.manifest.state import Table
from pgbulla.model.schema import Column
from pgbulla.verify.prover import Batch

DEFAULT_BYTES = 160 << 20
# What Python adds to each entry.
_OVERHEAD = 200
_COLUMN_OVERHEAD = 60
# Nodes and their parts have this share of the room, and records the rest.
_SMALL_SHARE = 8
_BATCH_ROWS = 32_768


# Where blocks are found: a table, and one of its columns or None for the times alone.
_Shelf: TypeAlias = tuple[bytes, Column | None]


@dataclass(eq=False)
class _Chunk:
    rows: Rows
    shelves: list[_Shelf]
    hashes: list[bytes]
    size: int


class Block(NamedTuple):
    """Some columns of one epoch's records, among those that were fetched with it."""

    chunk: _Chunk
    start: int
    stop: int


class _Group(NamedTuple):
    """Columns that lie in the same blocks: one for each leaf of a read, or None."""

    columns: list[Column]
    blocks: list[Block | None]


class Cache:
    """An entry's name is its table's id, followed by a hash. Threads may share one."""

    def __init__(self, capacity: int) -> None:
        self._small_room = capacity // _SMALL_SHARE
        self.room = capacity - self._small_room
        self._small: dict[bytes, bytes] = {}
        self._shelves: dict[_Shelf, dict[bytes, Block]] = {}
        self._chunks: OrderedDict[_Chunk, None] = OrderedDict()
        self._prefixes: dict[bytes, tuple[Table, bytes]] = {}
        self._small_size = self._size = 0
        self._lock = threading.Lock()

    @classmethod
    def for_one_query(cls) -> "Cache":
        """Nodes only, which a query may go through more than once."""
        cache = cls(DEFAULT_BYTES)
        cache.room = 0
        return cache

    @property
    def size(self) -> int:
        return self._small_size + self._size

    def recall(self, prefix: bytes, hashes: Iterable[bytes]) -> list[bytes | None]:
        find = self._small.get
        return [find(prefix + hash) for hash in hashes]

    def remember(self, prefix: bytes, hashes: Sequence[bytes], data: bytes) -> None:
        """`data` has an equal number of bytes for each hash. A full store starts again."""
        if not hashes or (size := len(data) + _OVERHEAD * len(hashes)) > self._small_room:
            return
        with self._lock:
            if self._small_size + size > self._small_room:
                self._small, self._small_size = {}, 0
            self._small_size += size
        each = len(data) // len(hashes)
        for at, hash in enumerate(hashes):
            self._small[prefix + hash] = data[at * each : (at + 1) * each]

    def through(
        self,
        table: Table,
        leaves: Nodes,
        columns: Sequence[Column],
        check: Callable[[Nodes, Sequence[Column], bool], Generator[Batch, None, None]],
        found: Callable[[Nodes], None],
    ) -> Iterator[Batch]:
        """What is fetched is kept column by column, unless it would push itself out again."""
        name = self._prefix(table)
        with self._lock:
            groups = self._find(name, leaves, columns)
        gaps = [np.array([block is None for block in group.blocks]) for group in groups]
        lacking, short = np.any(gaps, axis=0), list(compress(groups, map(np.any, gaps)))
        asked = [column for group in short for column in group.columns]
        found(pick(leaves, ~lacking))
        ends = np.cumsum(leaves["rows"])
        fits = int(ends[-1]) * table.schema.row_bytes <= self.room
        keeps = fits or (table.packed and int(ends[-1]) * _width(columns) <= self.room)
        # The leaves before the next of these places are all here.
        places, filled = [*np.flatnonzero(lacking).tolist(), len(leaves)], 0
        with closing(check(pick(leaves, lacking), asked, fits)) as fetched:
            done = 0
            while done < len(leaves):
                if places[filled] == done:
                    blocks = self._blocks(name, *next(fetched), keep=keeps)
                    for group in short:
                        for at, block in zip(
                            places[filled : filled + len(blocks)], blocks, strict=True
                        ):
                            group.blocks[at] = block
                    filled += len(blocks)
                end = min(int(np.searchsorted(ends, ends[done] + _BATCH_ROWS)) + 1, places[filled])
                parts = [_joined(each.blocks[done:end], each.columns) for each in groups]
                for group in groups:
                    group.blocks[done:end] = [None] * (end - done)
                values = {column: a for part in parts for column, a in part.values.items()}
                batch, done = leaves[done:end], end
                yield batch, replace(parts[0], values=values)

    def _prefix(self, table: Table) -> bytes:
        """Records are found only under the paths that they were checked against.

        A server that hides seals from the owner gets a new path to cover epochs that are kept here.
        """
        if (known := self._prefixes.get(id := table.uuid.bytes)) is None or known[0] is not table:
            paths = [
                (device.number, first, path and path.hash)
                for device in table.roster
                for first, path in device.paths
            ]
            known = self._prefixes[id] = table, id + hashlib.sha256(repr(paths).encode()).digest()
        return known[1]

    def _find(self, table: bytes, leaves: Nodes, columns: Sequence[Column]) -> list[_Group]:
        hashes = leaves["hash"].tolist()
        groups: list[_Group] = []
        shelved: Sequence[Column | None] = columns
        for column in shelved or [None]:
            blocks = list(map(self._shelves.get((table, column), {}).get, hashes))
            if not (group := next((each for each in groups if each.blocks == blocks), None)):
                groups.append(group := _Group([], blocks))
            group.columns.extend([column] if column else [])
        for chunk in {block.chunk for group in groups for block in group.blocks if block}:
            self._chunks.move_to_end(chunk)
        return groups

    def _blocks(self, table: bytes, leaves: Nodes, rows: Rows, keep: bool) -> list[Block]:
        """`rows` are all the records of `leaves`, in their order."""
        shelves: list[_Shelf] = [(table, column) for column in (None, *rows.values)]
        size = rows.size + len(leaves) * (_OVERHEAD + _COLUMN_OVERHEAD * len(shelves))
        chunk = _Chunk(rows, shelves, leaves["hash"].tolist(), size)
        ends = np.cumsum(leaves["rows"]).tolist()
        blocks = [Block(chunk, *each) for each in zip([0, *ends], ends, strict=False)]
        if not keep:
            return blocks
        with self._lock:
            self._size += chunk.size
            self._chunks[chunk] = None
            for shelf in shelves:
                self._shelves.setdefault(shelf, {}).update(zip(chunk.hashes, blocks, strict=True))
            while self._size > self.room and self._chunks:
                self._evict()
        return blocks

    def _evict(self) -> None:
        chunk = next(iter(self._chunks))
        for shelf in chunk.shelves:
            blocks = self._shelves.get(shelf, {})
            for hash in chunk.hashes:
                if (block := blocks.get(hash)) and block.chunk is chunk:
                    del blocks[hash]
            if not blocks:
                self._shelves.pop(shelf, None)
        del self._chunks[chunk]
        self._size -= chunk.size


def _width(columns: Collection[Column]) -> int:
    """About how many bytes a record has in memory, with these columns."""
    return 24 + sum(32 if c.type.variable else c.type.arrow.bit_width // 8 for c in columns)


def _joined(blocks: Sequence[Block | None], columns: Collection[Column]) -> Rows:
    runs = _runs(list(filter(None, blocks)))
    return Rows.join([run.chunk.rows.slice(run.start, run.stop, columns) for run in runs])


def _runs(blocks: Sequence[Block]) -> Iterator[Block]:
    chunk, start, stop = blocks[0]
    for block in blocks[1:]:
        if block.chunk is not chunk or block.start != stop:
            yield Block(chunk, start, stop)
            chunk, start = block.chunk, block.start
        stop = block.stop
    yield Block(chunk, start, stop)
