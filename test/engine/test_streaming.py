"""Rows as they are checked, and ending a query early."""

import threading
import time
from itertools import islice

import psycopg
import pytest

import pgbulla
from pgbulla.cli import statement
from pgbulla.read import packs
from support.tampering import both_kinds, tamper

SLOW_SERVER = """
    ALTER FUNCTION bulla.prove_blocks RENAME TO honest_blocks;
    CREATE FUNCTION bulla.prove_blocks(text, bigint[], integer[], integer[])
    RETURNS TABLE (id bigint, seal bytea, pack bytea) LANGUAGE plpgsql
    AS 'BEGIN RETURN QUERY SELECT * FROM bulla.prove_epochs($1, $2); END';
    ALTER FUNCTION bulla.prove_epochs RENAME TO honest;
    CREATE FUNCTION bulla.prove_epochs(text, bigint[])
    RETURNS TABLE (id bigint, seal bytea, pack bytea)
    LANGUAGE plpgsql AS $$ BEGIN LOOP BEGIN PERFORM pg_sleep(60); {} END; END LOOP; END $$
"""


@pytest.fixture
def in_small_batches(monkeypatch):
    monkeypatch.setattr(packs, "_FIRST_BATCH_ROWS", 20)
    monkeypatch.setattr(packs, "_BATCH_BYTES", 4000)
    monkeypatch.setattr(packs, "_BATCHES", 6)


@pytest.mark.parametrize("order", ["d, ts", "ts, d", "ts DESC, d"])
def test_a_stream_has_every_row_and_then_a_verdict(fleet, in_small_batches, order):
    cursor, query = fleet.conn.cursor(), f"SELECT * FROM m WHERE v > %s ORDER BY {order}"
    rows = cursor.stream(query, [3])
    first = next(rows)
    assert cursor.verdict is None
    assert [first, *rows] == fleet.twin.execute(query, [3]).fetchall()
    assert cursor.verdict.level == "complete"


def test_a_stream_has_the_connection_until_it_is_closed(fleet, in_small_batches):
    rows = fleet.conn.cursor().stream("SELECT generate_series(1, 1000), * FROM m")
    assert len(list(islice(rows, 5))) == 5
    with pytest.raises(pgbulla.ProgrammingError, match="a stream or a COPY is under way"):
        fleet.conn.execute("SELECT 1")
    rows.close()
    fleet.same("SELECT count(f) FROM m")


def test_two_scans_take_turns_on_the_connection(fleet, in_small_batches):
    fleet.same(
        "SELECT * FROM (SELECT ts, d, f FROM m WHERE d < 7 UNION ALL"
        " SELECT ts, d, f FROM m WHERE d >= 7) x ORDER BY ts, d"
    )


@both_kinds
def test_a_lie_late_in_a_long_answer(world, in_small_batches, monkeypatch, tmp_path):
    monkeypatch.setattr(statement, "_HELD_BYTES", 100)
    world.create("CREATE TABLE m (d int, ts timestamptz, f float8) WITH (device='d', time='ts')")
    world.both(
        "INSERT INTO m SELECT d, timestamptz '2024-03-01Z' + i * interval '6 min', i / 4.0"
        " FROM generate_series(1, 9) d, generate_series(0, 239) i"
    )
    query, kept = "SELECT d, ts, f FROM m", tmp_path / "kept.csv"
    assert sorted(world.bulla("sql", "--format", "csv", query).out.split("\n")) == sorted(
        world.twin_csv(query).split("\n")
    )
    kept.write_text("earlier")
    tamper(world.raw, "UPDATE m SET time = time + '1 s' WHERE device = '9' AND seq = 239")
    seen = []
    with pytest.raises(pgbulla.AlteredError):
        seen.extend(world.conn.cursor().stream(query))
    assert set(seen) < set(world.twin.execute(query))
    assert world.bulla("sql", "--format", "csv", "-o", kept, query).status == 3
    assert kept.read_text() == "earlier"


def cancel_until(done, conn):
    while not done.wait(0.05):
        conn.cancel()


def test_cancel_from_another_thread(fleet):
    done = threading.Event()
    canceller = threading.Thread(target=cancel_until, args=[done, fleet.conn])
    canceller.start()
    try:
        with pytest.raises(psycopg.errors.QueryCanceled, match="user request"):
            fleet.conn.execute("SELECT pg_sleep(60) FROM m")
    finally:
        done.set()
        canceller.join()
    fleet.conn.cancel()
    fleet.same("SELECT sum(f) FROM m")


@pytest.mark.parametrize("deaf", ["", "EXCEPTION WHEN query_canceled THEN NULL;"])
def test_a_timeout_covers_the_server(world, deaf):
    world.create("CREATE TABLE t (d int, ts timestamp) WITH (device = 'd', time = 'ts')")
    world.insert("t", [[1, "2024-01-01"]])
    world.raw.execute(SLOW_SERVER.format(deaf))
    with world.connect(statement_timeout="1 s") as conn:
        assert conn.execute("SHOW statement_timeout").fetchone() == ("1s",)
        start = time.monotonic()
        with pytest.raises(psycopg.errors.QueryCanceled, match="timeout"):
            conn.execute("TABLE t")
        assert time.monotonic() - start < 50
        assert conn.broken == bool(deaf)
        if not deaf:
            conn.execute("RESET statement_timeout")
            assert conn.execute("SELECT count(*), pg_sleep(1.1) FROM t").fetchone()[0] == 1
