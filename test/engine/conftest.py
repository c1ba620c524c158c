import pytest

from pgbulla.server.proofs import Prover

FLEET = """
    SELECT d, timestamptz '2024-03-01 00:00Z' + i * interval '6 min', (i * 37 + d * 11) % 100,
           ((i * 7 + d) % 50) / 4.0, 1 + (i + d) % 12
    FROM generate_series(1, 12) d, generate_series(0, 239) i
"""


@pytest.fixture(scope="module")
def fleet(shared_world):
    """12 devices, each with 24 epochs of 10 records. `peer` is a payload that names a device."""
    shared_world.create(
        "CREATE TABLE m (d int, ts timestamptz, v int, f float8, peer int)"
        " WITH (device = 'd', time = 'ts')"
    )
    shared_world.both(f"INSERT INTO m {FLEET}")
    shared_world.raw.execute(
        "CREATE TABLE sites AS SELECT id, 's' || id AS name, id % 3 AS zone"
        " FROM generate_series(1, 12) id"
    )
    return shared_world


@pytest.fixture
def fetched(monkeypatch):
    """The ids of the leaves in each request for epochs."""
    requests, one, many = [], Prover.epochs, Prover.epoch_batches

    def epochs(self, leaves, selection=None):
        requests.append(leaves.tolist())
        return one(self, leaves, selection)

    def epoch_batches(self, batches, selection=None):
        requests.append([id for batch in batches for id in batch.tolist()])
        return many(self, batches, selection)

    monkeypatch.setattr(Prover, "epochs", epochs)
    monkeypatch.setattr(Prover, "epoch_batches", epoch_batches)
    return requests
