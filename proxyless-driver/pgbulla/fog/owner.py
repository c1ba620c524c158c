"""The owner in the role of the paper's cloud service. It keeps no state but its policy."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

from pgbulla.core import fog
from pgbulla.core.binding import CoreError
from pgbulla.core.crypto import derive
from pgbulla.core.fog import Request
from pgbulla.errors import DataError, ProgrammingError
from pgbulla.fog.letters import Letter, Outgoing, Party
from pgbulla.fog.policy import Policy


class Delegation(NamedTuple):
    letter: Outgoing
    gateway: str
    granted: list[str]
    refusals: list[str]


def party(secret: Callable[[str], bytes]) -> Party:
    return Party(secret("fog owner"))


class Owner:
    """`secret` derives a key from the master secret, as Keyring.secret does."""

    def __init__(self, secret: Callable[[str], bytes], policy: Policy) -> None:
        self._party, self._root, self._policy = party(secret), secret("fog"), policy
        self.key = self._party.key
        if self.key in policy.peers:
            raise ProgrammingError("the policy has this owner's own key as a peer's")

    def address(self, name: str) -> bytes:
        return self._policy.things[name].address or fog.own_address(self.key, name)

    def credential(self, name: str) -> bytes:
        if not (thing := self._policy.things.get(name)):
            raise ProgrammingError(f"the policy has no thing {name!r}")
        address, shared = self.address(name), self._shared(name)
        return fog.credential(name, thing.generation, address, self.key, shared)

    def delegate(self, data: bytes, source: object) -> Delegation:
        """Answers a gateway's requests with all that it may do for this owner from now on."""
        with self._party.reading(data, source) as letter:
            if letter.kind != "requests":
                raise DataError(f"{source} is not from bulla fog requests")
            requests = [Request.parse(bytes.fromhex(raw)) for raw in letter.fields["requests"]]
        gateway, scalar = letter.sender, self._scalar(letter.sender)
        things: dict[str, dict[str, Any]] = {}
        refusals = []
        for request in dict.fromkeys(requests):
            try:
                grant = self._grant(request, gateway, scalar)
                if things.setdefault(request.name, grant) is not grant:
                    raise DataError("another credential has asked before: raise the generation")
            except DataError as error:
                refusals.append(f"{request.name!r}, generation {request.generation}: {error}")
        peers = {
            key.hex(): {
                "export": peer.exports,
                "until": peer.until,
                "permits": self._permits(peer.name, key, None, peer.imports, peer.until),
            }
            for key, peer in self._policy.peers.items()
        }
        fields = {"issued": time.time_ns() // 1000, "things": [*things.values()], "peers": peers}
        answer = self._party.write(gateway, "delegation", **fields)
        return Delegation(answer, self._policy.gateways[gateway], [*things], refusals)

    def blind(self, data: bytes, source: object) -> Outgoing:
        """This owner's one step in either protocol of federation."""
        with self._party.reading(data, source) as letter:
            if not (step := _STEPS.get(letter.kind)):
                raise DataError(f"{source} is not a step of a federation for an owner")
            return step(self, letter, letter.fields["session"])

    def _direct_first(self, letter: Letter, session: str) -> Outgoing:
        gateway, peer = letter.sender, self._peer(bytes.fromhex(letter.fields["peer"]))
        value = fog.add(bytes.fromhex(letter.fields["value"]), self._scalar(gateway)).hex()
        fields = {"session": session, "gateway": gateway.hex(), "value": value}
        return self._party.write(peer, "direct 2", **fields)

    def _direct_second(self, letter: Letter, session: str) -> Outgoing:
        gateway, peer = bytes.fromhex(letter.fields["gateway"]), self._peer(letter.sender)
        value = fog.subtract(bytes.fromhex(letter.fields["value"]), self._scalar(gateway)).hex()
        return self._party.write(gateway, "direct 3", session=session, peer=peer.hex(), value=value)

    def _mediated_first(self, letter: Letter, session: str) -> Outgoing:
        gateway, peer = letter.sender, self._peer(bytes.fromhex(letter.fields["peer"]))
        value = fog.add(blind := fog.random_scalar(), self._scalar(gateway)).hex()
        inner = self._party.write(
            peer, "blinding", session=session, gateway=gateway.hex(), value=blind.hex()
        )
        fields = {"session": session, "peer": peer.hex(), "enclosed": inner.data.decode()}
        return self._party.write(gateway, "mediated 2", value=value, **fields)

    def _mediated_second(self, letter: Letter, session: str) -> Outgoing:
        gateway = letter.sender
        with self._party.reading(letter.fields["enclosed"].encode(), "its enclosure") as inner:
            about = inner.kind, inner.fields["session"], inner.fields["gateway"]
            if about != ("blinding", session, gateway.hex()):
                raise DataError("the peer's blinding is for another gateway or federation")
            value = fog.add(bytes.fromhex(inner.fields["value"]), self._scalar(gateway)).hex()
        peer = self._peer(inner.sender).hex()
        return self._party.write(gateway, "mediated 4", session=session, peer=peer, value=value)

    def _peer(self, key: bytes) -> bytes:
        if key not in self._policy.peers:
            raise DataError(f"the policy has no peer with the key {key.hex()}")
        return key

    def _scalar(self, gateway: bytes) -> bytes:
        """The paper's node key. It leaves the owner only with a secret scalar added."""
        if gateway not in self._policy.gateways:
            raise DataError(f"the policy has no gateway with the key {gateway.hex()}")
        return fog.scalar_from(derive(self._root, "fog gateway", gateway))

    def _shared(self, name: str) -> bytes:
        generation = self._policy.things[name].generation.to_bytes(4, "little")
        return derive(self._root, "fog thing", generation + name.encode())

    def _grant(self, request: Request, gateway: bytes, scalar: bytes) -> dict[str, Any]:
        name, address = request.name, request.address
        if not (thing := self._policy.things.get(name)):
            raise DataError("it is not in the policy")
        if request.generation != thing.generation:
            raise DataError(f"the policy has generation {thing.generation}")
        if (request.owner, request.gateway, address) != (self.key, gateway, self.address(name)):
            raise DataError("the request is for another owner, gateway or link")
        if (here := self._policy.gateways[gateway]) not in thing.gateways:
            raise DataError(f"the policy does not list {here} among its gateways")
        try:
            own = request.scalar(shared := self._shared(name))
        except CoreError:
            raise DataError("the request is forged") from None
        key = request.public_key
        return {
            "request": request.raw.hex(),
            "delta": fog.subtract(scalar, own).hex(),
            "proof": request.proof(shared).hex(),
            "subscribe": thing.subscribe,
            "until": thing.until,
            "permits": self._permits(name, key, thing.generation, thing.publish, thing.until),
        }

    def _permits(
        self, name: str, key: bytes, generation: int | None, filters: tuple[str, ...], until: int
    ) -> list[str]:
        signer = self._party.signer
        return [fog.permit(signer, name, key, generation, one, until).hex() for one in filters]


_STEPS = {
    "direct 1": Owner._direct_first,
    "direct 2": Owner._direct_second,
    "mediated 1": Owner._mediated_first,
    "mediated 3": Owner._mediated_second,
}
