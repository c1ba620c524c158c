"""time_bucket, first, last and histogram, beside the same in PostgreSQL's own words."""

import pytest

import pgbulla
from support.manual import AIR, following


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("'5 min', timestamptz '2024-03-07 10:04:59.9Z'", "2024-03-07 10:00:00+00"),
        ("'1 week', timestamp '2024-03-07 10:00'", "2024-03-04 00:00:00"),
        ("'1 week', timestamp '1969-12-31 10:00'", "1969-12-29 00:00:00"),
        ("'1 week', timestamp '2024-03-07', timestamp '2017-12-31'", "2024-03-03 00:00:00"),
        ("'5 min', timestamptz '2024-03-07 10:04Z', interval '-2.5 min'", "2024-03-07 10:02:30+00"),
        ("'3 months', timestamptz '2024-05-31 23:00Z'", "2024-04-01 00:00:00+00"),
        ("'3 months', timestamp '1999-11-30'", "1999-10-01 00:00:00"),
        ("'1 year', date '2024-05-31', date '2001-07-01'", "2023-07-01"),
        ("'1 month', timestamp '2024-03-01 05:00', interval '6 h'", "2024-02-01 06:00:00"),
        ("'1 day', timestamptz '2024-03-31 22:30Z', 'Europe/Berlin'", "2024-03-31 22:00:00+00"),
        ("'1 month', timestamptz '2024-03-31 21:30Z', 'Europe/Berlin'", "2024-02-29 23:00:00+00"),
        ("'1 day', timestamptz '2024-03-07Z', \"offset\" => '6 h'", "2024-03-06 06:00:00+00"),
        ("10, -3", "-10"),
        ("10, 27, 8", "18"),
        ("'1 day', NULL::timestamptz", None),
    ],
)
def test_time_bucket(fleet, call, expected):
    assert fleet.conn.execute(f"SELECT time_bucket({call})::text").fetchone() == (expected,)


@pytest.mark.parametrize("width", ["1 month 1 day", "0", "-1 month"])
def test_a_width_that_makes_no_buckets(fleet, width):
    with pytest.raises(pgbulla.DataError):
        fleet.conn.execute("SELECT time_bucket(%s, now())", [width])


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("'2 hours', ts", "date_bin('2 hours', ts, '2000-01-03Z')"),
        ("'1 month', ts", "date_trunc('month', ts, 'UTC')"),
        ("'1 day', ts, 'America/New_York'", "date_trunc('day', ts, 'America/New_York')"),
        ("'1 month', ts, 'America/New_York'", "date_trunc('month', ts, 'America/New_York')"),
        ("'3 hours', ts, interval '1 h'", "date_bin('3 hours', ts, '2000-01-03 01:00Z')"),
    ],
)
def test_time_bucket_keeps_the_summary_plan(fleet, ours, theirs):
    query = "SELECT {}, avg(v) FROM m GROUP BY 1 ORDER BY 1"
    cursor = fleet.conn.execute(query.format(f"time_bucket({ours})"))
    assert cursor.fetchall() == fleet.twin.execute(query.format(theirs)).fetchall()
    assert [(table.plan, table.records_read) for table in cursor.verdict.tables] == [
        ("summaries", 0)
    ]


def test_the_last_few_buckets_read_only_the_end(fleet):
    query = "SELECT time_bucket('10 min', ts), max(f) FROM m GROUP BY 1 ORDER BY 1 DESC LIMIT 2"
    assert fleet.conn.execute(query).verdict.tables[0].records_read == 120


@pytest.mark.parametrize("value", ["f", "'v' || nullif(v, 11)", "ARRAY[v, d]"])
@pytest.mark.parametrize("key", ["ts", "nullif(v * 1000.0 + extract(epoch FROM ts) / 1e9, -1)"])
def test_first_and_last(fleet, value, key):
    query = "SELECT d, {}, {} FROM m GROUP BY 1 ORDER BY 1"
    ours = query.format(*(f"{name}({value}, {key})::text" for name in ("first", "last")))
    theirs = (f"(array_agg(({value})::text ORDER BY {key} {way}))[1]" for way in ("ASC", "DESC"))
    assert (
        fleet.conn.execute(ours).fetchall() == fleet.twin.execute(query.format(*theirs)).fetchall()
    )


def test_first_passes_over_null_keys(fleet):
    query = "SELECT first(v, k), last(v, k) FROM (VALUES (1, NULL), (2, 'b'), (3, 'a')) x(v, k)"
    assert fleet.conn.execute(query).fetchone() == (3, 2)
    assert fleet.conn.execute(f"{query} WHERE k IS NULL").fetchone() == (None, None)


def test_histogram(fleet):
    edges = [(-1, 20), (20, 30), (30, 40), (40, 50), (50, 100)]
    counts = ", ".join(f"count(*) FILTER (WHERE v >= {a} AND v < {b})" for a, b in edges)
    expected = fleet.twin.execute(f"SELECT ARRAY[{counts}] FROM m").fetchone()
    assert fleet.conn.execute("SELECT histogram(v, 20, 50, 3) FROM m").fetchone() == expected


def test_the_manual(world, tmp_path):
    world.conn.execute(AIR)
    world.conn.execute(
        "INSERT INTO air (station, ts, pm25) VALUES ('roof', '2024-03-01 00:10Z', 4),"
        " ('roof', '2024-03-01 00:20Z', 8), ('roof', '2024-03-01 03:00Z', 11)"
    )
    with following("docs/guides/time-series.md", tmp_path, world.environment) as page:
        assert "{0,2,1,0,0,0,0}" in page.run()
        filled = [line.split("|") for line in page.run().splitlines() if "2024-03-01 0" in line]
    assert [round(float(row[2])) for row in filled if len(row) == 3] == [6, 6, 6, 11, 11, 11]
