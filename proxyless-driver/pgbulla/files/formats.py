"""Which reader a file needs."""

import re

from pgbulla.errors import DataError
from pgbulla.files.chunk import Format
from pgbulla.files.delimited import Delimited
from pgbulla.files.inputs import PARQUET, ZIP, Input
from pgbulla.files.jsonl import JsonLines
from pgbulla.files.literals import Nested
from pgbulla.files.options import Options

_OLD_WORKBOOK = b"\xd0\xcf\x11\xe0"
# A measurement and its tags, a space, and a first field.
_LINE_PROTOCOL = re.compile(
    rb"(?:\s*#.*\n)*\s*(?:[^\s,;=\\]|\\.)+(?:,(?:[^\s,=\\]|\\.)+=(?:[^\s,\\]|\\.)+)*"
    rb' (?:[^\s,=\\]|\\.)+=(?:[-\d.][\d.eE+-]*[iu]?|"[^"\n]*"|[tTfF]\w*)'
    rb"(?:,[^\s,=]+=.*| -?\d+\s|\r?\n[^\s,;]+(?:,\S+)? \S+=)"
)


def open_format(file: Input, options: Options, nested: Nested) -> Format:
    # The two libraries are slow to import, and seldom needed.
    if file.magic == ZIP:
        from pgbulla.files.workbook import Workbook

        return Workbook(file, options)
    if options.sheet is not None:
        raise DataError(f"{file.name}: --sheet is for .xlsx workbooks, and this is none")
    if file.magic == _OLD_WORKBOOK:
        raise DataError(
            f"{file.name}: this is an .xls workbook, or one with a password;"
            " save it as CSV or as .xlsx"
        )
    if file.magic == PARQUET:
        from pgbulla.files.parquet import Parquet

        _refuse_columns(file, options)
        return Parquet(file, nested)
    head = file.head()
    if re.match(rb'\s*(\{\s*["}]|\[\s*\{)', head) or re.search(
        r"\.(jsonl?|ndjson)(\.gz)?$", file.name, re.I
    ):
        if not head.strip():
            raise DataError(f"{file.name}: the file is empty")
        _refuse_columns(file, options)
        return JsonLines(file, options, nested)
    if options.skip is None and options.delimiter is None and _LINE_PROTOCOL.match(head + b"\n"):
        raise DataError(
            f"{file.name}: this is InfluxDB's line protocol, which is not read;"
            " export CSV instead, as influx query --raw does"
        )
    return Delimited(file, options)


def _refuse_columns(file: Input, options: Options) -> None:
    if options.columns:
        raise DataError(f"{file.name}: this format names its columns; use --rename, not --columns")
