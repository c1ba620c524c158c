"""Finding a table's loads. Each is the epochs that one incarnation on a host wrote."""

import json
from collections.abc import Container, Sequence
from dataclasses import dataclass

import numpy as np

from pgbulla.core import boxes
from pgbulla.errors import NotSupportedError
from pgbulla.manifest.exclusions import Exclusion
from pgbulla.manifest.state import Table
from pgbulla.read.session import Session, Snapshot
from pgbulla.server import exclusions as server
from pgbulla.verify.history import History
from pgbulla.verify.loads import nodes_by_load, open_note, sealed_at

NOTE_VERSION = 1
ID_BYTES = 6
_NAMES_KEPT = 100


@dataclass(frozen=True)
class Load:
    """`files` has the first of `file_count` names; an INSERT has none.

    Once it is retracted, its seals are gone, and with them the time `at` which it was made.
    """

    id: str
    table: str
    at: int | None
    devices: int
    records: int
    times: tuple[int, int] | None
    files: Sequence[str]
    file_count: int
    retraction: Exclusion | None = None


def load_id(incarnation: bytes) -> str:
    return incarnation[:ID_BYTES].hex()


def note_files(session: Session, table: Table, incarnation: bytes, names: Sequence[str]) -> None:
    note = {"version": NOTE_VERSION, "files": names[:_NAMES_KEPT], "count": len(names)}
    box = boxes.close(json.dumps(note).encode(), _note_key(session, table, incarnation))
    server.save_note(session.server, table, incarnation, box)


def _note_key(session: Session, table: Table, incarnation: bytes) -> bytes:
    return session.keyring.secret("loads", table.uuid.bytes + incarnation)


def hosts_history(snapshot: Snapshot, table: Table) -> tuple[History, dict[int, bytes]]:
    """Of the devices that hosts write as or once did, with the key by which they sign."""
    keyring = snapshot.session.keyring
    keyring.require_owner()
    keys = {d.number: keyring.signing_key(table, d.number).public for d in table.roster}
    devices = [d for d in table.roster if any(key == keys[d.number] for _, key in d.signers)]
    return snapshot.history(table, devices), keys


def list_loads(session: Session, names: Sequence[str] = ()) -> list[Load]:
    """Of these tables or all: those that were retracted, then the others, oldest first."""

    def listed(snapshot: Snapshot) -> list[Load]:
        tables = map(snapshot.table, dict.fromkeys(names) or snapshot.manifest.tables)
        return [load for table in tables for load in _loads_of(snapshot, table)]

    return sorted(session.read(listed), key=lambda load: load.at or 0)


def _loads_of(snapshot: Snapshot, table: Table) -> list[Load]:
    session, found = snapshot.session, []
    by_load = nodes_by_load(*hosts_history(snapshot, table))
    seals = session.prover(table).seals([int(n["id"][0]) for n in by_load.values()])
    files = _files(session, table, {*map(load_id, by_load), *(e.load for e in table.exclusions)})
    for gone in table.exclusions:
        if gone.load:
            counts, named = (gone.devices, gone.records), files.get(gone.load, ([], 0))
            found.append(Load(gone.load, table.name, None, *counts, gone.times, *named, gone))
    for incarnation, nodes in by_load.items():
        id, at = load_id(incarnation), sealed_at(table, nodes[:1], seals)
        counts = len(np.unique(nodes["device"])), int(nodes["rows"].sum())
        times = int(nodes["min_time"].min()), int(nodes["max_time"].max())
        found.append(Load(id, table.name, at, *counts, times, *files.get(id, ([], 0))))
    return found


def _files(
    session: Session, table: Table, ids: Container[str | None]
) -> dict[str, tuple[list[str], int]]:
    files = {}
    for incarnation, box in server.notes(session.server, table).items():
        if (id := load_id(incarnation)) not in ids:
            continue
        note = open_note(table, id, box, _note_key(session, table, incarnation))
        if note["version"] != NOTE_VERSION:
            raise NotSupportedError(f"load {id} is from a later pgbulla: upgrade")
        files[id] = note["files"], note["count"]
    return files
