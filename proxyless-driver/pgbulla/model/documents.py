"""The small JSON files that owners and gateways keep and exchange."""

import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pgbulla.errors import DataError

VERSION = 1


class LaterFormatError(DataError):
    pass


def dump(kind: str, fields: Mapping[str, Any]) -> bytes:
    return json.dumps({"format": f"bulla {kind}", "version": VERSION, **fields}).encode() + b"\n"


@contextmanager
def parsing(kind: str, data: bytes, source: object) -> Iterator[dict[str, Any]]:
    """Yields the fields. A missing or misshapen one, met in the block, is a DataError too."""
    try:
        fields = json.loads(data)
        if fields["format"] != f"bulla {kind}":
            raise ValueError
        if fields["version"] != VERSION:
            raise LaterFormatError(f"{source} is in format {fields['version']}: upgrade pgbulla")
        yield fields
    except (AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError):
        raise DataError(f"{source} is not a {kind} file, or is damaged") from None


def save(path: Path, data: bytes, *, replace: bool = False) -> None:
    """Makes a file of mode 0600 appear whole. Unless `replace`, it must be new."""
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        draft = Path(scratch, "draft")
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        try:
            (os.replace if replace else os.link)(draft, path)
        except FileExistsError:
            raise DataError(f"{path} exists already") from None
    directory = os.open(path.parent, os.O_RDONLY)
    os.fsync(directory)
    os.close(directory)
