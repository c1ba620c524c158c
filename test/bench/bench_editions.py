"""The SQL edition beside the extension: packed tables in two databases of one server."""

import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

import bench_dashboards
import bench_load

from support.measure import interleaved, metered, report
from support.servers import temporary_server
from support.world import BULLA, printed, temporary_world

TARGET = 1.25
LOADS = 3


def dashboards(worlds):
    for world in worlds:
        bench_dashboards.fill(world, twin=False)
        world.raw.execute("VACUUM ANALYZE")
    for kind, options in (("nothing cached", {"cache": 0}), ("cached", {"cache": 256 << 20})):
        ratios = {}
        with worlds[0].connect(**options) as plain, worlds[1].connect(**options) as native:
            for name, query in bench_dashboards.QUERIES.items():
                jobs = [partial(connection.execute, query) for connection in (plain, native)]
                ours, theirs = (printed(job().result.cursor) for job in jobs)
                assert ours == theirs, name
                ours, theirs = interleaved(*jobs, rounds=7)
                ratios[name] = ours / theirs
        worst = max(ratios, key=ratios.get)
        title = f"SQL edition to extension, 12 queries, {kind}"
        detail = f"worst: {ratios[worst]:.2f}x, {worst}"
        report(title, geometric_mean(ratios.values()), at_most=TARGET, detail=detail)


def loading(worlds, file, records=20_000):
    bench_load.write_fleet(file, records)
    seconds = [[] for _ in worlds]
    for _ in range(LOADS):
        for world, taken in zip(worlds, seconds, strict=True):
            world.conn.execute(
                f"CREATE TABLE readings ({bench_load.FLEET})"
                " WITH (device = 'device', time = 'ts', epoch = '1 hour')"
            )
            taken.append(metered(world, BULLA, "load", "readings", file)[0])
            [(rows,)] = world.conn.execute("SELECT count(*) FROM readings")
            assert rows == 100 * records
            world.conn.execute("DROP TABLE readings")
    ours, theirs = map(median, seconds)
    title = f"SQL edition to extension, loading {rows:,} rows"
    report(title, ours / theirs, at_most=TARGET, detail=f"{ours:.2f} s against {theirs:.2f} s")


def main():
    with ExitStack() as stack:
        server = stack.enter_context(temporary_server())
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        worlds = [
            stack.enter_context(temporary_world(server, directory / edition, "packed", edition))
            for edition in ("sql", "extension")
        ]
        dashboards(worlds)
        loading(worlds, directory / "rows.csv")
