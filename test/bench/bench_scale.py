"""What each device costs, with 10,000 of them on two shards. See docs/guides/shards.md."""

import tempfile
from contextlib import ExitStack
from pathlib import Path

from bench_load import FLEET, metered

from support.clusters import second_server
from support.measure import interleaved, report
from support.servers import temporary_server
from support.shards import distribute, linked_shards
from support.world import BULLA, temporary_world

DEVICES, HOURS = 10_000, 3
ALL = "SELECT count(*), avg(temp) FROM fleet"
ONE = f"{ALL} WHERE device = 'dev-7'"


def load(world, file, hours):
    """One record an epoch, so that the cost is that of the epochs."""
    with file.open("w") as out:
        out.write("device,ts,temp,humidity,pressure,battery,status\n")
        for hour in hours:
            rest = f"2024-01-01 {hour:02}:00Z,20.5,40,1000,3.3,ok\n"
            out.writelines(f"dev-{number},{rest}" for number in range(DEVICES))
    return metered(world, BULLA, "load", "fleet", file)


def disk(world):
    return world.raw.execute("SELECT * FROM bulla.sizes('fleet')").fetchone()


def measure(world, file):
    seconds, _ = load(world, file, range(1))
    report("a device's first load, with its enrolment", 1000 * seconds / DEVICES, unit=" ms")
    [(size,)] = world.raw.execute("SELECT sum(length(entry)) FROM bulla_data.manifest")
    report("manifest, a device", size // DEVICES, unit=" bytes")
    seconds, megabytes = load(world, file, range(1, HOURS))
    detail = f"{seconds:.0f} s; peak memory {megabytes:,.0f} MB"
    report(
        "a device's next load, of two epochs", 1000 * seconds / DEVICES, unit=" ms", detail=detail
    )
    records, proofs = (size // (DEVICES * HOURS) for size in disk(world))
    report("disk, a record", records, unit=" bytes")
    report("disk, an epoch's seal and nodes", proofs, unit=" bytes")
    for shard in world.shards:
        shard.run("VACUUM ANALYZE")
    world.raw.execute("VACUUM ANALYZE")
    for name, query in (("all devices", ALL), ("one device", ONE)):
        seconds, megabytes = metered(world, BULLA, "sql", query)
        detail = f"peak memory {megabytes:,.0f} MB"
        report(f"aggregate of {name}, new process", seconds, unit=" s", detail=detail)
        size = world.conn.execute(query).verdict.proof_bytes
        [seconds] = interleaved(lambda query=query: world.conn.execute(query), rounds=3)
        detail = f"first proof {size / 1000:,.0f} kB"
        report(f"aggregate of {name}, open connection", seconds, unit=" s", detail=detail)


def main():
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        server = stack.enter_context(temporary_server())
        machines = [stack.enter_context(second_server(server)) for _ in range(2)]
        world = stack.enter_context(temporary_world(server, directory / "keys"))
        world.shards = stack.enter_context(linked_shards(world.raw, machines))
        world.conn.execute(f"CREATE TABLE fleet ({FLEET}) WITH (device = 'device', time = 'ts')")
        distribute(world.raw, "fleet", world.shards)
        measure(world, directory / "rows.csv")
