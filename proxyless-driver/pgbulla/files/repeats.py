"""Leaves out the rows that a table, or an earlier file of the same load, already has.

Rows form a multiset. The k-th copy of a row in a file is new only if the table has fewer than k
copies and no earlier file has k. A row that was stored before the table got further columns is a
copy of any row that agrees with it in those that it has. One that was stored before a column was
widened is a copy of any row that would have been stored alike.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgbulla.files.chunk import Integers, Mask, present
from pgbulla.files.numbers import to_number
from pgbulla.model.schema import MIN_TIME
from pgbulla.model.widening import type_of

# The table's rows of this device from one time to another, both included. Each batch has the
# columns that its rows were sealed with.
Stored = Callable[[int, int], Iterable[pa.RecordBatch]]
WINDOW_BYTES = 8 << 20


def new_rows(
    batches: Iterable[pa.RecordBatch], time: int, stored: Stored, one_file: bool = False
) -> Iterator[tuple[pa.RecordBatch, int, int]]:
    """One device's batches from a Source, as its new rows. With each, how many rows were read, and
    how many of those left out have values that their stored copies lack.

    `time` is the index of the time column. No span is asked for once a row in it has been given, so
    the caller may add each batch to the table before it takes the next.
    """

    @cache
    def unrivalled(instant: int) -> bool:
        return one_file and not any(map(len, stored(instant, instant)))

    asked = MIN_TIME - 1
    for window in _windows(batches, time, unrivalled):
        times, files = _times(window, time), window.columns[-1].to_numpy()
        rows = window.select(range(window.num_columns - 1))
        # A sparse file may span a dense table, so keep only what could match.
        first, asked = max(int(times[0]), asked + 1), int(times[-1])
        known = [
            batch.filter(_among(_times(batch, time), times))
            for batch in (stored(first, asked) if first <= asked else ())
        ]
        shared = (times[1:] == times[:-1]) & (files[1:] != files[:-1])
        shapes: dict[tuple[pa.DataType, ...], list[pa.RecordBatch]] = {}
        for batch in known:
            shapes.setdefault(tuple(batch.schema.types), []).append(batch)
        whole = shapes.pop(tuple(rows.schema.types), [])
        if any(map(len, whole)) or shared.any():
            rows = rows.filter(_unseen(rows, files, whole))
        lost = 0
        for shape in sorted(shapes, key=len, reverse=True):
            rows, count = _without_narrower(rows, shapes[shape])
            lost += count
        yield rows, len(window), lost


def _times(batch: pa.RecordBatch, time: int) -> Integers:
    times: Integers = batch.column(time).view(pa.int64()).to_numpy()
    return times


def _among(values: Integers, ascending: Integers) -> Mask:
    found: Mask = ascending.take(ascending.searchsorted(values), mode="clip") == values
    return found


def _windows(
    batches: Iterable[pa.RecordBatch], time: int, unrivalled: Callable[[int], bool]
) -> Iterator[pa.RecordBatch]:
    """Regroups the rows so that those of one instant are apart only if none can be a copy."""
    held: list[pa.RecordBatch] = []
    size = 0
    for batch in batches:
        size += batch.nbytes
        times = _times(batch, time)
        if size >= WINDOW_BYTES:
            cut = int(times.searchsorted(times[-1]))
            if cut or (
                held and (_times(held[-1], time)[-1] < times[0] or unrivalled(int(times[0])))
            ):
                yield pa.concat_batches([*held, batch[:cut]])
                held, size, batch = [], 0, batch[cut:]
        held.append(batch)
    if held:
        yield held[0] if len(held) == 1 else pa.concat_batches(held)


def _identities(rows: pa.RecordBatch, known: list[pa.RecordBatch]) -> tuple[Integers, Integers]:
    """A number for each row, equal where the rows are, and how many known rows are equal to it."""
    identities = np.zeros(len(rows) + sum(map(len, known)), np.int64)
    for at, column in enumerate(rows.columns):
        both = pa.concat_arrays([column, *(batch.column(at) for batch in known)])
        if pa.types.is_floating(both.type):
            both = both.view(pa.binary(both.type.byte_width))
        identities = _pairs(identities, _numbered(both))
    ours, theirs = identities[: len(rows)], identities[len(rows) :]
    return ours, np.bincount(theirs, minlength=len(identities))[ours]


def _without_narrower(
    rows: pa.RecordBatch, known: list[pa.RecordBatch]
) -> tuple[pa.RecordBatch, int]:
    width = known[0].num_columns
    narrowed = [*map(_narrowed, rows.columns, known[0].schema.types)]
    fits = np.all(
        [present(a) == present(b) for a, b in zip(narrowed, rows.columns, strict=False)], axis=0
    )
    # A row that the old types could not hold is like none that is stored.
    marked = [batch.append_column("", pa.repeat(True, len(batch))) for batch in known]
    ours, stored = _identities(pa.record_batch([*narrowed, fits], marked[0].schema), marked)
    extra = [present(column) for column in rows.columns[width:]]
    fuller = np.any([np.zeros(len(rows), np.bool_), *extra], axis=0)
    # A row with nothing more is the likelier original.
    order, copies = fuller.argsort(kind="stable"), np.empty_like(ours)
    copies[order] = _earlier(ours[order])
    return rows.filter(copies >= stored), int(np.sum(fuller & (copies < stored)))


def _narrowed(values: pa.Array, type: pa.DataType) -> pa.Array:
    """As a load would have stored them in that type. NULL for those that it would have refused."""
    if values.type == type or pa.types.is_temporal(type):
        return values.cast(type, safe=False)
    return to_number(values.cast(pa.string()), type_of(type)).values


def _unseen(rows: pa.RecordBatch, files: Integers, known: list[pa.RecordBatch]) -> Mask:
    ours, stored = _identities(rows, known)
    copies = _earlier(_pairs(ours, files))
    first = _earlier(_pairs(ours, copies)) == 0
    unseen: Mask = first & (copies >= stored)
    return unseen


def _numbered(values: pa.Array) -> Integers:
    """A small number for each value, equal where the values are."""
    codes: Integers = pc.dictionary_encode(values, "encode").indices.to_numpy().astype(np.int64)
    return codes


def _pairs(left: Integers, right: Integers) -> Integers:
    return _numbered(pa.array(left << 32 | right))


def _earlier(codes: Integers) -> Integers:
    """How many times each code has occurred before."""
    order = codes.argsort(kind="stable")
    ascending = codes[order]
    counts = np.empty_like(codes)
    counts[order] = np.arange(len(codes)) - ascending.searchsorted(ascending)
    return counts
