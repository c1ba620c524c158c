"""One input, be it a file, gzip or a pipe, as bytes that can be read more than once."""

import gzip
import io
import os
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from pgbulla.errors import DataError
from pgbulla.files.chunk import MAX_ROW_BYTES

STDIN = "-"
_HEAD_BYTES = 1024
_BOM = b"\xef\xbb\xbf"


class Input:
    def __init__(self, path: str, cleanup: ExitStack) -> None:
        self.name = "stdin" if path == STDIN else path
        self.path = None if path == STDIN else Path(path)
        self._copy: int | None = None
        with self.reading():
            if self.path is None:
                self._keep(sys.stdin.buffer, cleanup)
            elif not self.path.is_file():
                with self.path.open("rb") as pipe:
                    self._keep(pipe, cleanup)
            with self.raw() as raw:
                self._gzip = raw.read(2) == b"\x1f\x8b"
            self.head = self._start()
            if self._gzip and self.head.startswith(b"PAR1"):
                with self.raw() as raw:
                    self._keep(gzip.GzipFile(fileobj=raw), cleanup)
                self._gzip = False
            with self.raw() as raw:
                self.size = raw.seek(0, io.SEEK_END)

    def _keep(self, stream: IO[bytes] | gzip.GzipFile, cleanup: ExitStack) -> None:
        """Copies to a file with no name, so that no plaintext outlives the process."""
        copy = cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(stream, copy, 1 << 20)
        copy.flush()
        self._copy = copy.fileno()

    def _start(self) -> bytes:
        with self.raw() as raw:
            start: bytes = (gzip.GzipFile(fileobj=raw) if self._gzip else raw).read(_HEAD_BYTES)
        return start.removeprefix(_BOM)

    def raw(self) -> IO[bytes]:
        """The stored bytes, with a position of their own."""
        if self._copy is not None:
            return io.BufferedReader(_View(self._copy))
        assert self.path
        return self.path.open("rb")

    @property
    def stem(self) -> str:
        """The file's name without its folder and extensions."""
        if self.path is None:
            raise DataError("stdin has no file name; use --device NAME")
        return Path(self.path.stem if self.path.suffix.lower() == ".gz" else self.path).stem

    @contextmanager
    def reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, EOFError, zlib.error, pa.ArrowInvalid) as error:
            reason = getattr(error, "strerror", None) or error
            raise DataError(f"{self.name}: cannot be read: {reason}") from error

    def blocks(self, size: int) -> Iterator[tuple[bytes, int]]:
        """Pieces that end at a line end, each with the number of stored bytes read so far."""
        with self.reading(), self.raw() as raw:
            stream = gzip.GzipFile(fileobj=raw) if self._gzip else raw
            rest = stream.read(len(_BOM)).removeprefix(_BOM)
            while more := stream.read(size):
                # A final CR may be the first half of a CRLF.
                end = more.rfind(b"\n") + 1 or more.rfind(b"\r", 0, -1) + 1
                if end:
                    yield b"".join((rest, memoryview(more)[:end])), raw.tell()
                    rest = b""
                rest += more[end:]
                if len(rest) > MAX_ROW_BYTES:
                    raise DataError(f"{self.name}: a line is over {MAX_ROW_BYTES >> 20} MB long")
            if rest:
                yield rest + b"\n", self.size

    def decode(self, block: bytes, first_line: int) -> str:
        try:
            return block.decode()
        except UnicodeDecodeError as error:
            line = first_line + len(block[: error.start + 1].splitlines()) - 1
            raise DataError(
                f"{self.name}, line {line}: this is not UTF-8 text;"
                " save the file as UTF-8, or convert it with iconv"
            ) from None


class _View(io.RawIOBase):
    """Reads a shared file without disturbing its other readers."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._at = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + (0, self._at, os.fstat(self._descriptor).st_size)[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        count = os.preadv(self._descriptor, [buffer], self._at)
        self._at += count
        return count
