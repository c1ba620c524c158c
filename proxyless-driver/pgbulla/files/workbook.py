"""One sheet of an .xlsx workbook, rewritten as CSV so that titles and footers are found alike.

Text cells get quotes, which mark them as text. Numbers and dates get their plain spelling.
"""

import dataclasses
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime, timedelta
from typing import IO, Any

import openpyxl
import pyarrow.compute as pc
from openpyxl.cell.read_only import EMPTY_CELL

from pgbulla.errors import DataError
from pgbulla.files.chunk import MAX_FIELDS, Chunk, listed, too_wide
from pgbulla.files.delimited import Delimited
from pgbulla.files.inputs import Input
from pgbulla.files.options import Options

# Sheets are read as streams. The other parts, such as the table of all strings, are held whole.
_MAX_PART_BYTES = 64 << 20
# XML cannot hold these two, so they can stand for a cell's line ends and keep a row to one line.
_STAND_INS = {"\n": "\v", "\r": "\f"}
_ESCAPED = str.maketrans({**_STAND_INS, '"': '""'})


class Workbook:
    unit = "row"
    sparse = False

    def __init__(self, file: Input, options: Options) -> None:
        file.rewrite(_lines(file, options.sheet))
        self._csv = Delimited(file, dataclasses.replace(options, delimiter=","))
        self.delimiter: str | None = None
        self.notes = self._csv.notes

    def chunks(self, size: int) -> Iterator[Chunk]:
        for chunk in self._csv.chunks(size):
            for name in chunk.columns:
                for end, stand_in in _STAND_INS.items():
                    chunk.columns[name] = pc.replace_substring(chunk.columns[name], stand_in, end)
            yield chunk


def _lines(file: Input, wanted: str | None) -> Iterator[bytes]:
    width, gaps = 0, False
    with file.raw() as raw, _sheet(file.name, raw, wanted, data_only=True) as sheet:
        for number, row in enumerate(sheet.iter_rows(), 1):
            cells = [_spelled(cell) for cell in row]
            gaps = gaps or any(cell.value is None and cell is not EMPTY_CELL for cell in row)
            while cells and not cells[-1]:
                cells.pop()
            if (width := max(width, len(cells))) > MAX_FIELDS:
                raise too_wide(f"{file.name}, row {number}")
            yield (",".join(cells) + "," * (width - max(1, len(cells))) + "\n").encode()
        if gaps:
            _refuse_unsaved(file, sheet, wanted)


def _refuse_unsaved(file: Input, values: Any, wanted: str | None) -> None:
    """A program that writes a formula may leave out its value, which then looks like none."""
    with file.raw() as raw, _sheet(file.name, raw, wanted, data_only=False) as formulas:
        for rows in zip(formulas.iter_rows(), values.iter_rows(), strict=True):
            for formula, cell in zip(*rows, strict=True):
                if formula.data_type == "f" and cell.value is None and cell.data_type == "n":
                    raise DataError(
                        f"{file.name}: the formula in {formula.coordinate} has no saved value;"
                        " open the workbook in a spreadsheet program and save it"
                    )


@contextmanager
def _sheet(name: str, raw: IO[bytes], wanted: str | None, data_only: bool) -> Iterator[Any]:
    try:
        for part in zipfile.ZipFile(raw).infolist():
            if part.file_size > _MAX_PART_BYTES and "/worksheets/" not in part.filename:
                raise DataError(
                    f"{name}: a part is over {_MAX_PART_BYTES >> 20} MB; save it as CSV"
                )
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(raw, read_only=True, data_only=data_only)
            with closing(book):
                yield _choose(name, book.worksheets, wanted)
    except DataError:
        raise
    except Exception as error:  # openpyxl has no error class of its own for a damaged file.
        raise DataError(
            f"{name}: cannot be read as an .xlsx workbook ({error});"
            " unpack a zip archive, and for another kind of workbook save it as CSV"
        ) from error


def _choose(name: str, sheets: list[Any], wanted: str | None) -> Any:
    for sheet in sheets:
        sheet.reset_dimensions()  # Some programs declare too few rows.
    if wanted is not None:
        found = [sheet for sheet in sheets if sheet.title.casefold() == wanted.casefold()]
    else:
        shown = (sheet for sheet in sheets if sheet.sheet_state == "visible")
        found = [sheet for sheet in shown if any(map(any, sheet.values))] or sheets[:1]
    if len(found) != 1:
        titles = listed(sheet.title for sheet in found or sheets)
        raise DataError(f"{name}: say with --sheet which of the sheets {titles} to load")
    return found[0]


def _spelled(cell: Any) -> str:
    value = cell.value
    if value is None or value == "":
        return ""
    if isinstance(value, str) and cell.data_type != "e":
        return f'"{value.translate(_ESCAPED)}"'
    if isinstance(value, datetime) and "h" not in cell.number_format.lower():
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, timedelta):
        hours, rest = divmod(value, timedelta(hours=1))
        return f"{hours:02}{str(rest)[1:]}"
    return str(value)
