"""Bounding how much a server may send in reply to one statement. See docs/reference/driver.md.

libpq keeps all that it reads, so the count is taken at the socket, each time that libpq is about
to read. That costs nothing for a row, and sees notices and parts of a row too.
"""

import array
import fcntl
import socket
import struct
import termios
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import Any

from pgbulla.errors import OperationalError
from pgbulla.postgres.connection import GuardedConnection

# Room for what no signed count covers, and for small lies, which the verifier names more exactly.
ALLOWANCE = 32 << 20
MOST_EXPECTED = 4 << 30
# What the protocol adds to a row of a few fields.
ROW_OVERHEAD = 40

_BYTES_RECEIVED = struct.Struct("128xQ")  # in Linux's struct tcp_info
_expected: ContextVar[int] = ContextVar("expected", default=0)


class ReplyTooLargeError(OperationalError):
    pass


@contextmanager
def expecting(size: int) -> Iterator[None]:
    """In this block and this thread, an honest reply may have `size` bytes."""
    token = _expected.set(min(size, MOST_EXPECTED))
    try:
        yield
    finally:
        _expected.reset(token)


def longest_reply() -> int:
    return _expected.get() + ALLOWANCE


class BoundedConnection(GuardedConnection):
    """Hangs up on a longer reply: a server that is asked to stop need not."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        # psycopg keeps the notifications that nobody handles, from one statement to the next.
        self.add_notify_handler(lambda _: None)

    def wait(self, gen: Any, *args: Any, **options: Any) -> Any:
        try:
            return super().wait(self._metered(gen), *args, **options)
        except ReplyTooLargeError:
            self.hang_up()
            raise

    def _metered(self, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """psycopg yields before each read, to wait for the socket."""
        limit, received = longest_reply(), self._received()
        try:
            awaited = next(steps)
            while True:
                ready = yield awaited
                if next(received) > limit:
                    raise ReplyTooLargeError(
                        f"the server's reply is longer than the {limit:,} bytes that the driver"
                        " takes for this request, so the connection is closed"
                    )
                awaited = steps.send(ready)
        except StopIteration as done:
            return done.value

    def _received(self) -> Iterator[int]:
        """The bytes that have come, at each look.

        A Unix socket has no counter, so there it is the sum of what was waiting at each look.
        """
        # Most replies end with the first read, which only fills the buffer that libpq has.
        yield 0
        if self._over_tcp:
            start = self._tcp_count()
            while True:
                yield self._tcp_count() - start
        total, waiting = 0, array.array("i", [0])
        while True:
            fcntl.ioctl(self.pgconn.socket, termios.FIONREAD, waiting)
            yield (total := total + waiting[0])

    @cached_property
    def _over_tcp(self) -> bool:
        with self._socket() as view:
            return view.family != socket.AF_UNIX

    def _tcp_count(self) -> int:
        with self._socket() as view:
            info = view.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _BYTES_RECEIVED.size)
        return int(_BYTES_RECEIVED.unpack(info)[0])
