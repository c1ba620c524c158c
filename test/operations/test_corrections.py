"""UPDATE and DELETE, against the plaintext twin."""

import json
import random
import threading
from datetime import timedelta

import psycopg
import pytest
from psycopg.errors import SerializationFailure

from pgbulla import errors
from pgbulla.owner import correct
from pgbulla.query.scans.choice import Planner
from support import with_extension
from support.lifecycle import QUERIES, START, TERMS, create, listed, load, prune, readings, run
from support.manual import AIR, following
from support.world import printed, temporary_world

ON = "corrections = 'on'"
KEYED = f"{ON}, key = 'wd', keys = 8, skipping = 'pm'"
MORE = [
    "SELECT count(*) FROM air",
    "SELECT station, count(*), min(ts), max(ts) FROM air GROUP BY 1 ORDER BY 1",
    "SELECT count(*), sum(n) FROM air WHERE ts BETWEEN '2024-01-01 07:00Z' AND '2024-01-02 03:00Z'",
    "SELECT ts FROM air ORDER BY ts",
    "SELECT ts FROM air ORDER BY ts DESC LIMIT 5",
    "SELECT * FROM air WHERE pm > 45 ORDER BY 1, 2, 3, 4, 5",
    "SELECT s, l.ts FROM unnest('{a,b}'::text[]) s,"
    " LATERAL (SELECT ts FROM air WHERE station = s ORDER BY ts DESC LIMIT 1) l ORDER BY 1",
]


def agrees(world):
    for query, level, _ in [*QUERIES, *((query, None, None) for query in MORE)]:
        world.same(query.replace("ORDER BY 1, 2, 3", "ORDER BY 1, 2, 3, 4, 5"), verify=level)


def change(world, statement, params=None):
    """Runs it on both, and compares the counts and the rows of RETURNING."""
    ours, theirs = world.conn.execute(statement, params), world.twin.execute(statement, params)
    assert (ours.rowcount, ours.statusmessage) == (theirs.rowcount, theirs.statusmessage), statement
    if theirs.description:
        assert sorted(printed(ours.result.cursor), key=repr) == sorted(printed(theirs), key=repr)
    return ours.rowcount


@pytest.fixture(scope="module")
def base(server, tmp_path_factory, storage):
    with temporary_world(server, tmp_path_factory.mktemp("keys"), storage) as world:
        yield world


@pytest.fixture
def air(base):
    base.conn.rollback()
    base.both("DROP TABLE IF EXISTS air")
    create(base, KEYED)
    base.insert("air", readings(range(48)))
    base.conn.execute("SET bulla.reason = 'a test'; RESET bulla.as_sealed")
    return base


def test_statements_change_what_postgresql_changes(air):
    for statement, params, count in [
        ("UPDATE air SET pm = %s WHERE station = %s AND n = %s RETURNING *", [999, "a", 7], 1),
        ("UPDATE air SET ts = '2036-01-01Z' WHERE station = 'b' AND n = 9 RETURNING ts", None, 1),
        ("DELETE FROM air a WHERE a.pm < 5 RETURNING a, n + 1 AS next", None, 10),
        ("UPDATE air SET pm = pm + 1, wd = NULL WHERE false", None, 0),
        ("UPDATE air SET (pm, wd) = (SELECT min(pm), 'E' FROM air) WHERE n IN (20, 40)", None, 4),
        (
            "UPDATE air SET pm = 1 FROM (VALUES (3), (3), (4)) v (k) WHERE n = k RETURNING k",
            None,
            4,
        ),
        ("DELETE FROM air USING air b WHERE air.ts = b.ts AND b.n = 30 RETURNING air.n", None, 2),
        ("WITH old AS (SELECT min(ts) FROM air) DELETE FROM air WHERE ts IN (TABLE old)", None, 2),
        (
            "UPDATE air a SET ts = ts - interval '1 year' WHERE n = 47"
            " RETURNING (SELECT count(*) FROM air b WHERE b.station = a.station AND b.ts < a.ts)",
            None,
            2,
        ),
        ("UPDATE air SET ts = '2024-01-01 09:30Z' WHERE ts > '2030-01-01Z'", None, 1),
        ("DELETE FROM air WHERE station = 'a' AND ts < '2024-01-02Z'", None, None),
    ]:
        assert change(air, statement, params) == count or count is None, statement
        air.same("SELECT * FROM air ORDER BY 1, 2, 3")
        air.same("SELECT station, count(*), sum(pm), max(ts) FROM air GROUP BY 1 ORDER BY 1")
    agrees(air)
    assert change(air, "DELETE FROM air")
    agrees(air)
    assert air.audit().findings == []


def test_random_corrections_under_every_plan(air):
    chance = random.Random(18)
    with air.connect(autocommit=True, cache=1 << 24) as cached:
        for turn in range(8):
            where = f"station = '{chance.choice('ab')}' AND n % 11 = {chance.randrange(11)}"
            hours = chance.choice([-30, -1, 1, 6, 100_000])
            change(air, f"UPDATE air SET ts = ts + interval '{hours} hours' WHERE {where}")
            change(air, f"UPDATE air SET pm = pm + 20, wd = 'E' WHERE n = {chance.randrange(48)}")
            change(air, f"DELETE FROM air WHERE n = {chance.randrange(48)}")
            air.insert("air", readings([48 + turn]))
            for query in MORE[:4]:
                assert cached.execute(query).fetchall() == air.twin.execute(query).fetchall()
    agrees(air)
    for query, level, plan in QUERIES[:6]:
        assert air.conn.execute(query, verify=level).verdict.tables[0].plan == plan


def test_a_reading_dated_2036_is_no_longer_the_latest(air):
    air.insert("air", [("a", START.replace(year=2036), 1, 99, "N")])
    assert air.conn.latest("air", "N")[3] == 99
    air.conn.execute("SET bulla.reason = 'the clock was wrong'")
    change(air, "UPDATE air SET ts = ts - interval '12 years' WHERE ts > '2030-01-01Z'")
    assert air.conn.latest("air", "N")[3] == 44
    assert 99 in [row[3] for row in air.conn.versions("air", "N", START)]
    named = "correction 1 (1 record updated: the clock was wrong)"
    assert str(air.same("SELECT max(ts) FROM air").verdict).endswith(f", after {named}")
    for elsewhere in ("station = 'b'", "ts BETWEEN '2024-01-02Z' AND '2024-01-03Z'"):
        assert "correction" not in str(
            air.same(f"SELECT n FROM air WHERE {elsewhere} AND n = 30").verdict
        )
    assert f"  Applies: {named}" in [line for (line,) in air.conn.execute("EXPLAIN TABLE air")]
    [entry] = listed(air, "corrections")
    assert (entry["updated"], entry["deleted"], entry["reason"]) == (1, 0, "the clock was wrong")

    cursor = air.conn.execute("SET bulla.as_sealed = on; SELECT max(ts) FROM air")
    assert cursor.fetchone()[0].year == 2036
    assert str(cursor.verdict).endswith(f", as first sealed, without {named}")
    assert air.conn.execute("SHOW bulla.as_sealed").fetchone() == ("on",)
    with pytest.raises(errors.ProgrammingError, match=r"RESET bulla\.as_sealed"):
        air.conn.execute("DELETE FROM air")


def test_a_transaction_sees_its_changes_and_commits_them_together(air):
    with air.connect() as other:
        before = other.execute("SELECT count(*), sum(pm) FROM air").fetchall()
        with air.conn.transaction(), air.twin.transaction():
            air.insert("air", readings([60, 61], "ac"))
            change(air, "UPDATE air SET pm = pm + 100 WHERE n IN (5, 60)")
            with pytest.raises(KeyError), air.conn.transaction():
                assert air.conn.execute("DELETE FROM air").rowcount == 100
                raise KeyError
            change(air, "UPDATE air SET ts = ts + interval '9 days' WHERE pm >= 100")
            change(air, "DELETE FROM air WHERE n IN (6, 61) RETURNING *")
            air.insert("air", readings([62], "a"))
            agrees(air)
            assert other.execute("SELECT count(*), sum(pm) FROM air").fetchall() == before
    agrees(air)
    assert [(each["updated"], each["deleted"]) for each in listed(air, "corrections")] == [(4, 2)]

    air.conn.execute("BEGIN; SET LOCAL bulla.reason = 'briefly'; DELETE FROM air; ROLLBACK")
    assert air.conn.execute("SHOW bulla.reason").fetchone() == ("a test",)
    for connection in (air.conn, air.twin):
        cursor = connection.cursor()
        cursor.executemany("UPDATE air SET pm = %s WHERE n = %s", [(1, 10), (2, 11), (3, 10)])
        assert cursor.rowcount == 6
    air.same("SELECT * FROM air ORDER BY 1, 2, 3")
    assert len(listed(air, "corrections")) == 2


def test_of_two_transactions_that_change_a_record_the_later_fails(air):
    with air.connect() as late:
        late.execute("SET bulla.reason = 'late'; UPDATE air SET pm = -1 WHERE n = 1")
        late.execute("INSERT INTO air VALUES ('a', '2024-02-01Z', 0, 0, 'N')")
        change(air, "UPDATE air SET ts = ts + interval '1 day' WHERE n = 1")
        with pytest.raises(SerializationFailure):
            late.commit()
        late.rollback()
        late.execute("UPDATE air SET pm = -2 WHERE n = 2")
        change(air, "UPDATE air SET pm = -3 WHERE n = 3")
    air.twin.execute("UPDATE air SET pm = -2 WHERE n = 2")
    air.same("SELECT * FROM air ORDER BY 1, 2, 3")


def test_a_transaction_fails_if_its_record_was_excluded_meanwhile(air):
    with air.connect() as late:
        late.execute("SET bulla.reason = 'late'; UPDATE air SET ts = '2025-01-01Z' WHERE n = 1")
        prune(air, 6, "--no-rewrite")
        with pytest.raises(SerializationFailure, match="excluded"):
            late.commit()
        late.rollback()
    assert listed(air, "corrections") == []


def test_concurrent_statements_lose_no_update(air):
    def count():
        with air.connect(autocommit=True) as conn:
            conn.execute("SET bulla.reason = 'counting'")
            for _ in range(5):
                conn.execute("UPDATE air SET pm = pm + 1 WHERE station = 'a' AND n = 0")

    for thread in (threads := [threading.Thread(target=count) for _ in range(2)]):
        thread.start()
    for thread in threads:
        thread.join()
    assert air.conn.execute("SELECT max(pm) FROM air WHERE n = 0").fetchone() == (10,)


def test_exclusions_take_a_record_in_every_version(air):
    extra = load(air, readings(range(100, 104)), twin=False)
    air.conn.execute("UPDATE air SET ts = ts - interval '80 hours' WHERE n >= 100")
    change(air, "UPDATE air SET ts = ts + interval '30 hours' WHERE station = 'a' AND n = 2")
    change(air, "UPDATE air SET pm = 77 WHERE n = 8")
    stored = "SELECT count(*) FROM bulla_data.objects"
    [(before,)] = air.raw.execute(stored)
    run(air, "retract", extra, "--reason", "wrong file")
    agrees(air)
    # The epoch of the record that is now later stays whole.
    kept = air.twin.execute(
        "SELECT * FROM air WHERE station = 'a' AND n IN (0, 1, 3, 4, 5)"
    ).fetchall()
    prune(air, 12, "--no-rewrite")
    air.twin.cursor().executemany("INSERT INTO air VALUES (%s, %s, %s, %s, %s)", kept)
    agrees(air)
    assert air.raw.execute(stored).fetchone()[0] < before
    assert air.audit().findings == []


def test_added_columns_and_loading_again(air):
    load(air, rows := readings(range(100, 104)))
    change(air, "UPDATE air SET pm = 0 WHERE n = 100")
    change(air, "DELETE FROM air WHERE n = 101")
    assert "this is load" not in run(air, "load", "air", air.keys.with_name("rows.csv")).err
    air.same("SELECT count(*), sum(pm) FROM air")
    air.both("ALTER TABLE air ADD COLUMN rh numeric(4,1), ADD COLUMN f real")
    air.same("SELECT count(rh), sum(pm) FROM air")
    assert change(air, "UPDATE air SET rh = n / 4.0, f = 0.5 WHERE n > 40") == len(rows) + 12
    air.same("SELECT count(rh), sum(rh), sum(pm), max(f), sum(f) FROM air")
    air.same("SELECT * FROM air ORDER BY 1, 2")


def test_columns_are_widened_and_renamed_between_corrections(air):
    def alike():
        air.same("SELECT * FROM air ORDER BY 1, 2, 4")
        air.same("SELECT station, count(pm), sum(pm), min(pm) FROM air GROUP BY 1 ORDER BY 1")
        air.same("SELECT n, pm FROM air WHERE pm > 48.5 ORDER BY 1, 2")

    air.both("ALTER TABLE air ADD f numeric(3,1)")
    air.both("ALTER TABLE air ALTER f SET DEFAULT 0.1")
    change(air, "UPDATE air SET pm = 70, f = DEFAULT WHERE n IN (1, 13)")
    alike()
    with air.conn.transaction(), air.twin.transaction():
        change(air, "UPDATE air SET pm = 71, ts = ts + interval '1 day' WHERE n = 2")
        air.both("ALTER TABLE air ALTER pm TYPE numeric(11,1), ALTER f TYPE real")
        change(air, "UPDATE air SET pm = pm + 0.5 WHERE n IN (2, 3, 13)")
        alike()
    air.same("SELECT sum(pm), stddev(pm) FROM air", plan="summaries")
    air.both("ALTER TABLE air RENAME pm TO dust")
    change(air, "UPDATE air SET dust = 48.6 WHERE n = 30 RETURNING dust")
    air.both("ALTER TABLE air RENAME dust TO pm")
    air.conn.execute("ALTER TABLE air RESET (skipping)")
    # A value goes through each type in turn: 70 is now 70.0, and 0.1 has a real's error.
    air.both("ALTER TABLE air ALTER pm TYPE numeric, ALTER f TYPE double precision")
    change(air, "UPDATE air SET pm = 0.125 WHERE n = 31")
    alike()
    assert air.audit().findings == []


def test_literals_are_corrected_like_other_values(air):
    air.both("ALTER TABLE air ADD j jsonb, ADD a real[], ADD s varchar(2)")
    change(air, "UPDATE air SET j = to_jsonb(air), a = ARRAY[n / 3.0], s = 'ab' WHERE n < 2")
    change(air, "UPDATE air SET j = j - 'ts', a[2] = 1 WHERE j ->> 'station' = 'a' RETURNING j")
    with pytest.raises(psycopg.DataError, match="too long"):
        air.conn.execute("UPDATE air SET s = 'abc'")
    air.same("SELECT * FROM air ORDER BY 1, 2")


@pytest.mark.extension
def test_a_corrected_table_is_packed(world):
    create(world, f"{KEYED}, storage = 'rows'")
    world.insert("air", readings(range(24)))
    world.conn.execute("SET bulla.reason = 'a test'")
    change(world, "UPDATE air SET pm = 99, ts = ts + interval '1 day' WHERE n IN (1, 7)")
    change(world, "DELETE FROM air WHERE n = 8")
    with world.connect() as under_way:
        under_way.execute("SET bulla.reason = 'meanwhile'; UPDATE air SET pm = 98 WHERE n = 9")
        world.conn.execute("ALTER TABLE air SET (storage = 'packed')")
    world.twin.execute("UPDATE air SET pm = 98 WHERE n = 9")
    world.insert("air", readings(range(24, 30)))
    change(world, "UPDATE air SET pm = pm + 1 WHERE n IN (1, 10, 25)")
    agrees(world)
    assert world.conn.tables()["air"].packed and world.audit().findings == []


def test_following_gives_each_record_once_as_corrected(air):
    change(air, "UPDATE air SET pm = 500 WHERE station = 'a' AND n = 1")
    poll = air.conn.polling("SELECT n, pm FROM air WHERE pm >= 500", None, False)
    assert list(poll()) == [(1, 500)]
    air.insert("air", readings([70, 71], "a", extra=600))
    change(air, "UPDATE air SET pm = 501, ts = '2020-01-01Z' WHERE station = 'a' AND n IN (2, 70)")
    change(air, "DELETE FROM air WHERE n = 71")
    with pytest.warns(UserWarning, match="air has a new correction [23]"):
        assert list(poll()) == [(70, 501)]
    assert list(poll()) == []


def test_saved_proofs_hold_their_corrections(air, tmp_path):
    change(air, "UPDATE air SET pm = 900, ts = ts + interval '7 days' WHERE n = 13")
    query, proof = "SELECT count(*), max(pm) FROM air", tmp_path / "proof"
    run(air, "sql", "--as-sealed", "--proof", proof, query)
    ran = run(air, "verify", proof, "--format", "csv")
    assert (ran.out, "as first sealed" in ran.err) == ("count,max\n96,49\n", True)
    run(air, "sql", "--proof", proof, query)
    change(air, "DELETE FROM air WHERE n = 13")
    ran = run(air, "verify", proof, "--format", "csv")
    assert ran.out == "count,max\n96,900\n"
    assert "after correction 1" in ran.err and "from before 1 correction of air" in ran.err
    saved = json.loads(proof.read_text())
    [kind] = [kind for kind in saved["items"] if "object" in kind]
    for dropped in saved["items"][kind]:
        left = {name: data for name, data in saved["items"][kind].items() if name != dropped}
        proof.write_text(json.dumps(saved | {"items": saved["items"] | {kind: left}}))
        assert air.bulla("verify", proof).status == 3


def test_a_lying_server_cannot_hide_or_change_a_correction(air):
    known = [hash for (hash,) in air.raw.execute("SELECT hash FROM bulla_data.objects")]
    air.conn.execute("SET bulla.reason = 'a secret reason'")
    change(air, "UPDATE air SET wd = 'a secret value', ts = ts + interval '7 days' WHERE n = 13")
    stored = air.raw.execute(
        "SELECT hash, body FROM bulla_data.objects WHERE hash <> ALL (%s)", [known]
    ).fetchall()
    [(serial, entry)] = air.raw.execute("TABLE bulla_data.manifest ORDER BY serial DESC LIMIT 1")
    assert len(stored) == 5
    for data in (entry, *(body for _, body in stored)):
        assert b"secret" not in data and b"secret".hex().encode() not in data

    def refused(error):
        for query in ("SELECT count(*) FROM air", "SELECT * FROM air"):
            air.conn.executor.session.forget()
            with pytest.raises(error):
                air.conn.execute(query)

    replace = "UPDATE bulla_data.objects SET body = %s WHERE hash = %s"
    for (hash, body), (_, other) in zip(stored, stored[1:] + stored[:1], strict=True):
        for lie in (other, body[:-1] + bytes([body[-1] ^ 1])):
            air.raw.execute(replace, [lie, hash])
            refused(errors.AlteredError)
        air.raw.execute("DELETE FROM bulla_data.objects WHERE hash = %s", [hash])
        refused(errors.MissingError)
        assert [type(each) for each in air.audit().findings] == [errors.MissingError]
        air.raw.execute("INSERT INTO bulla_data.objects VALUES (%s, %s)", [hash, body])
    air.raw.execute("DELETE FROM bulla_data.manifest WHERE serial = %s", [serial])
    refused(errors.RolledBackError)
    air.raw.execute("INSERT INTO bulla_data.manifest VALUES (%s, %s)", [serial, entry])
    air.same("SELECT * FROM air ORDER BY 1, 2")


@pytest.mark.extension
def test_terms_and_samples_serve_only_devices_without_corrections(world, monkeypatch):
    create(world, f"{ON}, {TERMS}, storage = 'rows'")
    world.insert("air", readings(range(24)))
    world.conn.execute("SET bulla.reason = 'a test'")
    change(world, "UPDATE air SET pm = 99, wd = 'S' WHERE station = 'a' AND n < 3")
    agrees(world)
    asked = "SELECT count(*), sum(pm) FROM air {} WHERE wd = 'S' AND station = '{}'"
    sample = "TABLESAMPLE BERNOULLI (100)"
    for station, plans in (
        ("a", ["verified scan"] * 2),
        ("b", ["groups by terms", "verified sample"]),
    ):
        for how, plan in zip(("", sample), plans, strict=True):
            world.same(asked.format(how, station), plan=plan, verify="authentic")
    # Were the planner to choose them all the same, the verifier would refuse.
    monkeypatch.setattr(Planner, "_is_corrected", lambda *_: False)
    for how in ("", sample):
        with pytest.raises(errors.InternalError, match="would miss corrections"):
            world.conn.execute(asked.format(how, "a"), verify="authentic")


@pytest.mark.extension
def test_a_join_by_terms_finds_a_partner_by_its_corrected_value(world):
    for name in ("l", "r"):
        world.create(
            f"CREATE TABLE {name} (d int, t timestamp, k int)"
            f" WITH (device = 'd', time = 't', {ON}, equality = 'k:peers', storage = 'rows')"
        )
    world.insert("l", [(1, START, 1), (1, START, 2)])
    world.insert("r", [(1, START, 1)])
    query = "SELECT k FROM l JOIN r USING (k)"
    assert world.same(query, verify="authentic").verdict.level == "authentic"
    world.conn.execute("SET bulla.reason = 'a test'")
    change(world, "UPDATE r SET k = 2")
    assert world.same(query, verify="authentic").fetchall() == [(2,)]


def test_refusals_say_what_to_do_and_change_nothing(world, monkeypatch):
    create(world, "key = 'wd'")
    world.insert("air", readings(range(24)))
    world.raw.execute("CREATE TABLE sites AS SELECT 1 AS id")

    def refused(statement, words):
        with pytest.raises(psycopg.Error, match=words):
            world.conn.execute(statement)

    refused("DELETE FROM air", r"append-only.*SET \(corrections = 'on'\)")
    refused("ALTER TABLE air SET (corrections = 'perhaps')", "'on' or 'off'")
    world.conn.execute(f"ALTER TABLE air SET ({ON})")
    refused("DELETE FROM air", r"first SET bulla\.reason")
    refused("SET bulla.reason = E'a\\nb'; DELETE FROM air", "one line")
    refused("SET bulla.as_sealed = perhaps", "on or off")
    world.conn.execute("SET bulla.reason TO $$it's 100% wrong$$")
    refused("UPDATE air SET station = 'b' WHERE n = 1", "DELETE the record, and INSERT")
    refused("UPDATE air SET ts = NULL WHERE n = 1", "cannot be NULL")
    refused("UPDATE air SET ts = 'infinity' WHERE n = 1", None)
    refused("UPDATE air SET wd = repeat('x', 1 << 20) WHERE n = 1", "limit of 1 MiB")
    refused("UPDATE air SET pm = 1 / (n - 20)", "division by zero")
    refused("WITH d AS (DELETE FROM air RETURNING n) TABLE d", "of its own")
    refused("DELETE FROM sites", "not a Bulla table")
    refused("SELECT ctid FROM air", "no system columns")
    refused(
        "CREATE TABLE b (d int, t timestamp)"
        f" WITH (device = 'd', time = 't', budget = 9, storage = 'rows', {ON})",
        with_extension("budget cannot have corrections", "needs the extension"),
    )
    with monkeypatch.context() as patch:
        patch.setattr(correct, "MAX_PATCHES", 7)
        refused("DELETE FROM air", "bulla retract")
    assert listed(world, "corrections") == []
    change(world, "DELETE FROM air WHERE n = 1")
    world.conn.execute("ALTER TABLE air RESET (corrections)")
    refused("DELETE FROM air", "append-only")
    assert "it's 100% wrong" in str(world.same("SELECT * FROM air ORDER BY 1, 2").verdict)


def test_guide(world, tmp_path):
    world.conn.execute(AIR)
    times = [START, START + timedelta(1), START.replace(year=2036)]
    rows = [("Dongsi", time, pm, 1, "N") for time, pm in zip(times, (10, 999, 20), strict=True)]
    world.conn.cursor().executemany("INSERT INTO air VALUES (%s, %s, %s, %s, %s)", rows)
    with following("docs/guides/corrections.md", tmp_path, world.environment) as page:
        said = page.run()
        assert " Dongsi  | 2016-01-01 00:00:00+00\n" in said and "UPDATE 1" in said
        assert "the inlet was blocked" in page.run()
        assert "999.0 | 2036-01-01" in page.run()
        assert page.run() == "2\n"
