"""What owners have let a gateway do. It holds differences of scalars, and no key to any message."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pgbulla.core import fog
from pgbulla.core.fog import Permit, Request
from pgbulla.errors import DataError
from pgbulla.fog.letters import Letter


class Grant(NamedTuple):
    """`delta` is the owner's scalar for this gateway, less the thing's."""

    request: Request
    delta: bytes
    proof: bytes
    permits: list[Permit]
    subscribe: list[str]
    until: int

    def permit(self, topic: str) -> Permit | None:
        return _first(self.permits, topic)


class Treaty(NamedTuple):
    exports: list[str]
    permits: list[Permit]
    until: int


class Passage(NamedTuple):
    """How one topic's messages get from a sender to a subscriber."""

    permits: bytes
    delta: bytes
    until: int


def any_meets(filters: Iterable[str], topic: str) -> bool:
    return any(fog.topics_meet(one, topic) for one in filters)


def _first(permits: list[Permit], topic: str) -> Permit | None:
    return next((one for one in permits if fog.topics_meet(one.filter, topic)), None)


def scalar(text: str) -> bytes:
    return fog.add(bytes.fromhex(text), bytes(32))


def _filters(filters: Any) -> list[str]:
    if not isinstance(filters, list) or not all(fog.is_topic(one, filter=True) for one in filters):
        raise ValueError
    return filters


@dataclass
class Grants:
    """`things` is by address. A bridge from one owner to another is their scalars' difference.

    An address serves one thing, and the others that claim it are `displaced`. It goes to the thing
    whose name it was derived from, or else to the owner in `holders`, who had it first.
    """

    things: dict[bytes, Grant] = field(default_factory=dict)
    treaties: dict[tuple[bytes, bytes], Treaty] = field(default_factory=dict)
    bridges: dict[tuple[bytes, bytes], bytes] = field(default_factory=dict)
    issued: dict[bytes, int] = field(default_factory=dict)
    holders: dict[bytes, bytes] = field(default_factory=dict)
    displaced: list[Request] = field(default_factory=list)

    def add_delegation(self, letter: Letter) -> None:
        owner = letter.sender
        self.issued[owner] = int(letter.fields["issued"])

        def permits(fields: Any, role: int) -> list[Permit]:
            return [Permit.parse(bytes.fromhex(raw), role, owner) for raw in fields["permits"]]

        for thing in letter.fields["things"]:
            request = Request.parse(bytes.fromhex(thing["request"]))
            if request.owner != owner:
                raise DataError(f"{request.name!r} is another owner's thing")
            delta, proof = scalar(thing["delta"]), bytes.fromhex(thing["proof"])
            rights = permits(thing, fog.THING), _filters(thing["subscribe"]), int(thing["until"])
            self._place(Grant(request, delta, proof, *rights))
        for key, peer in letter.fields["peers"].items():
            self.treaties[owner, bytes.fromhex(key)] = Treaty(
                _filters(peer["export"]), permits(peer, fog.PEER), int(peer["until"])
            )

    def _place(self, grant: Grant) -> None:
        def right(claimant: Grant) -> tuple[bool, bool]:
            owner, name = claimant.request.owner, claimant.request.name
            return address == fog.own_address(owner, name), owner == self.holders.get(address)

        if rival := self.things.get(address := grant.request.address):
            grant, loser = sorted([rival, grant], key=right, reverse=True)
            self.displaced.append(loser.request)
        self.things[address] = grant

    def add_bridge(self, first: bytes, second: bytes, difference: bytes) -> None:
        """`difference` is the first owner's scalar less the second's."""
        self.bridges[second, first] = difference
        self.bridges[first, second] = fog.subtract(bytes(32), difference)

    def passage(self, sender: Grant, subscriber: Grant, topic: str) -> Passage | None:
        if not any_meets(subscriber.subscribe, topic) or not (permit := sender.permit(topic)):
            return None
        until = min(sender.until, subscriber.until)
        delta = fog.subtract(sender.delta, subscriber.delta)
        source, target = sender.request.owner, subscriber.request.owner
        if source == target:
            return Passage(permit.raw, delta, until)
        giving, taking = self.treaties.get((source, target)), self.treaties.get((target, source))
        if not (giving and taking and (bridge := self.bridges.get((source, target)))):
            return None
        if not (any_meets(giving.exports, topic) and (treaty := _first(taking.permits, topic))):
            return None
        until = min(until, giving.until, taking.until)
        return Passage(permit.raw + treaty.raw, fog.add(delta, bridge), until)
