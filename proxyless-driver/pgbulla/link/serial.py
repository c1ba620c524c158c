"""A gateway's link to a serial line."""

import asyncio
import os

import serial

from pgbulla.link import names, slip
from pgbulla.link.listening import Inbox, Link


class SerialLink(Link):
    def __init__(self, path: str, baud: int) -> None:
        super().__init__(path)
        self._baud = baud

    def _encode(self, frame: bytes) -> bytes:
        return slip.encode(frame)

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
        decoder = slip.Decoder(names.MAX_FRAME)
        while chunk := await reader.read(65_536):
            frames = decoder.feed(chunk)
            await inbox.put(self, [(None, frame) for frame in frames], sum(map(len, frames)))
        raise ConnectionError("the line was closed")
