"""Answering one client's backend, in a thread of its own. wrapper/statements.c is the other end.

Besides the wrapper's usual requests, which are for the statement that was opened or turned to
last, it sends messages whose first member is "serve". Of those, only `catalogue` and `verdict`
get a reply. A backend hangs up if it is cancelled while it waits, which ends all its statements.
"""

import json
import select
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import partial
from typing import Any

import psycopg

from pgbulla.postgres.channel import ANSWER, REFUSAL, Conversation, HungUp, Parts, sized, words
from pgbulla.query.query import Manner
from pgbulla.read.session import Session
from pgbulla.serve.refusals import explanation
from pgbulla.serve.statement import Lease, Shared, Statement
from pgbulla.server.status import is_owner_waiting

# Each holds a connection to the server.
MOST_OPEN = 32
_IDLE_SECONDS = 3
_ANSWER, _REFUSAL = words([ANSWER]), words([REFUSAL])


class Backend(Conversation):
    def __init__(self, link: socket.socket, shared: Shared) -> None:
        self._backend = self._link = link
        self._shared = shared
        self._open: dict[int, Statement] = {}
        self._addressed, self._opening = 0, dict[str, Any]()
        self._last: tuple[int, Callable[[bool], str]] | None = None
        self._leases: set[Lease] = set()
        # The one that all statements of a REPEATABLE READ transaction share.
        self._repeatable: Lease | None = None
        self._lock, self._working, self._gone = threading.Lock(), False, False

    def run(self) -> None:
        """Until the backend hangs up. A request that waits for the server then waits no longer."""
        with self._link:
            worker = threading.Thread(target=self._work, daemon=True)
            worker.start()
            (hanging_up := select.poll()).register(self._link, select.POLLRDHUP)
            hanging_up.poll()
            with self._lock:
                self._gone = True
                for lease in self._leases if self._working else ():
                    lease.interrupt()
            worker.join()

    def _work(self) -> None:
        (readable := select.poll()).register(self._link, select.POLLIN)
        try:
            while True:
                while self._leases and not readable.poll(1000 * _IDLE_SECONDS):
                    self._give_way()
                message = self._receive()
                if message.startswith(b'{"serve"'):
                    self._handle(json.loads(message))
                else:
                    self._reply(partial(self._answer, message))
        except HungUp:
            pass
        finally:
            self._link.shutdown(socket.SHUT_RDWR)
            self._end_transaction()

    def _handle(self, message: Mapping[str, Any]) -> None:
        number = message.get("number", 0)
        match message["serve"]:
            case "open":
                self._addressed, self._opening = number, dict(message)
            case "turn":
                self._addressed, self._opening = number, {}
            case "temporary" if number in self._open:
                self._open[number].temporary[message["name"]] = None
            case "close":
                if number == message["last"] and number in self._open:
                    self._last = number, self._open[number].verdict
                self._close(number)
            case "end":
                self._end_transaction()
            case "catalogue":
                self._reply(self._check_catalogue)
            case "verdict":
                self._reply(partial(self._verdict, number, message["json"]))

    def _reply(self, answer: Callable[[], Parts]) -> None:
        with self._lock:
            if self._gone:
                raise HungUp
            self._working = True
        try:
            reply = [_ANSWER, *answer()]
        except HungUp:
            raise
        except Exception as error:
            reply = [_REFUSAL, *sized("".join(explanation(error)).encode())]
        finally:
            self._working = False
        self._send(reply)

    def _check_catalogue(self) -> Parts:
        """Gives a warning if it fails. So would a statement that needs the server, but no other."""
        try:
            with self._borrowed() as session:
                self._shared.pool.first_use(session, lambda: self._shared.catalogue.check(session))
        except psycopg.Error as error:
            return sized(explanation(error)[1].encode())
        return sized(b"")

    def _give_way(self) -> None:
        """Idle snapshots keep the owner waiting, and every new statement waits behind the owner."""
        with suppress(psycopg.Error), self._borrowed() as session:
            if is_owner_waiting(session.server):
                self._end_transaction()

    def _verdict(self, number: int, as_json: bool) -> Parts:
        if statement := self._open.get(number):
            return sized(statement.verdict(as_json).encode())
        known = self._last and self._last[0] == number and self._last[1](as_json)
        return sized((known or "").encode())

    def _answer(self, message: bytes) -> Parts:
        if opening := self._opening:
            self._opening = {}
            self._open[self._addressed] = self._start(opening)
        if not (statement := self._open.get(self._addressed)):
            raise _lost()
        try:
            return statement.answer(message)
        except psycopg.Error as error:
            del self._open[self._addressed]
            statement.close()
            if statement.lease is self._repeatable:
                raise
            try:
                statement.lease.end()
                raise statement.explained(error) from None
            finally:
                self._release(statement.lease)

    def _start(self, opening: Mapping[str, Any]) -> Statement:
        if len(self._open) >= MOST_OPEN:
            raise psycopg.errors.ProgramLimitExceeded(
                f"a client can have at most {MOST_OPEN} cursors open: close one"
            )
        if opening["repeatable"] and not (opening["first"] or self._repeatable):
            raise _lost()
        lease = self._repeatable or self._borrow()
        if opening["repeatable"]:
            self._repeatable = lease
        limit = timedelta(seconds=opening["max_staleness"]) if "max_staleness" in opening else None
        manner = Manner(as_sealed=bool(opening["as_sealed"]), own_part=bool(opening["own_part"]))
        return Statement(self._shared, lease, self, opening["verify"], limit, manner)

    def _close(self, number: int) -> None:
        if statement := self._open.pop(number, None):
            statement.close()
            if statement.lease is not self._repeatable:
                self._release(statement.lease)

    def _end_transaction(self) -> None:
        for number in list(self._open):
            self._close(number)
        if lease := self._repeatable:
            self._repeatable = None
            self._release(lease)

    @contextmanager
    def _borrowed(self) -> Iterator[Session]:
        lease = self._borrow()
        try:
            yield lease.session
        finally:
            self._release(lease)

    def _borrow(self) -> Lease:
        lease = Lease(self._shared)
        with self._lock:
            self._leases.add(lease)
        return lease

    def _release(self, lease: Lease) -> None:
        lease.end()
        with self._lock:
            self._leases.remove(lease)
        self._shared.pool.give_back(lease.session)


def _lost() -> psycopg.Error:
    return psycopg.errors.SerializationFailure(
        "the snapshot has ended, after an error or to let the owner change tables: start again"
    )
