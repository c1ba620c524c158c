"""Ending a statement early: from another thread, or when its time is up.

The work may be on the private PostgreSQL, on the server, or in the driver between two requests.
All three are told. A server that does not stop when it is asked to is hung up on.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

import psycopg

from pgbulla.postgres.connection import PATIENCE
from pgbulla.query.evaluator import Evaluator
from pgbulla.server.connection import Server


class Stopper:
    def __init__(self, server: Server) -> None:
        self._server = server
        self.timeout = timedelta()
        self._running: tuple[Evaluator, threading.Event] | None = None
        # A statement ends only once a cancellation has been sent, which cannot then hit the next.
        self._sending = threading.RLock()

    @contextmanager
    def watching(self, evaluator: Evaluator) -> Iterator[None]:
        ended, timer = threading.Event(), None
        self._server.cancelled = ""
        try:
            self._running = evaluator, ended
            if self.timeout:
                reason = "canceling statement due to statement timeout"
                timer = threading.Timer(self.timeout.total_seconds(), self.stop, [reason])
                timer.start()
            yield
        except psycopg.OperationalError:
            if reason := self._server.cancelled:
                raise psycopg.errors.QueryCanceled(reason) from None
            raise
        finally:
            if timer:
                timer.cancel()
            with self._sending:
                self._running, self._server.cancelled = None, ""
            ended.set()

    def stop(self, reason: str) -> None:
        """Any thread may call this. It does nothing if no statement is running."""
        with self._sending:
            if not (running := self._running):
                return
            self._server.cancelled = reason
            with suppress(psycopg.Error):
                running[0].cancel()
            with suppress(psycopg.Error):
                self._server.connection.cancel_safe(timeout=PATIENCE)
        threading.Thread(target=self._insist, args=[running[1]], daemon=True).start()

    def _insist(self, ended: threading.Event) -> None:
        connection = self._server.connection
        if not ended.wait(PATIENCE) and connection.pgconn.transaction_status == _BUSY:
            connection.hang_up()


_BUSY = psycopg.pq.TransactionStatus.ACTIVE
