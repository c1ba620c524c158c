"""Who may use a connection, and what state a failed call leaves it in.

Every call of the driver runs inside Guard.using(). However that ends, each GuardedConnection that
it used, to the server or to the private PostgreSQL, is afterwards idle or broken. The guard needs
to know nothing of what the call was doing.
"""

import os
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from pgbulla.errors import InterfaceError
from pgbulla.postgres.connection import GuardedConnection, used


class Guard:
    def __init__(self) -> None:
        self._process = os.getpid()
        self._connections: set[GuardedConnection] = set()
        self._lock = threading.RLock()
        self._unsettled = False

    @property
    def forked(self) -> bool:
        return os.getpid() != self._process

    @contextmanager
    def using(self) -> Iterator[None]:
        # Before the lock, which a thread of the parent may have held at the fork.
        if self.forked:
            raise InterfaceError(
                "a forked process cannot use its parent's connection: connect after the fork"
            )
        with self._lock:
            outer = used.get()
            try:
                used.set(self._connections)
                if self._unsettled:
                    self._settle()
                yield
            except GeneratorExit:
                # An interrupt skipped the end of the block, and another call may be under way now.
                raise
            except BaseException as error:
                interrupted = not isinstance(error, Exception)
                # An error may be handled by the enclosing call, inside its transaction.
                if interrupted or outer is not self._connections:
                    self._unsettled = True
                    if interrupted:
                        _finish_generators(error)
                    self._settle()
                raise
            finally:
                used.set(outer)

    def _settle(self) -> None:
        for connection in list(self._connections):
            connection.settle()
        self._unsettled = False


def _finish_generators(error: BaseException | None) -> None:
    """Those that the interrupt left suspended clean up now, and not during some later call."""
    while error and not isinstance(error, Exception):
        traceback.clear_frames(error.__traceback__)
        error = error.__context__
