"""Checking that seals were endorsed by every relay of the path that the manifest fixes.

A seal is first tied to its device's history. Its epoch then picks the path from the manifest, and
the proof must be that path's multi-signature on the seal, with a hop for every relay.
"""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from pgbulla.core.binding import CoreError
from pgbulla.core.history import Chain, Nodes, Seal, epoch_hash, node_bytes, parse_seal, seal_hash
from pgbulla.core.ids import node_id
from pgbulla.errors import AlteredError, MissingError, VerificationError
from pgbulla.manifest.paths import Path
from pgbulla.manifest.state import Device, Table
from pgbulla.verify.failures import failure
from pgbulla.verify.heads import Head, peaks_at
from pgbulla.verify.tree import Walk

Fetch = Callable[[Sequence[tuple[int, int]]], Mapping[tuple[int, int], bytes]]

_MOST_REMEMBERED = 1 << 17
# Hashes of (path, seal, proof) that passed. The check depends on nothing else, and is slow.
_passed: set[bytes] = set()


class Endorsements(NamedTuple):
    """What one read showed of the paths of the epochs that its answer rests on.

    `checked` counts the epochs whose proofs passed, and `without_path` those that need none. The
    rest went unchecked: behind summaries, left out of a saved proof, or reached by terms.
    """

    checked: Mapping[Path, int] = {}
    without_path: int = 0
    summarised: int = 0
    not_saved: int = 0
    by_terms: bool = False

    def as_json(self) -> dict[str, Any]:
        unchecked = {name: getattr(self, name) for name in ("summarised", "not_saved", "by_terms")}
        return {
            "checked": [
                {"relays": [[r.name, r.fingerprint] for r in path.relays], "epochs": count}
                for path, count in self.checked.items()
            ],
            "unchecked": {name: count for name, count in unchecked.items() if count},
            "without_path": self.without_path,
        }


def newest_kept_seals(
    owner: bytes,
    table: Table,
    heads: Sequence[Head],
    fetch: Callable[[Sequence[int]], Mapping[int, bytes]],
    walk: Walk,
) -> list[tuple[Device, Seal]]:
    """Where a head's own seal is excluded, `fetch` gives an older one by the id of its leaf.

    That one is checked as a head is, against the peaks that the head's history had at the time.
    """
    older = {
        node_id(head.device.number, head.newest_kept): head
        for head in heads
        if head.newest_kept < head.pin.epochs - 1
    }
    sent = fetch(list(older)) if older else {}
    seals = {head.device.number: head.seal for head in heads}
    for leaf, head in older.items():
        number, epoch = head.device.number, head.newest_kept
        if leaf not in sent:
            raise MissingError("the seal is not there", table.name, head.device.name, epoch)
        chain, peaks = Chain(owner, table.uuid.bytes, number), peaks_at(head, epoch + 1, walk)
        key = head.device.signer(epoch)
        assert key
        try:
            seal = parse_seal(sent[leaf])
            chain.resume(seal, node_bytes(peaks), key)
        except CoreError as error:
            raise failure(error, "the seal is", table, number, epoch) from None
        # The root binds only the count that the seal itself states, and its epoch picks the path.
        if seal.epoch != epoch:
            raise AlteredError("the seal is out of place", table.name, head.device.name, epoch)
        seals[number] = Seal(sent[leaf])
    return [(head.device, seals[head.device.number]) for head in heads]


def epoch_failures(
    table: Table, leaves: Nodes, seals: Mapping[int, bytes], fetch: Fetch
) -> list[VerificationError]:
    """For trusted leaves. `seals` is the server's word, by the id of the leaf."""
    failures: list[VerificationError] = []
    bound = []
    for id, number, epoch, left in leaves[["id", "device", "epoch", "left"]].tolist():
        if not (device := table.roster[number]).path(epoch):
            continue
        place = table.name, device.name, epoch
        try:
            seal = parse_seal(seals[id])
        except KeyError:
            failures.append(MissingError("the seal is not there", *place))
        except CoreError as error:
            failures.append(failure(error, "the seal is", table, number, epoch))
        else:
            if (seal.device, seal.epoch, epoch_hash(seal)) == (number, epoch, left):
                bound.append((device, Seal(seals[id])))
            else:
                failures.append(AlteredError("the seal is out of place", *place))
    return failures + path_failures(table, bound, fetch)


def path_failures(
    table: Table, seals: Sequence[tuple[Device, Seal]], fetch: Fetch
) -> list[VerificationError]:
    """The seals are checked already. `fetch` gives the server's proofs, by device and epoch."""
    parsed = [(device, parse_seal(data)) for device, data in seals if device.paths]
    bound = [(d, seal, path) for d, seal in parsed if (path := d.path(seal.epoch))]
    if not bound:
        return []
    # Loading blst would slow the start of every command that meets no path.
    from pgbulla.manifest.endorsements import Claim, Proof, check

    sent = fetch([(device.number, seal.epoch) for device, seal, _ in bound])
    failures: list[VerificationError] = []
    claims, places = [], []
    for device, seal, path in bound:
        place = table.name, device.name, seal.epoch
        if (data := sent.get((device.number, seal.epoch))) is None:
            failures.append(MissingError(f"there is no proof of the path {path}", *place))
            continue
        if (mark := hashlib.sha256(path.hash + seal_hash(seal) + data).digest()) in _passed:
            continue
        try:
            proof = Proof.parse(data)
        except ValueError:
            problem = f"the proof of the path {path} is malformed, or in a later format"
            failures.append(AlteredError(problem, *place))
        else:
            claims.append(Claim(path, seal_hash(seal), proof))
            places.append((place, mark))
    if len(_passed) > _MOST_REMEMBERED:
        _passed.clear()
    for (path, _, proof), (place, mark), valid in zip(claims, places, check(claims), strict=True):
        if valid and proof.hops == len(path.relays):
            _passed.add(mark)
        else:
            failures.append(AlteredError(f"the proof is not that of the path {path}", *place))
    return failures
