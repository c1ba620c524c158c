"""cursor.copy(), against psycopg's on the plaintext twin."""

import asyncio
from datetime import UTC, datetime

import psycopg
import pytest

import pgbulla
from support.tampering import tamper

DEFINITION = "CREATE TABLE {} (d text, t timestamptz, v numeric(4,1), s text, j jsonb)"
ROWS = [
    ("a", datetime(2024, 1, 1, tzinfo=UTC), 1.25, "NA", '{"a": 1}'),
    ("b", datetime(2024, 1, 2, tzinfo=UTC), None, "tab\t\\N\n", None),
]


def create(world, name):
    world.create(DEFINITION.format(name) + " WITH (device = 'd', time = 't')")


def read(cursor, statement, params=None):
    with cursor.copy(statement, params) as copy:
        return b"".join(copy)


@pytest.fixture(scope="module")
def filled(shared_world):
    create(shared_world, "log")
    for connection in (shared_world.conn, shared_world.twin):
        with (cursor := connection.cursor()).copy("COPY log FROM STDIN") as copy:
            for row in ROWS:
                copy.write_row(row)
        assert (cursor.rowcount, cursor.statusmessage) == (2, "COPY 2")
        with cursor.copy("COPY log (t, d, s) FROM STDIN CSV HEADER WHERE d > 'b'") as copy:
            copy.write('t,d,s\n2024-01-03,c,""\n2024-01-04,c,\n2024-01-05,a,left out\n')
    return shared_world


@pytest.mark.parametrize(
    ("statement", "params"),
    [
        ("COPY log TO STDOUT", None),
        ("COPY log (s, d) TO STDOUT WITH CSV HEADER;", None),
        ("COPY (SELECT d, sum(v) FROM log WHERE d < %s GROUP BY 1 ORDER BY 1) TO STDOUT", ["c"]),
        ("COPY (TABLE log ORDER BY t) TO STDOUT (FORMAT binary)", None),
        ("COPY (VALUES (1)) TO STDOUT", None),
    ],
)
def test_rows_go_out_as_from_postgresql(filled, statement, params):
    ours, theirs = filled.conn.cursor(), filled.twin.cursor()
    assert read(ours, statement, params) == read(theirs, statement, params)
    assert (ours.rowcount, ours.verdict.level) == (theirs.rowcount, "complete")


def test_a_binary_copy_moves_a_table_that_another_connection_made(filled):
    with filled.connect() as other:
        other.execute("SELECT count(*) FROM log")
        create(filled, '"a%b"')
        assert read(other.cursor(), "COPY (SELECT 1) TO STDOUT") == b"1\n"
        with other.cursor().copy('COPY "a%b" FROM STDIN (FORMAT binary)') as copy:
            copy.write(read(filled.twin.cursor(), "COPY log TO STDOUT (FORMAT binary)"))
        assert other.execute('SELECT count(*) FROM "a%b"').fetchone() == (4,)
        assert filled.conn.execute('SELECT count(*) FROM "a%b"').fetchone() == (0,)
    assert read(filled.conn.cursor(), 'COPY "a%b" TO STDOUT') == read(
        filled.twin.cursor(), "COPY log TO STDOUT"
    )


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("a,2024-01-01,1000,,", psycopg.DataError),
        (",2024-01-01,1,,", psycopg.IntegrityError),
        (None, KeyError),
    ],
)
def test_a_copy_that_fails_adds_nothing(filled, line, error):
    with pytest.raises(error), filled.conn.cursor().copy("COPY log FROM STDIN CSV") as copy:
        copy.write("z,2024-01-01,1,,\n")
        copy.write({True: line}[bool(line)])
    filled.same("SELECT count(*) FROM log")


def test_an_unfinished_copy_has_no_verdict_and_leaves_the_connection_usable(filled):
    cursor = filled.conn.cursor()
    with cursor.copy("COPY (SELECT * FROM log, generate_series(1, 200000)) TO STDOUT") as copy:
        assert copy.read_row()
        with pytest.raises(pgbulla.ProgrammingError, match="under way"):
            filled.conn.execute("SELECT 1")
    assert cursor.verdict is None
    filled.same("SELECT count(*) FROM log")


@pytest.mark.parametrize(
    "statement",
    [
        "COPY log TO '/tmp/file'",
        "COPY log FROM PROGRAM 'true'",
        "COPY (INSERT INTO log TABLE log RETURNING *) TO STDOUT",
        "COPY (SELECT 1) FROM STDIN",
        "COPY log",
        "SELECT 1",
    ],
)
def test_other_statements_are_refused(filled, statement):
    with pytest.raises(pgbulla.Error, match="COPY"):
        read(filled.conn.cursor(), statement)


@pytest.mark.parametrize("kind", [pytest.param("rows", marks=pytest.mark.extension), "packed"])
def test_a_lie_ends_the_copy_even_if_the_caller_catches_the_error(filled, kind):
    filled.conn.execute("DROP TABLE IF EXISTS lied")
    filled.conn.execute(
        DEFINITION.format("lied") + f" WITH (device = 'd', time = 't', storage = '{kind}')"
    )
    filled.conn.execute("INSERT INTO lied TABLE log")
    tamper(filled.raw, "DELETE FROM lied WHERE device = 'b'")
    cursor = filled.conn.cursor()
    with (
        pytest.raises(pgbulla.VerificationError),
        cursor.copy("COPY lied TO STDOUT") as copy,
        pytest.raises(psycopg.Error),
    ):
        list(copy)
    assert cursor.verdict is None


def test_asyncio(filled):
    create(filled, "later")

    async def both_ways():
        connecting = pgbulla.AsyncConnection.connect(filled.dsn, keys=filled.keys)
        async with await connecting as conn, conn.cursor() as cursor:
            async with cursor.copy("COPY later FROM STDIN") as copy:
                await copy.write_row(ROWS[0])
            async with cursor.copy("COPY later (d, t) TO STDOUT") as copy:
                copy.set_types(["text", "timestamptz"])
                return [row async for row in copy.rows()]

    assert asyncio.run(both_ways()) == [ROWS[0][:2]]
