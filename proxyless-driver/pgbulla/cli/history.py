"""The shell's history. It holds the constants of queries, so only its owner may read it."""

import json
import os
import readline
from collections import deque
from contextlib import suppress
from pathlib import Path

from pgbulla.postgres.cluster import local_directory

_RECALLED = 1000


class History:
    """One JSON string a line, since readline's own file would split a statement at its newlines."""

    def __init__(self) -> None:
        path = Path(os.environ.get("BULLA_HISTORY") or local_directory() / "history")
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = open(  # noqa: SIM115
            path, "a+b", buffering=0, opener=lambda name, flags: os.open(name, flags, 0o600)
        )
        if path.is_file():
            os.fchmod(self._file.fileno(), 0o600)
        readline.set_auto_history(False)
        self._file.seek(0)
        for line in deque(self._file.read().splitlines(), _RECALLED):
            with suppress(ValueError, TypeError):
                readline.add_history(json.loads(line))

    def add(self, entry: str) -> None:
        """As in bash, an entry that starts with a space is left out."""
        last = readline.get_history_item(readline.get_current_history_length())
        if entry != last and not entry.startswith(" "):
            readline.add_history(entry)
            self._file.write(f"{json.dumps(entry)}\n".encode())

    def close(self) -> None:
        self._file.close()
