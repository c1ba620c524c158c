"""JSON Lines as chunks of text cells. Numbers keep their digits; nested keys join with a dot."""

import json
from collections.abc import Callable, Iterator
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa

from pgbulla.files.chunk import MAX_FIELDS, Chunk, Mask, Problem, too_wide
from pgbulla.files.inputs import Input
from pgbulla.files.literals import Nested, spelled
from pgbulla.files.options import Options
from pgbulla.model.literals import Digits

# Numbers become bytes, which keeps their digits and tells them from strings.
_EXACT = json.JSONDecoder(
    parse_float=str.encode, parse_int=str.encode, parse_constant=str.encode
).decode
_WITH_DIGITS = json.JSONDecoder(
    parse_float=Digits.of, parse_int=Digits.of, parse_constant=Digits.of
).decode


class JsonLines:
    unit = "line"
    sparse = True

    def __init__(self, file: Input, options: Options, nested: Nested) -> None:
        self._file, self._nested = file, nested
        self._skip = options.skip or 0
        self.delimiter: str | None = None
        self.notes: dict[str, None] = {}

    def chunks(self, size: int) -> Iterator[Chunk]:
        first = 1
        names: dict[str, None] = {}
        # Parsed JSON takes several times the memory of parsed CSV.
        for block, position in self._file.blocks(size // 4):
            self._file.decode(block, first)
            lines = block.splitlines()
            filled = np.fromiter(map(bool, map(bytes.strip, lines)), bool, len(lines))
            filled[: max(0, self._skip + 1 - first)] = False
            chunk = self._parse(lines, filled, first)
            names |= dict.fromkeys(chunk.columns)
            self._check_keys(len(names))
            absent = pa.nulls(len(chunk.lines), pa.string())
            chunk.columns = {name: chunk.columns.get(name, absent) for name in names}
            chunk.position = position
            first += len(lines)
            yield chunk

    def _check_keys(self, count: int) -> None:
        if count > MAX_FIELDS:
            raise too_wide(self._file.name)

    def _parse(self, lines: list[bytes], filled: Mask, first: int) -> Chunk:
        chunk = Chunk({}, first + np.flatnonzero(filled))
        chunk.original = lambda line: lines[line - first].decode()
        try:
            rows = self._decode(f"[{b','.join(compress(lines, filled.tolist())).decode()}]")
            if len(rows) == len(chunk.lines) and set(map(type, rows)) == {dict}:
                self._check_keys(len(set().union(*rows)))
                return self._filled(chunk, rows)
        except (ValueError, TypeError, RecursionError, pa.ArrowNotImplementedError):
            pass

        # Something here is irregular, so take the lines one by one.
        good = {}
        for line in chunk.lines.tolist():
            try:
                good[line] = _cells(chunk.original(line), self._decode)
            except (ValueError, RecursionError) as error:
                reason = getattr(error, "msg", error)
                chunk.problems.append(
                    Problem(line, None, f"expected one JSON object on each line: {reason}")
                )
        self._check_keys(len(set().union(*good.values())))
        chunk.lines = np.array(list(good), np.int64)
        return self._filled(chunk, list(good.values())) if good else chunk

    def _decode(self, text: str) -> Any:
        """One object or a list of them, with the members that are for literals as their text."""
        if not self._nested:
            return _EXACT(text)
        found = _WITH_DIGITS(text)
        rows = [row for row in (found if isinstance(found, list) else [found]) if type(row) is dict]
        for name in set().union(*rows):
            if kind := self._nested.type_of(name):
                for row in rows:
                    row[name] = spelled(row.get(name), kind)
        return found

    def _filled(self, chunk: Chunk, rows: list[dict[str, Any]]) -> Chunk:
        self._check_keys(_count_leaves(rows[0]))
        leaves = {".".join(path): (path, values) for path, values in _leaves(pa.array(rows), ())}
        chunk.columns = {name: values.cast(pa.string()) for name, (_, values) in leaves.items()}

        def strings(name: str) -> pa.Array | None:
            path, values = leaves.get(name, ((), pa.nulls(0)))
            if values.type != pa.binary():
                return values if values.type == pa.string() else None
            cells: list[Any] = rows
            for key in path:
                cells = [cell.get(key) for cell in cells if cell]
            return (
                pa.array([c for c in cells if type(c) is str]) if str in map(type, cells) else None
            )

        chunk.strings = strings
        return chunk


def _count_leaves(value: Any) -> int:
    return sum(map(_count_leaves, value.values())) if isinstance(value, dict) else 1


def _leaves(
    objects: pa.StructArray, path: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], pa.Array]]:
    for field, values in zip(objects.type, objects.flatten(), strict=True):
        if pa.types.is_struct(field.type):
            yield from _leaves(values, (*path, field.name))
        else:
            yield (*path, field.name), values


def _cells(line: str, decode: Callable[[str], Any]) -> dict[str, str | bytes | None]:
    if line.lstrip().startswith("["):
        raise ValueError("this is an array, which jq -c '.[]' unpacks")
    row = decode(line)
    if not isinstance(row, dict):
        raise ValueError("this is a bare value")
    cells = dict(_flatten(row, json.loads(line), ""))
    # JSON can spell half a surrogate pair, which is no character.
    "".join((*cells, *(cell for cell in cells.values() if isinstance(cell, str)))).encode()
    return cells


def _flatten(
    row: dict[str, Any], typed: dict[str, Any], prefix: str
) -> Iterator[tuple[str, str | bytes | None]]:
    for name, value in row.items():
        if isinstance(value, dict):
            yield from _flatten(value, typed[name], f"{prefix}{name}.")
        elif value is None or isinstance(value, str | bytes):
            yield prefix + name, value
        else:
            yield prefix + name, json.dumps(typed[name], ensure_ascii=False).encode()
