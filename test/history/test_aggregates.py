"""Aggregates from summaries equal the plaintext twin's, to the byte."""

import random
from datetime import UTC, datetime, timedelta

import pytest

START = datetime(2010, 11, 4, tzinfo=UTC)
# St John's turned its clocks back at 00:01 that week, into the day before.
ZONES = ["UTC", "America/St_Johns", "America/New_York", "Asia/Kathmandu"]
FUNCTIONS = [
    "count",
    "sum",
    "avg",
    "min",
    "max",
    "stddev",
    "stddev_pop",
    "stddev_samp",
    "variance",
    "var_pop",
    "var_samp",
]
NUMBERS = ["small", "whole", "big", "fine", "wide", "never"]
BUCKETS = [
    "date_trunc('hour', ts)",
    "date_trunc('day', ts)",
    "date_trunc('week', ts)",
    "date_trunc('year', ts)",
    "date_trunc('day', ts, 'America/St_Johns')",
    "date_trunc('day', ts AT TIME ZONE 'Australia/Lord_Howe')",
    "date_bin('7 hours', ts, '2010-11-06 00:10Z')",
    "date_bin('2 days', ts, '2001-01-01')",
    "ts::date",
    "extract(dow FROM ts)",
    "date_part('hour', ts)",
]


@pytest.fixture(scope="module")
def fleet(shared_world):
    chance = random.Random(3)
    shared_world.create(
        "CREATE TABLE m (d text, ts timestamptz, small smallint, whole int, big bigint,"
        " fine numeric(7,3), wide numeric(30,10), never int, f real, note text)"
        " WITH (device = 'd', time = 'ts', epoch = '1 hour')"
    )

    def row(device, time):
        values = [chance.randint(-(2**bits), 2**bits - 1) for bits in (15, 31, 63)]
        values += [f"{chance.randint(-9999, 99999)}e-3", f"{chance.randint(-(10**29), 10**29)}e-10"]
        values = [None if chance.random() < 0.2 else value for value in values]
        return [device, time, *values, None, chance.randint(0, 9), chance.choice(["x", None])]

    def spread(count):
        return [START + timedelta(seconds=chance.randrange(6 * 86400)) for _ in range(count)]

    fall_back = [datetime(2010, 11, 7, 2, minute, 30, tzinfo=UTC) for minute in range(25, 40)]
    fall_back += [datetime(2010, 11, 7, 3, minute, tzinfo=UTC) for minute in (29, 31, 45)]
    shared_world.insert("m", [row(d, t) for d in "abc" for t in spread(400) + fall_back])
    clocks = [datetime(1970, 1, 1, tzinfo=UTC), datetime(2099, 1, 1, tzinfo=UTC)]
    for late in (clocks, spread(5), [START - timedelta(days=20_000)], spread(30)):
        shared_world.insert("m", [row("b", time) for time in late])
        assert shared_world.bulla("heartbeat", "m", "a", "b").status == 0
    shared_world.insert("m", [row("lonely", START)])
    return shared_world


def generate(chance):
    def moment():
        step = chance.choice([1, 3600])
        return START + timedelta(seconds=chance.randrange(-86400, 7 * 86400) // step * step)

    groups = chance.sample(["d", *chance.sample(BUCKETS, 2)], chance.choice([0, 1, 1, 2]))
    calls = [f"{chance.choice(FUNCTIONS)}({chance.choice(NUMBERS)})" for _ in range(3)]
    calls += chance.sample(
        ["count(*)", "min(ts)", "max(ts)", "count(note)", "count(DISTINCT d)"], 2
    )
    calls += ["round(avg(fine) * 2 - min(small), 2)"] * chance.randrange(2)
    conditions = [(f"ts {chance.choice(pair)} %s", moment()) for pair in ([">", ">="], ["<", "<="])]
    conditions += [("d = ANY(%s)", chance.sample(["a", "b", "c", "lonely", "nobody"], 2))]
    conditions = [condition for condition in conditions if chance.random() < 0.5]
    query = f"SELECT {', '.join(groups + calls)} FROM m"
    if conditions:
        query += " WHERE " + " AND ".join(text for text, _ in conditions)
    if groups:
        places = ", ".join(str(at + 1) for at in range(len(groups)))
        query += f" GROUP BY {places}" + chance.choice(["", " HAVING count(*) > 3"])
        query += f" ORDER BY {chance.choice(['', 'sum(whole) DESC, '])}{places}"
        query += chance.choice(["", " LIMIT 4"])
    return query, [value for _, value in conditions]


@pytest.mark.parametrize("zone", ZONES)
def test_generated_queries(fleet, zone):
    chance = random.Random(zone)
    fleet.set_zone(zone)
    for _ in range(45):
        fleet.same(*generate(chance), plan="summaries")
    for bucket in BUCKETS:
        fleet.same(
            f"SELECT {bucket}, count(*), sum(fine) FROM m GROUP BY 1 ORDER BY 1", plan="summaries"
        )


@pytest.mark.parametrize(
    "query",
    [
        "SELECT count(1), count(ts), COUNT ( m.d ) FROM m",
        "SELECT count(*) FROM m WHERE ts BETWEEN '2030-01-01' AND '2020-01-01'",
        "SELECT d, count(*), count(*) OVER () FROM m GROUP BY 1 ORDER BY 1",
        "SELECT d, ts::date, avg(fine) FROM m x GROUP BY ROLLUP (1, 2) ORDER BY 1, 2",
        "SELECT count(*) FILTER (WHERE d = 'a'), max(x.big) FROM m AS x",
        "SELECT DISTINCT d FROM m ORDER BY 1",
        "SELECT max(a) FROM (SELECT d, avg(fine) a FROM m GROUP BY 1) s",
        "WITH v AS (SELECT * FROM m WHERE ts < now() - interval '1 year') SELECT sum(big) FROM v",
        "SELECT sum(fine) FROM m WHERE ts::date = '2010-11-06'",
        "SELECT count(*) FROM m WHERE extract(hour FROM ts) BETWEEN 8 AND 17",
        "SELECT upper(d) || 'x', stddev(never), sum(never), count(never) FROM m GROUP BY 1"
        " ORDER BY 1",
    ],
)
def test_other_shapes_keep_the_fast_plan(fleet, query):
    fleet.same(query, plan="summaries")


@pytest.mark.parametrize(
    "query",
    [
        "SELECT sum(f) FROM m",
        "SELECT sum(1), count(2) FROM m",
        "SELECT sum(small * 2::bigint) FROM m",
        "SELECT count(DISTINCT small) FROM m",
        "SELECT count(DISTINCT ts) FROM m",
        "SELECT pg_catalog.count(fine) FROM m",
        "SELECT sum(fine) FROM public.m WHERE false OR d = 'a'",
        "SELECT count(m) FROM m",
        "SELECT count(*) FROM m WHERE small > 0",
        "SELECT count(*) FILTER (WHERE ts < '2010-11-05 01:30') FROM m",
        "SELECT count(*) FROM m WHERE ts < '2010-11-05 01:30' OR ts > '2010-11-08 01:30'",
        "SELECT count(*) FROM m WHERE ts <> '2010-11-07 03:29Z'",
        "SELECT count(*) FROM m WHERE random() < 2",
        "SELECT note, count(*) FROM m GROUP BY 1 ORDER BY 1",
        "SELECT min(note), length(string_agg(d, '')) FROM m",
        "SELECT count(*), (SELECT count(*) FROM generate_series(1, length(d))) FROM m GROUP"
        " BY d ORDER BY d",
        "SELECT count(*) FROM m, generate_series(1, 2)",
        "SELECT count(*) FROM (SELECT * FROM m LIMIT 7) s",
        "SELECT date_trunc('minute', ts), count(*) FROM m GROUP BY 1 ORDER BY 1",
        "SELECT date_trunc('day', ts + '90 min'), count(*) FROM m GROUP BY 1 ORDER BY 1",
    ],
)
def test_near_misses_are_still_right(fleet, query):
    expected = fleet.twin.execute(query.replace("public.", "")).fetchall()
    assert fleet.conn.execute(query).fetchall() == expected


def test_only_cut_epochs_are_read(fleet):
    def records(window):
        query = f"SELECT avg(fine) FROM m WHERE d = 'c' AND {window}"
        return fleet.same(query, plan="summaries").verdict.tables[0].records_read

    assert records("ts >= '2010-11-05 03:00Z' AND ts < '2010-11-09 10:00Z'") == 0
    hour = (
        "SELECT count(*) FROM m WHERE d = 'c' AND date_trunc('hour', ts, 'UTC') = '2010-11-07"
        " 02:00Z'"
    )
    assert records("ts >= '2010-11-07 02:30Z'") == fleet.twin.execute(hour).fetchone()[0]


def test_timestamp_without_zone(world):
    world.create("CREATE TABLE n (d int, ts timestamp, v int) WITH (device = 'd', time = 'ts')")
    world.both(
        "INSERT INTO n SELECT 1, timestamp '2024-03-09' + i * interval '7 min', i FROM"
        " generate_series(0, 600) i"
    )
    world.set_zone("America/New_York")
    world.same(
        "SELECT ts::date, sum(v) FROM n WHERE ts > '2024-03-10 02:30' GROUP BY 1 ORDER BY 1",
        plan="summaries",
    )
    world.same("SELECT sum(v) FROM n WHERE ts >= timestamptz '2024-03-10 03:10'")


def test_an_edge_epoch_with_booleans_and_no_record_in_the_window(world):
    world.create("CREATE TABLE t (d int, ts timestamp, b bool) WITH (device = 'd', time = 'ts')")
    world.insert("t", [(1, "2024-01-01 00:10", True), (1, "2024-01-01 00:50", None)])
    query = "SELECT count(b) FROM t WHERE ts BETWEEN '2024-01-01 00:20' AND '2024-01-01 00:30'"
    world.same(query, plan="summaries")
