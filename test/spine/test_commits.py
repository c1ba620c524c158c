"""A commit that fails says so, one that succeeds never looks failed, and no fork is silent."""

import os
import signal
import sqlite3
import threading
import warnings
from contextlib import closing, contextmanager

import psycopg
import pytest

import pgbulla
from support.shards import distribute, linked_shards
from support.tampering import holders

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture(scope="module")
def world(shared_world):
    return shared_world


@pytest.fixture
def table(world):
    world.conn.execute(
        "CREATE TABLE t (d text, ts timestamptz, v int) WITH (device = 'd', time = 'ts')"
    )
    add(world.conn, 0)
    yield world.conn.tables()["t"]
    world.conn.execute("DROP TABLE t")


def add(conn, value, device="a"):
    conn.execute("INSERT INTO t VALUES (%s, now(), %s)", [device, value])


def values(world):
    return [v for (v,) in world.conn.execute("SELECT v FROM t ORDER BY v")]


@contextmanager
def at_commit(world, relation, action="RAISE 'no commit today'"):
    """The server has all of the transaction by the time that it does this."""
    world.raw.execute(
        "CREATE FUNCTION spoil() RETURNS trigger LANGUAGE plpgsql"
        f" AS $$ BEGIN {action}; RETURN NULL; END $$;"
        f"CREATE CONSTRAINT TRIGGER spoil AFTER INSERT ON bulla_data.{relation}"
        " INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION spoil()"
    )
    try:
        yield
    finally:
        world.raw.execute("DROP FUNCTION spoil CASCADE")


@contextmanager
def unwritable(path, *tables):
    """Root ignores a file's mode, so SQLite itself is made to refuse."""
    with closing(sqlite3.connect(path)) as db:
        for name in tables:
            db.execute(
                f"CREATE TRIGGER no_{name} BEFORE INSERT ON {name}"
                " BEGIN SELECT raise(ABORT, 'database or disk is full'); END"
            )
        try:
            yield
        finally:
            for name in tables:
                db.execute(f"DROP TRIGGER no_{name}")


def test_an_epoch_is_not_signed_again_in_silence(world, table):
    with at_commit(world, f"seals_{table.id}"), pytest.raises(pgbulla.Error, match="no commit"):
        add(world.conn, 1)
    add(world.conn, 2, "another")
    with pytest.raises(pgbulla.ForkWarning):
        add(world.conn, 3)
    assert values(world) == [0, 2]
    with pytest.warns(pgbulla.ForkWarning, match=r"table 't', device 'a'.* epoch 1\b"):
        add(world.conn, 4)
    add(world.conn, 5)
    assert values(world) == [0, 2, 4, 5]


@pytest.mark.parametrize("command", ["heartbeat", "load", "sql"])
def test_every_command_that_seals_says_so(world, table, tmp_path, command):
    (file := tmp_path / "t.csv").write_text("d,ts,v\na,2024-01-01T00:00:00Z,1\n")
    arguments = {
        "heartbeat": ["t"],
        "load": ["t", file],
        "sql": ["INSERT INTO t VALUES ('a', now(), 1)"],
    }[command]
    with at_commit(world, f"seals_{table.id}"):
        assert world.bulla(command, *arguments).status == 1
    ran = world.bulla(command, *arguments)
    assert ran.status == 0 and "warning: table 't', device 'a'" in ran.err
    assert "warning" not in world.bulla("heartbeat", "t").err


def test_a_seal_that_another_host_has_signed_over(world, table, tmp_path):
    (other := tmp_path / "other").mkdir(mode=0o700)
    os.link(world.keys / "owner.json", other / "owner.json")
    with at_commit(world, f"seals_{table.id}"), pytest.raises(pgbulla.Error):
        add(world.conn, 1)
    with world.connect(keys=other, autocommit=True) as conn:
        add(conn, 2)
        add(conn, 3)
        with pytest.warns(pgbulla.ForkWarning):
            add(world.conn, 4)
        add(conn, 5)
    add(world.conn, 6)


@pytest.mark.extension
def test_a_failure_before_any_seal_is_sent_is_no_fork(world, table):
    world.raw.execute("ALTER TABLE t ADD CONSTRAINT never CHECK (false) NOT VALID")
    with pytest.raises(psycopg.errors.CheckViolation):
        add(world.conn, 1)
    world.raw.execute("ALTER TABLE t DROP CONSTRAINT never")
    add(world.conn, 2)
    assert values(world) == [0, 2]


def test_a_manifest_entry_is_not_signed_again_in_silence(world, table):
    with at_commit(world, "manifest"), pytest.raises(pgbulla.Error, match="no commit"):
        world.conn.execute("ALTER TABLE t ADD one int")
    with pytest.warns(pgbulla.ForkWarning, match=r"entry \d+ of the manifest"):
        world.conn.execute("ALTER TABLE t ADD other int")
    world.conn.execute("ALTER TABLE t ADD third int")


def test_a_keyring_that_cannot_remember_stores_nothing(world, table):
    with unwritable(world.keys / "signed.sqlite", "signed"):
        for statement in ("INSERT INTO t VALUES ('a', now(), 1)", "ALTER TABLE t ADD more int"):
            with pytest.raises(pgbulla.OperationalError, match="disk is full"):
                world.conn.execute(statement)
    assert world.conn.execute("SELECT d, v FROM t").fetchall() == [("a", 0)]
    assert len(world.conn.tables()["t"].schema.columns) == 3
    add(world.conn, 2)


def test_a_commit_that_cannot_be_pinned_has_not_failed(world, table):
    for statement in ("INSERT INTO t VALUES ('a', now(), 1)", "ALTER TABLE t ADD more int"):
        with (
            unwritable(world.keys / "pins.sqlite", "seals", "manifests"),
            pytest.warns(RuntimeWarning, match="is committed, but.*disk is full"),
        ):
            world.conn.execute(statement)
        assert values(world) == [0, 1]


def test_committing_again_does_not_pretend(world, table):
    with closing(world.connect()) as conn, warnings.catch_warnings():
        warnings.simplefilter("ignore", pgbulla.ForkWarning)
        add(conn, 1)
        with at_commit(world, f"seals_{table.id}"), pytest.raises(pgbulla.Error):
            conn.commit()
        for again in (conn.commit, lambda: conn.execute("COMMIT")):
            with pytest.raises(pgbulla.OperationalError, match="last commit failed"):
                again()
        conn.rollback()
        conn.commit()
        add(conn, 2)
        conn.commit()

        add(conn, 3)
        drop = "PERFORM pg_terminate_backend(pg_backend_pid()); PERFORM pg_sleep(9)"
        with (
            at_commit(world, f"seals_{table.id}", drop),
            pytest.raises(pgbulla.OperationalError, match="may or may not"),
        ):
            conn.commit()
        assert conn.broken
        conn.rollback()
        with pytest.raises(pgbulla.OperationalError, match="broken"):
            conn.commit()
    assert values(world) == [0, 2]


def test_a_failed_statement_leaves_no_rows_for_a_later_commit(world, table):
    with pytest.raises(psycopg.errors.DivisionByZero):
        world.conn.cursor().executemany(
            "INSERT INTO t SELECT d, now(), 6 / %s FROM t WHERE v = 0", [[1], [0]]
        )
    add(world.conn, 1)
    assert values(world) == [0, 1]


def test_a_forked_child_gets_an_error_and_leaves_its_parent_alone(world, table):
    held, done = threading.Event(), threading.Event()

    def hold():
        with world.conn.using():
            held.set()
            done.wait()

    (holder := threading.Thread(target=hold)).start()
    held.wait()
    if not (child := os.fork()):
        refused = 0
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(20)
            for use in (lambda: values(world), world.conn.commit, world.conn.tables):
                try:
                    use()
                except pgbulla.InterfaceError as error:
                    refused += "fork" in str(error) and world.conn.broken
            world.conn.close()
        finally:
            os._exit(refused)
    done.set()
    holder.join()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3
    assert values(world) == [0]


@pytest.mark.parametrize("sharded", [False, True])
@pytest.mark.extension
def test_maintain_clears_unsealed_rows(world, table, server, sharded):
    with linked_shards(world.raw, [server] * sharded) as shards:
        if sharded:
            world.conn.execute("DROP TABLE t")
            world.conn.execute(
                "CREATE TABLE t (d text, ts timestamptz, v int) WITH (device = 'd', time = 'ts')"
            )
            distribute(world.raw, "t", shards)
            add(world.conn, 0)
        add(world.conn, 1, "b")
        world.raw.execute(
            "INSERT INTO t SELECT device, seq + i, time, payload FROM t, generate_series(1, 3) i"
            " WHERE device = 'a'"
        )
        assert world.bulla("audit").status == 3
        with pytest.raises(pgbulla.OperationalError, match="bulla maintain"):
            add(world.conn, 2)
        assert world.bulla("maintain")[:2] == (0, "t: 3 unsealed records deleted\n")
        assert world.bulla("maintain")[:2] == (0, "")
        with pytest.warns(pgbulla.ForkWarning):
            add(world.conn, 3)
        assert values(world) == [0, 1, 3] and world.audit().findings == []
        world.conn.execute("DROP TABLE t")
    world.conn.execute("CREATE TABLE t (d text, ts timestamptz) WITH (device = 'd', time = 'ts')")


def test_maintain_deletes_nothing_when_seals_are_withheld(world, table):
    add(world.conn, 1)
    records = holders(world.raw, "t")[0]
    world.raw.execute(f"DELETE FROM bulla_data.seals_{table.id} WHERE epoch = 1")
    assert world.bulla("maintain").status == 3
    assert world.raw.execute(f"SELECT count(*) FROM {records}").fetchone() == (2,)
