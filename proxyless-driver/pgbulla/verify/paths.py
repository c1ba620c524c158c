"""Checking that seals were endorsed by every relay of the path that the manifest fixes."""

from collections.abc import Callable, Mapping, Sequence

from pgbulla.core.history import parse_seal, seal_hash
from pgbulla.errors import AlteredError, MissingError, VerificationError
from pgbulla.manifest import Device, Table

Fetch = Callable[[Sequence[tuple[int, int]]], Mapping[tuple[int, int], bytes]]


def path_failures(
    table: Table, seals: Sequence[tuple[Device, bytes]], fetch: Fetch
) -> list[VerificationError]:
    """The seals are checked already. `fetch` gives the server's proofs, by device and epoch."""
    parsed = [(device, parse_seal(data)) for device, data in seals if device.paths]
    bound = [(d, seal, path) for d, seal in parsed if (path := d.path(seal.epoch))]
    if not bound:
        return []
    # Loading blst would slow the start of every command that meets no path.
    from pgbulla.path.proofs import Claim, Proof, check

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
            failures.append(AlteredError(f"the proof of the path {path} is malformed", *place))
        else:
            claims.append(Claim(path, seal_hash(seal), proof))
            places.append(place)
    for (path, _, proof), place, valid in zip(claims, places, check(claims), strict=True):
        if not valid or proof.hops != len(path.relays):
            failures.append(AlteredError(f"the proof is not that of the path {path}", *place))
    return failures
