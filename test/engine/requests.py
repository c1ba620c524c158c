"""Checks on generated queries that what a scan asks for does not follow from payload values.

Each query runs on the usual tables, and on doubles that differ only in which record has which
payload. A scan may stop sooner on one, or not run at all. Until then it must ask for the same.
"""

import re
from collections import defaultdict
from contextlib import suppress
from unittest import mock

import psycopg
from engine import tables
from engine.grammar import generate

from pgbulla.query.query import Query
from pgbulla.query.reading import Reading

TABLE = re.compile(rf"\b({'|'.join(shape.name for shape in tables.SHAPES)})\b")


def create_doubles(world):
    for shape in tables.SHAPES:
        rows = tables.rows_of(shape)
        mixed = [row[:2] + other[2:] for row, other in zip(rows, reversed(rows), strict=True)]
        tables.fill(world, shape._replace(name=f"{shape.name}_double"), mixed)


def asked(conn, sql, params):
    """For each scan, the devices, windows and keys that it reads, in order."""
    scopes, scans = defaultdict(list), []

    def start(query, scan, values, real=Query._start):
        scans.append(scan)
        return real(query, scan, values)

    def noting(real):
        def method(reading, scope):
            scopes[scans[-1]].append(scope[:3])
            return real(reading, scope)

        return method

    reads = {name: noting(getattr(Reading, name)) for name in ("history", "ahead")}
    with (
        mock.patch.object(Query, "_start", start),
        # cover() only notes, of rows that are held already, that the answer rests on them.
        mock.patch.multiple(Reading, cover=lambda *_: None, **reads),
        suppress(psycopg.DataError, psycopg.ProgrammingError, psycopg.NotSupportedError),
    ):
        conn.execute(sql, params)
    return scopes


def leaks(conn, seeds):
    """A report of each."""
    for seed in seeds:
        (sql, *_), params = generate(seed)
        if "now()" in sql or (len(TABLE.findall(sql)) < 2 and "RECURSIVE" not in sql):
            continue
        one, other = (asked(conn, text, params) for text in (sql, TABLE.sub(r"\1_double", sql)))
        for scan, scopes in one.items():
            if found := [(a, b) for a, b in zip(scopes, other[scan], strict=False) if a != b]:
                yield f"seed {seed}, scan {scan}\n  {sql}\n  {params}\n  {found[0]}"
