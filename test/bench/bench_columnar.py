"""Packed tables that hosts write, beside the indexed plaintext table: disk, loading and queries."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

import bench_dashboards
import bench_load

from pgbulla.postgres.cluster import program
from support import REAL_DATA
from support.latency import relayed
from support.measure import interleaved, metered, report
from support.servers import temporary_server
from support.world import BULLA, temporary_world

SIZES = """
    SELECT sum(pg_total_relation_size(oid)) FILTER (WHERE relnamespace <> 'twin'::regnamespace),
           sum(pg_total_relation_size(oid)) FILTER (WHERE relnamespace = 'twin'::regnamespace)
    FROM pg_class WHERE relkind = 'r' AND relname <> 'machines'
      AND relnamespace::regnamespace::text IN ('twin', 'public', 'bulla_data')"""


@contextmanager
def new_world(server, storage="packed"):
    with (
        tempfile.TemporaryDirectory() as keys,
        temporary_world(server, Path(keys, "keys"), storage) as world,
    ):
        yield world


def disk(world, name, target):
    ours, plain = map(float, world.raw.execute(SIZES).fetchone())
    detail = f"{ours / 1e6:,.1f} MB against {plain / 1e6:,.0f} MB"
    report(f"disk, {name}", ours / plain, at_most=target, detail=detail)


def scan(world, name, query):
    def verified():
        return world.conn.execute(query).fetch_arrow()

    rows = verified().num_rows
    ours, plain = interleaved(verified, lambda: world.twin.execute(query).fetchall(), rounds=3)
    detail = f"{rows / ours:,.0f} rows/s against {rows / plain:,.0f}"
    report(f"verified scan into Arrow, {name}", plain / ours, at_least=15, detail=detail)


def received(world, query):
    """All that the server sends to a connection that has made no query yet."""
    with relayed(world.dsn) as relay, world.connect(dsn=relay.dsn) as conn:
        before = relay.received
        rows = conn.execute(query).fetch_arrow().num_rows
        return (relay.received - before) / rows


def dashboards(server):
    query = "SELECT g3 FROM load"
    with new_world(server, "rows") as world:
        bench_dashboards.fill(world, twin=False)
        by_rows = received(world, query)
    with new_world(server) as world:
        bench_dashboards.fill(world)
        disk(world, "the dashboards' table", 0.12)
        packed = received(world, query)
        detail = f"{packed:.1f} bytes a record against {by_rows:.0f}"
        title = "bytes received for one column of ten, to those from a table of rows"
        report(title, 100 * packed / by_rows, at_most=5, unit="%", detail=detail)
        results = list(bench_dashboards.measure(world, world.dsn))
        bench_dashboards.summarise("12 queries", results, [(1, 4), None])
        for name, (plain, cold, warm), _ in results:
            detail = f"{cold * 1e3:,.1f} ms; cached {warm * 1e3:,.1f}; plaintext {plain * 1e3:,.1f}"
            report(name, cold / (plain + bench_dashboards.ALLOWANCE), detail=detail)


def load(world, columns, epoch, tidy, *arguments):
    """The seconds of \\copy, and the seconds and megabytes of bulla load."""
    options = f"device = 'device', time = 'ts', epoch = '{epoch}'"
    world.create(f"CREATE TABLE readings ({columns}) WITH ({options})")
    world.twin.execute("CREATE INDEX ON readings (device, ts)")
    copy = f"\\copy twin.readings FROM '{tidy}' (FORMAT csv, HEADER)"
    plain, _ = metered(world, program("psql"), "-X", world.dsn, "-c", copy)
    figures = metered(world, BULLA, "load", "readings", *arguments or [tidy])
    world.same("SELECT count(*), max(ts) FROM readings")
    return plain, *figures


def beijing(server, tidy, files):
    bench_load.write_tidy_beijing(tidy, files)
    with new_world(server) as world:
        load(world, bench_load.AIR, "14 days", tidy, *files, "--device-column", "station")
        disk(world, "Beijing", 0.2)
        scan(world, "Beijing", "SELECT * FROM readings")


def fleet(server, tidy, records=100_000):
    bench_load.write_fleet(tidy, records)
    name = f"{records // 10_000}M rows of the fleet"
    with new_world(server) as world:
        plain, ours, memory = load(world, bench_load.FLEET, "1 hour", tidy)
        detail = f"{ours:.1f} s against {plain:.1f} s"
        report(f"load, {name}", ours / plain, at_most=0.5, detail=detail)
        report("its peak memory", memory, at_most=500, unit=" MB")
        disk(world, name, None)
        query = "SELECT * FROM readings WHERE ts < '2024-01-02 03:46:40Z'"
        scan(world, "1M rows of the fleet", query)


def main():
    with temporary_server() as server, tempfile.TemporaryDirectory() as directory:
        tidy = Path(directory, "rows.csv")
        dashboards(server)
        if files := sorted(REAL_DATA.glob("beijing/*.csv")):
            beijing(server, tidy, files)
        fleet(server, tidy)
