"""Saving all that an answer rests on, and serving it again without a server."""

import json
from base64 import b64decode, b64encode
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from operator import index
from pathlib import Path
from typing import Any, Self, cast

import numpy as np

from pgbulla.core.history import NODE_SIZE, Integers, Mask, parse_nodes
from pgbulla.core.sample import Sample
from pgbulla.errors import DataError
from pgbulla.keyring.files import export
from pgbulla.keyring.keyring import Keyring
from pgbulla.manifest.objects import Pointer
from pgbulla.manifest.state import Table
from pgbulla.model.schema import MAX_TIME, MIN_TIME
from pgbulla.read.session import Session, Snapshot
from pgbulla.server.connection import READING, Ahead, Server
from pgbulla.server.proofs import Prover, Selection
from pgbulla.verify.pins import Seen
from pgbulla.verify.portion import Piece

VERSION = 1
# A reader that passed over them would take a part for the whole.
_WITH_PARTS = 2


@dataclass
class Evidence:
    """`items` has the server's bytes, by "entry" or "<table id>/<kind>", and then by number.

    `parts` has the pieces of each table that stood for a grantee's part of it.
    """

    query: str = ""
    time_zone: str = ""
    now: str = ""
    items: defaultdict[str, dict[int, bytes]] = field(default_factory=lambda: defaultdict(dict))
    as_sealed: bool = False
    parts: dict[str, list[Piece]] = field(default_factory=dict)

    def of(self, table: Table, kind: str) -> dict[int, bytes]:
        return self.items[f"{table.id}/{kind}"]

    @property
    def discloses(self) -> bool:
        return any(found for kind, found in self.items.items() if kind.endswith("_key"))

    def save(self, path: Path) -> None:
        items = {
            kind: {number: b64encode(data).decode() for number, data in found.items()}
            for kind, found in self.items.items()
        }
        version = _WITH_PARTS if self.parts else VERSION
        text = json.dumps({"version": version} | vars(self) | {"items": items}, indent=1)
        if self.discloses:
            export(path, text.encode())
        else:
            path.write_text(text)

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            stored = json.loads(path.read_bytes())
            if stored["version"] not in (VERSION, _WITH_PARTS):
                raise DataError(f"{path} is in format {stored['version']}: upgrade pgbulla")
            now = datetime.fromisoformat(stored["now"]).isoformat()
            evidence = cls(str(stored["query"]), str(stored["time_zone"]), now)
            evidence.as_sealed = stored.get("as_sealed") is True
            for name, pieces in stored.get("parts", {}).items():
                evidence.parts[name] = [
                    Piece(tuple(map(index, devices)), index(first), index(last))
                    for devices, first, last in pieces
                ]
            for kind, found in stored["items"].items():
                evidence.items[kind] = {int(at): b64decode(data) for at, data in found.items()}
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            raise DataError(f"{path} is not a proof file") from None
        return evidence


class RecordingSession(Session):
    """Starts with nothing remembered, so that all evidence passes through it."""

    def __init__(self, server: Server, keyring: Keyring, evidence: Evidence) -> None:
        super().__init__(server, keyring)
        self._items = evidence.items

    def entries(self, first: int) -> list[bytes]:
        entries = super().entries(first)
        self._items["entry"].update(enumerate(entries, first))
        return entries

    def objects(self, pointers: Sequence[Pointer]) -> Mapping[bytes, bytes]:
        offered = super().objects(pointers)
        self._items["object"].update({object_number(hash): body for hash, body in offered.items()})
        return offered

    def prover(self, table: Table) -> Prover:
        return _Recorder(self.server, table, self._items)


class ReplaySession(Session):
    """A proof is about the past, so it moves no pin. See verify/proofs.py for their say."""

    saved = True

    def __init__(self, keyring: Keyring, evidence: Evidence) -> None:
        super().__init__(cast(Server, None), keyring, pinned=False)
        self._items = evidence.items

    def close(self) -> None:
        self.keyring.close()

    @contextmanager
    def snapshot(
        self, mode: str = READING, lock: str = "", ahead: Sequence[Ahead] = ()
    ) -> Iterator[Snapshot]:
        yield self.view(Seen())

    def entries(self, first: int) -> list[bytes]:
        return [entry for _, entry in sorted(self._items["entry"].items())][first:]

    def objects(self, pointers: Sequence[Pointer]) -> Mapping[bytes, bytes]:
        saved = self._items["object"]
        return {
            p.hash: saved[object_number(p.hash)] for p in pointers if object_number(p.hash) in saved
        }

    def disclosed_key(self, pointer: Pointer) -> bytes | None:
        return self._items["object_key"].get(object_number(pointer.hash))

    def prover(self, table: Table) -> Prover:
        return _Replayer(self.server, table, self._items)


def object_number(hash: bytes) -> int:
    return int.from_bytes(hash[:32], "big")


def _place(device: int, epoch: int) -> int:
    return device << 32 | epoch


class _Stored(Prover):
    def __init__(self, server: Server, table: Table, items: dict[str, dict[int, bytes]]) -> None:
        super().__init__(server, table)
        self._items = items

    def epoch_batches(
        self, batches: Sequence[Integers], selection: Selection | None = None
    ) -> Iterator[list[Any]]:
        return map(self.epochs, batches)

    def _of(self, kind: str) -> dict[int, bytes]:
        return self._items[f"{self._table.id}/{kind}"]


class _Recorder(_Stored):
    def heads(self, names: Sequence[str] | None) -> dict[int, bytes | None]:
        seals = super().heads(names)
        self._of("head").update({device: seal or b"" for device, seal in seals.items()})
        return seals

    def nodes(
        self, ids: Integers, window: tuple[int, int] = (MIN_TIME, MAX_TIME), span: int | None = None
    ) -> bytes:
        data = super().nodes(ids, window, span)
        for at, id in enumerate(parse_nodes(data)["id"].tolist()):
            self._of("node").setdefault(id, data[at * NODE_SIZE : (at + 1) * NODE_SIZE])
        return data

    def parts(self, ids: Integers, part: str) -> bytes:
        data, at = super().parts(ids, part), 0
        nodes = parse_nodes(b"".join(self._of("node")[id] for id in ids.tolist()))
        for id, size in zip(ids.tolist(), nodes[f"{part}_size"].tolist(), strict=True):
            self._of(part)[id], at = data[at : at + size], at + size
        return data

    def epochs(
        self, leaves: Integers, selection: Selection | None = None
    ) -> list[tuple[int, bytes | None, bytes | None]]:
        """Whole packs, so that one serves every scan of the query."""
        epochs = super().epochs(leaves)
        for id, seal, pack in epochs:
            self._of("seal")[id], self._of("pack")[id] = seal or b"", pack or b""
        return epochs

    def sample(
        self, leaves: Integers, sample: Sample
    ) -> list[tuple[int, bytes | None, bytes | None]]:
        epochs = super().sample(leaves, sample)
        for id, seal, pack in epochs:
            self._of("proof")[id], self._of("sample")[id] = seal or b"", pack or b""
        return epochs

    def seals(self, leaves: Sequence[int]) -> dict[int, bytes]:
        self._of("seal").update(seals := super().seals(leaves))
        return seals

    def paths(self, epochs: Sequence[tuple[int, int]]) -> dict[tuple[int, int], bytes]:
        proofs = super().paths(epochs)
        self._of("path_proof").update({_place(*at): proofs[at] for at in epochs if at in proofs})
        return proofs

    def seed(self) -> int:
        self._of("seed")[0] = (seed := super().seed()).to_bytes(8, "little")
        return seed


class _Replayer(_Stored):
    def sample(
        self, leaves: Integers, sample: Sample
    ) -> list[tuple[int, bytes | None, bytes | None]]:
        proofs, packs = self._of("proof"), self._of("sample")
        return [(id, proofs.get(id), packs.get(id)) for id in leaves.tolist()]

    def seed(self) -> int:
        return int.from_bytes(self._of("seed").get(0, b"")[:8], "little")

    def seals(self, leaves: Sequence[int]) -> dict[int, bytes]:
        return self._of("seal")

    def paths(self, epochs: Sequence[tuple[int, int]]) -> dict[tuple[int, int], bytes]:
        if self.has_epoch_paths:
            saved = self._of("path_proof")
            return {at: saved[_place(*at)] for at in epochs if _place(*at) in saved}
        saved = self._of("path")
        return {at: saved[at[0]] for at in epochs if at[0] in saved}

    @property
    def has_epoch_paths(self) -> bool:
        """0.1.0 saved one path proof for each device, under the kind "path"."""
        return bool(self._of("path_proof"))

    def chosen(self, ids: Integers, part: str) -> Mask:
        saved = self._of(part)
        return np.array([id in saved for id in ids.tolist()], np.bool_)

    def look_ahead(self, needed: Integers, likely: Integers, parts: Sequence[str]) -> None:
        pass

    def heads(self, names: Sequence[str] | None) -> dict[int, Any]:
        return self._of("head")

    def nodes(
        self, ids: Integers, window: tuple[int, int] = (MIN_TIME, MAX_TIME), span: int | None = None
    ) -> bytes:
        return self.parts(ids, "node")

    def parts(self, ids: Integers, part: str) -> bytes:
        return b"".join(self._of(part).get(id, b"") for id in ids.tolist())

    def epochs(
        self, leaves: Integers, selection: Selection | None = None
    ) -> list[tuple[int, bytes | None, bytes | None]]:
        return [(id, self._of("seal").get(id), self._of("pack").get(id)) for id in leaves.tolist()]
