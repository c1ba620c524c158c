"""mOPE's search, led by the gateway: a device that holds a column's key compares the tokens."""

import secrets
import time
from dataclasses import dataclass, field
from typing import Any

from psycopg import Connection

from pgbulla.gateway import frames, metrics
from pgbulla.gateway.frames import Answer
from pgbulla.gateway.intake import Intake
from pgbulla.server import gateway

PATIENCE = 2.0
ATTEMPTS = 4
# A token that a device would not place may be junk. It waits this long for another try.
REST = 600.0
NODE_SIZE = 10
LONGEST_TOKEN = (frames.MAX_REPLY_BODY - 24) // 2


@dataclass
class Search:
    """The token lies between `low` and `high`, and the device is asked about `offered`."""

    table: str
    dictionary: str
    term: int
    token: bytes
    low: bytes | None = None
    high: bytes | None = None
    offered: list[bytes] = field(default_factory=list)
    cookie: bytes = b""
    attempts: int = 0
    due: float = 0

    def narrow(self, answer: Answer) -> bool:
        """Returns whether the answer is to the question that is open."""
        if answer[:2] != (self.cookie, self.term) or answer.below > len(self.offered):
            return False
        if not answer.equal:
            bounds = [self.low, *self.offered, self.high]
            self.low, self.high = bounds[answer.below : answer.below + 2]
        return True

    def offer(self, node: list[bytes]) -> None:
        """Any of a node's tokens narrow the search, so long ones are thinned out to fit."""
        self.cookie, self.attempts, self.due = secrets.token_bytes(16), 0, 0
        self.offered = [token for token in node if len(token) <= LONGEST_TOKEN]
        while len(self.question()) > frames.MAX_REPLY_BODY:
            self.offered = self.offered[1::2]

    def question(self) -> bytes:
        return frames.question(self.cookie, self.term, [self.token, *self.offered])


class Placer:
    """A device has one question open at a time. After a restart, searches start over."""

    def __init__(self) -> None:
        self._searches: dict[bytes, Search] = {}
        self._holders: dict[bytes, set[int]] = {}
        self._resting: dict[bytes, float] = {}

    def advance(self, connection: Connection[Any], table: str, intakes: list[Intake]) -> None:
        """Takes the answers of the devices just heard, and gives those that are free a token."""
        intakes = [i for i in intakes if i.public_key and (i.ordered or i.address in self._holders)]
        if not intakes:
            return
        dictionaries = gateway.dictionaries(connection, table)
        for intake in intakes:
            address = intake.address
            held = self._holders.get(address, set()) | intake.ordered
            self._holders[address] = held & dictionaries.keys()
            search = self._searches.get(address)
            if search and any(map(search.narrow, intake.answers)):
                self._step(connection, address, search)
        for term, dictionary in dictionaries.items():
            free = [
                intake.address
                for intake in intakes
                if term in self._holders[intake.address] and intake.address not in self._searches
            ]
            # The first token of a dictionary needs no question, so its device is still free.
            for token in self._unplaced(connection, dictionary, len(free) + 1) if free else []:
                if free and self._step(
                    connection, free[-1], Search(table, dictionary, term, token)
                ):
                    free.pop()

    def questions(self) -> list[bytes]:
        """The frames to send now: new questions, and those left unanswered for too long."""
        now, due = time.monotonic(), []
        for address, search in list(self._searches.items()):
            if search.due > now:
                continue
            if search.attempts == ATTEMPTS:
                self._resting[self._searches.pop(address).token] = now + REST
            else:
                search.attempts, search.due = search.attempts + 1, now + PATIENCE
                due.append(frames.frame(frames.QUESTION, address, search.question()))
        return due

    def _step(self, connection: Connection[Any], address: bytes, search: Search) -> bool:
        """Places the token if its bounds are neighbours. Returns whether the search goes on."""
        self._searches.pop(address, None)
        bounds = search.low, search.high
        node = gateway.place_token(connection, search.dictionary, search.token, bounds, NODE_SIZE)
        search.offer(node)
        if search.offered:
            self._searches[address] = search
        elif node:
            self._resting[search.token] = time.monotonic() + REST
        else:
            metrics.placed.labels(search.table).inc()
        return bool(search.offered)

    def _unplaced(self, connection: Connection[Any], dictionary: str, count: int) -> list[bytes]:
        now = time.monotonic()
        self._resting = {token: until for token, until in self._resting.items() if until > now}
        taken = [*self._resting, *(search.token for search in self._searches.values())]
        return gateway.unplaced_tokens(connection, dictionary, LONGEST_TOKEN, taken, count)
