"""The driver's end of the socket on which the wrapper asks for plans and rows.

There is no thread: while psycopg waits for a statement's result, the same call answers the
wrapper. So a failed check, or Ctrl-C, comes up in the caller's own stack. wrapper/link.c is the
other end.
"""

import json
import select
import socket
import struct
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import psycopg
from numpy.typing import NDArray
from psycopg.abc import Buffer
from psycopg.waiting import Wait

from pgbulla.errors import InternalError
from pgbulla.postgres.connection import GuardedConnection

Parts: TypeAlias = Sequence[Buffer]
ANSWER, REFUSAL, _ASK_VALUE, _ASK_PROBE, _ASK_OFFSETS = range(5)
_WORD = struct.Struct("q")
_PADDING = [bytes(-size % 8) for size in range(8)]
# What probe() gives for NULL.
NULL = np.iinfo(np.int64).min


def words(numbers: Iterable[int]) -> bytes:
    return np.fromiter(numbers, np.int64).tobytes()


def sized(data: Buffer) -> Parts:
    return _WORD.pack(len(data)), data, _PADDING[len(data) % 8]


class HungUp(Exception):
    """The backend has met an error, such as being cancelled, which its client is about to get."""


class Conversation:
    """With one backend. While that waits for an answer, it can be asked in turn."""

    _backend: socket.socket | None = None

    def value(self, expression: int) -> Any:
        """False if it cannot be evaluated. wrapper/evaluate.c describes these three."""
        return json.loads(self._ask([words([_ASK_VALUE, expression])]))

    def probe(self, expression: int, count: int, column: Parts) -> NDArray[np.int64] | None:
        results = self._ask([words([_ASK_PROBE, expression, count]), *column])
        return np.frombuffer(results, np.int64) if results or not count else None

    def offsets(self, zone: str) -> NDArray[np.int64]:
        pairs = self._ask([words([_ASK_OFFSETS]), *sized(zone.encode())])
        return np.frombuffer(pairs, np.int64).reshape(-1, 2)

    def _ask(self, question: Parts) -> bytes:
        self._send(question)
        return self._receive()

    def _send(self, parts: Parts) -> None:
        assert self._backend
        try:
            message = b"".join([_WORD.pack(sum(map(len, parts))), *parts])
            self._backend.sendall(message, socket.MSG_NOSIGNAL)
        except ConnectionError:
            raise HungUp from None

    def _receive(self) -> bytes:
        return self._exactly(*_WORD.unpack(self._exactly(_WORD.size)))

    def _exactly(self, size: int) -> bytes:
        assert self._backend
        data = b""
        try:
            while len(data) < size:
                if not (more := self._backend.recv(size - len(data), socket.MSG_WAITALL)):
                    raise HungUp
                data += more
        except ConnectionError:
            raise HungUp from None
        return data


class Channel(Conversation):
    """`answer` gets each request, as JSON. What it raises is kept in `failure`, and refused."""

    def __init__(self, directory: Path) -> None:
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(path := directory / "driver"))
        path.chmod(0o666)  # Only the server's account can enter the directory.
        self._listener.listen()
        self.answer: Callable[[bytes], Parts] | None = None
        self.failure: Exception | None = None

    def close(self) -> None:
        self._drop()
        self._listener.close()

    def clear(self) -> None:
        """Drops what is left of earlier transactions, such as a request that was cancelled."""
        self._drop()
        (waiting := select.poll()).register(self._listener, select.POLLIN)
        while waiting.poll(0):
            self._listener.accept()[0].close()

    def serve_until(self, descriptor: int, awaited: int) -> None:
        """Returns when psycopg's socket is ready."""
        events = select.POLLIN * bool(awaited & Wait.R) | select.POLLOUT * bool(awaited & Wait.W)
        while True:
            poll = select.poll()
            poll.register(descriptor, events)
            poll.register(self._backend or self._listener, select.POLLIN)
            if any(ready == descriptor for ready, _ in poll.poll()):
                return
            try:
                self._serve()
            except HungUp:
                self._drop()
            except BaseException:
                self._drop()
                raise

    def _serve(self) -> None:
        if not self._backend:
            self._backend = self._listener.accept()[0]
        request = self._receive()
        try:
            if not self.answer:
                raise InternalError("a table was read outside a query")
            reply = [_WORD.pack(ANSWER), *self.answer(request)]
        except HungUp:
            raise
        except Exception as error:
            self.failure, reply = error, [_WORD.pack(REFUSAL)]
        self._send(reply)

    def _drop(self) -> None:
        backend, self._backend = self._backend, None
        if backend:
            backend.close()


class AnsweringConnection(GuardedConnection):
    """A connection to the private PostgreSQL, which answers the wrapper whenever it waits."""

    channel: Channel | None = None

    def wait(self, gen: Any, *args: Any, **options: Any) -> Any:
        try:
            return super().wait(self._answering(gen) if self.channel else gen, *args, **options)
        except KeyboardInterrupt:
            # psycopg has cancelled the statement, but could not go back to reading its result.
            with suppress(psycopg.Error):
                self._comes_to_rest()
            raise

    def _answering(self, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        assert self.channel
        try:
            awaited = next(steps)
            while True:
                self.channel.serve_until(self.pgconn.socket, awaited)
                awaited = steps.send((yield awaited))
        except StopIteration as done:
            return done.value
