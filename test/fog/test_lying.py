"""A broker, a gateway or a subscriber that lies. Formats follow docs/spec/fog-protocol.md."""

import ctypes
import ctypes.util
import hashlib
import hmac
import struct

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

from fog.network import POLICY, SECOND, Thing, flipped, reframe
from pgbulla._core import ffi, lib
from pgbulla.core import fog
from pgbulla.core.binding import CoreError
from pgbulla.core.crypto import SigningKey
from pgbulla.fog.grants import Grants, Passage

ORDER = 2**252 + 27742317777372353535851937790883648493


def derive(key, label, context=b""):
    return hmac.digest(key, b"bulla/1/" + label.encode() + b"\0" + context, "sha256")


def seed_of(thing):
    return thing.credential[128:160]


def scalar_of(thing):
    wide = hashlib.sha512(b"bulla/1/fog scalar\0" + derive(seed_of(thing), "fog scalar")).digest()
    return (int.from_bytes(wide, "little") % ORDER).to_bytes(32, "little")


def identity(thing):
    """The sender's generation, name and public key."""
    key = Ed25519PrivateKey.from_private_bytes(derive(seed_of(thing), "fog signing")).public_key()
    return thing.credential[8:12] + thing.credential[32:64] + key.public_bytes_raw()


def epoch_key(farm, sender, key_frame, scalar):
    """The epoch's hash, and what the frame's key unwraps to under this scalar."""
    body, base, key = key_frame[22:-4], ffi.new("uint8_t[32]"), ffi.new("uint8_t[32]")
    nonce = farm.owner.key + identity(sender) + body[:80]
    lib.bulla_wrap_base(base, nonce, len(nonce))
    assert lib.bulla_unwrap(key, body[200:] or body[80:112], scalar, base) == 0
    return derive(farm.owner.key, "fog epoch", identity(sender) + body[:136]), bytes(key)


def test_the_formats_are_as_documented(net, farm):
    permit, key, message = farm.fan.overhear(farm.roof, "air/roof", b"dust 12")
    permit, body = permit[22:-4], message[22:-4]
    owner = Ed25519PublicKey.from_public_bytes(farm.owner.key)
    owner.verify(permit[144:], derive(farm.owner.key, "fog permit", permit[:144]))
    digest, secret = epoch_key(farm, farm.roof, key, scalar_of(farm.fan))
    assert hashlib.sha256(b"\x08" + secret).digest()[:16] == key[22:][112:128]
    sender = Ed25519PublicKey.from_public_bytes(permit[16:48])
    sender.verify(key[22:][136:200], digest)
    sender.verify(body[-64:], derive(digest, "fog message", body[:-64]))
    assert body[:32] == digest[:16] + struct.pack("<Qq", 0, net.now)
    assert ChaCha20Poly1305(secret).decrypt(body[24:32] + bytes(4), body[32:-64], b"") == b"dust 12"


def test_the_gateway_holds_nothing_that_decrypts(net, farm):
    _, down, _ = farm.fan.overhear(farm.roof, "air/roof", b"dust 12")
    [up] = [frame for frame in farm.roof.sent if frame[1] == fog.KEY]
    _, secret = epoch_key(farm, farm.roof, up, scalar_of(farm.roof))
    deltas = [grant.delta for grant in net.site.grants().things.values()]
    differences = [fog.subtract(a, b) for a in deltas for b in deltas if a != b]
    for scalar in [*deltas, *differences, scalar_of(farm.door)]:
        assert secret not in [epoch_key(farm, farm.roof, key, scalar)[1] for key in (up, down)]
    seen = b"".join([*farm.roof.sent, *farm.fan.sent, *farm.fan.heard, *deltas])
    for hidden in (b"dust 12", secret, scalar_of(farm.roof), scalar_of(farm.fan)):
        assert hidden not in seen


def test_every_byte_is_checked(farm):
    permit, key, message = farm.fan.overhear(farm.roof, "air/roof", b"dust 12")
    for frame, first in ((permit, 0), (key, 0), (message, 16)):
        for at in range(first, len(frame) - 26):
            assert isinstance(farm.fan.hear(flipped(frame, at))[0], str), (frame[1], at)
        for size in range(len(frame) - 26):
            assert isinstance(farm.fan.hear(reframe(frame, frame[22 : 22 + size]))[0], str)
        farm.fan.hear(frame)
    assert farm.fan.payloads == [b"dust 12"]


def test_a_key_for_another_subscriber(farm):
    frames = farm.fan.overhear(farm.roof, "air/roof", b"1")
    diverted = [reframe(frame, address=farm.cellar.address) for frame in frames]
    assert farm.cellar.hear(*diverted) == [None, "WRONG_KEY", None]


def test_a_subscriber_has_the_key_and_cannot_speak_for_the_sender(net, farm):
    permit, key, message = farm.fan.overhear(farm.roof, "air/roof", b"off")
    digest, secret = epoch_key(farm, farm.roof, key, scalar_of(farm.fan))
    start = message[22:54] + ChaCha20Poly1305(secret).encrypt(
        message[46:54] + bytes(4), b"on!", b""
    )

    def signed_by(thing):
        signer = Ed25519PrivateKey.from_private_bytes(derive(seed_of(thing), "fog signing"))
        return reframe(message, start + signer.sign(derive(digest, "fog message", start)))

    forgeries = reframe(message, start + message[-68:-4]), signed_by(farm.fan)
    assert farm.fan.hear(permit, key, *forgeries) == [None, None, *["BAD_SIGNATURE"] * 2]
    assert farm.fan.hear(signed_by(farm.roof)) == [b"on!"]


def test_a_gateway_that_ignores_the_policy(net, farm, monkeypatch):
    def anything(_, sender, subscriber, topic):
        return Passage(sender.permits[0].raw, fog.subtract(sender.delta, subscriber.delta), 1 << 62)

    monkeypatch.setattr(Grants, "passage", anything)
    farm.roof.publish("air/cellar", b"not the roof's to say")
    assert set(farm.fan.refused) == {"FOREIGN"} and not farm.fan.messages
    # The limit that docs/guides/fog.md states: who may read is the gateway's to enforce.
    farm.roof.publish("air/roof", b"not the door's to read")
    assert farm.door.payloads == [b"not the door's to read"]


def test_a_topic_that_was_not_asked_for(net, farm):
    frames = farm.fan.overhear(farm.roof, "air/roof", b"1")
    assert Thing(net, farm.fan.credential, ["air/cellar"]).hear(*frames) == [None, "FOREIGN", None]


def test_another_senders_permit_or_another_owners(net, farm):
    permit, *_ = farm.fan.overhear(farm.cellar, "air/cellar", b"1")
    _, key, message = farm.fan.overhear(farm.roof, "air/roof", b"2")
    assert farm.fan.hear(key, permit, key, message) == ["FOREIGN", None, "BAD_SIGNATURE", None]
    stranger = net.owner("stranger")
    roof, fan = net.thing(stranger, "roof"), net.thing(stranger, "fan", "#")
    net.delegate(stranger)
    theirs = reframe(fan.overhear(roof, "air/roof", b"3")[0], address=farm.fan.address)
    chained = reframe(permit, theirs[22:-4] + permit[22:-4])
    assert farm.fan.hear(theirs, chained) == ["BAD_SIGNATURE", "MALFORMED"]


def combine(operation, a, b):
    sodium, out = ctypes.CDLL(ctypes.util.find_library("sodium")), ctypes.create_string_buffer(32)
    assert getattr(sodium, f"crypto_core_ristretto255_{operation}")(out, a, b) == 0
    return out.raw


@pytest.mark.parametrize("heir", ["roof", "attic"])
def test_the_next_holder_of_a_link_cannot_read_earlier_messages(net, farm, heir):
    """It announces an old nonce, so that an honest gateway might multiply the old base for it."""
    _, old, _ = farm.fan.overhear(farm.roof, "air/roof", b"the last tenant's")
    _, secret = epoch_key(farm, farm.roof, old, scalar_of(farm.fan))
    entry = f"[things.{heir}]\ngeneration = {int(heir == 'roof')}\n"
    entry += f'link = "{farm.roof.address[:16].hex()}-0"'
    owner = net.owner(policy=POLICY.replace("[things.roof]", entry))
    new = net.thing(owner, heir)
    net.delegate(owner)
    net.wait(3600)

    epoch, wrapped = old[22:][:128] + struct.pack("<q", net.now), old[22:][80:112]
    digest = derive(owner.key, "fog epoch", identity(new) + epoch)
    signature = SigningKey(derive(seed_of(new), "fog signing")).sign(digest)
    net.up += [
        reframe(old, epoch + signature, fog.KEY, new.address),
        reframe(old, digest[:16] + bytes(96), fog.MESSAGE, new.address),
    ]
    _, down, _ = farm.fan.overhear(new, "air/roof")
    shifted = combine("add", combine("sub", old[-36:-4], down[-36:-4]), wrapped)
    guess = reframe(old, epoch + signature + shifted)
    assert epoch_key(farm, farm.roof, guess, scalar_of(new))[1] != secret


@pytest.mark.parametrize("name", ["", "roof air/roof", "x\n", "\x1b[2J", "a@b", "-x", "é"])
def test_a_signed_name_cannot_pass_for_more_of_a_line(farm, name):
    """A peer names its own things, and subscribers print the names."""
    signer = farm.owner._party.signer
    permit = fog.permit(signer, name, bytes(32), 0, "#", 1 << 62)
    assert farm.fan.hear(reframe(farm.fan.sent[0], permit, fog.PERMIT)) == ["MALFORMED"]


def test_a_new_subscriber_reaches_back_twenty_minutes_and_no_further(net):
    roof = net.thing(owner := net.owner(), "roof")
    net.delegate(owner)
    roof.publish("air/roof", b"21 minutes ago")
    net.wait(120)
    roof.publish("air/roof/a", b"19 minutes ago")
    net.wait(19 * 60 - 30)
    fan = net.thing(owner, "fan", "#")
    net.delegate(owner)
    fan.deaf, fan.heard = True, []
    asked = (frame[22:46] for frame in roof.sent if frame[1] == fog.MESSAGE)
    net.up += [reframe(fan.sent[0], body, fog.WANT) for body in asked]
    net.settle()
    topics = [frame[38:102].rstrip(b"\0") for frame in fan.heard if frame[1] == fog.KEY_DOWN]
    assert topics == [b"air/roof/a"]


class TestClocks:
    def test_one_that_is_not_set_yet(self, net, farm):
        """Once it was set, the start would seem long ago, and replays would pass."""
        net.now = 60 * SECOND
        with pytest.raises(CoreError) as refusal:
            Thing(net, farm.fan.credential, ["#"], newest=0)
        assert refusal.value.status == "OUT_OF_RANGE"

    def test_one_that_was_a_year_ahead_for_a_moment(self, net, farm):
        year = 365 * 86_400 * SECOND
        farm.roof.publish("air/roof/a", b"before")
        net.now += year
        farm.roof.machine.publish("air/roof", b"astray")
        net.now -= year
        farm.roof.publish("air/roof", b"after")
        farm.roof.publish("air/roof/a", b"after")
        assert farm.fan.payloads == [b"before", b"after", b"after"]

    def test_one_that_goes_back_repeats_no_nonce(self, net, farm):
        start = net.now
        for seconds in (0, 5, 0, 100, 0, 5, 100, 100):
            net.now = start + seconds * SECOND
            farm.roof.machine.publish("air/roof", b"")
        used = [f[22:38] + f[46:54] for f in farm.roof.sent if f[1] == fog.MESSAGE]
        assert len(set(used)) == len(used) == 8


class TestReplays:
    def test_repeated_and_reordered(self, farm):
        permit, key, one, two, three = farm.fan.overhear(farm.roof, "air/roof", b"1", b"2", b"3")
        outcomes = farm.fan.hear(permit, key, one, one, three, two, permit, key, three)
        old = "OUT_OF_ORDER"
        assert outcomes == [None, None, b"1", old, b"3", old, None, None, old]

    def test_of_an_earlier_run_of_the_sender(self, net, farm):
        farm.fan.hear(*(old := farm.fan.overhear(farm.roof, "air/roof", b"open")))
        roof = Thing(net, farm.roof.credential, [])
        net.settle()
        roof.publish("air/roof", b"shut")
        assert farm.fan.hear(*old)[-1] == "OUT_OF_ORDER"
        assert farm.fan.payloads == [b"open", b"shut"]

    @pytest.mark.parametrize("behind", [0, 20 * SECOND])
    def test_after_the_subscriber_restarts(self, net, farm, behind):
        frames, sent = farm.fan.overhear(farm.roof, "air/roof", b"open"), net.now
        net.now -= behind
        assert farm.fan.hear(*frames)[-1] == b"open"
        for newest in (0, sent if behind else 1):
            fan = Thing(net, farm.fan.credential, ["#"], newest=newest)
            assert fan.hear(*frames)[-1] == "OUT_OF_ORDER"

    def test_after_the_sender_is_crowded_out(self, net, farm):
        fan = Thing(net, farm.fan.credential, ["#"], inlet_count=1)
        net.settle()
        fan.hear(*(old := fan.overhear(farm.roof, "air/roof", b"open")))
        farm.cellar.publish("air/cellar", b"damp")
        assert fan.hear(*old)[-1] == "OUT_OF_ORDER"
        farm.cellar.publish("air/cellar", b"dry")
        assert fan.payloads == [b"open", b"damp", b"dry"]

    @pytest.mark.parametrize("seconds", [31, -31])
    def test_held_back_or_early(self, net, farm, seconds):
        frames = farm.fan.overhear(farm.roof, "air/roof", b"open")
        net.now += seconds * SECOND
        assert farm.fan.hear(*frames)[-1] == "OUT_OF_RANGE"
