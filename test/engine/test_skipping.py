"""The option `skipping`: the twin's answers from fewer epochs, and no lie that hides a record."""

import copy
import json
import random
from base64 import b64decode, b64encode
from contextlib import closing

import pytest

import pgbulla
from pgbulla.server.proofs import Prover
from support import with_extension
from support.latency import relayed
from support.manual import AIR, following
from support.tampering import both_kinds, tamper

SKIPPING = "skipping scan"
# Six devices with 70 epochs of 4 records. Some records are late, `pm` has three spikes, and each
# column has stretches and single records of NULL. `wide` differs only in its last digits.
ROWS = """
    SELECT 's' || d,
           timestamptz '2024-03-01Z' + (i - 50 * (i % 97 = 60)::int) * interval '15 min',
           d * 1000 + i,
           CASE WHEN (d, i) IN ((1, 17), (4, 150), (4, 277)) THEN 990 + d + i / 100.0
                WHEN i / 8 <> 3 * d AND i % 41 <> d THEN (i * d * 7919 % 4000) / 10.0 END,
           CASE WHEN i / 12 <> d THEN abs(i - 40 * d) / 6 - 10 END,
           CASE i % 90 WHEN 7 THEN 9223372036854775807 WHEN 8 THEN -9223372036854775808
                WHEN 9 THEN NULL ELSE (i - 140) * 256 * d END,
           CASE WHEN i % 130 <> 5 THEN (d % 3 - 1) * 1e30 + (i - 100) * d / 100.0 END,
           i * 31 % 17, (i / 30 + d) % 9, i / 7.0
    FROM generate_series(1, 6) d, generate_series(0, 279) i
"""
CONSTANTS = {
    "pm": ["990", "991.2", "991.15", "0", "399.9", "200", "1e9", "395::float8", "'NaN'::numeric"],
    "temp": ["-10", "-9", "0", "29", "30", "2.5", "40000", "-9.5::real", "NULL::int"],
    "big": ["9223372036854775807", "-9223372036854775808", "0", "256", "-35840", "1e19"],
    "wide": ["1e30", "-1e30", "0", "-0.03", "1000000000000000000000000000007.16", "10.74"],
    "other": ["0", "16"],
    "k": ["0", "3", "8"],
    "d": ["'s1'", "'s4'", "'nobody'"],
    "ts": ["'2024-03-01 10:07Z'", "'2024-03-02 13:30Z'", "'2024-03-03 20:00Z'"],
}


@pytest.fixture(scope="module")
def air(shared_world):
    shared_world.create(
        "CREATE TABLE air (d text, ts timestamptz, id int, pm numeric(6,1), temp smallint,"
        " big bigint, wide numeric(38,2), other int, k int, f float8)"
        " WITH (device = 'd', time = 'ts', key = 'k', skipping = 'pm, temp, big, wide')"
    )
    shared_world.both(f"INSERT INTO air {ROWS}")
    return shared_world


def small(world, options=", skipping = 'v'", days=32):
    """One record, and one epoch, for each day. `v` is the day's number, but 999 on the tenth."""
    world.create(
        "CREATE TABLE t (d text, ts timestamptz, v int, note text)"
        f" WITH (device = 'd', time = 'ts', epoch = '1 day'{options})"
    )
    add(world, 0, days)


def add(world, first, end, more=""):
    world.both(
        "INSERT INTO t SELECT 'a', timestamptz '2024-01-01Z' + i * interval '1 day',"
        f" CASE i WHEN 9 THEN 999 ELSE i END, ''{more} FROM generate_series({first}, {end - 1}) i"
    )


def read(world, query, plan=SKIPPING, params=None):
    return world.same(query, params, plan=plan).verdict.tables[0].records_read


def explained(world, query):
    return "\n".join(line for (line,) in world.conn.execute(f"EXPLAIN {query}"))


def condition(chance, depth):
    if depth and chance.random() < 0.5:
        parts = [condition(chance, depth - 1) for _ in range(2)]
        return f"{chance.choice(['', '', 'NOT '])}({chance.choice([' AND ', ' OR ']).join(parts)})"
    column = chance.choice([*CONSTANTS, "pm", "pm", "temp", "temp", "big", "wide"])
    a, b = chance.choices(CONSTANTS[column], k=2)
    sign = chance.choice(["<", "<=", "=", "<>", ">=", ">"])
    forms = [f"{column} {sign} {a}"] * 4 + [f"{a} {sign} {column}", f"{column} BETWEEN {a} AND {b}"]
    forms += [f"{column} {word}" for word in ("IS NULL", "IS NOT NULL", f"IN ({a}, {b}, NULL)")]
    return chance.choice([*forms, f"{column} NOT IN ({a}, {b})"])


def generated(chance):
    """Where ties leave the rows open, it selects only what the order fixes."""
    where = " AND ".join(condition(chance, 2) for _ in range(chance.choice([0, 1, 1, 2]))) or "true"
    column = chance.choice(["pm", "temp", "big", "wide", "ts"])
    nulls = chance.choice(["", "NULLS FIRST", "NULLS LAST"])
    order = f"{column} {chance.choice(['ASC', 'DESC'])} {nulls}"
    count, offset = chance.choice([1, 2, 5, 40, 300]), chance.choice([0, 0, 3])
    rows, limit = f"FROM air WHERE {where}", f"LIMIT {count} OFFSET {offset}"
    return chance.choice(
        [
            f"SELECT * {rows} ORDER BY id",
            f"SELECT ts {rows} ORDER BY ts DESC",
            f"SELECT count(*) FROM (SELECT {rows} {limit}) some_rows",
            f"SELECT {column} {rows} ORDER BY {order} {limit}",
            f"SELECT {column} {rows} ORDER BY {order} {limit}",
            f"SELECT * {rows} ORDER BY {order}, other DESC, id {limit}",
            f"SELECT * {rows} ORDER BY {order}, id {limit}",
            f"SELECT * FROM (SELECT id {rows} ORDER BY {order}"
            f" FETCH FIRST {count} ROWS WITH TIES) tied ORDER BY 1",
            f"SELECT DISTINCT ON (d) d, ts {rows} ORDER BY d, ts DESC",
            f"SELECT * FROM unnest('{{s4,s1,s2,s5,s1}}'::text[]) s, LATERAL (SELECT id {rows}"
            f" AND d = s ORDER BY {order}, id {limit}) top ORDER BY 1, 2",
        ]
    )


@pytest.mark.parametrize("cache", [0, 1 << 24])
def test_generated_queries(air, cache):
    chance, skipped, reader = random.Random(cache), 0, copy.copy(air)
    with closing(air.connect(cache=cache, autocommit=True)) as reader.conn:
        for _ in range(120):
            tables = reader.same(generated(chance)).verdict.tables
            skipped += any(table.plan == SKIPPING for table in tables)
    assert skipped > 60


@pytest.mark.parametrize(
    ("clauses", "epochs"),
    [
        ("WHERE pm > 990 ORDER BY id", 3),
        ("WHERE pm > 990 AND d = 's4' AND ts < '2024-03-03' ORDER BY id", 1),
        ("WHERE pm > 990 AND f > 3 ORDER BY id", 3),
        ("WHERE pm > 995 OR (d = 's1' AND pm > 990) ORDER BY id", 3),
        ("WHERE pm > 5000", 0),
        ("WHERE pm > 990 AND k = 0 ORDER BY id", 1),
        ("WHERE temp IS NULL AND d = 's2' ORDER BY id", 3),
        ("WHERE pm > 990 ORDER BY ts DESC LIMIT 1", 1),
        ("ORDER BY pm DESC NULLS LAST LIMIT 3", 3),
        ("WHERE pm IS NOT NULL ORDER BY pm DESC, id LIMIT 1 OFFSET 1", 2),
        ("ORDER BY wide LIMIT 1", 1),
    ],
)
def test_how_little_is_read(air, fetched, clauses, epochs):
    air.same(f"SELECT * FROM air {clauses}", plan=SKIPPING)
    assert sum(map(len, fetched)) == epochs


def test_equals_are_read_only_if_they_matter(air):
    assert read(air, "SELECT big FROM air WHERE big > 0 ORDER BY big DESC LIMIT 1") <= 4
    assert read(air, "SELECT pm FROM air ORDER BY pm DESC LIMIT 2") <= 8
    assert read(air, "SELECT id FROM air WHERE pm > %s ORDER BY 1", params=[990]) <= 12


@pytest.mark.parametrize("clauses", ["WHERE pm > 990", "ORDER BY pm DESC NULLS LAST LIMIT 3"])
def test_round_trips(air, clauses):
    with relayed(air.dsn) as relay, closing(air.connect(dsn=relay.dsn, cache=1 << 24)) as conn:
        conn.execute("SELECT FROM air WHERE false")
        for most in (6, 2):
            before = relay.trips
            assert len(conn.execute(f"SELECT * FROM air {clauses}").fetchall()) == 3
            assert relay.trips - before <= most


@pytest.mark.parametrize(
    "clauses",
    [
        "WHERE other > {}",
        "WHERE pm > 990 OR other > {}",
        "WHERE pm > 300 AND other > {}",
        "WHERE other > {} ORDER BY pm DESC NULLS LAST LIMIT 1",
        "WHERE pm > (SELECT 100 * min(other) FROM air WHERE other > {})",
    ],
)
def test_no_request_follows_from_a_column_that_is_not_listed(air, monkeypatch, clauses):
    requests, ask = [], Prover._ask
    monkeypatch.setattr(Prover, "_ask", lambda *all: requests[-1].append(all[1:3]) or ask(*all))
    for constant in (0, 15):
        requests.append([])
        air.conn.execute(f"SELECT * FROM air {clauses.format(constant)}")
    assert requests[0] == requests[1] != []


def test_explain(air):
    text = explained(air, "SELECT * FROM air WHERE pm > 990 AND other = 3")
    assert "Skipping scan on air" in text and "Records read: 12\n" in text
    assert "so which epochs may pass the conditions on pm\n" in text
    assert "Not skipping more: the table's option skipping is not set for other" in text
    text = explained(air, "SELECT * FROM air ORDER BY temp LIMIT 3")
    assert "so which epochs hold the least values of temp" in text
    text = explained(air, "SELECT * FROM air WHERE f > 3 ORDER BY temp LIMIT 3")
    assert "Verified scan" in text and "a condition that summaries cannot test" in text
    assert "is not set for other" in explained(air, "SELECT * FROM air ORDER BY other LIMIT 1")
    if air.storage == "rows":
        assert "skipping" not in explained(air, "SELECT * FROM air WHERE f > 3 OR other = 3")


def test_set_and_reset_reach_other_connections_and_old_proofs_hold(world, tmp_path):
    small(world, "")
    query, proofs = "SELECT * FROM t WHERE v > 900", {}

    def prove(name, query, plan):
        proofs[name] = world.bulla("sql", query, "--proof", tmp_path / name).out, plan

    assert read(world, query, "verified scan") == 32
    assert "Not skipping: the table's option skipping is not set for v" in explained(world, query)
    prove("before", query, "verified scan")
    with closing(world.connect(autocommit=True)) as owner:
        [notice] = owner.execute("ALTER TABLE t SET (skipping = 'V')").notices
        assert 'skipping on "v" shows the server' in notice
        assert read(world, query) == 1
        prove("filter", query, SKIPPING)
        prove("top", "SELECT * FROM t WHERE v < 900 ORDER BY v DESC LIMIT 2", SKIPPING)
        if world.edition == "extension":
            owner.execute("ALTER TABLE t SET (equality = 'note')")
        assert read(world, query) == 1
        owner.execute("ALTER TABLE t RESET (skipping, equality)")
    assert read(world, query, "verified scan") == 32
    for name, (answer, plan) in proofs.items():
        ran = world.bulla("verify", tmp_path / name)
        assert (ran.status, ran.out, plan in ran.err) == (0, answer, True), ran.err


def test_what_cannot_be_listed(world):
    small(world, days=1)
    for options, problem in [
        ("skipping = 'note'", "needs an integer type or numeric"),
        ("skipping = 'ts'", "already sees"),
        ("skipping = 'w'", "not a column"),
        ("skipping = 'v, v'", "twice"),
        ("skipping = 'v:x'", "only column names"),
        ("skipping = '', ordered = 'w'", "not a column"),
    ]:
        with pytest.raises(pgbulla.Error, match=problem):
            world.conn.execute(f"ALTER TABLE t SET ({options})")
    read(world, "SELECT * FROM t WHERE v > 0")
    refusal = with_extension("budget cannot have skipping", "needs the extension")
    with pytest.raises(pgbulla.NotSupportedError, match=refusal):
        world.conn.execute(
            "CREATE TABLE b (d int, ts timestamptz, v int)"
            " WITH (device = 'd', time = 'ts', budget = 10, skipping = 'v')"
        )


def test_added_columns_new_keys_uncommitted_rows_and_following(world):
    small(world, days=11)
    world.both("ALTER TABLE t ADD w int")
    world.conn.execute("ALTER TABLE t SET (skipping = 'v, w')")
    add(world, 11, 21, ", -i")
    assert world.bulla("keys", "rotate").status == 0
    add(world, 21, 32, ", -i")
    assert read(world, "SELECT * FROM t WHERE v IN (999, 15, 25) ORDER BY v") == 3
    assert read(world, "SELECT * FROM t WHERE w IS NULL ORDER BY v") == 11
    assert read(world, "SELECT * FROM t ORDER BY w LIMIT 2") == 2
    assert read(world, "SELECT * FROM t ORDER BY w DESC, v LIMIT 12") == 12
    rows = world.conn.follow("SELECT v FROM t WHERE v > 900", interval=0)
    assert next(rows) == (999,)
    with world.conn.transaction():
        add(world, 900, 902, ", 0")
        assert read(world, "SELECT * FROM t ORDER BY v DESC LIMIT 2") == 2
    # Only an epoch that is read can fail its check.
    world.raw.execute("DELETE FROM public.t WHERE seq = 32")
    assert next(rows) == (901,)


def test_grants_and_exclusions(world, tmp_path):
    small(world)
    grantee, file = copy.copy(world), tmp_path / "grant"
    grantee.keys, inside = tmp_path / "grantee", "ts >= '2024-01-04' AND ts < '2024-01-28'"
    period = "--from", "2024-01-04", "--until", "2024-01-28"
    assert world.bulla("grant", "ann", "--table", "t", *period, "--out", file).status == 0
    assert grantee.bulla("keys", "import", file).status == 0
    with closing(grantee.connect(autocommit=True)) as grantee.conn:
        assert read(grantee, f"SELECT * FROM t WHERE {inside} AND v > 25 ORDER BY v") == 2
        assert read(grantee, f"SELECT * FROM t WHERE {inside} ORDER BY v LIMIT 2") == 2
        with pytest.raises(pgbulla.NotGrantedError):
            grantee.conn.execute("SELECT * FROM t WHERE v > 900")
        with pytest.raises(pgbulla.NotGrantedError):
            grantee.conn.execute("ALTER TABLE t RESET (skipping)")
    ran = world.bulla("prune", "t", "--before", "2024-01-12")
    assert ran.status == 0, ran.err
    world.twin.execute("DELETE FROM t WHERE ts < '2024-01-12'")
    assert read(world, "SELECT * FROM t WHERE v > 900") == 0
    assert read(world, "SELECT * FROM t ORDER BY v DESC LIMIT 1") == 1


LIED_ABOUT = ["SELECT * FROM t WHERE v > 900", "SELECT * FROM t ORDER BY v DESC LIMIT 1"]


@both_kinds
def test_a_server_that_hides_the_spike(world):
    small(world)
    nodes = "bulla_data.nodes_1"
    world.raw.execute(f"CREATE TABLE honest AS TABLE {nodes}")
    for height in range(6):
        spike = f"id = bulla.node_id(0, {9 | (1 << height) - 1}, {height})"
        calm = f"FROM honest WHERE id = bulla.node_id(0, 31, {min(height, 4)})"
        for lie in (
            f"UPDATE {nodes} SET summary = (SELECT summary {calm}) WHERE {spike}",
            f"UPDATE {nodes} SET (node, summary) = (SELECT node, summary {calm}) WHERE {spike}",
            f"UPDATE {nodes} SET summary = '' WHERE {spike}",
            f"DELETE FROM {nodes} WHERE {spike}",
        ):
            world.raw.execute(lie)
            for query in LIED_ABOUT:
                with pytest.raises((pgbulla.AlteredError, pgbulla.MissingError)):
                    world.conn.execute(query)
            world.raw.execute(f"DELETE FROM {nodes}; INSERT INTO {nodes} TABLE honest")
    assert [read(world, query) for query in LIED_ABOUT] == [1, 1]
    tamper(world.raw, "DELETE FROM public.t WHERE seq = 9")
    for query in LIED_ABOUT:
        with pytest.raises(pgbulla.MissingError):
            world.conn.execute(query)


@both_kinds
def test_a_proof_whose_summaries_are_changed_or_left_out(world, tmp_path):
    small(world, days=16)
    path = tmp_path / "proof"
    assert world.bulla("sql", LIED_ABOUT[1], "--proof", path).status == 0
    proof = json.loads(path.read_text())
    honest = proof["items"]["1/summary"]
    assert len(honest) == 9
    spike = str(9 << 6)
    changed = b64encode(bytes(byte ^ 1 for byte in b64decode(honest[spike]))).decode()
    for lie in ({}, {spike: honest[spike]}, honest | {spike: changed}):
        proof["items"]["1/summary"] = lie
        path.write_text(json.dumps(proof))
        assert world.bulla("verify", path).status == 3


def test_the_guide(world, tmp_path):
    world.conn.execute(AIR)
    world.conn.execute("INSERT INTO air VALUES ('Dongsi', '2024-01-01', 991, 0, 'N')")
    with following("docs/guides/skipping.md", tmp_path, world.environment) as page:
        assert page.finish().count("by skipping scan") == 2
