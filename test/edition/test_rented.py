"""Bulla on a server that behaves as a rented one does."""

from contextlib import closing

import psycopg
import pytest
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from support import estate, weather
from support.broker import temporary_broker, wait_for
from support.clusters import pgbouncer, tool
from support.gateway import running_gateway
from support.latency import relayed
from support.manual import following
from support.rented import PASSWORD, ROLE
from support.serving import serving
from support.world import World

EXAMPLE = "postgresql://me:secret@db.example.com/sensors?sslmode=require"
ROWS = "SELECT station, ts, big FROM air ORDER BY ts"
LIMITS = {"statement_timeout": "20s", "idle_session_timeout": "500ms"}


@pytest.fixture
def exports(tmp_path):
    (tmp_path / "exports").mkdir()
    for station in ("Dongsi", "roof"):
        rows = [f"{station},2016-01-01 {hour:02}:00,{hour}.5" for hour in range(24)]
        (tmp_path / f"exports/{station}.csv").write_text("\n".join(["station,ts,pm25", *rows]))
    return tmp_path


@pytest.mark.extension
def test_guide(rented, server, dsn, exports, monkeypatch):
    monkeypatch.setenv("BULLA_KEYS", str(exports / "keys"))
    direct = rented.database(**LIMITS)
    with pytest.raises(psycopg.OperationalError, match="no encryption"):
        psycopg.connect(make_conninfo(direct, sslmode="disable"))
    with (
        relayed(direct, 0.020) as far,
        following("docs/guides/rented.md", exports, spell={EXAMPLE: far.dsn}) as page,
    ):
        assert "installed the SQL edition, since " in page.run(2)
        answer = page.run(2)
        assert "verdict: complete: air" in answer and answer.count("12.0000") == 2
        assert "48 records" in page.run()
        assert "COMMIT" in page.run(2, ADMIN_DSN=dsn)
        assert "moved from the SQL edition" in page.run(ADMIN_DSN=dsn)


@pytest.fixture(scope="module")
def far(rented, tmp_path_factory):
    """The driver is 20 ms away, and has its limits. The test's own connections have none."""
    direct = rented.database(**LIMITS)
    unlimited = make_conninfo(direct, options="-c idle_session_timeout=0")
    with (
        closing(World(unlimited, tmp_path_factory.mktemp("keys"))) as world,
        relayed(direct, 0.020) as relay,
    ):
        world.conn.close()
        world.dsn = relay.dsn
        world.conn = world.connect(autocommit=True)
        weather.fill(world, 60, "key = 'wd', skipping = 'pm'")
        yield world


def outwait(world, application="bulla"):
    query = (
        "SELECT FROM pg_stat_activity WHERE datname = current_database() AND application_name = %s"
    )
    wait_for(lambda: not world.raw.execute(query, [application]).rowcount, "the server to cut")


def check(world):
    for _, plan, query in estate.AIR[:3]:
        world.same(query, plan=plan)
    world.same("SELECT note FROM air WHERE pm > 85 ORDER BY ts")
    assert world.audit().findings == []


def test_a_cut_connection_loses_nothing(far):
    with far.connect() as conn:
        conn.execute(row := "INSERT INTO air (station, ts, big) VALUES ('s1', '2030-01-01Z', 1)")
        outwait(far)
        conn.commit()
    far.twin.execute(row)
    outwait(far)
    check(far)


def test_a_statement_that_times_out_stores_nothing(far):
    with far.connect(options="-c statement_timeout=1s", autocommit=True) as conn:
        with far.raw.transaction():
            far.raw.execute("SELECT bulla.lock_devices('air', '{s0}')")
            with pytest.raises(errors.QueryCanceled, match="statement timeout"):
                conn.execute("INSERT INTO air (station, ts, big) VALUES ('s0', now(), 1)")
        assert not conn.broken
    far.same("SELECT count(*) FROM air")


def test_a_gateway_and_a_reader_with_roles_of_their_own(rented, far, tmp_path):
    with psycopg.connect(rented.dsn) as provider:
        for role in ("gateway", "analyst"):
            provider.execute(f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'")
    far.conn.execute("CREATE TABLE other (d text, t timestamptz) WITH (device = 'd', time = 't')")
    far.raw.execute(
        "SELECT bulla.grant_gateway('air', 'gateway'), bulla.grant_reader('air', 'analyst')"
    )
    as_gateway = make_conninfo(far.dsn, user="gateway")
    with (
        temporary_broker() as broker,
        running_gateway(as_gateway, "--mqtt", broker.url),
        estate.board(far, broker, tmp_path, "board") as device,
    ):
        for numbers in (range(5), range(5, 9)):
            outwait(far, "bulla gateway")
            estate.measure(far, device, "board", numbers)
            device.flush(60)
    for role, statement in [
        ("gateway", "INSERT INTO bulla_data.pending_records VALUES (2, 0, 0, '')"),
        ("gateway", "DELETE FROM bulla_data.packs_1"),
        ("gateway", "CREATE OR REPLACE FUNCTION bulla.seal_size() RETURNS integer RETURN 0"),
        ("analyst", "INSERT INTO bulla_data.packs_1 VALUES (-1, 0, 0, '')"),
        ("analyst", "TABLE bulla_data.packs_2"),
    ]:
        with pytest.raises(errors.InsufficientPrivilege), psycopg.connect(far.dsn, user=role) as db:
            db.execute(statement)
    with far.connect(user="analyst") as analyst:
        assert analyst.execute(ROWS).fetchall() == far.twin.execute(ROWS).fetchall()
    check(far)


def test_serve(far):
    with serving(far) as served, served.connect() as client:
        for _ in range(2):
            assert served.same(client, ROWS).startswith("complete")
            outwait(far)


def test_corrections_views_reference_tables_and_other_types(rented, tmp_path):
    """None of them may need a superuser, and a dump must hold them all."""
    first, second = rented.database(), rented.database()
    queries = "TABLE totals", "SELECT * FROM m ORDER BY ts"
    with closing(World(first, tmp_path / "keys")) as world:
        world.create(
            "CREATE TABLE m (d varchar(5), ts timestamptz, v numeric, j jsonb, a int[])"
            " WITH (device = 'd', time = 'ts', corrections = 'on')"
        )
        world.conn.execute("SET bulla.reason = 'a test'")
        for statement in (
            "INSERT INTO m SELECT 'd' || i % 3, to_timestamp(i * 600), i / 7.0, to_jsonb(i),"
            " ARRAY[i] FROM generate_series(1, 30) i",
            "CREATE TABLE sites (d text PRIMARY KEY, zone text DEFAULT 'north')",
            "INSERT INTO sites (d) VALUES ('d0'), ('d1')",
            "CREATE VIEW totals AS SELECT zone, sum(v) FROM m JOIN sites USING (d) GROUP BY 1",
            "UPDATE m SET v = 1000 WHERE j = '3'",
            "DELETE FROM m WHERE j = '4'",
        ):
            world.both(statement)
    tool("pg_dump", "--no-sync", "--format=custom", "--file", tmp_path / "dump", first)
    tool("pg_restore", "--exit-on-error", "--dbname", second, tmp_path / "dump")
    with estate.visit(second, world.keys) as copy:
        for query in queries:
            assert "after correction 1" in str(copy.same(query).verdict)
        assert copy.audit().findings == []


def test_behind_pgbouncer(rented, tmp_path):
    dsn = make_conninfo(rented.dsn, user=ROLE, dbname=conninfo_to_dict(rented.database())["dbname"])
    with pgbouncer(dsn) as pooled, closing(World(pooled, tmp_path / "keys")) as world:
        world.twin.close()
        world.twin = psycopg.connect(dsn, autocommit=True, options="-c search_path=twin")
        weather.fill(world, 60, "key = 'wd'")
        check(world)


def test_a_hot_standby(rented, far):
    with rented.standby(far.raw.info.dbname) as dsn, estate.visit(dsn, far.keys) as standby:
        assert standby.raw.execute("SELECT pg_is_in_recovery()").fetchone() == (True,)
        check(standby)
