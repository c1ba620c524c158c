"""Clients of `bulla serve`, beside plaintext and the driver, on the data of bench_dashboards."""

import re
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from time import perf_counter

import psycopg
from bench_dashboards import QUERIES, fill

import pgbulla
from support.measure import interleaved, report
from support.servers import temporary_server
from support.serving import serving
from support.world import printed, temporary_world

CLIENTS, ALLOWANCE = 20, 0.020
SMALL = "SELECT * FROM load WHERE machine = 7 ORDER BY ts DESC LIMIT 1"


def connecting(world, served):
    def visit(dsn, **options):
        with psycopg.connect(dsn, autocommit=True, **options) as client:
            return client.execute(SMALL).fetchall()

    jobs = partial(visit, world.dsn, options="-c search_path=twin"), partial(visit, served.dsn)
    assert jobs[0]() == jobs[1]()
    plain, ours = interleaved(*jobs, rounds=25)
    detail = f"{ours * 1000:.1f} ms; plaintext {plain * 1000:.1f} ms"
    ratio = ours / (3 * plain + ALLOWANCE)
    report("connect and ask, of 3x plaintext plus 20 ms", ratio, at_most=1, detail=detail)


def workload(world, served, expected, title, **options):
    times = {}
    with (
        served.connect(prepare_threshold=None) as client,
        pgbulla.connect(world.dsn, keys=world.keys, timezone="UTC", **options) as driver,
    ):
        for name, query in QUERIES.items():
            assert printed(client.execute(query)) == expected[name], name
            driver.execute(query)
            jobs = [lambda c=c, query=query: c.execute(query).fetchall() for c in (driver, client)]
            times[name] = interleaved(*jobs, rounds=7)
    ratios = {name: ours / drivers for name, (drivers, ours) in times.items()}
    worst = max(ratios, key=ratios.get)
    detail = f"{worst}: {times[worst][1] * 1000:.1f} ms against {times[worst][0] * 1000:.1f} ms"
    title = f"12 queries beside the driver, {title}"
    report(f"{title}: geometric mean", geometric_mean(ratios.values()), at_most=1.2)
    report(f"{title}: worst", ratios[worst], detail=detail)


def megabytes(served):
    """Of all its processes, counting shared pages once, and of its files, which are in memory."""
    total = 0
    for process in served.processes():
        with suppress(OSError, TypeError):  # it has just ended
            sizes = Path(f"/proc/{process}/smaps_rollup").read_text()
            total += 1024 * int(re.search(r"^Pss:\s+(\d+)", sizes, re.MULTILINE)[1])
    for file in served.directory.rglob("*"):
        with suppress(OSError):
            total += 512 * file.lstat().st_blocks
    return total / 1e6


def crowd(served, expected):
    """From a cold start, each client runs the whole workload, starting at another query."""
    names, together = list(QUERIES), threading.Barrier(CLIENTS)

    def work(number):
        first = number % len(names)
        with served.connect() as client:
            together.wait()
            turns = names[first:] + names[:first]
            return sum(printed(client.execute(QUERIES[n])) != expected[n] for n in turns)

    start, peak = perf_counter(), 0
    with ThreadPoolExecutor(CLIENTS) as threads:
        running = [threads.submit(work, number) for number in range(CLIENTS)]
        while wait(running, 0.1).not_done:
            peak = max(peak, megabytes(served))
    detail = f"{CLIENTS * len(names)} queries in {perf_counter() - start:.1f} s"
    wrong = sum(each.result() for each in running)
    report(f"{CLIENTS} clients at once: wrong answers", wrong, at_most=0, unit="", detail=detail)
    report(f"{CLIENTS} clients at once: peak memory in all", peak, at_most=600, unit=" MB")


def run(world):
    expected = {name: printed(world.twin.execute(query)) for name, query in QUERIES.items()}
    with serving(world, "--ordinary-table", "machines") as served:
        crowd(served, expected)
        connecting(world, served)
        workload(world, served, expected, "cached")
    with serving(world, "--ordinary-table", "machines", "--cache", "0") as served:
        workload(world, served, expected, "nothing cached", cache=0)


def main():
    with (
        temporary_server() as server,
        tempfile.TemporaryDirectory() as keys,
        temporary_world(server, Path(keys)) as world,
    ):
        fill(world)
        run(world)
