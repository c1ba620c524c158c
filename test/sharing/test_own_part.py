"""A grantee has a table mean its own part. The twin is then a view of that part."""

import copy
import json
from contextlib import closing

import pytest

import pgbulla
from support.tampering import both_kinds
from support.world import printed, temporary_world

COUNT = "SELECT count(*) FROM air"
# Two of them meet, one overlaps those, and one stands apart.
GRANTS = [
    "--device a --from 2024-01-03 --until 2024-01-06",
    "--device a --device b --from 2024-01-06 --until 2024-01-09",
    "--device b --from 2024-01-08 --until 2024-01-10",
    "--device a --from 2024-01-13 --until 2024-01-15",
]
PART = """station = 'a' AND ts >= '2024-01-03' AND ts < '2024-01-09'
    OR station = 'b' AND ts >= '2024-01-06' AND ts < '2024-01-10'
    OR station = 'a' AND ts >= '2024-01-13' AND ts < '2024-01-15'"""
QUERIES = {
    COUNT: "summaries",
    "SELECT station, min(ts), max(ts), avg(pm) FROM air GROUP BY 1 ORDER BY 1": "summaries",
    "SELECT sum(pm) FROM air WHERE ts >= '2024-01-07 06:00Z'": "summaries",
    "SELECT * FROM air ORDER BY ts, station": "verified scan",
    "SELECT * FROM air WHERE wd = 'N' ORDER BY ts, station": "verified scan",
    "SELECT * FROM air ORDER BY ts DESC LIMIT 1": "freshness proof",
    "SELECT DISTINCT ON (station) * FROM air ORDER BY station, ts": "freshness proof",
    "SELECT * FROM air WHERE pm > 40 ORDER BY ts, station": "skipping scan",
    "SELECT pm FROM air ORDER BY pm LIMIT 3": "skipping scan",
    "SELECT count(*) FROM air WHERE station = 'c' OR ts < '2024-01-02Z'": None,
    "SELECT * FROM air WHERE station = 'c'": None,
    "SELECT s, (SELECT max(ts) FROM air WHERE station = s) FROM unnest('{a,b,c}'::text[]) s": None,
    """SELECT day, n FROM generate_series(timestamptz '2024-01-01Z', '2024-01-16Z', '1 day') day,
       LATERAL (SELECT count(pm) AS n FROM air WHERE ts >= day AND ts < day + '1 day') l""": None,
}


def grantee(world, directory, *grants):
    other = copy.copy(world)
    other.keys = directory / "ann"
    for number, options in enumerate(grants):
        file = directory / f"{number}.grant"
        ran = world.bulla("grant", "ann", "--table", "air", *options.split(), "--out", file)
        assert ran.status == 0, ran.err
        assert other.bulla("keys", "import", file).status == 0
    return other


def same(conn, twin, query, part=PART):
    cursor = conn.execute(query)
    cut = query.replace("FROM air", f"FROM (SELECT * FROM air WHERE {part}) air")
    assert printed(cursor.result.cursor) == printed(twin.execute(cut)), query
    return cursor.verdict


@pytest.fixture(scope="module")
def owner(server, tmp_path_factory, storage, fill):
    with temporary_world(server, tmp_path_factory.mktemp("keys"), storage) as world:
        # The days that come late make subtrees overlap in time.
        fill(world, [0, 1, 2, 3, 6, 7, 8, 9, 10, 11, 15], ", key = 'wd', skipping = 'pm'")
        fill(world, [4, 5, 12, 13, 14])
        world.insert("air", [("c", "2024-01-07Z", 99, "N")])
        yield world


@pytest.fixture(scope="module")
def ann(owner, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PGTZ", "UTC")
        return grantee(owner, tmp_path_factory.mktemp("ann"), *GRANTS)


@pytest.mark.parametrize("cache", [0, 1 << 20])
def test_every_plan_reads_only_the_part(owner, ann, cache):
    with closing(ann.connect(own_part=True, cache=cache)) as conn:
        for query, plan in QUERIES.items():
            [table] = (verdict := same(conn, owner.twin, query)).tables
            assert verdict.level == "complete" and plan in (None, table.plan), query
            assert "only the part with device 'a' from 2024-01-03 00:00:00 UTC until" in str(
                verdict
            )
            assert "c" not in table.devices
        assert "Only the part with" in str(conn.execute("EXPLAIN TABLE air").fetchall())
    assert verdict.as_json()["tables"][0]["part"] == [
        {
            "devices": [d],
            "from": f"2024-01-{a}T00:00:00+00:00",
            "until": f"2024-01-{b}T00:00:00+00:00",
        }
        for d, a, b in (("a", "03", "09"), ("b", "06", "10"), ("a", "13", "15"))
    ]


def test_it_is_only_on_request(owner, ann):
    with closing(ann.connect(autocommit=True)) as conn:
        with pytest.raises(pgbulla.NotGrantedError, match=r"bulla\.own_part"):
            conn.execute(COUNT)
        conn.execute("SET bulla.own_part = on")
        assert conn.execute(COUNT).fetchall() == [(24,)]
        conn.execute("RESET bulla.own_part")
        with pytest.raises(pgbulla.NotGrantedError):
            conn.execute(COUNT)
    with pytest.raises(pgbulla.ProgrammingError, match="True or False"):
        ann.connect(own_part="false")
    ran = owner.bulla("sql", "--own-part", COUNT, "--format", "csv")
    assert ran.out == "count\n65\n" and "only the part" not in ran.err


def test_a_saved_proof_keeps_the_part(owner, ann, tmp_path):
    path, query = tmp_path / "proof", "SELECT count(*), max(pm) FROM air"
    saved = ann.bulla("sql", "--own-part", query, "--proof", path, "--disclose")
    for who, options in ((ann, []), (owner, []), (owner, saved.err.split()[-2:])):
        ran = who.bulla("verify", path, *options)
        assert ran.out == saved.out and "only the part with device 'a'" in ran.err
    stored = json.loads(path.read_text())
    assert stored["version"] == 2
    for parts, status in (({}, 3), ({"air": [[[0, 7], 0, 1]]}, 1), ({"air": [[[0], "x", 1]]}, 1)):
        path.write_text(json.dumps(stored | {"parts": parts}))
        assert owner.bulla("verify", path)[:2] == (status, "")


@both_kinds
def test_the_server_cannot_shrink_the_part(world, fill, tmp_path):
    fill(world, range(16), "")
    ann = grantee(world, tmp_path, "--device a --from 2024-01-03Z --until 2024-01-09Z")
    world.raw.execute("DELETE FROM bulla_data.nodes_1 WHERE id = bulla.node_id(0, 3, 1)")
    with closing(ann.connect(own_part=True)) as conn, pytest.raises(pgbulla.MissingError):
        conn.execute("SELECT count(*) FROM air")


def test_what_is_closed_stays_an_error(world, fill, tmp_path):
    fill(world, range(3), "")
    world.create("CREATE TABLE other (d int, ts timestamptz) WITH (device = 'd', time = 'ts')")
    ann = grantee(world, tmp_path, "--device a")
    with closing(ann.connect(own_part=True, autocommit=True)) as conn:
        assert "with device 'a', 1 device" in str(same(conn, world.twin, COUNT, "station = 'a'"))
        with pytest.raises(pgbulla.NotGrantedError):
            conn.execute("SELECT count(*) FROM other")
        assert world.bulla("revoke", "ann").status == 0
        fill(world, [3])
        with pytest.raises(pgbulla.NotGrantedError, match="revoked"):
            conn.execute(COUNT)


def test_corrections_apply_within_the_part(world, fill, tmp_path):
    fill(world, range(6), ", corrections = 'on'")
    ann = grantee(world, tmp_path, "--device a --from 2024-01-02Z --until 2024-01-05Z")
    world.conn.execute("SET bulla.reason = 'a bad sensor'")
    for change in (
        "UPDATE air SET pm = 7 WHERE ts < '2024-01-03Z'",
        "DELETE FROM air WHERE pm > 30",
    ):
        world.conn.execute(change)
        world.twin.execute(change)
    part = "station = 'a' AND ts >= '2024-01-02Z' AND ts < '2024-01-05Z'"
    with closing(ann.connect(own_part=True)) as conn:
        for query in ("SELECT count(*), sum(pm) FROM air", "SELECT * FROM air ORDER BY ts"):
            same(conn, world.twin, query, part)
