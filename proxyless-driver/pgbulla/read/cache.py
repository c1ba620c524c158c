"""A bounded store of what has been checked, so that a later query need not fetch it again.

A sealed epoch never changes. Everything here is found by the hash that a trusted node holds of it,
so a query reaches an entry only through heads that it has just checked, and none can be stale.
"""

import hashlib
from collections import OrderedDict
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from pgbulla.core.history import Nodes, pick
from pgbulla.core.rows import Rows
from pgbulla.manifest.state import Table
from pgbulla.model.schema import Column
from pgbulla.verify.prover import Batch

DEFAULT_BYTES = 160 << 20
# What Python adds to each entry.
_OVERHEAD = 200
# Nodes and their parts have this share of the room, and records the rest.
_SMALL_SHARE = 8
_BATCH_ROWS = 32_768


@dataclass(eq=False)
class _Chunk:
    rows: Rows
    names: list[bytes]
    size: int


class Block(NamedTuple):
    """One epoch's records, among those that were fetched with it."""

    chunk: _Chunk
    start: int
    stop: int


class Cache:
    """An entry's name is its table's id, followed by a hash."""

    def __init__(self, capacity: int) -> None:
        self._small_room = capacity // _SMALL_SHARE
        self.room = capacity - self._small_room
        self._small: dict[bytes, bytes] = {}
        self._blocks: dict[bytes, Block] = {}
        self._chunks: OrderedDict[_Chunk, None] = OrderedDict()
        self._prefixes: dict[bytes, tuple[Table, bytes]] = {}
        self._small_size = self._size = 0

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
        check: Callable[[Nodes, bool], Generator[Batch, None, None]],
        found: Callable[[Nodes], None],
    ) -> Iterator[Batch]:
        """What is fetched is kept with all its columns, unless it would push itself out again."""
        name = self._prefix(table)
        blocks = self.find(name, leaves, columns)
        lacking = np.array([block is None for block in blocks])
        found(pick(leaves, ~lacking))
        keeps = int(leaves["rows"].sum()) * table.schema.row_bytes <= self.room
        with closing(check(pick(leaves, lacking), keeps)) as fetched:
            done, ends = 0, np.cumsum(leaves["rows"])
            gaps = iter(np.flatnonzero(lacking).tolist())
            while done < len(leaves):
                if blocks[done] is None:
                    batch, rows = next(fetched)
                    for block in self.blocks(name, batch, rows, keep=keeps):
                        blocks[next(gaps)] = block
                end = int(np.searchsorted(ends, ends[done] + _BATCH_ROWS)) + 1
                run = list(filter(None, takewhile(bool, blocks[done:end])))
                batch, rows = leaves[done : done + len(run)], joined(run, columns)
                blocks[done : done + len(run)] = [None] * len(run)
                done += len(run)
                yield batch, rows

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

    def find(self, table: bytes, leaves: Nodes, columns: Collection[Column]) -> list[Block | None]:
        found = [self._blocks.get(table + hash) for hash in leaves["hash"].tolist()]
        chunks = {block.chunk for block in found if block}
        # A column may have been added since.
        lacking = {chunk for chunk in chunks if not chunk.rows.values.keys() >= set(columns)}
        for chunk in chunks - lacking:
            if chunk in self._chunks:
                self._chunks.move_to_end(chunk)
        return [None if b and b.chunk in lacking else b for b in found] if lacking else found

    def blocks(self, table: bytes, leaves: Nodes, rows: Rows, keep: bool) -> list[Block]:
        """`rows` are all the records of `leaves`, in their order."""
        names = [table + hash for hash in leaves["hash"].tolist()]
        chunk = _Chunk(rows, names, rows.size + _OVERHEAD * len(names))
        ends = np.cumsum(leaves["rows"]).tolist()
        blocks = [Block(chunk, *each) for each in zip([0, *ends], ends, strict=False)]
        if not keep:
            return blocks
        self._size += chunk.size
        self._chunks[chunk] = None
        self._blocks.update(zip(names, blocks, strict=True))
        while self._size > self.room and self._chunks:
            self._evict()
        return blocks

    def _evict(self) -> None:
        chunk = next(iter(self._chunks))
        for name in chunk.names:
            if (block := self._blocks.get(name)) and block.chunk is chunk:
                del self._blocks[name]
        del self._chunks[chunk]
        self._size -= chunk.size


def joined(blocks: Sequence[Block], columns: Collection[Column]) -> Rows:
    return Rows.join([run.chunk.rows.slice(run.start, run.stop, columns) for run in _runs(blocks)])


def _runs(blocks: Sequence[Block]) -> Iterator[Block]:
    chunk, start, stop = blocks[0]
    for block in blocks[1:]:
        if block.chunk is not chunk or block.start != stop:
            yield Block(chunk, start, stop)
            chunk, start = block.chunk, block.start
        stop = block.stop
    yield Block(chunk, start, stop)
