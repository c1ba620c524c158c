"""Reference tables, against the same tables in plaintext."""

import random
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import psycopg
import pytest
import sqlalchemy as sa
from psycopg import errors
from sqlalchemy import orm

import pgbulla

TABLES = """
    CREATE TABLE zones (id serial PRIMARY KEY, name varchar(8) NOT NULL UNIQUE);
    CREATE TABLE places (
        id int PRIMARY KEY,
        zone int REFERENCES zones ON DELETE CASCADE ON UPDATE CASCADE,
        name text NOT NULL DEFAULT 'unnamed',
        most numeric CHECK (most >= 0),
        twice numeric GENERATED ALWAYS AS (most * 2) STORED
    );
    INSERT INTO zones (name) VALUES ('north'), ('south'), ('east');
    INSERT INTO places SELECT i, 1 + i % 3, 'place ' || i, i * 7.5 FROM generate_series(1, 12) i
"""


@pytest.fixture
def placed(fleet):
    fleet.both(TABLES)
    yield fleet
    fleet.conn.rollback()
    for name in fleet.conn.catalog().tables:
        fleet.both(f"DROP TABLE IF EXISTS {name} CASCADE")
    assert fleet.raw.execute("SELECT count(*) FROM bulla_data.objects").fetchone() == (0,)


def outcome(connection, statement):
    try:
        cursor = connection.execute(statement)
    except psycopg.Error as error:
        return type(error), error.diag.message_primary
    rows = cursor.description and sorted(map(repr, cursor.fetchall()))
    return cursor.statusmessage, rows


def agree(world, *statements, conn=None):
    for statement in statements:
        assert outcome(conn or world.conn, statement) == outcome(world.twin, statement), statement


def same_tables(world, conn=None):
    agree(world, "TABLE places", "TABLE zones", conn=conn)


def test_statements_mean_what_they_do_in_postgresql(placed):
    for statement in [
        "INSERT INTO places (id) VALUES (13) RETURNING *",
        "INSERT INTO places (id) VALUES (14), (13)",
        "INSERT INTO places (id, most) VALUES (14, -1)",
        "INSERT INTO places (id, name) VALUES (14, NULL)",
        "INSERT INTO places (id, zone) VALUES (14, 9)",
        "INSERT INTO zones (name) VALUES ('west') RETURNING id",
        "INSERT INTO zones (name) VALUES ('far too long')",
        "INSERT INTO places AS p (id, most) VALUES (1, 5), (15, 6)"
        " ON CONFLICT (id) DO UPDATE SET most = p.most + excluded.most RETURNING twice",
        "INSERT INTO places (id) SELECT DISTINCT d + 10 FROM m ON CONFLICT DO NOTHING",
        "UPDATE places SET most = (SELECT max(v) FROM m WHERE d = places.id) WHERE id < 5",
        "UPDATE places p SET name = z.name FROM zones z WHERE z.id = p.zone AND z.name > 'o'",
        "UPDATE places SET most = n FROM (SELECT d, sum(v) AS n FROM m GROUP BY 1) s WHERE d = id",
        "WITH low AS (SELECT min(id) FROM places) DELETE FROM places WHERE id IN (TABLE low)",
        "UPDATE zones SET id = id + 10",
        "DELETE FROM zones WHERE name = 'east' RETURNING *",
        "DELETE FROM places WHERE false",
        "INSERT INTO places (id) SELECT id + 100 FROM places",
        "ALTER TABLE places ADD COLUMN tags text[] DEFAULT '{a,\"b c\"}', DROP COLUMN twice",
        "ALTER TABLE places ADD CHECK (most < 5)",
        "ALTER TABLE places ALTER most TYPE int USING most + 1",
        "ALTER TABLE places ADD FOREIGN KEY (id) REFERENCES zones",
        "ALTER TABLE places RENAME most TO least",
        "CREATE UNIQUE INDEX names ON zones (upper(name))",
        "INSERT INTO zones VALUES (50, 'North')",
        "DROP INDEX names",
        "INSERT INTO zones VALUES (50, 'North')",
        "DROP TABLE zones",
        "TRUNCATE zones",
        "TRUNCATE zones RESTART IDENTITY CASCADE",
        "INSERT INTO zones (name) VALUES ('again') RETURNING id",
    ]:
        agree(placed, statement)
        same_tables(placed)
    with placed.connect() as fresh:
        same_tables(placed, fresh)
        agree(placed, "INSERT INTO zones (name) VALUES ('next') RETURNING id", conn=fresh)


def test_values_of_any_type_are_kept_exactly(placed):
    placed.both(
        r"""
        CREATE TABLE odd (
            n int GENERATED ALWAYS AS IDENTITY (START 5), c char(4), t text COLLATE "C", b bytea,
            f float8, r real, j json, k jsonb, i interval, p point, a int[], z timestamptz,
            e numeric, net inet, y boolean, span int4range, big bigint
        );
        INSERT INTO odd VALUES
            (DEFAULT, 'a', E'tab\t"\\N\n空', '\x00ff', 'NaN', '-Infinity', '{"a":  1}', 'null',
             '-1 mon 2 days', '(0.1,2)', '{{1,NULL},{3,4}}', 'infinity', 1.500, '::1', true,
             'empty', -9223372036854775808),
            (DEFAULT, '', '', '', '-0', 0.1, '""', '[]', '0', NULL, '{}', '0001-01-01 BC', 'NaN',
             '10.0.0.0/8', false, '[1,)', 0);
        INSERT INTO odd (f) VALUES (NULL), ('-Infinity'), (5e-324), (1.7976931348623157e308), (0.1);
        UPDATE odd SET big = big + 1
        """
    )
    with placed.connect(autocommit=True) as fresh:
        for conn in (fresh, placed.twin):
            conn.execute("UPDATE odd SET y = NOT y")
    placed.same("SELECT *, odd FROM odd ORDER BY t, n")


def test_a_join_is_complete_and_narrows_the_devices(placed, fetched):
    query = "SELECT id, name, sum(v) FROM m JOIN places p ON id = d {} GROUP BY 1 ORDER BY 1"
    verdict = placed.same(query.format(""), plan="summaries").verdict
    assert (verdict.level, verdict.unverified) == ("complete", [])
    assert "places as a reference table, version 2" in str(verdict)
    [table] = placed.same(query.format("WHERE p.name = 'place 4'")).verdict.tables
    assert list(table.devices) == ["4"]
    north = "SELECT p.id FROM places p JOIN zones z ON z.id = zone WHERE z.name = 'north'"
    verdict = placed.same(f"SELECT max(f) FROM m WHERE d IN ({north})").verdict
    assert sorted(map(int, verdict.tables[0].devices)) == [3, 6, 9, 12]
    assert sorted(table.name for table in verdict.references) == ["places", "zones"]
    assert "Reference table zones" in str(placed.conn.execute("EXPLAIN TABLE zones").fetchall())
    placed.same("SELECT count(*) FROM places TABLESAMPLE BERNOULLI (100)")


def test_views_follow_their_reference_tables(placed):
    placed.both(
        "CREATE VIEW named AS SELECT p.id, p.name, count(*)"
        " FROM m JOIN places p ON id = d GROUP BY 1"
    )
    agree(
        placed,
        "ALTER TABLE places DROP COLUMN name",
        "ALTER TABLE places RENAME name TO title",
        "ALTER TABLE places RENAME TO spots",
        "UPDATE spots SET title = 'x' WHERE id IN (SELECT id FROM named WHERE name < 'place 3')",
        "TABLE named",
        "DROP TABLE spots",
        "CREATE TABLE kept AS SELECT * FROM named",
        "DROP TABLE spots CASCADE",
        "TABLE kept",
    )
    assert not placed.conn.catalog().views


def test_random_writes_from_two_connections(placed):
    rng, conns = random.Random(18), [placed.connect(cache=1 << 20) for _ in range(2)]
    placed.both(
        "INSERT INTO places (id, name) SELECT i, md5(i::text) FROM generate_series(13, 900) i"
    )
    for _ in range(25):
        conn, keep = rng.choice(conns), rng.random() < 0.8
        with placed.twin.transaction(force_rollback=not keep):
            for _ in range(rng.randint(1, 3)):
                id = rng.randint(1, 999)
                choices = [
                    f"INSERT INTO places (id) VALUES ({id}) ON CONFLICT (id) DO UPDATE SET most=1",
                    f"UPDATE places SET most = coalesce(most, 0) + 1 WHERE id % 97 = {id % 7}",
                    f"DELETE FROM places WHERE id % 89 = {id % 7}",
                ]
                agree(placed, rng.choice(choices), conn=conn)
        conn.commit() if keep else conn.rollback()
        same_tables(placed, rng.choice([*conns, placed.conn]))
    for conn in conns:
        conn.close()


def test_a_transaction_is_all_or_nothing_with_sealed_rows(placed):
    placed.conn.execute("CREATE TABLE t (d int, ts timestamptz) WITH (device = 'd', time = 'ts')")
    counts = "SELECT (SELECT count(*) FROM t), count(*) FROM zones"
    with placed.connect() as conn:
        conn.execute("INSERT INTO t VALUES (1, now()); INSERT INTO zones VALUES (7, 'mine')")
        cursor = conn.execute(counts)
        assert cursor.fetchone() == (1, 4) and "uncommitted changes" in str(cursor.verdict)
        assert placed.conn.execute(counts).fetchone() == (0, 3)
        conn.rollback()
        conn.execute("INSERT INTO t VALUES (1, now()); INSERT INTO zones VALUES (7, 'mine')")
        placed.conn.execute("INSERT INTO zones VALUES (7, 'theirs')")
        with pytest.raises(errors.UniqueViolation):
            conn.commit()
        conn.rollback()
        assert placed.conn.execute(counts).fetchone() == (0, 4)
        conn.execute("INSERT INTO t VALUES (1, now()); INSERT INTO zones VALUES (8, 'mine')")
        placed.conn.execute("INSERT INTO zones VALUES (9, 'more')")
    assert placed.conn.execute(counts).fetchone() == (1, 6)
    placed.conn.execute("DROP TABLE t")


def test_concurrent_writers_lose_no_update(placed):
    def add(autocommit):
        with placed.connect(autocommit=autocommit, cache=1 << 20) as conn:
            for _ in range(8):
                conn.execute("UPDATE places SET most = most + 1 WHERE id = 2")
                conn.commit()

    with ThreadPoolExecutor() as pool:
        list(pool.map(add, [True, False, False]))
    assert placed.conn.execute("SELECT most FROM places WHERE id = 2").fetchone() == (15 + 24,)


@pytest.mark.parametrize(
    "script",
    [
        "UPDATE places SET most = most + 1 WHERE id = 2 RETURNING most",
        "UPDATE places SET most = 16 WHERE id = 2 AND most = 15",
        "UPDATE places SET most = most + 1 WHERE id = 2; SELECT most FROM places",
    ],
)
def test_a_commit_fails_if_the_caller_saw_what_is_no_longer_true(placed, script):
    with placed.connect() as conn:
        conn.execute(script)
        placed.both("UPDATE places SET most = 100 WHERE id = 2")
        with pytest.raises(errors.SerializationFailure):
            conn.commit()
        conn.rollback()
        same_tables(placed, conn)


def test_a_check_holds_only_when_a_row_is_written(placed):
    placed.conn.execute(
        "CREATE TABLE passes (until timestamptz CHECK (until > clock_timestamp()));"
        " INSERT INTO passes VALUES (clock_timestamp() + '0.3 s'); SELECT pg_sleep(0.3)"
    )
    with pytest.raises(errors.CheckViolation):
        placed.conn.execute("INSERT INTO passes VALUES (now() - interval '1 s')")
    assert placed.conn.execute("DELETE FROM passes").rowcount == 1


def test_what_could_not_be_kept_is_refused(placed):
    for statement in [
        "CREATE TABLE x (a int) PARTITION BY RANGE (a)",
        "CREATE TABLE x () INHERITS (zones)",
        "CREATE TABLE x ()",
        "CREATE TABLE x (a zones)",
        "CREATE TABLE x (a int UNIQUE DEFERRABLE INITIALLY DEFERRED)",
        "CREATE TABLE x (a int DEFAULT nextval('zones_id_seq'))",
        "ALTER TABLE zones ENABLE ROW LEVEL SECURITY",
        "ALTER TABLE places ADD CHECK (id < 0) NOT VALID",
        "INSERT INTO places VALUES (currval('zones_id_seq') + 20)",
        "INSERT INTO places VALUES (nextval('zones_id_seq') + 20)",
        "SELECT last_value FROM zones_id_seq",
        "WITH gone AS (DELETE FROM places RETURNING id) SELECT * FROM gone",
        "WITH new AS (INSERT INTO m VALUES (1, now())) DELETE FROM places",
    ]:
        with pytest.raises(pgbulla.NotSupportedError):
            placed.conn.execute(statement)
    same_tables(placed)


def test_a_new_connection_keeps_the_rows_and_the_counters(placed):
    placed.both("CREATE TABLE x (id serial, n int); INSERT INTO x (n) VALUES (1), (2)")
    placed.conn.execute("CREATE TABLE u (n int)")
    with placed.connect(autocommit=True) as new:
        # To the driver's lexer, this name starts with that of another table.
        for statement in ('ALTER TABLE U&"x" ADD z int', 'DELETE FROM U&"\\0078"'):
            with pytest.raises(pgbulla.NotSupportedError):
                new.execute(statement)
        for statement in ("TRUNCATE x", "ALTER SEQUENCE x_id_seq RESTART 50"):
            new.execute(statement)
            placed.twin.execute(statement)
            placed.both("INSERT INTO x (n) VALUES (3)")
            placed.same("SELECT * FROM x ORDER BY id")
    placed.both("ALTER TABLE x DROP n, ADD n int")
    placed.same("SELECT * FROM x ORDER BY id")
    placed.both("DROP TABLE x")
    placed.conn.execute("DROP TABLE u")


def test_a_sealed_table_cannot_take_the_name_of_a_key_or_a_sequence(placed):
    sealed = "CREATE TABLE {} (d int, ts timestamptz) WITH (device = 'd', time = 'ts')"
    for name in ("zones_pkey", "zones_id_seq"):
        with pytest.raises(errors.DuplicateTable):
            placed.conn.execute(sealed.format(name))
    with placed.connect() as other:
        other.execute("CREATE TABLE y (n int PRIMARY KEY)")
        placed.conn.execute(sealed.format("y_pkey"))
        other.commit()
    assert placed.conn.execute("TABLE y").fetchall() == []
    placed.conn.execute("DROP TABLE y, y_pkey")


def test_a_table_that_is_renamed_under_a_writer(placed):
    with placed.connect() as writer:
        writer.execute("UPDATE places SET most = 1")
        placed.both("ALTER TABLE places RENAME TO spots")
        with pytest.raises(errors.SerializationFailure):
            writer.execute("TABLE spots")
        writer.rollback()
        assert len(writer.execute("TABLE spots").fetchall()) == 12


def test_past_the_limit_the_error_shows_a_sealed_table(placed):
    for statement in [
        "CREATE TABLE x AS SELECT generate_series(1, 1e9::int)",
        "INSERT INTO places SELECT i, 1, repeat('x', 1 << 20) FROM generate_series(20, 90) i",
    ]:
        with pytest.raises(pgbulla.NotSupportedError, match=r"WITH \(device = "):
            placed.conn.execute(statement)
    placed.conn.execute("CREATE TABLE x (n int)")
    with pytest.raises(pgbulla.NotSupportedError, match="250,000 rows"):
        placed.conn.execute("INSERT INTO x SELECT generate_series(1, 1e9::int)")


def test_small_writes_to_a_large_table_stay_small(placed):
    def sizes():
        query = "SELECT sum(length(body)), count(*) FROM bulla_data.objects"
        entries = "SELECT max(length(entry)) FROM bulla_data.manifest WHERE serial >= %s"
        return *placed.raw.execute(query).fetchone(), *placed.raw.execute(
            entries, [first]
        ).fetchone()

    first = 0
    with placed.connect(autocommit=True, cache=64 << 20) as conn:
        conn.execute("CREATE TABLE x AS SELECT i, md5(i::text) FROM generate_series(1, 100000) i")
        before, first = sizes(), len(conn.executor.session.manifest.hashes)
        for i in range(1, 11):
            conn.execute("UPDATE x SET md5 = 'new' WHERE i = %s", [i])
        after = sizes()
        assert after[0] - before[0] < 10 * 400 and after[2] < 400
        for _ in range(10):
            conn.execute("UPDATE zones SET name = reverse(name)")
        assert sizes()[1] == after[1]
    query = "SELECT count(*), count(*) FILTER (WHERE md5 = 'new') FROM x"
    assert placed.conn.execute(query).fetchone() == (100_000, 10)


def test_pandas_and_sqlalchemy(placed):
    engine = sa.create_engine("bulla://", creator=placed.connect)
    frame = pd.DataFrame({"name": ["a", "b%", None], "size": [1.5, None, 3], "ok": [True] * 3})
    frame.to_sql("frame", engine)
    frame.to_sql("frame", engine, if_exists="replace")
    frame.to_sql("frame", engine, if_exists="append", method="multi")
    read = pd.read_sql_table("frame", engine, index_col="index").rename_axis(None)
    pd.testing.assert_frame_equal(read, pd.concat([frame, frame]))
    inspector = sa.inspect(engine)
    assert inspector.get_table_names() == ["frame", "m", "places", "zones"]
    assert inspector.get_pk_constraint("places")["constrained_columns"] == ["id"]
    assert inspector.get_foreign_keys("places")[0]["referred_table"] == "zones"
    assert [index["name"] for index in inspector.get_indexes("frame")] == ["ix_frame_index"]

    class Base(orm.DeclarativeBase):
        pass

    class Customer(Base):
        __tablename__ = "customers"
        id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
        name: orm.Mapped[str]

    Base.metadata.create_all(engine)
    with orm.Session(engine) as session:
        session.add_all(customers := [Customer(name="a"), Customer(name="b")])
        session.commit()
        customers[1].name = "c"
        session.delete(customers[0])
        session.commit()
    assert placed.conn.execute("TABLE customers").fetchall() == [(2, "c")]
    Base.metadata.drop_all(engine)
    engine.dispose()
