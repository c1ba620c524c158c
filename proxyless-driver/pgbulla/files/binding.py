"""Which of a file's columns fills which column of the table."""

from dataclasses import dataclass

from pgbulla.errors import DataError
from pgbulla.files import names
from pgbulla.files.chunk import listed, quoted
from pgbulla.files.device_column import DEVICE_HINT
from pgbulla.files.headers import Headers
from pgbulla.files.options import Options
from pgbulla.files.time_columns import TIME_HINT, time_columns
from pgbulla.model.schema import Column, Schema


@dataclass
class Binding:
    sources: dict[Column, tuple[str, ...]]
    # The file's columns that fill nothing, and the table's that nothing fills.
    extra: list[str]
    missing: list[Column]
    # The time's columns, if neither their name nor an option chose them.
    guessed: tuple[str, ...]
    # Those of the missing that have a default.
    defaulted: list[Column]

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
        left = [column.name for column in self.missing if column not in self.defaulted]
        notes = {
            "the time is taken from": listed(self.guessed),
            "not loaded, as the table has no such column:": listed(extra),
            "NULL, as the file has no such column:": listed(left),
            "the default, as the file has no such column:": listed(c.name for c in self.defaulted),
        }
        return [f"{note} {columns}" for note, columns in notes.items() if columns]


def bind(headers: Headers, schema: Schema, options: Options, time: tuple[str, ...] = ()) -> Binding:
    """`time` has the time's columns, where inferring the table has chosen them already."""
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
    sources[schema.time] = time or time_columns(
        headers, options, matched.get(schema.time), matched.values()
    )
    if not sources[schema.time]:
        raise DataError(
            f"{headers.file}: no column gives the time ({quoted(schema.time.name)} in the table)"
            f" among {listed(headers.names)}; {TIME_HINT}"
        )

    used = {header for found in sources.values() for header in found} | set(matched.values())
    extra = [header for header in headers.names if header not in used]
    missing = [column for column in schema.columns if column not in sources]
    asked = [name for given in options.time for name in headers.split(given)]
    chosen = len(asked) == len(sources[schema.time]) or sources[schema.time] == (
        matched.get(schema.time),
    )
    defaulted = [column for column in missing if column.id in schema.defaults]
    return Binding(sources, extra, missing, () if chosen else sources[schema.time], defaulted)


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
