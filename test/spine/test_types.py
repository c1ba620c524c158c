"""Every type rounds, stores and prints as in PostgreSQL."""

import random
import uuid
from decimal import Decimal

import pyarrow as pa
import pytest

import pgbulla
from support.edges import EDGES


@pytest.fixture(scope="module")
def every(shared_world):
    columns = ", ".join(f"c{at} {type}" for at, type in enumerate(EDGES))
    shared_world.create(
        f"CREATE TABLE every (d text, t timestamptz, {columns}) WITH (device = 'd', time = 't')"
    )
    rows = [
        ["d", f"2024-01-01 0{n}:00Z", *((values + [None] * 6)[n] for values in EDGES.values())]
        for n in range(6)
    ]
    shared_world.insert("every", rows)
    return shared_world


def test_values_print_alike(every):
    every.same("SELECT * FROM every ORDER BY t")
    every.same("SELECT * FROM every")
    query = "SELECT * FROM every ORDER BY t"
    assert every.bulla("sql", query, "--format", "csv").out == every.twin_csv(query)
    assert every.audit().findings == []


def test_extreme_values_add_up_alike(every):
    for at in range(7):
        calls = [f"{name}(c{at})" for name in ("sum", "avg", "min", "max", "stddev", "var_pop")]
        every.same(f"SELECT {', '.join(calls)} FROM every", plan="summaries")


def test_arrow_is_the_same_by_either_route(every):
    direct = every.conn.execute("SELECT * FROM every").fetch_arrow()
    evaluated = every.conn.execute("SELECT * FROM every ORDER BY t").fetch_arrow()
    assert direct.schema == evaluated.schema
    assert repr(direct.to_pylist()) == repr(evaluated.to_pylist())
    assert direct["c3"].type == pa.decimal128(6, 1)
    assert direct["c3"].to_pylist()[:3] == [Decimal("-99999.9"), Decimal("0.1"), Decimal("-0.1")]


def test_random_numerics_of_every_scale(world):
    chance = random.Random(5)
    shapes = [(p, s) for p in (1, 9, 10, 18, 19, 38) for s in {0, 1, min(p, 6), p - 1, p}]
    columns = ", ".join(f"n{p}_{s} numeric({p},{s})" for p, s in shapes)
    world.create(f"CREATE TABLE n (d int, t timestamp, {columns}) WITH (device = 'd', time = 't')")

    def value(precision, scale):
        limit = 10 ** chance.randint(0, precision) - 1
        return f"{chance.randint(-limit, limit)}e-{scale}"

    rows = [
        [1, f"2024-01-01 {n // 6}:{n}", *(value(*shape) for shape in shapes)] for n in range(60)
    ]
    world.insert("n", rows)
    world.same("SELECT * FROM n ORDER BY t")
    calls = [f"{f}(n{p}_{s})" for p, s in shapes for f in ("sum", "avg", "stddev", "min")]
    world.same(f"SELECT {', '.join(calls)} FROM n", plan="summaries")


@pytest.mark.parametrize(
    ("type", "devices"),
    [
        ("bigint", [-5, 10, 9]),
        ("uuid", [uuid.UUID(int=2), uuid.UUID(int=1)]),
        ("text", ["a'); DROP TABLE x; --", "tab\t\\N", "{%s}", "NULL"]),
    ],
)
def test_device_types_and_odd_names(world, type, devices):
    world.create(
        f'CREATE TABLE "A ""b" ("The id" {type}, "time" timestamp, "select" int)'
        " WITH (device = 'The id', time = 'time')"
    )
    world.insert('"A ""b"', [[device, "2024-01-01", 1] for device in devices])
    world.same(
        'SELECT "The id", sum("select") FROM "A ""b" GROUP BY 1 ORDER BY 1', plan="summaries"
    )
    for device in devices:
        assert world.conn.latest('A "b', device)[0] == device
    assert world.audit().findings == []


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ("d text, t timestamptz, v numeric", ", summable = 'v'", "give it a precision"),
        ("d text, t timestamptz, v jsonb", ", equality = 'v'", "only PostgreSQL can compare"),
        ("d text, t timestamptz, v inet", ", key = 'v'", "key column"),
        ("d text, t timestamptz, v money", "", "cannot be stored"),
        ("d text, t timestamptz, v regclass[]", "", "cannot be stored"),
        ("d text, t timestamptz, v varchar(1) DEFAULT 'ab'", "", "too long"),
        ("d text PRIMARY KEY, t timestamptz", "", "no key"),
        ("d real, t timestamptz", "", "device column"),
        ("d text, t date", "", "time column"),
        ("d text, x timestamptz", "", "names no column"),
        ("d text, t timestamptz", ", epoch = '0'", "at least 1 second"),
        ("d text, t timestamptz", ", colour = 'red'", "unknown table option"),
        ("d text, t timestamptz, v real", ", key = 'v'", "key column"),
    ],
)
def test_bad_definitions(shared_world, columns, options, message):
    with pytest.raises(pgbulla.Error, match=message):
        shared_world.conn.execute(
            f"CREATE TABLE bad ({columns}) WITH (device = 'd', time = 't'{options})"
        )


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ("NULL, now(), 1, ''", "cannot be NULL"),
        ("'d', NULL, 1, ''", "cannot be NULL"),
        ("'d', now(), 1, NULL", "cannot be NULL"),
        ("'d', 'infinity', 1, ''", "too large"),
        ("'d', now(), 'NaN', ''", "NaN"),
        ("'d', now(), 1000, ''", "overflow"),
        ("'', now(), 1, ''", "device's name"),
        ("'d', now(), 1, repeat('x', 1 << 20)", "1 MiB"),
    ],
)
def test_bad_rows_add_nothing(shared_world, values, message):
    conn = shared_world.conn
    conn.execute(
        "CREATE TABLE IF NOT EXISTS strict (d text, t timestamptz, v numeric(3), s text NOT NULL)"
        " WITH (device = 'd', time = 't')"
    )
    with pytest.raises(pgbulla.Error, match=message):
        conn.execute(f"INSERT INTO strict VALUES ('a', now(), 1, ''), ({values})")
    assert conn.execute("SELECT count(*) FROM strict").fetchone() == (0,)


def test_epochs_close_at_their_limits(world):
    world.create("CREATE TABLE big (d int, t timestamp, s text) WITH (device = 'd', time = 't')")
    world.both("INSERT INTO big SELECT 1, '2024-01-01', NULL FROM generate_series(1, 65537)")
    world.both(
        "INSERT INTO big SELECT 2, '2024-01-01', repeat('x', 1000000) FROM generate_series(1, 17)"
    )
    verdict = world.same(
        "SELECT d, count(*), sum(length(s)) FROM big GROUP BY 1 ORDER BY 1"
    ).verdict
    assert [sealed.epochs for sealed in verdict.tables[0].devices.values()] == [2, 2]
