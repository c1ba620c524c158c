"""The gateway's main loop. The links keep reading while a thread commits the last batch."""

import asyncio
import contextlib
import signal
import time
from collections.abc import Sequence
from threading import Event

from pgbulla.gateway import metrics
from pgbulla.gateway.batch import Batcher
from pgbulla.gateway.lanes import Lanes
from pgbulla.gateway.paths import Hop
from pgbulla.link.listening import Inbox, Link, log

LONGEST_GATHERING = 1.0
LULL = 0.05


def serve(
    dsn: str,
    links: Sequence[Link],
    pending_limit: int,
    grace: float,
    metrics_port: int | None,
    hop: Hop | None = None,
) -> None:
    """Runs until SIGINT or SIGTERM. Raises if the database is unusable at the start."""
    lanes = Lanes(dsn, pending_limit, grace)
    try:
        log.info("database: connected")
        if metrics_port is not None:
            log.info("metrics: %s", metrics.publish(metrics_port))
        asyncio.run(_run(lanes, links, hop))
    finally:
        lanes.close()
    log.info("stopped")


async def _run(lanes: Lanes, links: Sequence[Link], hop: Hop | None) -> None:
    inbox, stopping = Inbox(), Event()
    batcher = Batcher(lanes, stopping, hop)

    def stop() -> None:
        stopping.set()
        inbox.started.set()
        inbox.full.set()

    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop)
    async with asyncio.TaskGroup() as group:
        readers = [group.create_task(link.run(inbox)) for link in links]
        seconds, last = 0.0, False
        while not last:
            await _wait(inbox.started, 1)
            # A quiet gateway commits at once. A busy one gathers, which makes each frame cheaper.
            await _gather(inbox, min(2 * seconds, LONGEST_GATHERING))
            last, batch, start = stopping.is_set(), inbox.take(), time.monotonic()
            for link, replies in (await asyncio.to_thread(batcher.process, batch)).items():
                link.send(replies)
            seconds = time.monotonic() - start
            if batch:
                metrics.batch_seconds.observe(seconds)
        for reader in readers:
            reader.cancel()


async def _gather(inbox: Inbox, seconds: float) -> None:
    """Ends early when the inbox is full, or at a lull."""
    end, seen = time.monotonic() + seconds, -1
    while inbox.frames > seen and not inbox.full.is_set() and (left := end - time.monotonic()) > 0:
        seen = inbox.frames
        await _wait(inbox.full, min(left, LULL))


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), seconds)
