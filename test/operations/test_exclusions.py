"""Retract, prune and exclude, against a twin from which the same rows are deleted."""

import copy
import json
import random
import shutil
from contextlib import closing, contextmanager
from datetime import timedelta

import psycopg
import pytest

from pgbulla.owner import exclude, sharing
from pgbulla.owner.maintain import maintain
from pgbulla.read.session import Session
from pgbulla.server.connection import Server
from support.broker import wait_for
from support.lifecycle import (
    START,
    create,
    every_plan_agrees,
    listed,
    load,
    never_deleting,
    prune,
    readings,
    run,
)
from support.manual import following
from support.tampering import both_kinds, holders, tamper

EVERYTHING = "SELECT * FROM air ORDER BY 1, 2, 3"
TOTALS = "SELECT station, count(*), sum(pm) FROM air GROUP BY 1 ORDER BY 1"


def stored(world, relation="public.air"):
    if relation == "public.air" and world.storage == "packed":
        return world.raw.execute(
            "SELECT coalesce(sum(rows), 0) FROM bulla_data.packs_1"
        ).fetchone()[0]
    return world.raw.execute(f"SELECT count(*) FROM {relation}").fetchone()[0]


@contextmanager
def through(world, keys):
    other = copy.copy(world)
    other.keys = keys
    with closing(other.connect(autocommit=True)) as other.conn:
        yield other


def test_every_plan_leaves_out_a_retracted_load_and_what_is_pruned(world, monkeypatch):
    create(world)
    first = load(world, readings(range(40)), "first.csv")
    wrong = load(world, readings(range(30, 100, 2), "bc", extra=900), "wrong.csv", twin=False)
    load(world, readings(range(40, 70)))
    loads = listed(world, "loads")
    assert [each["load"] for each in loads[:2]] == [first, wrong]
    assert [(each["devices"], each["records"]) for each in loads] == [(2, 80), (2, 70), (2, 60)]
    assert loads[1]["files"] == [str(world.keys.with_name("wrong.csv"))]
    assert b"wrong" not in b"".join(
        note for (note,) in world.raw.execute("SELECT note FROM bulla_data.loads")
    )
    assert world.conn.execute("SELECT max(pm) FROM air WHERE wd = 'N'", verify="authentic").rowcount

    with never_deleting(monkeypatch):
        assert "retracted 70 records" in run(world, "retract", wrong, "--reason", "it's ppb").err
    assert stored(world) == 210
    every_plan_agrees(world, [1])
    assert "still stores 70 excluded records" in run(world, "audit").err

    assert "retracted already" in run(world, "retract", wrong, "--reason", "again").err
    assert stored(world) == 140
    every_plan_agrees(world, [1])

    assert "pruned 36 records in 6 epochs of 2 devices" in prune(world, 18).err
    load(world, readings(range(70, 80), "abc"))
    every_plan_agrees(world, [1, 2])
    by_id = {each["load"]: each for each in listed(world, "loads")}
    assert (by_id[wrong]["retracted"], by_id[first]["records"]) == ("it's ppb", 44)

    if world.edition == "extension":
        run(world, "sql", "ALTER TABLE air RESET (equality); ALTER TABLE air SET (equality = 'wd')")
        every_plan_agrees(world, [1, 2])


def test_verdicts_name_the_exclusions_that_they_touch(world):
    create(world, "")
    load(world, readings(range(48)))
    wrong = load(world, readings(range(48, 60), "b"), twin=False)
    prune(world, 12, "--reason", "kept for a year")
    run(world, "retract", wrong, "--reason", "wrong unit")
    for where, numbers in [
        ("true", [1, 2]),
        ("station = 'a'", [1]),
        ("ts >= '2024-01-01 12:00Z'", [2]),
        ("ts >= '2024-01-01 12:00Z' AND ts < '2024-01-03'", []),
    ]:
        [table] = world.same(f"SELECT count(*) FROM air WHERE {where}").verdict.tables
        assert [each.number for each in table.exclusions] == numbers
    said = f"exclusion 2 (12 records retracted with load {wrong}: wrong unit)"
    assert said in run(world, "sql", TOTALS).err
    assert said in run(world, "sql", f"EXPLAIN {TOTALS}").out
    [table] = json.loads(run(world, "sql", TOTALS, "--verdict-json").err)["tables"]
    assert [{"table": "air"} | each for each in table["exclusions"]] == listed(world, "exclusions")
    assert table["exclusions"][0].items() >= {"records": 24, "reason": "kept for a year"}.items()


@both_kinds
def test_the_same_file_loads_again_and_followers_and_proofs_go_on(world, tmp_path):
    create(world, "")
    rows = readings(range(30))
    wrong, before = load(world, rows, twin=False), tmp_path / "before.proof"
    answer = run(world, "sql", TOTALS, "--proof", before).out
    follower = world.conn.follow("SELECT station, ts, pm, n, wd FROM air", new_only=True)
    unseen = load(world, readings([99]), twin=False)
    for each in (wrong, unseen):
        run(world, "retract", each, "--reason", "by mistake")
    world.same(TOTALS)

    assert load(world, rows) != wrong
    assert "skipped 60 duplicate" in run(world, "load", "air", tmp_path / "rows.csv").err
    assert [next(follower) for _ in rows] == rows
    world.same(EVERYTHING)
    assert run(world, "verify", before).out == answer
    run(world, "sql", TOTALS, "--proof", after := tmp_path / "after.proof")
    verified = run(world, "verify", after)
    assert verified.out == answer and "by mistake" in verified.err

    # Without the exclusions, the proof would count both loads.
    proof = json.loads(after.read_text())
    del proof["items"]["entry"][max(proof["items"]["entry"], key=int)]
    after.write_text(json.dumps(proof))
    assert world.bulla("verify", after).status == 3


def test_any_mix_of_loads_heartbeats_and_exclusions(world, tmp_path):
    """Column n is the load's number. Older keyrings have pins in and around every gap."""
    draw, live = random.Random(8), {}
    create(world, "")
    for step in range(24):
        action = draw.choice("lllhrrp") if live else "l"
        if action == "l":
            start = 6 * step + draw.choice([0, 0, -40])
            hours = range(start, start + draw.randint(1, 50), 3)
            rows = [(*row[:3], step, "N") for row in readings(hours, draw.choice(["a", "ab"]))]
            live[step] = load(world, rows)
        elif action == "h":
            run(world, "heartbeat", "air")
        elif action == "r":
            tag = draw.choice(list(live))
            run(world, "retract", live.pop(tag), "--reason", "test")
            world.twin.execute("DELETE FROM air WHERE n = %s", [tag])
        else:
            with world.session() as session:
                hour = 6 * (step - 8)
                exclude.prune(session, "air", microseconds(hour), "test", rewrite=False)
            world.twin.execute("DELETE FROM air WHERE ts < %s", [START + timedelta(hours=hour)])
        counts = dict(world.twin.execute("SELECT n, count(*) FROM air GROUP BY 1").fetchall())
        live = {tag: name for tag, name in live.items() if tag in counts}
        found = {e["load"]: e["records"] for e in listed(world, "loads") if not e["retracted"]}
        assert found == {name: counts[tag] for tag, name in live.items()}
        world.same(TOTALS, plan="summaries")
        world.same("SELECT * FROM air ORDER BY 1, 2, 3, 4")
        assert world.audit().findings == []
        assert stored(world) == sum(counts.values())
        shutil.copytree(world.keys, tmp_path / f"keys{step}")
    assert {each["kind"] for each in listed(world, "exclusions")} == {"pruned", "retracted"}
    for step in range(24):
        with (
            Session.connect(world.dsn, tmp_path / f"keys{step}") as session,
            session.snapshot() as snapshot,
        ):
            assert snapshot.history(snapshot.table("air")).roots["rows"].sum() == stored(world)


def microseconds(hour):
    return int((START + timedelta(hours=hour)).timestamp()) * 1_000_000


def test_prune_frees_the_disk_and_aggregates_still_read_no_record(world):
    create(world, "")
    world.both(
        "INSERT INTO air SELECT 'a', timestamptz '2024-01-01 00:00Z' + i * interval '20 min',"
        " i % 97, i, 'N' FROM generate_series(0, 19999) i"
    )
    size = "SELECT pg_total_relation_size(%s)"
    relations = holders(world.raw, "air")
    before = [world.raw.execute(size, [name]).fetchone()[0] for name in relations]
    assert (
        "would have pruned 18,000"
        in run(world, "prune", "--before", START + timedelta(hours=6001), "--dry-run").err
    )
    assert listed(world, "exclusions") == []
    said = run(world, "prune", "air", "--before", START + timedelta(hours=6001)).err
    assert "kept 1 epoch with records on both sides" in said and "now takes" in said
    world.twin.execute("DELETE FROM air WHERE n < 18000")
    for name, was in zip(relations, before, strict=True):
        assert world.raw.execute(size, [name]).fetchone()[0] < 0.25 * was
    verdict = world.same(TOTALS, plan="summaries").verdict
    assert verdict.tables[0].records_read == 0 and verdict.proof_bytes < 10_000

    prune(world, 10**5)
    world.same(TOTALS)
    assert (stored(world), stored(world, relations[1])) == (0, 1)
    load(world, readings(range(9), "a"))
    world.same(EVERYTHING)
    assert world.audit().findings == []


@pytest.mark.extension
def test_filling_in_terms_follows_what_the_owner_signs_meanwhile(world):
    create(world)
    load(world, readings(range(30), "abcd"))
    with world.session() as session, world.session() as other:
        meanwhile = [lambda: sharing.rotate(other), lambda: prune(world, 12)]
        sharing.rotate(session)
        maintain(session, "air", lambda _: meanwhile and meanwhile.pop()())
    assert [device["records"] for device in listed(world, "device", "list", "air")] == [18] * 4
    assert "0 records filled in" in run(world, "maintain").out
    every_plan_agrees(world)


def test_a_loss_is_given_up(world):
    create(world)
    load(world, readings(range(120)))
    tamper(world.raw, "DELETE FROM public.air WHERE device = 'b' AND seq BETWEEN 50 AND 90")
    world.raw.execute("DELETE FROM bulla_data.seals_1 WHERE device = 1 AND epoch BETWEEN 8 AND 15")
    world.raw.execute("DELETE FROM bulla_data.nodes_1 WHERE id = bulla.node_id(1, 9, 1)")
    assert "epoch 8" in world.bulla("audit").err
    run(world, "exclude", "air", "b", "--epochs", "8-15", "--reason", "disk 3 failed")
    world.twin.execute("DELETE FROM air WHERE station = 'b' AND n BETWEEN 48 AND 95")
    every_plan_agrees(world, [1])
    again = run(world, "exclude", "air", "b", "--epochs", "9", "--reason", "disk 3 failed")
    assert "nothing more" in again.err


def test_bad_requests_sign_nothing(shared_world):
    world = shared_world
    create(world, "")
    name = load(world, readings(range(12)))
    for status, said, *arguments in [
        (1, "no load 000000000000", "retract", "0" * 12, "--reason", "x"),
        (1, "12 hex digits", "retract", name[:6], "--reason", "x"),
        (2, "--reason", "retract", name),
        (1, "one line", "retract", name, "--reason", " "),
        (1, "one line", "retract", name, "--reason", "\x1b[2J"),
        (1, "invalid input syntax", "prune", "--before", "'; DROP TABLE air"),
        (1, 'no device "z"', "prune", "air", "--device", "z", "--before", "2030-01-01"),
        (1, 'no Bulla table "sea"', "prune", "air", "sea", "--before", "2030-01-01"),
        (1, "the epochs 0 to 1", "exclude", "air", "a", "--epochs", "1-2", "--reason", "x"),
        (2, "as in 40-47", "exclude", "air", "a", "--epochs", "1-0", "--reason", "x"),
        (0, "would have retracted 24", "retract", name, "--reason", "x", "--dry-run"),
        (0, "nothing more", "prune", "--before", "2020-01-01"),
    ]:
        ran = world.bulla(*arguments)
        assert ran.status == status and said in ran.err, ran.err
    assert listed(world, "exclusions") == []
    world.same(EVERYTHING)


def test_a_grantee_reads_past_gaps_and_signs_none(world, tmp_path):
    create(world, "")
    load(world, readings(range(30)))
    span = ["--from", "2024-01-01 06:00Z", "--until", "2024-01-04"]
    run(world, "grant", "g", "--table", "air", *span, "--out", tmp_path / "g")
    run(world, "grant", "audits", "--audit-only", "--out", tmp_path / "audits")
    wrong = load(world, readings(range(30, 50)), twin=False)
    load(world, readings(range(50, 90)))
    run(world, "retract", wrong, "--reason", "x")
    prune(world, 36)
    for name in ("audits", "g"):
        run(world, "keys", "import", tmp_path / name, "--keys", tmp_path / f"{name}.keys")
    assert "clean" in run(world, "audit", "--keys", tmp_path / "audits.keys").out
    with through(world, tmp_path / "g.keys") as grantee:
        where = "WHERE ts >= '2024-01-01 06:00Z' AND ts < '2024-01-04'"
        grantee.same(f"SELECT count(*), sum(pm) FROM air {where}", plan="summaries")
        grantee.same(f"SELECT * FROM air {where} ORDER BY 1, 2")
        refused = grantee.bulla("prune", "--before", "2030-01-01")
        assert refused.status == 1 and "beyond the grant" in refused.err


@pytest.mark.extension
def test_a_budget_keeps_the_rounds_that_excluded_records_raised(world):
    def sampled():
        assert world.audit().findings == []
        cursor = world.conn.execute("SELECT ts FROM air WHERE station <> 'z' AND pm >= 0")
        return cursor.verdict.tables[0].sample, cursor.rowcount

    def minutes(count):
        return [minute / 60 for minute in range(count)]

    create(world, "budget = 40")
    good = load(world, readings(minutes(30), "a"))
    wrong = load(world, readings(minutes(300), "b"), twin=False)
    rate = sampled()[0].rate
    run(world, "retract", wrong, "--reason", "x")
    assert sampled()[0][:2] == (rate, 30)
    world.same(TOTALS, plan="summaries")
    again = load(world, readings(minutes(100), "b"), twin=False)
    assert sampled()[0][:2] == (rate, 130)

    for name in (good, again):
        run(world, "retract", name, "--reason", "x")
    load(world, readings(minutes(30), "a"), twin=False)
    assert sampled() == (None, 30)


class Killed(BaseException):
    pass


@pytest.mark.parametrize("command", ["retract", "prune"])
def test_a_kill_before_any_commit_is_finished_by_the_next_run(world, monkeypatch, command):
    def attempt(name):
        with world.session() as session:
            if command == "retract":
                exclude.retract(session, name, "x")
            else:
                exclude.prune(session, "air", microseconds(200), "x")

    create(world, "")
    load(world, readings([900]))
    monkeypatch.setattr("pgbulla.owner.exclude._DEVICES_AT_ONCE", 1)
    transaction, states = Server.transaction, set()
    for turn in range(20):
        name = load(world, readings(range(20)), twin=False)
        left = iter(range(turn))

        @contextmanager
        def dying(server, *mode, left=left):
            with transaction(server, *mode):
                yield
                if next(left, None) is None:
                    server.connection.close()
                    raise Killed

        with monkeypatch.context() as patch:
            patch.setattr(Server, "transaction", dying)
            try:
                attempt(name)
                break
            except Killed:
                pass
        states.add((*world.conn.execute("SELECT count(*) FROM air").fetchone(), stored(world)))
        assert world.audit().findings == []
        attempt(name)
        assert stored(world) == 2 and len(listed(world, "exclusions")) == turn + 1
    assert {(42, 42), (2, 42), (2, 22)} <= states <= {(42, 42), (2, 42), (2, 22), (2, 2)}
    world.same(EVERYTHING)


def test_kill_9_while_prune_waits_to_rewrite(world):
    create(world, "")
    load(world, readings(range(48)))
    waiting = "SELECT FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query ~ '^VACUUM'"
    with psycopg.connect(world.dsn) as reader:
        reader.execute("LOCK public.air IN ACCESS SHARE MODE")
        with world.spawn("prune", "--before", "2024-01-02") as process:
            wait_for(lambda: world.raw.execute(waiting).rowcount, "the rewrite")
            process.kill()
    assert "now takes" in prune(world, 24).err
    assert len(listed(world, "exclusions")) == 1 and stored(world) == 48
    world.same(EVERYTHING)


def test_the_manual(world, tmp_path):
    create(world, "")
    load(world, readings(range(30), ["Dongsi"]), twin=False)
    (tmp_path / "new.csv").write_text("station,ts,pm,rh,wind\nroof,2024-01-01,1,40.5,3\n")
    with following("docs/guides/lifecycle.md", tmp_path, world.environment) as page:
        assert "ADD COLUMN wind integer" in page.run(2)
        page.spell = {"3f9c0a71be42": page.run().split("\n")[2][:12], "2016-01-01": "2024-01-02"}
        assert "retracted 1 record" in page.run()
        page.spell["1-2"] = "4"
        assert "pruned 24 records" in page.run()
        assert "disk 3 failed" in page.finish()
    assert world.conn.execute("SELECT count(*) FROM air").fetchall() == [(0,)]
