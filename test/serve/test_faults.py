"""A server that lies, stalls or goes away, clients that give up, and the service's own end."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest
from psycopg import errors

from support.broker import wait_for
from support.clusters import second_server
from support.serving import serving, verdict
from support.tampering import holders, tamper
from support.world import temporary_world

WAITING = (
    "SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'relation'"
)
OTHERS = """SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
            WHERE datname = current_database() AND application_name = 'bulla' AND pid <> %s"""
READS = [
    "SELECT * FROM t",
    "COPY t TO STDOUT",
    "PREPARE p AS TABLE t; EXECUTE p",
    "BEGIN; DECLARE c CURSOR FOR TABLE t; FETCH ALL c",
    "DECLARE c CURSOR WITH HOLD FOR TABLE t",
    "CREATE TEMPORARY TABLE copied AS TABLE t",
]


@pytest.mark.parametrize(
    ("lie", "state"),
    [
        ("UPDATE t SET payload = set_byte(payload, 3, get_byte(payload, 3) # 1)", "VB001"),
        ("DELETE FROM t", "VB002"),
    ],
)
def test_no_way_of_reading_gets_past_a_lie(served, table, lie, state):
    tamper(served.world.raw, lie)
    for read in READS:
        ran = served.psql(read)
        assert f"ERROR:  {state}: verification failed" in ran.stderr, read
        assert "table 't', device 'a', epoch 0" in ran.stderr and not ran.stdout


def test_a_server_that_goes_back(served, client, table):
    raw = served.world.raw
    [(id,)] = raw.execute("SELECT id FROM bulla_data.tables WHERE name = 't'")
    seals = f"bulla_data.seals_{id}"
    table()
    client.execute("TABLE t")
    raw.execute(f"DELETE FROM {seals} WHERE epoch = 1")
    with pytest.raises(psycopg.Error) as failure:
        client.execute("TABLE t")
    assert failure.value.sqlstate == "VB004" and verdict(client) is None
    served.same(client, "SELECT count(*) FROM m")


def test_the_server_cannot_choose_the_sqlstate(served, client):
    raw, function = served.world.raw, "FUNCTION bulla.check_database"
    raw.execute(f"ALTER {function} RENAME TO honest")
    raw.execute(
        f"CREATE {function}(text, text) RETURNS void LANGUAGE plpgsql"
        " AS $$ BEGIN RAISE 'bogus' USING ERRCODE = 'VB003'; END $$"
    )
    try:
        with pytest.raises(errors.SystemError, match="the server says: bogus"):
            client.execute("TABLE m")
    finally:
        raw.execute(f"DROP {function}; ALTER FUNCTION bulla.honest RENAME TO check_database")


def test_a_forgotten_cursor_gives_way_to_the_owner(served, client, table):
    with pytest.raises(errors.SerializationFailure), client.transaction():
        client.execute("DECLARE c CURSOR FOR TABLE m")
        served.world.conn.execute("DROP TABLE t")
        client.execute("FETCH ALL c")


def test_a_stalled_query_holds_up_nobody_and_can_be_cancelled(served, client, table):
    raw = served.world.raw
    with psycopg.connect(served.world.dsn) as locker, served.connect() as stalled:
        locker.execute(f"LOCK {holders(raw, 't')[0]}")
        with ThreadPoolExecutor() as threads:
            waiting = threads.submit(stalled.execute, "TABLE t")
            wait_for(lambda: raw.execute(WAITING).rowcount, "the query to stall")
            served.same(client, "SELECT sum(f) FROM m")
            stalled.cancel_safe()
            assert isinstance(waiting.exception(), errors.QueryCanceled)
        wait_for(lambda: not raw.execute(WAITING).rowcount, "the server to be told")
        with pytest.raises(errors.QueryCanceled, match="timeout"):
            stalled.execute("SET LOCAL statement_timeout = 100; TABLE t")
        served.same(stalled, "SELECT sum(f) FROM m")


def test_many_clients_while_devices_are_added(served, table):
    def ask(_):
        with served.connect() as client:
            query = "SELECT count(*), (SELECT count(DISTINCT d) FROM t) FROM t"
            return [client.execute(query).fetchone() for _ in range(8)]

    with ThreadPoolExecutor(8) as threads:
        answers = threads.map(ask, range(8))
        for device in "bcdefgh":
            table(device)
        for counts in answers:
            assert counts == sorted(counts) and all(rows == devices for rows, devices in counts)


def test_it_outlives_its_connections_to_the_server(served, client):
    world = served.world
    with client.transaction(force_rollback=True):
        client.execute("DECLARE c CURSOR FOR TABLE m")
        world.raw.execute(OTHERS, [world.conn.executor.session.server.connection.info.backend_pid])
        with pytest.raises(errors.SystemError):
            client.execute("FETCH ALL c")
    served.same(client, "SELECT count(*) FROM m")


def test_it_outlives_restarts_of_the_server(server, tmp_path):
    count = "SELECT count(*) FROM t"
    with second_server(server) as own, temporary_world(own, tmp_path / "keys") as world:
        world.conn.execute("CREATE TABLE t (d int, ts timestamptz) WITH (device='d', time='ts')")
        with serving(world) as served, served.connect() as client:
            assert client.execute(count, prepare=True).fetchone() == (0,)
            own.stop("immediate")
            own.start()
            assert client.execute(count, prepare=True).fetchone() == (0,)
            own.stop()
            with pytest.raises(errors.SystemError):
                client.execute(count)
            assert verdict(client) is None and served.psql("SELECT 1").stdout == "1\n"
            own.start()
            assert world.bulla("sql", "INSERT INTO t VALUES (1, now())").status == 0
            assert client.execute(count, prepare=True).fetchone() == (1,)
            assert served.psql(count).stdout == "1\n"


def test_it_outlives_a_killed_backend(served, request):
    def answers():
        return served.psql("SELECT count(*) FROM m").stdout == "960\n"

    with served.connect() as victim:
        os.kill(pid := victim.info.backend_pid, signal.SIGKILL)
        wait_for(lambda: pid not in served.processes(), "PostgreSQL to notice")
    wait_for(answers, "PostgreSQL to recover")
    request.getfixturevalue("table")
    assert served.psql("SELECT count(*) FROM t").stdout == "1\n"


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_nothing_is_left(served, ending):
    with serving(served.world) as doomed, doomed.connect() as client:
        client.execute("BEGIN; CREATE TEMPORARY TABLE c AS TABLE m; DECLARE c CURSOR FOR TABLE m")
        processes = doomed.processes()
        doomed.process.send_signal(ending)
        assert doomed.process.wait(30) == (-ending if ending == signal.SIGKILL else 0)
        wait_for(lambda: not doomed.directory.exists(), "its files to go")
        wait_for(lambda: not any(Path(f"/proc/{p}/cwd").exists() for p in processes), "its end")
        client.close()
