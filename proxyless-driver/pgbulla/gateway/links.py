"""What the ways to reach devices have in common."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator

from pgbulla.gateway import metrics

log = logging.getLogger("bulla.gateway")

# A frame, after its topic. A serial line has no topics.
Delivery = tuple[bytes | None, bytes]

MAX_BATCH_FRAMES = 50_000
MAX_BATCH_BYTES = 16 << 20
# Replies past this backlog are dropped: a later one says all that they did.
MAX_UNSENT_BYTES = 1 << 20


def backoff() -> Iterator[float]:
    """Seconds to wait before each next attempt."""
    seconds = 0.1
    while True:
        yield seconds
        seconds = min(2 * seconds, 5)


class Inbox:
    """Frames on their way to the next batch. While it is full, the links stop reading."""

    def __init__(self) -> None:
        self._waiting: list[tuple[Link, list[Delivery]]] = []
        self.frames = self._bytes = 0
        self._room = asyncio.Event()
        self.started = asyncio.Event()
        self.full = asyncio.Event()

    async def put(self, link: "Link", deliveries: list[Delivery], size: int) -> None:
        if not deliveries:
            return
        self._waiting.append((link, deliveries))
        self.frames += len(deliveries)
        self._bytes += size
        metrics.frames.inc(len(deliveries))
        metrics.waiting.set(self.frames)
        self.started.set()
        if self.frames >= MAX_BATCH_FRAMES or self._bytes >= MAX_BATCH_BYTES:
            self.full.set()
            self._room.clear()
            await self._room.wait()

    def take(self) -> list[tuple["Link", list[Delivery]]]:
        batch, self._waiting = self._waiting, []
        self.frames = self._bytes = 0
        metrics.waiting.set(0)
        self.started.clear()
        self.full.clear()
        self._room.set()
        return batch


class Link(ABC):
    """A connection that is made again whenever it breaks."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._transport: asyncio.WriteTransport | None = None
        self._delays = backoff()
        self._problem = ""

    @abstractmethod
    async def _session(self, inbox: Inbox) -> None:
        """Connects, calls _connected(), and reads until it raises OSError."""

    @abstractmethod
    def _encode(self, frame: bytes) -> bytes: ...

    async def run(self, inbox: Inbox) -> None:
        metrics.connected.labels(self.name).set(0)
        while True:
            try:
                await self._session(inbox)
            except OSError as error:
                problem = str(error) or "no answer"
                if problem != self._problem:
                    log.warning("%s: %s; trying again", self.name, problem)
                self._problem = problem
            finally:
                self._transport = None
            metrics.connected.labels(self.name).set(0)
            await asyncio.sleep(next(self._delays))

    def send(self, replies: list[bytes]) -> None:
        transport = self._transport
        if transport and transport.get_write_buffer_size() < MAX_UNSENT_BYTES:
            transport.write(b"".join(map(self._encode, replies)))

    def _connected(self, transport: asyncio.WriteTransport) -> None:
        self._transport, self._delays, self._problem = transport, backoff(), ""
        metrics.connected.labels(self.name).set(1)
        log.info("%s: connected", self.name)
