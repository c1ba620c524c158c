"""The answer to a query on another PostgreSQL, read as one file.

It has types and NULLs of its own, so nothing is guessed: no marker such as NA means NULL, no name
is respelled and no space is trimmed.
"""

import csv
import io
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import psycopg
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from pgbulla.errors import DataError, NotSupportedError, ProgrammingError
from pgbulla.files import names, values
from pgbulla.files.binding import bind
from pgbulla.files.chunk import Chunk, Converted, indices, listed, matches, only, present, quoted
from pgbulla.files.convert import FileReader, Target, device_names, parse
from pgbulla.files.headers import Headers
from pgbulla.files.infer import parse_type
from pgbulla.files.literals import Literals
from pgbulla.files.options import Options
from pgbulla.files.source import Progress, Source
from pgbulla.model.schema import DAY, Column, Schema
from pgbulla.model.types import Family, Type
from pgbulla.text import printable

# The time zone stays the database's, since the query's meaning may depend on it.
_SETTINGS = """
    SET LOCAL DateStyle = ISO; SET LOCAL IntervalStyle = postgres;
    SET LOCAL extra_float_digits = 3; SET LOCAL bytea_output = hex
"""
_FOR_FILES = (
    "time_format device_from_filename skip delimiter decimal columns encoding sheet repeated_hour"
)
# A date or time as Arrow reads it, without its first digit.
_AFTER_MILLENNIUM = r"\d{3}-\d\d-\d\d( [\d:.]+([+-]\d\d(:\d\d)?)?)?"


class Database:
    """`types` are as the other PostgreSQL spells them, by the name of each column."""

    unit, sparse, size, stem = "row", False, 0, ""

    def __init__(self, connection: psycopg.Connection[tuple[str]], query: str) -> None:
        info = connection.info
        self.name = f"{info.host}:{info.port}/{info.dbname}"
        self.path: Path | None = None
        self.delimiter: str | None = None
        self.notes: dict[str, None] = {}
        self._connection, self._query = connection, query.strip().rstrip(";")
        connection.read_only = True
        with self._naming():
            connection.execute(_SETTINGS)
            empty = f"SELECT * FROM ({self._query}\n) answer LIMIT 0".encode()
            cursor = connection.execute(empty, binary=True)
            assert cursor.pgresult
            self.types: dict[str, str] = {}
            for at, column in enumerate(cursor.description or ()):
                if column.name in self.types:
                    raise DataError(f"the query has two columns named {quoted(column.name)}")
                type = [column.type_code, cursor.pgresult.fmod(at)]
                [(self.types[column.name],)] = connection.execute(
                    "SELECT pg_catalog.format_type(%s::oid, %s::integer)", type
                )

    def chunks(self, size: int) -> Iterator[Chunk]:
        """The query runs once, so these can be read only once."""
        statement = f"COPY ({self._query}\n) TO STDOUT (FORMAT csv, FORCE_QUOTE *)".encode()
        block, first, position = bytearray(), 1, 0
        with self._naming(), self._connection.cursor().copy(statement) as copy:
            while True:
                block += (row := copy.read())
                if len(block) >= size or not row:
                    yield (chunk := self._split(block, first, position := position + len(block)))
                    block, first = bytearray(), first + len(chunk.lines)
                if not row:
                    return

    def _split(self, block: bytearray, first: int, position: int) -> Chunk:
        """Every value is in quotes, so only NULL is empty."""
        columns = self.empty
        if block:
            table = arrow_csv.read_csv(
                pa.py_buffer(block),
                arrow_csv.ReadOptions(block_size=len(block) + 1, column_names=list(columns)),
                arrow_csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
                arrow_csv.ConvertOptions(
                    column_types=dict.fromkeys(columns, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                    quoted_strings_can_be_null=False,
                ),
            )
            columns = {name: table[name].combine_chunks() for name in columns}
        lines = first + np.arange(len(next(iter(columns.values()), ())))
        return Chunk(columns, lines, original=partial(_original, columns, first), position=position)

    @property
    def empty(self) -> dict[str, pa.Array]:
        return dict.fromkeys(self.types, pa.array([], pa.string()))

    def type_of(self, header: str) -> Type | None:
        """None if no table can have it."""
        try:
            return Type.from_catalog(self.types[header])
        except NotSupportedError:
            return None

    def is_padded(self, header: str) -> bool:
        return bool(re.fullmatch(r"bpchar|character\(\d+\)", self.types[header]))

    @contextmanager
    def _naming(self) -> Iterator[None]:
        """A load speaks to two servers, so an error has to say whose it is."""
        try:
            yield
        except psycopg.Error as error:
            problem = error.diag.message_primary or str(error)
            raise type(error)(printable(f"{self.name}: {problem} (nothing was loaded)")) from None


def _original(columns: Mapping[str, pa.Array], first: int, row: int) -> str:
    cells = [cells[row - first].as_py() for cells in columns.values()]
    csv.writer(text := io.StringIO(), lineterminator="").writerow(cells)
    return text.getvalue()


class QueryReader(FileReader):
    def __init__(self, database: Database, options: Options, literals: Literals) -> None:
        super().__init__(database, database, options, literals)
        self._database, self._headers = database, Headers(database.name, database.empty, options)

    def stated_schema(self, table: Schema | None) -> Schema:
        headers, options = self._headers, self._options
        self.time = (self._time(table),)
        if table:
            extra = bind(headers, table, options, self.time).extra if options.add_columns else []
            return table.with_columns(self._types(extra))
        types = self._types(list(headers.names))
        if options.device is None:
            device = headers.names[self._device()]
        else:
            device = names.distinct_names([*types, "device"])[-1]
            types = {device: Type("text")} | types
        columns = {name: Column(id, name, types[name]) for id, name in enumerate(types, 1)}
        time = columns[headers.names[self.time[0]]]
        return Schema(tuple(columns.values()), columns[device], time, DAY)

    def _types(self, wanted: list[str]) -> dict[str, Type]:
        headers, types = self._headers, {}
        stated = {headers.one(name, "--type"): kind for name, kind in self._options.type.items()}
        for header in wanted:
            kind = (
                parse_type(stated[header]) if header in stated else self._database.type_of(header)
            )
            if not kind:
                raise NotSupportedError(
                    f"the column {quoted(header)} is {quoted(self._database.types[header])}, which"
                    " a table cannot hold; give --type COLUMN=text, or leave it out with --drop"
                )
            types[headers.names[header]] = kind
        return types

    def _time(self, table: Schema | None) -> str:
        headers = self._headers
        if self._options.time:
            return headers.one(",".join(self._options.time), "--time")
        if table and len(named := names.find(table.time.name, headers.names.values())) == 1:
            return headers.one(named[0], "--time")
        kinds = {header: self._database.type_of(header) for header in headers.names}
        times = [header for header, kind in kinds.items() if kind and kind.may_be("time")]
        usual = [header for header in headers.keyed(names.TIME_NAMES[:3]) if header in times]
        if len(found := usual or times) != 1:
            raise DataError(
                f"cannot tell which of {listed(found or kinds)} is the time; name it with --time"
            )
        return found[0]

    def _device(self) -> str:
        headers = self._headers
        if self._options.device_column is not None:
            return headers.one(self._options.device_column, "--device-column")
        found = [h for h, name in headers.names.items() if names.device_rank(name) is not None]
        found = [header for header in found if names.key(header) not in names.VAGUE_NAMES]
        found = headers.keyed(["device", "deviceid"]) or found
        if len(found) != 1:
            raise DataError(
                f"cannot tell which of {listed(found or headers.names)} is the device; name it with"
                " --device-column, or give all rows one with --device"
            )
        return found[0]

    def _column(
        self,
        cells: pa.Array,
        encoded: pa.DictionaryArray | None,
        headers: tuple[str, ...],
        column: Column,
        schema: Schema,
    ) -> Converted:
        same = bool(headers) and self._database.type_of(headers[0]) == column.type
        if headers and self._database.is_padded(headers[0]) and column.type.family is Family.TEXT:
            # As PostgreSQL casts it, so that a comparison that held there holds here.
            cells = pc.utf8_rtrim(cells, " ")

        def convert(text: pa.Array) -> Converted:
            text = values.without_markers(text, self._options)
            if column.type.temporal:
                return self._times(text, column.type, same)
            result = parse(text, Target(column.type, lambda text: text, None, self.literals))
            return device_names(result) if column == schema.device and column.type.utf8 else result

        return self._each_once(cells.dictionary_encode(), convert)

    def _times(self, text: pa.Array, kind: Type, same: bool) -> Converted:
        """The private PostgreSQL converts other types, offsets with seconds, and the far years."""
        result = Converted(text)
        if not same or (present(text) & ~matches(text, f"[1-8]{_AFTER_MILLENNIUM}")).any():
            result = self.literals.convert(text, kind)
        beyond = present(result.values) & ~matches(result.values, rf"\d{_AFTER_MILLENNIUM}")
        result.problems |= dict.fromkeys(indices(beyond), "is outside the years 1 to 9999")
        return Converted(only(result.values, ~beyond).cast(kind.arrow), result.problems)


@contextmanager
def read_query(
    dsn: str,
    query: str,
    options: Options,
    schema: Schema | None,
    progress: Progress,
    locale: Mapping[str, str],
) -> Iterator[Source]:
    """As read_files(). The other database is left before any row is handed over."""
    for name in _FOR_FILES.split():
        if getattr(options, name) != getattr(Options, name):
            option = name.replace("_", "-")
            raise ProgrammingError(f"--{option} is for files: with --from, let the query do that")
    with ExitStack() as cleanup:
        with closing(psycopg.connect(dsn, client_encoding="UTF8", prepare_threshold=None)) as other:
            literals = Literals(locale, options.timezone, cleanup)
            reader = QueryReader(Database(other, query), options, literals)
            source = Source([reader], options, schema, progress, cleanup)
        yield source
