"""Star chaining, and TABLESAMPLE on both kinds of table."""

import json
from collections import Counter

import psycopg
import pytest

import pgbulla
from pgbulla.server.proofs import Prover
from support.sampling import START, caught, create, fill, sampled

ROWS = 3 * 1800


@pytest.fixture(scope="module")
def world(shared_world):
    for signing in ("dtc", "gsc"):
        create(shared_world, signing, f"signing = '{signing}', key = 'note'")
        fill(shared_world, signing, "abc", 1800, 6)
    return shared_world


@pytest.fixture
def tampered(world):
    """Runs statements on the server, and puts the records back afterwards."""
    for name in ("dtc", "gsc"):
        world.raw.execute(f"CREATE TEMP TABLE saved_{name} AS TABLE {name}")
    yield world.raw.execute
    for name in ("dtc", "gsc"):
        world.raw.execute(
            f"DELETE FROM {name}; INSERT INTO {name} TABLE saved_{name}; DROP TABLE saved_{name}"
        )


def test_every_complete_plan_works_under_gsc(world):
    world.same("SELECT * FROM gsc ORDER BY dev, n", plan="verified scan")
    world.same(
        f"SELECT dev, count(*), avg(v) FROM gsc WHERE ts > {START} + '7 min' GROUP BY 1 ORDER BY 1",
        plan="summaries",
    )
    latest = "SELECT DISTINCT ON (dev) * FROM gsc ORDER BY dev, ts DESC"
    world.same(latest, plan="freshness proof")
    assert world.audit().findings == []


@pytest.mark.parametrize(
    ("percent", "rate", "levels"),
    [(62.5, 0.625, {0, 2}), (100, 1, set(range(17))), (0, 0, set()), (1, 655 / 65536, None)],
)
def test_gsc_sample_is_the_blocks_of_the_binary_expansion(world, percent, rate, levels):
    levels = {6, 8, 12, 13, 14, 15} if levels is None else levels
    rows, sample = sampled(world, "SELECT dev, n FROM gsc TABLESAMPLE BERNOULLI (%s)", [percent])
    expected = world.raw.execute(
        "SELECT r.device, seq FROM gsc r JOIN bulla_data.seals_2 s"
        " ON (s.device, epoch) = (ascii(r.device) - 97, seq / 600)"
        " WHERE bulla.seal_level(seal, seq) = ANY (%s::integer[])",
        [list(levels)],
    )
    assert sorted(rows) == sorted(expected)
    assert sample == (rate, ROWS, len(rows), None)


def test_dtc_sample_follows_its_seed(world):
    query = "SELECT * FROM dtc TABLESAMPLE BERNOULLI (12.5) {} ORDER BY dev, n"
    rows, sample = sampled(world, query.format("REPEATABLE (7)"))
    assert sample == (0.125, ROWS, ROWS / 8, 7)
    assert len(set(rows)) == ROWS / 8 and set(rows) < set(world.twin.execute("TABLE dtc"))
    assert sampled(world, query.format("REPEATABLE (3 + 4)"))[0] == rows
    assert sampled(world, query.format("REPEATABLE (7.5)"))[0] != rows
    fresh, sample = sampled(world, query.format(""))
    assert sampled(world, query.format(""))[0] != fresh
    assert sampled(world, query.format(f"REPEATABLE ({sample.seed})"))[0] == fresh


@pytest.mark.parametrize("name", ["dtc", "gsc"])
def test_filters_and_aggregates_apply_to_the_sample(world, name):
    source = f"FROM {name} s TABLESAMPLE BERNOULLI (25) REPEATABLE (1)"
    rows, _ = sampled(world, f"SELECT dev, n {source}")
    where = f"WHERE dev = 'b' AND ts >= {START} + '90 min'"
    [found], sample = sampled(world, f"SELECT count(*), sum(n) {source} {where}")
    expected = [n for dev, n in rows if dev == "b" and n >= 900]
    assert found == (len(expected), sum(expected))
    assert sample.population == 1200
    [newest], _ = sampled(world, f"SELECT n {source} ORDER BY ts DESC LIMIT 1")
    assert newest == (max(n for _, n in rows),)


@pytest.mark.parametrize("name", ["dtc", "gsc"])
def test_samples_spread_evenly(world, name):
    rows, sample = sampled(world, f"SELECT n FROM {name} TABLESAMPLE BERNOULLI (25) REPEATABLE (2)")
    cells, mean = Counter(n // 60 for (n,) in rows), 180 * sample.rate
    # Salts are random. With 30 degrees of freedom, 83 is passed less than once in a million.
    assert sum((cells[at] - mean) ** 2 / (mean * (1 - sample.rate)) for at in range(30)) < 83


def test_other_samples_are_drawn_after_a_scan(world):
    for query in (
        "SELECT count(*) FROM gsc TABLESAMPLE SYSTEM (100)",
        "SELECT count(*) FROM gsc TABLESAMPLE BERNOULLI ((SELECT 100))",
        "SELECT count(*) FROM (SELECT FROM gsc TABLESAMPLE BERNOULLI (0) UNION ALL"
        " SELECT FROM gsc) t",
    ):
        world.same(query, plan="verified scan")


@pytest.mark.parametrize("name", ["dtc", "gsc"])
@pytest.mark.parametrize(
    ("error", "lie"),
    [
        (pgbulla.MissingError, "DELETE FROM {t} WHERE {drawn}"),
        (pgbulla.AlteredError, "INSERT INTO {t} SELECT * FROM {t} WHERE {drawn}"),
        (pgbulla.AlteredError, "UPDATE {t} SET time = time + '1 s' WHERE {drawn}"),
        (
            pgbulla.AlteredError,
            "UPDATE {t} SET payload = (SELECT payload FROM {t} WHERE device = 'b' AND seq = 0)"
            " WHERE {drawn}",
        ),
    ],
)
def test_a_changed_record_is_caught(world, tampered, name, error, lie):
    query = f"SELECT n FROM {name} TABLESAMPLE BERNOULLI (10) REPEATABLE (1) WHERE dev = 'a'"
    (seq,) = sampled(world, query)[0][5]
    tampered(lie.format(t=name, drawn=f"device = 'a' AND seq = {seq}"))
    caught(world, error, query)
    caught(world, error, f"SELECT * FROM {name}")


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("gsc", {"percent": 12.5}),  # another block
        ("gsc", {"percent": 37.5}),  # one block more
        ("gsc", {"percent": 0}),
        ("dtc", {"percent": 24}),
        ("dtc", {"percent": 26}),
        ("dtc", {"seed": 2}),
        ("dtc", {"round": 1}),
    ],
)
def test_a_true_proof_of_another_sample_is_caught(world, monkeypatch, name, change):
    honest = Prover.sample
    monkeypatch.setattr(
        Prover, "sample", lambda self, ids, sample: honest(self, ids, sample._replace(**change))
    )
    query = f"SELECT * FROM {name} TABLESAMPLE BERNOULLI (25) REPEATABLE (1)"
    caught(world, pgbulla.VerificationError, query)


@pytest.mark.parametrize("name", ["dtc", "gsc"])
def test_sql_functions_prove_the_same_sample(world, name):
    keys = "JOIN bulla_data.roster r ON r.name = {} AND r.table_id = (bulla.find_table(%(t)s)).id"
    rows, _ = sampled(world, f"SELECT dev, n FROM {name} TABLESAMPLE BERNOULLI (5) REPEATABLE (9)")
    found = world.raw.execute(
        "SELECT s.device, u.seq, bulla.check_sample(public_key, seal, pack, proof, 5, 9),"
        " bulla.check_sample(public_key, seal, pack, proof, 50, 9)"
        f" FROM bulla.sample(%(t)s, 5, 9) s {keys.format('s.device')}, bulla.unpack(pack) u",
        {"t": name},
    )
    assert sorted(found) == sorted((*row, True, False) for row in rows)
    block = world.raw.execute(
        "SELECT bulla.check_sample(public_key, seal, pack, proof, percent, 0, round),"
        " wanted IN (SELECT seq FROM bulla.unpack(pack)) FROM generate_series(700, 720) wanted"
        " CROSS JOIN bulla.prove_block(%(t)s, 'b', wanted) " + keys.format("'b'"),
        {"t": name},
    )
    assert block.fetchall() == [(True, True)] * 21


def test_the_command_reports_and_saves_a_sample(world, tmp_path):
    query = "SELECT count(*) FROM dtc TABLESAMPLE BERNOULLI (10)"
    proof, verdict = tmp_path / "proof", tmp_path / "verdict"
    ran = world.bulla("sql", query, "--proof", proof, "--verdict-json", verdict)
    assert ran.status == 0 and "of 5,400 records at a rate of 10%" in ran.err
    assert json.loads(verdict.read_text())["tables"][0]["sample"]["population"] == ROWS
    assert world.bulla("verify", proof).out == ran.out
    assert "Verified sample on dtc" in world.bulla("sql", f"EXPLAIN {query}").out


def test_bad_requests_are_refused(world):
    with pytest.raises(psycopg.errors.InvalidTablesampleArgument):
        world.conn.execute("SELECT * FROM gsc TABLESAMPLE BERNOULLI (101)")
    for options, message in [
        ("signing = 'rsa'", "signing must be"),
        ("budget = 0", "budget must be"),
        ("signing = 'gsc', equality = 'note'", "terms need"),
        ("budget = 10, summable = 'v'", "terms need"),
    ]:
        with pytest.raises(pgbulla.Error, match=message):
            create(world, "bad", options)
