"""PostgreSQL servers and databases that last as long as a `with` block."""

import itertools
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg
from psycopg.conninfo import make_conninfo

from pgbulla.postgres.local import LocalServer

_numbers = itertools.count()


@contextmanager
def temporary_server(**options):
    directory = Path(tempfile.mkdtemp(prefix="bulla-test-"))
    directory.chmod(0o711)
    server = LocalServer(directory, **options)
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
