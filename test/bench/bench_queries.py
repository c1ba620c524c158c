"""Verified scans, aggregates from summaries and latest values, beside the plaintext twin."""

import random
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor, wait
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import mean

import numpy as np
import pyarrow as pa

from pgbulla.core.history import NODE_SIZE
from pgbulla.core.rows import COPY_HEADER, COPY_TRAILER, binary_copy
from pgbulla.manifest.state import FILTER_ERROR_RATE
from pgbulla.owner import admin
from pgbulla.owner.write import appending
from support import REAL_DATA
from support.measure import interleaved, metered, report
from support.servers import temporary_server
from support.world import BULLA, temporary_world

START = datetime(2024, 1, 1, tzinfo=UTC)
DEVICES = [f"dev-{number:03}" for number in range(100)]
RECORDS, HOURS = 100_000, 277
TAGS = pa.array([*(f"t{number}" for number in range(1000)), "gone"])
AGGREGATE = (
    "SELECT device, count(*), avg(temp), max(pressure) FROM {} WHERE ts >= %s AND ts < %s GROUP"
    " BY 1 ORDER BY 1"
)


def batches(schema, records, step):
    """The short text is the key. One of its values is last written 1M records before the end."""
    rng = np.random.default_rng(1)
    for number, name in enumerate(DEVICES):
        tags = rng.integers(len(TAGS) - 1, size=records)
        if number == 37:
            tags[-10_001] = len(TAGS) - 1
        seconds = int(START.timestamp()) + step * np.arange(records)
        numbers = [
            pa.array(rng.integers(low, high, size=records)).cast(pa.decimal128(19)).view(field.type)
            for (low, high), field in zip(
                [(-2000, 4000), (0, 1000), (9500, 10500), (3000, 4200)],
                list(schema)[2:6],
                strict=True,
            )
        ]
        times = pa.array(seconds * 1_000_000).view(schema[1].type)
        yield pa.record_batch([pa.repeat(name, records), times, *numbers, TAGS.take(tags)], schema)


def fill(world, name, records, step, twin):
    world.create(
        f"CREATE TABLE {name} (device text, ts timestamptz, temp numeric(5,2), humidity"
        " numeric(4,1),"
        " pressure numeric(5,1), battery numeric(4,3), tag text)"
        " WITH (device = 'device', time = 'ts', epoch = '1 hour', key = 'tag')"
    )
    with world.session() as session:
        admin.enrol(session, name, dict.fromkeys(DEVICES))
        with appending(session, {name: DEVICES}) as appenders:
            for batch in batches(appenders[name].table.schema.arrow, records, step):
                appenders[name].append(batch)
                if twin:
                    with world.twin.cursor().copy(
                        f"COPY {name} FROM STDIN (FORMAT binary)"
                    ) as copy:
                        copy.write(COPY_HEADER + binary_copy(batch) + COPY_TRAILER)
    world.twin.execute(f"CREATE INDEX ON {name} (device, ts)")


def runs(connection, query, *params):
    return lambda: connection.execute(query, params or None).fetchall()


def scan(world, name, query):
    def verified():
        return world.conn.execute(query).fetch_arrow()

    rows = verified().num_rows
    ours, plain = interleaved(verified, runs(world.twin, query), rounds=3)
    detail = f"{rows / ours:,.0f} rows/s against {rows / plain:,.0f}"
    report(f"verified scan into Arrow, {name}", plain / ours, at_least=2, detail=detail)


def whole_scan(world):
    """All 10M rows to CSV, in the order of time, while the scratch space is watched."""
    command = BULLA, "sql", "--format", "csv", "SELECT * FROM fleet ORDER BY ts"
    with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch, ThreadPoolExecutor(1) as pool:
        Path(scratch).chmod(0o711)
        running, most = pool.submit(metered, world, "env", f"BULLA_SCRATCH={scratch}", *command), 0
        while not wait([running], 0.5).done:
            used = subprocess.run(["du", "-sb", scratch], capture_output=True).stdout
            most = max(most, int(used.split()[0]))
    seconds, memory = running.result()
    detail = f"{seconds:.0f} s"
    report("10M rows to CSV, peak memory", memory, at_most=500, unit=" MB", detail=detail)
    report("10M rows to CSV, scratch space", most / 1e6, at_most=64, unit=" MB")


def aggregate(world, name, first, last, target):
    query, window = AGGREGATE.format("fleet"), [START + first, START + last]
    size = world.same(query, window, plan="summaries").verdict.proof_bytes
    ours, plain = interleaved(runs(world.conn, query, *window), runs(world.twin, query, *window))
    detail = f"{ours * 1000:.1f} ms against {plain * 1000:.0f} ms; proof {size / 1000:,.0f} kB"
    report(f"aggregate, {name}", plain / ours, at_least=target, detail=detail)


def growth(world, name, stretch):
    """Ten seeded windows with whole-hour edges, stretched as the history is or not."""
    chance = random.Random(1)
    edges = [sorted(chance.sample(range(HOURS), 2)) for _ in range(10)]
    sizes = {}

    def job(table, factor):
        windows = [[START + timedelta(hours=at * factor) for at in pair] for pair in edges]

        def run():
            answers = [world.conn.execute(AGGREGATE.format(table), window) for window in windows]
            sizes[table] = mean(answer.verdict.proof_bytes for answer in answers)

        run()
        return run

    short, long = interleaved(job("fleet", 1), job("longer", stretch))
    detail = f"{long * 100:.1f} ms against {short * 100:.1f} ms"
    report(f"ten times the history, {name}: time", long / short, at_most=1.5, detail=detail)
    detail = f"{sizes['longer'] / 1000:,.0f} kB against {sizes['fleet'] / 1000:,.0f} kB"
    ratio = sizes["longer"] / sizes["fleet"]
    report(f"ten times the history, {name}: proof size", ratio, at_most=1.5, detail=detail)


def latest(world):
    query = "SELECT * FROM fleet WHERE tag = 'gone' ORDER BY ts DESC LIMIT 1"
    answer = world.same(query, plan="freshness proof")
    since, size = answer.fetchone()[1], answer.verdict.proof_bytes

    def since_then():
        return world.conn.execute("SELECT * FROM fleet WHERE ts > %s", [since]).fetch_arrow()

    # The same question, put so that no filter can serve it.
    by_scan = query.replace("tag =", "ts >= %s AND tag || '' =")
    world.same(by_scan, [since], plan="verified scan")
    assert since_then().num_rows == 1_000_000
    jobs = runs(world.conn, query), runs(world.conn, by_scan, since), since_then
    ours, *scans = interleaved(*jobs, rounds=7)
    for name, taken in zip(
        ["the same query by scan", "a bare scan into Arrow"], scans, strict=True
    ):
        detail = f"{ours * 1000:.1f} ms against {taken * 1000:.0f} ms"
        report(
            f"latest value 1M records back, beside {name}", taken / ours, at_least=50, detail=detail
        )
    entry = NODE_SIZE + world.conn.executor.session.manifest.tables["fleet"].filter_size
    paper = (1 - FILTER_ERROR_RATE) / (1 - 2 * FILTER_ERROR_RATE)
    detail = (
        f"{size / len(DEVICES) / entry:.1f} nodes with filters a device; the paper expects"
        f" {paper:.2f} a subtree"
    )
    report("its proof", size // 1000, unit=" kB", detail=detail)


def skipping(world):
    """Five records stand out, each on another device."""
    spikes = (
        "SELECT 'dev-0' || 11 * i, timestamptz '2024-01-12 13:50Z', 50 + i"
        " FROM generate_series(1, 5) i"
    )
    world.both(f"INSERT INTO fleet (device, ts, temp) {spikes}")
    world.conn.execute("ALTER TABLE fleet SET (skipping = 'temp')")
    for name, clauses in [
        ("a condition that few records pass", "WHERE temp > 45 ORDER BY device"),
        ("the ten greatest values", "ORDER BY temp DESC LIMIT 10"),
    ]:
        query = f"SELECT temp FROM fleet {clauses}"
        [table] = world.same(query, plan="skipping scan").verdict.tables
        ours, plain = interleaved(runs(world.conn, query), runs(world.twin, query))
        detail = f"{ours * 1000:.1f} ms against {plain * 1000:.0f} ms"
        detail += f"; {table.records_read:,} records read"
        report(f"skipping, {name}", plain / ours, detail=detail)


def beijing(world, files):
    assert world.bulla("load", "air", *files, "--create").status == 0
    table = world.conn.execute("SELECT * FROM air").fetch_arrow()
    columns = world.conn.executor.session.manifest.tables["air"].schema.columns
    world.twin.execute(f"CREATE TABLE air ({', '.join(f'c{c.id} {c.type}' for c in columns)})")
    with world.twin.cursor().copy("COPY air FROM STDIN (FORMAT binary)") as copy:
        copy.write(COPY_HEADER + b"".join(map(binary_copy, table.to_batches())) + COPY_TRAILER)


def main():
    day, minutes = timedelta(days=1), timedelta(minutes=25)
    with (
        temporary_server() as server,
        tempfile.TemporaryDirectory() as keys,
        temporary_world(server, Path(keys)) as world,
    ):
        fill(world, "fleet", RECORDS, 10, twin=True)
        # Whole epochs are answered without their records, so these need only be few.
        fill(world, "longer", 4 * 10 * (HOURS + 1), 900, twin=False)
        if files := sorted(REAL_DATA.glob("beijing/*.csv")):
            beijing(world, files)
        world.raw.execute("VACUUM ANALYZE")
        world.raw.execute("CHECKPOINT")
        scan(world, "1M rows of the fleet", "SELECT * FROM fleet WHERE device < 'dev-010'")
        if files:
            scan(world, "Beijing", "SELECT * FROM air")
        aggregate(world, "a week of whole epochs", 2 * day, 9 * day, 20)
        aggregate(world, "a day of whole epochs", 2 * day, 3 * day, 20)
        aggregate(world, "a week with both edges cut", 2 * day + minutes, 9 * day + minutes, 4)
        aggregate(world, "a day with both edges cut", 2 * day + minutes, 3 * day + minutes, 4)
        growth(world, "same windows", 1)
        growth(world, "windows ten times as long", 10)
        latest(world)
        skipping(world)
        whole_scan(world)
