"""The gateway's end of a link: what its ways to reach devices have in common."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator

from prometheus_client import Counter, Gauge

log = logging.getLogger("bulla.gateway")
connected = Gauge("bulla_gateway_connected", "1 while a link or the database is up", ["peer"])
_frames = Counter("bulla_gateway_frames", "Frames received")
_waiting = Gauge("bulla_gateway_waiting_frames", "Frames read and not yet in a batch")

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
        _frames.inc(len(deliveries))
        _waiting.set(self.frames)
        self.started.set()
        if self.frames >= MAX_BATCH_FRAMES or self._bytes >= MAX_BATCH_BYTES:
            self.full.set()
            self._room.clear()
            await self._room.wait()

    def take(self) -> list[tuple["Link", list[Delivery]]]:
        batch, self._waiting = self._waiting, []
        self.frames = self._bytes = 0
        _waiting.set(0)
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
        connected.labels(self.name).set(0)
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
            connected.labels(self.name).set(0)
            await asyncio.sleep(next(self._delays))

    def send(self, replies: list[bytes]) -> None:
        transport = self._transport
        if transport and transport.get_write_buffer_size() < MAX_UNSENT_BYTES:
            transport.write(b"".join(map(self._encode, replies)))

    def _connected(self, transport: asyncio.WriteTransport) -> None:
        self._transport, self._delays, self._problem = transport, backoff(), ""
        connected.labels(self.name).set(1)
        log.info("%s: connected", self.name)
