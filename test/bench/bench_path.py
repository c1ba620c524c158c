"""The size of a path proof, and what it costs the gateway that checks, endorses and stores."""

import os
import statistics
import tempfile
import time
from pathlib import Path

from bench.bench_gateway import RECORDS, Device, send
from path.network import Relays, create_boards

from pgbulla.gateway.frames import ENDORSED
from pgbulla.manifest.endorsements import Claim, Proof
from pgbulla.manifest.paths import Path as RelayPath
from support.broker import temporary_broker
from support.gateway import running_gateway
from support.measure import report
from support.servers import temporary_server
from support.world import temporary_world

DEVICES, ROUNDS = 400, 5
NAMES = [f"relay{number}" for number in range(40)]


def arrive_endorsed(board, keys):
    """Makes the board's epochs come as the hop before the last would forward them."""
    path, plain = RelayPath(tuple(key.relay for key in keys)), board.epoch

    def epoch(records):
        *frames, seal = plain(records)
        claim = Claim(path, board.hash, Proof.start(time.time_ns() // 1000))
        for key in keys[:-1]:
            claim = claim._replace(proof=key.endorse(claim))
        return [*frames, board.frame(ENDORSED, bytes(claim.proof) + seal[22:-4])]

    board.epoch = epoch


def processor_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def ingest(world, relays, table, hops):
    """Seconds until all is acknowledged, and seconds of the gateway's own processor time."""
    boards, names = create_boards(world, table, DEVICES), NAMES[:hops]
    if hops:
        relays.require(world, table, boards, names)
        for board in boards:
            arrive_endorsed(board, [relays.keys[name] for name in names])
    devices = [Device(board, board.epoch(RECORDS)) for board in boards]
    options = relays.options(names[-1]) if hops else []
    with (
        temporary_broker() as broker,
        running_gateway(world.dsn, "--mqtt", broker.url, *options) as gateway,
    ):
        before = processor_seconds(gateway.process)
        seconds = send(broker, devices, lambda: all(device.acknowledged for device in devices))
        used = processor_seconds(gateway.process) - before
    cursor = world.conn.execute(f"SELECT count(*) FROM {table}")
    assert cursor.fetchall() == [(DEVICES * RECORDS,)]
    assert len(cursor.verdict.tables[0].paths) == (DEVICES if hops else 0)
    return seconds, used


def main():
    with (
        tempfile.TemporaryDirectory() as scratch,
        temporary_server() as server,
        temporary_world(server, Path(scratch, "keys")) as world,
    ):
        relays, runs = Relays(Path(scratch), NAMES), {0: [], 2: [], 40: []}
        for turn in range(ROUNDS):
            for hops, taken in runs.items():
                taken.append(ingest(world, relays, f"t{turn}_{hops}", hops))
        [sizes] = world.raw.execute(
            "SELECT min(length(proof)), max(length(proof)) FROM bulla_data.path_proofs"
        )
    detail = f"the longest stored; the shortest has {sizes[0]}"
    report("path proof, 2 and 40 hops", sizes[1], at_most=128, unit=" bytes", detail=detail)
    each = {
        hops: [statistics.median(c) * 1e6 / DEVICES / RECORDS for c in zip(*taken, strict=True)]
        for hops, taken in runs.items()
    }
    for hops in (2, 40):
        for at, what in enumerate(("time to store a record", "gateway process's CPU a record")):
            report(
                f"{what}, last of {hops} hops against no path",
                each[hops][at] / each[0][at],
                at_most=1.25,
                detail=f"{each[hops][at]:.1f} against {each[0][at]:.1f} us; epochs of {RECORDS}",
            )
