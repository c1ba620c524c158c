"""PostgreSQL servers and databases that last as long as a `with` block."""

import itertools
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg
from psycopg.conninfo import make_conninfo

from pgbulla.postgres.cluster import pg_config
from pgbulla.postgres.local import LocalServer
from support import EDITION

_numbers = itertools.count()


class StockServer(LocalServer):
    """PostgreSQL as it is installed, so that a test cannot fall back on the extension unnoticed."""

    def _install(self):
        pass

    def _relocated(self, option):
        return Path(pg_config(option))


@contextmanager
def temporary_server(**options):
    directory = Path(tempfile.mkdtemp(prefix="bulla-test-"))
    directory.chmod(0o711)
    server = (StockServer if EDITION == "sql" else LocalServer)(directory, **options)
    try:
        server.start()
        yield server
    finally:
        server.stop("immediate")
        shutil.rmtree(directory)


@contextmanager
def temporary_database(server, template="template1"):
    name = f"test_{next(_numbers)}"
    with psycopg.connect(server.dsn, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
    try:
        yield make_conninfo(server.dsn, dbname=name)
    finally:
        with psycopg.connect(server.dsn, autocommit=True) as admin:
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")
