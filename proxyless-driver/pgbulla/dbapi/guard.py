"""Who may use a connection, and what state a failed call leaves it in.

Every call of the driver runs inside Guard.using(). However that ends, each GuardedConnection that
it used, to the server or to the private PostgreSQL, is afterwards idle or broken. The guard needs
to know nothing of what the call was doing.
"""

import os
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from pgbulla.errors import InterfaceError
from pgbulla.postgres.connection import INTERRUPTS, GuardedConnection, used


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
            outer, handling = used.get(), sys.exc_info()[1]
            try:
                used.set(self._connections)
                if self._unsettled:
                    self._settle()
                yield
            except GeneratorExit:
                # An interrupt skipped the end of the block, and another call may be under way now.
                raise
            except BaseException as error:
                raised = list(_chain(error, handling))
                interrupt = next((e for e in raised if isinstance(e, INTERRUPTS)), None)
                # An error may be handled by the enclosing call, inside its transaction.
                if interrupt or outer is not self._connections:
                    self._unsettled = True
                    # Generators that were left suspended clean up now, not during a later call.
                    for each in raised if interrupt else ():
                        traceback.clear_frames(each.__traceback__)
                    self._settle()
                # A clean-up that failed must not turn Ctrl-C into an error that a program retries.
                if interrupt and interrupt is not error:
                    raise interrupt from None
                raise
            finally:
                used.set(outer)

    def _settle(self) -> None:
        for connection in list(self._connections):
            connection.settle()
        self._unsettled = False


def _chain(error: BaseException | None, before: BaseException | None) -> Iterator[BaseException]:
    """An error and those during whose handling it came, back to one from before the call."""
    while error is not None and error is not before:
        yield error
        error = error.__context__
