"""Which of a file's columns fills which column of the table."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import pyarrow as pa

from pgbulla.errors import DataError
from pgbulla.files import names
from pgbulla.files.chunk import quoted
from pgbulla.files.options import Options
from pgbulla.files.times import CLOCK_ONLY, DATED
from pgbulla.model.schema import Column, Schema

DEVICE_HINT = "use --device-column COLUMN, --device NAME or --device-from-filename"
TIME_HINT = "name its column or columns with --time"
# Rules out plain numbers and words before the long patterns are tried.
_MAYBE_TIME = re.compile(r"(?![+-]?\d*[.,]?\d*$).*\d").match


def listed(headers: Iterable[str]) -> str:
    shown = [quoted(header) for header in headers]
    return ", ".join(shown[:30]) + ", ..." * (len(shown) > 30)


class Headers:
    """A file's columns after --drop and --rename. Methods return headers as the file has them."""

    def __init__(self, file: str, columns: Mapping[str, pa.Array], options: Options) -> None:
        self.file = file
        self._columns = columns
        self._samples: dict[str, list[str]] = {}
        # Those names in --drop and --rename that this file has.
        self.used: set[str] = set()
        self.names = {header: header for header in columns}
        for old, new in options.rename.items():
            for header in names.find(old, columns):
                self.names[header] = new
                self.used.add(old)
        for given in options.drop:
            for name in self._split(given):
                for header in self._find(name):
                    del self.names[header]
                    self.used.add(given)
        self._options = options

    def _find(self, name: str) -> list[str]:
        renamed = names.find(name, self.names.values())
        found = [header for header, new in self.names.items() if new in renamed]
        return found or names.find(name, self.names)

    def _split(self, given: str) -> list[str]:
        """An option may list names with commas, but a header may hold commas too."""
        return [given] if self._find(given) else [name.strip() for name in given.split(",")]

    def one(self, name: str, option: str) -> str:
        found = self._find(name)
        if len(found) != 1:
            raise DataError(
                f"{self.file}: {option} {quoted(name)} must match one of the columns"
                f" {listed(found or self.names)}"
            )
        return found[0]

    def keyed(self, keys: Iterable[str]) -> list[str]:
        """The headers with one of these keys, in the keys' order."""
        by_key = {names.key(name): header for header, name in reversed(self.names.items())}
        return [by_key[key] for key in keys if key in by_key]

    def _mostly(self, header: str, pattern: str) -> bool:
        cells = self._columns[header]
        if cells.type != pa.string():
            return pattern == DATED and (
                pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type)
            )
        if header not in self._samples:
            sample = [cell.strip() for cell in cells[:4096].drop_null()[:25].to_pylist()]
            self._samples[header] = sample if any(map(_MAYBE_TIME, sample)) else []
        sample = self._samples[header]
        return 2 * sum(bool(re.fullmatch(pattern, cell)) for cell in sample) > len(sample)

    def time(self, named: str | None, taken: Iterable[str] = ()) -> tuple[str, ...]:
        """The headers that hold the time. `named` has the name of the table's time column."""
        if self._options.time:
            wanted = [name for given in self._options.time for name in self._split(given)]
            return self._in_calendar_order([self.one(name, "--time") for name in wanted])
        free = [header for header in self.names if header == named or header not in taken]
        usual = [header for header in self.keyed(names.TIME_NAMES) if header in free]
        dated = [header for header in dict.fromkeys(usual + free) if self._mostly(header, DATED)]
        timed = [header for header in dated if not self._is_day(header)]
        days = [header for header in self.names if self._is_day(header)]
        clocks = [header for header in self.names if self._mostly(header, CLOCK_ONLY)]
        clocks = [header for header in clocks if header == named] or clocks
        if named and named not in days + clocks:
            return (named,)
        if timed and not named and not set(self.keyed(("timestamp", "ts"))) & set(days):
            return (timed[0],) if timed[0] in usual or len(timed) == 1 else ()
        clocks = clocks or self.keyed(names.TIME_PARTS[3])
        if named in days:
            clocks = [header for header in clocks if header in free]
        if days and len(clocks) == 1 and (named in days or len(days) == 1):
            return (named if named and named in days else days[0], clocks[0])
        if named:
            return (named,)
        parts = []
        for keys in names.TIME_PARTS:
            # Beside a "max", a "min" is no minute.
            if not (found := self.keyed(k for k in keys if k != "min" or not self.keyed(["max"]))):
                break
            parts.append(found[0])
        if len(parts) >= 3:
            return tuple(parts)
        return tuple(dated if len(dated) == 1 else usual[:1])

    def _is_day(self, header: str) -> bool:
        cells = self._columns[header]
        if cells.type != pa.string():
            return bool(pa.types.is_date(cells.type))
        return self._mostly(header, DATED) and self._mostly(header, "[^:T]*")

    def _in_calendar_order(self, headers: list[str]) -> tuple[str, ...]:
        parts = [header for keys in names.TIME_PARTS for header in self.keyed(keys)]
        if self._options.time_format is None and set(headers) <= set(parts):
            return tuple(sorted(headers, key=parts.index))
        return tuple(headers)


@dataclass
class Binding:
    sources: dict[Column, tuple[str, ...]]
    # The file's columns that fill nothing, and the table's that nothing fills.
    extra: list[str]
    missing: list[Column]
    # The time's columns, if neither their name nor an option chose them.
    guessed: tuple[str, ...]

    def check(self, file: str, adding: bool = False) -> list[str]:
        """Notes on the columns left over. Left over on both sides, one is likely misnamed."""
        extra = [header for header in self.extra if not names.is_unnamed(header)]
        missing = listed(column.name for column in self.missing)
        if extra and missing and not adding:
            raise DataError(
                f"{file}: the table has no column for {listed(extra)}, and the file has none for"
                f" {missing}; pair them with --rename FILE_COLUMN=TABLE_COLUMN, or use --drop"
                " or --add-columns"
            )
        notes = {
            "the time is taken from": listed(self.guessed),
            "not loaded, as the table has no such column:": listed(extra),
            "NULL, as the file has no such column:": missing,
        }
        return [f"{note} {columns}" for note, columns in notes.items() if columns]


def bind(headers: Headers, schema: Schema, options: Options) -> Binding:
    matched = _by_name(headers, schema)
    sources: dict[Column, tuple[str, ...]] = {c: (header,) for c, header in matched.items()}

    if options.device_column is not None:
        sources[schema.device] = (headers.one(options.device_column, "--device-column"),)
    elif options.names_device:
        sources[schema.device] = ()
    elif schema.device not in sources:
        raise DataError(
            f"{headers.file}: no column gives the device ({quoted(schema.device.name)} in the"
            f" table) among {listed(headers.names)}; {DEVICE_HINT}"
        )
    sources[schema.time] = headers.time(matched.get(schema.time), matched.values())
    if not sources[schema.time]:
        raise DataError(
            f"{headers.file}: no column gives the time ({quoted(schema.time.name)} in the table)"
            f" among {listed(headers.names)}; {TIME_HINT}"
        )

    used = {header for found in sources.values() for header in found} | set(matched.values())
    extra = [header for header in headers.names if header not in used]
    missing = [column for column in schema.columns if column not in sources]
    chosen = options.time or sources[schema.time] == (matched.get(schema.time),)
    return Binding(sources, extra, missing, () if chosen else sources[schema.time])


def _by_name(headers: Headers, schema: Schema) -> dict[Column, str]:
    """Closer matches go first, so that "PM2.5" and "PM25" can both find their column."""
    matched: dict[Column, str] = {}
    free = dict(headers.names)
    for form in (str, names.sql_name, names.key):
        spelled: dict[str, list[str]] = {}
        for header, name in free.items():
            spelled.setdefault(form(name), []).append(header)
        for column in schema.columns:
            if column in matched or not (found := spelled.pop(form(column.name), None)):
                continue
            if len(found) > 1:
                raise DataError(
                    f"{headers.file}: {listed(found)} all match the column {quoted(column.name)};"
                    " use --rename or --drop"
                )
            matched[column] = found[0]
            del free[found[0]]
    return matched
