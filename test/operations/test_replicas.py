"""Physical copies of a server: a backup, a crash during ingest, and a hot standby."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count

import psycopg
import pytest

import pgbulla
from support import estate, weather, with_extension
from support.broker import temporary_broker, wait_for
from support.clusters import kill, moved, second_server
from support.gateway import running_gateway
from support.tampering import both_kinds


@pytest.fixture(scope="module")
def primary(shared_world):
    estate.fill(shared_world)
    return shared_world


@pytest.fixture
def backup(server, primary, tmp_path):
    with second_server(server, "--wal-method=stream") as copy:
        yield copy, moved(primary.dsn, copy), estate.copy_keys(primary, tmp_path)


def test_a_physical_backup_answers_alike_and_survives_kill_9(backup, tmp_path):
    server, dsn, keys = backup
    table = with_extension("stars", "dense")
    acknowledged, busy = [], threading.Event()

    def insert_until_the_crash():
        with suppress(pgbulla.OperationalError), pgbulla.connect(dsn, keys=keys) as conn:
            for n in count(1000):
                conn.execute(
                    f"INSERT INTO {table} VALUES ('a', now(), %s), ('b', now(), %s)", [n, n]
                )
                conn.commit()
                acknowledged.append(n)
                if n == 1005:
                    busy.set()

    with estate.visit(dsn, keys) as world, temporary_broker() as broker:
        estate.check(world)
        # The worst settings: left to itself, the server would keep commits in memory for 10 s.
        for setting in ("synchronous_commit = off", "wal_writer_delay = '10s'"):
            world.raw.execute(f"ALTER SYSTEM SET {setting}")
        world.raw.execute("SELECT pg_reload_conf()")
        with (
            running_gateway(dsn, "--mqtt", broker.url),
            estate.board(world, broker, tmp_path, "board", table) as device,
            ThreadPoolExecutor(1) as pool,
        ):
            inserting = pool.submit(insert_until_the_crash)
            busy.wait(60)
            for n in range(60):
                device.append({"n": n})
                if n == 29:
                    device.flush()
            device.seal()
            kill(server)
            inserting.result()
            server.start()
            device.flush(60)
    with estate.visit(dsn, keys) as world:
        query = f"SELECT array_agg(n ORDER BY n) FROM {table} WHERE ts > '2025-01-01' GROUP BY dev"
        (a,), (b,), (board,) = world.conn.execute(query + " ORDER BY dev")
        assert len(acknowledged) > 5
        assert a == b and a in (acknowledged, [*acknowledged, acknowledged[-1] + 1])
        assert board == list(range(60))
        assert world.audit().findings == []


def test_a_hot_standby(server, primary):
    def catch_up():
        standby.raw.execute("SELECT pg_wal_replay_resume()")
        [(end,)] = primary.raw.execute("SELECT pg_current_wal_flush_lsn()")
        query = "SELECT pg_last_wal_replay_lsn() >= %s::pg_lsn"
        wait_for(lambda: standby.raw.execute(query, [end]).fetchone()[0], "the standby")

    def pause():
        standby.raw.execute("SELECT pg_wal_replay_pause()")
        query = "SELECT pg_get_wal_replay_pause_state() = 'paused'"
        wait_for(lambda: standby.raw.execute(query).fetchone()[0], "the pause")

    def refuses(error, match):
        for level, _, query in estate.AIR:
            with pytest.raises(error, match=match):
                standby.conn.execute(query, verify=level)
        ran = standby.bulla("audit")
        assert ran.status == 3 and error.kind in ran.out + ran.err

    with (
        second_server(server, "--write-recovery-conf") as copy,
        estate.visit(moved(primary.dsn, copy), primary.keys) as standby,
    ):
        estate.check(standby)
        with pytest.raises(psycopg.errors.ReadOnlySqlTransaction):
            standby.insert("air", weather.rows(1))

        pause()
        primary.insert("air", weather.rows(9, seed=2))
        refuses(pgbulla.StaleError, r"device 's0'.* standby, and has \d+ of the \d+ epochs")
        catch_up()
        estate.check_air(standby)

        pause()
        primary.insert("air", [("new", *weather.rows(1, seed=3)[0][1:])])
        refuses(pgbulla.StaleError, "standby, .* entries of the manifest")
        catch_up()
        estate.check_air(standby)

        copy.stop()
        with (copy.data / "postgresql.auto.conf").open("a") as settings:
            settings.write("primary_conninfo = ''\n")
        primary.insert("air", weather.rows(3, seed=5))
        copy.start()
        with estate.visit(standby.dsn, primary.keys) as standby:
            refuses(pgbulla.StaleError, "If it does not catch up, it was rolled back")
            standby.raw.execute("SELECT pg_promote()")
            refuses(pgbulla.RolledBackError, "epochs")


@both_kinds
def test_a_false_claim_to_be_a_standby_gains_nothing(world):
    weather.fill(world, 30, "")
    world.raw.execute(
        "CREATE FUNCTION public.pg_is_in_recovery() RETURNS boolean RETURN true;"
        "DELETE FROM bulla_data.seals_1 WHERE epoch > 0"
    )
    with world.connect(options="-c search_path=public,pg_catalog") as conn:
        for level in ("complete", "authentic", "none"):
            with pytest.raises(pgbulla.StaleError, match="says that it is a standby"):
                conn.execute("SELECT count(*) FROM air", verify=level)
    with pytest.raises(pgbulla.RolledBackError):
        world.conn.execute("SELECT count(*) FROM air")
