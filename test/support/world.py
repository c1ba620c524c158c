"""A Bulla database with its keyring, beside a plaintext twin of its tables."""

import contextlib
import io
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import psycopg
from psycopg.sql import SQL

import pgbulla
from pgbulla import cli
from pgbulla.keyring.keyring import Keyring
from pgbulla.owner import admin
from pgbulla.owner.audit import audit
from pgbulla.read.session import Session
from pgbulla.server.connection import Server
from support import EDITION
from support.servers import temporary_database

FIRST_USER_OID = 16384
BULLA = str(Path(sys.executable).with_name("bulla"))


class Ran(NamedTuple):
    status: int
    out: str
    err: str


class World:
    """`conn` is the driver's connection, `raw` the server as its operator has it.

    `storage` is that of tables that name none. BULLA_TEST_STORAGE=packed tries any test on those,
    and BULLA_TEST_EDITION=sql on the SQL edition.
    """

    def __init__(self, dsn, keys, init=True, storage=None, edition=None):
        self.dsn, self.keys, self.edition = dsn, keys, edition or EDITION
        self.storage = storage or os.environ.get("BULLA_TEST_STORAGE", "rows")
        if init:
            with Session(Server.connect(dsn), Keyring.create(keys)) as session:
                admin.init(session, edition="sql" if self.edition == "sql" else None)
                if not session.server.has_extension:
                    self.edition, self.storage = "sql", storage or "packed"
                if self.storage != session.manifest.default_storage:
                    admin.set_default_storage(session, self.storage)
        self.conn = self.connect(autocommit=True)
        self.raw = psycopg.connect(dsn, autocommit=True)
        self.twin = psycopg.connect(dsn, autocommit=True)
        if init:
            self.twin.execute("CREATE SCHEMA IF NOT EXISTS twin")
        self.twin.execute("SET search_path = twin, public")
        self.set_zone("UTC")

    def close(self):
        for connection in (self.conn, self.raw, self.twin):
            connection.close()

    def connect(self, **options):
        """With no cache, unless asked for: a test changes the server under an open connection."""
        usual = {"dsn": self.dsn, "keys": self.keys, "timezone": "UTC", "cache": 0}
        return pgbulla.connect(**usual | options)

    def session(self):
        return Session.connect(self.dsn, self.keys)

    def audit(self):
        with self.session() as session:
            return audit(session)

    def set_zone(self, zone):
        self.both(SQL("SET TIME ZONE {}").format(zone))

    def create(self, definition):
        self.conn.execute(definition)
        self.twin.execute(re.split(r"\bWITH \(", definition)[0])

    def both(self, statement, params=None):
        self.conn.execute(statement, params)
        self.twin.execute(statement, params)

    def insert(self, table, rows):
        statement = f"INSERT INTO {table} VALUES ({', '.join(['%s'] * len(rows[0]))})"
        for connection in (self.conn, self.twin):
            connection.cursor().executemany(statement, rows)

    def same(self, query, params=None, plan=None, **demands):
        """Asserts that names, types and every value's text are the twin's. Returns the cursor."""
        ours = self.conn.execute(query, params, **demands)
        assert printed(ours.result.cursor) == printed(self.twin.execute(query, params)), query
        if plan:
            assert [table.plan for table in ours.verdict.tables] == [plan], query
        return ours

    def twin_csv(self, query):
        with self.twin.cursor().copy(f"COPY ({query}) TO STDOUT (FORMAT csv, HEADER)") as copy:
            return b"".join(copy).decode()

    @property
    def environment(self):
        return os.environ | {"BULLA_DSN": self.dsn, "BULLA_KEYS": str(self.keys), "PGTZ": "UTC"}

    def bulla(self, *arguments):
        """Runs the command in this process, which is quicker than spawn()."""
        out, err = io.TextIOWrapper(io.BytesIO(), write_through=True), io.StringIO()
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            try:
                words = ["--dsn", self.dsn, "--keys", self.keys, *arguments]
                status = cli.run([str(word) for word in words])
            except SystemExit as exit:
                status = exit.code
        return Ran(status, out.buffer.getvalue().decode(), err.getvalue())

    def spawn(self, *arguments, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([BULLA, *arguments], env=self.environment, **pipes | options)


def printed(cursor):
    result = cursor.pgresult
    fields = range(result.nfields)
    head = [(result.fname(at), min(result.ftype(at), FIRST_USER_OID)) for at in fields]
    return [head, *([result.get_value(row, at) for at in fields] for row in range(result.ntuples))]


@contextlib.contextmanager
def temporary_world(server, keys, storage=None, edition=None):
    with (
        temporary_database(server) as dsn,
        contextlib.closing(World(dsn, keys, storage=storage, edition=edition)) as world,
    ):
        yield world
