"""Parquet as chunks of typed cells. Nested fields join with a dot."""

import json
from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pgbulla.files.chunk import Chunk
from pgbulla.files.inputs import Input
from pgbulla.files.names import distinct_names


class Parquet:
    unit = "row"
    sparse = False

    def __init__(self, file: Input) -> None:
        self._file = file
        self.delimiter: str | None = None
        self.notes: list[str] = []

    def chunks(self, size: int) -> Iterator[Chunk]:
        with self._file.reading(), self._file.raw() as raw:
            file = pq.ParquetFile(raw, buffer_size=1 << 16, pre_buffer=False)
            total, done = file.metadata.num_rows, 0
            rows = max(1, size // (8 * max(1, file.metadata.num_columns)))
            empty = pa.RecordBatch.from_pylist([], file.schema_arrow)
            for batch in file.iter_batches(rows, use_threads=False) if total else [empty]:
                names, cells = [], []
                for name, column in zip(batch.schema.names, batch.columns, strict=True):
                    for path, values in _leaves(name, column):
                        names.append(path)
                        cells.append(values)
                columns = dict(zip(distinct_names(names), cells, strict=True))
                first, done = done + 1, done + len(batch)
                yield Chunk(
                    columns,
                    np.arange(first, done + 1),
                    original=partial(_original, columns, first),
                    position=self._file.size * done // max(1, total),
                )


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
