"""Checking that seals were endorsed by every relay of the path that the manifest fixes."""

from collections.abc import Callable, Mapping, Sequence

from pgbulla.core.binding import CoreError
from pgbulla.core.history import Chain, node_bytes, parse_seal, seal_hash
from pgbulla.errors import AlteredError, MissingError, VerificationError
from pgbulla.manifest.state import Device, Table
from pgbulla.verify.failures import failure
from pgbulla.verify.heads import Head, peaks_at
from pgbulla.verify.tree import Walk

Fetch = Callable[[Sequence[tuple[int, int]]], Mapping[tuple[int, int], bytes]]


def newest_kept_seals(
    owner: bytes,
    table: Table,
    heads: Sequence[Head],
    fetch: Callable[[Sequence[int]], Mapping[int, bytes]],
    walk: Walk,
) -> list[tuple[Device, bytes]]:
    """Where a head's own seal is excluded, `fetch` gives an older one by the id of its leaf.

    That one is checked as a head is, against the peaks that the head's history had at the time.
    """
    older = {
        head.device.number << 38 | head.newest_kept << 6: head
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
        seals[number] = sent[leaf]
    return [(head.device, seals[head.device.number]) for head in heads]


def path_failures(
    table: Table, seals: Sequence[tuple[Device, bytes]], fetch: Fetch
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
        try:
            proof = Proof.parse(sent[device.number, seal.epoch])
        except KeyError:
            failures.append(MissingError(f"there is no proof of the path {path}", *place))
        except ValueError:
            problem = f"the proof of the path {path} is malformed, or in a later format"
            failures.append(AlteredError(problem, *place))
        else:
            claims.append(Claim(path, seal_hash(seal), proof))
            places.append(place)
    for (path, _, proof), place, valid in zip(claims, places, check(claims), strict=True):
        if not valid or proof.hops != len(path.relays):
            failures.append(AlteredError(f"the proof is not that of the path {path}", *place))
    return failures
