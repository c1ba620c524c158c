"""Proofs for outsiders: putting keys into a proof, and reading one with no others."""

from collections import defaultdict
from collections.abc import Collection
from functools import cache
from typing import Any

from pgbulla.core import disclosed
from pgbulla.core.crypto import RangeKeys
from pgbulla.core.history import seal_in
from pgbulla.core.ids import device_of
from pgbulla.core.patches import PatchKeys
from pgbulla.errors import DataError
from pgbulla.keyring.keyring import Keyring
from pgbulla.manifest.corrections import Correction
from pgbulla.manifest.state import Manifest, Table
from pgbulla.query.evidence import Evidence, object_number
from pgbulla.read.session import Session
from pgbulla.verify.contents import check_seals


def disclose(recording: Session, evidence: Evidence, named: Collection[str]) -> None:
    """Adds the key of each epoch, node and patch that the session has opened.

    It has opened every view and reference table, so of those only the `named` are disclosed.
    """
    recording.opened_objects = {name: recording.opened_objects[name] for name in named}
    for boxes in recording.opened_objects.values():
        evidence.items["object_key"].update({object_number(at): key for at, key in boxes.items()})
    for opened in (recording.opened or {}).values():
        table, leaves, nodes = opened.table, opened.nodes("epoch"), opened.nodes("node")
        # A sample's seals come with their proofs.
        offered = evidence.of(table, "proof") | evidence.of(table, "seal")
        seals = check_seals(table, leaves, {id: seal_in(data) for id, data in offered.items()})
        for id, seal in zip(leaves["id"].tolist(), seals, strict=True):
            held = recording.keyring.range_keys(table, device_of(id))
            evidence.of(table, "epoch_key")[id] = disclosed.epoch_key(seal, held)
        for at, id in enumerate(nodes["id"].tolist()):
            held = recording.keyring.range_keys(table, device_of(id))
            key = disclosed.node_key(nodes, at, held, table.schema.epoch)
            evidence.of(table, "node_key")[id] = key
        for correction, leaf, period, _ in opened.patches.values():
            keys = recording.keyring.patch_keys(table, correction, leaf, period)
            assert keys
            evidence.of(table, "patch_key")[_place(correction, leaf, period)] = b"".join(keys)


def _place(correction: Correction, leaf: int, period: int) -> int:
    return correction.number << 128 | leaf << 64 | period % (1 << 64)


class Outsider(Keyring):
    """The owner's public key, and the keys in one proof. It has no files and no pins."""

    def __init__(self, owner_key: bytes, evidence: Evidence) -> None:
        self.owner_key, self.is_owner, self.grants = owner_key, False, []
        self._evidence, self._by_device = evidence, cache(self._sorted_out)

    @property
    def has_pins(self) -> bool:
        return False

    def require_keys(self) -> None:
        """Some answers need none."""

    def check_database(self, manifest: Manifest) -> None:
        """The verdict names it."""

    def access(self, table: Table) -> None:
        """The keys alone decide."""

    def range_keys(self, table: Table, device: int) -> RangeKeys:
        if not self._evidence.discloses:
            raise DataError("this proof has no keys: ask for one that was saved with --disclose")
        return self._by_device(table).get(device) or RangeKeys([])

    def patch_keys(
        self, table: Table, correction: Correction, leaf: int, period: int
    ) -> PatchKeys | None:
        keys = self._evidence.of(table, "patch_key").get(_place(correction, leaf, period), b"")
        size = disclosed.KEY_SIZE
        return PatchKeys(keys[:size], keys[size:]) if len(keys) == 2 * size else None

    def _sorted_out(self, table: Table) -> dict[int, RangeKeys]:
        found: dict[int, list[Any]] = defaultdict(list)
        for kind in disclosed.KINDS:
            for id, key in self._evidence.of(table, f"{kind}_key").items():
                if len(key) != disclosed.KEY_SIZE:
                    raise DataError("the proof has a key of the wrong size")
                found[device_of(id)].append((kind, id, key))
        return {device: disclosed.holding(keys) for device, keys in found.items()}
