"""Running `bulla serve` on a world, and being its client."""

import subprocess
from contextlib import contextmanager
from pathlib import Path

import psycopg
from psycopg.conninfo import conninfo_to_dict

from pgbulla.postgres import cluster
from support.world import printed


class Served:
    def __init__(self, world, process):
        self.world, self.process = world, process
        self.dsn = process.stdout.readline().strip()
        assert self.dsn, process.stderr.read()

    def connect(self, **options):
        return psycopg.connect(self.dsn, **{"autocommit": True} | options)

    def psql(self, *commands):
        words = [word for command in commands for word in ("-c", command)]
        command = [cluster.program("psql"), "-XAtq", "-v", "VERBOSITY=verbose", self.dsn, *words]
        return subprocess.run(command, capture_output=True, text=True)

    def same(self, client, query, params=None, **options):
        """Asserts that names, types and every value's text are the twin's. Returns the verdict."""
        ours = printed(client.execute(query, params, **options))
        assert ours == printed(self.world.twin.execute(query, params, **options)), query
        return verdict(client)

    @property
    def directory(self):
        return Path(conninfo_to_dict(self.dsn)["host"])

    def processes(self):
        """The ids of the service, its PostgreSQL, and that one's children."""
        parent = int((self.directory / "pid").read_text())
        children = Path(f"/proc/{parent}/task/{parent}/children").read_text().split()
        return [self.process.pid, parent, *map(int, children)]


def verdict(client):
    return client.execute("SELECT bulla.verdict()").fetchone()[0]


@contextmanager
def serving(world, *arguments):
    with world.spawn("serve", *arguments) as process:
        try:
            yield Served(world, process)
        finally:
            process.terminate()
        assert "Traceback" not in (errors := process.communicate(timeout=30)[1]), errors
