"""After Ctrl-C at any moment, a connection works or says that it is broken, and no row is astray.

Python takes a signal when a function starts, and when a call returns. The tests count those events
in an undisturbed run, and then raise KeyboardInterrupt at seeded ones.
"""

import faulthandler
import os
import random
import signal
import sys
import threading
from functools import partial
from itertools import count

import psycopg
import pytest

import pgbulla
from pgbulla.owner.load import load
from pgbulla.postgres import connection
from pgbulla.read import packs
from support.tampering import holders

SCALE = int(os.environ.get("BULLA_TEST_INTERRUPTS", "1"))
TABLE = "CREATE TABLE {} (d text, ts timestamptz, v int) WITH (device = 'd', time = 'ts')"
pytestmark = [
    pytest.mark.filterwarnings("ignore::pgbulla.ForkWarning"),
    pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning"),
]


@pytest.fixture(autouse=True)
def no_hang():
    faulthandler.dump_traceback_later(300 * SCALE, exit=True, file=sys.__stderr__)
    yield
    faulthandler.cancel_dump_traceback_later()


def run(work, stop=None, spared=()):
    """Returns the count of events, and the interrupt, whose traceback a notebook would keep too."""
    events = 0

    def watch(frame, event, argument):
        nonlocal events
        if frame.f_globals.get("__name__", "").startswith(spared):
            return
        if event in ("call", "c_return") and (events := events + 1) == stop:
            raise KeyboardInterrupt

    try:
        sys.setprofile(watch)
        try:
            work()
        finally:
            sys.setprofile(None)
    except KeyboardInterrupt as interrupt:
        return events, interrupt
    return events, None


class Victim:
    """A connection that is replaced whenever it says that it is broken."""

    def __init__(self, world):
        self._world, self.conn, self.breaks = world, None, -1
        self.recover()

    def recover(self):
        if self.conn:
            if not self.conn.broken:
                return
            for use in (self.conn.commit, partial(self.conn.execute, "SELECT 1")):
                with pytest.raises(pgbulla.OperationalError, match="broken"):
                    use()
            self.conn.close()
        self.conn, self.breaks = self._world.connect(autocommit=True), self.breaks + 1
        self.conn.execute("SELECT 1")

    def interrupted(self, work, times, prepare=lambda: None, spared=()):
        """Yields after each run whether it was cut short."""
        for _ in range(2):
            prepare()
            events, _ = run(work, None, spared)
            yield False
        kept, hits = [], 0
        for stop in random.Random(times).choices(range(1, events), k=times * SCALE):
            prepare()
            _, interrupt = run(work, stop, spared)
            kept, hits = [*kept[-2:], interrupt], hits + bool(interrupt)
            self.recover()
            yield bool(interrupt)
        print(f"{hits} interrupts among {events} events broke {self.breaks} connections")
        assert self.breaks < 0.7 * hits and hits > times / 2


@pytest.fixture
def victim(shared_world):
    victim = Victim(shared_world)
    yield victim
    victim.conn.close()


def stored(world, table):
    count = "coalesce(sum(rows), 0)" if world.storage == "packed" else "count(*)"
    return world.raw.execute(f"SELECT {count} FROM {holders(world.raw, table)[0]}").fetchone()[0]


def test_queries(shared_world, victim, monkeypatch):
    monkeypatch.setattr(packs, "_FIRST_BATCH_ROWS", 20)
    shared_world.create(TABLE.format("q"))
    shared_world.both(
        "INSERT INTO q SELECT i % 2, '2024-01-01'::timestamptz + i * interval '5 min', i"
        " FROM generate_series(1, 60) i"
    )
    shared_world.raw.execute("CREATE TABLE plain AS SELECT generate_series(1, 50) v")
    query = "SELECT d, sum(v), count(*) FROM q JOIN plain USING (v) GROUP BY 1 ORDER BY 1"
    expected = shared_world.twin.execute(query).fetchall()
    for _ in victim.interrupted(lambda: victim.conn.execute(query), 120):
        assert victim.conn.execute(query).fetchall() == expected


def test_commits(shared_world, victim):
    shared_world.conn.execute(TABLE.format("c"))
    rows, before = [["a"], ["b"]], 0

    def insert():
        victim.conn.cursor().executemany("INSERT INTO c VALUES (%s, now(), 1)", rows)

    for cut_short in victim.interrupted(insert, 100):
        [(sealed,)] = victim.conn.execute("SELECT count(*) FROM c")
        assert sealed - before in ((0, 2) if cut_short else (2,))
        assert stored(shared_world, "c") == (before := sealed)
    assert shared_world.audit().findings == []


def test_new_tables_and_devices(shared_world, victim):
    """The private PostgreSQL must not be left with half of a table's definition or roster."""
    shared_world.conn.execute(TABLE.format("n"))
    names = count()

    def enrol():
        shared_world.conn.execute("INSERT INTO n VALUES (%s, now(), 1)", [str(next(names))])

    for _ in victim.interrupted(lambda: victim.conn.execute("SELECT 1"), 20, enrol):
        found = victim.conn.execute("SELECT d, count(*) FROM n WHERE d <> '' GROUP BY 1").fetchall()
        assert len(found) == sum(n for _, n in found) == stored(shared_world, "n")


def test_loads(shared_world, victim, tmp_path):
    shared_world.conn.execute(TABLE.format("l"))
    file, days, before = tmp_path / "l.csv", count(), 0

    def export():
        year = 2000 + next(days)
        file.write_text("d,ts,v\n" + "".join(f"{d},{year}-01-01T00:00Z,1\n" for d in "abc"))

    def work():
        with victim.conn.using() as executor:
            load(executor.session, "l", [file])

    # Files are read by the standard library's pool, which is not safe from interrupts itself.
    for cut_short in victim.interrupted(work, 60, export, ("threading", "concurrent")):
        [(sealed,)] = victim.conn.execute("SELECT count(*) FROM l")
        assert sealed - before in ((0, 3) if cut_short else (3,))
        assert stored(shared_world, "l") == (before := sealed)
    assert shared_world.audit().findings == []


def interrupt_once_waiting(world):
    """A real signal, sent when the server is blocked on a lock."""

    def send():
        with psycopg.connect(world.dsn, autocommit=True) as watcher:
            while not watcher.execute("SELECT FROM pg_locks WHERE NOT granted").rowcount:
                watcher.execute("SELECT pg_sleep(0.01)")
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    threading.Thread(target=send, daemon=True).start()


def test_a_sender_that_is_held_up_stores_nothing_later(shared_world, victim, monkeypatch):
    monkeypatch.setattr(connection, "PATIENCE", 0.3)
    shared_world.conn.execute(TABLE.format("s"))
    insert = "INSERT INTO s SELECT i, now(), i FROM generate_series(1, 9) i"
    victim.conn.execute(insert)
    with shared_world.raw.transaction():
        shared_world.raw.execute(f"LOCK {holders(shared_world.raw, 's')[0]} IN SHARE MODE")
        interrupt_once_waiting(shared_world)
        with pytest.raises(KeyboardInterrupt):
            victim.conn.execute(insert)
    assert victim.conn.broken
    victim.recover()
    victim.conn.execute(insert)
    assert stored(shared_world, "s") == 18 and shared_world.audit().findings == []


def test_a_query_that_waits_is_cancelled_and_the_connection_works(shared_world, victim):
    with shared_world.raw.transaction():
        shared_world.raw.execute("LOCK bulla_data.manifest")
        interrupt_once_waiting(shared_world)
        with pytest.raises(KeyboardInterrupt):
            victim.conn.execute("SELECT 1")
    assert victim.conn.execute("SELECT 1").fetchall() == [(1,)]


def test_a_failed_clean_up_does_not_hide_the_interrupt(victim):
    with pytest.raises(KeyboardInterrupt), victim.conn.using():
        try:
            raise KeyboardInterrupt
        finally:
            raise pgbulla.OperationalError("cannot exit pipeline mode while busy")
    try:
        raise KeyboardInterrupt
    except KeyboardInterrupt:
        with pytest.raises(psycopg.errors.DivisionByZero):
            victim.conn.execute("SELECT 1 / 0")
