"""Finding a table's loads. Each is the epochs that one incarnation on a host wrote."""

import json
from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass

import numpy as np

from pgbulla.core import boxes
from pgbulla.core.history import NODE, SEAL_SIZE, Nodes, join, parse_seal, pick
from pgbulla.core.records import epoch_hash
from pgbulla.errors import AlteredError, MissingError, NotSupportedError
from pgbulla.manifest.exclusions import Exclusion
from pgbulla.manifest.state import Table
from pgbulla.read.session import Session, Snapshot
from pgbulla.server import exclusions as server
from pgbulla.verify.history import History

NOTE_VERSION = 1
ID_BYTES = 6
_NAMES_KEPT = 100
_NO_ONE = np.zeros(1, NODE)["incarnation"]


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


def nodes_by_load(history: History, host_keys: dict[int, bytes]) -> dict[bytes, Nodes]:
    """By incarnation, sorted nodes that cover what is left of each load. The first is a leaf.

    A node names the writer of its last epoch, and a writer's epochs are consecutive. So a node that
    names the same writer as the one before it is all that writer's, and need not be opened.
    """
    walk, nodes = history.walk(), history.roots
    while len(nodes := pick(nodes, nodes["rows"] > 0)):
        nodes = nodes.take(np.argsort(nodes["id"]))
        writers, mixed = nodes["incarnation"], np.ones(len(nodes), np.bool_)
        mixed[1:] = (writers[1:] != writers[:-1]) | (np.diff(nodes["device"]) != 0)
        mixed = (mixed | (writers == _NO_ONE)) & (nodes["height"] > 0)
        if not mixed.any():
            break
        nodes = join([pick(nodes, ~mixed), walk.children(pick(nodes, mixed))])
    places, roster = defaultdict(list), history.table.roster
    for at, (device, epoch, writer) in enumerate(
        nodes[["device", "epoch", "incarnation"]].tolist()
    ):
        if roster[device].signer(epoch) == host_keys[device]:
            places[writer].append(at)
    return {writer: nodes.take(at) for writer, at in places.items()}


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
        id, at = load_id(incarnation), _sealed_at(table, nodes[0], seals)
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
        try:
            note = json.loads(boxes.open_box(box, _note_key(session, table, incarnation)))
        except ValueError:
            raise AlteredError(f"the note on load {id} has been changed", table.name) from None
        if note["version"] != NOTE_VERSION:
            raise NotSupportedError(f"load {id} is from a later pgbulla: upgrade")
        files[id] = note["files"], note["count"]
    return files


def _sealed_at(table: Table, leaf: np.void, seals: dict[int, bytes]) -> int:
    """The leaf commits to all of a seal but its history root and signature."""
    place = table.name, table.roster[leaf["device"]].name, int(leaf["epoch"])
    if (seal := seals.get(int(leaf["id"]))) is None:
        raise MissingError("the seal is not there", *place)
    if len(seal) != SEAL_SIZE or epoch_hash(seal) != bytes(leaf["left"]):
        raise AlteredError("the seal is not the one in the history", *place)
    return int(parse_seal(seal).sealed_at)
