"""Bounding the time and space that a stranger's query takes, in the private PostgreSQL and here."""

import resource
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import psycopg

from pgbulla.postgres import cluster
from pgbulla.postgres.private import PrivateServer

# These write to the cluster even in a read-only transaction.
_NO_WRITES = b"""
    DO $$ DECLARE function regprocedure; BEGIN
        FOR function IN SELECT oid FROM pg_proc
                        WHERE proname ~ '^(lo_|lowrite$|pg_logical_emit_message$)' LOOP
            EXECUTE format('REVOKE EXECUTE ON FUNCTION %s FROM PUBLIC', function);
        END LOOP;
    END $$
"""


class Limits(NamedTuple):
    """`megabytes` holds for each of: the backend, its temporary files, and the answer."""

    seconds: int = 60
    megabytes: int = 1024


def confine(server: PrivateServer, connection: psycopg.Connection[Any], limits: Limits) -> None:
    """For as long as the server lives."""
    seconds, megabytes = map(int, limits)
    with server.connect(cluster.SUPERUSER) as superuser:
        superuser.execute(_NO_WRITES)
        superuser.execute(f"ALTER SYSTEM SET temp_file_limit = '{megabytes}MB'".encode())
        superuser.execute("SELECT pg_reload_conf()")
    while connection.execute("SHOW temp_file_limit").fetchone() == ("-1",):
        time.sleep(0.001)
    # A sort or a hash then spills to those files before the backend's memory runs out.
    work_mem = min(megabytes << 7, 128 << 10)
    connection.execute(f"SET statement_timeout = '{seconds}s'; SET work_mem = {work_mem}".encode())
    # Some loops never look at the timeout. Only the backend's own account may lower its limits.
    bounds = f"--cpu={seconds + 1}", f"--data={megabytes << 20}", "--core=0"
    cluster.run_as_server(["prlimit", f"--pid={connection.info.backend_pid}", *bounds])


@contextmanager
def growing_at_most(megabytes: int) -> Iterator[None]:
    """Past that, this process gets a MemoryError, or libpq's own error."""
    pages = int(Path("/proc/self/statm").read_text().split()[5])
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    limit = pages * resource.getpagesize() + (megabytes << 20)
    if soft != resource.RLIM_INFINITY:
        limit = min(limit, soft)
    resource.setrlimit(resource.RLIMIT_DATA, (limit, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))
