"""What operators do to whole servers: copy them, crash them, and pool their connections."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from pgbulla.postgres import cluster
from support.broker import wait_for


def tool(name, *arguments):
    return cluster.run([cluster.program(name), *arguments])


def moved(dsn, server):
    """The same database and role on another server."""
    return make_conninfo(dsn, host=conninfo_to_dict(server.dsn)["host"])


@contextmanager
def second_server(first, *backup_options):
    """With the first one's build. It is empty, unless there are options for pg_basebackup."""
    with tempfile.TemporaryDirectory(prefix="bulla-test-") as directory:
        Path(directory).chmod(0o711)
        server = type(first)(Path(directory))
        server.home.mkdir(mode=0o700)
        if (first.home / "prefix").exists():
            shutil.copytree(first.home / "prefix", server.home / "prefix", symlinks=True)
        if backup_options:
            options = "--checkpoint=fast", "--no-sync", *backup_options
            tool("pg_basebackup", "--dbname", first.dsn, "--pgdata", server.data, *options)
        cluster.hand_over(server.home)
        try:
            server.start()
            yield server
        finally:
            server.stop("immediate")


def processes(server):
    """The ids of the postmaster and its children."""
    parent = int((server.data / "postmaster.pid").read_text().split()[0])
    return [parent, *map(int, Path(f"/proc/{parent}/task/{parent}/children").read_text().split())]


def kill(server):
    """SIGKILL for each of the server's processes, so that none writes anything more."""
    os.kill(processes(server)[0], signal.SIGSTOP)
    victims = processes(server)
    for victim in reversed(victims):
        with suppress(ProcessLookupError):
            os.kill(victim, signal.SIGKILL)
    wait_for(lambda: not any(map(_alive, victims)), "the server to die")
    # A container may have no init that reaps the postmaster, whose lock files would then hold.
    for lock in (server.data / "postmaster.pid", *server.home.glob(".s.PGSQL.*.lock")):
        lock.unlink()


def _alive(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


@contextmanager
def pgbouncer(dsn):
    """In transaction mode, on a private socket. It resets a backend after every transaction."""
    target = conninfo_to_dict(dsn)
    with tempfile.TemporaryDirectory(prefix="bulla-pool-") as directory:
        settings = Path(directory, "pgbouncer.ini")
        settings.write_text(
            f"[databases]\npool = {dsn}\n[pgbouncer]\nunix_socket_dir = {directory}\n"
            "auth_type = any\npool_mode = transaction\nserver_round_robin = 1\n"
            "server_reset_query_always = 1\n"
        )
        cluster.hand_over(Path(directory))
        command = ["/usr/sbin/pgbouncer", "--quiet", settings]
        with subprocess.Popen(command, **cluster.account()) as process:
            try:
                pooled = make_conninfo(
                    host=directory, port=6432, dbname="pool", user=target["user"]
                )
                wait_for(lambda: _answers(pooled), "PgBouncer")
                yield pooled
            finally:
                process.kill()


def _answers(dsn):
    try:
        psycopg.connect(dsn).close()
    except psycopg.OperationalError:
        return False
    return True
