"""Reading rows that have no device and no time, for a reference table.

Every row is given the same two, so all of a load's reading and checking applies, and its sorting
keeps the order of the files.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import partial

import pyarrow as pa

from pgbulla.errors import NotSupportedError, ProgrammingError
from pgbulla.files.chunk import Chunk, Format
from pgbulla.files.database import read_query
from pgbulla.files.options import Options
from pgbulla.files.source import Progress, Source, read_files
from pgbulla.model.contents import MAX_ROWS, too_large
from pgbulla.model.schema import DAY, Column, Schema
from pgbulla.model.types import Family, Type

_DEVICE, _TIME = Column(1, "bulla_device", Type("text")), Column(2, "bulla_at", Type("timestamptz"))
_MOMENT = "2000-01-01 00:00:00+00"


class _Stamped:
    """A format whose rows all have one time."""

    def __init__(self, table: str, format: Format) -> None:
        self._table, self._format, self.notes = table, format, format.notes
        self.unit, self.delimiter, self.sparse = format.unit, format.delimiter, format.sparse

    def chunks(self, size: int) -> Iterator[Chunk]:
        count = 0
        for chunk in self._format.chunks(size):
            if (count := count + len(chunk.lines)) > MAX_ROWS:
                raise too_large(self._table)
            times = {_TIME.name: pa.repeat(_MOMENT, len(chunk.lines))}
            yield replace(chunk, columns=chunk.columns | times)


def read_plain(
    table: str,
    origin: Sequence[str] | tuple[str, str],
    options: Options,
    types: Mapping[str, str],
    progress: Progress,
    locale: Mapping[str, str],
) -> AbstractContextManager[Source]:
    """`origin` is a list of files, or a DSN and a query. `types` are the table's, by column."""
    if options.time or options.names_device or options.device_column is not None:
        raise ProgrammingError(f'"{table}" is a reference table, which has no device and no time')
    options = replace(options, device="-", time=[_TIME.name])
    schema = Schema((_DEVICE, _TIME), _DEVICE, _TIME, DAY)
    schema = schema.with_columns({name: _type(each) for name, each in types.items()})
    if not isinstance(origin, tuple):
        return read_files(origin, options, schema, progress, locale, partial(_Stamped, table))
    stamped = (
        f"SELECT *, timestamptz '{_MOMENT}' AS {_TIME.name}"
        f" FROM ({origin[1].strip().rstrip(';')}\n) answer LIMIT {MAX_ROWS + 1}"
    )
    return read_query(origin[0], stamped, options, schema, progress, locale)


def own_columns(source: Source) -> list[Column]:
    """Those that the files fill."""
    return [column for column in source.schema.columns[2:] if column in source.filled]


def texts(source: Source) -> dict[str, list[str | None]]:
    """Each column's values, as PostgreSQL reads them."""
    found: dict[str, list[str | None]] = {column.name: [] for column in own_columns(source)}
    for batch in source.batches():
        for column in own_columns(source):
            values, family = batch[column.name], column.type.family
            if family in (Family.UUID, Family.BYTES):
                mark = "\\x" * (family is Family.BYTES)
                each = values.to_pylist()
                found[column.name] += [None if v is None else mark + v.hex() for v in each]
            else:
                found[column.name] += values.cast(pa.string()).to_pylist()
    return found


def _type(name: str) -> Type:
    """What a sealed table cannot hold is passed on as text, for the INSERT to read."""
    with suppress(NotSupportedError):
        return Type.from_catalog(name)
    return Type("text")
