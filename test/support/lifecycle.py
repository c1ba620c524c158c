"""Files to load into a table and its twin, and the queries that take each plan."""

import json
import re
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from pgbulla.server import exclusions
from support import with_extension

START = datetime(2024, 1, 1, tzinfo=UTC)
TERMS = "key = 'wd', keys = 8" + with_extension(
    ", equality = 'wd', ordered = 'pm', summable = 'pm, n:elgamal'"
)
QUERIES = [
    ("SELECT * FROM air ORDER BY 1, 2, 3", "complete", "verified scan"),
    ("SELECT * FROM air WHERE wd = 'N' ORDER BY 1, 2, 3", "complete", "verified scan"),
    ("SELECT count(*), sum(pm), max(pm), min(ts), max(ts) FROM air", "complete", "summaries"),
    (
        "SELECT station, date_trunc('day', ts), count(*), avg(pm) FROM air"
        " WHERE ts >= '2024-01-01 05:10Z' GROUP BY 1, 2 ORDER BY 1, 2",
        "complete",
        "summaries",
    ),
    (
        "SELECT DISTINCT ON (station) station, ts FROM air ORDER BY station, ts DESC",
        "complete",
        "freshness proof",
    ),
    ("SELECT ts FROM air WHERE wd = 'E' ORDER BY ts DESC LIMIT 2", "complete", "freshness proof"),
    (
        "SELECT * FROM air TABLESAMPLE BERNOULLI (100) ORDER BY 1, 2, 3",
        "complete",
        "verified sample",
    ),
    ("SELECT * FROM air WHERE pm > 30 ORDER BY 1, 2, 3", "authentic", "rows by terms"),
    ("SELECT pm FROM air ORDER BY pm DESC LIMIT 3", "authentic", "top rows by terms"),
    ("SELECT wd, count(*), sum(pm) FROM air GROUP BY 1 ORDER BY 1", "authentic", "groups by terms"),
    ("SELECT sum(n) FROM air WHERE wd <> 'S'", "none", "groups by terms"),
]
PACKED_PLANS = "verified scan", "summaries", "freshness proof"


def create(world, options=TERMS):
    world.create(
        "CREATE TABLE air (station text, ts timestamptz, pm integer, n integer, wd text)"
        f" WITH (device = 'station', time = 'ts', epoch = '6 hours'{options and ', '}{options})"
    )


def readings(hours, stations="ab", extra=0):
    return [
        (name, START + timedelta(hours=hour), int(hour * 7) % 50 + extra, int(hour), "NESW"[i % 4])
        for name in stations
        for i, hour in enumerate(hours)
    ]


def run(world, *arguments):
    ran = world.bulla(*arguments)
    assert ran.status == 0, ran.err
    return ran


def listed(world, *arguments):
    return json.loads(run(world, *arguments, "--format", "json").out)


def load(world, rows, name="rows.csv", twin=True):
    """Returns the load's name. Without `twin`, the file is one that the twin never gets."""
    path = world.keys.with_name(name)
    lines = ["station,ts,pm,n,wd", *(",".join(map(str, row)) for row in rows)]
    path.write_text("\n".join(lines) + "\n")
    if twin:
        world.twin.cursor().executemany("INSERT INTO air VALUES (%s, %s, %s, %s, %s)", rows)
    return re.search(r"this is load (\w+)", run(world, "load", "air", path).err)[1]


def prune(world, hour, *options):
    before = START + timedelta(hours=hour)
    world.twin.execute("DELETE FROM air WHERE ts < %s", [before])
    return run(world, "prune", "--before", before, *options)


def every_plan_agrees(world, exclusions=None):
    for query, level, plan in QUERIES:
        if world.edition == "sql" and plan not in PACKED_PLANS:
            continue
        [table] = world.same(query, plan=plan, verify=level).verdict.tables
        assert exclusions is None or [each.number for each in table.exclusions] == exclusions
    latest = "SELECT station, max(ts) FROM air GROUP BY 1 ORDER BY 1"
    on_server = world.raw.execute("SELECT device, time FROM public.air_latest ORDER BY 1")
    assert on_server.fetchall() == world.twin.execute(latest).fetchall()
    [(count,)] = world.twin.execute("SELECT count(*) FROM air")
    if world.edition == "extension":
        drawn = "SELECT count(*) FROM bulla.sample('air', 100) s, bulla.unpack(s.pack)"
        assert world.raw.execute(drawn).fetchone() == (count,)
    report = world.audit()
    assert (report.findings, report.records) == ([], count)


@contextmanager
def never_deleting(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(exclusions, "delete", lambda *_: None)
        yield
