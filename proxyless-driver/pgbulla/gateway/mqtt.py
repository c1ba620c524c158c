"""The link to an MQTT broker."""

import asyncio
import itertools
from pathlib import Path
from urllib.parse import unquote, urlsplit

from pgbulla.errors import InterfaceError
from pgbulla.gateway import frames, packets
from pgbulla.gateway.links import Delivery, Inbox, Link
from pgbulla.tls import tls_context

KEEPALIVE = 30
_PORTS = {"mqtt": 1883, "mqtts": 8883}
_LONGEST_PACKET = frames.MAX_FRAME + 65_540


class MqttLink(Link):
    """`url` is mqtt:// or mqtts://, then [user@]host[:port]. An `onward` link acts as devices."""

    def __init__(
        self,
        url: str,
        client_id: str,
        password: str | None = None,
        cafile: Path | None = None,
        cert: Path | None = None,
        key: Path | None = None,
        onward: bool = False,
    ) -> None:
        self._writes, self._reads = ("up", "bulla/+/down") if onward else ("down", "bulla/+/up")
        try:
            parts = urlsplit(url)
            self._host, self._port = parts.hostname, parts.port or _PORTS[parts.scheme]
            (self._host or "").encode("idna")
        except (KeyError, ValueError):
            self._host = None
        if not self._host or parts.path.strip("/") or parts.query:
            raise InterfaceError("give the broker as mqtts://HOST[:PORT] or mqtt://HOST[:PORT]")
        if parts.password is not None:
            raise InterfaceError("put the broker's password in BULLA_MQTT_PASSWORD, not in its URL")
        super().__init__(f"{parts.scheme}://{parts.netloc}")
        self._tls = tls_context(cafile, cert, key) if parts.scheme == "mqtts" else None
        if not self._tls and (cafile or cert or key):
            raise InterfaceError("certificates need a broker's URL that starts with mqtts://")
        user = unquote(parts.username) if parts.username else None
        self._hello = packets.connect(client_id, KEEPALIVE, user, password if user else None)
        self._packet_ids = itertools.count()

    def _encode(self, frame: bytes) -> bytes:
        topic = f"bulla/{frames.name(frame[2:22])}/{self._writes}".encode()
        return packets.publish(topic, frame, next(self._packet_ids) % 65_534 + 2)

    async def _session(self, inbox: Inbox) -> None:
        async with asyncio.timeout(KEEPALIVE):
            reader, writer = await asyncio.open_connection(
                self._host, self._port, ssl=self._tls, limit=1 << 20
            )
        pinger = asyncio.create_task(_ping(writer))
        try:
            writer.write(self._hello)
            splitter = packets.Splitter(_LONGEST_PACKET)
            while True:
                async with asyncio.timeout(KEEPALIVE):
                    chunk = await reader.read(1 << 20)
                if not chunk:
                    raise ConnectionError("the broker closed the connection")
                deliveries = self._handle(splitter.feed(chunk), writer)
                await inbox.put(self, deliveries, sum(len(frame) for _, frame in deliveries))
        finally:
            pinger.cancel()
            writer.transport.abort()

    def _handle(
        self, received: list[tuple[int, bytes]], writer: asyncio.StreamWriter
    ) -> list[Delivery]:
        deliveries: list[Delivery] = []
        receipts = []
        for first, body in received:
            kind = first >> 4
            if kind == packets.PUBLISH:
                # The broker may forget it now: the device keeps it until the gateway's own ACK.
                topic, message, receipt = packets.delivery(first, body)
                deliveries.append((topic, message))
                receipts.append(receipt)
            elif kind == packets.CONNACK:
                if code := int.from_bytes(body[1:]):
                    why = packets.REFUSALS.get(code, f"code {code}")
                    raise ConnectionError(f"the broker refused the connection: {why}")
                writer.write(packets.subscribe(self._reads.encode()))
            elif kind == packets.SUBACK:
                if body[2:] not in (b"\0", b"\1"):
                    raise ConnectionError(f"the broker refused the subscription to {self._reads}")
                self._connected(writer.transport)
        writer.write(b"".join(receipts))
        return deliveries


async def _ping(writer: asyncio.StreamWriter) -> None:
    while True:
        await asyncio.sleep(KEEPALIVE / 3)
        writer.write(packets.PING)
