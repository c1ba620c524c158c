"""One input, be it a file, gzip or a pipe, as bytes that can be read more than once."""

import gzip
import io
import os
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, cast

import pyarrow as pa

from pgbulla.errors import DataError
from pgbulla.files.chunk import MAX_ROW_BYTES

STDIN = "-"
BOM = b"\xef\xbb\xbf"
PARQUET, ZIP = b"PAR1", b"PK\x03\x04"
_HEAD_BYTES = 1024


class Input:
    def __init__(self, path: str, cleanup: ExitStack, encoding: str | None = None) -> None:
        self.name = "stdin" if path == STDIN else path
        self.path = None if path == STDIN else Path(path)
        self._cleanup, self._encoding = cleanup, encoding
        self._copy: int | None = None
        # Whether the last line has no line end. Known once blocks() has reached it.
        self.ends_in_a_line = False
        with self.reading():
            if self.path is None:
                self._keep(_pieces(sys.stdin.buffer))
            elif not self.path.is_file():
                with self.path.open("rb") as pipe:
                    self._keep(_pieces(pipe))
            with self.raw() as raw:
                self._gzip = raw.read(2) == b"\x1f\x8b"
                self.size = raw.seek(0, io.SEEK_END)
            with self.raw() as raw:
                self.magic = self._unzipped(raw).read(4)
            # These two are read out of order.
            if self._gzip and self.magic in (PARQUET, ZIP):
                with self.raw() as raw:
                    self.rewrite(_pieces(self._unzipped(raw)))

    def rewrite(self, pieces: Iterable[bytes]) -> None:
        """From now on the input is these bytes, with text in UTF-8."""
        self._keep(pieces)
        self._gzip, self._encoding = False, None

    def _keep(self, pieces: Iterable[bytes]) -> None:
        """Copies to a file with no name, so that no plaintext outlives the process."""
        copy = self._cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        copy.writelines(pieces)
        copy.flush()
        self._copy, self.size = copy.fileno(), copy.tell()

    def _unzipped(self, raw: IO[bytes]) -> IO[bytes]:
        return cast(IO[bytes], gzip.GzipFile(fileobj=raw)) if self._gzip else raw

    def _text(self, raw: IO[bytes]) -> Callable[[int], bytes]:
        """A read() that gives UTF-8."""
        if self._encoding is None:
            return self._unzipped(raw).read
        text = io.TextIOWrapper(self._unzipped(raw), self._encoding, newline="")
        return lambda size: text.read(size).encode()

    def head(self) -> bytes:
        with self.reading(), self.raw() as raw:
            head = self._text(raw)(_HEAD_BYTES).removeprefix(BOM)
        if b"\0" in head[:4]:
            raise self._undecodable(", line 1")
        return head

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
        except UnicodeError:
            raise self._undecodable() from None
        except (OSError, EOFError, zlib.error, pa.ArrowInvalid) as error:
            reason = getattr(error, "strerror", None) or error
            raise DataError(f"{self.name}: cannot be read: {reason}") from error

    def blocks(self, size: int) -> Iterator[tuple[bytes, int]]:
        """Pieces that end at a line end, each with the number of stored bytes read so far."""
        with self.reading(), self.raw() as raw:
            read = self._text(raw)
            rest = bytearray(read(len(BOM)).removeprefix(BOM))
            while more := read(size):
                # A final CR may be the first half of a CRLF.
                end = more.rfind(b"\n") + 1 or more.rfind(b"\r", 0, -1) + 1
                if end:
                    yield b"".join((rest, memoryview(more)[:end])), raw.tell()
                    rest.clear()
                rest += more[end:]
                if len(rest) > MAX_ROW_BYTES:
                    raise DataError(f"{self.name}: a line is over {MAX_ROW_BYTES >> 20} MB long")
            if rest:
                self.ends_in_a_line = not rest.endswith((b"\r", b"\n"))
                yield b"".join((rest, b"\n")), self.size

    def decode(self, block: bytes, first_line: int) -> str:
        try:
            return block.decode()
        except UnicodeDecodeError as error:
            line = first_line + len(block[: error.start + 1].splitlines()) - 1
            raise self._undecodable(f", line {line}") from None

    def _undecodable(self, where: str = "") -> DataError:
        return DataError(
            f"{self.name}{where}: this is not {self._encoding or 'UTF-8'} text;"
            " name its encoding, as in --encoding cp1252 or --encoding utf-16"
        )


def _pieces(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: stream.read(1 << 20), b"")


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
