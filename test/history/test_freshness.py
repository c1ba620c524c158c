"""Staleness, following, saved proofs, EXPLAIN, and what psql users see."""

import base64
import json
import signal
import time
from datetime import timedelta

import pytest

import pgbulla
from pgbulla import StaleError
from pgbulla.owner import admin
from support.tampering import both_kinds, tamper

COUNT = "SELECT count(*) FROM t"


@pytest.fixture
def fleet(world):
    world.create("CREATE TABLE t (d text, ts timestamptz, v int) WITH (device = 'd', time = 'ts')")
    world.both(
        "INSERT INTO t SELECT d, timestamptz '2024-01-01Z' + i * interval '7 min', i"
        " FROM unnest('{a, b}'::text[]) d, generate_series(0, 99) i"
    )
    return world


def seal_at(world, monkeypatch, device, seconds):
    with monkeypatch.context() as patch:
        moment = time.time_ns() + seconds * 10**9
        patch.setattr(time, "time_ns", lambda: moment)
        assert world.bulla("heartbeat", "t", device).status == 0


@both_kinds
def test_staleness(fleet, monkeypatch):
    seal_at(fleet, monkeypatch, "b", -3600)
    fleet.same(COUNT)
    fleet.same(COUNT, max_staleness=timedelta(hours=2))
    fleet.same(f"{COUNT} WHERE d = 'a'", max_staleness="10 min")
    with pytest.raises(StaleError, match=r"device 'b', epoch 12.*1:00:"):
        fleet.conn.execute(COUNT, max_staleness="10 min")
    assert fleet.bulla("sql", COUNT, "--max-staleness", "10 min")[:2] == (3, "")
    assert fleet.bulla("sql", COUNT, "--max-staleness", "soon").status == 1
    seal_at(fleet, monkeypatch, "b", 0)
    fleet.same(COUNT, max_staleness="10 min")
    seal_at(fleet, monkeypatch, "b", 3600)
    with pytest.raises(StaleError, match="future"):
        fleet.conn.execute(COUNT, max_staleness="1 year")
    with fleet.session() as session:
        admin.set_signer(session, "t", "b", None)
        fleet.same(COUNT, max_staleness="10 min")
        admin.enrol(session, "t", {"silent": None})
    with pytest.raises(StaleError, match="sealed nothing"):
        fleet.conn.execute(COUNT, max_staleness="10 min")
    assert fleet.audit().findings == []


@both_kinds
def test_follow_delivers_each_row_once(fleet):
    rows = fleet.conn.follow("SELECT d, v FROM t WHERE v > %s", [98], interval=0)
    assert [next(rows), next(rows)] == [("a", 99), ("b", 99)]
    fleet.both(
        "INSERT INTO t VALUES ('b', '1999-01-01', 100), ('a', now(), 0), ('new', now(), 101)"
    )
    assert [next(rows), next(rows)] == [("b", 100), ("new", 101)]
    fleet.both("INSERT INTO t VALUES ('a', now(), 102)")
    tamper(fleet.raw, "UPDATE t SET time = time + '1 s' WHERE seq = 101")
    with pytest.raises(pgbulla.AlteredError):
        next(rows)
    with pytest.raises(pgbulla.NotSupportedError):
        next(fleet.conn.follow(COUNT))


def test_follow_command(fleet):
    with fleet.spawn(
        "sql", "SELECT d, v FROM t", "--follow", "--new-only", "--format", "csv"
    ) as child:
        try:
            assert child.stdout.readline() == "d,v\n"
            for value in (1, 2):
                fleet.both("INSERT INTO t VALUES ('a', now(), %s)", [value])
                assert child.stdout.readline() == f"a,{value}\n"
        finally:
            child.send_signal(signal.SIGINT)
        assert child.stderr.read().startswith("verdict: complete")


@pytest.mark.parametrize(
    "query",
    [
        "SELECT d, avg(v) FROM t WHERE ts > '2024-01-01 03:10' GROUP BY 1 ORDER BY 1",
        "SELECT v, now() AS asked FROM t WHERE d = 'a' AND ts < now() ORDER BY ts DESC LIMIT 1",
    ],
)
@both_kinds
def test_saved_proof(fleet, tmp_path, query):
    proof = tmp_path / "answer.proof"
    saved = fleet.bulla("sql", query, "--proof", proof)
    fleet.both("INSERT INTO t VALUES ('a', now(), 0)")
    offline = ["verify", proof, "--dsn", f"host={tmp_path}"]
    assert fleet.bulla(*offline)[:2] == (0, saved.out)
    stored = json.loads(proof.read_text())
    pack = next(iter(stored["items"]["1/pack"]))
    stored["items"]["1/pack"][pack] = base64.b64encode(b"forged").decode()
    proof.write_text(json.dumps(stored))
    assert fleet.bulla(*offline)[:2] == (3, "")
    proof.write_text(json.dumps(stored | {"query": "SELECT sum(v + 1) FROM t"}))
    assert fleet.bulla(*offline)[:2] == (3, "")
    proof.write_text("[]")
    assert fleet.bulla(*offline)[:2] == (1, "")


@pytest.mark.parametrize(
    ("query", "plan"),
    [
        ("SELECT avg(v) FROM t WHERE ts > '2024-01-01 03:10'", "Summaries"),
        ("SELECT * FROM t WHERE d = 'a' ORDER BY ts DESC LIMIT 1", "Freshness proof"),
        ("SELECT v FROM t WHERE v > 3", "Verified scan"),
    ],
)
def test_explain(fleet, query, plan):
    fleet.conn.execute(query)
    verdict = fleet.conn.execute(query).verdict
    lines = [line.strip() for (line,) in fleet.conn.execute(f"EXPLAIN {query}")]
    assert lines[0] == f"{plan} on t"
    assert f"Proof size: {verdict.proof_bytes:,} bytes" in lines
    assert f"Records read: {verdict.tables[0].records_read}" in lines
    assert any(line.startswith("Server learns: ") for line in lines)


@pytest.mark.extension
def test_views_for_psql(fleet):
    fleet.both("INSERT INTO t VALUES ('a', '2020-01-01', 0)")
    latest = fleet.raw.execute(
        "SELECT l.device, seq, bulla.check_record(r.public_key, seal, seq, time, payload, path),"
        " cardinality(nodes) > 0 FROM t_latest l JOIN bulla_data.roster r ON r.name = l.device"
    )
    assert sorted(latest) == [("a", 99, True, True), ("b", 99, True, True)]
    ages = "SELECT device, epochs, age < '10 min' FROM bulla.freshness ORDER BY 1"
    assert fleet.raw.execute(ages).fetchall() == [("a", 13, True), ("b", 12, True)]
