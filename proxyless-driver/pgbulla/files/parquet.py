"""Parquet as chunks of typed cells. Nested fields join with a dot."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pgbulla.files.chunk import MAX_FIELDS, Chunk, too_wide
from pgbulla.files.inputs import Input
from pgbulla.files.literals import Nested, spelled
from pgbulla.files.names import distinct_names

_INSTANT = pa.timestamp("us", "UTC")
# Delta encodings do not tell how long values are, so their rows are read a few hundred at a time.
_DELTA_BYTES = 32 << 10


class Parquet:
    unit = "row"
    sparse = False

    def __init__(self, file: Input, nested: Nested) -> None:
        self._file, self._nested = file, nested
        self.delimiter: str | None = None
        self.notes: dict[str, None] = {}

    def chunks(self, size: int) -> Iterator[Chunk]:
        with self._file.reading(), self._file.raw() as raw:
            metadata = pq.read_metadata(raw)
            if metadata.num_columns > MAX_FIELDS:
                raise too_wide(self._file.name)
            stored = list(metadata.schema)
            # INT96 is always an instant in UTC, and overflows as nanoseconds.
            instants = {column.path for column in stored if column.physical_type == "INT96"}
            done = 0
            for batch in _batches(raw, metadata, size):
                names, cells = [], []
                for name, column in zip(batch.schema.names, batch.columns, strict=True):
                    for path, values in _leaves(name, self._whole(name, column)):
                        names.append(path)
                        cells.append(values.cast(_INSTANT) if path in instants else values)
                columns = dict(zip(distinct_names(names), cells, strict=True))
                first, done = done + 1, done + len(batch)
                yield Chunk(
                    columns,
                    np.arange(first, done + 1),
                    original=partial(_original, columns, first),
                    position=self._file.size * done // max(1, metadata.num_rows),
                    strings=columns.get,
                )

    def _whole(self, name: str, cells: pa.Array) -> pa.Array:
        """Values for a literal, as text. Arrow has none for lists, structs and durations."""
        kind = self._nested.type_of(name)
        if not kind or not (pa.types.is_nested(cells.type) or pa.types.is_duration(cells.type)):
            return cells
        values = cells.to_pylist(maps_as_pydicts="lossy")
        return pa.array([spelled(value, kind) for value in values], pa.string())


def _batches(raw: IO[bytes], metadata: pq.FileMetaData, size: int) -> Iterator[pa.RecordBatch]:
    """At least one batch, each of about `size` bytes once it is decoded."""
    opened = partial(pq.ParquetFile, raw, metadata=metadata, buffer_size=1 << 16, pre_buffer=False)
    file = opened(coerce_int96_timestamp_unit="us")
    held, taken = [], 0
    for group in range(metadata.num_row_groups):
        rows = max(1, size // _row_bytes(opened, metadata, group))
        for batch in file.iter_batches(rows, [group], use_threads=False):
            held.append(batch)
            # A dictionary's values are spelled out later, so its batch is larger than it looks.
            coded = any(pa.types.is_dictionary(kind) for kind in batch.schema.types)
            if (taken := taken + batch.nbytes) >= size // 2 or coded:
                yield pa.concat_batches(held) if len(held) > 1 else batch
                held, taken = [], 0
    if held or not metadata.num_rows:
        yield pa.concat_batches(held or [pa.RecordBatch.from_pylist([], file.schema_arrow)])


def _row_bytes(opened: Callable[..., pq.ParquetFile], metadata: pq.FileMetaData, at: int) -> int:
    """What a row may take. A long value that every row repeats is stored only once."""
    group, total, coded = metadata.row_group(at), 1, []
    for index in range(group.num_columns):
        column = group.column(index)
        total += max(8, column.total_uncompressed_size // max(1, group.num_rows))
        total += metadata.schema.column(index).length
        if column.physical_type != "BYTE_ARRAY":
            continue
        if any(encoding.startswith("DELTA") for encoding in column.encodings):
            total += min(column.total_uncompressed_size, _DELTA_BYTES)
        elif column.has_dictionary_page:
            coded.append(column.path_in_schema)
    if coded:
        # The first row brings the whole dictionary with it.
        firsts = opened(read_dictionary=coded).iter_batches(1, [at], coded, use_threads=False)
        total += sum(_longest(column) for batch in islice(firsts, 1) for column in batch.columns)
    return total


def _longest(values: pa.Array) -> int:
    if pa.types.is_struct(values.type):
        return sum(map(_longest, values.flatten()))
    if pa.types.is_dictionary(values.type):
        return int(pc.max(pc.binary_length(values.dictionary)).as_py() or 0)
    return int(values.nbytes)


def _leaves(name: str, values: pa.Array) -> Iterator[tuple[str, pa.Array]]:
    kind = values.type
    if pa.types.is_struct(kind):
        for field, child in zip(kind, values.flatten(), strict=True):
            yield from _leaves(f"{name}.{field.name}", child)
    elif pa.types.is_dictionary(kind):
        yield from _leaves(name, values.dictionary_decode())
    elif isinstance(kind, pa.BaseExtensionType):
        yield from _leaves(name, values.storage)
    elif kind in (pa.large_string(), pa.string_view(), pa.null()):
        yield name, values.cast(pa.string())
    elif kind in (pa.large_binary(), pa.binary_view()) or (
        pa.types.is_fixed_size_binary(kind) and kind.byte_width != 16
    ):
        yield name, values.cast(pa.binary())
    elif pa.types.is_float16(kind):
        yield name, values.cast(pa.float32())
    else:
        yield name, values


def _original(columns: dict[str, pa.Array], first: int, row: int) -> str:
    cells = {name: values[row - first : row - first + 1] for name, values in columns.items()}
    return json.dumps(
        {
            name: (cell.cast(pa.string()) if pa.types.is_temporal(cell.type) else cell)[0].as_py()
            for name, cell in cells.items()
        },
        default=str,
    )
