"""One table with all three kinds of epoch: packed from rows, columnar, and from a board."""

import json
from datetime import UTC, datetime, timedelta

import psycopg
import pytest

import pgbulla
from support import estate, with_extension
from support.broker import temporary_broker
from support.gateway import running_gateway
from support.lifecycle import run

START = datetime(2024, 1, 1, tzinfo=UTC)
SCAN = "SELECT * FROM air ORDER BY 1, 2"


def rows(name, hours):
    return [
        (name, START + timedelta(minutes=10 * i), i / 4) for i in range(6 * hours[0], 6 * hours[1])
    ]


@pytest.fixture(scope="module")
def air(shared_world, tmp_path_factory):
    """`host` has two epochs of records and then two columnar ones. `board` has four epochs."""
    world = shared_world
    world.create(
        "CREATE TABLE air (station text, ts timestamptz, temp float8)"
        f" WITH (device = 'station', time = 'ts', storage = '{with_extension('rows', 'packed')}')"
    )
    world.insert("air", rows("host", (0, 2)))
    world.conn.execute("ALTER TABLE air SET (storage = 'packed')")
    world.insert("air", rows("host", (2, 4)))
    with (
        temporary_broker() as broker,
        running_gateway(world.dsn, "--mqtt", broker.url),
        estate.board(world, broker, tmp_path_factory.mktemp("board"), "board") as world.board,
    ):
        measure(world, (0, 4))
        yield world


def measure(world, hours):
    for row in rows("board", hours):
        world.board.append({"ts": row[1], "temp": row[2]})
        world.twin.execute("INSERT INTO air VALUES (%s, %s, %s)", row)
    world.board.flush()


def test_each_epoch_of_a_board_is_one_row_with_summaries_of_its_floats(air):
    held = """SELECT count(*), sum(rows), (SELECT count(*) FROM air),
                     (SELECT count(*) FROM bulla_data.pending_records)
              FROM bulla_data.packs_1 WHERE bulla.node_device(id) = 1"""
    assert air.raw.execute(held).fetchone() == (4, 24, 0, 0)
    air.same(SCAN)
    query = "SELECT min(temp), max(temp), sum(temp) FROM air WHERE station = 'board'"
    assert air.same(query, plan="summaries").verdict.tables[0].records_read == 0
    report = air.audit()
    assert (report.findings, report.records, report.unopened) == ([], 48, 0)


def test_status_says_that_it_is_packed(air):
    assert run(air, "status").out.startswith("air (packed)\n")
    [report] = json.loads(run(air, "status", "--format", "json").out)
    assert report["checked"]["storage"] == "packed"


def test_a_sample_is_drawn_from_checked_rows(air):
    query = "SELECT * FROM air TABLESAMPLE BERNOULLI (50) REPEATABLE (1)"
    cursor = air.conn.execute(query)
    assert set() < set(cursor) < set(air.twin.execute(SCAN))
    assert cursor.verdict.tables[0].records_read == 48
    assert any("of a packed table" in line for (line,) in air.conn.execute(f"EXPLAIN {query}"))


@pytest.mark.extension
def test_psql_gets_single_records_wherever_there_are_any(air):
    checked = """
        SELECT count(*), bool_and(bulla.check_record(public_key, seal, seq, time, payload, path))
        FROM bulla_data.roster, bulla.prove_records('air', name, until => %s) WHERE name = %s"""
    assert air.raw.execute(checked, ["infinity", "board"]).fetchone() == (24, True)
    assert air.raw.execute(checked, ["2024-01-01 01:59Z", "host"]).fetchone() == (12, True)
    for call in (
        "prove_records('air', 'host')",
        "sample('air', 50)",
        "prove_block('air', 'host', 20)",
    ):
        with pytest.raises(
            psycopg.errors.FeatureNotSupported, match="single records in a columnar"
        ):
            air.raw.execute(f"SELECT * FROM bulla.{call}")
    latest = air.raw.execute("SELECT device, seq, time FROM air_latest ORDER BY 1")
    newest = rows("host", (3, 4))[-1][1]
    assert latest.fetchall() == [("board", 23, newest), ("host", None, newest)]


def test_a_grant_opens_its_part_of_each_kind_and_its_proofs_pass(air, tmp_path):
    keys, grant, proof = (tmp_path / name for name in ("ann", "grant", "proof"))
    part = "--table", "air", "--from", "2024-01-01 01:00Z", "--until", "2024-01-01 03:00Z"
    run(air, "grant", "ann", *part, "--out", grant)
    run(air, "keys", "import", grant, "--keys", keys)
    query = (
        "SELECT * FROM air WHERE ts >= '2024-01-01 01:00Z' AND ts < '2024-01-01 {}Z' ORDER BY 1, 2"
    )
    inside = query.format("03:00")
    ran = run(air, "sql", inside, "--keys", keys, "--format", "csv", "--proof", proof)
    assert ran.out == air.twin_csv(inside) == run(air, "verify", proof, "--format", "csv").out
    with air.connect(keys=keys) as ann, pytest.raises(pgbulla.NotGrantedError):
        ann.execute(query.format("03:01"))
    run(air, "audit", "--keys", keys)


def test_following_a_new_column_new_keys_and_pruning(air):
    with air.connect() as conn:
        follower = conn.follow("SELECT station, ts, temp FROM air", new_only=True, interval=0)
        measure(air, (4, 5))
        assert [next(follower) for _ in range(6)] == rows("board", (4, 5))
    air.both("ALTER TABLE air ADD COLUMN note text")
    run(air, "keys", "rotate")
    measure(air, (5, 6))
    air.insert("air", [(*row, "new") for row in rows("host", (4, 5))])
    air.same(SCAN)
    run(air, "prune", "--before", "2024-01-01 03:00Z")
    air.twin.execute("DELETE FROM air WHERE ts < '2024-01-01 03:00Z'")
    air.same(SCAN)
    air.same("SELECT station, sum(temp), count(note) FROM air GROUP BY 1 ORDER BY 1")
    assert air.raw.execute("SELECT count(*) FROM bulla_data.packs_1").fetchone() == (5,)
    assert air.audit().findings == []
