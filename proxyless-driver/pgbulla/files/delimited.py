"""CSV and its relatives, as chunks of text cells that know their line numbers."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from pgbulla.errors import DataError
from pgbulla.files.asides import Asides
from pgbulla.files.chunk import (
    MAX_FIELDS,
    MAX_ROW_BYTES,
    SAMPLE_BYTES,
    Chunk,
    Integers,
    Mask,
    Problem,
    mask,
    present,
    whole,
)
from pgbulla.files.inputs import Input
from pgbulla.files.layout import find_layout, split
from pgbulla.files.options import Options
from pgbulla.files.values import TEXT_NULLS

_SAMPLE_LINES = 200
_MAX_SAMPLE_BYTES = 1 << 20
_LINE_END = r"\r\n|\r|\n"
# A row put after each block. If it does not come back as a row, the block ends inside quotes.
_SENTINEL = "\0end"


class Delimited:
    unit = "line"
    sparse = False

    def __init__(self, file: Input, options: Options) -> None:
        self._file = file
        self._markers = () if "" in options.null else TEXT_NULLS
        skip = options.skip or 0
        sample = b""
        for block, _ in self._blocks(SAMPLE_BYTES, skip):
            sample += block
            if len(sample) > _MAX_SAMPLE_BYTES or len(sample.splitlines()) >= _SAMPLE_LINES:
                break
        whole_lines = sample[:_MAX_SAMPLE_BYTES].splitlines(keepends=True)[:_SAMPLE_LINES]
        # Where the cut leaves part of a line, that is kept only to see if it is too wide.
        part = "" if len(sample) <= _MAX_SAMPLE_BYTES else whole_lines.pop().decode(errors="ignore")
        lines = [file.decode(line, number) for number, line in enumerate(whole_lines, skip + 1)]
        self._layout = find_layout(file.name, [*lines, part], skip, options)
        if self._layout.preamble > skip + len(lines):
            raise DataError(f"{file.name}: the header does not end within the first megabyte")
        self.delimiter: str | None = self._layout.delimiter
        self.notes = dict.fromkeys(self._layout.notes)
        self._asides = Asides(self._layout, self.notes)

    def _blocks(self, size: int, skip: int) -> Iterator[tuple[bytes, int]]:
        for block, position in self._file.blocks(size):
            start = 0
            for end in re.finditer(_LINE_END.encode(), block) if skip else ():
                start, skip = end.end(), skip - 1
                if not skip:
                    break
            if start < len(block):
                yield block[start:], position

    def _data(self, size: int) -> Iterator[tuple[bytes, int]]:
        """A blank or short line grows to the header's width, so a block may not have too many."""
        most = max(1000, 2 * size // len(self._layout.names))
        for block, position in self._asides.blanked(
            self._blocks(size, self._layout.preamble), size
        ):
            if len(self._layout.names) < 32 or max(map(block.count, (b"\n", b"\r"))) <= most:
                yield block, position
                continue
            lines = block.splitlines(keepends=True)
            for start in range(0, len(lines), most):
                yield b"".join(lines[start : start + most]), position

    def chunks(self, size: int) -> Iterator[Chunk]:
        line, held, tried = self._layout.preamble + 1, b"", 0
        count = first = 0
        for block, position in chain(self._data(size), [(None, self._file.size)]):
            held += block or b""
            # A file with no rows still gives one chunk, which has its columns.
            done = not held and (block is not None or line > self._layout.preamble + 1)
            if done or (block is not None and len(held) < 2 * tried):
                continue
            chunk, line, held, short = self._parse(held, line)
            count, first = count + len(short), first or min(short, default=0)
            if count == 1 and short == [line - 1] and self._file.ends_in_a_line:
                self._refuse_cut_off(chunk)
                count = 0
            chunk.position = position
            yield chunk
            if (tried := len(held)) > MAX_ROW_BYTES:
                break
        if held:
            raise DataError(f"{self._file.name}, line {line}: a quote opens and is never closed")
        if count:
            note = (
                f"{count:,} {'row is' if count == 1 else 'rows are'} short, first on line {first};"
                " the missing fields at the end are NULL"
            )
            self.notes[note] = None

    def _refuse_cut_off(self, chunk: Chunk) -> None:
        """The only short row is the last, and has no line end: its last value may be cut too."""
        line, chunk.lines = int(chunk.lines[-1]), chunk.lines[:-1]
        chunk.columns.update({name: cells[:-1] for name, cells in chunk.columns.items()})
        [row] = split(chunk.original(line).splitlines(True), self._layout.delimiter)
        reason = f"{self._misfit(len(row.cells))}, and the file ends there, as if cut off"
        chunk.problems.append(Problem(line, None, reason))

    def _parse(self, block: bytes, line: int) -> tuple[Chunk, int, bytes, list[int]]:
        """The block's complete rows, the next line's number, a last row left inside quotes, and
        the lines of the rows that were short."""
        if not block.isascii():
            self._file.decode(block, line)
        columns, ragged = self._cells(block)
        count = len(columns[0]) + len(ragged)
        regular = np.ones(count, bool)
        regular[[row.number - 1 for row in ragged]] = False
        heights = np.ones(count, np.int64)
        if b'"' in block:
            heights[regular] += _line_ends(columns)
            for row in ragged:
                heights[row.number - 1] += len(re.findall(_LINE_END, row.text))
        starts = line + np.cumsum(heights) - heights
        lines = cache(lambda: block.splitlines(keepends=True))

        def original(number: int) -> str:
            height = heights[np.searchsorted(starts, number)]
            return b"".join(lines()[number - line : number - line + height]).decode().rstrip("\r\n")

        closed = regular[-1] and heights[-1] == 1 and columns[0][-1].as_py() == _SENTINEL
        rest = b"" if closed else b"".join(lines()[starts[-1] - line :])
        numbers = starts[:-1][regular[:-1]]
        problems, mended, short = [], {}, []
        unused = columns[-1].null_count == len(columns[-1]) > 1
        for row in ragged:
            if row.number < count and row.text.strip(f'{self.delimiter}" \t\x1a'):
                number = int(starts[row.number - 1])
                if (text := self._mended(row, unused)) is None:
                    problems.append(Problem(number, None, self._misfit(row.actual_columns)))
                    continue
                mended[number] = text
                short += [number] * (row.actual_columns < row.expected_columns)
        patch = "".join(mended.values()).encode()
        order = np.argsort(np.concatenate([numbers, list(mended)])) if mended else None

        def arranged(columns: list[pa.Array], nulls: Sequence[str] = ()) -> list[pa.Array]:
            columns = [column[: count - 1 - np.sum(~regular[:-1])] for column in columns]
            if order is None:
                return columns
            pairs = zip(columns, self._cells(patch, nulls)[0], strict=True)
            return [pa.concat_arrays([column, more[:-1]]).take(order) for column, more in pairs]

        columns = arranged(columns)
        if order is not None:
            numbers = np.concatenate([numbers, list(mended)])[order]
        if not (kept := ~_blank(columns, self._markers)).all():
            columns, numbers = [column.filter(kept) for column in columns], numbers[kept]
        cells = dict(zip(self._layout.names, columns, strict=True))
        with_nulls = cache(lambda: arranged(self._cells(block, TEXT_NULLS)[0], TEXT_NULLS))

        def markers(name: str) -> Mask:
            found = mask(pc.is_in(cells[name], pa.array(self._markers, pa.string())))
            words = pc.unique(cells[name].filter(found)).to_pylist()
            # Only the parser knows which of them had quotes.
            if any(f'"{word}"'.encode() in block for word in words):
                found &= ~present(with_nulls()[self._layout.names.index(name)])[kept][: len(found)]
            return found

        chunk = Chunk(cells, numbers, problems, original, markers=markers)
        chunk.strings = lambda name: cells[name] if name in self._layout.quoted else None
        return chunk, int(starts[-1]), rest, short

    def _mended(self, row: csv.InvalidRow, last_is_unused: bool) -> str | None:
        """The row with the header's number of fields, if that drops only empty ones."""
        delimiter, extra = self._layout.delimiter, row.actual_columns - row.expected_columns
        if extra < 0:
            damaged = self._asides.ends_early(row.text, row.actual_columns)
            return None if damaged else f"{row.text}{delimiter * -extra}\n"
        if row.actual_columns > MAX_FIELDS:
            return None
        text, *dropped = row.text.rsplit(delimiter, extra)
        if any(field.strip() not in ("", '""') for field in dropped):
            return None
        # A value where other rows have none was more likely pushed there by a stray delimiter.
        return None if last_is_unused and not text.endswith(delimiter) else f"{text}\n"

    def _cells(
        self, block: bytes, nulls: Sequence[str] = ()
    ) -> tuple[list[pa.Array], list[csv.InvalidRow]]:
        names, delimiter = self._layout.names, self._layout.delimiter
        if self._layout.padded:
            block = _unpad(block, delimiter)
        block += f"{_SENTINEL}{delimiter * (len(names) - 1)}\n".encode()
        ragged = []

        def set_aside(row: csv.InvalidRow) -> str:
            ragged.append(row)
            return "skip"

        table = csv.read_csv(
            pa.BufferReader(block),
            csv.ReadOptions(use_threads=False, block_size=len(block) + 1, column_names=names),
            csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, pa.string()),
                null_values=["", *nulls],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )
        return [whole(column) for column in table.columns], ragged

    def _misfit(self, fields: int) -> str:
        expected = len(self._layout.names)
        named = "the header has" if self._layout.heading else "--columns names"
        reason = f"the row has {fields} field{'s' * (fields != 1)} and {named} {expected}"
        if fields < expected:
            return reason
        return f"{reason}; put quotes around values that hold the delimiter, or see --delimiter"


def _unpad(block: bytes, delimiter: str) -> bytes:
    end = rf"\x{ord(delimiter):02x}\r\n"
    field = rf' *("(?:[^"]|"")*"|[^"{end} ][^{end}]*?|) *([{end}])'
    text = pa.array([block], pa.large_binary())
    result: bytes = pc.replace_substring_regex(text, field, r"\1\2")[0].as_py()
    return result


def _line_ends(columns: list[pa.Array]) -> Integers:
    """How many line ends each row has inside its cells."""
    counts = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        data = column.buffers()[2].to_pybytes() if len(column) else b""
        if b"\n" in data or b"\r" in data:
            counts += pc.count_substring_regex(column, _LINE_END).fill_null(0).to_numpy()
    return counts


def _blank(columns: list[pa.Array], markers: Sequence[str]) -> Mask:
    blank, nothing = np.ones(len(columns[0]), bool), pa.array(["", None, *markers])
    for column in columns:
        blank &= mask(pc.is_in(pc.ascii_trim_whitespace(column), nothing))
        if not blank.any():
            break
    return blank
