"""The one way out for what a command prints, so that no text can repaint the terminal.

Servers, proof files, devices and relays all choose text that ends up in messages, logs and rows.
Rather than trust each print() to escape it, guarded() replaces the standard streams.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO, cast

from pgbulla.text import printable_lines


def say(*messages: object) -> None:
    """Results go to stdout, and all else here.

    The later lines of a message are marked, so that none can pass for a verdict.
    """
    for message in messages:
        print(str(message).rstrip("\n").replace("\n", "\n  | "), file=sys.stderr)


@contextmanager
def guarded() -> Iterator[None]:
    """Only bytes written to the `buffer` of a file or a pipe stay exact. Rows go that way."""
    out, err = (cast(TextIO, _Guard(stream)) for stream in (sys.stdout, sys.stderr))
    with redirect_stdout(out), redirect_stderr(err):
        yield


class _Guard:
    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def write(self, data: str | bytes) -> int:
        if isinstance(data, str):
            self._stream.write(printable_lines(data))
        else:
            self._stream.write(printable_lines(data.decode(errors="backslashreplace")).encode())
        return len(data)

    @property
    def buffer(self) -> Any:
        return _Guard(self._stream.buffer) if self._stream.isatty() else self._stream.buffer

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
