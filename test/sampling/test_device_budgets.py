"""A cap on one device's share of a budget."""

import random
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

import pgbulla
from pgbulla.core.budget import Tally
from support.broker import temporary_broker
from support.gateway import running_gateway
from support.sampling import caught, create, fill, note_levels, sampled

BUDGET, CAP = 200, 60
OPTIONS = f"budget = {BUDGET}, device_budget = {CAP}"


def rounds_of(levels, budget=BUDGET, cap=CAP):
    """By the manual's words, from each device's list of levels."""

    def kept(device, round):
        return sum(level >= round for level in levels[device])

    shared = next(j for j in range(18) if sum(min(kept(d, j), cap) for d in levels) <= budget)
    return {d: next(j for j in range(shared, 18) if kept(d, j) <= cap) for d in levels}


def assert_kept(world, name="t"):
    """The table has just what the rounds keep. Returns them."""
    note_levels(world, name)
    truth = world.raw.execute("SELECT name, number, level FROM truth").fetchall()
    rounds = rounds_of(
        {d: [level for e, _, level in truth if e == d] for d in {r[0] for r in truth}}
    )
    expected = {(device, seq) for device, seq, level in truth if level >= rounds[device]}
    assert set(world.raw.execute(f"SELECT device, seq FROM {name}")) == expected
    assert world.audit().findings == []
    return rounds


@pytest.fixture
def table(shared_world):
    """Two quiet devices and a flood, all in one period."""
    create(shared_world, "t", OPTIONS)
    fill(shared_world, "t", "a", 50, 1)
    fill(shared_world, "t", "bz", 40, 1)
    fill(shared_world, "t", "z", 3000, 1, 40, "1 min")
    yield shared_world
    shared_world.both("DROP TABLE t")


def test_rounds_follow_the_manual_and_never_fall():
    rng = random.Random(1)
    for _ in range(40):
        budget = rng.randint(1, 60)
        cap = rng.randint(1, budget)
        tally, levels, before = Tally(budget, cap), {}, {}
        for device in rng.choices(range(5), k=12):
            new = [16 - rng.getrandbits(16).bit_length() for _ in range(rng.choice([1, 5, 70]))]
            levels.setdefault(device, []).extend(new)
            tally.add(device, np.bincount(new, minlength=17))
            now = {each: tally.round(each) for each in levels}
            assert now == rounds_of(levels, budget, cap)
            assert all(now[each] >= round for each, round in before.items())
            assert sum(level >= now[d] for d in levels for level in levels[d]) <= budget
            before = now


def test_a_flood_thins_only_its_own_device(table):
    rounds = assert_kept(table)
    assert rounds["a"] == rounds["b"] == 0 < rounds["z"]
    quiet = table.same("SELECT * FROM t WHERE dev IN ('a', 'b') ORDER BY 1, 2")
    assert not quiet.verdict.sampled
    table.same("SELECT dev, count(*), sum(v) FROM t GROUP BY 1 ORDER BY 1", plan="summaries")
    # One rate for all, or the quiet devices would outweigh the flood.
    assert sampled(table, "SELECT * FROM t")[1].rate == 2 ** -rounds["z"]
    assert f"at most {CAP} from one device" in table.bulla("status").out

    fill(table, "t", "cdef", 55, 1)
    assert assert_kept(table)["a"] > 0


def test_thinning_a_quiet_device_with_the_flood_is_caught(table):
    table.raw.execute("DELETE FROM t WHERE bulla.record_level('t', device, seq) = 0")
    caught(table, pgbulla.MissingError, "SELECT * FROM t WHERE dev = 'a'")
    assert {finding.device for finding in table.audit().findings} == {"a", "b"}


def test_a_device_keeps_its_round_when_its_flood_is_excluded(table):
    def lose(epoch):
        ran = table.bulla("exclude", "t", "z", "--epochs", epoch, "--reason", "flood")
        assert ran.status == 0, ran.err

    def rate():
        assert table.audit().findings == []
        assert not table.conn.execute("SELECT * FROM t WHERE dev = 'a'").verdict.sampled
        sample = table.conn.execute("SELECT * FROM t WHERE dev = 'z'").verdict.tables[0].sample
        return sample.rate if sample else 1

    flooded = rate()
    lose("1")
    assert rate() == flooded < 1
    fill(table, "t", "z", 10, 1, 4000, "55 min")
    assert rate() == flooded
    lose("0")
    assert rate() == flooded
    lose("2")
    fill(table, "t", "z", 10, 1, 5000, "56 min")
    assert rate() == 1


def test_boards_through_a_gateway(shared_world, tmp_path):
    world, start = shared_world, datetime(2025, 1, 1, tzinfo=UTC)
    create(world, "boards", f"signing = 'gsc', {OPTIONS}")
    with ExitStack() as stack:
        broker = stack.enter_context(temporary_broker())
        stack.enter_context(running_gateway(world.dsn, "--mqtt", broker.url, "--budget-grace", 1))
        for name, count in (("a", 50), ("z", 900), ("b", 40)):
            assert world.bulla("device", "add", "boards", name, "-o", tmp_path / name).status == 0
            journal = tmp_path / f"{name}.journal"
            with pgbulla.Device(tmp_path / name, journal, mqtt=broker.url) as device:
                for n in range(count):
                    device.append({"ts": start + timedelta(seconds=n), "n": n})
                device.flush(90)
    rounds = assert_kept(world, "boards")
    assert rounds["a"] == rounds["b"] == 0 < rounds["z"]


@pytest.mark.parametrize(
    "options",
    ["device_budget = 5", "budget = 5, device_budget = 6", "budget = 5, device_budget = 0"],
)
def test_a_cap_lies_within_a_budget(shared_world, options):
    with pytest.raises(pgbulla.ProgrammingError, match="device_budget must be"):
        create(shared_world, "bad", options)
