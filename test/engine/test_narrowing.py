"""A query reads only what it needs, and its requests never follow from a payload value."""

from unittest import mock

import pytest

from pgbulla.query.repeats import Repeats
from support.latency import relayed

HOUR = "ts >= '2024-03-01 05:00Z' AND ts < '2024-03-01 06:00Z'"


def read(fleet, query, params=None):
    return sum(table.records_read for table in fleet.same(query, params).verdict.tables)


@pytest.mark.parametrize(
    ("query", "records"),
    [
        ("SELECT sum(f) FROM m WHERE d = (SELECT id FROM sites WHERE name = 's3')", 240),
        ("SELECT sum(f) FROM m WHERE d IN (SELECT id FROM sites WHERE zone = 1)", 960),
        (f"SELECT sum(f) FROM m JOIN sites ON id = d WHERE name = 's3' AND {HOUR}", 10),
        ("SELECT sum(f) FROM m JOIN sites ON name = 's' || d WHERE id = 3", 240),
        (
            "SELECT sum(f) FROM m JOIN (VALUES (timestamptz '2024-03-01 03:00Z'),"
            " ('2024-03-01 07:00Z')) x(hour) ON date_trunc('hour', ts) = hour",
            240,
        ),
        ("SELECT sum(f) FROM m JOIN (VALUES (2), (5)) x(n) ON d = n", 480),
        ("SELECT sum(f) FROM m WHERE ts > (SELECT max(ts) FROM m) - interval '30 min'", 120),
        (
            "SELECT sum(f) FROM m JOIN (VALUES (2, timestamptz '2024-03-01 03:10Z'),"
            " (5, '2024-03-01 20:10Z')) e(n, at) ON d = n AND ts BETWEEN at AND at + '20 min'",
            20,
        ),
        (
            "SELECT name, l.* FROM sites, LATERAL (SELECT * FROM m WHERE d = id"
            " ORDER BY ts DESC LIMIT 1) l ORDER BY 1",
            120,
        ),
        (
            "SELECT id, (SELECT v FROM m WHERE d = id ORDER BY ts LIMIT 1),"
            " (SELECT f FROM m WHERE d = id ORDER BY ts DESC LIMIT 1) FROM sites ORDER BY 1",
            280,
        ),
        ("SELECT count(*) FROM (SELECT * FROM m LIMIT 10) preview", 10),
        ("SELECT EXISTS (SELECT FROM m WHERE v >= 0)", 10),
        ("SELECT ts, f FROM m WHERE d = 4 ORDER BY ts LIMIT 3", 10),
        ("SELECT ts, f FROM m WHERE d = 4 ORDER BY ts DESC LIMIT 3 OFFSET 9", 20),
        ("SELECT * FROM m ORDER BY ts DESC, d LIMIT 5", 120),
        ("SELECT ts FROM m WHERE d = 4 AND v % 2 = 0 ORDER BY ts DESC LIMIT 2", 10),
        ("SELECT min(ts), max(ts) FROM m", 0),
        ("SELECT max(ts) FROM m WHERE v > 10", 120),
        ("SELECT date_trunc('minute', ts), max(f) FROM m GROUP BY 1 ORDER BY 1 DESC LIMIT 3", 120),
        ("SELECT sum(f) FROM m WHERE date_trunc('hour', ts) = '2024-03-01 07:00Z'", 120),
        ("SELECT sum(f) FROM m WHERE extract(epoch FROM ts) < 1709254800", 120),
    ],
)
def test_records_read(fleet, query, records):
    assert read(fleet, query) <= records


@pytest.mark.parametrize(
    "query",
    [
        "SELECT * FROM (SELECT d, avg(v) FROM m GROUP BY 1) a JOIN sites ON id = d ORDER BY 1",
        "WITH a AS MATERIALIZED (SELECT d, max(v) FROM m GROUP BY 1) TABLE a ORDER BY 1",
        "SELECT zone, avg(v), count(*) FROM m JOIN sites ON id = d GROUP BY 1 ORDER BY 1",
        "SELECT sum(v) FROM m WHERE d IN (SELECT id FROM sites WHERE zone = 1)",
        "SELECT id, (SELECT stddev(v) FROM m WHERE d = id) FROM sites ORDER BY 1",
        "SELECT (SELECT sum(v) FROM m WHERE d = 1) - (SELECT sum(v) FROM m WHERE d = 2)",
        "SELECT to_timestamp(extract(epoch FROM ts)::int / 3600 * 3600), sum(v) FROM m"
        " GROUP BY 1 ORDER BY 1",
        "SELECT count(*) FILTER (WHERE ts < '2024-03-01 05:00Z'), min(v) FROM m",
    ],
)
def test_summaries_serve(fleet, query):
    assert fleet.same(query, plan="summaries").verdict.tables[0].records_read == 0


def test_buckets_under_an_epoch_are_read_as_records(fleet):
    query = "SELECT date_trunc('minute', ts), sum(v) FROM m GROUP BY 1 ORDER BY 1"
    fleet.same(query, plan="verified scan")
    assert "a bucket is under an epoch" in str(fleet.conn.execute(f"EXPLAIN {query}").fetchall())


@pytest.mark.parametrize(
    "query",
    [
        "SELECT sum(f) FROM m WHERE d = (SELECT min(peer) FROM m WHERE d = 1 AND v = %s)",
        "SELECT f FROM m WHERE d = (SELECT min(peer) FROM m WHERE d = 1 AND v = %s)",
        "SELECT sum(f) FROM m WHERE ts > (SELECT max(ts) FROM m WHERE d = 1 AND v + 0 = %s AND"
        " f >= 0 GROUP BY d)",
        "SELECT sum(b.f) FROM m a JOIN m b ON b.d = a.peer AND b.ts = a.ts WHERE a.v = %s",
        "SELECT sum(b.f) FROM m a, LATERAL (SELECT f FROM m WHERE d = a.d AND ts < a.ts"
        " ORDER BY ts DESC LIMIT 1) b WHERE a.v = %s AND a.d = 1",
        "SELECT sum((SELECT max(v) FROM m WHERE d = a.peer)) FROM m a WHERE v = %s AND d = 2",
        "SELECT sum((SELECT f FROM m WHERE d = id AND EXISTS (SELECT FROM m WHERE d = id"
        " AND v = %s AND ts < '2024-03-01 01:00Z') ORDER BY ts DESC LIMIT 1)) FROM sites",
        "WITH a AS MATERIALIZED (SELECT ts FROM m WHERE v = %s AND d = 3)"
        " SELECT sum(f) FROM a JOIN m USING (ts)",
        "SELECT sum((SELECT sum(f) FROM m WHERE d = id)) FROM sites"
        " WHERE id IN (SELECT peer FROM m WHERE v = %s AND d = 1)",
    ],
)
def test_requests_are_the_same_whatever_the_payloads_match(fleet, fetched, query):
    seen = []
    for value in (3, 48, 77):
        fleet.same(query, [value])
        seen.append(sorted(fetched))
        fetched.clear()
    assert seen[0] == seen[1] == seen[2]


def test_a_look_up_on_a_payload_fetches_the_table_once(fleet):
    query = "SELECT sum((SELECT count(*) FROM m b WHERE b.v = a.v)) FROM m a WHERE d = 1"
    assert read(fleet, query) == 240 + 2880


LAST = "LATERAL (SELECT * FROM m WHERE d = id ORDER BY ts DESC LIMIT {}) l"


@pytest.mark.parametrize(
    ("query", "asked", "devices"),
    [
        (f"SELECT * FROM sites, {LAST.format(2)} ORDER BY id, ts", 1, 12),
        (f"SELECT * FROM unnest(ARRAY[3, 77, 3, NULL, 5]) id, {LAST.format(1)}", 1, 2),
        (f"SELECT * FROM generate_series(1, 12) id, {LAST.format(1)} LIMIT 3", 3, 3),
    ],
)
def test_a_loop_gets_all_its_runs_at_once_unless_it_may_stop(fleet, query, asked, devices):
    with mock.patch.object(Repeats, "rows", autospec=True, side_effect=Repeats.rows) as runs:
        [verdict] = fleet.same(query).verdict.tables
    assert (runs.call_count, len(verdict.heads)) == (asked, devices)


def test_a_run_that_was_foretold_and_does_not_come(fleet, monkeypatch):
    monkeypatch.setattr("pgbulla.query.feeds.runs_for_every_row", lambda *_: True)
    gated = LAST.format(1).replace("d = id", "d = id AND id <> 3")
    with mock.patch.object(Repeats, "rows", autospec=True, side_effect=Repeats.rows) as runs:
        fleet.same(f"SELECT * FROM generate_series(1, 5) id, {gated}")
    # The first two come together, and the last two one by one.
    assert runs.call_count == 3


def test_each_run_of_a_loop_has_the_uncommitted_rows(fleet):
    query = f"SELECT id, v FROM sites, {LAST.format(1)} ORDER BY id"
    with fleet.connect() as conn:
        conn.execute("INSERT INTO m VALUES (5, '2030-01-01Z', -1, 0, 0)")
        expected = [(id, -1 if id == 5 else v) for id, v in fleet.twin.execute(query)]
        assert conn.execute(query).fetchall() == expected
        conn.rollback()


def test_round_trips(fleet):
    query = "SELECT sum(l.f) FROM sites, LATERAL (SELECT f FROM m WHERE d = id AND {}) l"
    queries = query.format(f"{HOUR} OFFSET 0"), query.format("true ORDER BY ts DESC LIMIT 1")
    with relayed(fleet.dsn) as relay:
        for cache, most in ((0, 4), (1 << 24, 2)):
            with fleet.connect(dsn=relay.dsn, cache=cache) as conn:
                for text in queries:
                    conn.execute(text)
                    before = relay.trips
                    conn.execute(text)
                    assert relay.trips - before <= most


@pytest.mark.parametrize(
    "query",
    [
        "SELECT count(v) FROM words WHERE w COLLATE \"en-x-icu\" >= 'c'",
        "SELECT cardinality(ARRAY(SELECT clock_timestamp() - ts FROM m ORDER BY ts DESC)) LIMIT 1",
        "SELECT count(*), sum(f) FROM m"
        " WHERE (ts AT TIME ZONE INTERVAL '120 hours')::date = '2024-03-06'",
        "SELECT count(*), sum(f) FROM m WHERE (ts AT TIME ZONE 'A+150B-10')::date = '2024-02-24'",
        "SELECT sum(ts), count(*) FROM m AS values (v, peer, ts, d, f) WHERE v = 3 AND f > 2",
    ],
)
def test_what_only_looks_narrow(fleet, query):
    if "words" in query:
        if not fleet.raw.execute("SELECT FROM pg_collation WHERE collname = 'en-x-icu'").rowcount:
            pytest.skip("this PostgreSQL was built without ICU")
        fleet.create("CREATE TABLE words (w text, t timestamp, v int) WITH (device='w', time='t')")
        fleet.insert("words", [[word, "2024-01-01", 1] for word in ("a", "B", "c", "D")])
    fleet.same(query)


def test_explain_says_why_and_what_the_server_learns(fleet):
    def explained(query):
        return "\n".join(line for (line,) in fleet.conn.execute(f"EXPLAIN {query}"))

    if fleet.storage == "rows":
        assert "Not by summaries: they do not hold this sum()" in explained("SELECT sum(f) FROM m")
    assert "where the query stops" in explained("SELECT * FROM m LIMIT 1")
    assert "Narrowed further" in explained("SELECT f FROM m WHERE d = (SELECT max(id) FROM sites)")
    assert "Not narrowed" in explained("SELECT f FROM m WHERE d = (SELECT max(peer) FROM m)")
    analyzed = explained("ANALYZE SELECT f FROM m WHERE d = (SELECT max(id) FROM sites)")
    assert "Devices: 1 of 12 (12)" in analyzed and "Records read: 240" in analyzed
