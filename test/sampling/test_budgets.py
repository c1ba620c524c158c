"""Budgets, as loads and inserts keep them and as the driver checks them."""

import pytest

import pgbulla
from pgbulla.dbapi.connection import Connection
from pgbulla.query.executor import Demands, Executor
from pgbulla.server.proofs import Prover
from support.sampling import START, caught, create, fill, note_levels, sampled

BUDGET = 100
LEVEL = "(SELECT level FROM public.truth WHERE (name, number) = (device, seq))"


@pytest.fixture(params=["dtc", "gsc"])
def table(request, shared_world):
    """A quiet hour, then one with a burst from three devices, in two transactions."""
    world = shared_world
    create(world, "t", f"signing = '{request.param}', budget = {BUDGET}")
    fill(world, "t", "abc", 20, 60)
    fill(world, "t", "a", 300, 10, 20, "1 hour")
    fill(world, "t", "bc", 1500, 2, 20, "1 hour")
    note_levels(world, "t")
    yield world
    world.both("DROP TABLE t")


def final_round(world):
    """By the paper's rule."""
    levels = world.raw.execute("SELECT level FROM truth WHERE number >= 20").fetchall()
    return next(j for j in range(18) if sum(level >= j for (level,) in levels) <= BUDGET)


def test_a_burst_is_thinned_and_whole_epochs_stay_exact(table):
    round = final_round(table)
    quiet, busy = table.raw.execute(
        "SELECT count(*) FILTER (WHERE seq < 20), count(*) FILTER (WHERE seq >= 20) FROM t"
    ).fetchone()
    assert quiet == 60 and 0 < busy <= BUDGET
    report = table.audit()
    assert (report.findings, report.records) == ([], quiet + busy)
    table.same(
        "SELECT dev, date_trunc('hour', ts), count(*), sum(v), avg(v), min(v), max(v) FROM t"
        " GROUP BY 1, 2 ORDER BY 1, 2",
        plan="summaries",
    )
    table.same(f"SELECT * FROM t WHERE ts < {START} + '1 hour' ORDER BY 1, 2", plan="verified scan")

    rows, sample = sampled(table, "SELECT dev, n FROM t")
    kept = table.raw.execute(f"SELECT device, seq FROM t WHERE {LEVEL} >= {round}")
    assert sorted(rows) == sorted(kept)
    assert sample == (2**-round, 3360, len(rows), None)
    # One device alone is under the whole fleet's round.
    assert sampled(table, "SELECT * FROM t WHERE dev = 'a'")[1].rate == 2**-round
    [(count,)], _ = sampled(table, f"SELECT count(*) FROM t WHERE ts >= {START} + '80 min'")
    assert count == sum(n - 20 >= (120 if dev == "a" else 600) for dev, n in rows)

    fewer, sample = sampled(table, f"SELECT dev, n FROM t TABLESAMPLE BERNOULLI ({50 / 2**round})")
    assert sample.rate == 2 ** -(round + 1) and set() < set(fewer) < set(rows)
    assert sampled(table, "SELECT * FROM t TABLESAMPLE BERNOULLI (90)")[1].rate == 2**-round
    for query in (
        "SELECT * FROM t ORDER BY ts DESC LIMIT 1",
        "SELECT * FROM t TABLESAMPLE SYSTEM (5)",
    ):
        with pytest.raises(pgbulla.NotSupportedError, match="has a budget"):
            table.conn.execute(query)


@pytest.mark.parametrize(
    "lie",
    [
        # Kept too little, and says that the round is higher.
        "DELETE FROM t WHERE seq >= 20 AND {level} = {round};"
        " UPDATE bulla_data.levels SET round = round + 1 WHERE round > 0",
        # Chose what to keep.
        "DELETE FROM t WHERE (device, seq) = (SELECT device, seq FROM t ORDER BY seq DESC LIMIT 1)",
        "UPDATE t SET seq = seq - 1 WHERE seq > 20",
        # Swapped the digests of two dropped levels.
        "UPDATE bulla_data.levels SET digests = substr(digests, 33, 32) || substr(digests, 1, 32)"
        " || substr(digests, 65)",
    ],
)
def test_a_dishonest_coordinator_is_caught(table, lie):
    table.raw.execute(lie.format(level=LEVEL, round=final_round(table)))
    caught(table, pgbulla.VerificationError, "SELECT * FROM t")
    assert table.audit().findings


def test_thinning_a_period_within_its_budget_is_caught(table):
    table.raw.execute(f"DELETE FROM t WHERE seq < 20 AND {LEVEL} = 0")
    caught(table, pgbulla.MissingError, f"SELECT * FROM t WHERE ts < {START} + '1 hour'")
    assert table.audit().findings


def test_the_audit_finds_records_past_the_budget(table):
    table.raw.execute(
        "INSERT INTO t SELECT 'b', min(seq), now(), '' FROM"
        f" (SELECT 'b' AS device, generate_series(20, 99) AS seq) s WHERE {LEVEL} = 0"
    )
    [finding] = table.audit().findings
    assert finding.device == "b" and "the budget drops" in str(finding)


def test_a_load_keeps_the_budget_and_never_counts_rows_twice(shared_world, tmp_path):
    world, file = shared_world, tmp_path / "burst.csv"
    create(world, "loaded", f"budget = {BUDGET}")
    lines = [
        f"{dev},2024-01-01 00:{i // 1200:02}:{i // 20 % 60:02}.{i % 20:02},{i},1.5,x"
        for dev in "ab"
        for i in range(70_000)
    ]
    file.write_text("\n".join(["dev,ts,n,v,note", *lines]))
    assert world.bulla("load", "loaded", file).status == 0
    assert 0 < world.raw.execute("SELECT count(*) FROM loaded").fetchone()[0] <= BUDGET
    again = world.bulla("load", "loaded", file)
    assert again.status == 1 and "the budget" in again.err
    totals = world.conn.execute("SELECT count(*), sum(v) FROM loaded").fetchone()
    assert totals == (140_000, 210_000)
    assert world.audit().findings == []
    world.both("DROP TABLE loaded")


BUSY = f"{START} + '1 hour'"
QUERIES = (
    "SELECT count(*), min(ts), max(ts), stddev(v), count(note) FROM t",
    f"SELECT dev, sum(v) FROM t WHERE ts >= {START} + '7 min' GROUP BY 1 ORDER BY 1",
    f"SELECT dev, sum(v) FROM t WHERE ts < {START} + '90 min' GROUP BY 1 ORDER BY 1",
    f"SELECT count(*) FROM t WHERE dev = 'b' AND ts > {BUSY}",
    f"SELECT date_bin('90 min', ts, {START}), count(*) FROM t GROUP BY 1 ORDER BY 1",
    "SELECT date_trunc('minute', ts), count(*) FROM t GROUP BY 1 ORDER BY 1",
    "SELECT count(*) FILTER (WHERE v > 50), max(note) FROM t",
    "SELECT dev, n FROM t WHERE v > 50 ORDER BY ts DESC, dev LIMIT 1",
    "SELECT count(*) FROM t WHERE v > (SELECT avg(v) FROM t)",
    f"SELECT count(*) FROM t x JOIN t y USING (n) WHERE x.ts < {BUSY} AND y.ts < {BUSY}",
    "SELECT EXISTS (SELECT FROM t WHERE n = 777)",
    "WITH RECURSIVE r(i) AS (SELECT 0 UNION SELECT (SELECT min(n) FROM t) FROM r) TABLE r",
    "SELECT count(*), sum(t.v) FROM t JOIN indexed i USING (n) WHERE i.note = 'x'",
)


def test_an_answer_is_exact_or_says_that_it_is_a_sample(table, tmp_path):
    create(table, "indexed", "equality = 'note, n'")
    fill(table, "indexed", "a", 400, 60)
    kept = (
        "WITH t AS (SELECT x.* FROM twin.t x JOIN public.t k ON (device, seq) = (dev, n)"
        f" WHERE {LEVEL} >= {final_round(table)})"
    )
    samples = []
    for query in QUERIES:
        cursor = table.conn.execute(query, verify="authentic")
        samples.append(cursor.verdict.sampled)
        assert samples[-1] == str(cursor.verdict).startswith("sample")
        truth = f"{kept} SELECT * FROM ({query}) q" if samples[-1] else query
        assert cursor.fetchall() == table.twin.execute(truth).fetchall(), query
    assert [at for at, sample in enumerate(samples) if not sample] == [0, 1, 9, 11]

    for query, sample in zip(QUERIES[1:4], samples[1:], strict=False):
        saved = table.bulla("sql", query, "--proof", tmp_path / "proof")
        again = table.bulla("verify", tmp_path / "proof")
        assert (again.out, "verdict: sample" in again.err) == (saved.out, sample)
    assert "verdict: sample" in table.bulla("sql", "INSERT INTO indexed TABLE t").err
    assert "cannot be followed" in table.bulla("sql", "--follow", "SELECT * FROM t").err
    table.both("DROP TABLE indexed")


def test_seals_withheld_to_lower_the_round_are_stale(table, monkeypatch):
    """The query is of one device, and the server hides the seals of another."""
    query = f"SELECT n FROM t WHERE dev = 'a' AND ts < {BUSY}"
    assert table.conn.execute(query, max_staleness="1 hour").rowcount == 20
    honest = Prover.heads
    monkeypatch.setattr(Prover, "heads", lambda self, names: honest(self, names) | {1: None})
    with table.session() as session:
        session.pinned = False
        with Connection(Executor(session), Demands(max_staleness="1 hour")) as conn:
            with pytest.raises(pgbulla.StaleError) as raised:
                conn.execute(query)
            assert raised.value.device == "b"
            # Summaries rest on no round.
            assert conn.execute("SELECT count(*) FROM t WHERE dev = 'a'").fetchone() == (320,)


def test_the_round_and_the_answer_rest_on_the_same_seals(table, monkeypatch):
    """The server shows a device's newest seal only when asked for that device alone."""
    honest = Prover.heads
    [(older,)] = table.raw.execute(
        "SELECT substr(bundle, 1, 320) FROM bulla.prove_bundles('t', 0, 0, 0)"
    )
    monkeypatch.setattr(
        Prover, "heads", lambda self, names: honest(self, names) | ({} if names else {0: older})
    )
    with table.session() as session:
        session.pinned = False
        with Connection(Executor(session), Demands()) as conn:
            cursor = conn.execute("SELECT n FROM t WHERE dev = 'a'")
            assert cursor.verdict.tables[0].devices["a"].records == len(cursor.fetchall()) == 20
