"""A table that fits the files: types from every value, and the device, the time and the epoch."""

from collections.abc import Collection, Iterable

import numpy as np

from pgbulla.errors import DataError, ProgrammingError
from pgbulla.files import names
from pgbulla.files.binding import bind
from pgbulla.files.chunk import Chunk, Integers, listed, quoted
from pgbulla.files.convert import FileReader
from pgbulla.files.device_column import DeviceFinder
from pgbulla.files.headers import Headers
from pgbulla.files.options import Options
from pgbulla.files.profile import Profile
from pgbulla.files.time_columns import TIME_HINT, time_columns
from pgbulla.model.schema import DAY, MAX_COLUMNS, SECOND, Column, Schema
from pgbulla.model.types import Type

EPOCH_ROWS = 256
_EPOCHS = (
    *(seconds * SECOND for seconds in (1, 10, 60, 600, 3600, 6 * 3600)),
    *(days * DAY for days in (1, 7, 14, 30, 90, 365)),
)
_TEXT = Type("text")


# A time can replace up to seven columns: its six numbers, and AM or PM.
_MAX_PROFILES = MAX_COLUMNS + 7


class _Profiles:
    def __init__(self, options: Options) -> None:
        self.by_name: dict[str, Profile] = {}
        self._spellings: dict[str, str] = {}
        self._options = options

    def add(
        self, reader: FileReader, chunk: Chunk, headers: Headers, wanted: Collection[str]
    ) -> None:
        named = {header: names.sql_name(headers.names[header]) for header in wanted}
        own = {name: header for header, name in named.items()}
        if clash := [[h, own[name]] for h, name in named.items() if own[name] != h]:
            raise DataError(
                f"{headers.file}: {listed(clash[0])} would get one name; use --rename or --drop"
            )
        if sum(not names.is_unnamed(name) for name in own) > _MAX_PROFILES:
            raise DataError(
                f"{headers.file}: there are {len(own):,} columns, and a table has at most"
                f" {MAX_COLUMNS}; leave some out with --drop"
            )
        given = self._options.device_column
        device = None if given is None else headers.one(given, "--device-column")
        for name, header in own.items():
            # Another file's spelling of a column, unless this file has both.
            if name not in self.by_name:
                known = self._spellings.setdefault(names.key(name), name)
                name = name if not known or known in own else known
            if name not in self.by_name:
                naming = header == device or names.device_rank(headers.names[header]) is not None
                self.by_name[name] = Profile(header, headers.names[header], naming)
            self.by_name[name].add(chunk, header, reader, self._options)

    def stated(self, existing: Collection[str] = ()) -> dict[str, Type]:
        """What --type asks for. A column that exists keeps its type, so a command can run twice."""
        types = {}
        for given, kind in self._options.type.items():
            if names.find(given, existing):
                continue
            if len(found := names.find(given, self.by_name)) != 1:
                raise ProgrammingError(
                    f"--type {quoted(given)} must match a new column: {listed(self.by_name)}"
                )
            types[found[0]] = parse_type(kind)
        return types

    def notes(self, types: dict[str, Type], stated: Collection[str]) -> list[str]:
        kept = [n for n in types if self.by_name[n].kept_as_text and n not in stated]
        return [
            f"kept as text, since another type would change how values are written: {listed(kept)};"
            " --type COLUMN=TYPE chooses one"
        ] * bool(kept)


def parse_type(text: str) -> Type:
    try:
        return Type.from_catalog(" ".join(text.lower().split()).replace(" (", "("))
    except (ValueError, TypeError):
        raise ProgrammingError("--type takes a type such as text or numeric(6,1)") from None


def infer_schema(
    chunks: Iterable[tuple[FileReader, Chunk]], options: Options
) -> tuple[Schema, list[str]]:
    """With notes. The epoch is provisional: choose_epoch() needs the converted times."""
    profiles, finder = _Profiles(options), DeviceFinder()
    first: Headers | None = None
    file, parts = "the files", []
    for reader, chunk in chunks:
        file = reader.file.name
        headers = Headers(file, chunk.columns, options)
        # The time's columns need no type.
        wanted = [h for h, name in headers.names.items() if names.sql_name(name) not in parts]
        profiles.add(reader, chunk, headers, wanted)
        if first is None and len(chunk.lines):
            first, reader.time = headers, time_columns(headers, options)
            # A zone's column that no option made part of the time is a column of the table too.
            kept = () if options.time else headers.keyed(names.ZONE_NAMES)
            parts = [names.sql_name(headers.names[h]) for h in reader.time if h not in kept]
            if not parts:
                raise DataError(
                    f"{file}: cannot tell which of {listed(headers.names)} is the time; {TIME_HINT}"
                )
        if not options.names_device and options.device_column is None:
            finder.add(headers, [h for h, n in headers.names.items() if names.sql_name(n) in parts])
    if first is None:
        raise DataError(f"{file}: there are no rows to infer a table from")

    found, stated, types = profiles.by_name, profiles.stated(), {}
    for position, (name, profile) in enumerate(found.items()):
        # What R and pandas put first, without a name, is the row number.
        filler = not profile.cells or (position == 0 and profile.apparent_type.exact)
        if name not in parts and not (names.is_unnamed(name) and filler):
            types[name] = stated.get(name, profile.type)
    if options.names_device:
        device, kind = _unused("device", types), _TEXT
    else:
        if options.device_column is None:
            device = finder.find(first, {name: found[name] for name in types})
        else:
            header = first.one(options.device_column, "--device-column")
            device = names.sql_name(first.names[header])
        kind = stated.get(device, found[device].device_type)
        types.pop(device, None)
    single = len(parts) == 1 and not names.is_unnamed(parts[0])
    time = _unused(parts[0] if single else "time", [device, *types])
    layout = {device: kind, time: stated.get(parts[0], Type("timestamptz")), **types}
    columns = tuple(Column(id, *column) for id, column in enumerate(layout.items(), 1))
    return Schema(columns, columns[0], columns[1], DAY), finder.notes + profiles.notes(
        types, stated
    )


def extend_schema(
    schema: Schema, chunks: Iterable[tuple[FileReader, Chunk]], options: Options
) -> tuple[Schema, list[str]]:
    """Adds the files' other columns. One without a name or a value has nothing to go by."""
    profiles = _Profiles(options)
    for reader, chunk in chunks:
        if len(chunk.lines):
            headers = Headers(reader.file.name, chunk.columns, options)
            extra = [h for h in bind(headers, schema, options).extra if not names.is_unnamed(h)]
            profiles.add(reader, chunk, headers, extra)
    found = {n: p for n, p in profiles.by_name.items() if p.cells or p.declared}
    if taken := [profile.header for name, profile in found.items() if schema.column(name)]:
        raise DataError(f"{listed(taken)} would get the name of another column; use --rename")
    stated = profiles.stated([column.name for column in schema.columns])
    types = {name: profile.type for name, profile in found.items()} | stated
    return schema.with_columns(types), profiles.notes(types, stated)


def _unused(name: str, taken: Iterable[str]) -> str:
    return names.distinct_names([*taken, name])[-1]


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
