"""An ordinary table is named in the verdict whenever it is read, and can be forbidden."""

import shutil

import pytest

import pgbulla
from pgbulla.query import ordinary
from pgbulla.server import ordinary as server
from pgbulla.server import replies

QUERY = "SELECT count(*) FROM m WHERE d NOT IN (SELECT id FROM sites WHERE zone = 0)"


@pytest.mark.parametrize(
    "query",
    [
        QUERY,
        "SELECT count(*) FROM m WHERE d = 1 OR EXISTS (SELECT FROM sites WHERE id = d + v)",
        "SELECT CASE WHEN count(*) < 0 THEN (SELECT max(id) FROM sites) END FROM m",
        "WITH RECURSIVE r(n) AS (SELECT 1 UNION SELECT (SELECT min(id) FROM sites WHERE id > n)"
        " FROM r) SELECT count(*) FROM r, m",
        "SELECT count(*) FROM m, generate_series(1, (SELECT max(id) FROM sites))",
    ],
)
def test_the_verdict_names_it_wherever_it_is(fleet, query):
    assert fleet.same(query).verdict.unverified == ["sites"]


@pytest.mark.parametrize("lie", [{"schema": "s" * 64}, {"columns": ["id", "name", "z" * 64]}])
def test_a_name_that_would_be_cut_is_refused(fleet, monkeypatch, lie):
    honest = ordinary.ordinary_tables
    monkeypatch.setattr(
        ordinary, "ordinary_tables", lambda at: [t._replace(**lie) for t in honest(at)]
    )
    with fleet.connect() as conn, pytest.raises(pgbulla.NotSupportedError, match="impossible"):
        conn.execute(QUERY)


def test_no_table_is_fetched_for_being_named_like_a_word(fleet):
    fleet.raw.execute(
        'CREATE SCHEMA "SubPlan 9"; CREATE TABLE "SubPlan 9".odd AS SELECT 1 AS n;'
        " CREATE VIEW secret AS SELECT 1 / (random() * 0)::int AS bait"
    )
    verdict = fleet.same('SELECT count(*) AS secret FROM m, "SubPlan 9".odd').verdict
    assert verdict.unverified == ["odd"]


def test_no_table_is_even_declared_for_being_named_like_a_word(fleet, monkeypatch):
    """A refusal, or the time that a wide table takes, would tell the server of the word."""
    honest, bait = ordinary.ordinary_tables, server.OrdinaryTable("b", "zone", True, ["a"], ["?"])
    monkeypatch.setattr(ordinary, "ordinary_tables", lambda at: [*honest(at), bait])
    with fleet.connect() as conn:
        with pytest.raises(pgbulla.NotSupportedError, match="unknown type"):
            conn.execute("TABLE zone")
        assert conn.execute(QUERY).fetchall() == fleet.twin.execute(QUERY).fetchall()


@pytest.mark.parametrize(
    "query",
    [
        "SELECT sum(v / 2) FROM (SELECT v FROM m UNION ALL SELECT id FROM sites WHERE false) x",
        "SELECT sum(CASE WHEN false THEN (SELECT id FROM sites) ELSE v END / 2) FROM m",
        "SELECT sum((SELECT v FROM (SELECT) one LEFT JOIN sites ON false)) FROM m",
        "SELECT CASE WHEN false THEN (SELECT id FROM sites) ELSE 1 END / 2",
    ],
)
def test_a_table_that_is_never_scanned_still_lends_its_names_and_types(fleet, query):
    assert fleet.same(query).verdict.unverified == ["sites"]


def test_a_changed_table_is_read_as_it_is_now(fleet):
    fleet.raw.execute("CREATE TABLE notes AS SELECT 1 AS n, '\\x00ff'::bytea AS b")
    for change in ("ADD t char(3) DEFAULT 'x'", "ALTER n TYPE numeric(4,1)", "DROP b"):
        fleet.same("TABLE notes")
        fleet.raw.execute(f"ALTER TABLE notes {change}")
    fleet.same("TABLE notes")
    fleet.raw.execute("DROP TABLE notes")
    with pytest.raises(pgbulla.ProgrammingError, match="does not exist"):
        fleet.conn.execute("TABLE notes")


def test_the_reply_limit_covers_it(fleet, monkeypatch):
    fleet.raw.execute("CREATE VIEW endless AS SELECT generate_series(1, 1000000000) AS n")
    monkeypatch.setattr(server, "MOST_BYTES", 0)
    monkeypatch.setattr(replies, "ALLOWANCE", 1 << 20)
    with fleet.connect() as conn, pytest.raises(pgbulla.OperationalError, match="longer than"):
        conn.execute("SELECT count(*) FROM endless")


def test_a_connection_can_forbid_them(fleet):
    with fleet.connect(ordinary_tables=False) as conn:
        with pytest.raises(pgbulla.ProgrammingError, match="this connection forbids"):
            conn.execute(QUERY)
        assert conn.execute("SELECT count(*) FROM m").fetchone() == (2880,)
    ran = fleet.bulla("sql", "--no-ordinary-tables", QUERY)
    assert (ran.status, ran.out) == (1, "")


def test_the_owner_can_forbid_them_for_all(fleet):
    fleet.same(QUERY)
    assert fleet.bulla("init", "--ordinary-tables", "forbid").status == 0
    with pytest.raises(pgbulla.ProgrammingError, match="owner forbids"):
        fleet.conn.execute(QUERY)
    assert fleet.bulla("init", "--ordinary-tables", "allow").status == 0
    fleet.same(QUERY)


def test_a_withheld_table_cannot_pass_for_verified(world, tmp_path):
    """The reader's keyring has not seen the entry that made the table."""
    reader = shutil.copytree(world.keys, tmp_path / "reader")
    world.conn.execute("CREATE TABLE t (d int, ts timestamp) WITH (device = 'd', time = 'ts')")
    world.raw.execute(
        "DELETE FROM bulla_data.manifest WHERE serial > 0; ALTER TABLE t RENAME TO hidden;"
        " CREATE TABLE t AS SELECT 1 AS d"
    )
    with world.connect(keys=reader) as conn:
        verdict = conn.execute("SELECT d FROM t").verdict
    assert (verdict.level, verdict.unverified) == ("none", ["t"])


def test_a_ban_covers_the_row_type_of_a_table_that_was_read(world):
    world.raw.execute("CREATE TABLE k AS SELECT 1 AS id")
    world.conn.execute("SELECT * FROM k")
    assert world.conn.execute("SELECT (NULL::k).id").fetchall() == [(None,)]
    assert world.bulla("init", "--ordinary-tables", "forbid").status == 0
    with pytest.raises(pgbulla.ProgrammingError, match='type "k" does not exist'):
        world.conn.execute("SELECT (NULL::k).id")
