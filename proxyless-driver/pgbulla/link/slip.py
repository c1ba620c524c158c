"""Frames on a serial line, as SLIP packets (RFC 1055)."""

_END, _ESC, _ESCAPED_END, _ESCAPED_ESC = b"\xc0", b"\xdb", b"\xdb\xdc", b"\xdb\xdd"


def encode(frame: bytes) -> bytes:
    """It starts with END too, so that noise before it is a packet of its own."""
    return _END + frame.replace(_ESC, _ESCAPED_ESC).replace(_END, _ESCAPED_END) + _END


class Decoder:
    """A packet that runs far past `longest` bytes is cut short, and is still longer than that."""

    def __init__(self, longest: int) -> None:
        self._most, self._started = 2 * longest + 2, bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
        """The frames that `chunk` completes."""
        *ended, rest = chunk.split(_END)
        if ended:
            ended[0] = bytes(self._started) + ended[0]
            self._started.clear()
        self._started += rest[: self._most - len(self._started)]
        return [one.replace(_ESCAPED_END, _END).replace(_ESCAPED_ESC, _ESC) for one in ended if one]
