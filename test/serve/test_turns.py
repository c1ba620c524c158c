"""Large reads take turns, and none can keep the others waiting for long."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import pytest
from psycopg.errors import QueryCanceled

from pgbulla.keyring.keyring import Keyring
from pgbulla.read.cache import Cache
from pgbulla.serve.turns import Lane, PacedSession, Turn
from pgbulla.server.connection import Server
from pgbulla.verify.window import ALL_TIME
from support.broker import wait_for


def give_up():
    raise QueryCanceled


def must_wait(lanes, records):
    with closing(Turn(lanes, give_up)) as turn:
        try:
            turn.read(records)
        except QueryCanceled:
            return True
    return False


@pytest.fixture
def clock():
    return SimpleNamespace(now=0)


@pytest.fixture
def lanes(clock):
    return [Lane(least, 1, lambda: clock.now) for least in (500, 50)]


def test_a_read_waits_only_for_those_of_its_size(lanes):
    turn = Turn(lanes, give_up)
    turn.read(100)
    assert [must_wait(lanes, size) for size in (5, 50, 500)] == [False, True, False]
    turn.read(400)
    assert [must_wait(lanes, size) for size in (5, 50, 500)] == [False, False, True]
    turn.close()
    assert not must_wait(lanes, 500)


def test_a_turn_lapses_when_idle_or_long(lanes, clock):
    Turn(lanes, give_up).read(500)
    clock.now += 1
    (busy := Turn(lanes, give_up)).read(500)
    for _ in range(19):
        clock.now += 0.5
        busy.read(0)
    assert must_wait(lanes, 500)
    clock.now += 0.5
    busy.read(0)
    assert not must_wait(lanes, 500)


def test_first_come_first_served(lanes):
    waiting, served = set(), []

    def read(number):
        with closing(Turn(lanes, lambda: waiting.add(number))) as turn:
            turn.read(500)
            served.append(number)

    with ThreadPoolExecutor(3) as threads, closing(Turn(lanes, give_up)) as first:
        first.read(500)
        for number in range(3):
            threads.submit(read, number)
            wait_for(lambda number=number: number in waiting, "it to queue")
    assert served == [0, 1, 2]


@pytest.mark.parametrize("cache", [None, Cache(1 << 20)])
def test_a_snapshot_holds_its_turn_until_it_ends(served, lanes, cache):
    world = served.world
    with PacedSession(Server.connect(world.dsn), Keyring(world.keys), lanes) as session:
        with session.snapshot() as snapshot:
            table = snapshot.table("m")
            history = snapshot.history(table, tally=snapshot.tally(table, cache))
            assert not must_wait(lanes, 500)
            assert sum(map(len, history.rows(history.leaves(ALL_TIME), []))) == 960
            assert must_wait(lanes, 500)
        assert not must_wait(lanes, 500)
