"""A table's corrections, laid out so that a read finds those that concern it.

The manifest has the hash of each correction's index, and the index that of each patch. So the
server can withhold or change none of them, and a reader fetches only the patches that it needs.

A cell is one epoch's records whose time now lies in one period. An epoch starts with one cell, its
own. A sealed record stands unless a patch of that cell names it, and a cell's corrected records are
what its patches leave, in their order.
"""

import struct
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from pgbulla.core import boxes
from pgbulla.core.history import NODE, Integers, Mask, Nodes, pick
from pgbulla.core.ids import children_of, device_of, epoch_of, first_leaf_of, node_id
from pgbulla.core.patches import LISTING, Patch, PatchKeys, merged, open_patch
from pgbulla.errors import (
    DataError,
    NotGrantedError,
    SerializationFailure,
    VerificationError,
    WrongKeyError,
)
from pgbulla.manifest.corrections import Correction
from pgbulla.manifest.objects import Pointer
from pgbulla.manifest.state import Table
from pgbulla.model.schema import MAX_TIME, MIN_TIME
from pgbulla.verify.exclusions import EpochRanges
from pgbulla.verify.objects import check_object

Fetch: TypeAlias = Callable[[Sequence[Pointer]], Mapping[bytes, bytes]]
# Takes a patch's leaf and period too.
KeysOf: TypeAlias = Callable[[Table, Correction, int, int], PatchKeys | None]
# The leaves that stand for cells are numbered from this epoch on.
_FIRST_CELL = 3 << 30
_PAGE_BYTES = 8 << 20
_MEMORY_BYTES = 64 << 20
# What Python adds to each entry of a Memory.
_OVERHEAD = 500


class Draft(NamedTuple):
    """An uncommitted UPDATE or DELETE, by one who had `seen` so many of the table's corrections.

    `listed` is the index of `patches`, which have random names in place of hashes.
    """

    table: Table
    reason: str
    seen: int
    updated: int
    deleted: int
    listed: bytes
    patches: Mapping[bytes, Patch]


class Named(NamedTuple):
    """A correction, for a verdict or a list. `reason` is None if the keyring does not open it."""

    correction: Correction
    reason: str | None


class OpenedPatch(NamedTuple):
    correction: Correction
    leaf: int
    period: int
    records: int


@dataclass
class Memory:
    """What a session has checked or worked out of one table's corrections, for as long as its
    columns stay the same. Each name follows from hashes, so nothing here can be stale."""

    indexes: dict[bytes, bytes] = field(default_factory=dict)
    reasons: dict[bytes, Named] = field(default_factory=dict)
    known: dict[Any, Any] = field(default_factory=dict)
    _size: int = 0

    def keep(self, name: Any, value: Any, size: int) -> None:
        """A full store starts again."""
        if self._size + size > _MEMORY_BYTES:
            self.known, self._size = {}, 0
        self.known[name] = value
        self._size += size + _OVERHEAD


class Ledger:
    """The patches of excluded epochs are left out: an exclusion takes a record in every version."""

    def __init__(
        self,
        table: Table,
        fetch: Fetch,
        keys_of: KeysOf,
        memory: Memory,
        drafts: Sequence[Draft] = (),
    ) -> None:
        self.table, self.memory, self._drafts = table, memory, drafts
        self._fetch, self._keys_of = fetch, keys_of
        self.opened: dict[int, OpenedPatch] = {}
        indexes = [*self._indexes(), *(draft.listed for draft in drafts)]
        patches = np.frombuffer(b"".join(indexes), LISTING)
        sizes = [len(index) // LISTING.itemsize for index in indexes]
        order = np.lexsort([patches["period"], patches["id"]])
        gaps = {device.number: device.gaps for device in table.roster if device.gaps}
        gone = EpochRanges(gaps).hold(cast("Nodes", patches))
        if gone[sum(sizes[: len(table.corrections)]) :].any():
            raise SerializationFailure(
                f'a record of "{table.name}" that this transaction corrects has been excluded:'
                " roll back, and try again"
            )
        self._excluded = patches[gone]
        order = order[~gone[order]]
        self.patches = patches = patches.take(order)
        self._owners = np.repeat(np.arange(len(indexes)), sizes)[order]
        self._ids, self._periods = patches["id"].copy(), patches["period"].copy()
        changes = (np.diff(self._ids, prepend=-1) != 0) | (np.diff(self._periods, prepend=0) != 0)
        self._bounds = np.append(np.flatnonzero(changes), len(patches))
        words = np.frombuffer(patches["hash"].tobytes(), np.uint64)[::4]
        self._sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(words)])
        if any(draft.seen < len(table.corrections) for draft in drafts):
            self._check_drafts()

    def with_drafts(self, drafts: Sequence[Draft]) -> "Ledger":
        """Raises SerializationFailure if one of their records was corrected or excluded since."""
        if any(draft.table.uuid != self.table.uuid for draft in drafts):
            raise SerializationFailure(f'table "{self.table.name}" was dropped')
        return Ledger(self.table, self._fetch, self._keys_of, self.memory, drafts)

    @property
    def stored(self) -> list[Pointer]:
        """All the objects of the table's corrections."""
        indexes = [_index(each) for each in self.table.corrections]
        return [*indexes, *_pointers(self.patches), *self.excluded]

    @property
    def excluded(self) -> list[Pointer]:
        """The patches that no reader needs any more."""
        return _pointers(self._excluded)

    @cached_property
    def leaves(self) -> Nodes:
        """One for each cell that may have corrected records. Its counts and times are only bounds.

        `epoch` is that of the sealed records, and it has no summary and no filter.
        """
        starts, length = self._bounds[:-1], self.table.schema.epoch
        rows = np.add.reduceat(self.patches["rows"].astype(np.int64), starts)
        generations = [each.generation for each in self.table.corrections]
        generations += [self.table.generation] * len(self._drafts)
        cells = np.flatnonzero(rows)
        ids, first = self._ids[starts[cells]], self._periods[starts[cells]] * length
        leaves = np.zeros(len(cells), NODE)
        leaves["id"] = node_id(device_of(ids), _FIRST_CELL + cells)
        leaves["device"], leaves["epoch"] = device_of(ids), epoch_of(ids)
        leaves["min_time"] = np.maximum(first, MIN_TIME)
        leaves["max_time"] = np.minimum(first + length - 1, MAX_TIME)
        leaves["rows"] = rows[cells]
        newest = self._owners[self._bounds[cells + 1] - 1]
        leaves["generation"] = np.array(generations, np.int64)[newest]
        return cast("Nodes", leaves)

    def are_cells(self, nodes: Nodes) -> Mask:
        return np.asarray(epoch_of(nodes["id"]) >= _FIRST_CELL)

    def affects(self, nodes: Nodes) -> Mask:
        """Whether each node stands for a cell, or has a corrected epoch below it."""
        first, end = self._spans(nodes)
        return first < end

    def ways_down(self, parents: Nodes) -> Integers:
        """The ids of the nodes that it takes to go from these to each corrected epoch."""
        found = [np.empty(0, np.int64)]
        for first, end, top in zip(*self._spans(parents), parents["height"], strict=True):
            leaves, heights = self._ids[first:end, None], np.arange(1, top + 1)
            last = epoch_of(leaves) | (1 << heights) - 1
            found.append(node_id(device_of(leaves), last, heights).ravel())
        return children_of(np.unique(np.concatenate(found)))

    def versions(self, nodes: Nodes) -> list[tuple[bytes, int]]:
        """For each affected node, a name for its records as they are corrected now."""
        first, end = self._spans(nodes)
        sums = self._sums[end] - self._sums[first]
        return list(zip(nodes["hash"].tolist(), sums.tolist(), strict=True))

    def cells(self, leaves: Nodes) -> list[Patch]:
        """For each affected leaf, the sum of the patches of its cell."""
        spans = list(zip(*(ends.tolist() for ends in self._spans(leaves)), strict=True))
        for at in np.flatnonzero(~self.are_cells(leaves)).tolist():
            # A sealed leaf has the patches of all its epoch's cells below it.
            first, end = spans[at]
            own = int(leaves["min_time"][at]) // self.table.schema.epoch
            low, high = np.searchsorted(self._periods[first:end], [own, own + 1]).tolist()
            spans[at] = first + low, first + high
        return self._summed(spans)

    def touching(self, devices: Iterable[int], first: int, last: int) -> list[Named]:
        """Those that may have changed records of these devices, or moved them, in the window."""
        listed = np.zeros(len(self.table.roster), np.bool_)
        listed[list(devices)] = first <= last
        first, last = first // self.table.schema.epoch, last // self.table.schema.epoch
        near = (self._periods >= first) & (self._periods <= last) & listed[device_of(self._ids)]
        corrections = self.table.corrections
        owners = np.unique(self._owners[near & (self._owners < len(corrections))])
        return [self.named(corrections[at]) for at in owners.tolist()]

    def has_any(self, devices: Iterable[int]) -> bool:
        return bool(np.isin(device_of(self._ids), list(devices)).any())

    def named(self, correction: Correction) -> Named:
        if (known := self.memory.reasons.get(correction.index)) is None:
            known = Named(correction, self._reason(correction))
            self.memory.reasons[correction.index] = known
        return known

    def index(self, correction: Correction) -> NDArray[Any]:
        return np.frombuffer(self.memory.indexes[correction.index], LISTING)

    def reaches(self, nodes: Nodes, time: int) -> Mask:
        """Whether a record below each sealed node is now corrected to this time or a later one."""
        cells = pick(self.leaves, self.leaves["max_time"] >= time)
        later = np.array([(each.rows.times >= time).any() for each in self.cells(cells)], np.bool_)
        ids = node_id(cells["device"].astype(np.int64), cells["epoch"].astype(np.int64))[later]
        first = np.searchsorted(ids, first_leaf_of(nodes["id"]))
        return np.asarray(first < np.searchsorted(ids, nodes["id"], "right"))

    def audit(self) -> Iterator[VerificationError]:
        """Checks that every patch is there, and opens those that the keys reach."""
        for at, sent in enumerate(self._offered(_pointers(self.patches))):
            try:
                box = self._box(at, *sent)
            except VerificationError as error:
                yield error
            else:
                if keys := self._keys(self._correction(at), self.patches[at]):
                    self._open(at, box, keys)

    def _spans(self, nodes: Nodes) -> tuple[Integers, Integers]:
        """Where each node's patches start and end."""
        ids = nodes["id"]
        first = np.searchsorted(self._ids, first_leaf_of(ids))
        end = np.searchsorted(self._ids, ids, "right")
        if (cells := self.are_cells(nodes)).any():
            if (nodes["version"][cells] != 0).any():
                raise DataError(f'a device of "{self.table.name}" has too many epochs')
            at = epoch_of(ids[cells]) - _FIRST_CELL
            first[cells], end[cells] = self._bounds[at], self._bounds[at + 1]
        return first, end

    def _summed(self, spans: Sequence[tuple[int, int]]) -> list[Patch]:
        """Each goes on from the longest start of its patches whose sum is remembered."""
        known, sums, found, wanted = self.memory.known, self._sums, [], list[int]()
        for first, end in spans:
            names = (sums[first + 1 : end + 1] - sums[first : first + 1]).tolist()
            done = next((n for n in range(len(names), 0, -1) if names[n - 1] in known), 0)
            found.append((names[-1], [known[names[done - 1]]] if done else [], first + done, end))
            wanted += range(first + done, end)
        opened, summed = self._opened(sorted(set(wanted))), []
        for name, start, first, end in found:
            summed.append(patch := merged([*start, *(opened[at] for at in range(first, end))]))
            if first < end:
                self.memory.keep(name, patch, patch.seqs.nbytes + patch.rows.size)
        return summed

    def _opened(self, places: Sequence[int]) -> dict[int, Patch]:
        count, opened, keys = len(self.table.corrections), {}, {}
        for at in places:
            if (owner := self._owners[at]) >= count:
                drafted = self._drafts[owner - count].patches[self.patches["hash"][at].tobytes()]
                opened[at] = drafted.fitted(self.table.schema)
            elif found := self._keys(self._correction(at), self.patches[at]):
                keys[at] = found
            else:
                raise NotGrantedError(
                    f'correction {owner + 1} of "{self.table.name}" is beyond the grant, which has'
                    f" no key for it in generation {self._correction(at).generation}: the grant"
                    " was revoked, or must be made again"
                )
        pointers = _pointers(self.patches.take(np.array(list(keys), np.int64)))
        for at, sent in zip(keys, self._offered(pointers), strict=True):
            opened[at] = self._open(at, self._box(at, *sent), keys[at])
            place = int(self._ids[at]), int(self._periods[at])
            self.opened[at] = OpenedPatch(self._correction(at), *place, len(opened[at].seqs))
        return opened

    def _open(self, at: int, box: bytes, keys: PatchKeys) -> Patch:
        with self._opening(self._correction(at)):
            return open_patch(box, keys, int(self._ids[at]), self.table.schema)

    @contextmanager
    def _opening(self, correction: Correction) -> Iterator[None]:
        try:
            yield
        except (ValueError, struct.error) as error:
            problem = f"correction {correction.number} cannot be opened: {error}"
            raise WrongKeyError(problem, self.table.name) from None

    def _box(self, at: int, pointer: Pointer, offered: Mapping[bytes, bytes]) -> bytes:
        what, id = f"correction {self._correction(at).number}", int(self._ids[at])
        try:
            return check_object(self.table.name, what, pointer, offered)
        except VerificationError as error:
            error.device, error.epoch = self.table.roster[device_of(id)].name, epoch_of(id)
            raise

    def _indexes(self) -> list[bytes]:
        known = self.memory.indexes
        new = [each for each in self.table.corrections if each.index not in known]
        pointers = list(map(_index, new))
        for each, sent in zip(new, self._offered(pointers), strict=True):
            known[each.index] = check_object(self.table.name, f"correction {each.number}", *sent)
        return [known[each.index] for each in self.table.corrections]

    def _offered(
        self, pointers: Sequence[Pointer]
    ) -> Iterator[tuple[Pointer, Mapping[bytes, bytes]]]:
        """Each, with the page of objects in which it should be."""
        start, ends = 0, np.cumsum([each.size for each in pointers])
        while start < len(pointers):
            end = int(np.searchsorted(ends, ends[start] + _PAGE_BYTES))
            offered = self._fetch(page := pointers[start:end])
            yield from ((each, offered) for each in page)
            start = end

    def _correction(self, at: int) -> Correction:
        return self.table.corrections[int(self._owners[at])]

    def _keys(self, correction: Correction, listed: Any) -> PatchKeys | None:
        return self._keys_of(self.table, correction, int(listed["id"]), int(listed["period"]))

    def _reason(self, correction: Correction) -> str | None:
        for listed in self.index(correction):
            if keys := self._keys(correction, listed):
                key = keys.unlocked(listed["lock"].tobytes())
                with self._opening(correction):
                    return boxes.open_box(correction.reason, key).rstrip(b"\0").decode()
        return None

    def _check_drafts(self) -> None:
        """Whoever corrected a record first has named it in the cell in which the draft found it."""
        count, cells = len(self.table.corrections), self._bounds
        for at in np.flatnonzero(self._owners >= count).tolist():
            first = cells[np.searchsorted(cells, at, "right") - 1]
            owners, seen = self._owners[first:at], self._drafts[self._owners[at] - count].seen
            unseen = (first + np.flatnonzero((owners >= seen) & (owners < count))).tolist()
            opened = self._opened([*unseen, at]) if unseen else {}
            if any(np.isin(opened[at].seqs, opened[other].seqs).any() for other in unseen):
                raise SerializationFailure(
                    f'another transaction has corrected the same record of "{self.table.name}":'
                    " roll back, and try again"
                )


def _index(correction: Correction) -> Pointer:
    return Pointer(correction.index, correction.patches * LISTING.itemsize)


def _pointers(listed: NDArray[Any]) -> list[Pointer]:
    return [Pointer(*each) for each in listed[["hash", "size"]].tolist()]


class Ledgers:
    """A session's, for each table that it has read."""

    def __init__(self, fetch: Fetch, keys_of: KeysOf) -> None:
        self._fetch, self._keys_of = fetch, keys_of
        self._newest: dict[bytes, Ledger] = {}

    def of(self, table: Table, drafts: Sequence[Draft] = ()) -> Ledger | None:
        """None for a table that nothing has corrected."""
        if not (table.corrections or drafts):
            return None
        ledger = self._newest.get(table.uuid.bytes)
        if ledger is None or ledger.table is not table:
            alike = ledger and ledger.table.schema == table.schema
            memory = ledger.memory if ledger and alike else Memory()
            ledger = Ledger(table, self._fetch, self._keys_of, memory)
            self._newest[table.uuid.bytes] = ledger
        return ledger.with_drafts(drafts) if drafts else ledger
