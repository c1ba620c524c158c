"""The owner's policy file: its gateways, its things and their topics, and its peers."""

import re
import tomllib
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple, Self

from pgbulla.core import fog
from pgbulla.errors import DataError
from pgbulla.fog.letters import public_key
from pgbulla.model.schema import MAX_TIME

VERSION = 1
TOPIC_RULE = "1 to 63 visible ASCII characters"


class Thing(NamedTuple):
    """`address` is set if it shares a board's link name. `gateways` are those that may serve it."""

    generation: int
    publish: tuple[str, ...]
    subscribe: tuple[str, ...]
    until: int
    address: bytes | None
    gateways: frozenset[str]


class Peer(NamedTuple):
    name: str
    exports: tuple[str, ...]
    imports: tuple[str, ...]
    until: int


class Policy(NamedTuple):
    """`gateways` and `peers` are by public key."""

    gateways: Mapping[bytes, str]
    things: Mapping[str, Thing]
    peers: Mapping[bytes, Peer]

    @classmethod
    def read(cls, file: Path) -> Self:
        try:
            return cls.parse(file.read_text())
        except (ValueError, RecursionError) as error:
            raise DataError(f"{file}: {error}") from None

    @classmethod
    def parse(cls, text: str) -> Self:
        top = tomllib.loads(text)
        if (version := top.pop("version", VERSION)) != VERSION:
            raise ValueError(f"the policy is in format {version}: upgrade pgbulla")
        _table("the policy", top, "gateways things peers")
        gateways: dict[bytes, str] = {}
        things: dict[str, Thing] = {}
        peers: dict[bytes, Peer] = {}
        for name, at, fields in _entries(top, "gateways", "key"):
            gateways[_key(at, fields, gateways)] = name
        members = "generation publish subscribe until link gateways"
        for name, at, fields in _entries(top, "things", members):
            generation = fields.get("generation", 0)
            if type(generation) is not int or not 0 <= generation < 1 << 32:
                raise ValueError(f"{at}.generation must be a whole number from 0")
            topics = _filters(at, fields, "publish"), _filters(at, fields, "subscribe")
            places = _link(at, fields), _gateways(at, fields, [*gateways.values()])
            things[name] = Thing(generation, *topics, _until(at, fields), *places)
        links = [thing.address for thing in things.values() if thing.address]
        if len(set(links)) != len(links):
            raise ValueError("two things have the same link")
        for name, at, fields in _entries(top, "peers", "key export import until"):
            topics = _filters(at, fields, "export"), _filters(at, fields, "import")
            # In a federation, it would get both a blind and the scalar that the blind hides.
            if (key := _key(at, fields, peers)) in gateways:
                raise ValueError(f"{at}.key is a gateway's")
            peers[key] = Peer(name, *topics, _until(at, fields))
        return cls(gateways, things, peers)


def _table(at: str, value: Any, known: str | None = None) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{at} must be a table")
    if known and (unknown := value.keys() - known.split()):
        raise ValueError(f"{at} cannot have {min(unknown)!r}, only: {', '.join(known.split())}")
    return value


def _entries(top: dict[str, Any], section: str, known: str) -> Iterator[tuple[str, str, Any]]:
    for name, fields in _table(section, top.get(section, {})).items():
        if not re.fullmatch(r"\w[\w.-]{0,30}", name, re.ASCII):
            raise ValueError(f"{name!r} is not up to 31 ASCII letters, digits and . - _")
        yield name, f"{section}.{name}", _table(f"{section}.{name}", fields, known)


def _key(at: str, fields: dict[str, Any], taken: Mapping[bytes, object]) -> bytes:
    try:
        key = public_key(fields["key"])
    except (KeyError, TypeError, ValueError):
        raise ValueError(f"{at}.key must be a public key of 64 hex digits") from None
    if key in taken:
        raise ValueError(f"{at}.key is there twice")
    return key


def _filters(at: str, fields: dict[str, Any], name: str) -> tuple[str, ...]:
    if not isinstance(filters := fields.get(name, []), list) or len(filters) > 256:
        raise ValueError(f"{at}.{name} must be a list of up to 256 topic filters")
    for one in filters:
        if not isinstance(one, str) or not fog.is_topic(one, filter=True):
            raise ValueError(f"{at}.{name}: {one!r} is not a topic filter of {TOPIC_RULE}")
    return tuple(filters)


def _gateways(at: str, fields: dict[str, Any], known: list[str]) -> frozenset[str]:
    if not isinstance(names := fields.get("gateways", known), list):
        raise ValueError(f"{at}.gateways must be a list of gateways' names")
    for name in names:
        if name not in known:
            raise ValueError(f"{at}.gateways: the policy has no gateway {name!r}")
    return frozenset(names)


def _until(at: str, fields: dict[str, Any]) -> int:
    if (until := fields.get("until")) is None:
        return MAX_TIME
    if not isinstance(until, datetime) or not until.tzinfo:
        raise ValueError(f"{at}.until must be a time with a zone, such as 2030-01-01T00:00:00Z")
    return (until - datetime.fromtimestamp(0, UTC)) // timedelta(microseconds=1)


def _link(at: str, fields: dict[str, Any]) -> bytes | None:
    if "link" not in fields:
        return None
    if not (match := re.fullmatch(r"([0-9a-f]{32})-(0|[1-9][0-9]{0,8})", str(fields["link"]))):
        raise ValueError(f"{at}.link must be a link name, as bulla device list shows it")
    return bytes.fromhex(match[1]) + int(match[2]).to_bytes(4, "little")
