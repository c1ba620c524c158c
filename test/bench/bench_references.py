"""What a join with a reference table adds to a query, and what writing to one costs."""

import itertools
import tempfile
from functools import partial
from pathlib import Path

from support.measure import interleaved, report
from support.servers import temporary_server
from support.world import printed, temporary_world

DEVICES, READINGS, SITES, LARGE, WRITES = 100, 720, 10_000, 100_000, 1000
# Each join, and the same question of the sealed table alone.
JOINS = {
    "an aggregate of each device": (
        "SELECT s.name, avg(v) FROM m JOIN sites s ON s.id = m.d GROUP BY 1 ORDER BY 1",
        "SELECT d, avg(v) FROM m GROUP BY 1 ORDER BY 1",
    ),
    "the rows of one site": (
        "SELECT ts, v FROM m JOIN sites s ON s.id = m.d WHERE s.name = 'site 7' ORDER BY ts",
        "SELECT ts, v FROM m WHERE d = 7 ORDER BY ts",
    ),
    "readings over their site's limit": (
        "SELECT count(*) FROM m JOIN sites s ON s.id = m.d WHERE f > s.most",
        "SELECT count(*) FROM m WHERE f > d",
    ),
}


def sites(name, count):
    return (
        f"CREATE TABLE {name} (id int PRIMARY KEY, name text UNIQUE, region text, most float8);"
        f" INSERT INTO {name} SELECT i, 'site ' || i, 'region ' || i % 20, i"
        f" FROM generate_series(1, {count}) i"
    )


def joins(world, conn):
    world.create(
        "CREATE TABLE m (d int, ts timestamptz, v int, f float8) WITH (device = 'd', time = 'ts')"
    )
    world.both(
        "INSERT INTO m SELECT d, timestamptz '2025-06-01Z' + i * interval '1 min', i * d % 97,"
        f" i % 89 FROM generate_series(1, {DEVICES}) d, generate_series(1, {READINGS}) i"
    )
    world.both(sites("sites", SITES))
    world.raw.execute("VACUUM ANALYZE")
    for name, queries in JOINS.items():
        for query in queries:
            assert printed(conn.execute(query).result.cursor) == printed(world.twin.execute(query))
        asked = itertools.product((conn, world.twin), queries)
        jobs = [lambda c=c, query=query: c.execute(query).fetchall() for c, query in asked]
        joined, alone, *plain = (1000 * each for each in interleaved(*jobs, rounds=41))
        detail = f"{joined:,.1f} ms against {alone:,.1f} ms"
        detail += f"; in plaintext it adds {plain[0] - plain[1]:,.1f} ms"
        measure = f"added by a join with {SITES:,} cached rows: {name}"
        report(measure, joined - alone, at_most=5, unit=" ms", detail=detail)


def writes(world, conn):
    def stored():
        query = "SELECT sum(length(entry)) FROM bulla_data.manifest"
        return world.raw.execute(query).fetchone()[0]

    def start():
        with world.session() as session:
            session.read(lambda snapshot: None)

    def update(name):
        conn.execute(f"UPDATE {name} SET most = most + 1 WHERE id = %s", [next(ids)])

    conn.execute(f"{sites('large', LARGE)}; {sites('small', 100)}")
    ids, before, [first] = itertools.cycle(range(1, 101)), stored(), interleaved(start)
    jobs = partial(update, "small"), partial(update, "large")
    for count, seconds in zip((100, LARGE), interleaved(*jobs, rounds=WRITES // 2), strict=True):
        report(f"a committed UPDATE of one row of {count:,}", 1000 * seconds, unit=" ms")
    report("added to the manifest by each", (stored() - before) / WRITES, unit=" bytes")
    [later] = interleaved(start)
    report(f"added to a connection's start by {WRITES:,}", 1000 * (later - first), unit=" ms")
    [cold] = interleaved(partial(world.conn.execute, "SELECT count(*) FROM large"))
    report(f"reading {LARGE:,} rows after those, not cached", 1000 * cold, unit=" ms")


def main():
    with (
        temporary_server() as server,
        tempfile.TemporaryDirectory() as keys,
        temporary_world(server, Path(keys)) as world,
        world.connect(cache=160 << 20, autocommit=True) as conn,
    ):
        joins(world, conn)
        writes(world, conn)
