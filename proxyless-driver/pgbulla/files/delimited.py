"""CSV and its relatives, as chunks of text cells that know their line numbers."""

import re
from collections.abc import Iterator
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from pgbulla.errors import DataError
from pgbulla.files.chunk import (
    MAX_ROW_BYTES,
    SAMPLE_BYTES,
    Chunk,
    Integers,
    Mask,
    Problem,
    mask,
    whole,
)
from pgbulla.files.header import find_layout
from pgbulla.files.inputs import Input
from pgbulla.files.options import Options
from pgbulla.files.values import unquoted_nulls

_SAMPLE_LINES = 200
_LINE_END = r"\r\n|\r|\n"
# A row put after each block. If it does not come back as a row, the block ends inside quotes.
_SENTINEL = "\0end"


class Delimited:
    unit = "line"
    sparse = False

    def __init__(self, file: Input, options: Options) -> None:
        self._file = file
        self._nulls = unquoted_nulls(options)
        skip = options.skip or 0
        sample: list[bytes] = []
        for block, _ in self._blocks(SAMPLE_BYTES, skip):
            sample += block.splitlines(keepends=True)[:_SAMPLE_LINES]
            if len(sample) >= _SAMPLE_LINES or sum(map(len, sample)) > 16 * SAMPLE_BYTES:
                break
        lines = [file.decode(line, number) for number, line in enumerate(sample, skip + 1)]
        self._layout = find_layout(file.name, lines, skip, options)
        self.delimiter: str | None = self._layout.delimiter
        self.notes = self._layout.notes

    def _blocks(self, size: int, skip: int) -> Iterator[tuple[bytes, int]]:
        for block, position in self._file.blocks(size):
            start = 0
            for end in re.finditer(_LINE_END.encode(), block) if skip else ():
                start, skip = end.end(), skip - 1
                if not skip:
                    break
            if start < len(block):
                yield block[start:], position

    def chunks(self, size: int) -> Iterator[Chunk]:
        line, held, tried = self._layout.preamble + 1, b"", 0
        for block, position in self._blocks(size, self._layout.preamble):
            held += block
            if len(held) < 2 * tried:
                continue
            chunk, line, rest = self._parse(held, line)
            chunk.position = position
            yield chunk
            held, tried = rest, len(rest)
            if tried > MAX_ROW_BYTES:
                break
        else:
            chunk, line, held = self._parse(held, line)
            chunk.position = self._file.size
            yield chunk
        if held:
            raise DataError(f"{self._file.name}, line {line}: a quote opens and is never closed")

    def _parse(self, block: bytes, line: int) -> tuple[Chunk, int, bytes]:
        """The block's complete rows, the next line's number, and a last row left inside quotes."""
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
        if regular[-1]:
            columns = [column[:-1] for column in columns]
        numbers = starts[:-1][regular[:-1]]
        if (blank := _blank(columns)).any():
            columns, numbers = [column.filter(~blank) for column in columns], numbers[~blank]
        problems = [
            Problem(int(starts[row.number - 1]), None, self._misfit(row.actual_columns))
            for row in ragged
            if row.number < count and row.text.strip(f'{self.delimiter}" \t\x1a')
        ]
        cells = dict(zip(self._layout.names, columns, strict=True))
        return Chunk(cells, numbers, problems, original), int(starts[-1]), rest

    def _cells(self, block: bytes) -> tuple[list[pa.Array], list[csv.InvalidRow]]:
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
                null_values=self._nulls,
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )
        return [whole(column) for column in table.columns], ragged

    def _misfit(self, fields: int) -> str:
        expected = len(self._layout.names)
        reason = f"the row has {fields} field{'s' * (fields != 1)} and the header has {expected}"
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


def _blank(columns: list[pa.Array]) -> Mask:
    blank = np.ones(len(columns[0]), bool)
    for column in columns:
        blank &= ~mask(pc.binary_length(pc.ascii_trim_whitespace(column)).cast(pa.bool_()))
        if not blank.any():
            break
    return blank
