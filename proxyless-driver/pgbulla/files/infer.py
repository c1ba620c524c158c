"""A table that fits the files: types from every value, and the device, the time and the epoch."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgbulla.errors import DataError
from pgbulla.files import names, values
from pgbulla.files.binding import DEVICE_HINT, TIME_HINT, Headers, bind, listed
from pgbulla.files.chunk import Chunk, Integers, matches, present, quoted
from pgbulla.files.convert import FileReader
from pgbulla.files.numbers import NOT_FINITE, NUMBER
from pgbulla.files.options import Options
from pgbulla.files.times import DATED
from pgbulla.model.schema import DAY, DEVICE_TYPES, MAX_PRECISION, SECOND, Column, Schema, Type

EPOCH_ROWS = 256
_EPOCHS = (
    *(seconds * SECOND for seconds in (1, 10, 60, 600, 3600, 6 * 3600)),
    *(days * DAY for days in (1, 7, 14, 30, 90, 365)),
)
# More decimals than this are the noise of binary floating point.
_MAX_SCALE = 9
_PARTS = r"^[+-]?0*(?P<whole>\d*)\.?(?P<fraction>\d*)(?:[eE]\+?(?P<exponent>-?\d+))?$"
_TEXT, _DOUBLE = Type("text"), Type("double precision")


@dataclass
class _Profile:
    """What the cells of one column look like."""

    header: str
    cells: int = 0
    repeats: bool = False
    numbers: int = 0
    # Numbers that a numeric column cannot hold, and those that are really codes, such as 007.
    floats: bool = False
    codes: bool = False
    digits: int = 0
    scale: int = 0
    significant: int = 0
    booleans: int = 0
    uuids: int = 0
    dates: int = 0
    clocks: bool = False
    declared: set[Type] = field(default_factory=set)

    def add(self, cells: pa.Array, reader: FileReader, options: Options) -> None:
        if cells.type != pa.string():
            self.declared.add(_declared(cells.type, reader.file.name, self.header))
            self.repeats |= 0 < len(pc.unique(cells)) < len(cells)
            return
        text, tally = pc.value_counts(cells).flatten()
        text = values.cleaned(text, options)
        counts = tally.to_numpy()[present(text)]
        text = text.drop_null()
        self.cells += int(counts.sum())
        self.repeats |= bool((counts > 1).any())

        respelled = reader.respell(text)
        number = matches(respelled, NUMBER)
        if number.any():
            self._measure(respelled.filter(number))
        other = ~number & present(respelled)
        self.numbers += int(counts[~other].sum())
        text, respelled, counts = text.filter(other), respelled.filter(other), counts[other]
        floats, dated = matches(text, NOT_FINITE), matches(text, DATED)
        # A doubtful number counts, so that it is reported and does not turn the column into text.
        doubtful = matches(respelled, r"[+-]?\d+[,?]\d+") & ~dated
        self.floats |= bool(floats.any())
        self.numbers += int(counts[floats | doubtful].sum())
        self.booleans += int(counts[matches(text, "(?i:true|false)")].sum())
        self.uuids += int(counts[matches(text, values.UUID)].sum())
        self.dates += int(counts[dated].sum())
        self.clocks |= bool(
            matches(text.filter(dated), r".*(?::|\dT\d| \d\d? ?[AaPp]\.?[Mm]).*").any()
        )

    def _measure(self, text: pa.Array) -> None:
        self.codes |= bool(matches(text, r"0\d+").any())
        whole, fraction, exponent = pc.extract_regex(text, _PARTS).flatten()
        digits, scale = (pc.binary_length(part).to_numpy() for part in (whole, fraction))
        shift = pc.utf8_lpad(exponent, 1, "0").cast(pa.int64()).to_numpy()
        meant = pc.utf8_trim(pc.binary_join_element_wise(whole, fraction, ""), "0")
        # The zeros of 1.500000E+00 come from the format, not from the sensor.
        bare = pc.binary_length(pc.utf8_rtrim(fraction, "0")).to_numpy()
        scale = np.where(pc.binary_length(exponent).to_numpy() > 0, bare, scale)
        self.digits = max(self.digits, int((digits + shift).max()))
        self.scale = max(self.scale, int((scale - shift).max()))
        self.significant = max(self.significant, pc.max(pc.binary_length(meant)).as_py())

    @property
    def type(self) -> Type:
        """The type of most cells, so that a stray word is an error and not a reason for text."""
        kinds = self.declared | ({self._spelled_type()} if self.cells else set())
        if len(kinds) <= 1:
            return next(iter(kinds), _TEXT)
        if all(kind.exact for kind in kinds):
            scale = max(kind.scale for kind in kinds)
            return Type("numeric", MAX_PRECISION, scale)
        if all(kind.exact or kind.name in ("real", _DOUBLE.name) for kind in kinds):
            return _DOUBLE
        return _TEXT

    def _spelled_type(self) -> Type:
        if 2 * self.numbers > self.cells and not self.codes:
            return self._number_type()
        if 2 * self.dates > self.cells:
            return Type("timestamptz" if self.clocks else "date")
        if self.booleans == self.cells:
            return Type("boolean")
        return Type("uuid") if self.uuids == self.cells else _TEXT

    def _number_type(self) -> Type:
        """Leaves room for values a hundred times as large."""
        digits = max(self.digits + 2, 4)
        if self.floats or self.digits + self.scale > MAX_PRECISION:
            return _DOUBLE
        if self.scale > _MAX_SCALE and self.significant <= 17:
            return _DOUBLE
        if not self.scale and self.digits <= 18:
            return Type("integer" if digits <= 9 else "bigint")
        return Type("numeric", min(digits + self.scale, MAX_PRECISION), self.scale)


class _Profiles:
    def __init__(self) -> None:
        self.by_name: dict[str, _Profile] = {}
        self._spellings: dict[str, str] = {}

    def of(self, headers: Headers, wanted: Collection[str]) -> Iterator[tuple[str, _Profile]]:
        named = {header: names.sql_name(headers.names[header]) for header in wanted}
        own = {name: header for header, name in named.items()}
        if clash := [[h, own[name]] for h, name in named.items() if own[name] != h]:
            raise DataError(
                f"{headers.file}: {listed(clash[0])} would get one name; use --rename or --drop"
            )
        for name, header in own.items():
            # Another file's spelling of a column, unless this file has both.
            if name not in self.by_name:
                known = self._spellings.setdefault(names.key(name), name)
                name = name if not known or known in own else known
            yield header, self.by_name.setdefault(name, _Profile(header))


def _declared(kind: pa.DataType, file: str, header: str) -> Type:
    types = pa.types
    if types.is_integer(kind):
        bits = kind.bit_width + types.is_unsigned_integer(kind)
        return Type("numeric", 20) if bits > 64 else Type("bigint" if bits > 32 else "integer")
    if types.is_decimal(kind) and 0 <= kind.scale <= kind.precision <= MAX_PRECISION:
        return Type("numeric", kind.precision, kind.scale)
    if types.is_timestamp(kind):
        return Type("timestamptz")
    if types.is_time(kind):
        return _TEXT
    for name in ("real", "double precision", "boolean", "bytea", "uuid", "date"):
        if Type(name).arrow == kind:
            return Type(name)
    raise DataError(
        f"{file}: the column {quoted(header)} is {kind}, which a table cannot hold;"
        " leave it out with --drop"
    )


def infer_schema(chunks: Iterable[tuple[FileReader, Chunk]], options: Options) -> Schema:
    """The epoch is provisional: choose_epoch() needs the converted times."""
    profiles = _Profiles()
    first: Headers | None = None
    file = "the files"
    for reader, chunk in chunks:
        file = reader.file.name
        headers = Headers(file, chunk.columns, options)
        if first is None and len(chunk.lines):
            first = headers
        for header, profile in profiles.of(headers, headers.names):
            profile.add(chunk.columns[header], reader, options)
    if first is None:
        raise DataError(f"{file}: there are no rows to infer a table from")
    return _assemble(first, profiles.by_name, options)


def extend_schema(
    schema: Schema, chunks: Iterable[tuple[FileReader, Chunk]], options: Options
) -> Schema:
    """Adds the files' other columns. One without a name or a value has nothing to go by."""
    profiles = _Profiles()
    for reader, chunk in chunks:
        if len(chunk.lines):
            headers = Headers(reader.file.name, chunk.columns, options)
            extra = [h for h in bind(headers, schema, options).extra if not names.is_unnamed(h)]
            for header, profile in profiles.of(headers, extra):
                profile.add(chunk.columns[header], reader, options)
    found = {n: p for n, p in profiles.by_name.items() if p.cells or p.declared}
    if taken := [profile.header for name, profile in found.items() if schema.column(name)]:
        raise DataError(f"{listed(taken)} would get the name of another column; use --rename")
    return schema.with_columns({name: profile.type for name, profile in found.items()})


def _assemble(headers: Headers, profiles: dict[str, _Profile], options: Options) -> Schema:
    def name_of(header: str) -> str:
        return names.sql_name(headers.names[header])

    parts = [name_of(header) for header in headers.time(None)]
    if not parts:
        raise DataError(
            f"{headers.file}: cannot tell which of {listed(headers.names)} is the time; {TIME_HINT}"
        )
    types = {}
    for position, (name, profile) in enumerate(profiles.items()):
        # What R and pandas put first, without a name, is the row number.
        filler = not profile.cells or (position == 0 and profile.type.exact)
        if name not in parts and not (names.is_unnamed(name) and filler):
            types[name] = profile.type

    if options.names_device:
        device, kind = _unused("device", types), _TEXT
    else:
        if options.device_column is None:
            device = _find_device(headers, {name: profiles[name] for name in types})
        else:
            device = name_of(headers.one(options.device_column, "--device-column"))
        kind, profile = types.pop(device, _TEXT), profiles[device]
        if kind.name not in DEVICE_TYPES or 0 < profile.numbers < profile.cells:
            kind = _TEXT
        elif kind.name == "integer":
            kind = Type("bigint")
    single = len(parts) == 1 and not names.is_unnamed(parts[0])
    time = _unused(parts[0] if single else "time", [device, *types])
    layout = {device: kind, time: Type("timestamptz"), **types}
    columns = tuple(Column(id, *column) for id, column in enumerate(layout.items(), 1))
    return Schema(columns, columns[0], columns[1], DAY)


def _unused(name: str, taken: Iterable[str]) -> str:
    return names.distinct_names([*taken, name])[-1]


def _find_device(headers: Headers, profiles: dict[str, _Profile]) -> str:
    usable = {
        names.key(name): name
        for name, profile in profiles.items()
        if profile.type.name in DEVICE_TYPES and (profile.cells or profile.declared)
    }
    for key in names.DEVICE_NAMES:
        if key in usable:
            return usable[key]
    # An id that never repeats numbers the rows.
    for key in ("id", "name", "source"):
        if key in usable and profiles[usable[key]].repeats:
            return usable[key]
    raise DataError(
        f"{headers.file}: cannot tell which of {listed(headers.names)} is the device; {DEVICE_HINT}"
    )


def choose_epoch(devices: Integers, times: Integers) -> int:
    """The shortest round interval that holds enough rows. The sample is sorted by both arrays."""
    same = devices[1:] == devices[:-1]
    if len(times) >= 4 * EPOCH_ROWS * (1 + (~same).sum()):
        for epoch in _EPOCHS:
            periods = times // epoch
            if len(times) >= EPOCH_ROWS * (1 + (~same | (periods[1:] != periods[:-1])).sum()):
                return epoch
        return _EPOCHS[-1]
    # With few rows from each device, go by their spacing.
    gaps = np.diff(times)[same]
    if not gaps.any():
        return DAY
    wanted = EPOCH_ROWS * np.median(gaps[gaps > 0])
    return next((epoch for epoch in _EPOCHS if epoch >= wanted), _EPOCHS[-1])
