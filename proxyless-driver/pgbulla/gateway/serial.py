"""The link to a serial line, which carries frames as SLIP packets (RFC 1055)."""

import asyncio
import os

import serial

from pgbulla.gateway import frames
from pgbulla.gateway.links import Delivery, Inbox, Link

END, ESC, ESCAPED_END, ESCAPED_ESC = b"\xc0", b"\xdb", b"\xdb\xdc", b"\xdb\xdd"


class SerialLink(Link):
    def __init__(self, path: str, baud: int) -> None:
        super().__init__(path)
        self._baud = baud

    def _encode(self, frame: bytes) -> bytes:
        return END + frame.replace(ESC, ESCAPED_ESC).replace(END, ESCAPED_END) + END

    async def _session(self, inbox: Inbox) -> None:
        loop, reader = asyncio.get_running_loop(), asyncio.StreamReader()
        with serial.Serial(self.name, self._baud, exclusive=True) as port:
            incoming, _ = await loop.connect_read_pipe(
                lambda: asyncio.StreamReaderProtocol(reader), os.fdopen(os.dup(port.fileno()), "rb")
            )
            outgoing, _ = await loop.connect_write_pipe(
                asyncio.Protocol, os.fdopen(os.dup(port.fileno()), "wb")
            )
            try:
                self._connected(outgoing)
                await self._read(reader, inbox)
            finally:
                incoming.close()
                if not outgoing.is_closing():
                    outgoing.abort()

    async def _read(self, reader: asyncio.StreamReader, inbox: Inbox) -> None:
        started = bytearray()
        while chunk := await reader.read(65_536):
            *ended, rest = chunk.split(END)
            if ended:
                ended[0] = bytes(started) + ended[0]
                started.clear()
            # Endless noise is cut short, and still too long to be a frame.
            if len(started) <= 2 * frames.MAX_FRAME:
                started += rest
            deliveries: list[Delivery] = [
                (None, packet.replace(ESCAPED_END, END).replace(ESCAPED_ESC, ESC))
                for packet in ended
                if packet
            ]
            await inbox.put(self, deliveries, sum(map(len, ended)))
        raise ConnectionError("the line was closed")
