"""A gateway as one hop of devices' paths: it checks the proof so far, and adds itself. No I/O."""

import time
from collections.abc import Mapping
from typing import NamedTuple

from pgbulla.core.binding import CoreError
from pgbulla.core.parts import Seal
from pgbulla.gateway import frames, messages
from pgbulla.gateway.frames import ENDORSED, SEAL, BadFrameError, Reason, Rejected
from pgbulla.link import names
from pgbulla.manifest.endorsements import PROOF_SIZE, Claim, Proof, RelayKey, check
from pgbulla.manifest.routes import Route

# How far the first relay's time may be from this one's, in microseconds.
MAX_AGE = 600_000_000
_SEALS = frozenset((SEAL, ENDORSED))


class Endorsed(NamedTuple):
    address: bytes
    epoch: int
    seal: bytes
    path: bytes
    proof: bytes


class Hop:
    """`last` is whether this gateway stores, and does not forward."""

    def __init__(self, key: RelayKey, routes: Mapping[bytes, Route], last: bool) -> None:
        self._key, self._routes, self._last = key, routes, last
        self.name = key.relay.name
        self._places = {
            path: place
            for path in {route.path for route in routes.values()}
            for place, relay in enumerate(path.relays)
            if relay.key == key.relay.key
        }

    def endorse(self, heard: dict[bytes, list[bytes]], rejected: list[Rejected]) -> list[Endorsed]:
        """Replaces each seal of a device that has a path by what goes on, or else rejects it."""
        now, claims, sources = time.time_ns() // 1000, [], []
        for address in heard.keys() & self._routes.keys():
            apart = [each for frame in heard[address] for each in messages.seals_apart(frame)]
            seals = [frame for frame in apart if frame[1] in _SEALS]
            heard[address] = [frame for frame in apart if frame[1] not in _SEALS]
            for frame in dict.fromkeys(seals):
                body = frame[22 + PROOF_SIZE * (frame[1] == ENDORSED) : -4]
                try:
                    seal = Seal.read(body, self._routes[address].signer)
                    claims.append(self._claim(address, frame, seal, now))
                    sources.append((address, frame, seal.epochs - 1, body))
                except BadFrameError as error:
                    rejected.append(Rejected(names.name(address), error.reason, str(error), frame))
                except CoreError as error:
                    reason = Reason.__members__.get(error.status, Reason.MALFORMED)
                    detail = f"the seal is {error}"
                    rejected.append(Rejected(names.name(address), reason, detail, frame))
        endorsed = []
        for claim, valid, source in zip(claims, check(claims), sources, strict=True):
            address, frame, epoch, body = source
            if claim.proof.hops and not valid:
                detail = "the proof is not that of this seal and the relays before this one"
                rejected.append(Rejected(names.name(address), Reason.WRONG_PATH, detail, frame))
                continue
            proof = bytes(self._key.endorse(claim))
            endorsed.append(Endorsed(address, epoch, body, claim.path.hash, proof))
            kind, onward = (SEAL, body) if self._last else (ENDORSED, proof + body)
            heard[address].append(frames.frame(kind, address, onward))
        return endorsed

    def _claim(self, address: bytes, frame: bytes, seal: Seal, now: int) -> Claim:
        # A proof does not cover the signature, so one device could get another's seal endorsed.
        if seal.address != address:
            raise BadFrameError(Reason.WRONG_PATH, "the seal is of another device or table")
        path = self._routes[address].path
        if (place := self._places.get(path)) is None:
            raise BadFrameError(Reason.WRONG_PATH, f"this gateway is not on the path {path}")
        if self._last != (place == len(path.relays) - 1):
            problem = f"on the path {path}, the last gateway stores and the others forward"
            raise BadFrameError(Reason.WRONG_PATH, problem)
        proof = Proof.start(now)
        if frame[1] == ENDORSED:
            try:
                proof = Proof.parse(frame[22 : 22 + PROOF_SIZE])
            except ValueError:
                problem = "the path proof is malformed, or in a later format"
                raise BadFrameError(Reason.MALFORMED, problem) from None
            if not proof.hops:
                raise BadFrameError(Reason.MALFORMED, "the path proof has no hop")
        if proof.hops != place:
            problem = f"the seal has passed {proof.hops} of the path {path}, and not {place}"
            raise BadFrameError(Reason.WRONG_PATH, problem)
        if abs(now - proof.time) > MAX_AGE:
            problem = "the proof is over 10 minutes from now: it is replayed, or a clock is wrong"
            raise BadFrameError(Reason.WRONG_PATH, problem)
        return Claim(path, seal.hash, proof)
