"""One file's chunks as rows of a table."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgbulla.errors import DataError
from pgbulla.files import numbers, times, values, zones
from pgbulla.files.chunk import (
    SAMPLE_BYTES,
    Chunk,
    Converted,
    Format,
    Integers,
    Origin,
    Problem,
    indices,
    mask,
    matches,
    only,
    present,
    quoted,
)
from pgbulla.files.literals import Literals
from pgbulla.files.names import identifier
from pgbulla.files.options import Options
from pgbulla.files.remarks import Counts
from pgbulla.files.time_reader import TimeReader
from pgbulla.model.schema import MAX_DEVICE_BYTES, MAX_TIME, MIN_TIME, Column, Schema
from pgbulla.model.types import Family, Type, for_each_family
from pgbulla.model.widening import holding

MAX_TEXT_BYTES = 1 << 20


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
    lines: Integers
    problems: list[Problem]
    rounded: dict[str, Rounding] = field(default_factory=dict)
    counts: Counts = field(default_factory=Counts)
    # Near an hour that clocks repeated: the rows' local times, and those hours.
    local: pa.Array | None = None
    folds: list[zones.Fold] = field(default_factory=list)


class Target(NamedTuple):
    """The type that cells are to have, and how their file spells numbers and times."""

    kind: Type
    respell: Callable[[pa.Array], pa.Array]
    time_reader: Callable[[], TimeReader] | None
    literals: Literals


def _to_text(text: pa.Array, target: Target) -> Converted:
    """Only a value that may be too long needs PostgreSQL, which lets spaces run over."""
    longest = target.kind.longest
    if longest and pc.any(pc.greater(pc.utf8_length(text), longest)).as_py():
        return _to_literal(text, target)
    return values.to_text(text)


def _to_literal(text: pa.Array, target: Target) -> Converted:
    kind = target.kind
    return target.literals.convert(target.respell(text) if kind.numeric else text, kind)


def _to_number(text: pa.Array, target: Target) -> Converted:
    return numbers.to_number(target.respell(text), target.kind)


def _to_time(text: pa.Array, target: Target) -> Converted:
    assert target.time_reader
    return target.time_reader().convert(text, target.kind)


_PARSERS: Mapping[Family, Callable[[pa.Array, Target], Converted]] = for_each_family(
    {
        Family.TEXT: _to_text,
        Family.BYTES: lambda text, _: values.to_bytea(text),
        Family.UUID: lambda text, _: values.to_uuid(text),
        Family.INTEGER: _to_number,
        Family.DECIMAL: _to_number,
        Family.FLOAT: _to_number,
        Family.BOOLEAN: lambda text, _: values.to_boolean(text),
        Family.DATE: _to_time,
        Family.INSTANT: _to_time,
        Family.LOCAL_TIME: _to_time,
        Family.LITERAL: _to_literal,
    }
)


def parse(text: pa.Array, target: Target) -> Converted:
    return _PARSERS[target.kind.family](text, target)


class FileReader:
    """A file, and what has been learned of how it spells numbers and dates."""

    def __init__(self, file: Origin, format: Format, options: Options, literals: Literals) -> None:
        self.file, self.format, self.notes = file, format, format.notes
        self._options, self.literals = options, literals
        self._time_readers: dict[tuple[tuple[str, ...], bool], TimeReader] = {}
        # The time's columns, if a table was inferred from this file.
        self.time: tuple[str, ...] = ()

    def stated_schema(self, table: Schema | None) -> Schema | None:
        """The table to load into, if no value has to be seen to make or extend it."""
        return None

    def where(self, line: int, column: str | None = None) -> str:
        place = f"{self.file.name}, {self.format.unit} {line}"
        return place if column is None else f"{place}, column {quoted(column)}"

    def convert(
        self, chunk: Chunk, sources: Mapping[Column, tuple[str, ...]], schema: Schema
    ) -> Rows:
        """The chunk's good rows, and the first problem of each of the others."""
        count = len(chunk.lines)
        problems: dict[int, Problem] = {}
        arrays, roundings, nulled, local = [], [], {}, None
        for column in schema.columns:
            headers, kind = sources.get(column, ()), column.type
            label = " + ".join(headers) or column.name
            cells = self._cells(chunk, headers, column == schema.device)
            # Other types have markers of their own, with or without quotes.
            textual = len(headers) == 1 and (kind.textual or kind.family is Family.BYTES)
            marked = chunk.markers(headers[0]) if textual else None
            kept = cells if marked is None else only(cells, ~marked)
            encoded = chunk.encoded.get(label) if kept is chunk.columns.get(label) else None
            result = self._column(kept, encoded, headers, column, schema)
            if kind.temporal and kind.detail:
                result = _to_precision(result, kind)
            nulled[column] = result.nulled if marked is None else marked
            if column == schema.time:
                local = result.local
                self._refuse_other_table(chunk, headers, result)
            arrays.append(result.values)
            for at, reason in result.problems.items():
                shown = quoted(text := _shown(cells, at))
                if (
                    kind.exact
                    and reason.startswith(numbers.TOO_NARROW)
                    and self._options.table
                    and column != schema.device
                ):
                    reason += self._how_to_widen(column, text)
                problems.setdefault(at, Problem(int(chunk.lines[at]), label, f"{shown} {reason}"))
            role = {schema.device: "device", schema.time: "time"}.get(column)
            required = column.not_null and (headers or column.id not in schema.defaults)
            if result.values.null_count and (role or required):
                reason = (
                    f"the {role} is missing" if role else "no value, and the column is NOT NULL"
                )
                for at in indices(~present(result.values)):
                    hint = (
                        "; --null '' reads it as text" if marked is not None and marked[at] else ""
                    )
                    if role == "device" and not hint and self.time:
                        hint = "; if this is not its column, see --device-column and --device"
                    problems.setdefault(at, Problem(int(chunk.lines[at]), label, reason + hint))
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
        rows = Rows(batch.filter(good) if problems else batch, chunk.lines[good], found)
        if local is not None:
            rows.local = local.filter(good)
            zone = self._time_reader(sources[schema.time], True).zone
            rows.folds = zones.folds(rows.local.drop_null().to_numpy(), zone)
        for column, flags in nulled.items():
            counts = rows.counts.text if column.type.textual else rows.counts.other
            counts[column.name] = 0 if flags is None else int((flags & good).sum())
            if column.type.floating:
                rows.counts.nan[column.name] = pc.is_nan(rows.batch[column.name]).true_count
            elif column.type.numeric and column.type.literal:
                rows.counts.nan[column.name] = pc.equal(rows.batch[column.name], "NaN").true_count
        for column, cells, converted, rounded in roundings:
            if total := int((rounded & good).sum()):
                at = int((rounded & good).argmax())
                rows.rounded[column.name] = Rounding(
                    total, self.where(chunk.lines[at]), _shown(cells, at), _shown(converted, at)
                )
        return rows

    def _how_to_widen(self, column: Column, cell: str) -> str:
        [text] = self.respell(pa.array([cell.strip()])).to_pylist()
        number = Decimal(text)
        scale = 0 if number == number.to_integral_value() else -int(number.as_tuple().exponent)
        wider = holding(column.type, number.adjusted() + 1, scale)
        names = (identifier(name) for name in (self._options.table or "", column.name))
        return "; to widen it, run: ALTER TABLE {} ALTER COLUMN {} TYPE {}".format(*names, wider)

    def _refuse_other_table(self, chunk: Chunk, headers: tuple[str, ...], time: Converted) -> None:
        """With --rejects, its rows would be loaded under the first table's names."""
        for at in time.problems:
            if chunk.columns[headers[0]][at : at + 1].cast(pa.string())[0].as_py() == headers[0]:
                raise DataError(
                    f"{self.where(int(chunk.lines[at]))}: a table with another header begins here;"
                    " put each table in a file of its own"
                )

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
        self,
        cells: pa.Array,
        encoded: pa.DictionaryArray | None,
        headers: tuple[str, ...],
        column: Column,
        schema: Schema,
    ) -> Converted:
        kind, device = column.type, column == schema.device
        if cells.type != pa.string():
            if kind.family is Family.BYTES and cells.type == pa.binary(16):
                return Converted(cells.cast(pa.binary()))
            if (as_is := self._typed(cells, column)) is not None:
                return as_is
            cells = self._text(cells, headers[0])
        time_reader = partial(self._time_reader, headers, column == schema.time)
        target = Target(kind, self.respell, time_reader, self.literals)
        if kind.family is Family.TEXT and not device:
            return parse(values.without_markers(cells, self._options), target)

        def convert(text: pa.Array) -> Converted:
            if kind.textual or kind.family is Family.BYTES:
                kept = values.without_markers(text, self._options)
                if device:
                    return device_names(parse(pc.utf8_trim_whitespace(kept), target))
                return parse(kept, target)
            clean = values.cleaned(text, self._options)
            if kind.json:
                clean = only(text, present(clean) | matches(text, "null"))
            result = parse(clean, target)
            if device and kind.exact:
                reason = "is no plain number, and the table's devices are numbers"
                result.problems |= dict.fromkeys(indices(matches(clean, r".*\d[eE].*")), reason)
            result.nulled = values.unasked_nulls(text, clean, self._options)
            return result

        return self._each_once(cells.dictionary_encode() if encoded is None else encoded, convert)

    def _each_once(
        self, cells: pa.DictionaryArray, convert: Callable[[pa.Array], Converted]
    ) -> Converted:
        """Sensor data repeats itself, so convert each distinct cell once."""
        result, codes = convert(cells.dictionary), cells.indices
        spread = Converted(result.values.take(codes))
        if result.local is not None:
            spread.local = result.local.take(codes)
        if result.nulled is not None and result.nulled.any():
            spread.nulled = mask(pa.array(result.nulled).take(codes))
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
        if column.type.temporal:
            if not pa.types.is_timestamp(cells.type) or column.type.family is not Family.INSTANT:
                return None
            with suppress(pa.ArrowInvalid):
                stamps = cells.cast(target)
                micros = stamps.cast(pa.int64()).fill_null(0).to_numpy()
                if cells.type.tz and ((micros >= MIN_TIME) & (micros <= MAX_TIME)).all():
                    return Converted(stamps)
            return None
        marked = self._options.null and column.type.family not in (Family.UUID, Family.BYTES)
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

    def _time_reader(self, headers: tuple[str, ...], main: bool) -> TimeReader:
        def cells() -> Iterator[tuple[pa.Array, Integers]]:
            for chunk in self.format.chunks(SAMPLE_BYTES):
                if len(chunk.lines) and set(headers) <= set(chunk.columns):
                    text = self._text(self._cells(chunk, headers), headers[0])
                    yield pc.utf8_trim_whitespace(text), chunk.lines

        label = " + ".join(headers)
        fresh = TimeReader(
            label, main, cells, lambda line: self.where(line, label), self._options, self.notes
        )
        return self._time_readers.setdefault((headers, main), fresh)


def _to_precision(result: Converted, kind: Type) -> Converted:
    """For timestamp(p)."""
    times = result.values.cast(pa.int64()).fill_null(0).to_numpy()
    rounded = kind.rounded(times)
    result.values = pa.array(rounded, kind.arrow, mask=~present(result.values))
    result.rounded = (rounded != times) | (False if result.rounded is None else result.rounded)
    return result


def device_names(result: Converted) -> Converted:
    sizes = pc.binary_length(result.values).fill_null(0).to_numpy()
    long = sizes > MAX_DEVICE_BYTES
    reason = f"is too long for a device's name, which has at most {MAX_DEVICE_BYTES} bytes"
    result.problems |= dict.fromkeys(indices(long), reason)
    result.values = only(result.values, (sizes > 0) & ~long)
    return result


def _shown(cells: pa.Array, at: int) -> str:
    return str(cells[at : at + 1].cast(pa.string())[0].as_py())
