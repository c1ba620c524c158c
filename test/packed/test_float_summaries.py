"""Aggregates of floats from summaries, and skipping by them, against the twin."""

import math
import random
import statistics
from datetime import UTC, datetime, timedelta

import psycopg
import pytest
from spine import reference

import pgbulla
from support.world import temporary_world

START = datetime(2024, 1, 1, tzinfo=UTC)
INF, NAN = math.inf, math.nan
CREATE = (
    "CREATE TABLE {} (d text, ts timestamptz, x double precision, r real, n int)"
    " WITH (device = 'd', time = 'ts', skipping = 'x, r')"
)
CALLS = ("sum", "avg", "stddev", "variance", "stddev_samp", "var_samp", "stddev_pop", "var_pop")
WINDOW = "ts >= '2024-01-01 00:40Z' AND ts < '2024-01-01 06:20Z'"
# Each device has one kind of value, for a double and for a real.
KINDS = {
    "usual": lambda c: [c.gauss(20, 5)] * 2,
    "offset": lambda c: [1e9 + c.random(), 1e6 + c.random()],
    "wild": lambda c: [c.uniform(-1, 1) * 10 ** c.randint(-e, e) for e in (100, 30)],
    "tiny": lambda c: [c.randint(-9, 9) * 5e-324, c.randint(-9, 9) * 2**-149],
    "constant": lambda c: [0.1, 0.1],
    "null": lambda c: [None, None],
}
SPECIAL = {
    "nan": [1, NAN, -2],
    "only nan": [NAN],
    "up": [1, INF],
    "down": [-INF, 3, None],
    "both": [INF, 0.5, -INF],
    "minus zero": [-0.0, -0.0],
    "zero": [0.0],
    "cancels": [-1.5, 1.5],
}


def spread_out(device, values):
    """Six to an epoch."""
    return [(device, START + timedelta(minutes=10 * i), *v, i) for i, v in enumerate(values)]


@pytest.fixture(scope="module")
def filled(server, tmp_path_factory):
    chance = random.Random(3)
    with temporary_world(server, tmp_path_factory.mktemp("keys"), "packed") as world:
        world.create(CREATE.format("m"))
        world.create(CREATE.format("special"))
        with world.conn.transaction():
            for device, draw in KINDS.items():
                values = [draw(chance) if i % 7 else [None, None] for i in range(48)]
                world.insert("m", spread_out(device, values))
            for device, values in SPECIAL.items():
                runs = [[value and float(value)] * 2 for value in values for _ in range(9)]
                world.insert("special", spread_out(device, runs))
        yield world


@pytest.mark.parametrize("column", ["x", "r"])
@pytest.mark.parametrize("where", ["true", WINDOW])
@pytest.mark.parametrize("bucket", ["day", "hour", "minute"])
def test_aggregates_are_the_twins_but_for_rounding(filled, column, where, bucket):
    def grouped(calls):
        return (
            f"SELECT {calls} FROM m WHERE {where}"
            f" GROUP BY d, date_trunc('{bucket}', ts) ORDER BY d, date_trunc('{bucket}', ts)"
        )

    plan = "verified scan" if bucket == "minute" else "summaries"
    filled.same(grouped(f"count({column}), min({column}), max({column}), sum(n)"), plan=plan)
    query = grouped(", ".join(f"{call}({column})" for call in CALLS))
    ours, theirs = filled.conn.execute(query), filled.twin.execute(query)
    assert ours.verdict.tables[0].plan == plan
    assert [c.type_code for c in ours.description] == [c.type_code for c in theirs.description]
    sizes = filled.twin.execute(grouped(f"sum(abs({column}::float8))"))
    for row, twin, (size,) in zip(ours, theirs, sizes, strict=True):
        for call, value, expected in zip(CALLS, row, twin, strict=True):
            rounding = 1e-6 if (call, column) == ("sum", "r") else 1e-15
            if call.startswith("var") and expected is not None:
                value, expected = math.sqrt(value), math.sqrt(expected)
            assert value == expected or abs(value - expected) <= rounding * size, call


def test_a_variance_does_not_cancel(filled):
    """Python works both out exactly, and rounds once."""
    rows = filled.twin.execute("SELECT x FROM m WHERE d = 'offset' AND x IS NOT NULL").fetchall()
    total, variance = (each([x for (x,) in rows]) for each in (math.fsum, statistics.pvariance))
    query = "SELECT sum(x), var_pop(x) FROM m WHERE d = %s"
    cursor = filled.conn.execute(query, ["offset"])
    assert cursor.fetchone() == (total, pytest.approx(variance, rel=1e-15))
    assert cursor.verdict.tables[0].records_read == 0
    assert filled.conn.execute(query, ["constant"]).fetchone()[1] == 0


@pytest.mark.parametrize("column", ["x", "r"])
def test_special_values(filled, column):
    calls = ", ".join(f"{call}({column})" for call in ("count", "min", "max", "sum", "avg"))
    calls += f", var_pop({column})::real, stddev({column})::real"
    for rest in (
        "GROUP BY d ORDER BY d",
        "GROUP BY d, date_trunc('hour', ts) ORDER BY d, date_trunc('hour', ts)",
        f"WHERE {WINDOW} GROUP BY d ORDER BY d",
        "WHERE d IN ('up', 'down')",
        "WHERE d IN ('up', 'cancels')",
        "WHERE ts < '2000-01-01Z'",
        "",
    ):
        filled.same(f"SELECT {calls} FROM special {rest}", plan="summaries")


def test_between_zeros_the_negative_is_less(packed_world):
    packed_world.create(CREATE.format("z"))
    packed_world.insert("z", spread_out("a", [[zero] * 2 for zero in (0.0, -0.0) * 5]))
    query = "SELECT min(x)::text, max(x)::text, min(r)::text, max(r)::text, sum(x)::text FROM z"
    assert packed_world.conn.execute(query).fetchall() == [("-0", "0", "-0", "0", "0")]


def test_overflow_is_postgresqls_error(packed_world):
    world = packed_world
    world.create(CREATE.format("big"))
    world.insert("big", spread_out("large", [[1e308, 3e38]] * 8))
    world.insert("big", spread_out("apart", [[1e200, 1], [-1e200, 2]] * 4))
    for device, call in (
        ("large", "sum(x)"),
        ("large", "sum(r)"),
        ("large", "avg(x)"),
        ("apart", "avg(x)"),
        ("apart", "stddev(x)"),
    ):
        for connection in (world.conn, world.twin):
            with pytest.raises(psycopg.errors.NumericValueOutOfRange):
                connection.execute(f"SELECT {call} FROM big WHERE d = '{device}'")
    world.same("SELECT max(x), avg(r) FROM big WHERE d = 'large'", plan="summaries")
    world.same("SELECT sum(x) FILTER (WHERE d = 'apart') FROM big", plan="summaries")


@pytest.mark.parametrize("column", ["x", "r"])
def test_skipping(filled, column):
    constants = ["0", "'-0'", "0.1", "0.1::real", "1", "25", "'NaN'", "'Infinity'", "'-Infinity'"]
    for table in ("m", "special"):
        tests = [f"{sign} {each}" for sign in ("=", "<", ">=", "<>") for each in constants]
        for test in [*tests, "IS NULL", "BETWEEN -1e-40 AND 1e-40"]:
            query = f"SELECT d, ts FROM {table} WHERE {column} {test} ORDER BY 1, 2"
            filled.same(query, plan="skipping scan")
        for order in ("", "DESC", "DESC NULLS LAST"):
            query = f"SELECT d, ts, {column} FROM {table} ORDER BY 3 {order}, 1, 2 LIMIT 20"
            filled.same(query, plan="skipping scan")
    cursor = filled.same(f"SELECT d, ts FROM special WHERE {column} = 'NaN' ORDER BY 1, 2")
    assert cursor.verdict.tables[0].records_read == 12 + 9


@pytest.mark.extension
def test_only_a_packed_table_skips_by_floats(world):
    with pytest.raises(pgbulla.NotSupportedError, match="a float in a packed table"):
        world.conn.execute(CREATE.format("m"))


def test_the_audit_makes_the_same_summaries(filled):
    assert filled.audit().findings == []
    versions = "SELECT DISTINCT get_byte(node, 0), length(summary) FROM bulla_data.nodes_1"
    assert filled.raw.execute(versions).fetchall() == [(2, 56 + 48 + 44)]


@pytest.mark.parametrize("name", ["m", "special"])
def test_the_bytes_are_those_of_the_format_page(filled, name):
    types = "double precision", "real", "integer"
    columns = [reference.Column({"id": 0, "type": type}) for type in types]
    query = f"SELECT float8send(x), float4send(r), int4send(n) FROM {name} WHERE d = %s ORDER BY ts"
    with filled.session() as session, session.snapshot() as snapshot:
        history = snapshot.history(table := snapshot.table(name))
        summaries = history.parts(history.peaks, "summary")
    for peak, summary in zip(history.peaks, summaries, strict=True):
        found = filled.twin.execute(query, [table.roster[peak["device"]].name])
        rows = [[value and value[::-1] for value in row] for row in found][peak["first_seq"] :]
        epochs = [rows[at : at + 6] for at in range(0, peak["rows"], 6)]
        assert summary.tobytes() == reference.summary_of(epochs, columns, 2)


def test_a_column_of_floats_that_was_added(packed_world):
    world = packed_world
    world.create("CREATE TABLE t (d text, ts timestamptz, n int) WITH (device = 'd', time = 'ts')")
    world.insert("t", [(d, ts, n) for d, ts, n in spread_out("a", [[]] * 18)])
    world.both("ALTER TABLE t ADD COLUMN x float8")
    world.insert("t", [("a", START + timedelta(hours=3 + i), i, i / 4) for i in range(6)])
    for where in ("true", "ts < '2024-01-01 02:00Z'"):
        query = f"SELECT count(x), min(x), avg(x), sum(n) FROM t WHERE {where}"
        assert world.same(query, plan="summaries").verdict.tables[0].records_read == 0
    assert world.audit().findings == []


@pytest.mark.parametrize(
    "lie",
    [
        "summary = set_byte(summary, 8, get_byte(summary, 8) # 1)",
        "summary = substr(summary, 1, 60)",
        "summary = (SELECT summary FROM bulla_data.nodes_1 ORDER BY id LIMIT 1)",
        "node = set_byte(node, 0, 1)",
    ],
)
def test_a_lying_server(packed_world, lie):
    world = packed_world
    world.create(CREATE.format("m"))
    world.insert("m", spread_out("a", [[i / 2, i] for i in range(24)]))
    world.raw.execute(f"UPDATE bulla_data.nodes_1 SET {lie} WHERE get_byte(node, 1) = 2")
    for query in ("SELECT avg(x) FROM m", "SELECT * FROM m WHERE r > 100"):
        with pytest.raises(pgbulla.VerificationError):
            world.conn.execute(query)
    assert world.audit().findings
