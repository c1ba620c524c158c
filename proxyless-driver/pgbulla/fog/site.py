"""A fog gateway's directory: its key, what owners granted, and the requests that wait for them."""

import os
import re
from pathlib import Path
from typing import Self

from pgbulla.core import fog
from pgbulla.core.binding import CoreError
from pgbulla.core.fog import Request
from pgbulla.errors import DataError, OperationalError
from pgbulla.fog.grants import Grants, scalar
from pgbulla.fog.letters import Letter, Outgoing, Party
from pgbulla.model import documents

PROTOCOLS = ("direct", "mediated")
MAX_WAITING = 10_000
# A gateway cannot tell a request from a forgery, so it keeps a few for each address.
MAX_RIVALS = 4


class Site:
    def __init__(self, directory: Path) -> None:
        self._granted, self._waiting, self._sessions = (
            directory / name for name in ("granted", "waiting", "sessions")
        )
        if not (file := directory / "gateway.key").exists():
            raise OperationalError(f"{directory} has no gateway: run bulla fog keygen {directory}")
        with documents.parsing("fog gateway key", file.read_bytes(), file) as fields:
            if len(seed := bytes.fromhex(fields["seed"])) != 32:
                raise ValueError
        self._party, self._holders = Party(seed), self._granted / "contested.links"
        self.key = self._party.key
        self._queue = dict.fromkeys(file.name for file in self._waiting.iterdir())

    @classmethod
    def create(cls, directory: Path) -> Self:
        """Opens the directory, after making it if it has no key."""
        if not (file := directory / "gateway.key").exists():
            for name in ("", "granted", "waiting", "sessions"):
                (directory / name).mkdir(0o700, parents=True, exist_ok=True)
            documents.save(file, documents.dump("fog gateway key", {"seed": os.urandom(32).hex()}))
        return cls(directory)

    def stamp(self) -> object:
        """It changes when grants() does."""
        stats = {file.name: file.stat() for file in self._granted.glob("*.*")}
        return {name: (stat.st_ino, stat.st_mtime_ns) for name, stat in stats.items()}

    def grants(self, without: bytes = b"") -> Grants:
        grants = Grants()
        if self._holders.exists():
            with documents.parsing("fog links", self._holders.read_bytes(), self._holders) as saved:
                grants.holders = {
                    bytes.fromhex(link): bytes.fromhex(by) for link, by in saved["holders"].items()
                }
        for file in sorted(self._granted.glob("*.delegation")):
            if file.stem != without.hex():
                with self._party.reading(file.read_bytes(), file) as letter:
                    grants.add_delegation(letter)
        for file in self._granted.glob("*.bridge"):
            with documents.parsing("fog bridge", file.read_bytes(), file) as fields:
                first, second = map(bytes.fromhex, fields["owners"])
                grants.add_bridge(first, second, scalar(fields["difference"]))
        return grants

    def wait(self, request: Request) -> bool:
        """Returns whether it is new. Things ask again, so these files need not survive a crash."""
        file = self._waiting / request.address.hex()
        if request in (rivals := _waiting_in(file)):
            return False
        self._queue.pop(file.name, None)
        self._queue[file.name] = None
        if len(self._queue) > MAX_WAITING:
            del self._queue[oldest := next(iter(self._queue))]
            (self._waiting / oldest).unlink(missing_ok=True)
        kept = [one.raw.hex() for one in [*rivals, request][-MAX_RIVALS:]]
        file.write_bytes(documents.dump("fog waiting", {"requests": kept}))
        return True

    def waiting(self, grants: Grants) -> list[Request]:
        granted = {grant.request for grant in grants.things.values()} | {*grants.displaced}
        found = (one for file in sorted(self._waiting.iterdir()) for one in _waiting_in(file))
        return [request for request in found if request not in granted]

    def requests(self, owner: bytes) -> tuple[Outgoing, int]:
        """Those granted before go too, as the answer replaces the last one. Also their count."""
        grants = self.grants()
        every = [grant.request for grant in grants.things.values()]
        every += grants.displaced + self.waiting(grants)
        raws = [request.raw.hex() for request in every if request.owner == owner]
        self._asked(owner).touch()
        return self._party.write(owner, "requests", requests=raws), len(raws)

    def federate(self, first: bytes, second: bytes, protocol: str) -> Outgoing:
        if first == second:
            raise DataError("a federation needs two different owners")
        session, blind = os.urandom(16).hex(), fog.random_scalar()
        fields = {"session": session, "peer": second.hex()}
        if protocol == "direct":
            self._remember(session, "direct 3", second, first, blind)
            return self._party.write(first, "direct 1", value=blind.hex(), **fields)
        self._remember(session, "mediated 2", first, second, bytes(32))
        return self._party.write(first, "mediated 1", **fields)

    def install(self, data: bytes, source: object) -> str | Outgoing:
        """Says what took effect, or gives the next letter of a federation."""
        with self._party.reading(data, source) as letter:
            if letter.kind != "delegation":
                return self._step(letter, source)
            if not self._asked(letter.sender).exists():
                sender = letter.sender.hex()
                raise DataError(f"{source} is from {sender}, whom this gateway has not asked")
            owner, grants = letter.sender, self.grants(without=letter.sender)
            grants.add_delegation(letter)
        file = self._granted / f"{owner.hex()}.delegation"
        try:
            with self._party.reading(file.read_bytes(), file) as last:
                newest = last.fields["issued"]
        except documents.LaterFormatError:
            raise
        except (OSError, DataError):
            newest = 0  # a damaged one may be replaced by any
        if grants.issued[owner] < newest:
            raise DataError(f"{source} is older than the delegation that is installed")
        if grants.displaced or grants.holders:
            held = (grants.things[one.address].request for one in grants.displaced)
            holders = {"holders": {one.address.hex(): one.owner.hex() for one in held}}
            documents.save(self._holders, documents.dump("fog links", holders), replace=True)
        documents.save(file, data, replace=True)
        count = sum(grant.request.owner == owner for grant in grants.things.values())
        lines = [f"the owner {owner.hex()} now has {count} thing{'s' * (count != 1)} here"]
        for one in grants.displaced:
            holder = grants.things[one.address].request
            if owner in (one.owner, holder.owner):
                lines.append(
                    f"warning: {one.name!r} of {one.owner.hex()} is not served: its link name is"
                    f" that of {holder.name!r} of {holder.owner.hex()}"
                )
        return "\n".join(lines)

    def _asked(self, owner: bytes) -> Path:
        """Anyone can write a letter, so only owners whom the operator has named may answer."""
        return self._sessions / f"{owner.hex()}.asked"

    def _remember(self, session: str, kind: str, sender: bytes, peer: bytes, value: bytes) -> None:
        fields = {"expects": [kind, sender.hex(), peer.hex()], "value": value.hex()}
        data = documents.dump("fog federation", fields)
        documents.save(self._sessions / session, data, replace=True)

    def _step(self, letter: Letter, source: object) -> str | Outgoing:
        kind, session, sender = letter.kind, letter.fields["session"], letter.sender
        if not re.fullmatch("[0-9a-f]{32}", session) or not (self._sessions / session).exists():
            raise DataError(f"{source} is of no federation that is under way here")
        file, peer = self._sessions / session, bytes.fromhex(letter.fields["peer"])
        with documents.parsing("fog federation", file.read_bytes(), file) as fields:
            expected, held = fields["expects"], scalar(fields["value"])
        value, here = scalar(letter.fields["value"]), [kind, sender.hex(), peer.hex()]
        # The same letter may come again, if the one that it led to was lost.
        again = kind == "mediated 2" and held == value
        if expected != (["mediated 4", peer.hex(), sender.hex()] if again else here):
            raise DataError(f"{source} is not the step that its federation waits for")
        if kind == "mediated 2":
            enclosed = letter.fields["enclosed"]
            self._remember(session, "mediated 4", peer, sender, value)
            return self._party.write(peer, "mediated 3", session=session, enclosed=enclosed)
        difference = fog.subtract(value, held) if kind == "direct 3" else fog.subtract(held, value)
        bridge = {"owners": [peer.hex(), sender.hex()], "difference": difference.hex()}
        name = f"{'-'.join(sorted(bridge['owners']))}.bridge"
        documents.save(self._granted / name, documents.dump("fog bridge", bridge), replace=True)
        file.unlink()
        return f"the owners {peer.hex()} and {sender.hex()} are now federated here"


def _waiting_in(file: Path) -> list[Request]:
    try:
        with documents.parsing("fog waiting", file.read_bytes(), file) as fields:
            return [Request.parse(bytes.fromhex(raw)) for raw in fields["requests"]]
    except (CoreError, DataError, FileNotFoundError):
        return []
