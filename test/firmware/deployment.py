"""An owner who provisions boards with the bulla command."""

import os
import tty
from contextlib import closing, contextmanager

from firmware.board import powered, printed, until_delivered
from support.broker import temporary_broker, wait_for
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


def run_with_every_term(site, toolchain, records):
    """Until a sensor's records are stored and placed. Returns its image and its deepest stack."""
    site.create_air("equality = 'wd', ordered = 'temp', summable = 'temp, pm25:elgamal'")
    blob, here = site.add("air", "roof", "--column-keys").read_bytes(), site.directory
    image = toolchain.link("sensor", here)
    line, port = os.openpty()
    tty.setraw(port)
    with (
        os.fdopen(line, "rb"),
        os.fdopen(port, "rb"),
        running_gateway(site.dsn, "--serial", os.ttyname(port)),
        powered(image, here, blob, records, line=line) as qemu,
    ):
        until_delivered(qemu, here)
        query = "SELECT tablename FROM pg_tables WHERE tablename ~ '^order_[0-9]+_[0-9]+$'"
        [(dictionary,)] = site.raw.execute(query)
        placed = f"SELECT count(*) = {records} FROM bulla_data.{dictionary}"
        wait_for(lambda: site.raw.execute(placed).fetchone()[0], "the tokens to be placed", 90)
    return image, printed(here)["stack"]
