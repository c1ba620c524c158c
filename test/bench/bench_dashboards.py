"""What dashboards ask of a fleet of servers, beside the same queries on an indexed plaintext table.

The data and the kinds of query follow the cpu-only case of the Time Series Benchmark Suite.
"""

import tempfile
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import psycopg
import pyarrow as pa

import pgbulla
from pgbulla.core.rows import COPY_HEADER, COPY_TRAILER, binary_copy
from pgbulla.owner import admin
from pgbulla.owner.write import appending
from support.latency import relayed
from support.measure import interleaved, report
from support.servers import temporary_server
from support.world import printed, temporary_world

START = datetime(2025, 6, 1, tzinfo=UTC)
MACHINES, READINGS = 100, 10_080
GAUGES = [f"g{number}" for number in range(10)]
ALLOWANCE, LATENCY = 0.010, 0.020


def window(first, last):
    return f"ts >= '2025-06-01 {first}:07Z' AND ts < '2025-06-01 {last}:07Z'"


def named(condition):
    return f"machine IN (SELECT id FROM machines WHERE {condition})"


MINUTE = "date_trunc('minute', ts)"
QUERIES = {
    "one machine, an hour by minute": f"""SELECT {MINUTE}, max(g0) FROM load
        WHERE {named("label = 'm31'")} AND {window("09:41", "10:41")} GROUP BY 1 ORDER BY 1""",
    "one machine, five gauges, 12 hours": f"""
        SELECT {MINUTE}, max(g0), max(g1), max(g2), max(g3), max(g4) FROM load
        WHERE {named("label = 'm64'")} AND {window("05:23", "17:23")} GROUP BY 1 ORDER BY 1""",
    "eight machines, 8 hours by hour": f"""
        SELECT to_timestamp(extract(epoch FROM ts)::int / 3600 * 3600), max(g1), min(g4), max(g8)
        FROM load WHERE {named("id % 12 = 7")} AND {window("11:12", "19:12")}
        GROUP BY 1 ORDER BY 1""",
    "all machines, 12 hourly means": f"""
        WITH hourly AS (SELECT date_trunc('hour', ts) AS hour, machine, avg(g2) AS mean FROM load
                        WHERE {window("06:34", "18:34")} GROUP BY 1, 2)
        SELECT hour, label, round(mean::numeric, 6) FROM hourly JOIN machines ON id = machine
        ORDER BY 1, 2""",
    "the last five minutes before a time": f"""SELECT {MINUTE}, max(g5) FROM load
        WHERE ts < '2025-06-01 21:18:07Z' GROUP BY 1 ORDER BY 1 DESC LIMIT 5""",
    "one machine's high readings": f"""SELECT * FROM load WHERE g0 > 90
        AND machine = (SELECT id FROM machines WHERE label = 'm12') AND {window("03:50", "15:50")}
        ORDER BY ts""",
    "high readings of all, 12 hours": f"""SELECT machine, count(*) FILTER (WHERE g3 > 90) FROM load
        WHERE {window("07:05", "19:05")} GROUP BY 1 ORDER BY 1""",
    "each machine's last reading": """SELECT label, newest.* FROM machines,
        LATERAL (SELECT * FROM load WHERE machine = id ORDER BY ts DESC LIMIT 1) newest
        ORDER BY label""",
    "idle machines of a rack, 10 minutes": f"""SELECT label FROM machines JOIN load ON machine = id
        WHERE rack = 'r2' AND {window("13:27", "13:37")}
        GROUP BY 1 HAVING avg(g6) < 30 ORDER BY 1""",
    "readings in the last 5 minutes": """SELECT count(*) FROM load
        WHERE ts > (SELECT max(ts) FROM load) - interval '5 min'""",
    "a preview": "SELECT count(*) FROM (SELECT * FROM load LIMIT 10) preview",
    "a percentile of everything, by rack": """
        SELECT rack, percentile_disc(0.95) WITHIN GROUP (ORDER BY g7)
        FROM load JOIN machines ON id = machine GROUP BY 1 ORDER BY 1""",
}


def fill(world, twin=True):
    """Bulla's table has the default options, and the twin's rows lie in the order of time."""
    gauges = ", ".join(f"{gauge} double precision" for gauge in GAUGES)
    world.create(
        f"CREATE TABLE load (ts timestamptz, machine integer, {gauges})"
        " WITH (device = 'machine', time = 'ts')"
    )
    world.raw.execute(
        "CREATE TABLE machines AS SELECT id, 'm' || id AS label, 'r' || id % 4 AS rack"
        f" FROM generate_series(1, {MACHINES}) id; ALTER TABLE machines ADD PRIMARY KEY (id)"
    )
    rng, ticks, batches = np.random.default_rng(2), np.arange(READINGS), []
    times = pa.array((int(START.timestamp()) + 10 * ticks) * 1_000_000)
    names = [str(machine) for machine in range(1, MACHINES + 1)]
    with world.session() as session:
        admin.enrol(session, "load", dict.fromkeys(names))
        with appending(session, {"load": names}) as appenders:
            schema = appenders["load"].table.schema.arrow
            for name in names:
                waves = 46 * np.sin(ticks / 400 + rng.uniform(0, 7, (len(GAUGES), 1)))
                values = np.round(48 + waves + rng.uniform(0, 4, waves.shape))
                machine = pa.repeat(pa.scalar(int(name), pa.int32()), READINGS)
                batches.append(
                    pa.record_batch([times.view(schema[0].type), machine, *values], schema)
                )
                appenders["load"].append(batches[-1])
    if not twin:
        return
    rows = pa.Table.from_batches(batches).sort_by("ts").to_batches()
    with world.twin.cursor().copy("COPY load FROM STDIN (FORMAT binary)") as copy:
        copy.write(COPY_HEADER + b"".join(map(binary_copy, rows)) + COPY_TRAILER)
    world.twin.execute("CREATE INDEX ON load (machine, ts DESC); CREATE INDEX ON load (ts DESC)")
    world.raw.execute("VACUUM ANALYZE")
    world.raw.execute("CHECKPOINT")


def measure(world, dsn, relay=None):
    """For each query: the seconds of plaintext, of Bulla without and with a cache; their trips."""
    with ExitStack() as stack:
        plain = stack.enter_context(psycopg.connect(dsn, autocommit=True))
        plain.execute("SET search_path = twin, public; SET TimeZone = UTC")
        ours = [
            stack.enter_context(pgbulla.connect(dsn, keys=world.keys, timezone="UTC", **options))
            for options in ({"cache": 0}, {})
        ]
        for name, query in QUERIES.items():
            expected, trips = printed(plain.execute(query)), []
            for connection in ours:
                assert printed(connection.execute(query).result.cursor) == expected, name
                before = relay.trips if relay else 0
                connection.execute(query)
                trips.append(relay.trips - before if relay else 0)
            jobs = [lambda c=c, query=query: c.execute(query).fetchall() for c in (plain, *ours)]
            yield name, interleaved(*jobs, rounds=3 if relay else 7), trips


def summarise(title, results, targets=(None, None)):
    for at, kind in ((1, "nothing cached"), (2, "cached")):
        ratios = {name: times[at] / (times[0] + ALLOWANCE) for name, times, _ in results}
        worst, (mean, most) = max(ratios, key=ratios.get), targets[at - 1] or (None, None)
        report(f"{title}, {kind}: geometric mean", geometric_mean(ratios.values()), at_most=mean)
        report(f"{title}, {kind}: worst", ratios[worst], at_most=most, detail=worst)


def run(world):
    near = list(measure(world, world.dsn))
    summarise("12 queries", near, [(3, 12), (1, 4)])
    with relayed(world.dsn, LATENCY) as relay:
        far = list(measure(world, relay.dsn, relay))
    for at, (kind, most) in enumerate([("nothing cached", 8), ("cached", 2)]):
        report(f"most round trips, {kind}", max(t[at] for *_, t in far), at_most=most, unit="")
    summarise("with 20 ms of latency", far)
    for (name, (plain, cold, warm), _), (*_, trips) in zip(near, far, strict=True):
        detail = (
            f"{cold * 1000:,.1f} ms in {trips[0]} trips; cached, {warm * 1000:,.1f} ms in"
            f" {trips[1]}; plaintext {plain * 1000:,.1f} ms"
        )
        report(name, cold / (plain + ALLOWANCE), detail=detail)


def tiny_epochs(world):
    """Six records to an epoch. `v + 0` asks the same, in a way that summaries cannot serve."""
    world.conn.execute(
        "CREATE TABLE tiny (d int, ts timestamptz, v numeric(6,1))"
        " WITH (device = 'd', time = 'ts', epoch = '1 minute')"
    )
    world.conn.execute(
        "INSERT INTO tiny SELECT d, timestamptz '2025-06-01Z' + i * interval '10 s', i % 977"
        " FROM generate_series(1, 10) d, generate_series(0, 4319) i"
    )
    world.raw.execute("VACUUM ANALYZE")
    for unit in ("minute", "hour"):
        query = f"SELECT date_trunc('{unit}', ts), d, avg({{}}) FROM tiny GROUP BY 1, 2"
        jobs = [partial(world.conn.execute, query.format(value)) for value in ("v", "v + 0")]
        chosen, scan = interleaved(*jobs)
        detail = f"{chosen * 1000:,.0f} ms by {jobs[0]().verdict.tables[0].plan}"
        detail += f" against {scan * 1000:,.0f} ms"
        report(f"one-minute epochs, by {unit}, beside a scan", chosen / scan, detail=detail)


def main():
    with (
        temporary_server() as server,
        tempfile.TemporaryDirectory() as keys,
        temporary_world(server, Path(keys)) as world,
    ):
        fill(world)
        run(world)
        tiny_epochs(world)
