"""ALTER TABLE SET (storage = ...). Each step commits, so it can be stopped and run again."""

from collections.abc import Callable

import psycopg

from pgbulla.errors import NotSupportedError
from pgbulla.manifest.state import Table
from pgbulla.owner.admin import amending
from pgbulla.owner.storage import check_packable, check_storage
from pgbulla.owner.unsealed import clear_unsealed
from pgbulla.read.session import Session
from pgbulla.server import exclusions, packing
from pgbulla.server.connection import WRITING

_ROWS_AT_ONCE = 100_000
# Whoever comes after a request for a lock waits too. So a request gives up soon, and is made again.
_FIRST_WAIT, _LONGEST_WAIT = 0.1, 10.0
_REMEDY = "keep its rows, or reset any terms first"


def set_storage(session: Session, table_name: str, storage: str) -> None:
    check_storage(storage)
    session.keyring.require_owner()
    table = session.read(lambda snapshot: snapshot.table(table_name))
    if storage == "packed":
        _pack(session, table)
    elif table.packed:
        raise NotSupportedError(
            f'"{table.name}" stays packed, since a columnar epoch has no single records: copy the'
            " data to a new table"
        )
    else:
        with amending(session):
            packing.abandon(session.server, table)


def _pack(session: Session, table: Table) -> None:
    server = session.server
    if not table.packed:
        check_packable(table, _REMEDY)
        clear_unsealed(session, table.name)
        with session.snapshot(WRITING):
            packing.start(server, table)
        _patiently(lambda: _catch_up(session, table), lambda wait: _finish(session, table, wait))
    if session.read(lambda _: packing.has_rows(server, table)):
        _patiently(
            lambda: exclusions.outwait_readers(server), lambda wait: _free(session, table, wait)
        )


def _patiently(prepare: Callable[[], None], attempt: Callable[[float], None]) -> None:
    errors, wait = psycopg.errors, _FIRST_WAIT
    while True:
        prepare()
        try:
            return attempt(wait)
        except (errors.LockNotAvailable, errors.DeadlockDetected, errors.SerializationFailure):
            wait = min(2 * wait, _LONGEST_WAIT)


def _catch_up(session: Session, table: Table) -> None:
    """Packs each device's epochs once over. What is sealed meanwhile is left for _finish()."""
    device: int | None = 0
    while device is not None:
        with session.snapshot(WRITING):
            device = packing.pack_some(session.server, table, device, _ROWS_AT_ONCE)


def _finish(session: Session, table: Table, wait: float) -> None:
    with amending(session) as amendment:
        if not (table := amendment.snapshot.table(table.name)).packed:
            check_packable(table, _REMEDY)
            packing.wait_at_most(session.server, wait)
            packing.finish(session.server, table)
            amendment.declare({"change": "set_storage", "table": table.name, "storage": "packed"})


def _free(session: Session, table: Table, wait: float) -> None:
    with session.snapshot(WRITING):
        packing.wait_at_most(session.server, wait)
        packing.drop_rows(session.server, table)
