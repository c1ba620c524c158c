"""Boards, relays' keys and routes for a table of a real manifest."""

import os

from pgbulla._core import lib
from pgbulla.manifest import routes as files
from pgbulla.owner import admin
from support.gateway import Sensor


def create_boards(world, table, count=1, budget=None, rows=False):
    options, signing = (f", budget = {budget}", lib.BULLA_SIGNING_BUDGET) if budget else ("", 0)
    options += ", storage = 'rows'" if budget or rows else ""
    world.conn.execute(
        f"CREATE TABLE {table} (station text, ts timestamptz, a int, b int, c int, d int)"
        f" WITH (device = 'station', time = 'ts', epoch = '1 day'{options})"
    )
    with world.session() as session:
        with session.snapshot() as snapshot:
            found, manifest = snapshot.table(table), snapshot.manifest
        boards = [Sensor(found.uuid, number, os.urandom(32), signing) for number in range(count)]
        admin.enrol(session, table, {board.station: board.public_key for board in boards})
        for board in boards:
            key = session.keyring.device_key(found, board.number, 0)
            lib.bulla_range_root(board.writer.keys.ranges, key, 0)
            board.writer.open.owner = manifest.owner
            board.writer.open.manifest = manifest.hashes[-1]
    return boards


class Relays:
    def __init__(self, directory, names):
        self.directory, self.routes = directory, directory / "routes.json"
        self.keys = {name: files.read_key(files.create_key(name, directory)[0]) for name in names}

    def require(self, world, table, boards, names):
        via = [self.directory / f"{name}.relay" for name in names]
        ran = world.bulla("path", "set", table, *(b.station for b in boards), "--via", *via)
        assert ran.status == 0, ran.err
        self.routes.write_text(world.bulla("path", "routes").out)

    def options(self, name):
        return ["--relay-key", self.directory / f"{name}.key", "--routes", self.routes]
