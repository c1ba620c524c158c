"""A gateway's connection, and its SQL that is not about one table's pending frames."""

from collections.abc import Iterable
from typing import Any, NamedTuple
from uuid import UUID

import psycopg
from psycopg import Connection, sql
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from pgbulla.errors import OperationalError
from pgbulla.server.connection import VERSION

_CONNECTION_DEFAULTS: dict[str, Any] = {
    "connect_timeout": 10,
    "target_session_attrs": "read-write",
    "keepalives_idle": 30,
    "tcp_user_timeout": 60_000,
    "fallback_application_name": "bulla gateway",
}


class Table(NamedTuple):
    """`epoch_length` is known only if there is a budget. `granted` is whether to serve it."""

    uuid: bytes
    id: int
    name: str
    budget: int | None
    epoch_length: int
    granted: bool
    shards: int
    device_budget: int | None
    owner: bytes
    packed: bool


def connect(dsn: str) -> Connection[Any]:
    dsn = make_conninfo("", **_CONNECTION_DEFAULTS | conninfo_to_dict(dsn))
    connection = psycopg.connect(dsn, autocommit=True)
    try:
        connection.execute("SET search_path = pg_catalog, pg_temp")
        connection.execute("SET default_transaction_isolation = 'read committed'")
        # A device erases what is acknowledged, so a commit must be on disk.
        connection.execute(
            "SELECT set_config('synchronous_commit', 'on', false)"
            " WHERE current_setting('synchronous_commit') = 'off'"
        )
        if not connection.execute(
            "SELECT 1 WHERE to_regclass('bulla_data.roster') IS NOT NULL"
        ).fetchone():
            raise OperationalError("the database is not set up for Bulla; run `bulla init`")
        connection.execute("SELECT bulla.check_database('gateway', %s)", [VERSION])
        connection.execute("SELECT bulla.gateway_setup()")
    except psycopg.Error:
        connection.close()
        raise
    return connection


def find_table(connection: Connection[Any], uuid: bytes) -> Table | None:
    row = connection.execute(
        "SELECT id, name, budget, coalesce(epoch_length, 0), bulla.may_write(id), shards,"
        " device_budget, owner, packed FROM bulla_data.tables WHERE uuid = %s",
        [UUID(bytes=uuid)],
    ).fetchone()
    return Table(uuid, *row) if row else None


def sweep_pending(connection: Connection[Any]) -> None:
    connection.execute("SELECT bulla.sweep_pending()")


def set_aside(
    connection: Connection[Any], rows: Iterable[tuple[str, str, str, int, bytes]], keep: int
) -> None:
    """Adds rows of (source, reason, detail, size, frame), and keeps only the newest."""
    columns = "source, reason, detail, size, frame"
    with connection.transaction(), connection.cursor() as cursor:
        with cursor.copy(f"COPY bulla_data.set_aside ({columns}) FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)
        cursor.execute(
            "DELETE FROM bulla_data.set_aside"
            " WHERE id <= (SELECT max(id) FROM bulla_data.set_aside) - %s",
            [keep],
        )


def dictionaries(connection: Connection[Any], table: str) -> dict[int, str]:
    """Each order term's. A shard has none, since its coordinator places the tokens."""
    query = (
        "SELECT term, dictionary FROM bulla.device_terms(%s), bulla.find_table(%s)"
        " WHERE dictionary IS NOT NULL AND NOT is_shard"
    )
    return dict(connection.execute(query, [table, table]).fetchall())


def unplaced_tokens(
    connection: Connection[Any], dictionary: str, longest: int, other_than: list[bytes], count: int
) -> list[bytes]:
    query = sql.SQL(
        "SELECT DISTINCT token FROM {} WHERE length(token) <= %s"
        " AND token NOT IN (SELECT unnest(%s::bytea[])) ORDER BY token LIMIT %s"
    ).format(sql.Identifier("bulla_data", f"{dictionary}_pending"))
    return [token for (token,) in connection.execute(query, [longest, other_than, count])]


def place_token(
    connection: Connection[Any],
    dictionary: str,
    token: bytes,
    bounds: tuple[bytes | None, bytes | None],
    most: int,
) -> list[bytes]:
    """Returns some of the tokens between the bounds. If there are none, the token is placed."""
    [(node,)] = connection.execute(
        "SELECT bulla.order_place(%s, %s, %s, %s, %s)", [dictionary, token, *bounds, most]
    ).fetchall()
    return list(node)
