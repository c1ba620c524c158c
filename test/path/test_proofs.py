"""The proofs themselves, against py_ecc, and one hop's refusals."""

import hashlib
import time
import uuid

import pytest
from py_ecc import optimized_bls12_381 as curve
from py_ecc.bls.g2_primitives import pubkey_to_G1, signature_to_G2
from py_ecc.bls.hash_to_curve import hash_to_G1
from pyblst import BlstP1Element as G1
from pyblst import BlstP2Element as G2

from pgbulla.errors import DataError
from pgbulla.gateway.frames import ENDORSED
from pgbulla.gateway.paths import MAX_AGE, Hop
from pgbulla.manifest.endorsements import Claim, Proof, RelayKey, check, check_path
from pgbulla.manifest.paths import Path, Relay
from pgbulla.manifest.routes import Route
from support.gateway import Sensor

KEYS = [RelayKey(f"r{n}", bytes([n]) * 32) for n in range(41)]
A, B, C, STRANGER = KEYS[:4]
SEAL = bytes(range(32))


def path_of(*keys):
    return Path(tuple(key.relay for key in keys))


def endorsed(path, keys, seal_hash=SEAL, at=7):
    claim = Claim(path, seal_hash, Proof.start(at))
    for key in keys:
        claim = claim._replace(proof=key.endorse(claim))
    return claim


def reference_verifies(key, tag, message, signature):
    tag = b"BLS_%s_BLS12381G1_XMD:SHA-256_SSWU_RO_POP_" % tag
    point = hash_to_G1(message, tag, hashlib.sha256)
    return curve.pairing(key, point) == curve.pairing(curve.G2, pubkey_to_G1(signature))


@pytest.mark.parametrize("hops", [1, 2, 3, 40])
def test_one_size_for_any_length(hops):
    claim = endorsed(path_of(*KEYS[:hops]), KEYS[:hops])
    assert len(bytes(claim.proof)) == 58
    assert check([claim._replace(proof=Proof.parse(bytes(claim.proof)))]) == [True]


def test_a_whole_proof_is_a_standard_signature():
    path = path_of(A, B, C)
    claim = endorsed(path, [A, B, C])
    a, b, c = (signature_to_G2(relay.key) for relay in path.relays)
    assert reference_verifies(a, b"POP", A.relay.key, A.relay.possession)
    message = b"bulla/1/endorsement\0" + path.hash + SEAL + (7).to_bytes(8, "little")
    assert reference_verifies(
        curve.add(curve.add(a, b), c), b"SIG", message, bytes(claim.proof)[10:]
    )


def test_every_byte_of_a_proof_counts():
    claim = endorsed(path_of(A, B, C), [A, B, C])
    for at in range(58):
        data = bytearray(bytes(claim.proof))
        data[at] ^= 1
        try:
            proof = Proof.parse(bytes(data))
        except ValueError:
            continue
        assert check([claim._replace(proof=proof)]) == [False]


def test_points_at_infinity_and_outside_the_group():
    claim = endorsed(path_of(A), [A])
    assert check([claim._replace(proof=claim.proof._replace(signature=G1()))] * 2) == [False] * 2
    on_the_curve = b"\x80" + bytes(46) + b"\x04"
    assert curve.is_on_curve(pubkey_to_G1(on_the_curve), curve.b)
    with pytest.raises(ValueError, match="NOT_IN_GROUP"):
        Proof.parse(bytes(claim.proof)[:10] + on_the_curve)


def test_false_proofs_cannot_make_up_for_each_other():
    claims = [endorsed(path_of(A, B), [A, B], bytes([n]) * 32) for n in range(4)]
    assert check(claims) == [True] * 4
    point = G1.hash_to_group(b"any", b"tag")
    for at, shift in enumerate([point, -point]):
        proof = claims[at].proof
        claims[at] = claims[at]._replace(proof=proof._replace(signature=proof.signature + shift))
    assert check(claims) == [False, False, True, True]


def test_a_rogue_key_would_forge_and_is_refused():
    rogue = (G2.uncompress(STRANGER.relay.key) + -G2.uncompress(A.relay.key)).compress()
    path = Path((A.relay, Relay("rogue", rogue, STRANGER.relay.possession)))
    claim = endorsed(path, [STRANGER])
    assert check([claim._replace(proof=claim.proof._replace(hops=2))]) == [True]
    with pytest.raises(DataError, match=r"rogue \[.*\] does not prove"):
        check_path(path)


def test_a_run_of_keys_that_cancel_is_refused():
    key, secret = (-G2.uncompress(B.relay.key)).compress(), -B._secret % curve.curve_order
    point = G1.hash_to_group(key, b"BLS_POP_BLS12381G1_XMD:SHA-256_SSWU_RO_POP_")
    opposite = Relay("opposite", key, point.scalar_mul(secret).compress())
    with pytest.raises(DataError, match="cancel"):
        check_path(Path((A.relay, B.relay, opposite)))


@pytest.mark.parametrize(
    "relays",
    [
        (),
        (A.relay, B.relay, A.relay._replace(name="again")),
        (A.relay, B.relay._replace(name=A.relay.name)),
        (Relay("zero", G2().compress(), G1().compress()),),
        (Relay("short", b"1", b"2"),),
    ],
)
def test_unusable_paths(relays):
    with pytest.raises(DataError):
        check_path(Path(relays))


class TestHop:
    PATH = path_of(A, B, C)

    def setup_method(self):
        self.board = Sensor(uuid.uuid4(), 0)
        self.board.epoch(1)
        self.earlier = self.board.hash
        self.seal = self.board.epoch(1)[-1]

    def frame(self, keys, path=PATH, seal_hash=None, age=0):
        claim = endorsed(path, keys, seal_hash or self.board.hash, time.time_ns() // 1000 - age)
        return self.board.frame(ENDORSED, bytes(claim.proof) + self.seal[22:-4])

    def hear(self, key, frame, last=None):
        """What the hop passes on, and why it rejects."""
        routes = {self.board.address: Route(self.PATH, self.board.public_key)}
        heard, rejected = {self.board.address: [frame]}, []
        Hop(key, routes, key is C if last is None else last).endorse(heard, rejected)
        return heard[self.board.address], [one.reason for one in rejected]

    def test_in_order(self):
        frame = self.seal
        for key in (A, B, C):
            [frame], reasons = self.hear(key, frame)
            assert not reasons
        assert frame == self.seal

    def test_wrong_paths(self):
        for name, (key, frame) in {
            "all skipped": (C, self.seal),
            "one skipped": (C, self.frame([A])),
            "second first": (B, self.seal),
            "first second": (A, self.frame([B])),
            "second in the first's place": (B, self.frame([B])),
            "for another order": (C, self.frame([B, A], path_of(B, A, C))),
            "foreign hop": (C, self.frame([A, STRANGER])),
            "foreign gateway": (STRANGER, self.seal),
            "one hop twice": (C, self.frame([A, A])),
            "back to a hop": (B, self.frame([A, B])),
            "another epoch's": (C, self.frame([A, B], seal_hash=self.earlier)),
            "old": (C, self.frame([A, B], age=2 * MAX_AGE)),
            "from the future": (C, self.frame([A, B], age=-2 * MAX_AGE)),
        }.items():
            assert self.hear(key, frame) == ([], ["wrong path"]), name
        assert self.hear(B, self.frame([A]), last=True) == ([], ["wrong path"])

    def test_a_seal_in_the_name_of_another_device(self):
        self.board.writer.open.device = 1
        assert self.hear(A, self.board.epoch(0)[-1]) == ([], ["wrong path"])

    def test_bad_frames(self):
        body = bytearray(self.frame([A])[22:-4])
        body[-100] ^= 1
        assert self.hear(B, self.board.frame(ENDORSED, body)) == ([], ["bad signature"])
        assert self.hear(A, self.frame([])) == ([], ["malformed"])
        assert self.hear(B, self.board.frame(ENDORSED, b"")) == ([], ["malformed"])
