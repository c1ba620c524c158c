"""A large batch goes to the database on two connections at once."""

from contextlib import closing
from threading import Event
from types import SimpleNamespace

import psycopg
import pytest
from path.network import create_boards

from pgbulla.gateway.batch import Batcher
from pgbulla.gateway.lanes import Lanes
from pgbulla.gateway.placing import Placer
from support.gateway import stored

DEVICES = 40


@pytest.fixture
def site(world):
    with closing(Lanes(world.dsn, 1 << 25, 0)) as lanes:

        def commit(boards, batches):
            return lanes.commit(boards[0].address[:16], batches, [])

        yield SimpleNamespace(world=world, db=world.raw, lanes=lanes, commit=commit)


def epochs(boards):
    return {board.address: board.epoch(3) for board in boards}


def test_one_lane_is_acknowledged_though_the_other_fails(site):
    boards = create_boards(site.world, "air", DEVICES)
    batches = epochs(boards)
    site.db.execute(
        "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity"
        " WHERE application_name = 'bulla gateway' AND datname = current_database() AND pid <> %s",
        [site.lanes.first.connection.info.backend_pid],
    )
    outcomes = site.commit(boards, batches)
    assert next(outcomes).epochs == DEVICES // 2
    with pytest.raises(psycopg.OperationalError):
        next(outcomes)
    assert site.lanes.broken
    site.lanes.reconnect()
    assert sorted(outcome.epochs for outcome in site.commit(boards, batches)) == [0, DEVICES // 2]
    assert stored(site.db) == sorted(row for board in boards for row in board.rows)
    assert site.world.audit().findings == []


def test_a_failure_to_place_tokens_costs_no_acknowledgement(site, monkeypatch):
    def fail(*_):
        raise psycopg.errors.LockNotAvailable

    monkeypatch.setattr(Placer, "advance", fail)
    batches = epochs(create_boards(site.world, "air", DEVICES))
    heard = [(None, frame) for frames in batches.values() for frame in frames]
    replies = Batcher(site.lanes, Event()).process([("link", heard)])
    assert {frame[2:22] for frame in replies["link"]} == batches.keys()


@pytest.mark.extension
def test_a_budget_takes_one_transaction(site):
    boards = create_boards(site.world, "air", DEVICES, budget=1000)
    assert [outcome.epochs for outcome in site.commit(boards, epochs(boards))] == [DEVICES]


def test_gateways_wait_for_each_other_only_over_a_lane(site):
    create_boards(site.world, "air", 2)
    state = "SELECT FROM bulla.pending_state('air', %s::integer[], %s)"
    other = site.lanes.first.connection
    other.execute("SET lock_timeout = 50")
    with site.db.transaction():
        site.db.execute(state, [[0], False])
        assert other.execute(state, [[1], False]).rowcount == 1
        for devices, everyone in (([1, 0], False), ([1], True)):
            with pytest.raises(psycopg.errors.LockNotAvailable):
                other.execute(state, [devices, everyone])
