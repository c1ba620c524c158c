"""Reads users' CSV, JSON Lines and Parquet files into typed, sorted Arrow batches.

inputs, delimited, header, jsonl, parquet   a file as chunks of untyped cells
names, binding                              which of a file's columns fills which of the table's
values, numbers, times, zones               text to values, as PostgreSQL converts it
convert, infer                              a chunk as rows of a table; a table that fits the files
sorter, source                              all rows, checked, in order of device and time
"""

from pgbulla.files.options import Options
from pgbulla.files.source import Source, read_files

__all__ = ["Options", "Source", "read_files"]
