"""Loading and auditing: time beside psql's \\copy, storage, memory, and the tree's cost."""

import csv
import itertools
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.csv

from pgbulla.core.binding import ffi, lib
from pgbulla.core.crypto import SigningKey
from pgbulla.core.layout import Layout
from pgbulla.core.writer import Writer
from pgbulla.files import Options, read_files
from pgbulla.postgres.cluster import program
from support import REAL_DATA
from support.measure import metered, report
from support.servers import temporary_server
from support.world import BULLA, temporary_world

FLEET = """device text, ts timestamptz, temp numeric(5,2), humidity numeric(4,1),
           pressure numeric(5,1), battery numeric(4,3), status text"""
AIR = """device text, ts timestamptz, pm25 numeric(6,1), pm10 numeric(6,1), so2 numeric(6,1),
         no2 numeric(6,1), co integer, o3 numeric(6,1), temp numeric(4,1), pres numeric(5,1),
         dewp numeric(4,1), rain numeric(4,1), wd text, wspm numeric(4,1)"""


def write_fleet(path, records):
    """100 devices, a record from each every 10 s, in the order of time."""
    rng, step = np.random.default_rng(1), 5000
    names = pa.array([f"dev-{number:03}" for number in range(100)])

    def decimals(low, high, places):
        spelled = pa.array([f"{n / 10**places:.{places}f}" for n in range(low, high)])
        return spelled.take(rng.integers(high - low, size=100 * step))

    with path.open("wb") as file:
        file.write(b"device,ts,temp,humidity,pressure,battery,status\n")
        for start in range(0, records, step):
            seconds = 1_704_067_200 + 10 * np.arange(start, start + step)
            times = pa.array(seconds, pa.timestamp("s", "UTC")).cast(pa.string())
            columns = [
                names.take(np.tile(np.arange(100), step)),
                times.take(np.repeat(np.arange(step), 100)),
                *itertools.starmap(
                    decimals, [(-2000, 4000, 2), (0, 1000, 1), (9500, 10500, 1), (3000, 4200, 3)]
                ),
                pa.array(["ok", "low", "warn", "fault"]).take(rng.integers(4, size=100 * step)),
            ]
            options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
            pyarrow.csv.write_csv(pa.table(columns, list("abcdefg")), file, options)


def write_tidy_beijing(path, files):
    """One file with one time column, since that is all that \\copy can take."""
    with path.open("w") as out:
        out.write("header\n")
        for file in files:
            for row in list(csv.reader(file.read_text().splitlines()))[1:]:
                values = ("" if cell == "NA" else cell for cell in row[5:17])
                print(row[17], "{}-{}-{} {}:00".format(*row[1:5]), *values, sep=",", file=out)


def timed(job, *arguments):
    start = time.perf_counter()
    job(*arguments)
    return time.perf_counter() - start


@contextmanager
def tables(server, columns, epoch):
    with tempfile.TemporaryDirectory() as keys, temporary_world(server, Path(keys, "k")) as world:
        options = f"device = 'device', time = 'ts', epoch = '{epoch}'"
        world.create(f"CREATE TABLE readings ({columns}) WITH ({options})")
        world.twin.execute("CREATE INDEX ON readings (device, ts)")
        yield world


def one_round(world, tidy, files, options):
    copy = f"\\copy twin.readings FROM '{tidy}' (FORMAT csv, HEADER)"
    plain, _ = metered(world, program("psql"), "-X", world.dsn, "-c", copy)
    load, load_memory = metered(world, BULLA, "load", "readings", *files, *options)
    counts = "SELECT count(*) FROM public.readings UNION SELECT count(*) FROM twin.readings"
    assert len(world.raw.execute(counts).fetchall()) == 1
    sizes = dict(
        world.raw.execute(
            """SELECT relnamespace = 'twin'::regnamespace, sum(pg_total_relation_size(oid))::float
               FROM pg_class WHERE relkind = 'r' AND relnamespace::regnamespace::text
                   IN ('twin', 'public', 'bulla_data') GROUP BY 1"""
        )
    )
    return SimpleNamespace(
        plain=plain, load=load, load_memory=load_memory, size=sizes[False], plain_size=sizes[True]
    )


def tree_on_client(world, files, options):
    """Sealing without the signature, and what the summaries add to encrypting the records."""
    with world.session() as session, session.snapshot() as snapshot:
        table = snapshot.table("readings")
        keys = session.keyring.range_keys(table, 0)
    # Columns that are not exact are only counted, not summed.
    unsummed = Layout(table.schema, table.key, table.filter_size, table.filter_height)
    for at in range(unsummed.c.count):
        if unsummed.c.columns[at].kind == lib.BULLA_EXACT:
            unsummed.c.columns[at].kind = lib.BULLA_FIXED

    class Timed(Writer):
        sealing = 0

        def seal(self):
            self.sealing += timed(super().seal)

    total, unsigned = 0, SimpleNamespace(secret=ffi.NULL)
    with read_files(files, options, table.schema) as source:
        for batch in source.batches():
            full, bare = (Timed(layout, keys, unsigned, "d") for layout in (table.layout, unsummed))
            total += timed(full.write, batch) - (timed(bare.write, batch) - bare.sealing)
    return total


def tree_on_server(world):
    """Storing the nodes again, and checking their chain less the time its signatures take."""
    world.raw.execute(
        """CREATE TEMPORARY TABLE sent AS
           SELECT s.device, s.epoch, s.seal || (
               SELECT string_agg(node || summary || filter, '' ORDER BY id) FROM bulla_data.nodes_1
               WHERE id BETWEEN bulla.node_id(s.device, s.epoch, 0)
                            AND bulla.node_id(s.device, s.epoch, 63)) AS bundle
           FROM bulla_data.seals_1 s;
           CREATE TABLE nodes_again (LIKE bulla_data.nodes_1 INCLUDING ALL)"""
    )
    store = "INSERT INTO nodes_again SELECT n.* FROM sent, bulla.read_nodes(bundle) n"
    check = """SELECT bulla.check_chain(owner, uuid, device, public_key, '', '', ARRAY(
                   SELECT bundle FROM sent WHERE sent.device = r.device ORDER BY epoch))
               FROM bulla_data.tables, bulla_data.roster r"""
    [(seals,)] = world.raw.execute("SELECT count(*) FROM sent")
    key, digest = SigningKey(bytes(32)), bytes(32)
    signed = key.sign(digest), digest, key.public
    signatures = timed(lambda: [lib.bulla_signed(*signed) for _ in range(seals)])
    return timed(world.raw.execute, store), max(0, timed(world.raw.execute, check) - signatures)


def measure(server, name, columns, epoch, tidy, files=None, rounds=1, audit=False, tree=False):
    options = ["--device-column", "station"] if files else []
    files, found = files or [tidy], []
    for turn in range(rounds):
        with tables(server, columns, epoch) as world:
            found.append(vars(one_round(world, tidy, files, options)))
            if audit:
                found[-1]["audit"], found[-1]["audit_memory"] = metered(world, BULLA, "audit")
            if tree and not turn:
                reading = Options(device_column="station" if options else None, timezone="UTC")
                parts = tree_on_client(world, files, reading), *tree_on_server(world)
    m = SimpleNamespace(**{key: median(each[key] for each in found) for key in found[0]})
    detail = f"{m.load:.1f} s against {m.plain:.1f} s"
    report(f"load, {name}", m.load / m.plain, at_most=3, detail=detail)
    detail = f"{m.size / 1e6:,.0f} MB against {m.plain_size / 1e6:,.0f} MB"
    report(f"storage, {name}", m.size / m.plain_size, at_most=1.5, detail=detail)
    if tree:
        detail = "{:.2f} s building, {:.2f} s storing, {:.2f} s checking"
        share = 100 * sum(parts) / (m.load - sum(parts))
        detail = detail.format(*parts) + ", as if none overlapped other work"
        report(f"history tree's cost, {name}", share, at_most=15, unit="%", detail=detail)
    return m


def main():
    with temporary_server() as server, tempfile.TemporaryDirectory() as directory:
        tidy = Path(directory, "rows.csv")
        if files := sorted(REAL_DATA.glob("beijing/*.csv")):
            write_tidy_beijing(tidy, files)
            # What --create chooses, and then epochs of only 24 rows.
            for epoch, rounds in (("14 days", 3), ("1 day", 1)):
                name = f"Beijing, epochs of {epoch}"
                measure(server, name, AIR, epoch, tidy, files, rounds, tree=True)
        write_fleet(tidy, 10_000)
        small = measure(server, "fleet of 1M rows", FLEET, "1 hour", tidy, audit=True, tree=True)
        write_fleet(tidy, 100_000)
        large = measure(server, "fleet of 10M rows", FLEET, "1 hour", tidy, audit=True)
    for job in ("load", "audit"):
        few, many = getattr(small, job), getattr(large, job)
        memory = getattr(large, f"{job}_memory")
        report(f"{job}, peak memory at 10M rows", memory, at_most=500, unit=" MB")
        detail = f"{many:.1f} s against {few:.1f} s"
        report(f"{job}, time at 10M rows over 1M", many / few, at_most=11, detail=detail)
