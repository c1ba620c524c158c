"""Clients see the manifest's tables as they are now, and nothing else."""

import contextlib

import pytest
from psycopg import errors

from support.broker import wait_for
from support.serving import serving

TABLES = """SELECT table_schema, table_name, table_type FROM information_schema.tables
            WHERE table_schema NOT IN ('pg_catalog', 'information_schema')"""


def columns(client, query="SELECT * FROM t"):
    return [column.name for column in client.execute(query).description]


def test_each_table_is_listed_once(served, client):
    assert client.execute(TABLES).fetchall() == [("public", "m", "BASE TABLE")]
    listed = served.psql(r"\d", r"\dn", r"\d m").stdout.splitlines()
    assert [line.split("|")[:2] for line in listed] == [
        *(["public", "m"], ["bulla", "postgres"], ["public", "keeper"], ["d", "integer"]),
        *(["ts", "timestamp with time zone"], ["v", "integer"], ["f", "double precision"]),
    ]


def test_changes_show_in_the_next_statement(served, client, request):
    client.execute("SELECT count(*) FROM m")
    request.getfixturevalue("table")
    assert columns(client) == ["d", "ts", "v"]
    client.execute("PREPARE counting AS SELECT count(*) FROM t")
    served.world.conn.execute("ALTER TABLE t ADD COLUMN w text")
    assert client.execute("SELECT w FROM t WHERE v = %s", [1]).fetchall() == [(None,)]
    assert client.execute("EXECUTE counting").fetchall() == [(1,)]
    served.world.conn.execute("DROP TABLE t")
    with pytest.raises(errors.UndefinedTable):
        client.execute("EXECUTE counting")


def test_a_client_that_holds_a_table_delays_nobody(served, client, table):
    with served.connect(autocommit=False) as holder:
        holder.execute("DECLARE c CURSOR FOR SELECT * FROM t")
        served.world.conn.execute("ALTER TABLE t ADD COLUMN w text")
        assert columns(client) == columns(holder) == ["d", "ts", "v", "w"]
        assert columns(holder, "FETCH c") == ["d", "ts", "v"]
        served.same(client, "SELECT count(*) FROM m")
        assert sorted(name for _, name, _ in client.execute(TABLES)) == ["m", "t"]
    left = "SELECT FROM pg_class WHERE relname LIKE 'dropped%'"
    wait_for(lambda: not client.execute(left).rowcount, "the old table to go")


def test_a_temporary_view_goes_with_its_table(served, client, table):
    client.execute("CREATE TEMPORARY VIEW mine AS SELECT * FROM t")
    served.world.conn.execute("DROP TABLE t")
    with pytest.raises(errors.UndefinedTable):
        client.execute("TABLE mine")


def test_ordinary_tables_are_refused_unless_allowed(served, client):
    join = "SELECT name, count(*) FROM m JOIN sites ON id = d GROUP BY 1"
    with pytest.raises(errors.UndefinedTable):
        client.execute(join)
    world = served.world
    assert "no ordinary table" in world.spawn("serve", "--ordinary-table", "no").communicate()[1]
    with serving(world, "--ordinary-table", "sites") as allowing, allowing.connect() as client:
        assert allowing.same(client, join).endswith("unverified, on the server's word: sites")
        world.raw.execute("ALTER TABLE sites ADD floor int")
        with contextlib.suppress(errors.SerializationFailure):
            client.execute(join)
        assert columns(client, "TABLE sites") == ["id", "name", "floor"]
        assert world.bulla("init", "--ordinary-tables", "forbid").status == 0
        with pytest.raises(errors.UndefinedTable):
            client.execute(join)
