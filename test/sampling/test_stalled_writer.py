"""A writer of a table with a budget checks every device's head, but locks only its own."""

import pytest

from pgbulla import RolledBackError
from pgbulla.owner.write import Appender
from pgbulla.server.proofs import Prover


@pytest.fixture
def budgeted(world):
    world.conn.execute(
        "CREATE TABLE t (d text, ts timestamptz, v int)"
        " WITH (device = 'd', time = 'ts', budget = 100)"
    )
    world.conn.execute("INSERT INTO t VALUES ('a', '2024-01-01', 1)")
    return world


def stall(monkeypatch, method, meanwhile):
    original = getattr(Prover, method)

    def stalled(*args):
        monkeypatch.setattr(Prover, method, original)
        meanwhile()
        return original(*args)

    monkeypatch.setattr(Prover, method, stalled)


def test_another_writer_enrols_and_writes_meanwhile(budgeted, monkeypatch):
    budgeted.conn.execute("INSERT INTO t VALUES ('b', '2024-01-01', 2)")
    with budgeted.connect(autocommit=True) as other:
        both = "INSERT INTO t VALUES ('b', '2024-01-02', 4), ('c', '2024-01-02', 8)"
        stall(monkeypatch, "heads", lambda: other.execute(both))
        budgeted.conn.execute("INSERT INTO t VALUES ('a', '2024-01-02', 16)")
    assert budgeted.conn.execute("SELECT sum(v) FROM t").fetchone() == (31,)


def test_a_real_rollback_is_still_reported(budgeted):
    budgeted.conn.execute("INSERT INTO t VALUES ('b', '2024-01-01', 2)")
    [(seals,)] = budgeted.raw.execute("SELECT seals FROM bulla.find_table('t')")
    budgeted.raw.execute(f"DELETE FROM {seals} WHERE device = 1")
    with pytest.raises(RolledBackError):
        budgeted.conn.execute("INSERT INTO t VALUES ('a', '2024-01-02', 4)")


def test_another_writer_thins_what_a_load_is_comparing(budgeted, monkeypatch, tmp_path):
    rows = "SELECT '{}', date '2024-01-01' + i * interval '1 s', i FROM generate_series(1, {}) i"
    budgeted.conn.execute(f"INSERT INTO t {rows.format('a', 50)}")
    (file := tmp_path / "again.csv").write_text("d,ts,v\na,2024-01-01 00:00:07Z,7\n")
    existing = Appender.existing

    def stalled(*args):
        budgeted.conn.execute(f"INSERT INTO t {rows.format('b', 500)}")
        return existing(*args)

    monkeypatch.setattr(Appender, "existing", stalled)
    ran = budgeted.bulla("load", "t", file)
    assert ran.status == 1 and "the budget" in ran.err, ran.err
