"""Tables and files for the tests of reading and loading."""

import io

import pyarrow as pa
import pyarrow.parquet as pq

from pgbulla.files import Options, read_files
from pgbulla.model.schema import DAY, Column, Schema
from pgbulla.model.types import Type


def table(**types):
    """A schema whose first column is the device and whose second is the time."""
    columns = tuple(
        Column(id, name, Type.parse(kind)) for id, (name, kind) in enumerate(types.items(), 1)
    )
    return Schema(columns, columns[0], columns[1], DAY)


def read(paths, schema=None, **options):
    """The source, and its rows as tuples without the file's ordinal."""
    paths = paths if isinstance(paths, list) else [paths]
    with read_files(paths, Options(**options), schema) as source:
        rows = [
            row
            for batch in source.batches()
            for row in zip(*(column.to_pylist() for column in batch.columns[:-1]), strict=True)
        ]
    return source, rows


def described(schema):
    return ", ".join(f"{column.name} {column.type}" for column in schema.columns)


def times(rows, at=1):
    """In UTC, as text."""
    return [str(row[at].replace(tzinfo=None)) for row in rows]


def parquet(settings=None, **columns):
    sink = io.BytesIO()
    pq.write_table(pa.table(columns), sink, **settings or {})
    return sink.getvalue()
