"""Any SELECT gives what a plaintext twin gives."""

import pytest

import pgbulla

AIR = """
    SELECT 's' || i % 4, timestamptz '2024-03-01 00:00Z' + i / 4 * interval '17 min',
           CASE WHEN i % 11 > 0 THEN (i * 7919 % 5000 - 300) / 10.0 END, i * 31 % 60 - 20,
           (ARRAY['N', 'ne', 'É', '', NULL])[i % 5 + 1]
    FROM generate_series(0, 2999) i
"""


@pytest.fixture(scope="module")
def air(shared_world):
    shared_world.create(
        "CREATE TABLE air (station text, ts timestamptz, pm25 numeric(6,1), temp smallint, wd text)"
        " WITH (device = 'station', time = 'ts', epoch = '1 day')"
    )
    shared_world.both(f"INSERT INTO air {AIR}")
    shared_world.raw.execute(
        "CREATE TYPE size AS ENUM ('small'); CREATE TABLE sites (station text, city varchar(9),"
        " height numeric(5,2), s size); INSERT INTO sites VALUES ('s0', 'Oslo', 1.5, 'small'),"
        " ('s1', 'Bergen', NULL, NULL)"
    )
    return shared_world


@pytest.mark.parametrize(
    "query",
    [
        "SELECT * FROM air ORDER BY 1, 2",
        "TABLE air ORDER BY ts, station LIMIT 5 OFFSET 3",
        "SELECT 1 + 1, 'a;b' AS \"x;\" /* ; /* nested */ ; */ -- ;",
        "SELECT a FROM air a WHERE station = 's1' ORDER BY ts LIMIT 3",
        "SELECT to_json(air.*) FROM air WHERE ts < '2024-03-01 01:00' ORDER BY station, ts",
        "SELECT wd, percentile_cont(0.5) WITHIN GROUP (ORDER BY pm25) FROM air"
        " GROUP BY 1 ORDER BY 1",
        "SELECT ts, avg(pm25) OVER (ORDER BY ts ROWS 3 PRECEDING), lag(wd) OVER (ORDER BY ts)"
        " FROM air WHERE station = 's2' ORDER BY ts",
        "SELECT * FROM (SELECT ts, rank() OVER (ORDER BY ts) FROM air) r WHERE ts > '2024-03-09'"
        " ORDER BY 1",
        "WITH d AS (SELECT station, ts::date AS day, max(pm25) m FROM air GROUP BY 1, 2)"
        # A floating-point aggregate has one answer only if its rows have one order.
        " SELECT day, corr(a.m, b.m ORDER BY a.station, b.station)"
        " FROM d a JOIN d b USING (day) GROUP BY 1 ORDER BY 1",
        "SELECT a.ts, a.pm25 - b.pm25 FROM air a LEFT JOIN air b ON a.ts = b.ts"
        " AND b.station = 's3' AND b.ts > '2024-03-05' WHERE a.station = 's0' ORDER BY 1",
        "SELECT count(*) FROM air a WHERE pm25 > (SELECT avg(pm25) FROM air b"
        " WHERE b.station = a.station AND b.ts BETWEEN a.ts - interval '1 h' AND a.ts)",
        "SELECT count(*) FROM air WHERE ts > (SELECT max(ts) FROM air) - interval '1 day'",
        "SELECT station FROM air WHERE station = 's0' EXCEPT SELECT station FROM air"
        " WHERE ts < '2024-03-02' AND station = 's1'",
        "SELECT string_agg(wd, ',' ORDER BY wd) FROM air"
        " WHERE (station = 's0' AND ts < '2024-03-02')"
        " OR (station = 's1' AND ts > '2024-03-09') OR temp = 7",
        "SELECT count(wd || '') FROM air WHERE NOT (ts < '2024-03-04' OR station <> 's1')",
        "SELECT sum(temp + 1) FROM air WHERE ts = ANY ('{2024-03-01, 2024-03-01 00:17}')",
        "SELECT sum(temp + 1) FROM air WHERE ts > NULL OR ts < '-infinity' OR ts > '12000-01-01'",
        "SELECT sum(temp + 1) FROM air WHERE ts::date = '2024-03-03' AND ts < 'infinity'",
        "SELECT count(*) FROM air WHERE temp > 99 AND station::int = 3",
        "SELECT wd, temp FROM air AS a(wd, ts, pm25, temp, station) WHERE wd = 's1'"
        " AND station = 'N' ORDER BY ts",
        "WITH air AS (SELECT 7 AS temp) SELECT sum(temp) FROM air",
        "WITH RECURSIVE r(t) AS (SELECT min(ts) FROM air UNION SELECT (SELECT min(ts) FROM air"
        " WHERE ts > t + interval '2 day') FROM r) SELECT * FROM r ORDER BY 1",
        "SELECT g, l.* FROM generate_series(1, 3) g, LATERAL (SELECT ts FROM air"
        " WHERE station = 's' || g AND temp > g * 10 ORDER BY ts DESC LIMIT 1) l ORDER BY 1",
        "SELECT wd, station, sum(temp) FROM air GROUP BY CUBE (1, 2) ORDER BY 1, 2, 3",
        "SELECT ts FROM (SELECT ts, rank() OVER (ORDER BY ts) AS n FROM air) r WHERE n = 1",
        "SELECT max(ts) FROM air WHERE temp <> 99 ORDER BY 1 FETCH FIRST 1 ROWS WITH TIES",
        "SELECT count(*) FROM air WHERE false",
        "SELECT count(*) FROM air WHERE pm25 NOT IN (SELECT generate_series(1, 3))",
        "SELECT * FROM (SELECT 's1' s UNION ALL SELECT 's2') x, LATERAL (SELECT ts FROM air"
        " WHERE station = x.s ORDER BY ts DESC LIMIT 1) l ORDER BY 1",
        "SELECT (SELECT count(*) FROM air WHERE station = x.s) FROM"
        " (SELECT 's1' s UNION ALL SELECT 's2' OFFSET 0) x",
        "SELECT l.* FROM (SELECT count(*) n FROM generate_series(1, 30)) c, LATERAL (SELECT"
        " count(*)"
        " FROM air WHERE ts < '2024-03-01'::timestamptz + c.n * interval '1 hour') l",
        "SELECT count(*) FROM air TABLESAMPLE SYSTEM (100) WHERE temp > 0",
    ],
)
def test_query_equals_twin(air, query):
    air.same(query)


def test_parameters_stay_values(air):
    air.same("SELECT count(wd) FROM air WHERE station = %s AND wd LIKE 'n%%'", ["s1"])
    air.same("SELECT count(*) FROM air WHERE station = %(s)s", {"s": "s1' OR 'a' = 'a"})
    air.same("SELECT max(wd) FROM air WHERE station = ANY(%s) AND ts >= %s", [["s1"], "2024-03-04"])


@pytest.mark.parametrize(
    ("condition", "devices", "records"),
    [
        ("true", 4, 3000),
        ("station IN ('s0', 's3', 'nobody')", 2, 1500),
        ("upper(station) LIKE '_1'", 1, 750),
        ("station = 's1' AND ts >= '2024-03-02' AND ts < '2024-03-03'", 1, 85),
        ("(station = 's1' OR station = 's2' AND temp > 0) AND ts < date '2024-03-01' + 1", 2, 170),
        ("ts > now()", 4, 0),
        ("station = 's1' AND temp NOT IN (SELECT generate_series(1, 3))", 1, 750),
    ],
)
def test_scan_reads_only_what_is_asked(air, condition, devices, records):
    [table] = air.same(f"SELECT max(wd) FROM air WHERE {condition}").verdict.tables
    assert (len(table.devices), table.records_read) == (devices, records)


def test_join_with_ordinary_table_is_marked(air):
    query = "SELECT city, height, avg(pm25) FROM air JOIN sites USING (station) GROUP BY 1, 2"
    query += " ORDER BY 1"
    verdict = air.same(query).verdict
    assert verdict.unverified == ["sites"]
    assert "unverified" in str(verdict)
    assert air.conn.execute("SELECT s FROM sites ORDER BY 1").fetchall() == [("small",), (None,)]
    assert air.conn.execute("TABLE sites").verdict.level == "none"
    assert air.same("SELECT count(*) FROM air").verdict.unverified == []


def test_insert_of_an_aggregate(air):
    air.create("CREATE TABLE last (d text, t timestamptz, v int) WITH (device = 'd', time = 't')")
    air.both("INSERT INTO last (d, t) SELECT station, max(ts) FROM air GROUP BY 1")
    air.same("SELECT * FROM last ORDER BY 1")


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("UPDATE air SET temp = 0", "append-only"),
        ("DELETE FROM air", "append-only"),
        ("TRUNCATE air", "append-only"),
        ("WITH d AS (DELETE FROM air RETURNING *) SELECT count(*) FROM d", "append-only"),
        ("WITH i AS (INSERT INTO air TABLE air RETURNING 1) TABLE i", "of its own"),
        ("INSERT INTO sites VALUES ('s9')", "not a Bulla table"),
        ("SELECT query_to_xml('SELECT * FROM air', true, true, '')", "permission denied"),
        ("SELECT pg_read_file('PG_VERSION')", "permission denied"),
        ("SELECT * INTO copy FROM air", "read-only"),
        ("SELECT count(DISTINCT ctid) FROM air", "no system columns"),
        ("SELECT * FROM nowhere", '"nowhere" does not exist'),
        ("SELECT nothing FROM air", "LINE 1: SELECT nothing"),
        ("CREATE INDEX ON air (ts)", "not supported"),
    ],
)
def test_refusals(air, statement, message):
    with pytest.raises(pgbulla.Error, match=message):
        air.conn.execute(statement)
    air.same("SELECT count(*) FROM air")
