"""The private PostgreSQL that evaluates SQL: a fresh cluster in memory, gone when its owner is."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import tempfile
import time
import weakref
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

import psycopg

from pgbulla.errors import OperationalError
from pgbulla.postgres import cluster, module
from pgbulla.postgres.channel import AnsweringConnection

# The shell outlives this process however it ends, and then stops the server and removes its files.
# It repeats the signal, which a server that has only just started ignores.
_WATCHDOG = """
    directory=$1; shift
    {
        "$@" </dev/null >"$directory/log" 2>&1 &
        echo $! >"$directory/pid"; wait $!; : >"$directory/ended"
    } &
    server=$!
    read -r _
    while [ -d "$directory" ] && [ ! -e "$directory/ended" ]; do
        read -r pid <"$directory/pid" && kill -QUIT "$pid"
        sleep 0.1
    done &
    wait $server; rm -rf "$directory"
"""
_SCRIPTS = "setup.sql", "literals.sql", "time_series.sql"
_SETTINGS = {
    "shared_preload_libraries": "bulla_wrapper",
    "plan_cache_mode": "force_custom_plan",
    "listen_addresses": "",
    "port": "5432",
    "max_connections": "4",
    "shared_buffers": "32MB",
    "work_mem": "128MB",
    "fsync": "off",
    "full_page_writes": "off",
    "wal_level": "minimal",
    "max_wal_senders": "0",
    "max_wal_size": "8MB",
    "min_wal_size": "2MB",
    "max_worker_processes": "0",
    "max_parallel_workers_per_gather": "0",
    "jit": "off",
    "dynamic_shared_memory_type": "mmap",
    "log_min_error_statement": "panic",
}


class PrivateServer:
    settings: Mapping[str, str] = _SETTINGS

    def __init__(self, template: Path | None = None) -> None:
        """Starts on a copy of the template's cluster, or not yet."""
        scratch = os.environ.get("BULLA_SCRATCH") or "/dev/shm"
        self.directory = Path(tempfile.mkdtemp(prefix="bulla-", dir=scratch))
        self.close: weakref.finalize[..., Any] = weakref.finalize(
            self, shutil.rmtree, self.directory, ignore_errors=True
        )
        cluster.hand_over(self.directory)
        self.data = self.directory / "data"
        if template:
            cluster.run(["cp", "-a", template / "data", self.data])
            self.start(template / module.NAME)

    def start(self, wrapper: Path) -> None:
        # The server's account may be unable to reach the file, and a copy in memory may be on a
        # file system from which nothing can run. So it gets the file open.
        with wrapper.open("rb") as file:
            (self.directory / module.NAME).symlink_to(f"/proc/self/fd/{file.fileno()}")
            self._launch(file.fileno())

    def _launch(self, wrapper: int) -> None:
        settings = {
            **self.settings,
            "unix_socket_directories": str(self.directory),
            "dynamic_library_path": f"$libdir:{self.directory}",
        }
        options = [f"--{name}={value}" for name, value in settings.items()]
        postgres = [str(cluster.program("postgres")), "-D", str(self.data), *options]
        watchdog = subprocess.Popen(
            ["sh", "-c", _WATCHDOG, "sh", self.directory, *postgres],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env=cluster.environment(),
            start_new_session=True,
            pass_fds=[wrapper],
            **cluster.account(),
        )
        self.close.detach()
        self.close = weakref.finalize(self, _dismiss, watchdog, os.getpid())

    def connect(self, user: str, password: str = "") -> AnsweringConnection:
        """Overrides each of libpq's variables that could lead elsewhere: plaintext goes here."""
        place = {"host": str(self.directory), "hostaddr": "", "port": self.settings["port"]}
        plain = {"sslmode": "disable", "gssencmode": "disable", "channel_binding": "disable"}
        others = {"options": "", "target_session_attrs": "any", "client_encoding": "UTF8"}
        login = {"user": user, "password": password, "dbname": "postgres", "requirepeer": ""}
        dsn = psycopg.conninfo.make_conninfo(**login, **place, **plain, **others)
        state = self.data / "postmaster.pid"
        while not (state.exists() and "ready" in state.read_text().split()):
            if (self.directory / "ended").exists():
                log = (self.directory / "log").read_text().strip()
                raise OperationalError(f"the private PostgreSQL did not start: {log}")
            time.sleep(0.003)
        return AnsweringConnection.connect(dsn, autocommit=True, prepare_threshold=None)


def _dismiss(watchdog: "subprocess.Popen[Any]", owner: int) -> None:
    if os.getpid() == owner:
        watchdog.communicate(b"\n")


def template(locale: Mapping[str, str]) -> Path:
    """The wrapper, and a cluster with only the scripts applied, for this PostgreSQL and locale."""
    setup = "".join(files(__package__).joinpath(name).read_text() for name in _SCRIPTS)
    sources = setup, module.fingerprint(), module.flags()
    identity = repr([cluster.pg_config("version"), os.geteuid(), sorted(locale.items()), sources])
    path = (
        cluster.local_directory() / f"template-{hashlib.sha256(identity.encode()).hexdigest()[:12]}"
    )
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with (path.parent / "template.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                _make_template(path, locale, setup)
    return path


def _make_template(path: Path, locale: Mapping[str, str], setup: str) -> None:
    server, draft = PrivateServer(), path.with_suffix(".draft")
    try:
        options = [f"--{name}={value}" for name, value in locale.items()]
        try:
            cluster.initdb(server.data, "--locale=C", "--wal-segsize=1", "--no-sync", *options)
        except OperationalError as error:
            raise OperationalError(
                f"{error}\nTo order text as the database does, this machine needs its locale:"
                f" {' '.join(options)}"
            ) from None
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        module.build(draft / module.NAME)
        server.start(draft / module.NAME)
        with server.connect(cluster.SUPERUSER) as connection:
            connection.execute(setup.encode())
            for name in (b"template0", b"template1"):
                connection.execute(b"ALTER DATABASE %s IS_TEMPLATE false" % name)
                connection.execute(b"DROP DATABASE %s" % name)
        cluster.run_as_server([cluster.program("pg_ctl"), "stop", "--pgdata", server.data])
        cluster.run(["cp", "-a", server.data, draft / "data"])
        cluster.run(["sync", "--file-system", draft])
        draft.rename(path)
    finally:
        server.close()
