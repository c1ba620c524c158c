"""Making and checking path proofs: BLS multi-signatures on BLS12-381, from blst. No I/O.

A proof of n hops asserts: each honest one of the path's first n relays endorsed this seal for this
path, and did so only after checking the proof of those before it.

Signatures are in G1 and keys in G2, since a gateway signs and checks for every seal, and G1 is the
group in which that is several times cheaper.
"""

import hashlib
import secrets
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple, Self

from pyblst import BlstP1Element as G1
from pyblst import BlstP2Element as G2
from pyblst import final_verify, miller_loop

from pgbulla.errors import DataError
from pgbulla.manifest.paths import MAX_HOPS, PROOF, Path, Relay

VERSION = 1
PROOF_SIZE = PROOF.size
GENERATOR = G2.uncompress(
    bytes.fromhex(
        "93e02b6052719f607dacd3a088274f65596bd0d09920b61ab5da61bbdc7f5049"
        "334cf11213945d57e5ac7d055d042b7e024aa2b2f08f0a91260805272dc51051"
        "c6e47ad4fa403b02b4510b647ae3d1770bac0326a805bbefd48056c8c121bdb8"
    )
)
_SIGNATURE_TAG = b"BLS_SIG_BLS12381G1_XMD:SHA-256_SSWU_RO_POP_"
_POSSESSION_TAG = b"BLS_POP_BLS12381G1_XMD:SHA-256_SSWU_RO_POP_"
_ENDORSEMENT = b"bulla/1/endorsement\0"
_WEIGHT_BITS = 64


class Proof(NamedTuple):
    """`time` is when the first relay endorsed, in microseconds."""

    hops: int
    time: int
    signature: G1

    @classmethod
    def start(cls, time: int) -> Self:
        return cls(0, time, G1())

    @classmethod
    def parse(cls, data: bytes) -> Self:
        """Raises ValueError, also for a point outside the group."""
        if len(data) != PROOF_SIZE or data[0] != VERSION:
            raise ValueError(f"not a proof of version {VERSION}")
        _, hops, time, signature = PROOF.unpack(data)
        return cls(hops, time, G1.uncompress(signature))

    def __bytes__(self) -> bytes:
        return PROOF.pack(VERSION, self.hops, self.time, self.signature.compress())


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
        # scalar_mul() reduces it by the group's order.
        self._secret = int.from_bytes(hashlib.sha512(b"bulla/1/relay key\0" + seed).digest())
        key = GENERATOR.scalar_mul(self._secret).compress()
        possession = G1.hash_to_group(key, _POSSESSION_TAG).scalar_mul(self._secret)
        self.relay = Relay(name, key, possession.compress())

    def endorse(self, claim: Claim) -> Proof:
        """Adds this relay to a claim that the caller has checked."""
        hops, time, signature = claim.proof
        return Proof(hops + 1, time, signature + _point(claim.message).scalar_mul(self._secret))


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
            raise DataError(f"the relay {relay} does not prove that it holds its key")
    if len({key.compress() for key in _keys(path)}) <= len(path.relays):
        raise DataError("the keys of the path's relays cancel each other")


def check(claims: Sequence[Claim]) -> list[bool]:
    """Whether each proof is that of its count of hops. Those of one path are checked together."""
    groups: dict[tuple[bytes, int], list[int]] = defaultdict(list)
    for index, (path, _, proof) in enumerate(claims):
        if 1 <= proof.hops <= len(path.relays):
            groups[path.hash, proof.hops].append(index)
    valid = [False] * len(claims)
    for (_, hops), members in groups.items():
        key = _keys(claims[members[0]].path)[hops]
        points = [_point(claims[i].message) for i in members]
        signatures = [claims[i].proof.signature for i in members]
        together = len(members) > 1 and _signs(key, *_mixed(points, signatures))
        for index, point, signature in zip(members, points, signatures, strict=True):
            valid[index] = together or _signs(key, point, signature)
    return valid


def _signs(key: G2, point: G1, signature: G1) -> bool:
    return bool(final_verify(miller_loop(point, key), miller_loop(signature, GENERATOR)))


def _mixed(points: list[G1], signatures: list[G1]) -> tuple[G1, G1]:
    """Sums under secret random weights, so that two false proofs cannot make up for each other."""
    weights = [secrets.randbits(_WEIGHT_BITS) for _ in points]
    point = signature = G1()
    for bit in range(_WEIGHT_BITS):
        chosen = [i for i, weight in enumerate(weights) if weight >> bit & 1]
        point = sum((points[i] for i in chosen), point + point)
        signature = sum((signatures[i] for i in chosen), signature + signature)
    return point, signature


@lru_cache(4096)
def _point(message: bytes) -> G1:
    """A relay needs it twice: to check, and to sign."""
    return G1.hash_to_group(message, _SIGNATURE_TAG)


@lru_cache(1024)
def _keys(path: Path) -> list[G2]:
    """The joint key of the first n relays, for each n from 0."""
    return list(accumulate((G2.uncompress(relay.key) for relay in path.relays), initial=G2()))


@lru_cache(4096)
def _possessed(relay: Relay) -> bool:
    try:
        key, possession = G2.uncompress(relay.key), G1.uncompress(relay.possession)
    except ValueError:
        return False
    return key != G2() and _signs(key, G1.hash_to_group(relay.key, _POSSESSION_TAG), possession)
