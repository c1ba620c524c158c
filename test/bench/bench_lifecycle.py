"""What exclusions cost an aggregate, and how much disk a prune returns."""

import tempfile
from functools import partial
from pathlib import Path

from pgbulla.model.schema import DAY
from pgbulla.owner import exclude
from pgbulla.owner.provenance import list_loads
from support.measure import interleaved, report
from support.servers import temporary_server
from support.world import temporary_world

DEVICES, DAYS, LOADS = 12, 1200, 12
FILL = (
    "INSERT INTO {} SELECT d, to_timestamp(h * 3600), h %% 500 / 10.0"
    f" FROM generate_series(1, {DEVICES}) d, generate_series(%s::integer, %s - 1) h"
)


def main():
    with (
        temporary_server() as server,
        tempfile.TemporaryDirectory() as directory,
        temporary_world(server, Path(directory) / "keys") as world,
        world.session() as session,
    ):
        hours = 24 * DAYS // LOADS
        for name in ("whole", "cut"):
            world.conn.execute(
                f"CREATE TABLE {name} (d integer, ts timestamptz, v numeric(4,1))"
                " WITH (device = 'd', time = 'ts', epoch = '1 day')"
            )
            for turn in range(LOADS):
                world.conn.execute(FILL.format(name), [turn * hours, (turn + 1) * hours])
        for load in list_loads(session, ["cut"])[-4::2]:
            exclude.retract(session, load.id, "benchmark")
        before, after = exclude.prune(session, "cut", DAYS // 2 * DAY, "benchmark").sizes
        [(kept,)] = world.conn.execute("SELECT count(*) FROM cut")
        rows = 24 * DAYS * DEVICES
        detail = f"{kept:,} of {rows:,} records kept; {before / 1e6:.1f} MB to {after / 1e6:.1f} MB"
        report(
            "disk a record after a prune, to before", after / kept / (before / rows), detail=detail
        )

        def ask(name, cold):
            if cold:
                world.conn.executor.session.forget(heads_only=True)
            world.conn.execute(f"SELECT d, avg(v) FROM {name} GROUP BY 1").fetchall()

        for cold, when in ((False, "heads known"), (True, "heads checked anew")):
            jobs = [partial(ask, name, cold) for name in ("cut", "whole")]
            cut, whole = interleaved(*jobs, rounds=31)
            detail = f"{1000 * cut:.1f} ms against {1000 * whole:.1f} ms"
            report(f"aggregate after 3 exclusions, to none; {when}", cut / whole, detail=detail)
