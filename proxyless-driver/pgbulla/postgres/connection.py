"""A psycopg connection that an interrupt leaves either idle or closed.

KeyboardInterrupt can come between any two steps, those of psycopg and of `with` included. It may
leave a COPY half sent, a result unread, or a context manager entered and never left. No attempt is
made to pick up from there: settle() keeps a connection only if libpq and psycopg both say that
nothing is under way on it.
"""

import os
import select
import socket
import threading
import time
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

import psycopg
from psycopg.pq import ExecStatus, PipelineStatus, TransactionStatus

INTERRUPTS = KeyboardInterrupt, SystemExit
# How many seconds to wait, after an interrupt, for work that is under way.
PATIENCE = 2.0
_COPYING = ExecStatus.COPY_IN, ExecStatus.COPY_OUT, ExecStatus.COPY_BOTH
# Each connection joins this set when it is used, so that whoever set it knows what to settle.
used: ContextVar["set[GuardedConnection] | None"] = ContextVar("used", default=None)


def patience_after(error: BaseException | None) -> float:
    """A timeout for Lock.acquire(). Only someone who has asked to stop minds waiting."""
    return PATIENCE if isinstance(error, INTERRUPTS) else -1


class GuardedConnection(psycopg.Connection[Any]):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        # A COPY that is never left keeps the lock, and its thread must not wait for itself.
        self.lock = threading.RLock()  # type: ignore[assignment]
        self._hung_up = False

    @property
    def broken(self) -> bool:
        return self._hung_up or super().broken

    @property
    def lost(self) -> bool:
        """Whether the other end, or the network, has broken it."""
        return not self._hung_up and super().broken

    def wait(self, gen: Any, *args: Any, **options: Any) -> Any:
        if (connections := used.get()) is not None:
            connections.add(self)
        return super().wait(gen, *args, **options)

    def settle(self) -> None:
        """Leaves the connection outside any transaction with nothing to read, or else broken."""
        idle = False
        try:
            if self.lock.acquire(timeout=PATIENCE):
                try:
                    idle = self.closed or self._comes_to_rest()
                except psycopg.Error:
                    pass
                finally:
                    self.lock.release()
        finally:
            if not idle:
                self.hang_up()

    def abandon(self, patience: float) -> None:
        """Rolls back, if no other thread keeps the connection for longer than this, and settles."""
        try:
            if self.lock.acquire(timeout=patience):
                try:
                    with suppress(psycopg.Error):
                        self.rollback()
                finally:
                    self.lock.release()
        finally:
            self.settle()

    def hang_up(self) -> None:
        """Closes the connection as broken, even if another thread is waiting on it."""
        if self.closed:
            return
        self._hung_up = True
        with suppress(psycopg.Error, OSError), self._socket() as view:
            view.shutdown(socket.SHUT_RDWR)
        # libpq must not be freed under a thread that is inside it. That thread now gets an error.
        if self.lock.acquire(timeout=PATIENCE):
            try:
                # A backend notices that its client is gone only when it next reads or writes.
                if self.pgconn.transaction_status == TransactionStatus.ACTIVE:
                    with suppress(psycopg.Error):
                        self.cancel_safe(timeout=PATIENCE)
                self.close()
            finally:
                self.lock.release()

    def _comes_to_rest(self) -> bool:
        """Reads past the results that nobody waits for any more."""
        pgconn, deadline = self.pgconn, time.monotonic() + PATIENCE
        if self._pipeline or self._num_transactions or pgconn.pipeline_status != PipelineStatus.OFF:
            return False
        while pgconn.transaction_status == TransactionStatus.ACTIVE:
            if (left := deadline - time.monotonic()) <= 0:
                return False
            if pgconn.is_busy():
                (readable := select.poll()).register(pgconn.socket, select.POLLIN)
                readable.poll(1000 * left)
                pgconn.consume_input()
            elif (result := pgconn.get_result()) and result.status in _COPYING:
                return False
        return pgconn.transaction_status == TransactionStatus.IDLE

    def _socket(self) -> socket.socket:
        return socket.socket(fileno=os.dup(self.pgconn.socket))
