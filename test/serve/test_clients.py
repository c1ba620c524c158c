"""The drivers of Grafana, DBeaver and Metabase, asyncpg and psql, over TCP with a password."""

import asyncio
import os
import subprocess
from pathlib import Path

import asyncpg
import pytest
from psycopg.conninfo import conninfo_to_dict

from support.broker import free_port
from support.serving import serving
from support.tampering import tamper

HERE = Path(__file__).parent
COLUMNS = "d int4 ts timestamptz v int4 f float8"


@pytest.fixture(scope="module")
def listening(served):
    """The server has altered the table `t`."""
    world = served.world
    world.conn.execute(
        "CREATE TABLE t (d int, ts timestamptz, v int) WITH (device = 'd', time = 'ts')"
    )
    world.conn.execute("INSERT INTO t VALUES (1, now(), 1)")
    tamper(world.raw, "UPDATE t SET payload = set_byte(payload, 1, get_byte(payload, 1) # 1)")
    with serving(world, "--listen", f"127.0.0.1:{free_port()}") as listening:
        yield listening
    world.conn.execute("DROP TABLE t")


def answers(listening, command, **options):
    """Checks the lines that both programs print, and gives the others."""
    ran = subprocess.run(command, capture_output=True, text=True, **options)
    assert ran.returncode == 0, ran.stderr
    lines = [line.split(": ", 1) for line in ran.stdout.splitlines()]
    sums = listening.world.twin.execute("SELECT sum(v)::text FROM m GROUP BY d ORDER BY d")
    assert [(text,) for name, text in lines if name == "sum"] == 2 * sums.fetchall()
    found = {name: text for name, text in lines if name != "sum"}
    assert found.pop("verdict").startswith("complete: m by summaries, 1 device")
    common = {"tables": "m t", "columns": COLUMNS, "copied": "960", "lie": "VB001"}
    assert {name: found.pop(name) for name in common} == common
    return found


def test_pgjdbc(listening):
    url = "jdbc:postgresql://{host}:{port}/{dbname}?user={user}&password={password}"
    java = ["java", "-XX:TieredStopAtLevel=1", "-cp", "/usr/share/java/postgresql.jar"]
    command = [*java, HERE / "Client.java", url.format(**conninfo_to_dict(listening.dsn))]
    values = [v for (v,) in listening.world.twin.execute("SELECT v FROM m ORDER BY ts, d")]
    products = sum(a * b for a, b in zip(values, reversed(values), strict=True))
    expected = {"cancelled": "57014", "products": str(products)}
    assert answers(listening, command) == expected | {"keys": "", "indexes": "", "references": ""}


def test_pgx(listening):
    debian = {"GO111MODULE": "off", "GOPATH": "/usr/share/gocode", "GOROOT": ""}
    # Debian's Go has the standard library compiled already, which saves most of the time.
    command = ["/usr/bin/go", "run", HERE / "client.go", listening.dsn]
    assert answers(listening, command, env=os.environ | debian) == {}


def test_asyncpg(served, listening):
    query, twin = "SELECT * FROM m WHERE d = ANY ($1) ORDER BY ts, d", served.world.twin
    expected = twin.execute(query.replace("$1", "'{1,3}'")).fetchall()

    async def ask(dsn):
        async with asyncpg.create_pool(dsn, min_size=1, max_size=1) as pool:
            assert list(map(tuple, await pool.fetch(query, [1, 3]))) == expected
            # A whole row's type makes asyncpg read the catalogue.
            row = await pool.fetchval("SELECT m FROM m ORDER BY ts, d LIMIT 1")
            assert tuple(row) == expected[0]
            async with pool.acquire() as client, client.transaction(isolation="repeatable_read"):
                rows = [tuple(row) async for row in client.cursor(query, [1, 3], prefetch=70)]
                assert rows == expected
                assert "2 devices" in await client.fetchval("SELECT bulla.verdict()")
            with pytest.raises(asyncpg.PostgresError) as failure:
                await pool.fetch("TABLE t")
            assert failure.value.sqlstate == "VB001"
            with pytest.raises(TimeoutError):
                await pool.fetch("SELECT pg_sleep(60) FROM m", timeout=0.2)
            assert await pool.fetchval("SELECT count(*) FROM m") == 960

    for dsn in (listening.dsn, served.dsn):
        asyncio.run(ask(dsn))


def test_psql(listening):
    ran = listening.psql(
        *(r"\dt+", r"\d+ m", r"\df", r"\l", r"\dp", r"\set FETCH_COUNT 10"),
        *("SELECT v FROM m ORDER BY ts, d", r"\copy m to stdout", "SELECT bulla.verdict()"),
    )
    assert not ran.stderr and ran.stdout.startswith("public|m|table|")
    assert ran.stdout.splitlines()[-1].startswith("complete: m by verified scan, 4 devices")
