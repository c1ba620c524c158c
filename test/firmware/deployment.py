"""An owner who provisions boards with the bulla command."""

from contextlib import closing, contextmanager

from support.broker import temporary_broker
from support.gateway import running_gateway
from support.servers import temporary_database
from support.world import World

AIR = "pm25 numeric(6,1), temp numeric(4,1), wd text"


class Site(World):
    def __init__(self, dsn, directory):
        super().__init__(dsn, directory / "keys")
        self.directory, self._blobs = directory, 0

    def run(self, *arguments, status=0):
        ran = self.bulla(*arguments)
        assert ran.status == status, ran.err
        return ran

    def rows(self, query, params=None, **demands):
        cursor = self.conn.execute(query, params, **demands)
        self.verdict = cursor.verdict
        return cursor.fetchall()

    def create_table(self, table, columns, options=""):
        self.conn.execute(
            f"CREATE TABLE {table} (station text, ts timestamptz, {columns})"
            f" WITH (device = 'station', time = 'ts', epoch = '1 day'{options and ', '}{options})"
        )

    def create_air(self, options=""):
        self.create_table("air", AIR, options)

    def add(self, table, name, *options, action="add"):
        """The path of a new blob."""
        self._blobs += 1
        blob = self.directory / f"{self._blobs}.blob"
        self.link_name = self.run("device", action, table, name, "-o", blob, *options).out.strip()
        return blob


@contextmanager
def temporary_site(server, directory):
    with temporary_database(server) as dsn, closing(Site(dsn, directory)) as site:
        yield site


@contextmanager
def connected_site(server, directory):
    """One whose `broker` and `gateway` are running, for the tests of a file to share."""
    with (
        temporary_site(server, directory) as site,
        temporary_broker() as site.broker,
        running_gateway(site.dsn, "--mqtt", site.broker.url, "--budget-grace", 1) as site.gateway,
    ):
        yield site


@contextmanager
def borrowed(site, directory):
    """The site with a directory of its own, and no table air afterwards."""
    site.directory = directory
    yield site
    site.conn.execute("DROP TABLE IF EXISTS air")
