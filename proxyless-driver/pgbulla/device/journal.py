"""A file that behaves like flash."""

import fcntl
import os
from pathlib import Path

from pgbulla.errors import OperationalError, ProgrammingError

MAX_SIZE = 1 << 30
_USUAL_BLOCK = 16_384


class JournalFile:
    """`size` applies only if the file is new. One process at a time may have it open."""

    def __init__(self, path: Path, size: int, least_block: int) -> None:
        if not 0 < size <= MAX_SIZE:
            raise ProgrammingError("a journal has at most 1 GiB")
        self.block_size = max(_USUAL_BLOCK, 1 << (least_block - 1).bit_length())
        self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._prepare(path, size)
        except BaseException as error:
            self.close()
            if isinstance(error, BlockingIOError):
                raise OperationalError(f"another device is using the journal {path}") from None
            raise

    def _prepare(self, path: Path, size: int) -> None:
        found = os.fstat(self._file).st_size
        head = os.pread(self._file, self.block_size + 32, 0)
        # The core formats storage that has no journal, which must not befall a user's other file.
        if found % self.block_size or any(head[32 : self.block_size]):
            raise OperationalError(f"{path} is not a journal of this blob's")
        if found < size and not any(head):
            os.posix_fallocate(self._file, 0, found := size // self.block_size * self.block_size)
            os.fsync(self._file)
            directory = os.open(path.parent, os.O_RDONLY)
            os.fsync(directory)
            os.close(directory)
        self.blocks = found // self.block_size

    def read(self, offset: int, size: int) -> bytes:
        return os.pread(self._file, size, offset).ljust(size, b"\0")

    def write(self, offset: int, data: bytes) -> None:
        while data:
            done = os.pwrite(self._file, data, offset)
            offset, data = offset + done, data[done:]
        os.fdatasync(self._file)

    def erase(self, offset: int, size: int) -> None:
        if self.read(offset, size) != bytes(size):
            self.write(offset, bytes(size))

    def close(self) -> None:
        os.close(self._file)
