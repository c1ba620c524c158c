"""Telling the server what is excluded, having it deleted, and keeping notes on loads."""

import time
from collections.abc import Iterable, Sequence
from itertools import product
from typing import Any

import psycopg
from psycopg import sql

from pgbulla.errors import OperationalError
from pgbulla.manifest.exclusions import Gap
from pgbulla.manifest.state import Device, Table
from pgbulla.server.changes import records_relation, shard_count
from pgbulla.server.connection import WRITING, Server
from pgbulla.server.search import Sql
from pgbulla.server.upkeep import TermStore

_POLL_SECONDS = 0.05


def _gaps(devices: Iterable[Device]) -> list[list[int]]:
    """A list of the devices' numbers, and one for each field of their gaps."""
    gaps = [(device.number, *gap) for device in devices for gap in device.gaps]
    return [[gap[field] for gap in gaps] for field in range(1 + len(Gap._fields))]


def register(server: Server, table: Table, devices: Sequence[Device]) -> None:
    query = "SELECT bulla.exclude(%s, %b::integer[], %b::bigint[], %b::bigint[])"
    server.rows(query, [table.name, *_gaps(devices)[:3]])
    if table.budget:
        floors = table.least_rounds
        query = "SELECT bulla.hold_rounds(%s, %b::bigint[], %b::integer[])"
        server.rows(query, [table.name, list(floors), list(floors.values())])


def outwait_readers(server: Server) -> None:
    """Returns once the transactions that hold the manifest now have ended. It holds up none."""
    query = (
        "SELECT virtualtransaction FROM pg_catalog.pg_locks l, pg_catalog.pg_database d"
        " WHERE (d.datname, l.database) = (current_database(), d.oid) AND granted"
        " AND relation = 'bulla_data.manifest'::regclass"
    )
    running = set(server.rows(query))
    while running := running.intersection(server.rows(query)):
        time.sleep(_POLL_SECONDS)


def delete(server: Server, table: Table, devices: Sequence[Device]) -> None:
    query = f"SELECT bulla.delete_excluded(%s, %b::integer[]{', %b::bigint[]' * 4})"
    server.rows(query, [table.name, *_gaps(devices)])


def _lingering(store: TermStore, devices: Iterable[Device]) -> list[tuple[Any, ...]]:
    """The device's name and the seqs of each gap in which the server says it still has records."""
    if not (gaps := _gaps(devices))[0]:
        return []
    query = "SELECT * FROM bulla.lingering(%s, %b::integer[], %b::bigint[], %b::bigint[])"
    return store.ask(query, [store.table.name, gaps[0], *gaps[3:]], str, int, int)


def lingering(server: Server, table: Table) -> set[tuple[str, int]]:
    """The device's name and the first seq of each such gap."""
    return {(name, seq) for name, seq, _ in _lingering(TermStore(server, table), table.roster)}


def not_lingering(store: TermStore, devices: Iterable[Device]) -> list[Sql]:
    """The condition that a query on terms needs, if any excluded records are not deleted yet."""
    if not (found := _lingering(store, devices)):
        return []
    text = (
        "NOT EXISTS (SELECT FROM unnest(%b::text[], %b::bigint[], %b::bigint[])"
        ' AS gap (name, first, "end") WHERE name = device AND seq >= first AND seq < "end")'
    )
    return [Sql(text, tuple(map(list, zip(*found, strict=True))))]


def count_lingering(server: Server, table: Table) -> dict[str, int]:
    counts: dict[str, int] = {}
    store = TermStore(server, table)
    for name, first, end in _lingering(store, table.roster):
        query = f"SELECT count(*) FROM {store.records} WHERE device = %s AND seq >= %s AND seq < %s"
        found = [(end - first,)] if table.packed else store.ask(query, [name, first, end], int)
        counts[name] = counts.get(name, 0) + sum(n for (n,) in found)
    return counts


def _kinds(table: Table) -> list[str]:
    return ["records", "seals", "nodes", *(["packs"] if table.packed else [])]


def _relations(server: Server, table: Table) -> list[sql.Identifier]:
    others = [sql.Identifier("bulla_data", f"{kind}_{table.id}") for kind in _kinds(table)[1:]]
    return [records_relation(server, table), *others]


def rewrite(server: Server, table: Table) -> None:
    """One relation at a time, so that no reader or writer can deadlock with it."""
    # Deleted rows would be copied for any query older than their deletion, so those end first.
    with server.transaction(WRITING, "ACCESS EXCLUSIVE"):
        pass
    if shards := shard_count(server, table):
        for shard, kind in product(range(shards), _kinds(table)):
            server.rows(
                "SELECT bulla.rewrite_shard(%s, %s::integer, %s)", [table.name, shard, kind]
            )
    else:
        _vacuum(server, table)


def _vacuum(server: Server, table: Table) -> None:
    warnings: list[str] = []

    def notice(diagnostic: psycopg.errors.Diagnostic) -> None:
        if diagnostic.severity_nonlocalized == "WARNING":
            warnings.append(diagnostic.message_primary or "")

    server.connection.add_notice_handler(notice)
    try:
        for relation in _relations(server, table):
            server.connection.execute(sql.SQL("VACUUM (FULL, ANALYZE) {}").format(relation))
    finally:
        server.connection.remove_notice_handler(notice)
    if warnings:
        raise OperationalError(f"the records are deleted, but the disk is not freed: {warnings[0]}")


def save_note(server: Server, table: Table, incarnation: bytes, note: bytes) -> None:
    server.rows("INSERT INTO bulla_data.loads VALUES (%s, %s, %s)", [table.id, incarnation, note])


def notes(server: Server, table: Table) -> dict[bytes, bytes]:
    query = "SELECT incarnation, note FROM bulla_data.loads WHERE table_id = %s"
    return dict(TermStore(server, table).ask(query, [table.id], bytes, bytes))
