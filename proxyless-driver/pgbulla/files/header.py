"""Finds a CSV file's delimiter and header among its first lines."""

import csv
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

from pgbulla.errors import DataError
from pgbulla.files.names import TIME_NAMES, distinct_names, key
from pgbulla.files.options import Options

_DELIMITERS = ",;\t|"
_DATE = r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}\b.*|.*\d:\d\d(:\d\d.*)|\d\d?[- ][a-z]{3,9}[- ]\d\d.*"
_IS_DATE = re.compile(_DATE, re.I | re.S).fullmatch
_IS_VALUE = re.compile(rf"[-+]?[\d.,]*\d(e[-+]?\d+)?|\d{{4}}-\d.*|{_DATE}", re.I | re.S).fullmatch


@dataclass(frozen=True)
class _Row:
    first: int
    last: int
    cells: list[str]

    @property
    def wordy(self) -> bool:
        return not any(map(_IS_VALUE, self.cells))


@dataclass
class Layout:
    delimiter: str
    names: list[str]
    # The number of lines before the data.
    preamble: int
    # Whether the file puts spaces after its delimiters.
    padded: bool
    notes: list[str] = field(default_factory=list)


def find_layout(name: str, lines: list[str], skipped: int, options: Options) -> Layout:
    """`lines` is a sample that starts after the file's first `skipped` lines."""
    delimiters = options.delimiter or _DELIMITERS
    if lines and (hint := re.fullmatch(r'"?sep=([!#-~\t])"?\s*', lines[0])):
        delimiters, lines, skipped = options.delimiter or hint[1], lines[1:], skipped + 1
    sample = "".join(lines)
    delimiters = "".join(filter(sample.__contains__, delimiters)) or delimiters[0]
    splits = {delimiter: _split(lines, delimiter) for delimiter in delimiters}
    delimiter = max(splits, key=lambda delimiter: _plausibility(splits[delimiter]))
    rows = splits[delimiter]
    if not rows:
        raise DataError(f"{name}: the file is empty" + (" after --skip" if options.skip else ""))

    at = 0 if options.skip is not None else _header_index(rows)
    header, body = rows[at], rows[at + 1 :]
    if any(map(_IS_DATE, header.cells)):
        raise DataError(
            f"{name}, line {skipped + header.first}: expected the column names, found data;"
            " add a header line, or say with --skip how many lines come before it"
        )
    layout = Layout(
        delimiter,
        distinct_names(_fit(header.cells, body)),
        skipped + header.last,
        padded=delimiter != " " and f"{delimiter} " in _unquoted(lines[header.first - 1]),
    )
    if at:
        layout.notes.append(f"the header is on line {skipped + header.first}")
    for row in _unit_rows(header, body):
        layout.notes.append(f"skipped line {skipped + row.first}, which holds units or labels")
        layout.preamble = skipped + row.last
    return layout


def _unquoted(line: str) -> str:
    return re.sub(r'"[^"]*"', '""', line)


def _split(lines: list[str], delimiter: str) -> list[_Row]:
    """The rows that are not blank."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " ")
    rows, first = [], 1
    with suppress(csv.Error):  # A cell too long for this reader only ends the sample.
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                rows.append(_Row(first, reader.line_num, stripped))
            first = reader.line_num + 1
    return rows


def _usual_width(rows: list[_Row]) -> int:
    widths = Counter(len(row.cells) for row in rows[len(rows) // 2 :])
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _plausibility(rows: list[_Row]) -> tuple[bool, int]:
    """Decimal commas split the data evenly too, but they do not split the header."""
    if not rows:
        return False, 0
    width = len(rows[_header_index(rows)].cells)
    return width > 1 and abs(width - _usual_width(rows)) <= 1, width


def _header_index(rows: list[_Row]) -> int:
    """The row of words that names the most columns. Titles and group labels name fewer."""
    width = _usual_width(rows)

    def merit(index: int) -> tuple[int, bool, int]:
        names = {key(cell) or cell for cell in rows[index].cells if cell}
        return min(len(names), width), not names.isdisjoint(TIME_NAMES), -index

    candidates, dated = [], 0
    for index, row in enumerate(rows):
        if row.wordy and len(row.cells) >= width - 1:
            candidates.append(index)
        # Never look past what is clearly data: the lines before the header are not loaded.
        full = len(row.cells) >= width and 2 * sum(map(bool, row.cells)) > width
        dated += full and not row.wordy and (width > 3 or bool(_IS_VALUE(row.cells[0])))
        if dated > 1:
            break
    # A header such as "time,400,410" is not all words.
    wide = (index for index, row in enumerate(rows) if len(row.cells) >= max(2, width - 1))
    best = max(candidates, key=merit, default=None)
    return best if best is not None and merit(best)[0] > 1 else next(wide, 0)


def _fit(names: list[str], body: list[_Row]) -> list[str]:
    """Allows for a trailing delimiter on one side only, and for R's unnamed row names."""
    width = _usual_width(body)
    rows = [row.cells for row in body if len(row.cells) == width]
    if 2 * len(rows) <= len(body):
        return names
    if width < len(names) and not any(names[width:]):
        return names[:width]
    if width > len(names) and not any(any(cells[len(names) :]) for cells in rows):
        return names + [""] * (width - len(names))
    if width == len(names) + 1 and len(rows) > 1:
        labels = [cells[0] for cells in rows]
        if all(label.isdecimal() and len(label) < 9 for label in labels) and (
            len(set(labels)) == len(labels)
        ):
            return ["", *names]
    return names


def _unit_rows(header: _Row, body: list[_Row]) -> list[_Row]:
    """Up to two rows straight below the header that hold words where the data has numbers."""
    count = next((index for index, row in enumerate(body) if not row.wordy), 0)
    if count > 2 or any(row.last > header.last + 2 for row in body[:count]):
        return []
    timed = [at for at, cell in enumerate(body[count].cells) if _IS_DATE(cell)] if count else []
    # A row whose time has a digit in it is data, however odd.
    if any(
        re.search(r"\d", "".join(row.cells[at : at + 1])) for row in body[:count] for at in timed
    ):
        return []
    return body[:count] if timed else []
