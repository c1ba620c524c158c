"""Queries by terms against the plaintext twin."""

import datetime as dt
import random
from decimal import Decimal

import pytest

from support import weather

TERMS = """equality = 'wd:wind, ok, tag, raw', ordered = 'pm, n, big, wd, f, r, day, seen, wide',
    summable = 'pm, big, n:elgamal'"""
ROWS, TOP, GROUPS, SCAN = "rows by terms", "top rows by terms", "groups by terms", "verified scan"
CONSTANTS = {
    "pm": ["11", "11.0", "11.00", "11.05", "0", "-0.01", "1e9", "-1e9", "'NaN'", "30.3::float8"],
    "n": ["0", "2.5", "-3", "10000000000", "1.0::real", "'-Infinity'::numeric", "NULL::int + 1"],
    "big": ["9223372036854775807", "-9223372036854775808", "9007199254740993::float8", "1e19"],
    "wd": ["''", "'0'", "'N'", "'NNE'", "'é'", "'it''s 100%'", "repeat('N', 2000)"],
    "f": ["0", "'-0'", "0.1", "'NaN'", "'Infinity'", "0.1::real"],
    "r": ["0.1", "0.1::real", "1.5"],
    "day": ["'1970-01-01'", "'1970-01-01 12:00'::timestamp", "'infinity'"],
    "seen": ["'2024-01-01'", "'2024-01-01'::date", "'2024-01-01 03:00:00.000001'"],
    "wide": ["0.01", "3e24", "0.011", "1e40"],
}
OTHER_TESTS = [
    *("ok", "NOT ok", "ok IS NULL", "ok IS NOT TRUE", "raw IN ('\\x00', '\\x0000')", "raw <> ''"),
    *("tag = '00000000-0000-0000-0000-000000000000'", "station = 's1'", "station > 's0'"),
    *("ts < '2024-03-31 05:00'", "ts::date = '2024-03-31'", "wd LIKE 'N%'", "abs(n) < 4"),
    *("note < 'note 2'", "pm > n", "wd <> ALL ('{}')", "pm < ANY ('{3, NULL, 40}')"),
]


@pytest.fixture(scope="module")
def air(shared_world):
    """Some terms are absent, some values are unplaced, and each device has several writers."""
    world = shared_world
    weather.fill(world, 300, TERMS)
    world.insert("air", weather.rows(30, seed=2))
    world.insert("air", [("s3", weather.START, 1, 1, 1, "N" * 2000, *[None] * 9)])
    table = world.conn.executor.session.manifest.tables["air"]
    for term in table.terms:
        world.raw.execute(f"UPDATE air SET {term.name} = NULL WHERE seq = {term.number * 7}")
        if term.scheme == "ordered":
            placed = f"bulla_data.{term.dictionary(table.id)}"
            world.raw.execute(
                f"WITH gone AS (DELETE FROM {placed} WHERE get_byte(token, 1) < 50 RETURNING token)"
                f" INSERT INTO {placed}_pending TABLE gone"
            )
    world.create(
        "CREATE TABLE winds (id integer, ts timestamp, wd text, name text)"
        " WITH (device = 'id', time = 'ts', equality = 'wd:wind, name')"
    )
    names = [("N", "north"), ("NE", "north"), ("S", "south"), (None, "calm")]
    world.insert("winds", [(i, dt.datetime(2024, 1, i + 1), *name) for i, name in enumerate(names)])
    return world


def condition(draw, depth=0):
    if depth < 2 and draw.random() < 0.4:
        word = draw.choice([" AND ", " OR ", " AND NOT "])
        return f"({condition(draw, depth + 1)}{word}{condition(draw, depth + 1)})"
    if draw.random() < 0.2:
        return f"({draw.choice(OTHER_TESTS)})"
    column = draw.choice(list(CONSTANTS))
    a, b = draw.choices(CONSTANTS[column], k=2)
    sign = draw.choice(["=", "<>", "<", "<=", ">", ">="])
    tests = [f"{column} {sign} {a}", f"{a} {sign} {column}", f"{column} BETWEEN {a} AND {b}"]
    tests += [f"{column} IN ({a}, {b})", f"{column} NOT IN ({a}, {b})", f"{column} IS NOT NULL"]
    return f"({draw.choice([*tests, tests[0], f'{column} IS NULL'])})"


def query(draw):
    where, column = condition(draw), draw.choice(list(CONSTANTS))
    if (kind := draw.random()) < 0.25:
        return f"SELECT * FROM air WHERE {where} ORDER BY ts, station"
    if kind < 0.45:
        order = (
            f"{column} {draw.choice(['', 'DESC'])} {draw.choice(['', 'NULLS FIRST', 'NULLS LAST'])}"
        )
        outputs, ties = draw.choice([(column, ""), ("*", ", ts, station")])
        limit = draw.choice([1, 7, 60])
        return f"SELECT {outputs} FROM air WHERE {where} ORDER BY {order}{ties} LIMIT {limit}"
    calls = [
        *("count(*)", "sum(pm)", "avg(pm)", "sum(big)", "avg(n)", "sum(n)", "count(pm)", "max(ts)"),
        *(f"{name}({column})" for name in ("count", "min", "max")),
        f"count(DISTINCT {column})",
        "percentile_disc(0.3) WITHIN GROUP (ORDER BY pm DESC)",
    ]
    outputs = [
        call + (f" FILTER (WHERE {condition(draw, 1)})" if draw.random() < 0.2 else "")
        for call in draw.sample(calls, draw.randint(1, 3))
    ]
    key = draw.choice(
        ["", "", "wd", "ok", "station", "date_trunc('day', ts)", "n / 3", "upper(wd)"]
    )
    grouping = " GROUP BY 1 ORDER BY 1" if key else ""
    return f"SELECT {', '.join(filter(None, [key, *outputs]))} FROM air WHERE {where}{grouping}"


@pytest.mark.parametrize(("level", "count"), [("authentic", 250), ("none", 60), ("complete", 15)])
def test_generated_queries(air, level, count):
    draw, plans = random.Random(level), []
    for _ in range(count):
        verdict = air.same(query(draw), verify=level).verdict
        assert verdict.level in {"complete", level, "authentic" if level == "none" else level}
        plans += [table.plan for table in verdict.tables]
    by_terms = [plan for plan in plans if "terms" in plan]
    if level == "complete":
        assert not by_terms
    else:
        assert set(by_terms) == {ROWS, TOP, GROUPS}
        assert len(by_terms) > count * 2 // 3


@pytest.mark.parametrize(
    ("plan", "text"),
    [
        (ROWS, "SELECT note FROM air WHERE pm = 11.00 ORDER BY ts"),
        (ROWS, "SELECT note FROM air WHERE wd = repeat('N', 2000)"),
        (ROWS, "SELECT note FROM air WHERE wd COLLATE \"C\" < 'NF' ORDER BY ts, station"),
        (ROWS, "SELECT stddev(pm), sum(n) FROM air WHERE wd = 'N'"),
        (ROWS, "SELECT sum(pm) OVER (ORDER BY ts) FROM air WHERE ok ORDER BY ts"),
        (GROUPS, "SELECT count(*), (SELECT count(*) FROM generate_series(1, 3)) FROM air WHERE ok"),
        (ROWS, "SELECT count(*) FROM air a, air b WHERE a.pm = 0 AND b.wd = 'N' AND a.n = b.n"),
        (ROWS, "SELECT pm FROM air WHERE pm > 5 AND note LIKE '%1' ORDER BY pm LIMIT 3"),
        (TOP, "SELECT pm FROM air ORDER BY pm DESC NULLS LAST LIMIT 10"),
        (TOP, 'SELECT wd FROM air ORDER BY wd COLLATE "C" DESC LIMIT 60'),
        (GROUPS, "SELECT DISTINCT wd, ok FROM air ORDER BY 1, 2"),
        (GROUPS, "SELECT f, count(*) FROM air GROUP BY 1 ORDER BY 1"),
        (GROUPS, "SELECT count(*), sum(pm), avg(big), min(pm) FROM air WHERE wd = 'nowhere'"),
        (GROUPS, "SELECT wd FROM air a GROUP BY 1 HAVING sum(a.pm) > 500 ORDER BY avg(pm) LIMIT 3"),
        (GROUPS, "SELECT wd, ok, sum(pm), count(*) FROM air GROUP BY CUBE (1, 2) ORDER BY 1, 2, 3"),
        (GROUPS, "SELECT wd, sum(sum(pm)) OVER (ORDER BY wd) FROM air GROUP BY 1 ORDER BY 1"),
        (GROUPS, "SELECT percentile_disc(0.5) WITHIN GROUP (ORDER BY f DESC) FROM air"),
        (TOP, "SELECT pm FROM air ORDER BY pm DESC OFFSET 40 LIMIT 5"),
        (GROUPS, "SELECT min(wd), max(day), min(ts), max(station) FROM air"),
        (
            GROUPS,
            "SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY pm), max(n), sum(pm) FROM air",
        ),
        (
            GROUPS,
            "SELECT date_bin('5 hours', ts, '2024-01-01'), sum(pm)"
            " FROM air WHERE ok GROUP BY 1 ORDER BY 1",
        ),
        (
            GROUPS,
            "SELECT extract(hour FROM ts AT TIME ZONE 'Europe/Berlin'), avg(pm)"
            " FROM air WHERE ok GROUP BY 1 ORDER BY 1",
        ),
        (
            GROUPS,
            "SELECT (ts AT TIME ZONE 'Asia/Kathmandu')::date, count(*)"
            " FROM air WHERE ok GROUP BY 1 ORDER BY 1",
        ),
        (SCAN, "SELECT note FROM air WHERE pm > 5 OR note = 'note 1' ORDER BY ts, station"),
        (
            SCAN,
            "SELECT note FROM air WHERE tag > '40000000-0000-0000-0000-000000000000' ORDER BY ts",
        ),
        (SCAN, "SELECT note FROM air WHERE wd COLLATE \"und-x-icu\" < 'NE' ORDER BY ts, station"),
        (SCAN, "SELECT wd, sum(wide) FROM air GROUP BY 1 ORDER BY 1"),
        ("summaries", "SELECT station, sum(pm) FROM air GROUP BY 1 ORDER BY 1"),
    ],
)
def test_plans(air, plan, text):
    verdict = air.same(text, plan=plan, verify="authentic").verdict
    assert verdict.level == ("authentic" if "terms" in plan else "complete")


@pytest.mark.parametrize("zone", ["Europe/Berlin", "Australia/Lord_Howe"])
def test_time_buckets_across_a_change_of_offset(air, zone):
    air.set_zone(zone)
    for key in (
        "date_trunc('hour', ts)",
        "date_trunc('day', ts)",
        "ts::date",
        "extract(dow FROM ts)",
    ):
        text = f"SELECT {key}, sum(pm), max(n) FROM air WHERE ok GROUP BY 1 ORDER BY 1"
        air.same(text, plan=GROUPS, verify="authentic")
    air.set_zone("UTC")


@pytest.mark.parametrize(
    "text",
    [
        "SELECT sum(pm) FROM air WHERE ok AND n IN (SELECT generate_series(1, 4))",
        "SELECT sum(pm) FROM air WHERE ok AND n NOT IN (SELECT generate_series(1, 4))",
        "SELECT sum(pm) FROM air WHERE pm > (SELECT 5) AND ok",
        "SELECT v, (SELECT sum(pm) FROM air WHERE pm > v) FROM generate_series(1, 3) v",
        "SELECT * FROM (VALUES (1), (50)) v(v), LATERAL (SELECT max(pm) FROM air WHERE pm < v) m",
        "SELECT sum(pm) FROM (SELECT wd, sum(pm) AS pm FROM air WHERE ok GROUP BY 1) sums",
        "SELECT sum(pm), count(*) FROM (SELECT n AS pm FROM air WHERE ok) renamed",
        "SELECT sum(pm) FROM (SELECT big AS pm, pm AS big FROM air WHERE ok) swapped",
        "SELECT sum(big), sum(pm) FROM (SELECT big AS pm, pm AS big FROM air WHERE ok) swapped",
        "SELECT sum(big), sum(pm) FROM (SELECT * FROM air WHERE ok) s(station, ts, big, n, pm)",
        "SELECT count(pm) FROM air a(station, ts, n, pm) WHERE n > 5",
        "SELECT DISTINCT ON (wd) wd, pm FROM air ORDER BY wd, pm DESC NULLS LAST",
        "SELECT DISTINCT sum(pm) OVER (PARTITION BY wd) FROM air WHERE ok ORDER BY 1",
        "SELECT count(*) FILTER (WHERE ok) OVER () FROM air GROUP BY ok",
        "SELECT pm FROM air WHERE ok ORDER BY pm LIMIT 3 OFFSET 4",
        "SELECT pm FROM air WHERE ok ORDER BY pm FETCH FIRST 9 ROWS WITH TIES",
        "SELECT count(*), count(*) FILTER (WHERE random() < 2) FROM air WHERE ok",
        "SELECT count(air), string_agg(DISTINCT wd, ',') FROM air WHERE ok",
        "SELECT count(*) FROM air WHERE ok AND (pm::int = 11 OR pm <> ALL ('{1,NULL}'))",
        "SELECT sum(DISTINCT pm), sum((pm)), count(NULL), sum(1) FROM air WHERE ok",
        "SELECT wd, grouping(wd), count(*), min(pm) FROM air GROUP BY ROLLUP (wd) ORDER BY 2, 1",
        "SELECT wd, max(pm) FILTER (WHERE ok), (SELECT sum(pm)) FROM air GROUP BY 1 ORDER BY 1",
        "SELECT pm, count(*) OVER () FROM air ORDER BY pm LIMIT 3",
        "SELECT * FROM (SELECT pm FROM air ORDER BY pm LIMIT 9) s ORDER BY 1 DESC LIMIT 1 OFFSET 1",
        "SELECT count(*) FROM air JOIN (SELECT wd FROM winds ORDER BY ts LIMIT 1) w USING (wd)",
        "SELECT 1 FROM air WHERE ok HAVING min(pm) IS NOT NULL",
        "SELECT sum(pm) FROM air WHERE ok UNION ALL SELECT count(*) FROM air WHERE n = 0",
    ],
)
def test_queries_that_only_look_like_a_plan(air, text):
    air.same(text, verify="none")


def test_parameters(air):
    text = "SELECT count(*), sum(pm) FROM air WHERE pm > %s AND wd = ANY (%s) AND n <> %s"
    for bound in (11, 10.9, Decimal("10.95")):
        air.same(text, [bound, ["N", "it's 100%"], 0], plan=GROUPS, verify="authentic")
    air.same("SELECT n FROM air ORDER BY n LIMIT %s OFFSET %s", [2, 9], TOP, verify="authentic")


def test_long_ranges_stay_on_the_server(air, monkeypatch):
    monkeypatch.setattr("pgbulla.read.order._MOST_LISTED", 2)
    monkeypatch.setattr("pgbulla.read.order.FAN_OUT", 3)
    draw = random.Random(5)
    for _ in range(30):
        air.same(query(draw), verify="authentic")


def test_too_many_for_terms_is_a_verified_scan(air, monkeypatch):
    monkeypatch.setattr("pgbulla.read.search.MOST_GROUPS", 5)
    monkeypatch.setattr("pgbulla.read.search.MOST_ROWS", 5)
    for text in ("SELECT wd, sum(pm) FROM air GROUP BY 1", "SELECT ts, note FROM air WHERE ok"):
        assert air.same(f"{text} ORDER BY 1", plan=SCAN, verify="none").verdict.level == "complete"


def test_too_many_bytes_for_terms_is_a_verified_scan(air, monkeypatch):
    for module in ("server.search", "read.search"):
        monkeypatch.setattr(f"pgbulla.{module}.MOST_BYTES", 1000)
    for text in ("SELECT n, sum(pm) FROM air GROUP BY 1", "SELECT ts, note FROM air WHERE ok"):
        air.same(f"{text} ORDER BY 1", plan=SCAN, verify="authentic")


@pytest.mark.parametrize(
    "text",
    [
        "SELECT note, name FROM air JOIN winds USING (wd) WHERE name = 'north' ORDER BY air.ts",
        "SELECT note FROM air WHERE wd IN (SELECT wd FROM winds WHERE name <> 'south') ORDER BY ts",
    ],
)
def test_join_group_narrows_a_table_by_its_partner(air, text):
    read = {t.name: t for t in air.same(text, verify="authentic").verdict.tables}
    assert read["air"].plan == ROWS
    assert read["air"].records_read < 100


def test_outer_and_anti_joins_keep_their_rows(air):
    air.same("SELECT count(*), count(name) FROM air LEFT JOIN winds USING (wd)", verify="authentic")
    air.same(
        "SELECT name FROM winds w WHERE NOT EXISTS (SELECT FROM air WHERE wd = w.wd AND ok)"
        " ORDER BY 1",
        verify="authentic",
    )


def test_public_key_sums_are_used_at_none_only(world):
    weather.fill(world, 18, "equality = 'ok', summable = 'pm:paillier, big:paillier, n:elgamal'")
    text = "SELECT ok, sum(pm), avg(big), avg(n), count(*) FROM air GROUP BY 1 ORDER BY 1"
    assert world.same(text, plan=GROUPS, verify="none").verdict.level == "none"
    assert world.same(text, plan=SCAN, verify="authentic").verdict.level == "complete"
    assert not world.audit().findings


def test_explain_says_what_is_trusted_and_shown(air):
    text = "EXPLAIN SELECT ok, sum(pm) FROM air WHERE pm > 5 AND wd = 'N' GROUP BY 1"
    lines = "\n".join(line for (line,) in air.conn.execute(text, verify="authentic"))
    for phrase in (
        "Groups by terms on air",
        "Proves: authentic",
        "no record is left out",
        "ranks of the constants compared with pm",
        "tokens of the constants compared with wd",
    ):
        assert phrase in lines
