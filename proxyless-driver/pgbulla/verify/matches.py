"""Checking what the server found by terms: records, and sums with their row sets.

Both are authenticated by keys that depend on their writer's incarnation. What ties them to the
seals is the last seal of each incarnation, proved through the history tree. The keys are symmetric,
so where others hold them the caller must rely on the seals' digests instead.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from pgbulla.core.binding import CoreError
from pgbulla.core.history import SEAL_SIZE, Integers, Mask, Nodes, parse_seal
from pgbulla.core.ids import first_leaf_of, node_id
from pgbulla.core.records import RecordError, Runs, open_records
from pgbulla.core.rows import Rows
from pgbulla.core.terms import Group, Source, Span, open_row_sets
from pgbulla.errors import AlteredError
from pgbulla.manifest.state import Pin, Table
from pgbulla.model.schema import Column
from pgbulla.verify.contents import KeysOf, check_seals
from pgbulla.verify.exclusions import check_kept, kept_spans
from pgbulla.verify.failures import failure
from pgbulla.verify.heads import Head, peaks_of
from pgbulla.verify.tree import Walk


@dataclass(frozen=True)
class Writers:
    """Who wrote a device's history up to `pin`.

    The server may leave runs out, which only makes their records fail their checks.
    """

    pin: Pin = Pin(0, b"")  # noqa: RUF009
    runs: Runs = Runs()  # noqa: RUF009
    spans: tuple[Span, ...] = ()

    def end_of(self, generation: int) -> int:
        """No record from this one on opens under the keys of that generation or an older one."""
        seals = self.runs.newest_first() if generation >= 0 else ()
        return next((s.first_seq + s.rows for s in seals if s.generation <= generation), 0)


def check_runs(
    table: Table,
    known: Sequence[tuple[Head, Writers]],
    sent: Sequence[tuple[int, bytes, bytes]],
    walk: Walk,
) -> dict[int, Writers]:
    """Extends each device's writers to its head. `sent` is (device, starts, seal) for each run."""
    heads = {head.device.number: head for head, _ in known}
    spans = {head.device.number: list(writers.spans) for head, writers in known}
    runs = {head.device.number: [writers.runs] for head, writers in known}
    unproved: dict[int, bytes] = {}
    for number, starts, data in sent:
        if number not in heads or len(data) != SEAL_SIZE:
            raise AlteredError("the server sent a seal that was not asked for", table.name)
        head, first = heads[number], spans[number][-1].end if spans[number] else 0
        try:
            seal = parse_seal(data)
        except CoreError as error:
            raise failure(error, "a seal is", table, number, None) from None
        if seal.epoch >= head.pin.epochs or seal.first_seq + seal.rows <= first:
            raise AlteredError("the seal is out of place", table.name, head.device.name, seal.epoch)
        leaf = node_id(number, seal.epoch)
        if data != head.seal and unproved.setdefault(leaf, data) != data:
            raise AlteredError("there are two seals", table.name, head.device.name, seal.epoch)
        spans[number].append(Span(first, seal.first_seq + seal.rows, bytes(seal.incarnation)))
        runs[number].append(Runs(data, starts))
    if unproved:
        _check_seals(table, list(heads.values()), unproved, walk)
    return {
        number: Writers(
            head.pin, Runs(*map(b"".join, zip(*runs[number], strict=True))), tuple(spans[number])
        )
        for number, head in heads.items()
    }


def _check_seals(table: Table, heads: list[Head], seals: dict[int, bytes], walk: Walk) -> None:
    ids = np.array(sorted(seals), np.int64)

    def holds_one(nodes: Nodes) -> Mask:
        first = first_leaf_of(nodes["id"])
        return np.asarray(np.searchsorted(ids, first) < np.searchsorted(ids, nodes["id"], "right"))

    nodes = walk.refine(peaks_of(heads), holds_one)
    check_seals(table, nodes.take(np.searchsorted(nodes["id"], ids)), seals)


def check_records(
    table: Table,
    keys_of: KeysOf,
    writers: Mapping[int, Writers],
    sent: Sequence[tuple[str, bytes]],
    columns: Collection[Column],
) -> Rows:
    """`sent` is (device, pack). The result is sorted by device and sequence number."""
    packs = []
    for name, pack in sent:
        if name not in table.devices or (number := table.devices[name].number) not in writers:
            raise AlteredError("a record is of a device that was not asked for", table.name, name)
        packs.append((number, keys_of(number), writers[number].runs, pack))
    try:
        return check_kept(table, once_each(table, open_records(table.layout, columns, packs)))
    except RecordError as error:
        raise failure(error, "a record is", table, error.device, error.epoch) from None
    except pa.ArrowInvalid:
        raise AlteredError("a record has a value that its column cannot hold", table.name) from None


def once_each(table: Table, rows: Rows) -> Rows:
    if len(rows) < 2:
        return rows
    rows = rows.take(np.lexsort((rows.seqs, rows.devices)))
    for at in np.flatnonzero((np.diff(rows.seqs) == 0) & (np.diff(rows.devices) == 0)):
        device = table.roster[rows.devices[at]].name
        raise AlteredError(f"record {rows.seqs[at]} came twice", table.name, device)
    return rows


def check_sums(
    table: Table,
    writers: Mapping[int, Writers],
    results: Sequence[bytes],
    sum_key: Callable[[int], bytes] | None,
    counted: Rows,
) -> list[Group]:
    """Without `sum_key`, the results are bare row sets. They may not have the `counted` records."""
    sources = []
    for number, known in writers.items():
        kept = list(kept_spans(known.spans, table.roster[number].gaps))
        spans = _without(kept, counted.seqs[counted.devices == number])
        key = sum_key(number) if sum_key else bytes(32)
        sources.append(Source(table.roster[number].name, spans, key))
    return open_row_sets(results, sources, sum_key is not None)


def _without(spans: Sequence[Span], seqs: Integers) -> Sequence[Span]:
    if not len(seqs):
        return spans
    parts = []
    for first, end, incarnation in spans:
        for hole in [*seqs[slice(*np.searchsorted(seqs, [first, end]))].tolist(), end]:
            if first < hole:
                parts.append(Span(first, hole, incarnation))
            first = hole + 1
    return parts
