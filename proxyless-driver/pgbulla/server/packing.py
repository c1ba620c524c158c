"""The steps of packing a table that has rows: see sql/conversion/convert.sql."""

from collections.abc import Iterator
from contextlib import contextmanager

import psycopg
from psycopg import sql

from pgbulla.core.ids import device_of
from pgbulla.errors import OperationalError
from pgbulla.manifest.state import Table
from pgbulla.server.changes import records_relation
from pgbulla.server.connection import Server
from pgbulla.server.upkeep import TermStore


def start(server: Server, table: Table) -> None:
    server.rows("SELECT bulla.start_packing(%s)", [table.name])


def abandon(server: Server, table: Table) -> None:
    server.rows("SELECT bulla.abandon_packing(%s)", [table.name])


def pack_some(server: Server, table: Table, first_device: int, most_rows: int) -> int | None:
    """Returns the device to go on from, or None if this was all."""
    query = "SELECT id, cost FROM bulla.unpacked_leaves(%s, %s::integer, %s::bigint)"
    found = TermStore(server, table).ask(query, [table.name, first_device, most_rows], int, int)
    if leaves := [id for id, _ in found]:
        with _refusing_damage(table):
            server.rows("SELECT bulla.pack_leaves(%s, %b::bigint[])", [table.name, leaves])
    return device_of(min(leaves)) if sum(cost for _, cost in found) >= most_rows else None


def wait_at_most(server: Server, seconds: float) -> None:
    """For each lock, until the transaction ends."""
    server.rows("SELECT set_config('lock_timeout', %s, true)", [f"{seconds * 1000:.0f}ms"])


def finish(server: Server, table: Table) -> None:
    with _refusing_damage(table):
        server.rows("SELECT bulla.finish_packing(%s)", [table.name])


def has_rows(server: Server, table: Table) -> bool:
    query = sql.SQL("SELECT 1 FROM {} LIMIT 1").format(records_relation(server, table))
    return bool(server.rows(query.as_string()))


def drop_rows(server: Server, table: Table) -> None:
    server.rows("SELECT bulla.drop_packed_rows(%s)", [table.name])


@contextmanager
def _refusing_damage(table: Table) -> Iterator[None]:
    errors = psycopg.errors
    try:
        yield
    except (errors.CheckViolation, errors.NotNullViolation, psycopg.DataError) as error:
        raise OperationalError(
            f'the server cannot pack "{table.name}" ({error.diag.message_primary}), and keeps its'
            " rows: run bulla audit"
        ) from None
