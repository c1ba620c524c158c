"""The packets of MQTT 3.1.1 that a subscriber at QoS 1 needs.

Client libraries read and acknowledge one packet at a time, which takes longer than all that the
gateway then does with a record. Here one read yields every packet that has arrived.
"""

CONNECT, CONNACK, PUBLISH, SUBSCRIBE, SUBACK, PINGREQ = 1, 2, 3, 8, 9, 12
PING = bytes([PINGREQ << 4, 0])
REFUSALS = {
    1: "it does not speak MQTT 3.1.1",
    2: "it rejects the client id",
    3: "it is unavailable",
    4: "the user name or password is wrong",
    5: "the gateway is not authorized",
}


def _packet(kind: int, flags: int, body: bytes) -> bytes:
    head, size = bytearray([kind << 4 | flags]), len(body)
    while size > 127:
        head.append(size & 127 | 128)
        size >>= 7
    return bytes([*head, size]) + body


def _string(text: bytes) -> bytes:
    return len(text).to_bytes(2) + text


def connect(client_id: str, keepalive: int, user: str | None, password: str | None) -> bytes:
    """Asks for a lasting session, so that the broker queues messages while the gateway is away."""
    flags = (user is not None) << 7 | (password is not None) << 6
    texts = [_string(text.encode()) for text in (client_id, user, password) if text is not None]
    head = _string(b"MQTT") + bytes([4, flags]) + keepalive.to_bytes(2)
    return _packet(CONNECT, 0, b"".join([head, *texts]))


def subscribe(topics: bytes) -> bytes:
    return _packet(SUBSCRIBE, 2, b"\0\1" + _string(topics) + b"\1")


def publish(topic: bytes, message: bytes, packet_id: int) -> bytes:
    return _packet(PUBLISH, 2, _string(topic) + packet_id.to_bytes(2) + message)


def delivery(first: int, body: bytes) -> tuple[bytes, bytes, bytes]:
    """A PUBLISH packet's topic and message, and the packet that answers it."""
    end = 2 + int.from_bytes(body[:2])
    if not first & 6:
        return body[2:end], body[end:], b""
    return body[2:end], body[end + 2 :], b"\x40\2" + body[end : end + 2]


class Splitter:
    """Cuts a stream into packets. One longer than `limit` is cut short there."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._rest = b""
        self._skip = 0

    def feed(self, chunk: bytes) -> list[tuple[int, bytes]]:
        """The first byte and the body of each packet that `chunk` completes."""
        data, at = self._rest + chunk, self._skip
        packets, end = [], len(data)
        while at + 1 < end:
            start, size, shift = at + 2, data[at + 1] & 127, 7
            while data[start - 1] & 128 and start < end:
                if shift > 21:
                    raise ConnectionError("the peer does not speak MQTT")
                size |= (data[start] & 127) << shift
                start, shift = start + 1, shift + 7
            kept = start + min(size, self._limit)
            if data[start - 1] & 128 or kept > end:
                break
            packets.append((data[at], data[start:kept]))
            at = start + size
        self._rest, self._skip = data[at:], max(at - end, 0)
        return packets
