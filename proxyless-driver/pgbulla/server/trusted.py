"""Tables of plaintext answers, in a database that the user trusts. Never for the Bulla server."""

from collections.abc import Iterable

from psycopg import sql
from psycopg.abc import Buffer

from pgbulla.errors import ProgrammingError
from pgbulla.server.connection import Server

# Starts the comment of each table made here. No other table is ever overwritten.
_MARK = "written by bulla sql --into: "
_COLUMNS = """
    SELECT attname::text, format_type(atttypid, atttypmod) FROM pg_attribute
    WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""


def holds_bulla_tables(target: Server) -> bool:
    return bool(target.rows("SELECT 1 FROM pg_namespace WHERE nspname = 'bulla_data'"))


def make_empty(target: Server, relation: str, columns: list[tuple[str, str]]) -> None:
    """Unlike DROP or TRUNCATE, DELETE keeps grants and views, and lets readers see the old rows."""
    definition = ", ".join(f"{sql.Identifier(name).as_string()} {type}" for name, type in columns)
    if target.rows("SELECT to_regclass(%s) IS NULL", [relation])[0][0]:
        target.rows(f"CREATE TABLE {relation} ({definition})")
        return
    [(comment,)] = target.rows("SELECT obj_description(%s::regclass, 'pg_class')", [relation])
    if not (comment or "").startswith(_MARK):
        raise ProgrammingError(f"{relation} exists, and Bulla did not write it: use another name")
    target.rows(f"LOCK {relation} IN SHARE ROW EXCLUSIVE MODE")
    if target.rows(_COLUMNS, [relation]) != columns:
        raise ProgrammingError(
            f"{relation} has other columns than the answer's ({definition}): drop it first"
        )
    target.rows(f"DELETE FROM {relation}")


def copy_in(target: Server, relation: str, rows: Iterable[Buffer]) -> int:
    """Takes rows in COPY's text format, and returns their count."""
    # The other styles read a negative interval differently.
    target.rows("SET LOCAL IntervalStyle = postgres")
    with target.connection.cursor() as cursor:
        with cursor.copy(f"COPY {relation} FROM STDIN".encode()) as copy:
            for row in rows:
                copy.write(row)
        return cursor.rowcount


def mark(target: Server, relation: str, note: str) -> None:
    target.rows(f"COMMENT ON TABLE {relation} IS {sql.quote(_MARK + note, target.connection)}")
