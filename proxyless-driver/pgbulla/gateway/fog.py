"""A gateway that carries things' messages to subscribers. It needs no database and no owner."""

import asyncio
import time
from collections.abc import Sequence

from prometheus_client import Counter

from pgbulla.core.fog import Request
from pgbulla.errors import DataError
from pgbulla.fog.grants import Grants
from pgbulla.fog.site import Site
from pgbulla.gateway import frames, metrics
from pgbulla.gateway.frames import Rejected
from pgbulla.gateway.relay import Complaints, intact, pump
from pgbulla.gateway.switch import Switch
from pgbulla.link.listening import Delivery, Link, log

_rewrapped = Counter("bulla_gateway_fog_keys", "Epoch keys re-encrypted for a subscriber")
_forwarded = Counter("bulla_gateway_fog_messages", "Messages sent to a subscriber")


class _Exchange:
    def __init__(self, site: Site, links: Sequence[Link]) -> None:
        self._site, self._links, self._stamp = site, links, site.stamp()
        self._switch = Switch(site.key, site.grants(), self._wait)
        self._complaints = Complaints()

    def handle(self, link: Link, deliveries: list[Delivery]) -> None:
        ours = [(topic, frame) for topic, frame in deliveries if frames.is_fog(frame)]
        if not (batch := intact(link, ours, self._complaints)):
            return
        self._reload()
        switch = self._switch
        rejected: list[Rejected] = []
        before = switch.rewrapped, switch.forwarded
        replies = switch.handle(link, batch, time.time_ns() // 1000, rejected)
        _rewrapped.inc(switch.rewrapped - before[0])
        _forwarded.inc(switch.forwarded - before[1])
        for way in self._links:
            if some := replies.get(way, []) + replies.get(None, []):
                way.send(some)
        for one in rejected:
            self._complaints.add(one)

    def _reload(self) -> None:
        """Grants that cannot be read may be ones that took rights away, so none are kept."""
        try:
            if (stamp := self._site.stamp()) != self._stamp:
                self._stamp = stamp
                self._switch.reload(grants := self._site.grants())
                log.info("fog: %d things are delegated", len(grants.things))
        except (DataError, OSError) as error:
            self._switch.reload(Grants())
            log.error("fog: serving nobody: %s", error)

    def _wait(self, request: Request) -> None:
        try:
            if self._site.wait(request):
                log.info("fog: %r waits for the owner %s", request.name, request.owner.hex())
        except OSError as error:
            log.error("fog: cannot keep a request: %s", error)


def exchange(site: Site, links: Sequence[Link], metrics_port: int | None) -> None:
    """Runs until SIGINT or SIGTERM."""
    handler = _Exchange(site, links)
    log.info("fog: this gateway is %s", site.key.hex())
    if metrics_port is not None:
        log.info("metrics: %s", metrics.publish(metrics_port))
    asyncio.run(pump(links, handler.handle))
