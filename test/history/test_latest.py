"""The newest version of a key, with a proof that there is none newer."""

import random
from datetime import UTC, datetime, timedelta

import pytest

START = datetime(2024, 1, 1, tzinfo=UTC)
PROOF = "freshness proof"


@pytest.fixture(scope="module", params=["keys = 64", "keys = 1, filter_height = 2"])
def tags(shared_world, request):
    """With filters for one key, nearly every answer of a filter is a false positive."""
    chance = random.Random(9)
    shared_world.both("DROP TABLE IF EXISTS tags")
    shared_world.create(
        "CREATE TABLE tags (reader text, ts timestamptz, tag text, v int)"
        f" WITH (device = 'reader', time = 'ts', key = 'tag', {request.param})"
    )
    seconds = chance.sample(range(70 * 3600), 900)
    names = [None, "", *(f"t{n}" for n in range(40))]
    rows = [
        [f"r{n % 3}", START + timedelta(seconds=s), chance.choice(names[: 42 - s // 7000]), n]
        for n, s in enumerate(seconds)
    ]
    shared_world.insert("tags", rows[:800])
    shared_world.bulla("heartbeat", "tags")
    shared_world.insert("tags", rows[800:860])
    shared_world.insert("tags", [*rows[860:], ["r1", START.replace(year=2099), "t3", -1]])
    return shared_world


def test_generated_queries(tags):
    chance = random.Random(4)
    for _ in range(30):
        key, at = f"t{chance.randrange(44)}", START + timedelta(seconds=chance.randrange(80 * 3600))
        reader, limit = f"r{chance.randrange(4)}", chance.choice([1, 1, 3, 40])
        for condition, params in [
            ("tag = %s", [key]),
            ("tag = %s AND ts <= %s", [key, at]),
            ("reader = %s AND ts < %s", [reader, at]),
            ("tag IN (%s, '') AND reader <> %s AND ts > %s", [key, reader, at]),
        ]:
            query = f"SELECT * FROM tags WHERE {condition} ORDER BY ts DESC LIMIT %s"
            tags.same(query, [*params, limit], plan=PROOF)


@pytest.mark.parametrize(
    "query",
    [
        "SELECT v + 1 FROM tags ORDER BY ts DESC LIMIT 5",
        "SELECT DISTINCT ON (reader) * FROM tags ORDER BY reader, ts DESC",
        "SELECT DISTINCT ON (t.reader) v FROM tags t WHERE tag = 't30' ORDER BY reader, ts DESC",
        "SELECT DISTINCT ON (reader) v FROM tags WHERE ts < '2024-01-02' ORDER BY reader, ts DESC",
        "SELECT DISTINCT ON (tag) * FROM tags WHERE tag IN ('t1', 't35', 'no') ORDER BY tag,"
        " ts DESC",
        "SELECT DISTINCT ON (tag) * FROM tags WHERE tag = 't35' ORDER BY tag, ts DESC",
        "SELECT avg(v) FROM (SELECT DISTINCT ON (reader) v FROM tags ORDER BY reader, ts DESC) l",
    ],
)
def test_recognised(tags, query):
    assert tags.same(query, plan=PROOF).verdict.tables[0].records_read < 901


@pytest.mark.parametrize(
    "query",
    [
        "SELECT DISTINCT ON (tag) * FROM tags ORDER BY tag, ts DESC",
        "SELECT DISTINCT ON (reader, ts) * FROM tags ORDER BY reader, ts DESC",
        "SELECT DISTINCT ON (ts) * FROM tags WHERE reader = 'r1' ORDER BY ts DESC",
        "SELECT DISTINCT reader, ts FROM tags ORDER BY reader, ts DESC",
        "SELECT DISTINCT ON (reader) * FROM tags ORDER BY reader, ts",
        "SELECT * FROM tags WHERE v % 50 = 0 ORDER BY ts DESC LIMIT 2",
        "SELECT * FROM tags ORDER BY ts DESC LIMIT 1 OFFSET 30",
        "SELECT * FROM tags ORDER BY ts DESC LIMIT 1 + 30",
        "SELECT * FROM tags ORDER BY ts LIMIT 1",
        "SELECT count(*) OVER () FROM tags ORDER BY ts DESC LIMIT 1",
        "SELECT generate_series(1, v % 2) FROM tags ORDER BY ts DESC LIMIT 9",
        "SELECT * FROM tags WHERE tag IS NULL ORDER BY ts DESC LIMIT 1",
    ],
)
def test_near_misses_are_still_right(tags, query):
    tags.same(query)


def test_methods(tags):
    at = START + timedelta(hours=9)
    query = "SELECT * FROM tags WHERE tag = 't7' AND ts <= %s ORDER BY ts"
    expected = tags.twin.execute(query, [at]).fetchall()
    assert tags.conn.versions("tags", "t7", at) == expected != []
    assert tags.conn.latest("tags", "t7", at=at) == expected[-1]
    assert tags.conn.latest("tags", "t3")[3] == -1
    assert tags.conn.latest("tags", "never") is tags.conn.latest("tags", None) is None


def test_filters_spare_the_reading(world):
    world.create(
        "CREATE TABLE k (d int, ts timestamp, k numeric(5,1)) WITH (device = 'd', time ="
        " 'ts', key = 'k')"
    )
    world.both(
        "INSERT INTO k SELECT 1, timestamp '2024-01-01' + i * interval '6 min', i FROM"
        " generate_series(0, 639) i"
    )
    for key, records in [("11.00", 10), ("11.04", 0), ("700", 0), ("1e9", 0)]:
        for order in ("ORDER BY ts DESC LIMIT 1", ""):
            cursor = world.same(f"SELECT * FROM k WHERE k = {key} {order}")
            assert cursor.verdict.tables[0].records_read == records


def test_ties_go_to_the_greatest_device_and_seq(world):
    world.create(
        "CREATE TABLE t (d int, ts timestamp, k int, v int) WITH (device = 'd', time = 'ts',"
        " key = 'k')"
    )
    for v, device in enumerate([10, 9, 10, 2]):
        world.insert("t", [[device, "2024-01-01", 1, 2 * v], [device, "2024-01-01", 1, 2 * v + 1]])
    assert world.conn.latest("t", 1)[::3] == (10, 5)
    newest = world.conn.execute("SELECT DISTINCT ON (d) v FROM t ORDER BY d, ts DESC").fetchall()
    assert newest == [(7,), (3,), (5,)]
    world.same("SELECT v FROM t ORDER BY ts DESC, v LIMIT 1", plan=PROOF)
