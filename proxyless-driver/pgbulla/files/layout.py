"""Finds a CSV file's delimiter and header among its first lines."""

import csv
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from pgbulla.errors import DataError
from pgbulla.files.chunk import MAX_FIELDS, too_wide
from pgbulla.files.names import TIME_NAMES, distinct_names, key
from pgbulla.files.options import Options
from pgbulla.files.times import DATED
from pgbulla.files.values import TEXT_NULLS

# Of two that split a file equally well, the first is taken: a comma has other uses.
_DELIMITERS = "\t;|,"
_DATE = (
    r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}\b.*|.*\d:\d\d(:\d\d.*)|\d\d?[- ][a-z]{3,9}[- ]\d\d.*"
    r"|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.? \d\d?,? \d{4}.*"
)
_NUMBER = r"[-+]?[\d.,]*\d(e[-+]?\d+)?"
_IS_DATE = re.compile(_DATE, re.I | re.S).fullmatch
_IS_VALUE = re.compile(rf"{_NUMBER}|\d{{4}}-\d.*|{_DATE}", re.I | re.S).fullmatch
_IS_UNIX = re.compile(r"1\d{9}(\d{3}){0,3}").fullmatch
_LONGEST_VALUE = 80


def is_date(cell: str) -> bool:
    return len(cell) <= _LONGEST_VALUE and bool(_IS_DATE(cell))


def is_value(cell: str) -> bool:
    """Whether a cell is a number or a date, as names and titles are not."""
    return len(cell) <= _LONGEST_VALUE and bool(_IS_VALUE(cell))


@dataclass(frozen=True)
class Row:
    first: int
    last: int
    cells: list[str]

    @cached_property
    def wordy(self) -> bool:
        return not any(map(is_value, self.cells))


@dataclass
class Layout:
    delimiter: str
    names: list[str]
    # The number of lines before the data.
    preamble: int
    # Whether the file puts spaces after its delimiters.
    padded: bool
    # The lines of the header and its units, and the first rows of data.
    heading: list[str]
    body: list[Row]
    # The columns that the file marks as text, by quotes that it does not put around all cells.
    quoted: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)


def find_layout(name: str, lines: list[str], skipped: int, options: Options) -> Layout:
    """`lines` is a sample that starts after the file's first `skipped` lines."""
    delimiters = options.delimiter or _DELIMITERS
    if lines and (hint := re.fullmatch(r'"?sep=([!#-~\t])"?\s*', lines[0])):
        delimiters, lines, skipped = options.delimiter or hint[1], lines[1:], skipped + 1
    sample = "".join(lines)
    delimiters = "".join(filter(sample.__contains__, delimiters)) or delimiters[-1]
    splits = {delimiter: split(lines, delimiter) for delimiter in delimiters}
    delimiter = delimiters[0]
    if len(splits) > 1:
        delimiter = max(splits, key=lambda choice: _plausibility(splits[choice], options))
    rows = splits[delimiter]
    if not rows:
        raise DataError(f"{name}: the file is empty" + (" after --skip" if options.skip else ""))
    if len(rows[-1].cells) > MAX_FIELDS:
        raise too_wide(f"{name}, line {skipped + rows[-1].first}")
    if options.delimiter is None and not _has_header(rows):
        _refuse_aligned(name, lines)

    if options.columns:
        layout = _named(name, rows, delimiter, options)
    else:
        layout = _headed(name, rows, delimiter, lines, skipped, options)
    layout.preamble += skipped
    first = _unquoted((layout.heading or lines[rows[0].first - 1 :])[0])
    layout.padded = delimiter != " " and f"{delimiter} " in first
    layout.quoted = _quoted_columns(layout, lines)
    return layout


def _named(name: str, rows: list[Row], delimiter: str, options: Options) -> Layout:
    names = [part.strip() for given in options.columns for part in given.split(",")]
    if (width := max(len(row.cells) for row in rows)) < len(names):
        raise DataError(f"{name}: --columns names {len(names)} columns, and the rows have {width}")
    if rows[0].wordy and not all(row.wordy for row in rows):
        raise DataError(
            f"{name}: --columns is for files with no header, and this one begins with words;"
            " say with --skip how many lines come before the data"
        )
    return Layout(delimiter, distinct_names(names), rows[0].first - 1, False, [], rows)


def _headed(
    name: str, rows: list[Row], delimiter: str, lines: list[str], skipped: int, options: Options
) -> Layout:
    at = 0 if options.skip is not None else _header_index(rows)
    header, body = rows[at], rows[at + 1 :]
    filled = list(filter(None, header.cells))
    if any(map(_is_time, filled)) or all(map(is_value, filled)):
        raise DataError(
            f"{name}, line {skipped + header.first}: expected the column names, found data;"
            " name the columns with --columns, or say with --skip how many lines come before them"
        )
    units = _unit_rows(header, body)
    last, body = [header, *units][-1].last, body[len(units) :]
    names = distinct_names(_fit(header.cells, body))
    layout = Layout(delimiter, names, last, False, lines[header.first - 1 : last], body)
    if at:
        layout.notes.append(f"the header is on line {skipped + header.first}")
    for row in units:
        layout.notes.append(f"skipped line {skipped + row.first}, which holds units or labels")
    return layout


def _is_time(cell: str) -> bool:
    return is_date(cell) or bool(_IS_UNIX(cell))


def _unquoted(line: str) -> str:
    return re.sub(r'"[^"]*"', '""', line)


def split(lines: list[str], delimiter: str) -> list[Row]:
    """The rows that are not blank, up to the first that is too wide."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " ")
    rows: list[Row] = []
    first = 1
    with suppress(csv.Error):  # A cell too long for this reader only ends the sample.
        for cells in reader:
            if len(cells) > MAX_FIELDS:
                return [*rows, Row(first, first, ["?"] * (MAX_FIELDS + 1))]
            if any(stripped := [cell.strip() for cell in cells]):
                rows.append(Row(first, reader.line_num, stripped))
            first = reader.line_num + 1
    return rows


def _usual_width(rows: list[Row]) -> int:
    """That of the later rows with values. A footer has few of them, and so little say."""
    data = [row for row in rows[-80:] if not row.wordy] or rows
    widths: Counter[int] = Counter()
    for row in data[len(data) // 2 - (len(data) > 1) :][-30:]:
        widths[len(row.cells)] += 1 + 4 * any(map(_is_time, row.cells[:6]))
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _least_names(rows: list[Row]) -> int:
    """A header may lack a name for R's row names, and for the empty fields after the last value."""
    data = (row.cells for row in rows[-30:] if not row.wordy)
    filled = max(
        (at for cells in data for at, cell in enumerate(cells, 1) if cell), default=MAX_FIELDS
    )
    return min(_usual_width(rows) - 1, filled)


def _has_header(rows: list[Row]) -> bool:
    header = rows[_header_index(rows)]
    return header.wordy and len(header.cells) >= max(2, _least_names(rows))


def _plausibility(rows: list[Row], options: Options) -> tuple[bool, int, int]:
    """The right delimiter splits a header, and sets values free. Decimal commas do neither."""
    if not rows:
        return False, 0, 0
    cells = (cell for row in rows[-20:] for cell in row.cells[:50])
    values = sum(is_value(cell) and not re.search(r"[;|\t]|,.*,", cell) for cell in cells)
    return not options.columns and _has_header(rows), values, _usual_width(rows) > 1


def _refuse_aligned(name: str, lines: list[str]) -> None:
    def spaced(line: str) -> bool:
        words = line.split()
        return (
            sum(map(is_value, words)) > 1
            and not re.search(r'[;|\t"]|,(?!\d)|\d,\d+[-/:,]|:\d\d,', line)
            and any(re.fullmatch(_NUMBER, word) for word in words)
            and not re.fullmatch(DATED, line)
        )

    data = [line.strip()[:1000] for line in lines if re.search(r"\d", line[:1000])]
    if 2 * sum(map(spaced, data)) > len(data):
        raise DataError(
            f"{name}: the columns are aligned with spaces, which is not read; save the file with"
            " commas or tabs, or give --delimiter ' ' if exactly one space ends each field"
        )


def _header_index(rows: list[Row]) -> int:
    """The row of words that names the most columns. Titles and group labels name fewer."""
    width, least = _usual_width(rows), _least_names(rows)

    def merit(index: int) -> tuple[int, bool, int]:
        names = {key(cell[:_LONGEST_VALUE]) or cell for cell in rows[index].cells if cell}
        # InfluxDB's annotations are as wide as its header, and name their first column too.
        count = len(names) - bool(re.fullmatch("#(group|datatype|default)", rows[index].cells[0]))
        return min(count, width), not names.isdisjoint(TIME_NAMES), -index

    candidates, dated = [], 0
    for index, row in enumerate(rows):
        if row.wordy and len(row.cells) >= least:
            candidates.append(index)
        # Never look past what is clearly data: the lines before the header are not loaded.
        full = len(row.cells) >= width and 2 * sum(map(bool, row.cells)) > width
        dated += full and not row.wordy and (width > 3 or is_value(row.cells[0]))
        if dated > 1:
            break
    # Words that no values follow are a footer.
    end = next((at for at in reversed(range(len(rows))) if not rows[at].wordy), len(rows))
    best = max((index for index in candidates if index < end), key=merit, default=None)
    # A header such as "time,400,410" is not all words.
    wide = (index for index, row in enumerate(rows) if len(row.cells) >= max(2, width - 1))
    return best if best is not None and merit(best)[0] > 1 else next(wide, 0)


def _fit(names: list[str], body: list[Row]) -> list[str]:
    """Allows for a trailing delimiter on one side only, and for R's unnamed row names."""
    width = _usual_width(body)
    rows = [row.cells for row in body if len(row.cells) == width]
    if 2 * len(rows) <= len(body):
        return names
    if width < len(names) and not any(names[width:]):
        return names[:width]
    if width > len(names) and not any(any(cells[len(names) :]) for cells in rows):
        # Unless all rows end so, the few that do are trimmed as they are read.
        return names + [""] * (width - len(names)) * (len(rows) == len(body))
    if width == len(names) + 1 and len(rows) > 1:
        labels = [cells[0] for cells in rows]
        if all(label.isdecimal() and len(label) < 8 for label in labels) and (
            len(set(labels)) == len(labels)
        ):
            return ["", *names]
    return names


def _unit_rows(header: Row, body: list[Row]) -> list[Row]:
    """Up to two rows straight below the header that hold words where the data has numbers."""
    count = next((index for index, row in enumerate(body) if not row.wordy), 0)
    if count > 2 or any(row.last > header.last + 2 for row in body[:count]):
        return []
    timed = [at for at, cell in enumerate(body[count].cells) if is_date(cell)] if count else []
    # A row whose time has a digit in it is data, however odd.
    if any(
        re.search(r"\d", "".join(row.cells[at : at + 1])) for row in body[:count] for at in timed
    ):
        return []
    return body[:count] if timed else []


def _quoted_columns(layout: Layout, lines: list[str]) -> set[str]:
    """Quotes say nothing where every cell has them, or where the cell needs them."""
    quoted, needed, bare = set[str](), set[str](), set[str]()
    for row in layout.body[:50]:
        spelled = _unquoted("".join(lines[row.first - 1 : row.last])).split(layout.delimiter)
        for name, cell, spelling in zip(layout.names, row.cells, spelled, strict=False):
            if layout.delimiter in cell:
                needed.add(name)
            elif cell and cell not in TEXT_NULLS and not row.wordy:
                (quoted if spelling.lstrip().startswith('"') else bare).add(name)
    return quoted - needed - bare if bare else set()
