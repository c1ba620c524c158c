"""The thread on which an asyncio connection does its blocking work.

Checking and decrypting take processor time, so they would stall the event loop even if the sockets
were asynchronous. There is one thread for a connection, because a stream holds the connection's
lock from one call to the next.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

_Result = TypeVar("_Result")
# A cancellation that comes just before its statement has begun does nothing, so it is repeated.
_CANCEL_AGAIN = 0.05


class Worker:
    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "bulla")
        self._turn = asyncio.Lock()

    async def call(self, work: Callable[[], _Result], cancel: Callable[[], None]) -> _Result:
        """If the task is cancelled, this calls `cancel`, and raises once `work` has ended."""
        async with self._turn:
            running = asyncio.get_running_loop().run_in_executor(self._thread, work)
            try:
                return await asyncio.shield(running)
            except asyncio.CancelledError:
                await _finish(asyncio.ensure_future(_stop(running, cancel)))
                raise

    def close(self) -> None:
        self._thread.shutdown(wait=False)


async def _stop(running: "asyncio.Future[_Result]", cancel: Callable[[], None]) -> None:
    while not running.done():
        await asyncio.to_thread(cancel)
        await asyncio.wait([running], timeout=_CANCEL_AGAIN)
    running.exception()


async def _finish(stopping: "asyncio.Future[None]") -> None:
    """To leave early would let the cancellation hit another task's statement."""
    while not stopping.done():
        with suppress(asyncio.CancelledError):
            await asyncio.shield(stopping)
