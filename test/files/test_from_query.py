"""bulla load --from: the rows of another PostgreSQL, exactly."""

import pytest

from pgbulla.files import source
from support.edges import EDGES, LITERAL_EDGES

TRICKY = ["NA", "", "NULL", r"\N", " - ", "\ufeff\r\n", None]


def load(world, table, query, *options):
    dsn = f"{world.dsn} options='-csearch_path=twin -cDateStyle=German -cTimeZone=Europe/Amsterdam"
    dsn += " -cIntervalStyle=sql_standard -cextra_float_digits=-3 -cbytea_output=escape'"
    return world.bulla("load", table, "--from", dsn, "--query", query, *options)


def test_every_type_null_and_marker_is_kept(shared_world, monkeypatch):
    monkeypatch.setattr(source, "CHUNK_BYTES", 500)
    world, edges = shared_world, EDGES | LITERAL_EDGES | {"varchar(9)": TRICKY}
    columns = ", ".join(f'"C {at}" {type}' for at, type in enumerate(edges))
    world.twin.execute(f"CREATE TABLE moved ({columns}, time timestamptz, device_id varchar(9))")
    rows = [
        [*((values + [None] * 7)[n] for values in edges.values()), f"2024-01-01 0{n}:00Z", device]
        for n, device in enumerate(["NA", " a", "a", "a", "NULL", "a", "007"])
    ]
    insert = f"INSERT INTO moved VALUES ({', '.join(['%s'] * len(rows[0]))})"
    world.twin.cursor().executemany(insert, rows)
    loaded = load(world, "moved", "TABLE moved;", "--create")
    assert loaded.status == 0, loaded.err
    assert "device = 'device_id', time = 'time'" in loaded.out
    ours = world.same("SELECT * FROM moved ORDER BY time")
    theirs = world.twin.execute("TABLE moved")
    assert [c.type_display for c in ours.description] == [
        c.type_display for c in theirs.description
    ]
    assert "skipped 7 duplicate rows" in load(world, "moved", "TABLE moved").err
    assert "password" not in (listed := world.bulla("loads", "moved").out)
    assert world.raw.info.dbname in listed


def test_values_take_the_types_of_a_table_that_exists(shared_world, tmp_path):
    world = shared_world
    world.conn.execute(
        "CREATE TABLE typed (d text, t timestamptz, v numeric(3,1)) WITH (device='d', time='t')"
    )
    query = """
        SELECT 7 AS d, t::timestamp, v::float8, 'x'::char(2) AS more
        FROM (VALUES ('2024-01-01', 0.25), ('2024-01-02', 'NaN'), ('infinity', 1)) given (t, v)
    """
    refused = load(world, "typed", query)
    assert 'row 2, column "v": "NaN" cannot be stored as numeric(3,1)' in refused.err
    options = "--rejects", tmp_path / "rejects", "--timezone", "Asia/Tokyo", "--add-columns"
    loaded = load(world, "typed", query, *options)
    assert 'rounded 1 value of "v"' in loaded.err
    assert "outside the years 1 to 9999" in (tmp_path / "rejects").read_text()
    assert world.conn.execute("SELECT typed::text FROM typed").fetchall() == [
        ('(7,"2023-12-31 15:00:00+00",0.3,"x ")',)
    ]


def test_char_loses_its_padding_as_text_does_in_postgresql(shared_world):
    query = "SELECT 'a'::char(3) AS device, now() AS ts, ' b'::char(3) AS c, 'c '::text AS t"
    loaded = load(shared_world, "padded", query, "--create", "--type", "device=text")
    assert loaded.status == 0, loaded.err
    found = shared_world.conn.execute("SELECT device, c, t FROM padded WHERE device = 'a'")
    assert found.fetchall() == [("a", " b ", "c ")]


def test_an_empty_answer_still_makes_the_table(shared_world):
    query = "SELECT now() AS seen, 1.5::real AS v WHERE false"
    assert load(shared_world, "empty", query, "--create", "--device", "one").status == 0
    described = shared_world.conn.execute("TABLE empty").description
    assert [column.name for column in described] == ["device", "seen", "v"]


@pytest.mark.parametrize(
    ("query", "options", "message"),
    [
        ("SELECT 1 AS host, 2 AS sensor, now() AS ts", [], "--device-column"),
        ("SELECT 1 AS device, now() AS a, now() AS b", [], "name it with --time"),
        ("SELECT 1 AS device, now() AS ts, 1::money AS m", [], "--type COLUMN=text"),
        ("SELECT 1 AS device, now() AS ts, 2 AS ts", [], 'two columns named "ts"'),
        ("SELECT NULL::int AS device, now() AS ts", [], "the device is missing"),
        ("SELECT 1 AS device, now() AS ts", ["--skip", "0"], "--skip is for files"),
        ("SELECT 1 AS device, now() AS ts", ["a.csv"], "in place of files"),
        ("TABLE nowhere", [], '"nowhere" does not exist (nothing was loaded)'),
        ("SELECT 1 AS device, now() AS ts; SELECT", [], "syntax error"),
        (
            "SELECT 1 AS device, now() AS ts, 1 / (9999 - n) FROM generate_series(1, 9999) n",
            [],
            "division by zero",
        ),
    ],
)
def test_a_refused_load_creates_nothing(shared_world, query, options, message):
    refused = load(shared_world, "never", query, "--create", *options)
    assert refused.status and message in refused.err, refused.err
    assert "never" not in shared_world.conn.tables()
