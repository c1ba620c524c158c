"""Nothing that SQLAlchemy or pandas offers leads around the driver."""

import pandas
import psycopg
import pytest
import sqlalchemy

import pgbulla
from support import with_extension


@pytest.fixture(scope="module")
def engine(shared_world):
    shared_world.create("CREATE TABLE t (d text, ts timestamp) WITH (device = 'd', time = 'ts')")
    options = {"dsn": shared_world.dsn, "keys": shared_world.keys}
    engine = sqlalchemy.create_engine("bulla://", connect_args=options)
    yield engine
    engine.dispose()


def test_no_other_driver(shared_world):
    with pytest.raises(sqlalchemy.exc.ArgumentError, match="pgbulla"):
        sqlalchemy.create_engine("bulla://", module=psycopg)
    for name in ("bulla+psycopg", "bulla+psycopg_async", "bulla+asyncpg"):
        with pytest.raises(sqlalchemy.exc.NoSuchModuleError):
            sqlalchemy.create_engine(f"{name}://")
    engine = sqlalchemy.create_engine("bulla://", creator=lambda: psycopg.connect(shared_world.dsn))
    for connect in (engine.connect, engine.raw_connection):
        with pytest.raises(sqlalchemy.exc.ArgumentError, match=r"pgbulla\.connect"):
            connect()


def test_no_pool_of_another_engine(shared_world):
    plain = sqlalchemy.create_engine(
        "postgresql+psycopg://", creator=lambda: psycopg.connect(shared_world.dsn)
    )
    plain.connect().close()
    engine = sqlalchemy.create_engine("bulla://", pool=plain.pool)
    for connect in (engine.connect, engine.raw_connection):
        with pytest.raises(sqlalchemy.exc.ArgumentError, match=r"pgbulla\.connect"):
            connect()
    plain.dispose()


@pytest.mark.parametrize(
    "use",
    [
        lambda conn: conn.begin_twophase(),
        lambda conn: conn.recover_twophase(),
        lambda conn: conn.commit_prepared("x", recover=True),
        lambda conn: conn.rollback_prepared("x", recover=True),
        lambda conn: conn.begin_nested(),
        lambda conn: conn.execution_options(postgresql_readonly=True),
        lambda conn: conn.execution_options(postgresql_deferrable=True),
    ],
)
def test_what_psycopg_alone_has_is_refused(engine, use):
    refusals = pgbulla.NotSupportedError, sqlalchemy.exc.NotSupportedError
    with engine.connect() as conn, pytest.raises(refusals):
        use(conn)


def test_the_private_catalog_is_not_reflected(engine):
    inspector = sqlalchemy.inspect(engine)
    assert inspector.has_schema("public") and not inspector.has_schema("information_schema")
    assert not inspector.has_sequence("t")
    with pytest.raises(sqlalchemy.exc.NoSuchTableError):
        inspector.get_view_definition("pg_tables", "pg_catalog")


@pytest.mark.filterwarnings("ignore:pandas only supports")
def test_pandas_stores_no_plaintext(shared_world, engine):
    frame = pandas.DataFrame({"d": ["a"], "ts": [pandas.Timestamp("2024-01-01")]})
    raw = engine.raw_connection()
    assert isinstance(raw.driver_connection, pgbulla.Connection)
    for target in (raw, shared_world.conn):
        with pytest.raises((pgbulla.Error, sqlalchemy.exc.DBAPIError, pandas.errors.DatabaseError)):
            frame.to_sql("fresh", target, index=False)
    raw.close()
    frame.to_sql("fresh", engine, index=False)
    assert "fresh as a reference table" in str(shared_world.conn.execute("TABLE fresh").verdict)
    assert shared_world.raw.execute("SELECT to_regclass('fresh')").fetchone() == (None,)
    shared_world.conn.execute("DROP TABLE fresh")


def test_percent_signs_in_definitions(shared_world, engine):
    with engine.begin() as conn:
        for text in (
            'CREATE TABLE "p%" ("d%" text, ts timestamp, "rh%" int)'
            " WITH (device = 'd%', time = 'ts')",
            'ALTER TABLE "p%" ADD "a%%b" int',
            f"""ALTER TABLE "p%" SET ({with_extension("equality", "skipping")} = '"rh%"')""",
            """INSERT INTO "p%" VALUES ('a', '2024-01-01', 1, 2)""",
        ):
            conn.execute(sqlalchemy.text(text))
    frame = pandas.read_sql("p%", engine)
    assert list(frame.columns) == ["d%", "ts", "rh%", "a%%b"] and len(frame) == 1
    with engine.begin() as conn:
        conn.execute(sqlalchemy.text('DROP TABLE "p%"'))
    assert "p%" not in shared_world.conn.tables()


@pytest.mark.parametrize("params", [None, (), {}])
def test_definitions_read_percent_signs_as_psycopg_does(shared_world, params):
    columns = 'q (d text, ts timestamp, "a%%" int)'
    shared_world.conn.execute(f"CREATE TABLE {columns} WITH (device = 'd', time = 'ts')", params)
    shared_world.twin.execute(f"CREATE TABLE {columns}", params)
    shared_world.same("SELECT * FROM q")
    with pytest.raises(pgbulla.ProgrammingError, match="no parameters"):
        shared_world.conn.execute('ALTER TABLE q ADD "%s" int', ["name"])
    shared_world.both("DROP TABLE q", params)
