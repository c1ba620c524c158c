"""What corrections cost an aggregate, and whether corrections and exclusions get slower."""

import random
import tempfile
from contextlib import ExitStack
from functools import partial
from itertools import count
from pathlib import Path

from pgbulla.owner import exclude
from pgbulla.read.cache import DEFAULT_BYTES
from support.measure import interleaved, report
from support.servers import temporary_server
from support.world import temporary_world

DEVICES, DAYS = 12, 1200
SCATTERED, EARLY, LATE, ROUNDS = 100, 40, 400, 11
AGGREGATE = "SELECT d, avg(v), max(v) FROM {} GROUP BY 1"


def fill(world, name):
    world.conn.execute(
        f"CREATE TABLE {name} (d integer, ts timestamptz, v numeric(4,1))"
        " WITH (device = 'd', time = 'ts', epoch = '1 day', corrections = 'on')"
    )
    world.conn.execute(
        f"INSERT INTO {name} SELECT d, to_timestamp(h * 3600), h % 500 / 10.0"
        f" FROM generate_series(1, {DEVICES}) d, generate_series(0, {24 * DAYS - 1}) h"
    )
    world.conn.execute("SET bulla.reason = 'benchmark'")


def corrector(world, name):
    """Each call commits the correction of one record, chosen at random."""
    chance = random.Random(18)
    statement = f"UPDATE {name} SET v = v + 1 WHERE d = %s AND ts = to_timestamp(%s * 3600)"

    def correct():
        params = chance.randint(1, DEVICES), chance.randrange(24 * DAYS)
        assert world.conn.execute(statement, params).rowcount == 1

    return correct


def excluder(world, name):
    """Each call makes another gap in the history of one device, which is the dearest case."""
    epochs, session = count(1, 2), world.conn.executor.session

    def give_up():
        epoch = next(epochs)
        assert exclude.give_up(session, name, "1", range(epoch, epoch + 1), "benchmark").new

    return give_up


def compare(measure, jobs, rounds, at_most=None):
    ours, base = interleaved(*jobs, rounds=rounds)
    detail = f"{1000 * ours:.1f} ms against {1000 * base:.1f} ms"
    report(measure, ours / base, at_most=at_most, detail=detail)


def aggregates(corrected, plain):
    def ask(conn):
        assert conn.execute(AGGREGATE.format("t")).verdict.tables[0].plan == "summaries"

    def ask_afresh(conn):
        conn.executor.session.forget()
        ask(conn)

    def connect_and_ask(world):
        with world.connect() as conn:
            ask(conn)

    measure, worlds = (
        f"aggregate after {SCATTERED} scattered corrections, to before",
        (corrected, plain),
    )
    for cache, when in ((DEFAULT_BYTES, "repeated"), (0, "repeated, with no cache")):
        with corrected.connect(cache=cache) as one, plain.connect(cache=cache) as other:
            compare(f"{measure}; {when}", [partial(ask, c) for c in (one, other)], 31, 2)
    compare(f"{measure}; with connecting", [partial(connect_and_ask, w) for w in worlds], 7, 2)
    jobs = [partial(ask_afresh, world.conn) for world in worlds]
    compare(f"{measure}; manifest, heads and corrections checked anew", jobs, 11)


def main():
    with ExitStack() as stack:
        server = stack.enter_context(temporary_server())
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        # A database each, so that the early ones do not share the long manifest.
        late, early = (stack.enter_context(temporary_world(server, home / name)) for name in "ab")
        for world in (late, early):
            fill(world, "t")

        def grown(what, jobs, done=0):
            for job, times in zip(jobs, (LATE - done, EARLY), strict=True):
                for _ in range(times - ROUNDS // 2 - 1):
                    job()
            compare(f"the {LATE}th {what}, to the {EARLY}th", jobs, ROUNDS, 2)

        jobs = [corrector(world, "t") for world in (late, early)]
        for _ in range(SCATTERED):
            jobs[0]()
        aggregates(late, early)
        grown("correction", jobs, SCATTERED)
        for world in (late, early):
            fill(world, "u")
        grown("exclusion", [excluder(world, "u") for world in (late, early)])
