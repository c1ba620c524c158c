"""A gateway decides where a board's records fall, and must gain nothing by it."""

import json
from uuid import UUID

import numpy as np
import pytest

from pgbulla.core import sample
from pgbulla.core.parts import Seal
from support.gateway import Sensor
from support.sampling import START, create, fill, sampled, unsalted

READINGS = np.array([1000 * (n % 8 == 0) for n in range(128)])
ROUND = 3


def mean_kept(levels):
    return READINGS[levels >= ROUND].sum() * 2**ROUND / len(READINGS)


def steered_mean(move, salted):
    """Before each burst, the gateway moves the board to the position that it expects to keep least.

    It knows every frame so far. Acknowledgements let an idle board seal more empty epochs, and a
    full journal shifts the seq at which the burst starts.
    """
    board = Sensor(UUID(int=1), 0, signing=sample.GSC | sample.BUDGET)
    board.writer.incarnation, board.writer.unsalted = bytes(16), not salted
    means, salt = [], None
    for _ in range(40):
        epoch, seq = board.writer.open.epoch, len(board.rows)
        places = [(epoch + n, seq) if move == "epoch" else (epoch + 1, seq + n) for n in range(24)]
        expected = [mean_kept(sample.Position(0, *at, 128, salt).levels()) for at in places]
        best = int(np.argmin(expected))
        for rows in [0] * best if move == "epoch" else [best]:
            board.epoch(rows)
        *records, body = [frame[22:-4] for frame in board.epoch(128) if frame[1] != 2]
        seal = Seal.read(body)
        salt = seal.salt
        assert not (salt and salt in b"".join(records))
        run = sample.Position(0, seal.epochs - 1, seal.first_seq, 128, salt)
        means.append(mean_kept(run.levels()))
    return np.mean(means)


@pytest.mark.parametrize("move", ["epoch", "seq"])
def test_only_unsalted_levels_can_be_steered(move):
    assert READINGS.mean() == 125
    assert steered_mean(move, salted=False) < 20
    # The standard error is 13.
    assert 90 < steered_mean(move, salted=True) < 160


@pytest.mark.parametrize("options", ["signing = 'gsc'", "budget = 60"])
def test_the_verdict_counts_records_with_unsalted_levels(shared_world, tmp_path, options):
    world = shared_world
    create(world, "t", options)
    with unsalted():
        fill(world, "t", "a", 200, 10)
    fill(world, "t", "ab", 100, 10, 200, "40 min")
    query = "SELECT n FROM t TABLESAMPLE BERNOULLI (6.25) WHERE "
    for where, count in (("true", 200), ("dev = 'b'", 0), (f"ts >= {START} + '35 min'", 0)):
        verdict = world.conn.execute(query + where).verdict
        assert verdict.tables[0].steerable == count
        assert ("a gateway could have steered" in str(verdict)) == bool(count)
    world.bulla("sql", query + "true", "--verdict-json", tmp_path / "verdict")
    assert json.loads((tmp_path / "verdict").read_text())["tables"][0]["steerable"] == 200
    rows, _ = sampled(world, "SELECT * FROM t TABLESAMPLE BERNOULLI (50)")
    assert set() < set(rows) < set(world.twin.execute("TABLE t"))
    assert world.audit().findings == []
    world.both("DROP TABLE t")
