"""The core's state for compressing and opening blocks, which is too costly to make for each use."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pgbulla.core.binding import ffi, lib

_idle: list[Any] = []


@contextmanager
def borrowed_codec() -> Iterator[Any]:
    """A bulla_codec that no other thread has meanwhile."""
    try:
        codec = _idle.pop()
    except IndexError:
        if not (made := lib.bulla_codec_new()):
            raise MemoryError from None
        codec = ffi.gc(made, lib.bulla_codec_free)
    yield codec
    _idle.append(codec)
