"""A server cannot choose among samples, and a sample always says that it is one."""

import pytest

import pgbulla
from pgbulla.read import session
from pgbulla.server.proofs import Prover
from support.sampling import create, fill, sampled


@pytest.fixture(scope="module")
def world(shared_world):
    create(shared_world, "t", "signing = 'dtc'")
    fill(shared_world, "t", "ab", 200, 6)
    return shared_world


def test_a_refused_seed_is_sent_again(world, monkeypatch):
    """The server claims a shard, and has a new manifest entry to show after each refusal."""
    honest, seeds = Prover.sample, []

    def refusing(self, leaves, sample):
        seeds.append(sample.seed)
        if len(seeds) > 3:
            return honest(self, leaves, sample)
        with pgbulla.connect(world.dsn, keys=world.keys, autocommit=True) as owner:
            owner.execute(f"ALTER TABLE t ADD COLUMN later_{len(seeds)} integer")
        return []

    monkeypatch.setattr(session, "has_shards", lambda server: True)
    monkeypatch.setattr(Prover, "sample", refusing)
    query = "SELECT n FROM t TABLESAMPLE BERNOULLI (10)"
    _, sample = sampled(world, query)
    assert seeds == [sample.seed] * 4
    assert sampled(world, query)[1].seed != sample.seed


@pytest.mark.parametrize(
    "query",
    [
        "SELECT count(*) FROM t TABLESAMPLE SYSTEM (10)",
        "SELECT count(*) FROM t TABLESAMPLE BERNOULLI ((SELECT 10))",
        "SELECT count(*) FROM t a TABLESAMPLE BERNOULLI (10) JOIN t b USING (dev, n)",
        "SELECT count(*) FROM plain TABLESAMPLE BERNOULLI (10)",
    ],
)
def test_a_sample_drawn_locally_says_so(world, query):
    world.raw.execute("CREATE TABLE IF NOT EXISTS plain AS SELECT generate_series(1, 100) AS n")
    verdict = world.conn.execute(query).verdict
    assert verdict.sampled and verdict.as_json()["sampled"]
    assert str(verdict).startswith("sample")


def test_a_sample_of_uncommitted_rows_says_so(world):
    with pgbulla.connect(world.dsn, keys=world.keys) as conn:
        conn.execute("INSERT INTO t (dev, ts) VALUES ('a', now())")
        assert conn.execute("SELECT n FROM t TABLESAMPLE BERNOULLI (10)").verdict.sampled
        assert not conn.execute("SELECT n AS tablesample FROM t").verdict.sampled
        conn.rollback()
