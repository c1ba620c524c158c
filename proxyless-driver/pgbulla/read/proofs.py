"""Gathering what a saved proof is held against: the keyring's pins and, if asked, the server."""

from dataclasses import replace

from pgbulla.keyring.keyring import Keyring
from pgbulla.manifest.state import Manifest
from pgbulla.read.session import Session, Snapshot
from pgbulla.verify.manifest import ManifestPin
from pgbulla.verify.proofs import Basis, Known, check_database, check_extended, check_proof
from pgbulla.verify.verdict import Verdict

_ALL_ROWS = "its definition and all rows, with any deleted since it was last stored whole"


def held(proof: Session, verdict: Verdict) -> tuple[Verdict, Basis]:
    """`proof` is the session that recorded or replayed it."""
    known = _known(proof.keyring, proof.manifest)
    verdict, basis = check_proof(proof.manifest, proof.heads, known, verdict)
    if proof.opened is not None:
        objects = {
            name: "its definition" if len(keys) == 1 else _ALL_ROWS
            for name, keys in proof.opened_objects.items()
        }
        basis = replace(basis, disclosed=list(proof.opened.values()), disclosed_objects=objects)
    return verdict, basis


def witness(recording: Session) -> None:
    """Its heads have just been pinned, and will stay good when their keys are replaced."""
    for table, heads in recording.heads.items():
        pins = [(number, head.pin) for number, head in heads.items()]
        recording.keyring.pins.archive.witness(table, pins)


def confirm(proof: Session, live: Session) -> None:
    """Has the server prove that today's histories extend the proof's."""

    def read(snapshot: Snapshot) -> None:
        check_database(proof.manifest, snapshot.manifest.database)
        for table in snapshot.manifest.tables.values():
            if saved := proof.heads.get(table.uuid):
                devices = [device for device in table.roster if device.number in saved]
                history = snapshot.history(table, devices, paths=False)
                pins = check_extended(table, history.heads, saved, history.walk())
                live.keyring.pins.archive.witness(table.uuid, pins)

    live.read(read)


def _known(keyring: Keyring, manifest: Manifest) -> Known:
    if not keyring.has_pins:
        return Known()
    seen, archive, database = keyring.pins.seen(), keyring.pins.archive, manifest.database
    pins = [ManifestPin(database, *pin) for _, pin in seen.rivals.get(database, ())]
    pins += [seen.manifests[database]] if database in seen.manifests else []
    tables = [table.uuid for table in manifest.tables.values()]
    return Known(
        [address for address, there in seen.addresses.items() if there == database],
        pins,
        max((archive.entries(pin.hash) for pin in pins), key=len, default=()),
        {t: [*seen.seals.get(t.bytes, {}).items(), *seen.rivals.get(t.bytes, ())] for t in tables},
        {table: archive.witnessed(table) for table in tables},
    )
