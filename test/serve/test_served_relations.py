"""Views and reference tables through `bulla serve`, which was started before they were made."""

import psycopg
import pytest

RELATIONS = """
    CREATE TABLE zones (id serial PRIMARY KEY, name text UNIQUE);
    CREATE TABLE places (id int PRIMARY KEY, zone int REFERENCES zones, name text DEFAULT 'none');
    INSERT INTO zones (name) VALUES ('north'), ('south');
    INSERT INTO places SELECT i, 1 + i % 2, 'place ' || i FROM generate_series(1, 4) i;
    CREATE VIEW totals AS SELECT id, name, sum(v) FROM m JOIN places ON id = d GROUP BY id
"""
LISTED = (
    "SELECT table_name, table_type FROM information_schema.tables WHERE table_schema = 'public'"
)


@pytest.fixture
def related(served):
    served.world.both(RELATIONS)
    yield served
    served.world.both("DROP TABLE places, zones CASCADE")


def test_they_appear_and_change_without_a_restart(client, related):
    world, query = related.world, "SELECT * FROM totals ORDER BY id"
    verdict = related.same(client, query, prepare=True)
    assert "m by summaries" in verdict and "places as a reference table" in verdict
    assert dict(client.execute(LISTED)) == {
        **dict.fromkeys(["m", "places", "zones"], "BASE TABLE"),
        "totals": "VIEW",
    }
    with related.connect(autocommit=False) as idle:
        idle.execute("TABLE totals")
        for change in [
            "UPDATE places SET name = 'roof' WHERE id = 2",
            "ALTER TABLE zones ADD COLUMN code int UNIQUE",
            "CREATE OR REPLACE VIEW totals AS SELECT id, name, max(v)::bigint AS sum"
            " FROM m JOIN places ON id = d WHERE name = 'roof' GROUP BY id",
        ]:
            world.both(change)
            verdict = related.same(client, query, prepare=True)
            related.same(client, "SELECT * FROM zones WHERE id = 1")
    assert "1 device," in verdict
    described = related.psql(r"\d places").stdout + related.psql("COPY zones TO STDOUT").stdout
    assert "'none'::text" in described and "2\tsouth\t\\N" in described
    keys = (
        "SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = 'places'::regclass"
        " AND contype <> 'n' ORDER BY 1"
    )
    related.same(client, keys)
    for statement in ("DELETE FROM places", "SELECT nextval('zones_id_seq')", "TRUNCATE places"):
        with pytest.raises(psycopg.Error, match=r"read-only|permission denied"):
            client.execute(statement)
    world.both("DROP VIEW totals")
    with pytest.raises(psycopg.errors.UndefinedTable):
        client.execute(query)


def test_a_view_outlasts_an_added_column(served, client, table):
    served.world.conn.execute("CREATE VIEW all_t AS SELECT * FROM t")
    before = client.execute("TABLE all_t").fetchall()
    served.world.conn.execute("ALTER TABLE t ADD COLUMN w int")
    assert client.execute("TABLE all_t").fetchall() == before
    served.world.conn.execute("DROP VIEW all_t")


@pytest.mark.parametrize("seen", [False, True])
def test_an_altered_object_is_a_failed_check(client, related, seen):
    flip = "UPDATE bulla_data.objects SET body = set_byte(body, 20, get_byte(body, 20) # 1)"
    if seen:
        client.execute("TABLE totals")
    related.world.raw.execute(flip)
    with pytest.raises(psycopg.Error, match="altered: table") as raised:
        client.execute("TABLE totals")
    assert raised.value.sqlstate == "VB001"
    related.same(client, "SELECT count(*) FROM m")
    related.world.raw.execute(flip)
    related.same(client, "SELECT * FROM totals ORDER BY id")


@pytest.mark.parametrize("query", ["SELECT 1 AS n", "SELECT count(*)::int AS n FROM m"])
def test_the_server_cannot_bring_back_an_older_view(served, client, query):
    conn, raw = served.world.conn, served.world.raw
    conn.execute(f"CREATE VIEW one AS {query}")
    client.execute("TABLE one")
    [(known,)] = raw.execute("SELECT max(serial) FROM bulla_data.manifest")
    conn.execute("CREATE OR REPLACE VIEW one AS SELECT 2 AS n")
    hide = f"""
        CREATE OR REPLACE VIEW bulla_data.manifest AS SELECT * FROM bulla_data.whole
        WHERE serial <= {known} OR {{}}
    """
    raw.execute("ALTER TABLE bulla_data.manifest RENAME TO whole")
    try:
        # First from everyone, and then only from the look for new tables.
        for shown, state in [
            ("false", "VB004"),
            ("current_setting('transaction_isolation') = 'repeatable read'", "40001"),
        ]:
            raw.execute(hide.format(shown))
            with pytest.raises(psycopg.Error) as raised:
                client.execute("TABLE one")
            assert raised.value.sqlstate == state
        assert client.execute("TABLE one").fetchall() == [(2,)]
    finally:
        raw.execute(
            "DROP VIEW bulla_data.manifest; ALTER TABLE bulla_data.whole RENAME TO manifest"
        )
        conn.execute("DROP VIEW one")


def test_a_query_that_fails_as_it_is_planned_has_no_verdict(served, client):
    assert served.same(client, "SELECT count(*) FROM m")
    with pytest.raises(psycopg.errors.DivisionByZero):
        client.execute("SELECT 1 / 0 FROM m")
    assert client.execute("SELECT bulla.verdict()").fetchone() == (None,)
