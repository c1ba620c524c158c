"""The disk that boards' records take in a packed table, beside the indexed plaintext table.

Each device of the plaintext table becomes a board, which sends its rows through a gateway.
"""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import bench_dashboards
import bench_load
import psycopg
from bench_columnar import disk, new_world
from psycopg.rows import dict_row

import pgbulla
from support import REAL_DATA
from support.broker import temporary_broker
from support.gateway import running_gateway
from support.lifecycle import run
from support.servers import temporary_server

TARGET = 0.6
# Of the dashboards' machines.
DEVICES = 20
AT_ONCE = 3


def create(world, columns, epoch):
    options = f"device = 'device', time = 'ts', epoch = '{epoch}'"
    world.create(f"CREATE TABLE readings ({columns}) WITH ({options})")


def copy(world, file):
    with world.twin.cursor().copy("COPY readings FROM STDIN (FORMAT csv, HEADER)") as rows:
        rows.write(file.read_bytes())


def beijing(world, file):
    bench_load.write_tidy_beijing(file, sorted(REAL_DATA.glob("beijing/*.csv")))
    create(world, bench_load.AIR, "14 days")
    world.twin.execute("CREATE INDEX ON readings (device, ts)")
    copy(world, file)


def fleet(world, file):
    bench_load.write_fleet(file, 5000)
    create(world, bench_load.FLEET, "1 hour")
    world.twin.execute("CREATE INDEX ON readings (device, ts)")
    copy(world, file)


def dashboards(world, _):
    gauges = bench_dashboards.GAUGES
    create(world, f"ts timestamptz, device int, {' float8, '.join(gauges)} float8", "1 hour")
    world.twin.execute(
        f"""INSERT INTO readings
            SELECT '{bench_dashboards.START}'::timestamptz + i * interval '10 s',
                   device, {", ".join(["round(100 * random())"] * len(gauges))}
            FROM generate_series(0, {bench_dashboards.READINGS - 1}) i,
                 generate_series(1, {DEVICES}) device ORDER BY 1, 2;
            CREATE INDEX ON readings (device, ts DESC); CREATE INDEX ON readings (ts DESC)"""
    )


def send(world, broker, directory):
    def board(name):
        query = "SELECT * FROM twin.readings WHERE device = %s ORDER BY ts"
        files = directory / f"{name}.blob", directory / f"{name}.journal"
        with (
            psycopg.connect(world.dsn, row_factory=dict_row, autocommit=True) as source,
            pgbulla.Device(*files, mqtt=broker.url, message_size=32_768) as device,
        ):
            for row in source.execute(query, [name]):
                del row["device"]
                device.append(row)
            device.flush(120)
        files[1].unlink()

    names = [name for (name,) in world.twin.execute("SELECT DISTINCT device FROM readings")]
    for name in names:
        run(world, "device", "add", "readings", name, "-o", directory / f"{name}.blob")
    with ThreadPoolExecutor(AT_ONCE) as threads:
        list(threads.map(board, names))


def measure(server, name, fill):
    with ExitStack() as stack:
        world, broker = map(stack.enter_context, (new_world(server), temporary_broker()))
        # A journal syncs each record, which is not what is measured.
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm")))
        fill(world, directory / "rows.csv")
        with running_gateway(world.dsn, "--mqtt", broker.url):
            send(world, broker, directory)
        world.same("SELECT * FROM readings ORDER BY device, ts")
        # As autovacuum would, for the frames that waited for their seals.
        world.raw.execute("VACUUM")
        disk(world, f"records from boards, {name}", TARGET)


def main():
    with temporary_server() as server:
        if any(REAL_DATA.glob("beijing/*.csv")):
            measure(server, "Beijing", beijing)
        measure(server, "the fleet", fleet)
        measure(server, "the dashboards' table", dashboards)
