"""Samples: the bytes that they move, the cost of signing, and what a budget keeps."""

import ctypes
import subprocess
import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import mean

from bench_load import AIR, FLEET, write_fleet, write_tidy_beijing

from support import REAL_DATA, ROOT
from support.latency import relayed
from support.measure import interleaved, report
from support.servers import temporary_server
from support.world import temporary_world

EPOCH_ROWS = 3600
SOURCES = ("levels", "merkle", "pack", "seal", "sha256", "host/sign")


def build(directory):
    library = directory / "signing.so"
    sources = [Path(__file__).with_name("signing.c"), *(ROOT / f"client/{s}.c" for s in SOURCES)]
    flags = [
        "-O2",
        "-shared",
        "-fPIC",
        "-Wl,-Bsymbolic",
        "-DBULLA_OPENSSL",
        f"-I{ROOT}/client/include",
    ]
    subprocess.run(["cc", *flags, *sources, "-lsodium", "-lcrypto", "-o", library], check=True)
    signing = ctypes.CDLL(str(library))
    signing.chained.restype = signing.each.restype = ctypes.c_bool
    signing.start()
    return signing


def load(world, name, columns, options, file):
    world.conn.execute(
        f"CREATE TABLE {name} ({columns}) WITH (device = 'device', time = 'ts', {options})"
    )
    ran = world.bulla("load", name, file)
    assert ran.status == 0, ran.err


def moved(world, query):
    """The bytes that the server sends for a connection's first query, and its verdict."""
    with relayed(world.dsn) as relay, closing(world.connect(dsn=relay.dsn)) as conn:
        before = relay.received
        verdict = conn.execute(query).verdict
        return relay.received - before, verdict.tables[0]


def transfer(world, name):
    for table in ("gsc", "dtc"):
        whole, _ = moved(world, f"SELECT max(t.temp + 0) FROM {table} t")
        part, verdict = moved(world, f"SELECT max(temp) FROM {table} TABLESAMPLE BERNOULLI (1)")
        report(
            f"{name}: bytes of a 1% sample over a full scan's, {table.upper()}",
            100 * part / whole,
            at_most=3 if table == "gsc" else None,
            unit="%",
            detail=f"{part:,} of {whole:,} bytes; {verdict.sample.drawn:,} records",
        )


def signatures(world, name, signing):
    [(pack,)] = world.raw.execute(
        "SELECT bulla.pack(seq, time, payload)"
        " FROM (SELECT * FROM gsc ORDER BY device, seq LIMIT %s) records",
        [EPOCH_ROWS],
    )
    given = pack, ctypes.c_size_t(len(pack))
    # Hashing is all that chaining costs, and these instructions make it several times faster.
    hardware = (
        "with" if {"sha_ni", "sha2"} & set(Path("/proc/cpuinfo").read_text().split()) else "no"
    )
    for verifying, verb in enumerate(("signing", "verifying")):
        jobs = [
            partial(signing.each, *given, verifying),
            *(partial(signing.chained, *given, scheme, verifying) for scheme in (0, 1)),
        ]
        assert all(job() for job in jobs)
        each, dtc, gsc = interleaved(*jobs, rounds=9, clock=time.thread_time)
        for scheme, seconds in (("DTC", dtc), ("GSC", gsc)):
            detail = f"{seconds / EPOCH_ROWS * 1e9:,.0f} ns a record, {hardware} SHA instructions"
            title = f"{name}: {verb}, {scheme} over Ed25519 on each record"
            report(title, each / seconds, at_least=50, detail=detail)
        report(f"{name}: {verb}, GSC's speed over DTC's", dtc / gsc, at_least=1)


def budgets(world, name, columns, file, epoch, least):
    """Steady traffic uses a fixed part of any one budget, so they are spread over a doubling."""
    daily = "SELECT date_trunc('day', ts), avg(temp) FROM {} GROUP BY 1"
    truth = dict(world.conn.execute(daily.format("gsc")).fetchall())

    def error(source):
        found = world.conn.execute(daily.format(source)).fetchall()
        return mean(float(abs(v - truth[day])) for day, v in found if v is not None)

    used, sizes = [], [round(least * 2 ** (step / 3)) for step in range(3)]
    for budget in sizes:
        options = f"epoch = '1 {epoch}', signing = 'gsc', budget = {budget}"
        load(world, f"kept_{budget}", columns, options, file)
        counts = f"SELECT count(*) FROM kept_{budget} GROUP BY date_trunc('{epoch}', time, 'UTC')"
        kept = [count for (count,) in world.raw.execute(counts)]
        assert max(kept) <= budget
        used.append(100 * mean(kept) / budget)
    detail = ", ".join(f"{part:.0f}% of {n:,}" for part, n in zip(used, sizes, strict=True))
    report(f"{name}: budget used, about 75% in the paper", mean(used), unit="%", detail=detail)
    budget = sizes[1]
    place = f"row_number() OVER (PARTITION BY date_trunc('{epoch}', ts) ORDER BY ts, device)"
    first = f"(SELECT ts, temp, {place} AS place FROM gsc) t WHERE place <= {budget}"
    for how, source in (
        ("sampled", f"kept_{budget} TABLESAMPLE BERNOULLI (100)"),
        ("keeping the first", first),
    ):
        title = f"{name}: mean error of a daily mean temperature, {how}"
        report(title, error(source), unit=" °C", detail=f"budget of {budget:,} each {epoch}")


def measure(server, signing, name, columns, file, long_epoch, epoch, least):
    with (
        tempfile.TemporaryDirectory() as directory,
        temporary_world(server, Path(directory, "keys")) as world,
    ):
        for table in ("gsc", "dtc"):
            load(world, table, columns, f"epoch = '{long_epoch}', signing = '{table}'", file)
        transfer(world, name)
        signatures(world, name, signing)
        budgets(world, name, columns, file, epoch, least)


def main():
    with temporary_server() as server, tempfile.TemporaryDirectory() as directory:
        signing, file = build(Path(directory)), Path(directory, "rows.csv")
        if files := sorted(REAL_DATA.glob("beijing/*.csv")):
            write_tidy_beijing(file, files)
            names = [column.split()[0] for column in AIR.replace(",1)", ")").split(",")]
            file.write_text(file.read_text().replace("header", ",".join(names), 1))
            measure(server, signing, "Beijing", AIR, file, "150 days", "day", 2 * len(files) + 16)
        write_fleet(file, 10_000)
        measure(server, signing, "fleet of 1M rows", FLEET, file, "10 hours", "hour", 1000)
