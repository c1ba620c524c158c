"""Proxy re-encryption, and docs/spec/fog-protocol.md's statements. Bad bytes raise CoreError."""

import hashlib
import os
import zlib
from typing import Any, NamedTuple, Self

from pgbulla.core.binding import check, ffi, lib
from pgbulla.core.crypto import SigningKey, derive, is_signed

HELLO, KEY, MESSAGE, WANT, GREETING = range(lib.BULLA_FOG_HELLO, lib.BULLA_FOG_GREETING + 1)
OFFER, KEY_DOWN, MESSAGE_DOWN, WANT_DOWN, WELCOME, PENDING, PERMIT, RECEIPT, CHALLENGE, ADMITTED = (
    range(lib.BULLA_FOG_OFFER, lib.BULLA_FOG_ADMITTED + 1)
)
THING: int = lib.BULLA_ROLE_THING
PEER: int = lib.BULLA_ROLE_PEER
MAX_FILTERS: int = lib.BULLA_FOG_MAX_FILTERS
MAX_MESSAGE: int = lib.BULLA_FOG_MAX_MESSAGE
OVERHEAD: int = lib.BULLA_FOG_OVERHEAD
EPOCH_SECONDS: int = lib.BULLA_FOG_EPOCH_SECONDS
# Three heartbeats. A thing that has not greeted for so long is gone.
SILENCE_SECONDS = 100
_TOPIC_SIZE: int = lib.BULLA_FOG_TOPIC_SIZE


def _read(type: str, data: bytes) -> Any:
    if len(data) != ffi.sizeof(type):
        check(lib.BULLA_MALFORMED)
    ffi.memmove(struct := ffi.new(f"{type} *"), data, len(data))
    return struct


def _bytes(pointer: Any) -> bytes:
    return bytes(ffi.buffer(pointer))


def _address(struct: Any) -> bytes:
    return _bytes(ffi.addressof(struct, "address"))


def text(characters: Any) -> str:
    return str(ffi.string(characters).decode("ascii", "replace"))


def _made(function: Any, *arguments: Any) -> bytes:
    """The 32 bytes that a function writes to its first argument."""
    check(function(out := ffi.new("uint8_t[32]"), *arguments) or 0)
    return _bytes(out)


def _sized(*values: bytes) -> tuple[bytes, ...]:
    if any(len(value) != 32 for value in values):
        raise ValueError("not 32 bytes")
    return values


def scalar_from(secret: bytes) -> bytes:
    return _made(lib.bulla_scalar_from, *_sized(secret))


def random_scalar() -> bytes:
    return scalar_from(os.urandom(32))


def add(a: bytes, b: bytes) -> bytes:
    return _made(lib.bulla_scalar_add, *_sized(a, b))


def subtract(a: bytes, b: bytes) -> bytes:
    return _made(lib.bulla_scalar_subtract, *_sized(a, b))


def letter_public(public_key: bytes) -> bytes:
    if not lib.bulla_letter_public(out := ffi.new("uint8_t[32]"), *_sized(public_key)):
        raise ValueError("not a public key")
    return _bytes(out)


def letter_secret(key: SigningKey) -> bytes:
    return _made(lib.bulla_letter_secret, key.secret)


def is_topic(topic: str, filter: bool = False) -> bool:
    plain = topic.isascii() and "\0" not in topic
    return plain and bool(lib.bulla_fog_topic_valid(topic.encode(), filter))


def topics_meet(a: str, b: str) -> bool:
    return bool(lib.bulla_fog_topics_meet(a.encode(), b.encode()))


def own_address(owner: bytes, name: str) -> bytes:
    """That of a thing whose policy gives it no link."""
    return derive(owner, "fog address", name.encode())[:16] + bytes(4)


def credential(name: str, generation: int, address: bytes, owner: bytes, shared: bytes) -> bytes:
    """With a new seed, which nothing else keeps."""
    fields = {"name": name.encode(), "owner": owner, "shared": shared, "seed": os.urandom(32)}
    made = ffi.new("bulla_credential *", fields)
    made.magic, made.version, made.generation = b"BFOG", lib.BULLA_FOG_VERSION, generation
    made.address = _read("bulla_address", address)[0]
    made.crc = zlib.crc32(_bytes(made)[:-4])
    return _bytes(made)


class Request(NamedTuple):
    """Only opening it shows that its fields are genuine."""

    raw: bytes
    name: str
    generation: int
    address: bytes
    owner: bytes
    gateway: bytes
    public_key: bytes

    @classmethod
    def parse(cls, raw: bytes) -> Self:
        c = _read("bulla_request", raw)
        keys = map(bytes, (c.owner, c.gateway, c.public_key))
        return cls(raw, text(c.name), c.generation, _address(c), *keys)

    def scalar(self, shared: bytes) -> bytes:
        return _made(lib.bulla_request_open, _read("bulla_request", self.raw), *_sized(shared))

    def proof(self, shared: bytes) -> bytes:
        return _made(lib.bulla_request_proof, _read("bulla_request", self.raw), *_sized(shared))


class Hello(NamedTuple):
    run: bytes
    longest: int
    welcomed: bool
    request: Request
    filters: tuple[str, ...]

    @classmethod
    def parse(cls, body: bytes) -> Self:
        size = ffi.sizeof("bulla_hello")
        c = _read("bulla_hello", body[:size])
        request = Request.parse(_bytes(ffi.addressof(c, "request")))
        return cls(bytes(c.run), c.longest, bool(c.welcomed), request, _filters(body[size:]))


class Greeting(NamedTuple):
    """A hello that this request's thing has signed, along with a gateway's challenge."""

    challenge: bytes
    hello: Hello

    @classmethod
    def parse(cls, body: bytes, thing: Request) -> Self:
        size, signed = ffi.sizeof("bulla_greeting"), body[:-64]
        c, filters = _read("bulla_greeting", signed[:size]), _filters(signed[size:])
        digest = _made(lib.bulla_greeting_hash, signed, len(signed), thing.gateway)
        if not is_signed(body[-64:], digest, thing.public_key):
            check(lib.BULLA_BAD_SIGNATURE)
        hello = Hello(bytes(c.run), c.longest, bool(c.welcomed), thing, filters)
        return cls(bytes(c.challenge), hello)


def greeting_id(body: bytes) -> bytes:
    return hashlib.sha256(body).digest()


def _filters(data: bytes) -> tuple[str, ...]:
    count, rest = divmod(len(data), _TOPIC_SIZE)
    if rest or count > MAX_FILTERS:
        check(lib.BULLA_MALFORMED)
    padded = (data[at : at + _TOPIC_SIZE] for at in range(0, len(data), _TOPIC_SIZE))
    filters = tuple(one.rstrip(b"\0").decode("latin-1") for one in padded)
    if not all(is_topic(one, filter=True) for one in filters):
        check(lib.BULLA_MALFORMED)
    return filters


class Permit(NamedTuple):
    raw: bytes
    filter: str
    until: int

    @classmethod
    def parse(cls, raw: bytes, role: int, owner: bytes) -> Self:
        check(lib.bulla_permit_check(c := _read("bulla_permit", raw), role, *_sized(owner)))
        return cls(raw, text(c.filter), c.until)


def permit(
    owner: SigningKey, name: str, public_key: bytes, generation: int | None, filter: str, until: int
) -> bytes:
    """A peer has no generation."""
    fields = {"name": name.encode(), "public_key": public_key, "filter": filter.encode()}
    made = ffi.new("bulla_permit *", fields)
    made.version, made.role = lib.BULLA_FOG_VERSION, PEER if generation is None else THING
    made.generation, made.until = generation or 0, until
    made.signature = owner.sign(_made(lib.bulla_permit_hash, made, owner.public))
    return _bytes(made)


class Epoch:
    """An announcement that this request's thing has signed."""

    def __init__(self, raw: bytes, thing: Request) -> None:
        self.raw, self._c, self._base = raw, _read("bulla_fog_epoch", raw), b""
        self._sender = ffi.new("bulla_sender *")
        lib.bulla_request_sender(self._sender, _read("bulla_request", thing.raw))
        digest = _made(lib.bulla_fog_epoch_check, self._c, self._sender)
        self.id: bytes = digest[: lib.BULLA_FOG_ID_SIZE]
        self.time: int = self._c.time
        self.topic = text(self._c.topic)

    def rewrap(self, delta: bytes) -> bytes:
        """The hash to the group is shared by all subscribers."""
        self._base = self._base or _made(lib.bulla_fog_epoch_base, self._c, self._sender)
        return _made(lib.bulla_rewrap, self._c.wrapped, *_sized(delta), self._base)
