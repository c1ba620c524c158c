"""Printing an answer. The private PostgreSQL formats every value."""

import argparse
import json
import shutil
import sys
import unicodedata
from collections.abc import Callable, Container, Generator, Iterable
from io import BytesIO
from itertools import islice
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Any, BinaryIO

import psycopg

from pgbulla.cli import say
from pgbulla.cli.usage import UsageError
from pgbulla.dbapi.result import Result
from pgbulla.text import printable
from pgbulla.verify.proofs import Basis
from pgbulla.verify.verdict import Verdict, counted

_LINES = 256
_SPOOLED = 16 << 20
_NUMBERS = ("int2", "int4", "int8", "float4", "float8", "numeric")


def add_output_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", choices=["table", "csv", "json", "parquet"], default="table")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="default: stdout")
    parser.add_argument(
        "--verdict-json",
        nargs="?",
        const="-",
        metavar="FILE",
        help="write the verdict as JSON, to stderr or to FILE",
    )


class Printer:
    """While `streaming`, later answers continue the first: one header, and JSON as JSON Lines."""

    def __init__(self, args: argparse.Namespace, streaming: bool = False) -> None:
        self._args, self._streaming, self._first = args, streaming, True
        self._file: BinaryIO | None = None if args.output else sys.stdout.buffer
        if args.format == "parquet" and (streaming or (not args.output and sys.stdout.isatty())):
            raise UsageError("parquet needs --output FILE or a pipe, and cannot be followed")

    @property
    def _out(self) -> BinaryIO:
        """Opened late, so that a failed query leaves an existing file alone."""
        self._file = self._file or self._args.output.open("wb")
        return self._file

    def render(
        self, connection: psycopg.Connection[Any], query: str
    ) -> Generator[bytes, None, None]:
        """Runs a query, and gives its answer in pieces. Only CSV comes as the rows are read."""
        header = self._first or not self._streaming
        with connection.cursor() as cursor:
            if self._args.format == "csv":
                options = f"FORMAT csv, HEADER {header}"
                with cursor.copy(f"COPY ({query}\n) TO STDOUT ({options})".encode()) as copy:
                    rows = iter(copy)
                    while lines := b"".join(islice(rows, _LINES)):
                        yield lines
            elif self._args.format == "json":
                cursor.execute(f"SELECT to_json(answer.*)::text FROM ({query}\n) answer".encode())
                yield self._json([text for (text,) in cursor.fetchall()])
            elif self._args.format == "parquet":
                yield parquet(Result(cursor.execute(query.encode())))
            else:
                yield self._table(cursor.execute(query.encode()), header)

    def write(self, answer: Iterable[bytes]) -> None:
        """An existing file is replaced only once the whole answer has come."""
        if not self._file and self._args.output.is_file():
            with SpooledTemporaryFile(_SPOOLED, dir=self._args.output.parent) as spool:
                for piece in answer:
                    spool.write(piece)
                spool.seek(0)
                shutil.copyfileobj(spool, self._out)
        else:
            for piece in answer:
                self._out.write(piece)
        self._out.flush()
        self._first = False

    def verdict(self, verdict: Verdict) -> None:
        self._conclude([f"verdict: {verdict}"], verdict.as_json)

    def proof(self, verdict: Verdict, basis: Basis, unrepeatable: list[str]) -> None:
        """The verdict on a saved proof, with all that its holder could have chosen."""
        details = [f"warning: {name}() may give another result each time" for name in unrepeatable]
        details += basis.details()
        self._conclude(
            [f"verdict: {verdict}; {basis}", *(f"  {printable(line)}" for line in details)],
            lambda: verdict.as_json() | {"proof": basis.as_json() | {"unrepeatable": unrepeatable}},
        )

    def _conclude(self, lines: list[str], fields: Callable[[], dict[str, Any]]) -> None:
        place = self._args.verdict_json
        say(*([json.dumps(fields())] if place == "-" else lines))
        if place not in (None, "-"):
            Path(place).write_text(json.dumps(fields()) + "\n")

    def _json(self, rows: list[str]) -> bytes:
        if self._streaming:
            return "".join(f"{row}\n" for row in rows).encode()
        return ("[" + ",\n ".join(rows) + "]\n").encode()

    def _table(self, cursor: psycopg.Cursor[Any], header: bool) -> bytes:
        result, columns = cursor.pgresult, cursor.description or []
        assert result
        rows = [
            [(result.get_value(row, at) or b"").decode() for at in range(len(columns))]
            for row in range(result.ntuples)
        ]
        numbers = {cursor.adapters.types[name].oid for name in _NUMBERS}
        right = {at for at, column in enumerate(columns) if column.type_code in numbers}
        lines = aligned([column.name for column in columns], rows, right)[0 if header else 2 :]
        lines += [] if self._streaming else [f"({counted(len(rows), 'row')})"]
        return "".join(f"{text}\n" for text in lines).encode()


def parquet(result: Result) -> bytes:
    import pyarrow.parquet

    pyarrow.parquet.write_table(result.arrow(), file := BytesIO())
    return file.getvalue()


def aligned(names: list[str], rows: list[list[str]], right: Container[int] = ()) -> list[str]:
    """A header, a rule and the rows. The columns whose positions are in `right` are flush right."""
    names, *rows = [[printable(cell) for cell in row] for row in [names, *rows]]
    widths = [max(map(_width, cells)) for cells in zip(names, *rows, strict=True)]

    def line(cells: list[str]) -> str:
        padded = [
            gap + cell if at in right else cell + gap
            for at, cell in enumerate(cells)
            for gap in [" " * (widths[at] - _width(cell))]
        ]
        return f" {' | '.join(padded)}".rstrip()

    return [line(names), "+".join("-" * (width + 2) for width in widths), *map(line, rows)]


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    wide = sum(unicodedata.east_asian_width(character) in "WF" for character in text)
    return len(text) + wide - sum(map(bool, map(unicodedata.combining, text)))
