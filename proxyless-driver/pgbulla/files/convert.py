"""One file's chunks as rows of a table."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import tzinfo
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgbulla.errors import DataError
from pgbulla.files import names, numbers, times, values, zones
from pgbulla.files.binding import Binding
from pgbulla.files.chunk import (
    SAMPLE_BYTES,
    Chunk,
    Converted,
    Format,
    Integers,
    Problem,
    indices,
    mask,
    only,
    present,
    quoted,
)
from pgbulla.files.delimited import Delimited
from pgbulla.files.inputs import Input
from pgbulla.files.jsonl import JsonLines
from pgbulla.files.options import Options
from pgbulla.model.schema import DAY, MAX_DEVICE_BYTES, MAX_TIME, MIN_TIME, Column, Schema

MAX_TEXT_BYTES = 1 << 20
_TEMPORAL = ("date", "timestamp", "timestamptz")
_ONE_SPELLING = {"boolean": values.to_boolean, "uuid": values.to_uuid}


@dataclass
class Rounding:
    """How many values of a column lost digits, and the first of them."""

    count: int
    where: str
    before: str
    after: str


@dataclass
class Rows:
    batch: pa.RecordBatch
    problems: list[Problem]
    rounded: dict[str, Rounding] = field(default_factory=dict)


def _open_format(file: Input, options: Options) -> Format:
    if file.head.startswith(b"PAR1"):
        from pgbulla.files.parquet import Parquet  # Its import is slow, and seldom needed.

        return Parquet(file)
    if file.head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise DataError(f"{file.name}: this is a workbook or a zip archive; save it as CSV")
    if re.match(rb'\s*(\{\s*["}]|\[\s*\{)', file.head) or re.search(
        r"\.(jsonl?|ndjson)(\.gz)?$", file.name, re.I
    ):
        if not file.head.strip():
            raise DataError(f"{file.name}: the file is empty")
        return JsonLines(file, options)
    return Delimited(file, options)


class FileReader:
    """A file, and what has been learned of how it spells numbers and dates."""

    def __init__(self, file: Input, options: Options) -> None:
        self.file = file
        self.format = _open_format(file, options)
        self.notes = dict.fromkeys(self.format.notes)
        self._options = options
        self._orders: dict[tuple[str, ...], str] = {}

    def where(self, line: int, column: str | None = None) -> str:
        place = f"{self.file.name}, {self.format.unit} {line}"
        return place if column is None else f"{place}, column {quoted(column)}"

    def convert(self, chunk: Chunk, binding: Binding, schema: Schema) -> Rows:
        """The chunk's good rows, and the first problem of each of the others."""
        count = len(chunk.lines)
        problems: dict[int, Problem] = {}
        arrays, roundings = [], []
        for column in schema.columns:
            headers = binding.sources.get(column, ())
            label = " + ".join(headers) or column.name
            cells = self._cells(chunk, headers, column == schema.device)
            result = self._column(cells, headers, column, schema)
            arrays.append(result.values)
            for at, reason in result.problems.items():
                shown = quoted(_shown(cells, at))
                problems.setdefault(at, Problem(int(chunk.lines[at]), label, f"{shown} {reason}"))
            role = {schema.device: "device", schema.time: "time"}.get(column)
            if result.values.null_count and (role or column.not_null):
                reason = (
                    f"the {role} is missing" if role else "no value, and the column is NOT NULL"
                )
                for at in indices(~present(result.values)):
                    problems.setdefault(at, Problem(int(chunk.lines[at]), label, reason))
            if result.rounded is not None:
                roundings.append((column, cells, result.values, result.rounded))

        texts = [array for array in arrays if array.type in (pa.string(), pa.binary())]
        if sum(array.nbytes for array in texts) > MAX_TEXT_BYTES:
            sizes = np.sum([pc.binary_length(a).fill_null(0).to_numpy() for a in texts], axis=0)
            for at in indices(sizes > MAX_TEXT_BYTES):
                reason = "the row has more than the limit of 1 MiB"
                problems.setdefault(at, Problem(int(chunk.lines[at]), None, reason))

        good = np.ones(count, bool)
        good[list(problems)] = False
        batch = pa.record_batch(arrays, schema=schema.arrow)
        found = sorted([*chunk.problems, *problems.values()], key=lambda problem: problem.line)
        rows = Rows(batch.filter(good) if problems else batch, found)
        for column, cells, converted, rounded in roundings:
            if total := int((rounded & good).sum()):
                at = int((rounded & good).argmax())
                rows.rounded[column.name] = Rounding(
                    total, self.where(chunk.lines[at]), _shown(cells, at), _shown(converted, at)
                )
        return rows

    def _cells(self, chunk: Chunk, headers: tuple[str, ...], device: bool = False) -> pa.Array:
        if len(headers) == 1:
            return chunk.columns[headers[0]]
        if not headers:
            if not device:
                return pa.nulls(len(chunk.lines), pa.string())
            name = self.file.stem if self._options.device is None else self._options.device
            if not name.isprintable():
                raise DataError(f"{self.file.name}: {quoted(name)} cannot be a device's name")
            return pa.repeat(name, len(chunk.lines))
        parts = [pc.ascii_trim_whitespace(self._text(chunk.columns[h], h)) for h in headers]
        if self._options.time_format not in (None, *times.ORDERS):
            return pc.binary_join_element_wise(*parts, " ")
        return times.joined(parts)

    def _text(self, cells: pa.Array, header: str) -> pa.Array:
        try:
            return cells.cast(pa.string())
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            raise DataError(
                f"{self.file.name}: the column {quoted(header)} is {cells.type},"
                " which does not convert to the table's type; leave it out with --drop"
            ) from None

    def _column(
        self, cells: pa.Array, headers: tuple[str, ...], column: Column, schema: Schema
    ) -> Converted:
        kind, device = column.type, column == schema.device
        if cells.type != pa.string():
            if kind.name == "bytea" and cells.type == pa.binary(16):
                return Converted(cells.cast(pa.binary()))
            if (as_is := self._typed(cells, column)) is not None:
                return as_is
            cells = self._text(cells, headers[0])
        if kind.name == "text" and not device:
            return values.to_text(values.without_markers(cells, self._options))

        # Sensor data repeats itself, so convert each distinct cell once.
        encoded = cells.dictionary_encode()
        text, codes = encoded.dictionary, encoded.indices
        if kind.name == "text":
            result = _device_names(values.without_markers(text, self._options))
        elif kind.name == "bytea":
            result = values.to_bytea(values.without_markers(text, self._options))
        elif kind.name in _ONE_SPELLING:
            result = _ONE_SPELLING[kind.name](values.cleaned(text, self._options))
        elif kind.name in _TEMPORAL:
            text = values.cleaned(text, self._options)
            result = self._times(text, headers, kind.name, column == schema.time)
        else:
            result = numbers.to_number(self.respell(values.cleaned(text, self._options)), kind)

        spread = Converted(result.values.take(codes))
        if result.problems:
            bad = mask(pc.is_in(codes, pa.array(list(result.problems), codes.type)))
            reasons = (result.problems[code] for code in codes.filter(bad).to_pylist())
            spread.problems = dict(zip(indices(bad), reasons, strict=True))
        if result.rounded is not None and result.rounded.any():
            spread.rounded = mask(pa.array(result.rounded).take(codes))
        return spread

    def _typed(self, cells: pa.Array, column: Column) -> Converted | None:
        """Parquet's values where they need no conversion. The others go by way of text."""
        target = column.type.arrow
        if column.type.name in _TEMPORAL:
            if not pa.types.is_timestamp(cells.type) or column.type.name != "timestamptz":
                return None
            with suppress(pa.ArrowInvalid):
                stamps = cells.cast(target)
                micros = stamps.cast(pa.int64()).fill_null(0).to_numpy()
                if cells.type.tz and ((micros >= MIN_TIME) & (micros <= MAX_TIME)).all():
                    return Converted(stamps)
            return None
        marked = self._options.null and column.type.name not in ("uuid", "bytea")
        return Converted(cells) if cells.type == target and not marked else None

    def respell(self, text: pa.Array) -> pa.Array:
        stated = self._options.decimal is not None
        respelled = numbers.respell(text, self._decimal_mark, stated)
        return values.without_numeric_markers(respelled, self._options)

    @cached_property
    def _decimal_mark(self) -> str:
        if self.format.delimiter is None:
            return "."
        return self._options.decimal or numbers.find_decimal_mark(
            self.format.chunks(SAMPLE_BYTES), self.format.delimiter
        )

    def _times(self, text: pa.Array, headers: tuple[str, ...], kind: str, main: bool) -> Converted:
        zoned, stated = kind == "timestamptz", self._options.time_format
        if stated is None:
            moments = times.Moments.none(len(text))
            reason = "is not a date or time in a known form; describe it with --time-format"
        else:
            moments = times.format_reader(stated, zoned)(text)
            reason = f"is not a date or time in the form {quoted(stated)} of --time-format"
        if (stated is None or not main) and (left := present(text) & ~moments.valid).any():
            rest = text.filter(left)
            moments.fill(left, times.read_times(rest, lambda: self._order(headers), as_utc=zoned))

        micros, rounded = moments.local, moments.rounded
        if zoned:
            if (naive := moments.valid & ~moments.zoned).any():
                moments.offset[naive] = zones.utc_offsets(micros[naive], self._zone(headers))
            micros = micros - moments.offset
        beyond = moments.valid & ((micros < MIN_TIME) | (micros > MAX_TIME))
        problems = dict.fromkeys(indices(present(text) & ~moments.valid), reason)
        problems |= dict.fromkeys(indices(beyond), "is outside the years 1 to 9999")
        null = ~moments.valid | beyond
        if kind == "date":
            days = pa.array((micros // DAY).astype(np.int32), pa.date32(), mask=null)
            return Converted(days, problems, micros % DAY != 0)
        stamps = pa.array(micros, pa.timestamp("us", "UTC" if zoned else None), mask=null)
        return Converted(stamps, problems, rounded)

    def _zone(self, headers: tuple[str, ...]) -> tzinfo:
        offset = names.stated_offset(" ".join(headers))
        if offset and (zone := zones.fixed_zone(offset)):
            self.notes[f"times are at UTC{offset}, as the header says"] = None
            return zone
        name, zone = zones.find_zone(self._options.timezone)
        if self._options.timezone is None:
            self.notes[f"times without an offset are read as {name}; see --timezone"] = None
        return zone

    def _order(self, headers: tuple[str, ...]) -> str:
        def columns() -> Iterator[tuple[pa.Array, Integers]]:
            for chunk in self.format.chunks(SAMPLE_BYTES):
                if set(headers) <= set(chunk.columns):
                    yield pc.utf8_trim_whitespace(self._cells(chunk, headers)), chunk.lines

        if headers not in self._orders:
            label = " + ".join(headers)
            self._orders[headers] = times.find_order(columns(), lambda at: self.where(at, label))
        return self._orders[headers]


def _device_names(text: pa.Array) -> Converted:
    result = values.to_text(pc.utf8_trim_whitespace(text))
    sizes = pc.binary_length(result.values).fill_null(0).to_numpy()
    long = sizes > MAX_DEVICE_BYTES
    reason = f"is too long for a device's name, which has at most {MAX_DEVICE_BYTES} bytes"
    result.problems |= dict.fromkeys(indices(long), reason)
    result.values = only(result.values, (sizes > 0) & ~long)
    return result


def _shown(cells: pa.Array, at: int) -> str:
    return str(cells[at : at + 1].cast(pa.string())[0].as_py())
