"""A server to try Bulla on: PostgreSQL with the extension, in a directory of the user's."""

import fcntl
import hashlib
import os
import shlex
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from psycopg.conninfo import make_conninfo

from pgbulla.errors import OperationalError
from pgbulla.postgres import bundle, cluster, extension
from pgbulla.postgres.cluster import pg_config

_PORT = 5432
_LONGEST_SOCKET_DIRECTORY = 90


class LocalServer:
    """`cflags` are added to the extension's build, and `variables` to the server's environment."""

    def __init__(
        self, directory: Path, cflags: Sequence[str] = (), variables: dict[str, str] | None = None
    ) -> None:
        self._directory = directory
        self._cflags = " ".join([*os.environ.get("BULLA_CFLAGS", "").split(), *cflags])
        self._variables = variables or {}

    @property
    def home(self) -> Path:
        return (self._directory / "server").resolve()

    @property
    def data(self) -> Path:
        return self.home / "data"

    @property
    def log(self) -> Path:
        return self.home / "log"

    @property
    def dsn(self) -> str:
        return make_conninfo(
            host=str(self._socket), port=_PORT, user=cluster.SUPERUSER, dbname="postgres"
        )

    def start(self) -> str:
        """Starts the server unless it runs already, and returns its DSN."""
        self._directory.mkdir(parents=True, exist_ok=True)
        with (self._directory / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not self.running():
                self._make_home()
                if not bundle.in_use():
                    self._install()
                if not (self.data / "PG_VERSION").exists():
                    cluster.initdb(self.data, "--locale=C.UTF-8")
                self._launch()
        return self.dsn

    def stop(self, mode: str = "fast") -> bool:
        """Returns whether the server was running."""
        if not self.running():
            return False
        self._pg_ctl("stop", "--mode", mode)
        return True

    def running(self) -> bool:
        try:
            self._pg_ctl("status")
        except OperationalError:
            return False
        return True

    def has_this_release(self) -> bool:
        """Only a start from cold rebuilds the extension."""
        installed = self._relocated("sharedir") / "extension" / extension.CONTROL.name
        return installed.read_text() == extension.CONTROL.read_text()

    @property
    def _socket(self) -> Path:
        if len(bytes(self.home)) <= _LONGEST_SOCKET_DIRECTORY and "," not in str(self.home):
            return self.home
        return Path("/tmp", f"bulla-{hashlib.sha256(bytes(self.home)).hexdigest()[:16]}")

    def _pg_ctl(self, *arguments: str | Path) -> None:
        command = [cluster.program("pg_ctl"), "--pgdata", self.data, *arguments]
        cluster.run_as_server(command, **self._variables)

    def _make_home(self) -> None:
        if self.home.exists():
            return
        if bundle.hidden_by_root(self._directory):
            bundle.SHARED.mkdir(mode=0o755, exist_ok=True)
            (self._directory / "server").unlink(missing_ok=True)
            (self._directory / "server").symlink_to(tempfile.mkdtemp(dir=bundle.SHARED))
        else:
            self.home.mkdir(mode=0o700)
        cluster.hand_over(self.home)

    def _relocated(self, option: str) -> Path:
        if bundle.in_use():
            return Path(pg_config(option))
        return self.home / "prefix" / Path(pg_config(option)).relative_to("/")

    def _install(self) -> None:
        """Builds a prefix with the extension in it, which needs no right to the system's.

        PostgreSQL finds its files relative to its own binary, so that one is a copy and the rest
        are links.
        """
        stamp, wanted = self.home / "prefix" / "stamp", self._fingerprint()
        if stamp.exists() and stamp.read_text() == wanted:
            return
        shutil.rmtree(self.home / "prefix", ignore_errors=True)
        extension.stage(self.home / "prefix", self._cflags)
        self._relocated("bindir").mkdir(parents=True, exist_ok=True)
        shutil.copy(cluster.program("postgres"), self._relocated("bindir"))
        for option in ("pkglibdir", "sharedir"):
            _link_missing(Path(pg_config(option)), self._relocated(option))
        stamp.write_text(wanted)
        cluster.hand_over(self.home)

    def _fingerprint(self) -> str:
        digest = hashlib.sha256(f"{pg_config('version')} {self._cflags}".encode())
        for file in extension.source_files():
            digest.update(file.read_bytes())
        return digest.hexdigest()

    def _launch(self) -> None:
        if self._socket != self.home:
            shutil.rmtree(self._socket, ignore_errors=True)
            self._socket.mkdir(mode=0o700)
            cluster.hand_over(self._socket)
        options = shlex.join(["-h", "", "-p", str(_PORT), "-k", str(self._socket)])
        postgres = self._relocated("bindir") / "postgres"
        try:
            self._pg_ctl("start", "--wait", "--log", self.log, "-p", postgres, "-o", options)
        except OperationalError as error:
            raise OperationalError(f"{error} It is in {self.log}") from None


def _link_missing(source: Path, target: Path) -> None:
    for entry in source.iterdir():
        link = target / entry.name
        if link.is_dir():
            _link_missing(entry, link)
        elif not link.exists():
            link.symlink_to(entry)
