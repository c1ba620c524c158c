"""A gateway that forwards to the next broker. It keeps nothing: devices resend what is lost."""

import asyncio
import signal
import time
from collections import defaultdict
from collections.abc import Callable, Sequence

from pgbulla.core import fog
from pgbulla.gateway import frames, metrics
from pgbulla.gateway.frames import BadFrameError, Reason, Rejected
from pgbulla.gateway.paths import Hop
from pgbulla.gateway.ways import RelayWays
from pgbulla.link import names
from pgbulla.link.listening import Delivery, Inbox, Link, log

QUIET_SECONDS = 10


async def pump(links: Sequence[Link], handle: Callable[[Link, list[Delivery]], None]) -> None:
    """Hands over what the links hear, until SIGINT or SIGTERM."""
    inbox, stopping = Inbox(), asyncio.Event()

    def stop() -> None:
        stopping.set()
        inbox.started.set()

    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop)
    async with asyncio.TaskGroup() as group:
        readers = [group.create_task(link.run(inbox)) for link in links]
        while not stopping.is_set():
            await inbox.started.wait()
            for link, deliveries in inbox.take():
                handle(link, deliveries)
                await asyncio.sleep(0)
        for reader in readers:
            reader.cancel()
    log.info("stopped")


class Complaints:
    """Counts every rejected frame, and logs one of each reason now and then."""

    def __init__(self) -> None:
        self._quiet_until: dict[Reason, float] = {}

    def add(self, rejected: Rejected) -> None:
        metrics.set_aside.labels(rejected.reason).inc()
        now = asyncio.get_running_loop().time()
        if now >= self._quiet_until.get(rejected.reason, now):
            self._quiet_until[rejected.reason] = now + QUIET_SECONDS
            log.warning("dropped (%s): %s: %s", rejected.reason, rejected.source, rejected.detail)


def intact(link: Link, deliveries: list[Delivery], complaints: Complaints) -> list[bytes]:
    """The frames whose CRC is right, and whose address is their topic's."""
    kept = []
    for topic, frame in deliveries:
        try:
            name = names.name(frames.addressee(frame))
            if topic is not None and topic.split(b"/")[1:2] != [name.encode()]:
                raise BadFrameError(Reason.WRONG_TOPIC, f"the frame is of {name}")
        except BadFrameError as error:
            complaints.add(Rejected(link.name, error.reason, str(error), frame))
        else:
            kept.append(frame)
    return kept


class Forwarder:
    def __init__(self, onward: Link, hop: Hop) -> None:
        self._onward, self._hop, self._complaints = onward, hop, Complaints()
        self._ways = RelayWays[Link]()

    def handle(self, link: Link, deliveries: list[Delivery]) -> None:
        batch, now = intact(link, deliveries, self._complaints), time.monotonic()
        if link is self._onward:
            self._down(batch, now)
        else:
            self._up(link, batch, now)

    def _down(self, batch: list[bytes], now: float) -> None:
        replies: dict[Link, list[bytes]] = defaultdict(list)
        for frame in batch:
            for way in self._ways.down(frame, now):
                replies[way].append(frame)
        for way, some in replies.items():
            way.send(some)

    def _up(self, link: Link, batch: list[bytes], now: float) -> None:
        heard: dict[bytes, list[bytes]] = defaultdict(list)
        rejected: list[Rejected] = []
        for frame in batch:
            try:
                self._ways.up(link, frame, now)
            except BadFrameError as error:
                rejected.append(Rejected(names.name(frame[2:22]), error.reason, str(error), frame))
                # It moves nothing, and a thing that has truly moved needs its challenge.
                if frame[1] != fog.HELLO:
                    continue
            heard[frame[2:22]].append(frame)
        self._hop.endorse(heard, rejected)
        for one in rejected:
            self._complaints.add(one)
        self._onward.send([frame for some in heard.values() for frame in some])


def forward(links: Sequence[Link], onward: Link, hop: Hop, metrics_port: int | None) -> None:
    if metrics_port is not None:
        log.info("metrics: %s", metrics.publish(metrics_port))
    asyncio.run(pump([*links, onward], Forwarder(onward, hop).handle))
