"""Finding a table, and writing a batch to the pending tables."""

from collections.abc import Sequence
from typing import Any, NamedTuple
from uuid import UUID

from psycopg import Connection

from pgbulla.gateway.intake import Intake


class Table(NamedTuple):
    """`epoch_length` is known only if there is a budget. `granted` is whether to serve it."""

    uuid: bytes
    id: int
    name: str
    budget: int | None
    epoch_length: int
    granted: bool
    shards: int


def find_table(connection: Connection[Any], uuid: bytes) -> Table | None:
    row = connection.execute(
        "SELECT id, name, budget, coalesce(epoch_length, 0), bulla.may_write(id), shards"
        " FROM bulla_data.tables WHERE uuid = %s",
        [UUID(bytes=uuid)],
    ).fetchone()
    return Table(uuid, *row) if row else None


def execute_rows(
    connection: Connection[Any], statement: str, table_id: int, rows: Sequence[tuple[object, ...]]
) -> None:
    """The statement takes the table's id, and then an array for each column."""
    if rows:
        connection.execute(statement, [table_id, *map(list, zip(*rows, strict=True))])


def write_records(connection: Connection[Any], table_id: int, intakes: list[Intake]) -> None:
    with connection.cursor().copy(
        "COPY bulla_data.pending_records FROM STDIN (FORMAT binary)"
    ) as copy:
        copy.set_types(["integer", "integer", "bigint", "bytea"])
        for intake in intakes:
            device = intake.number
            for seq, body in intake.fresh.items():
                copy.write_row((table_id, device, seq, body))
    execute_rows(
        connection,
        "INSERT INTO bulla_data.pending_records AS p"
        " SELECT %s, * FROM unnest(%b::integer[], %b::bigint[], %b::bytea[])"
        " ON CONFLICT (table_id, device, seq)"
        " DO UPDATE SET body = excluded.body WHERE p.body <> excluded.body",
        table_id,
        [(i.number, seq, body) for i in intakes for seq, body in i.again.items()],
    )


def write_parts(connection: Connection[Any], table_id: int, intakes: list[Intake]) -> None:
    execute_rows(
        connection,
        "INSERT INTO bulla_data.pending_parts AS p"
        " SELECT %s, * FROM unnest(%b::integer[], %b::bigint[], %b::smallint[], %b::bytea[])"
        " ON CONFLICT (table_id, device, epoch, place)"
        " DO UPDATE SET body = excluded.body WHERE p.body <> excluded.body",
        table_id,
        [(i.number, *at, body) for i in intakes for at, body in i.parts.items()],
    )


def write_progress(connection: Connection[Any], table_id: int, intakes: list[Intake]) -> None:
    execute_rows(
        connection,
        "INSERT INTO bulla_data.pending AS p"
        " SELECT %s, * FROM unnest(%b::integer[], %b::bytea[], %b::bigint[], %b::bigint[])"
        " ON CONFLICT (table_id, device)"
        " DO UPDATE SET next_seq = excluded.next_seq, charged = excluded.charged"
        " WHERE p <> excluded",
        table_id,
        [(i.number, i.public_key, i.next_seq, i.charged) for i in intakes],
    )
