"""Making and checking path proofs: BLS multi-signatures on BLS12-381, from blst. No I/O.

A proof of n hops asserts: the path's first n relays each endorsed this seal for this path, and an
honest one did so only after checking the proof of those before it.
"""

import secrets
import struct
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple, Self

from chia_rs import AugSchemeMPL, G1Element, G2Element

from pgbulla.errors import DataError
from pgbulla.path import MAX_HOPS, Path, Relay

VERSION = 1
_PROOF = struct.Struct("<BBq96s")
PROOF_SIZE = _PROOF.size
_POSSESSION = b"bulla/1/possession\0"
_ENDORSEMENT = b"bulla/1/endorsement\0"
_WEIGHT_BITS = 64


class Proof(NamedTuple):
    """`time` is when the first relay endorsed, in microseconds."""

    hops: int
    time: int
    signature: G2Element

    @classmethod
    def start(cls, time: int) -> Self:
        return cls(0, time, G2Element())

    @classmethod
    def parse(cls, data: bytes) -> Self:
        """Raises ValueError, also for a point outside the group."""
        if len(data) != PROOF_SIZE or data[0] != VERSION:
            raise ValueError(f"not a proof of version {VERSION}")
        _, hops, time, signature = _PROOF.unpack(data)
        return cls(hops, time, G2Element.from_bytes(signature))

    def __bytes__(self) -> bytes:
        return _PROOF.pack(VERSION, self.hops, self.time, bytes(self.signature))


class Claim(NamedTuple):
    path: Path
    seal_hash: bytes
    proof: Proof

    @property
    def message(self) -> bytes:
        time = self.proof.time.to_bytes(8, "little", signed=True)
        return _ENDORSEMENT + self.path.hash + self.seal_hash + time


class RelayKey:
    def __init__(self, name: str, seed: bytes) -> None:
        self._secret = AugSchemeMPL.key_gen(seed)
        possession = AugSchemeMPL.sign(self._secret, _POSSESSION)
        self.relay = Relay(name, bytes(self._secret.get_g1()), bytes(possession))

    def endorse(self, claim: Claim) -> Proof:
        """Adds this relay to a claim that the caller has checked."""
        hops, time, signature = claim.proof
        own = AugSchemeMPL.sign(self._secret, claim.message, _keys(claim.path)[-1])
        return Proof(hops + 1, time, signature + own)


def check_path(path: Path) -> None:
    """Without proofs of possession, one relay could choose a key that cancels all the others."""
    if not 1 <= len(path.relays) <= MAX_HOPS:
        raise DataError(f"a path has from 1 to {MAX_HOPS} relays")
    if len({relay.key for relay in path.relays}) < len(path.relays):
        raise DataError("a path cannot pass one relay twice")
    if len(set(path.names)) < len(path.relays):
        raise DataError("two relays of the path have one name")
    for relay in path.relays:
        if not _possessed(relay):
            raise DataError(f'relay "{relay.name}" does not prove that it holds its key')
    if G1Element() in _keys(path)[1:]:
        raise DataError("the keys of the path's relays cancel each other")


def check(claims: Sequence[Claim]) -> list[bool]:
    """Whether each proof is that of its count of hops. Those of one path are checked together."""
    groups: dict[tuple[bytes, int], list[int]] = defaultdict(list)
    for index, (path, _, proof) in enumerate(claims):
        if 1 <= proof.hops <= len(path.relays):
            groups[path.hash, proof.hops].append(index)
    valid = [False] * len(claims)
    for (_, hops), members in groups.items():
        keys = _keys(claims[members[0]].path)
        whole = bytes(keys[-1])
        points = [AugSchemeMPL.g2_from_message(whole + claims[i].message) for i in members]
        signatures = [claims[i].proof.signature for i in members]
        together = len(members) > 1 and _signs(keys[hops], *_mixed(points, signatures))
        for index, point, signature in zip(members, points, signatures, strict=True):
            valid[index] = together or _signs(keys[hops], point, signature)
    return valid


def _signs(key: G1Element, point: G2Element, signature: G2Element) -> bool:
    return key.pair(point) == G1Element.generator().pair(signature)


def _mixed(points: list[G2Element], signatures: list[G2Element]) -> tuple[G2Element, G2Element]:
    """Sums under secret random weights, so that two false proofs cannot make up for each other."""
    weights = [secrets.randbits(_WEIGHT_BITS) for _ in points]
    point = signature = G2Element()
    for bit in range(_WEIGHT_BITS):
        chosen = [i for i, weight in enumerate(weights) if weight >> bit & 1]
        point = AugSchemeMPL.aggregate([point, point, *(points[i] for i in chosen)])
        signature = AugSchemeMPL.aggregate([signature, signature, *(signatures[i] for i in chosen)])
    return point, signature


@lru_cache(1024)
def _keys(path: Path) -> list[G1Element]:
    """The joint key of the first n relays, for each n from 0."""
    keys = (G1Element.from_bytes(relay.key) for relay in path.relays)
    return list(accumulate(keys, initial=G1Element()))


@lru_cache(4096)
def _possessed(relay: Relay) -> bool:
    try:
        key, possession = G1Element.from_bytes(relay.key), G2Element.from_bytes(relay.possession)
    except ValueError:
        return False
    return key != G1Element() and AugSchemeMPL.verify(key, _POSSESSION, possession)
