"""Reads users' CSV, JSON Lines, Parquet and .xlsx files into typed, sorted Arrow batches.

inputs, formats                          a file's bytes, and the reader that they need
delimited, layout, asides                CSV as chunks of cells: its header, and what is not data
jsonl, parquet, workbook                 the other formats as such chunks
database                                 a query on another PostgreSQL as such chunks
names, headers, binding                  which of a file's columns fills which of the table's
time_columns, device_column              which of them give the time and the device
values, numbers, times, zones            text to values, as PostgreSQL converts it
literals, defaults                       what only PostgreSQL can read, or work out
doubts, time_reader, folds               times that only the whole column can settle
convert, profile, infer                  a chunk as rows of a table; a table that fits the files
sorter, source, remarks, repeats         all rows, checked and sorted; what to say; which are new
plain                                    rows with no device or time, for a reference table
"""

from pgbulla.files.options import Options
from pgbulla.files.source import Source, read_files

__all__ = ["Options", "Source", "read_files"]
