"""What tools ask of the catalogue when they connect, beside the answers for a plaintext table."""

import psycopg
import pytest
import sqlalchemy

from support.clusters import tool

# The kinds of question that Grafana, Metabase, DBeaver and R's DBI put. {} is the schema.
QUESTIONS = {
    "the tables on the search path": """
        SELECT quote_ident(table_name), table_type FROM information_schema.tables
        WHERE table_schema = '{}' AND table_schema IN (
            SELECT trim(s) FROM unnest(string_to_array(current_setting('search_path'), ',')) s)
    """,
    "the tables that may be read": """
        SELECT c.relname, relkind, relispartition, obj_description(c.oid), s.relid IS NOT NULL
        FROM pg_class c LEFT JOIN pg_stat_user_tables s ON s.relid = c.oid
        WHERE relnamespace = '{}'::regnamespace AND has_schema_privilege(relnamespace, 'USAGE')
          AND has_table_privilege(c.oid, 'SELECT') AND has_any_column_privilege(c.oid, 'SELECT')
    """,
    "columns, by the standard": """
        SELECT column_name, ordinal_position, data_type, udt_name, is_nullable, column_default,
               numeric_precision, datetime_precision, is_identity, is_generated
        FROM information_schema.columns WHERE table_schema = '{}' ORDER BY 2
    """,
    "columns, from pg_attribute": """
        SELECT attname, attnum, format_type(atttypid, atttypmod), pg_get_expr(adbin, adrelid),
               col_description(attrelid, attnum)
        FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
        WHERE attrelid = '{}.m'::regclass AND attnum > 0 AND NOT attisdropped ORDER BY 2
    """,
    "sizes and partitions": """
        SELECT pg_total_relation_size(oid) >= pg_relation_size(oid), pg_get_partkeydef(oid)
        FROM pg_class WHERE oid = '{}.m'::regclass
    """,
    "the version, and TimescaleDB's": """
        SELECT current_setting('server_version_num')::int / 100,
               (SELECT extversion FROM pg_extension WHERE extname = 'timescaledb')
    """,
    "keywords": "SELECT count(*) FROM pg_get_keywords()",
    "a result's columns, with no rows": "SELECT * FROM {}.m WHERE 1 <> 1 LIMIT 0",
    "a preview": "SELECT x.* FROM {}.m x ORDER BY ts, d LIMIT 200",
    "a column's values": "SELECT d FROM {}.m GROUP BY d ORDER BY d LIMIT 1000",
    "a panel": """
        SELECT floor(extract(epoch FROM ts) / 300) * 300 AS time, avg(v) FROM {}.m
        WHERE ts BETWEEN '2024-03-01T03:00:00Z' AND '2024-03-01T09:00:00Z' GROUP BY 1 ORDER BY 1
    """,
}


@pytest.mark.parametrize("name", QUESTIONS)
def test_a_question(served, client, name):
    ours = client.execute(QUESTIONS[name].format("public")).fetchall()
    assert ours == served.world.twin.execute(QUESTIONS[name].format("twin")).fetchall()
    assert ours or "no rows" in name


def test_sqlalchemys_own_dialect_reflects_the_tables(served):
    def reflect(dsn, schema):
        engine = sqlalchemy.create_engine(
            "postgresql+psycopg://",
            creator=lambda: psycopg.connect(dsn),
            poolclass=sqlalchemy.NullPool,
        )
        (tables := sqlalchemy.MetaData(schema=schema)).reflect(engine, views=True)
        with engine.connect() as connection:
            return [
                (
                    table.name,
                    [(column.name, repr(column.type)) for column in table.columns],
                    connection.execute(table.select().order_by(*table.columns)).all(),
                )
                for table in tables.sorted_tables
            ]

    assert reflect(served.dsn, "public") == reflect(served.world.dsn, "twin") != []


def test_pg_dump_gives_the_columns_and_never_an_empty_table(served):
    assert "f double precision" in tool("pg_dump", "--schema-only", "--table=m", served.dsn)
    with pytest.raises(psycopg.OperationalError, match="restricted"):
        tool("pg_dump", "--table=m", served.dsn)


def test_the_driver_lists_each_table_once_too(served):
    conn = served.world.conn
    conn.execute("CREATE TABLE passing (n int); INSERT INTO passing VALUES (1); DROP TABLE passing")
    query = (
        "SELECT table_schema, table_name, column_name FROM information_schema.columns"
        " WHERE table_schema NOT IN ('pg_catalog', 'information_schema') ORDER BY ordinal_position"
    )
    listed = conn.execute(query).fetchall()
    assert listed == [("public", "m", name) for name in ("d", "ts", "v", "f")]
