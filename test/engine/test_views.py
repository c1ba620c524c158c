"""Views, against the same views on the plaintext twin."""

import json
import time

import psycopg
import pytest
import sqlalchemy as sa
from psycopg import errors

import pgbulla

HOURLY = (
    "SELECT d, date_trunc('hour', ts) AS hour, avg(v) AS mean, count(*) AS n FROM m GROUP BY 1, 2"
)


@pytest.fixture
def viewed(fleet):
    yield fleet
    fleet.conn.rollback()
    for name in fleet.conn.catalog().views:
        fleet.both(psycopg.sql.SQL("DROP VIEW IF EXISTS {} CASCADE").format(ident(name)))


def ident(name):
    return psycopg.sql.Identifier(name)


def stored(world):
    query = "SELECT entry FROM bulla_data.manifest UNION ALL SELECT body FROM bulla_data.objects"
    return b"".join(data for (data,) in world.raw.execute(query))


def test_a_query_through_a_view_keeps_its_plan(viewed, fetched):
    viewed.both(f"CREATE VIEW hourly AS {HOURLY}")
    viewed.both("CREATE VIEW plain (device, at, level) AS SELECT d, ts, v FROM m")
    viewed.both("CREATE VIEW third AS SELECT * FROM plain WHERE device = 3")
    for query, direct in [
        ("SELECT * FROM hourly ORDER BY 1, 2", HOURLY),
        ("SELECT max(level) FROM third", "SELECT max(v) FROM m WHERE d = 3"),
        (
            "SELECT * FROM third ORDER BY at DESC LIMIT 1",
            "SELECT d, ts, v FROM m WHERE d = 3 ORDER BY ts DESC LIMIT 1",
        ),
        (
            "SELECT * FROM plain WHERE device = 2 AND at < '2024-03-01 02:00Z' ORDER BY at",
            "SELECT d, ts, v FROM m WHERE d = 2 AND ts < '2024-03-01 02:00Z' ORDER BY ts",
        ),
    ]:
        fetched.clear()
        [expected] = viewed.conn.execute(direct).verdict.tables
        requests = list(fetched)
        fetched.clear()
        verdict = viewed.same(query, plan=expected.plan).verdict
        assert verdict.level == "complete" and fetched == requests
        assert verdict.tables[0].devices == expected.devices


def test_other_connections_follow_and_the_server_learns_no_definition(viewed):
    with viewed.connect(timezone="Asia/Tokyo") as other:
        other.execute("SELECT count(*) FROM m")
        viewed.both(
            "CREATE VIEW v AS SELECT count(*) AS tally_xyz FROM m WHERE ts < '2024-03-01 05:00'"
        )
        assert other.execute("TABLE v").fetchall() == viewed.twin.execute("TABLE v").fetchall()
        viewed.both("CREATE OR REPLACE VIEW v AS SELECT 7::bigint AS tally_xyz, 'kumquat 5%' AS w")
        assert other.execute("TABLE v").fetchall() == [(7, "kumquat 5%")]
        assert not any(word in stored(viewed) for word in (b"kumquat", b"tally_xyz", b"SELECT"))
        viewed.both("ALTER VIEW v RENAME TO w")
        assert other.execute("SELECT w FROM w").fetchall() == [("kumquat 5%",)]
        viewed.both("DROP VIEW w")
        with pytest.raises(errors.UndefinedTable):
            other.execute("TABLE w")
    assert viewed.raw.execute("SELECT count(*) FROM bulla_data.objects").fetchone() == (0,)


@pytest.mark.parametrize(
    "statement",
    [
        "CREATE VIEW a AS SELECT 1",
        "CREATE VIEW m AS SELECT 1",
        "CREATE VIEW c AS SELECT nothing FROM m",
        "CREATE VIEW c AS SELECT * FROM nowhere",
        "CREATE VIEW c AS SELECT d, d FROM m",
        "CREATE OR REPLACE VIEW a AS SELECT ts AS d FROM m",
        "CREATE TABLE a (d int, ts timestamptz) WITH (device = 'd', time = 'ts')",
        "DROP VIEW a",
        "DROP VIEW m",
        "DROP VIEW nowhere",
        "DROP TABLE a",
        "DROP TABLE m",
    ],
)
def test_errors_are_postgresqls(viewed, statement):
    viewed.both("CREATE VIEW a AS SELECT d FROM m; CREATE VIEW b AS SELECT * FROM a")
    with pytest.raises(psycopg.Error) as expected:
        viewed.twin.execute(statement.split(" WITH")[0])
    with pytest.raises(type(expected.value)):
        viewed.conn.execute(statement)
    viewed.same("SELECT count(*) FROM b")


def test_what_a_view_cannot_do_is_refused(viewed):
    viewed.both("CREATE VIEW a AS SELECT * FROM m; CREATE VIEW b AS SELECT * FROM a")
    for statement, reason in {
        "CREATE VIEW c AS SELECT * FROM sites": "ordinary table",
        "CREATE OR REPLACE VIEW a AS SELECT * FROM b": "itself",
        "INSERT INTO a VALUES (1, now())": "read-only",
        "DELETE FROM a": "read-only",
        "ALTER VIEW b SET SCHEMA bulla_sampled": "another schema",
        "CREATE VIEW c AS SELECT * FROM m TABLESAMPLE BERNOULLI (5)": "TABLESAMPLE",
        "CREATE TEMP VIEW c AS SELECT 1": "CREATE VIEW",
    }.items():
        with pytest.raises(pgbulla.NotSupportedError, match=reason):
            viewed.conn.execute(statement)
    assert sorted(viewed.conn.catalog().views) == ["a", "b"]


def test_odd_names_options_and_recursion(viewed):
    name = 'x"; DROP VIEW y; -- %s'
    viewed.both(
        psycopg.sql.SQL(
            "CREATE VIEW {0} WITH (security_barrier) AS VALUES (1, 'a;b'); COMMENT ON VIEW {0} IS"
            " 'it''s \\'; CREATE RECURSIVE VIEW r (n) AS SELECT column1 FROM {0}"
            " UNION ALL SELECT n + 1 FROM r WHERE n < 4"
        ).format(ident(name))
    )
    viewed.same("TABLE r")
    viewed.same("SELECT obj_description(oid), reloptions FROM pg_class WHERE relname = %s", [name])


def test_a_transaction_holds_its_views(viewed):
    with viewed.connect() as conn:
        conn.execute("CREATE VIEW a AS SELECT count(*) FROM m")
        assert conn.execute("TABLE a").fetchone() == (2880,) and conn.in_transaction
        assert not viewed.conn.catalog().views
        conn.rollback()
        with pytest.raises(errors.UndefinedTable):
            conn.execute("TABLE a")
        conn.execute("CREATE VIEW a AS SELECT 1")
        with pytest.raises(ZeroDivisionError), conn.transaction():
            conn.execute("DROP VIEW a")
            raise ZeroDivisionError
        viewed.conn.execute("CREATE VIEW b AS SELECT 2")
        conn.commit()
        assert sorted(viewed.conn.catalog().views) == ["a", "b"]
        conn.execute("CREATE VIEW c AS TABLE b")
        viewed.conn.execute("DROP VIEW b")
        with pytest.raises(errors.UndefinedTable):
            conn.commit()
    assert sorted(viewed.conn.catalog().views) == ["a"]


def test_added_columns_and_dropped_tables(viewed):
    create = "CREATE TABLE t (d int, ts timestamptz) WITH (device = 'd', time = 'ts')"
    viewed.create(create)
    viewed.both("CREATE VIEW a AS SELECT * FROM t; CREATE VIEW b AS SELECT * FROM a")
    viewed.both("ALTER TABLE t ADD COLUMN v int; INSERT INTO t VALUES (1, '2024-01-01', 5)")
    viewed.same("TABLE b")
    viewed.both("CREATE OR REPLACE VIEW a AS SELECT * FROM t")
    viewed.same("SELECT * FROM a, b")
    assert len(viewed.conn.execute("DROP TABLE t CASCADE").notices) == 2
    viewed.twin.execute("DROP TABLE t CASCADE")
    assert not viewed.conn.catalog().views
    viewed.conn.execute(f"{create}; CREATE VIEW a AS TABLE t")
    assert viewed.bulla("sql", "DROP VIEW a; DROP TABLE t; CREATE VIEW a AS SELECT 1").status == 0
    assert viewed.conn.execute("TABLE a").fetchone() == (1,)


def test_a_saved_proof_stops_the_clock_in_a_view(viewed, tmp_path):
    viewed.both(
        "CREATE VIEW a AS SELECT now() AS at, localtimestamp, max(v) FROM m WHERE ts < now();"
        " CREATE VIEW b AS SELECT *, random() < 2 AS sure FROM a"
    )
    saved = viewed.bulla("sql", "--proof", proof := tmp_path / "proof", "TABLE b")
    assert saved.status == 0 and "max(v)" not in proof.read_text()
    time.sleep(0.01)
    viewed.both("CREATE OR REPLACE VIEW a AS SELECT now() AS at, localtimestamp, 0 AS max")
    checked = viewed.bulla("verify", proof)
    assert (checked.status, checked.out) == (0, saved.out)
    assert "before a was last changed" in checked.err and "random" in checked.err
    evidence = json.loads(proof.read_text())
    del evidence["items"]["object"]
    proof.write_text(json.dumps(evidence))
    assert viewed.bulla("verify", proof).status == 3


def test_sqlalchemy_reflects_views(viewed):
    viewed.both(f"CREATE VIEW hourly AS {HOURLY}")
    engine = sa.create_engine("bulla://", creator=viewed.connect)
    inspector = sa.inspect(engine)
    assert inspector.get_view_names() == ["hourly"] and inspector.has_table("hourly")
    assert inspector.get_table_names() == ["m"]
    assert "avg(" in inspector.get_view_definition("hourly")
    (metadata := sa.MetaData()).reflect(engine, views=True)
    hourly = metadata.tables["hourly"]
    assert [str(c.type) for c in hourly.c] == ["INTEGER", "TIMESTAMP", "NUMERIC", "BIGINT"]
    with engine.connect() as conn:
        assert conn.scalar(sa.select(sa.func.sum(hourly.c.n))) == 2880
    engine.dispose()
