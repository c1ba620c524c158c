"""A server as providers rent them out: stock PostgreSQL, behind TLS and a password."""

import itertools
import shlex
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg
from psycopg.conninfo import make_conninfo

from pgbulla.postgres import cluster
from support.broker import free_port
from support.clusters import tool

ROLE, PASSWORD = "tenant", "secret"
_numbers = itertools.count()


class Rented:
    """`dsn` is the provider's own way in, as a superuser on a private socket."""

    def __init__(self, home, port):
        self.home, self.port = home, port
        self.dsn = make_conninfo(host=str(home), port=port, user=cluster.SUPERUSER)

    def database(self, **settings):
        """The DSN of a new one, for the role that owns it and has no other right."""
        name = f"rented_{next(_numbers)}"
        with psycopg.connect(self.dsn, autocommit=True) as provider:
            provider.execute(f"CREATE DATABASE {name} OWNER {ROLE}")
            for setting, value in settings.items():
                provider.execute(f"ALTER DATABASE {name} SET {setting} = '{value}'")
        return self._way_in(name)

    @contextmanager
    def standby(self, database):
        """The DSN of that database on a read replica."""
        with tempfile.TemporaryDirectory(prefix="bulla-test-") as directory:
            options = "--checkpoint=fast", "--no-sync", "--write-recovery-conf"
            tool("pg_basebackup", "-d", self.dsn, "--pgdata", Path(directory, "data"), *options)
            cluster.hand_over(Path(directory))
            with _running(Path(directory)) as replica:
                yield make_conninfo(replica._way_in(database), options="-c idle_session_timeout=0")

    def _way_in(self, name):
        return make_conninfo(
            host="127.0.0.1",
            port=self.port,
            dbname=name,
            user=ROLE,
            password=PASSWORD,
            sslmode="verify-full",
            sslrootcert=str(self.home / "data/server.crt"),
        )


@contextmanager
def rented_server():
    with tempfile.TemporaryDirectory(prefix="bulla-test-") as directory:
        home = Path(directory)
        cluster.hand_over(home)
        cluster.initdb(data := home / "data", "--locale=C.UTF-8", "--no-sync")
        certificate = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
            " -subj /CN=127.0.0.1 -addext subjectAltName=IP:127.0.0.1"
            " -keyout server.key -out server.crt"
        )
        cluster.run(certificate.split(), cwd=data, **cluster.account())
        (data / "pg_hba.conf").write_text(
            "local all all trust\nlocal replication all trust\n"
            "hostssl all all 127.0.0.1/32 scram-sha-256\n"
        )
        with _running(home) as server:
            with psycopg.connect(server.dsn, autocommit=True) as provider:
                provider.execute(f"CREATE ROLE {ROLE} LOGIN PASSWORD '{PASSWORD}'")
            yield server


@contextmanager
def _running(home):
    server = Rented(home, free_port())
    options = ["-h", "127.0.0.1", "-p", str(server.port), "-k", str(home), "--ssl=on", "-F"]
    pg_ctl = [cluster.program("pg_ctl"), "--pgdata", home / "data", "--log", home / "log"]
    cluster.run_as_server([*pg_ctl, "start", "--wait", "-o", shlex.join(options)])
    try:
        yield server
    finally:
        cluster.run_as_server([*pg_ctl, "stop", "--mode", "immediate"])
