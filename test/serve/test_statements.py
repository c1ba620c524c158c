"""Each statement has one snapshot and one verdict, however a client sends it."""

import psycopg
import pytest
from psycopg import errors

from pgbulla.serve.backend import MOST_OPEN
from support.broker import wait_for
from support.serving import verdict

COUNT = "SELECT count(*) FROM t"
SNAPSHOTS = """SELECT count(*) FROM pg_stat_activity
               WHERE datname = current_database() AND state LIKE 'idle in%'"""


def one(client, query, params=None, **options):
    return client.execute(query, params, **options).fetchone()[0]


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize(
    ("query", "plan"),
    [
        ("SELECT * FROM m WHERE d = 2 ORDER BY ts", "verified scan, 1 device"),
        ("SELECT d, avg(v), stddev(v) FROM m GROUP BY 1 ORDER BY 1", "summaries, 4 devices"),
        ("SELECT * FROM m WHERE d = 3 ORDER BY ts DESC LIMIT 1", "freshness proof"),
        (
            "SELECT n, v FROM generate_series(1, 3) n,"
            " LATERAL (SELECT v FROM m WHERE d = n ORDER BY ts DESC LIMIT 1) newest",
            "freshness proof, 3 devices",
        ),
    ],
)
def test_plans(served, client, query, plan, binary):
    assert served.same(client, query, binary=binary).startswith(f"complete: m by {plan}")


def test_time_series_functions(served, client):
    query = "SELECT time_bucket('1 month', ts), first(v, ts), histogram(v, 0, 100, 2) FROM m"
    query += " WHERE d = 1 GROUP BY 1"
    assert client.execute(query).fetchall() == served.world.conn.execute(query).fetchall()


def test_a_sample(served, client):
    query = "SELECT d, ts FROM m TABLESAMPLE BERNOULLI (20) REPEATABLE (7) ORDER BY 1, 2"
    assert client.execute(query).fetchall() == served.world.conn.execute(query).fetchall() != []
    assert verdict(client).startswith("sample (complete)")


def test_the_verdict_is_of_the_last_query_that_read_a_table(client):
    assert verdict(client) is None
    client.execute("SELECT * FROM m WHERE d = 1")
    client.execute("SELECT count(*) FROM pg_class")
    assert "1 device" in verdict(client)
    assert one(client, "SELECT bulla.verdict_json()")["tables"][0]["devices"].keys() == {"1"}
    with pytest.raises(errors.DivisionByZero):
        client.execute("SELECT 1 / (v - v) FROM m")
    assert verdict(client) is None
    assert "4 devices" in one(client, "SELECT bulla.verdict(), count(*) FROM m")


@pytest.mark.parametrize("mode", ["force_custom_plan", "force_generic_plan", "auto"])
def test_prepared_statements_see_new_rows(client, table, mode):
    client.execute(f"SET plan_cache_mode = {mode}; PREPARE counting AS {COUNT}")
    with client.transaction():
        for count in range(1, 9):
            assert one(client, "EXECUTE counting") == count
            assert one(client, COUNT, prepare=True) == count
            assert one(client, f"{COUNT} WHERE d >= %s", ["a"], prepare=True) == count
            table("abc"[count % 3])


def test_cursors_side_by_side_keep_their_snapshots(client, table):
    with client.transaction():
        client.execute("DECLARE old SCROLL CURSOR FOR SELECT d FROM t ORDER BY ts")
        table("b")
        client.execute("DECLARE new SCROLL CURSOR FOR SELECT d FROM t ORDER BY ts")
        table("c")
        assert one(client, "FETCH new") == "a"
        assert client.execute("FETCH ALL old").fetchall() == [("a",)]
        assert "1 device" in verdict(client)
        assert one(client, COUNT) == 3
        assert client.execute("FETCH ALL new").fetchall() == [("b",)]
        assert "2 devices" in verdict(client)
        assert one(client, "FETCH FIRST old") == one(client, "FETCH FIRST new") == "a"


def test_a_cursor_outlives_errors_and_its_transaction(served, client):
    query = "SELECT d, ts, v FROM m ORDER BY ts, d"
    with client.transaction():
        client.execute(f"DECLARE c CURSOR WITH HOLD FOR {query}")
        rows = client.execute("FETCH 5 c").fetchall()
        with pytest.raises(errors.FeatureNotSupported), client.transaction():
            client.execute("SELECT ctid FROM m")
    assert "4 devices" in verdict(client)
    rows += client.execute("FETCH ALL c").fetchall()
    assert rows == served.world.twin.execute(query).fetchall()


def test_cursors_are_limited(served, client):
    with pytest.raises(errors.ProgramLimitExceeded), client.transaction():
        for number in range(MOST_OPEN + 1):
            client.execute(f"DECLARE c{number} CURSOR FOR SELECT * FROM m")
    assert number == MOST_OPEN
    wait_for(lambda: not one(served.world.raw, SNAPSHOTS), "the snapshots to end")


def test_an_idle_transaction_holds_no_snapshot(served):
    with served.connect(autocommit=False) as client:
        client.execute("SELECT * FROM m WHERE d = %s", [1])
        wait_for(lambda: not one(served.world.raw, SNAPSHOTS), "the snapshot to end")


def test_repeatable_read_has_one_snapshot(client, table):
    table("b")
    client.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
    assert one(client, f"{COUNT} WHERE d = 'a'") == 1
    table("b")
    table("c")
    assert one(client, COUNT) == 2
    client.execute("COMMIT")
    assert one(client, COUNT) == 4


@pytest.mark.parametrize(
    "what", ["m (d, ts)", "public.m", "(SELECT d, max(v) FROM m GROUP BY 1 ORDER BY 1)"]
)
def test_copy(served, client, what):
    lines = []
    for connection, source in (client, what), (served.world.twin, what.replace("public", "twin")):
        with connection.cursor().copy(f"COPY {source} TO STDOUT (FORMAT csv, HEADER)") as copy:
            lines.append(sorted(map(bytes, copy)))
    assert lines[0] == lines[1] and verdict(client).startswith("complete: m")


def test_temporary_tables(served, client):
    for statement in (
        "CREATE TEMPORARY TABLE hot AS SELECT d, max(v) AS v FROM m WHERE d < 3 GROUP BY 1",
        "CREATE INDEX ON hot (d); ALTER TABLE hot ADD n serial; ANALYZE hot",
        "WITH added AS (INSERT INTO hot SELECT d, v FROM m WHERE d = 3 AND v = 7) SELECT 1",
        "UPDATE hot SET v = (SELECT min(v) FROM m WHERE m.d = hot.d) WHERE d = 1",
        "DELETE FROM hot USING m WHERE m.d = hot.d AND m.d = 2",
        "CREATE TEMPORARY VIEW joined AS SELECT d, count(*) FROM m JOIN hot USING (d) GROUP BY 1",
    ):
        client.execute(statement)
        served.world.twin.execute(statement)
    assert served.same(client, "TABLE joined ORDER BY 1").endswith("since temporary: hot")
    assert served.same(client, "SELECT d, v FROM hot ORDER BY 1, 2") is None


def test_requests_do_not_follow_from_a_temporary_table(client):
    """It may hold payloads. Constants, which are no secret, narrow the same query."""
    client.execute("CREATE TEMPORARY TABLE picked AS SELECT v % 4 + 1 AS d FROM m LIMIT 1")
    for source, devices in ("picked", 4), ("generate_series(1, 1) d", 1):
        client.execute(f"SELECT * FROM m WHERE d = (SELECT d FROM {source})")
        assert one(client, "SELECT bulla.verdict_json()")["tables"][0]["records_read"] == (
            240 * devices
        )


def test_each_client_has_its_time_zone(served, client):
    query = "SELECT date_trunc('day', ts), count(*) FROM m WHERE ts::date < '2024-03-02' GROUP BY 1"
    try:
        served.world.twin.execute("SET TimeZone = 'Asia/Tokyo'")
        with served.connect() as other:
            other.execute("SET TimeZone = 'Asia/Tokyo'")
            served.same(other, query)
    finally:
        served.world.twin.execute("SET TimeZone = UTC")
    served.same(client, query)
    with pytest.raises(errors.FeatureNotSupported, match="time zone"), client.transaction():
        client.execute(f"DECLARE c CURSOR FOR {query}; SET TimeZone = 'Asia/Tokyo'; FETCH c")


def test_staleness_is_a_setting(client):
    client.execute("SET bulla.max_staleness = '1 ms'")
    with pytest.raises(psycopg.Error, match="stale: table 'm'") as failure:
        client.execute("SELECT count(*) FROM m")
    assert failure.value.sqlstate == "VB003"
    client.execute("SET bulla.max_staleness = '1 day'; SELECT count(*) FROM m")
    for wrong in ("max_staleness = 'soon'", "max_staleness = '-1 day'", "verify = 'most'"):
        with pytest.raises(psycopg.DataError):
            client.execute(f"SET bulla.{wrong}")


@pytest.mark.extension
def test_the_level_is_a_setting(served, client):
    served.world.create(
        "CREATE TABLE tagged (d int, ts timestamptz, tag text)"
        " WITH (device = 'd', time = 'ts', equality = 'tag')"
    )
    served.world.both("INSERT INTO tagged VALUES (1, '2024-03-01', 'x'), (1, '2024-03-02', 'y')")
    for level in ("complete", "authentic"):
        client.execute(f"SET bulla.verify = {level}")
        assert served.same(client, "SELECT * FROM tagged WHERE tag = 'x'").startswith(level)
    served.world.both("DROP TABLE tagged")


def test_a_clients_styles_do_not_change_what_is_read(served, client):
    served.world.create(
        "CREATE TABLE styled (d int, ts timestamptz, b bytea, f float8)"
        " WITH (device = 'd', time = 'ts', key = 'b', storage = 'packed', skipping = 'f')"
    )
    served.world.both(r"INSERT INTO styled VALUES (1, '2024-03-02', 'a\001', 1.26)")
    client.execute("SET extra_float_digits = -13; SET bytea_output = escape")
    client.execute("SET DateStyle = German; SET IntervalStyle = sql_standard")
    for condition in ("f >= 1.255", r"b = 'a\001'", "ts + interval '1 month' > '01.04.2024'"):
        query = f"SELECT d FROM styled WHERE {condition} ORDER BY ts DESC LIMIT 1"
        assert client.execute(query).fetchall() == [(1,)], condition
    served.world.both("DROP TABLE styled")
