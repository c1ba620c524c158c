"""Printing a list that comes from the manifest or the seals, and not from a query."""

import argparse
import csv
import io
import json
import sys
from collections.abc import Iterable, Sequence


def add_format_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", choices=["table", "csv", "json"], default="table")


def print_list(columns: Sequence[str], rows: Iterable[Sequence[object]], format: str) -> None:
    if format == "json":
        print(json.dumps([dict(zip(columns, row, strict=True)) for row in rows], indent=2))
    elif format == "csv":
        csv.writer(text := io.StringIO(), lineterminator="\n").writerows([columns, *rows])
        sys.stdout.buffer.write(text.getvalue().encode())
    else:
        lines = [[_shown(cell) for cell in row] for row in [columns, *rows]]
        widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
        for line in lines:
            print("  ".join(map(str.ljust, line, widths)).rstrip())


def _shown(cell: object) -> str:
    text = "-" if cell is None else str(cell)
    return text if text.isprintable() else ascii(text)
