"""Talking to the server in a second thread, while the first encrypts or checks.

Unlike a ThreadPoolExecutor, it can be stopped for certain, and is built from C's queues and locks
alone: an interrupt inside the Python of a Future or of Thread.start() can leave a lock held.
"""

import _thread
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, Self

from pgbulla.postgres.connection import patience_after


class Background:
    """Runs jobs in order. None starts after one has failed, or after stop()."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Callable[[], Any] | None] = SimpleQueue()
        self._outcomes: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()
        self._running = _thread.allocate_lock()
        self._started = self._stopped = False
        self.pending = 0

    def submit(self, job: Callable[[], Any]) -> None:
        if not self._started:
            self._started = True
            _thread.start_new_thread(self._run, ())
        self._jobs.put(job)
        self.pending += 1

    def result(self) -> Any:
        """Waits for the oldest pending job, and returns or raises what it did."""
        value, error = self._outcomes.get()
        self.pending -= 1
        if error:
            raise error
        return value

    def stop(self, patience: float = -1) -> bool:
        """Drops the jobs that have not started. False if one still runs after so many seconds."""
        self._stopped = True
        self._jobs.put(None)
        if ended := self._running.acquire(timeout=patience):
            self._running.release()
        return ended

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.stop(patience_after(error))

    def _run(self) -> None:
        failure = None
        while job := self._jobs.get():
            with self._running:
                if self._stopped:
                    return
                try:
                    self._outcomes.put((None if failure else job(), failure))
                except BaseException as error:
                    self._outcomes.put((None, failure := error))
