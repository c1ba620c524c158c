"""Clients read every type, and see a column's comment, new name and wider type."""

import psycopg
import pytest

from support.edges import EDGES, LITERAL_EDGES

TYPES = EDGES | LITERAL_EDGES


@pytest.fixture
def create(served, storage):
    def create(columns):
        served.world.create(
            f"CREATE TABLE typed (d varchar(3), t timestamptz(3), {columns})"
            f" WITH (device = 'd', time = 't', storage = '{storage}')"
        )

    yield create
    served.world.both("DROP TABLE typed")


def test_every_type_reads_and_copies_out_as_from_postgresql(served, client, create):
    create(", ".join(f"c{at} {type}" for at, type in enumerate(TYPES)))
    edges = [values + [None] * 6 for values in TYPES.values()]
    served.world.insert(
        "typed", [["d", f"2024-01-01 0{n}:00Z", *(e[n] for e in edges)] for n in range(6)]
    )
    for binary in (False, True):
        assert served.same(client, "TABLE typed ORDER BY t", binary=binary).startswith("complete")
    statement = "COPY (TABLE typed ORDER BY t) TO STDOUT (FORMAT csv, HEADER)"
    with client.cursor().copy(statement) as copy:
        assert b"".join(copy).decode() == served.world.twin_csv("TABLE typed ORDER BY t")
    types = """
        SELECT format_type(atttypid, atttypmod) FROM pg_attribute
        WHERE attrelid = 'typed'::regclass AND attnum > 0 ORDER BY attnum
    """
    served.same(client, types)


def test_a_changed_column_shows_in_the_next_statement(served, client, create):
    world = served.world
    create("rain integer DEFAULT 7")
    world.both("INSERT INTO typed (d, t) VALUES ('a', '2024-01-01')")
    total = "SELECT sum(rain)::text FROM typed"
    served.same(client, total, prepare=True)
    world.both("ALTER TABLE typed ALTER rain TYPE numeric(11,1)")
    world.both("INSERT INTO typed VALUES ('a', '2024-01-02', 0.2)")
    assert "by summaries" in served.same(client, total, prepare=True)
    world.both("ALTER TABLE typed RENAME rain TO mm")
    world.both("COMMENT ON TABLE typed IS 'a gauge'; COMMENT ON COLUMN typed.mm IS 'it''s 100%'")
    served.same(client, "TABLE typed ORDER BY t")
    comments = "SELECT obj_description('typed'::regclass), col_description('typed'::regclass, 3)"
    assert client.execute(comments).fetchone() == ("a gauge", "it's 100%")
    with pytest.raises(psycopg.errors.UndefinedColumn):
        client.execute(total, prepare=True)
