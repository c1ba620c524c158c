"""A gateway's link to an MQTT broker."""

import asyncio
import itertools

from pgbulla.link import names, packets
from pgbulla.link.broker import Broker
from pgbulla.link.diagnosis import diagnose
from pgbulla.link.listening import Delivery, Inbox, Link, log

KEEPALIVE = 30
_LONGEST_PACKET = names.MAX_FRAME + 65_540


class MqttLink(Link):
    """An `onward` link acts as devices."""

    def __init__(
        self, broker: Broker, client_id: str, password: str | None, onward: bool = False
    ) -> None:
        super().__init__(broker.name)
        self._writes: names.Direction = "up" if onward else "down"
        self._reads = names.topic("+", "down" if onward else "up")
        self._broker, user = broker, broker.user
        self._hello = packets.connect(client_id, KEEPALIVE, user, password if user else None)
        self._packet_ids = itertools.count()
        if names.is_name(issued_to := broker.common_name or "") and not onward:
            log.warning(
                "%s: the certificate is of the device %s, not of a gateway", self.name, issued_to
            )

    def _encode(self, frame: bytes) -> bytes:
        topic = names.topic(names.name(frame[2:22]), self._writes).encode()
        return packets.publish(topic, frame, next(self._packet_ids) % 65_534 + 2)

    async def _session(self, inbox: Inbox) -> None:
        self._answered = False
        try:
            await self._converse(inbox)
        except (ConnectionRefusedError, TimeoutError):
            raise
        except OSError as error:
            if not self._answered and (why := await asyncio.to_thread(diagnose, self._broker)):
                raise ConnectionError(why) from error
            raise

    async def _converse(self, inbox: Inbox) -> None:
        async with asyncio.timeout(KEEPALIVE):
            reader, writer = await asyncio.open_connection(
                self._broker.host, self._broker.port, ssl=self._broker.tls, limit=1 << 20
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
                self._answered = True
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
