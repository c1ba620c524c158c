"""Makes a real database, and leaves its keyring, its manifest and a proof file of each plan."""

import contextlib
import json
import sys
import tempfile
from pathlib import Path

from pgbulla.manifest.state import HEADER
from support.servers import temporary_server
from support.world import temporary_world

SCRIPT = """
    CREATE TABLE air (d text, ts timestamptz, v numeric(6,1), wd text)
        WITH (device = 'd', time = 'ts', epoch = '1 hour', key = 'wd', keys = 4);
    CREATE TABLE thin (d integer, ts timestamptz, v integer)
        WITH (device = 'd', time = 'ts', epoch = '1 hour', signing = 'gsc', budget = 6);
    CREATE TABLE termed (d uuid, ts timestamp, v bigint, w text)
        WITH (device = 'd', time = 'ts', equality = 'w', ordered = 'v', summable = 'v');
    INSERT INTO air SELECT d, timestamptz '2024-01-01Z' + i * interval '30 min', i, i % 3
        FROM unnest('{a, b}'::text[]) d, generate_series(0, 5) i;
    INSERT INTO thin SELECT 1, timestamptz '2024-01-01Z' + i * interval '5 min', i
        FROM generate_series(0, 19) i
"""
QUERIES = [
    "SELECT * FROM air WHERE d = 'a' AND ts < now()",
    "SELECT d, avg(v), max(v) FROM air WHERE ts > '2024-01-01 00:10' GROUP BY 1",
    "SELECT * FROM air WHERE wd = '1' ORDER BY ts DESC LIMIT 1",
    "SELECT count(*) FROM thin TABLESAMPLE BERNOULLI (25)",
]


def make(world, directory, scratch):
    def bulla(*arguments):
        ran = world.bulla(*arguments)
        assert ran.status == 0, ran.err

    world.conn.execute(SCRIPT)
    for number, query in enumerate(QUERIES):
        bulla("sql", query, "--proof", directory / f"{number}.proof")
    bulla("path", "keygen", "relay", "--directory", scratch)
    with contextlib.chdir(scratch):
        bulla("device", "add", "air", "roof")
    bulla("path", "set", "air", "roof", "--via", scratch / "relay.relay")
    bulla("device", "retire", "air", "a")
    bulla("grant", "ann", "--table", "air", "--out", scratch / "ann.grant")
    bulla("revoke", "ann")
    world.conn.execute("DROP TABLE thin")
    entries = world.raw.execute("SELECT entry FROM bulla_data.manifest ORDER BY serial")
    changes = [change for (entry,) in entries for change in json.loads(entry[HEADER.size : -64])]
    (directory / "manifest.json").write_text(json.dumps(changes))


if __name__ == "__main__":
    directory = Path(sys.argv[1]).resolve()
    with (
        temporary_server() as server,
        temporary_world(server, directory / "keys") as world,
        tempfile.TemporaryDirectory() as scratch,
    ):
        make(world, directory, Path(scratch))
