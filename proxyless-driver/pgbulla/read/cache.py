"""A bounded store of what has been checked, so that a later query need not fetch it again.

A sealed epoch never changes. Everything here is found by the hash that a trusted node holds of it,
so a query reaches an entry only through heads that it has just checked, and none can be stale.
"""

from collections import OrderedDict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pgbulla.core.history import Nodes
from pgbulla.core.rows import Rows
from pgbulla.model.schema import Column

DEFAULT_BYTES = 160 << 20
# What Python adds to each entry.
_OVERHEAD = 200
# Nodes and their parts have this share of the room, and records the rest.
_SMALL_SHARE = 8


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
