"""The cache spares fetching, and never a check of what may have changed."""

import pytest

import pgbulla
from support.tampering import both_kinds, holders, tamper

SCAN = "SELECT d, ts, v, f FROM m ORDER BY d, ts"


@pytest.fixture
def small(world):
    world.create("CREATE TABLE m (d int, ts timestamp, v int, f real) WITH (device='d', time='ts')")
    world.both(
        "INSERT INTO m SELECT d, timestamp '2024-01-01' + i * interval '20 min', i, i"
        " FROM generate_series(1, 2) d, generate_series(0, 11) i"
    )
    world.conn.close()
    world.conn = pgbulla.connect(world.dsn, keys=world.keys, autocommit=True)
    world.same(SCAN)
    return world


def test_a_warm_query_fetches_only_what_is_new(small, fetched):
    small.same("SELECT max(f) FROM m WHERE ts > '2024-01-01 01:10'")
    assert fetched == []
    small.insert("m", [[1, "2024-01-01 00:05", 7, 7]])
    fetched.clear()
    small.same(SCAN)
    assert list(map(len, fetched)) == [1]


def test_an_added_column(small):
    small.same("SELECT sum(v) FROM m", plan="summaries")
    small.both("ALTER TABLE m ADD COLUMN w int")
    small.insert("m", [[1, "2024-01-02", 7, 7, 7]])
    small.same("SELECT * FROM m ORDER BY d, ts")
    small.same("SELECT sum(v), sum(w) FROM m", plan="summaries")


def test_an_exclusion_hides_cached_records(small):
    assert small.bulla("exclude", "m", "1", "--epochs", "0", "--reason", "lost").status == 0
    small.twin.execute("DELETE FROM m WHERE d = 1 AND v < 3")
    assert small.same(SCAN).verdict.tables[0].exclusions


@both_kinds
def test_a_rollback_is_caught_with_everything_cached(small):
    small.raw.execute("DELETE FROM bulla_data.seals_1 WHERE epoch = 3")
    with pytest.raises(pgbulla.RolledBackError):
        small.conn.execute(SCAN)


@both_kinds
def test_a_lie_is_not_kept_and_the_audit_reads_the_server(small):
    records, *_ = holders(small.raw, "m")
    small.raw.execute(f"CREATE TABLE saved AS TABLE {records}")
    tamper(small.raw, "UPDATE m SET payload = payload || '\\x00'")
    small.same(SCAN)
    assert small.audit().findings
    with small.connect(cache=1 << 20) as conn:
        with pytest.raises(pgbulla.AlteredError):
            conn.execute(SCAN)
        small.raw.execute(f"DELETE FROM {records}; INSERT INTO {records} TABLE saved")
        assert conn.execute(SCAN).fetchall() == small.twin.execute(SCAN).fetchall()


@pytest.mark.parametrize("size", [1, 20_000, 100_000])
def test_it_stays_within_its_bound(fleet, size):
    with fleet.connect(cache=size) as conn:
        for device in [*range(1, 13), 3, 12]:
            query = f"SELECT * FROM m WHERE d IN ({device}, 2) ORDER BY d, ts"
            assert conn.execute(query).fetchall() == fleet.twin.execute(query).fetchall()
            assert conn.executor.cache.size <= size
        assert conn.executor.cache.size or size == 1


def test_a_bad_size_is_refused(fleet):
    with pytest.raises(pgbulla.ProgrammingError, match="number of bytes"):
        fleet.connect(cache="1 GB")
