"""Connections to the server, which statements borrow."""

import threading
from collections.abc import Callable
from typing import TypeVar

import psycopg

from pgbulla.keyring.keyring import Keyring
from pgbulla.read.session import Session
from pgbulla.serve.turns import PacedSession, new_lanes
from pgbulla.server.connection import Server

_Result = TypeVar("_Result")
_MOST_IDLE = 8


class Pool:
    def __init__(self, dsn: str | None, keyring: Keyring) -> None:
        self._dsn, self._keyring = dsn, keyring
        self._idle: list[Session] = []
        self._lock, self._lanes = threading.Lock(), new_lanes()

    def take(self) -> Session:
        with self._lock:
            if self._idle:
                return self._idle.pop()
        return PacedSession(Server.connect(self._dsn), self._keyring.for_thread(), self._lanes)

    def give_back(self, session: Session) -> None:
        server = session.server
        with self._lock:
            if not (server.connection.closed or server.cancelled) and len(self._idle) < _MOST_IDLE:
                self._idle.append(session)
                return
        session.close()

    def first_use(self, session: Session, request: Callable[[], _Result]) -> _Result:
        """The server may have restarted, or cut the connection, while it lay idle."""
        try:
            return request()
        except psycopg.OperationalError:
            if session.server.cancelled or not session.server.connection.broken:
                raise
        session.server.close()
        session.server = Server.connect(self._dsn)
        return request()
