"""Writing to the server."""

from collections.abc import Callable, Sequence
from functools import partial

import psycopg
from psycopg import sql

from pgbulla.core.rows import COPY_HEADER, COPY_TRAILER
from pgbulla.errors import OperationalError
from pgbulla.manifest.state import Device, Table
from pgbulla.server.connection import Server


def locale(server: Server) -> dict[str, str]:
    """How the database orders text, as options of initdb."""
    query = "SELECT to_jsonb(d) FROM pg_database d WHERE datname = current_database()"
    [(found,)] = server.rows(query)
    options = {"lc-collate": str(found["datcollate"]), "lc-ctype": str(found["datctype"])}
    if found.get("datlocprovider") == "i":
        icu = found.get("datlocale") or found["daticulocale"]
        options |= {"locale-provider": "icu", "icu-locale": str(icu)}
    return options


def append_entry(server: Server, serial: int, entry: bytes, hash: bytes) -> None:
    server.rows("INSERT INTO bulla_data.manifest VALUES (%s, %s)", [serial, entry])
    server.rows("INSERT INTO bulla_data.entry_hashes VALUES (%s) ON CONFLICT DO NOTHING", [hash])


def create_table(server: Server, owner: bytes, table: Table) -> None:
    # The default search path of a role named bulla starts with the schema of our functions.
    schema = "(array_remove(current_schemas(false), 'bulla'))[1]"
    query = f"SELECT bulla.create_table(%s::integer, %s, %s, {schema}, %s)"
    server.rows(query, [table.id, table.uuid, owner, table.name])


def set_signing(server: Server, table: Table) -> None:
    query = (
        "UPDATE bulla_data.tables SET signing = %s, budget = %s, device_budget = %s,"
        " epoch_length = %s WHERE id = %s"
    )
    server.rows(
        query, [table.signing, table.budget, table.device_budget, table.schema.epoch, table.id]
    )


def set_packed(server: Server, table: str) -> None:
    server.rows("SELECT bulla.set_packed(%s)", [table])


def apply_budget(server: Server, table: Table) -> None:
    try:
        server.rows("SELECT count(*) FROM bulla.apply_budget(%s)", [table.name])
    except psycopg.errors.CheckViolation as error:
        raise OperationalError(
            f"the server refused the rows ({error.diag.message_primary}): run bulla audit"
        ) from None


def drop_table(server: Server, table: Table) -> None:
    server.rows("SELECT bulla.drop_table(%s)", [table.name])


def enrol(server: Server, table: Table, devices: Sequence[Device]) -> None:
    query = "SELECT bulla.enrol_all(%s, %s::integer[], %s::text[], %s::bytea[])"
    fields = zip(*[(d.number, d.name, d.signers[-1][1]) for d in devices], strict=True)
    server.rows(query, [table.name, *map(list, fields)])


def lock_devices(server: Server, table: str, names: Sequence[str]) -> None:
    server.rows("SELECT bulla.lock_devices(%s, %s::text[])", [table, list(names)])


def records_relation(server: Server, table: Table) -> sql.Identifier:
    [(schema,)] = server.rows("SELECT schema FROM bulla_data.tables WHERE id = %s", [table.id])
    return sql.Identifier(schema, table.name)


def shard_count(server: Server, table: Table) -> int:
    match server.rows("SELECT shards FROM bulla_data.tables WHERE id = %s", [table.id]):
        case [(int(shards),)]:
            return shards
    return 0


def is_distributed(server: Server, table: Table) -> bool:
    return shard_count(server, table) > 0


def record_sender(server: Server, table: Table) -> Callable[[memoryview, Sequence[str]], None]:
    """For one transaction. It takes the rows of a binary COPY, and the names of their terms."""
    relation = records_relation(server, table)
    if not is_distributed(server, table):
        return partial(_copy_records, server, relation)
    # postgres_fdw sends a COPY row by row, and an INSERT in batches. A table for each batch would
    # hold a lock for each until the commit.
    staged = sql.Identifier("pg_temp", f"bulla_staged_{table.id}")
    creating = sql.SQL("CREATE TABLE {} (LIKE {}) ON COMMIT DROP").format(staged, relation)
    moving = sql.SQL("INSERT INTO {0} TABLE {1}; TRUNCATE {1}").format(relation, staged)
    server.connection.execute(creating)

    def send(data: memoryview, extras: Sequence[str]) -> None:
        _copy_records(server, staged, data, extras)
        server.connection.execute(moving)

    return send


def _copy_records(
    server: Server, relation: sql.Identifier, data: memoryview, extras: Sequence[str]
) -> None:
    columns = sql.SQL(", ").join(map(sql.Identifier, ["device", "seq", "time", "payload", *extras]))
    statement = sql.SQL("COPY {} ({}) FROM STDIN (FORMAT binary)").format(relation, columns)
    with server.connection.cursor() as cursor, cursor.copy(statement) as copy:
        for part in (COPY_HEADER, data, COPY_TRAILER):
            copy.write(part)


def accept(server: Server, table: Table, device: Device, bundles: list[bytes]) -> None:
    try:
        server.rows("SELECT bulla.accept(%s, %s, %b)", [table.name, device.name, bundles])
    except psycopg.errors.CheckViolation as error:
        raise OperationalError(
            f'the server refused the seals of device "{device.name}"'
            f" ({error.diag.message_primary}): run bulla audit, and bulla maintain if it finds"
            " more records than are sealed"
        ) from None


def accept_packs(
    server: Server, table: Table, devices: list[str], bundles: list[bytes], packs: list[bytes]
) -> None:
    """Each epoch has an item in each list."""
    query = "SELECT bulla.accept_packs(%s, %b::text[], %b::bytea[], %b::bytea[])"
    try:
        server.rows(query, [table.name, devices, bundles, packs])
    except psycopg.errors.CheckViolation as error:
        raise OperationalError(
            f"the server refused the epochs ({error.diag.message_primary}): run bulla audit"
        ) from None


def set_path(server: Server, table: Table, devices: Sequence[Device], path: bytes | None) -> None:
    numbers = [device.number for device in devices]
    server.rows("SELECT bulla.set_path(%s, %s::integer[], %s::bytea)", [table.name, numbers, path])
