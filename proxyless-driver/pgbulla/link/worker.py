"""The thread that serves a link for a Device or a Thing, from its start to its close."""

import threading
from abc import ABC, abstractmethod
from contextlib import ExitStack
from typing import Self

from pgbulla.errors import InterfaceError, OperationalError

_POLL_SECONDS = 0.1


class Worker(ABC):
    """`_state` guards all that the thread touches, and is notified after each of its turns.

    Set `_wake` when there is work. An exception in a turn stops the thread, and every later call
    raises with it as the cause.
    """

    def __init__(self, noun: str) -> None:
        self._noun, self._closed = noun, False
        self._state, self._wake = threading.Condition(), threading.Event()
        self._failure: Exception | None = None

    @abstractmethod
    def _turn(self) -> bool:
        """Returns whether there may be more to do at once."""

    def _start(self, resources: ExitStack) -> None:
        """Takes over the resources once the thread runs, so that a failure before frees them."""
        name = f"pgbulla.{self._noun.capitalize()}"
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._thread.start()
        self._resources = resources.pop_all()

    def close(self) -> None:
        """Does not wait for anything to be delivered: call flush() first."""
        with self._state:
            self._closed = True
            self._state.notify_all()
        self._wake.set()
        self._thread.join()
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _check_usable(self) -> None:
        if self._closed:
            raise InterfaceError(f"the {self._noun} is closed")
        if failure := self._failure:
            raise OperationalError(f"the {self._noun} has stopped: {failure}") from failure

    def _run(self) -> None:
        more = False
        while not self._failure:
            if not more:
                self._wake.wait(_POLL_SECONDS)
            with self._state:
                if self._closed:
                    return
                self._wake.clear()
                try:
                    more = self._turn()
                except Exception as error:
                    self._failure = error
                self._state.notify_all()
