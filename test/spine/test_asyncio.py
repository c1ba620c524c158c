"""The asyncio connection, and SQLAlchemy's async engine on it."""

import asyncio
import threading
from contextlib import aclosing
from datetime import UTC, datetime

import psycopg
import pytest
import sqlalchemy
from psycopg.rows import dict_row
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

import pgbulla
from support.tampering import tamper

ALL = "SELECT * FROM t ORDER BY v"
ENDLESS = "SELECT pg_sleep(600) FROM t"
NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


@pytest.fixture(scope="module")
def options(shared_world):
    for name in ("t", "written", "followed", "altered"):
        shared_world.create(
            f"CREATE TABLE {name} (d text, ts timestamptz, v int) WITH (device = 'd', time = 'ts')"
        )
        shared_world.both(
            f"INSERT INTO {name} SELECT 'd' || n % 3, to_timestamp(1.7e9 + 9 * n), n"
            f" FROM generate_series(1, {1200 if name == 't' else 3}) n"
        )
    shared_world.conn.execute(
        "CREATE TABLE altered_packs (d text, ts timestamptz, v int)"
        " WITH (device = 'd', time = 'ts', storage = 'packed')"
    )
    shared_world.conn.execute("INSERT INTO altered_packs TABLE altered")
    for name in ("altered", "altered_packs"):
        tamper(shared_world.raw, f"UPDATE {name} SET payload = payload || 'x'")
    return {"dsn": shared_world.dsn, "keys": shared_world.keys, "timezone": "UTC"}


@pytest.fixture
def run(options):
    """Calls a coroutine function with a connection."""

    async def connected(use):
        async with await pgbulla.AsyncConnection.connect(**options) as conn:
            await use(conn)
        assert conn.closed

    return lambda use: asyncio.run(connected(use))


@pytest.fixture
def run_engine(options):
    async def connected(use):
        engine = create_async_engine("bulla://", connect_args=options, pool_pre_ping=True)
        try:
            await use(engine)
        finally:
            await engine.dispose()

    return lambda use: asyncio.run(connected(use))


async def one(conn, query):
    return (await (await conn.execute(query)).fetchone())[0]


def test_every_way_to_fetch_gives_the_twins_rows(shared_world, run):
    rows = shared_world.twin.execute(ALL).fetchall()

    @run
    async def _(conn):
        cur = await conn.execute(ALL)
        assert (cur.verdict.level, cur.rowcount, cur.description[2].name) == ("complete", 1200, "v")
        assert [await cur.fetchone(), *await cur.fetchmany(2)] == rows[:3]
        async for row in cur:
            assert row == rows[3]
            break
        assert await cur.fetchall() == rows[4:]
        assert sorted([row async for row in await conn.execute("TABLE t")]) == sorted(rows)
        assert (await (await conn.execute("TABLE t")).fetch_arrow()).num_rows == 1200
        assert list((await (await conn.execute(ALL)).fetch_df()).v) == [row[2] for row in rows]
        assert await conn.latest("t", "d0") == rows[-1]
        assert await conn.versions("t", "d1") == rows[::3]
        async with conn.cursor(row_factory=dict_row) as cur:
            assert [row["v"] async for row in cur.stream(ALL)] == [row[2] for row in rows]
            assert cur.verdict.level == "complete"
        async with aclosing(conn.cursor().stream(ALL)) as stream:
            assert await anext(stream) == rows[0]
        assert await one(conn, "SELECT count(*) FROM t") == 1200


@pytest.mark.parametrize("table", ["altered", "altered_packs"])
def test_a_lie_is_caught(run, table):
    @run
    async def _(conn):
        with pytest.raises(pgbulla.VerificationError, match="altered"):
            await conn.execute(f"SELECT * FROM {table}")
        with pytest.raises(pgbulla.VerificationError, match="altered"):
            await anext(conn.cursor().stream(f"SELECT * FROM {table}"))
        with pytest.raises(pgbulla.StaleError):
            await conn.execute(ALL, max_staleness="1 microsecond")


def test_transactions(shared_world, run):
    insert = "INSERT INTO written VALUES ('a', %s, %s)"

    @run
    async def _(conn):
        async with conn.transaction():
            await conn.cursor().executemany(insert, [(NOON, 10), (NOON, 11)])
            with pytest.raises(KeyError):
                async with conn.transaction():
                    await conn.execute(insert, [NOON, 12])
                    raise KeyError
        await conn.execute(insert, [NOON, 13])
        await conn.rollback()
        await conn.execute(insert, [NOON, 14])

    stored = shared_world.conn.execute("SELECT v FROM written WHERE d = 'a' ORDER BY 1")
    assert stored.fetchall() == [(10,), (11,), (14,)]


@pytest.mark.parametrize("delay", [0, 0.002, 0.5])
def test_cancelling_a_task_ends_its_query_and_no_other(run, delay):
    @run
    async def _(conn):
        slow = asyncio.create_task(conn.execute(ENDLESS))
        waiting = asyncio.create_task(one(conn, "SELECT sum(v) FROM t, pg_sleep(0.2)"))
        await asyncio.sleep(delay)
        for _ in range(2):
            slow.cancel()
            await asyncio.sleep(0)
        assert await waiting == 720600
        assert slow.cancelled()


def test_the_loop_goes_on_during_a_query(run):
    @run
    async def _(conn):
        slow = asyncio.create_task(conn.execute(ENDLESS))
        while not (await asyncio.wait([slow], timeout=0.05))[0]:
            await conn.cancel_safe()
        assert isinstance(slow.exception(), psycopg.errors.QueryCanceled)


def test_following(shared_world, run):
    @run
    async def _(conn):
        async with aclosing(conn.follow("SELECT v FROM followed", interval=0.01)) as rows:
            assert {await anext(rows) for _ in range(3)} == {(1,), (2,), (3,)}
            shared_world.conn.execute("INSERT INTO followed VALUES ('d0', %s, 4)", [NOON])
            assert await anext(rows) == (4,)


def test_no_thread_is_left(options, tmp_path):
    async def use():
        with pytest.raises(pgbulla.Error):
            await pgbulla.AsyncConnection.connect(**options | {"keys": tmp_path / "absent"})
        conn = await pgbulla.AsyncConnection.connect(**options)
        for _ in range(2):
            await conn.close()
        with pytest.raises(pgbulla.InterfaceError, match="closed"):
            await conn.execute(ALL)
        return conn

    before = set(threading.enumerate())
    conn = asyncio.run(use())
    for thread in set(threading.enumerate()) - before:
        thread.join(30)
    assert conn.closed and set(threading.enumerate()) <= before


def test_the_async_engine(shared_world, run_engine):
    rows = shared_world.twin.execute(ALL).fetchall()

    @run_engine
    async def _(engine):
        tables = sqlalchemy.MetaData()
        async with engine.begin() as conn:
            await conn.run_sync(tables.reflect)
            t, written = tables.tables["t"], tables.tables["written"]
            result = await conn.execute(t.select())
            assert result.context.verdict.level == "complete"
            assert sorted(result.all()) == sorted(rows)
            assert [row async for row in await conn.stream(t.select().order_by(t.c.v))] == rows
            await conn.execute(written.insert(), [{"d": "b", "ts": NOON, "v": v} for v in (1, 2)])
        async with engine.connect() as conn:
            await conn.execution_options(isolation_level="AUTOCOMMIT")
            await conn.execute(written.insert().values(d="b", ts=NOON, v=4))
        async with AsyncSession(engine) as session:
            total = sqlalchemy.select(sqlalchemy.func.sum(written.c.v)).where(written.c.d == "b")
            assert await session.scalar(total) == 7


def test_the_async_engine_catches_lies_and_cancels(run_engine):
    @run_engine
    async def _(engine):
        async with engine.connect() as conn:
            with pytest.raises(sqlalchemy.exc.DatabaseError) as caught:
                await conn.exec_driver_sql("SELECT * FROM altered")
            assert isinstance(caught.value.orig, pgbulla.VerificationError)
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(conn.exec_driver_sql(ENDLESS), 0.2)
        async with engine.connect() as conn:
            assert await conn.scalar(sqlalchemy.text("SELECT count(*) FROM t")) == 1200


@pytest.mark.parametrize("way", ["async_creator", "creator"])
def test_the_async_engine_takes_no_other_connection(shared_world, monkeypatch, way):
    monkeypatch.setenv("BULLA_KEYS", str(shared_world.keys))
    driver = psycopg.AsyncConnection if way == "async_creator" else psycopg.Connection

    async def use():
        engine = create_async_engine("bulla://", **{way: lambda: driver.connect(shared_world.dsn)})
        with pytest.raises(sqlalchemy.exc.SQLAlchemyError, match=r"in the clear|async_creator"):
            await engine.connect()

    asyncio.run(use())
