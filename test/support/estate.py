"""A database with every kind of table, and questions that take every plan."""

import shutil
from contextlib import closing, contextmanager
from datetime import timedelta

import pgbulla
from support import sampling, weather
from support.world import World

TERMS = "key = 'wd', equality = 'wd', ordered = 'pm', summable = 'pm, n:elgamal'"
TABLES = "air", "stars", "thin"
AIR = [
    ("complete", "summaries", "SELECT station, count(*), avg(pm) FROM air GROUP BY 1 ORDER BY 1"),
    ("complete", "verified scan", "SELECT * FROM air WHERE note LIKE '%1' ORDER BY ts"),
    ("complete", "freshness proof", "SELECT * FROM air WHERE wd = 'N' ORDER BY ts DESC LIMIT 1"),
    ("authentic", "rows by terms", "SELECT note FROM air WHERE pm > 60 ORDER BY ts"),
    ("authentic", "top rows by terms", "SELECT pm FROM air ORDER BY pm DESC NULLS LAST LIMIT 5"),
    ("authentic", "groups by terms", "SELECT wd, sum(pm), max(pm) FROM air GROUP BY 1 ORDER BY 1"),
    ("none", "groups by terms", "SELECT sum(n), count(*) FROM air WHERE wd <> 'N'"),
]


def fill(world):
    """The SQL edition gets no terms, and no table that is sampled."""
    if world.edition == "sql":
        weather.fill(world, 150, "key = 'wd'")
        sampling.create(world, "dense", "storage = 'packed'")
        sampling.fill(world, "dense", "ab", 200, 60)
        return
    weather.fill(world, 150, TERMS)
    for name, options in (("stars", "signing = 'gsc'"), ("thin", "budget = 40")):
        sampling.create(world, name, options)
        sampling.fill(world, name, "ab", 200, 30)
    # Its older epochs are packs of records, and its newer ones what hosts write in a packed table.
    sampling.create(world, "dense", "storage = 'rows'")
    sampling.fill(world, "dense", "ab", 100, 60)
    world.conn.execute("ALTER TABLE dense SET (storage = 'packed')")
    sampling.fill(world, "dense", "ab", 100, 60, 100, "1 day")


def check_air(world):
    for level, plan, query in AIR:
        if level == "complete" or world.edition != "sql":
            world.same(query, plan=plan, verify=level)


def check(world):
    """Asserts that every plan answers as the twin does, and that the audit is clean."""
    check_air(world)
    for table in () if world.edition == "sql" else TABLES[1:]:
        world.same(f"SELECT count(*), sum(v) FROM {table}", plan="summaries")
        rows, _ = sampling.sampled(world, f"SELECT * FROM {table} TABLESAMPLE BERNOULLI (50)")
        assert rows and set(rows) < set(world.twin.execute(f"TABLE {table}"))
    if "dense" in world.conn.tables():  # release 0.1.0 had no packed tables
        world.same("SELECT count(*), sum(v) FROM dense", plan="summaries")
        world.same("SELECT * FROM dense ORDER BY dev, ts", plan="verified scan")
    assert world.audit().findings == []


@contextmanager
def visit(dsn, keys):
    """A database that is set up, with no call of `bulla init`."""
    with closing(World(dsn, keys, init=False)) as world:
        yield world


def copy_keys(world, directory):
    return shutil.copytree(world.keys, directory / "keys")


def board(world, broker, directory, name, table="air"):
    """Enrols a device, and returns it running."""
    ran = world.bulla("device", "add", table, name, "-o", directory / name)
    assert ran.status == 0, ran.err
    return pgbulla.Device(directory / name, directory / f"{name}.journal", mqtt=broker.url)


def measure(world, device, name, numbers):
    """Has a device record rows of air, which the twin gets too."""
    for n in numbers:
        row = weather.START + timedelta(days=9, seconds=n), n, n, "N"
        device.append(dict(zip(("ts", "pm", "big", "wd"), row, strict=True)))
        statement = "INSERT INTO air (station, ts, pm, big, wd) VALUES (%s, %s, %s, %s, %s)"
        world.twin.execute(statement, [name, *row])
