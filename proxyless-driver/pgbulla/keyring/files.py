"""The files that hold keys, with or without a passphrase. See docs/spec/key-files.md."""

import getpass
import json
import os
import sys
import tempfile
import unicodedata
from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

from pgbulla.core import boxes
from pgbulla.errors import OperationalError

VERSION = 1
PASSES, MEMORY = 3, 256 << 20
MAX_PASSES, MAX_MEMORY = 16, 1 << 30
MAX_FILE = 256 << 20
Fields: TypeAlias = dict[str, Any]


def text(data: bytes) -> str:
    return b64encode(data).decode()


def binary(encoded: str) -> bytes:
    return b64decode(encoded, validate=True)


def compact(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


@contextmanager
def parsing(problem: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        raise OperationalError(problem) from None


def given_passphrase() -> str | None:
    return os.environ.get("BULLA_PASSPHRASE") or None


def encode(fields: Fields, passphrase: str | None = None) -> bytes:
    if passphrase:
        salt = os.urandom(boxes.SALT_SIZE)
        box = boxes.close(compact(fields), _key(passphrase, salt, PASSES, MEMORY))
        cost = {"kdf": "argon2id", "passes": PASSES, "memory": MEMORY}
        fields = {"locked": cost | {"salt": text(salt), "box": text(box)}}
    return json.dumps({"version": VERSION} | fields, indent=2).encode() + b"\n"


def read(path: Path, passphrase: str | None = None) -> tuple[Fields, str | None]:
    """A file's fields, and the passphrase if it has one. Call it inside parsing()."""
    with path.open("rb") as file:
        data = file.read(min(os.fstat(file.fileno()).st_size or MAX_FILE, MAX_FILE))
    fields = json.loads(data)
    if (version := fields.pop("version")) != VERSION:
        raise OperationalError(f"{path} is in format {version}: upgrade pgbulla")
    if "locked" not in fields:
        return fields, None
    locked = fields["locked"]
    passes, memory, box = locked["passes"], locked["memory"], binary(locked["box"])
    if locked["kdf"] != "argon2id" or not (
        0 < passes <= MAX_PASSES and 8192 <= memory <= MAX_MEMORY
    ):
        raise ValueError
    passphrase = passphrase or given_passphrase() or _ask(path)
    key = _key(passphrase, binary(locked["salt"]), passes, memory)
    with parsing(f"the passphrase does not open {path}"):
        return json.loads(boxes.open_box(box, key)), passphrase


def write(path: Path, data: bytes, *, replace: bool = False) -> None:
    """Makes a file of mode 0600 appear whole. Without `replace`, may raise FileExistsError."""
    if replace:
        path = path.resolve()  # Replacing a link would leave the old keys where it led.
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        export(draft := Path(scratch, path.name), data)
        (os.replace if replace else os.link)(draft, path)
    directory = os.open(path.parent, os.O_RDONLY)
    os.fsync(directory)
    os.close(directory)


def export(path: Path, data: bytes) -> None:
    """Writes a new file of mode 0600, even on removable media that have no links."""
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        try:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        except BaseException:
            path.unlink()
            raise


def check_new(path: Path) -> None:
    if os.path.lexists(path):
        raise OperationalError(f"{path} exists, and a file of keys is never overwritten")
    if not os.access(path.parent, os.W_OK):
        raise OperationalError(f"{path.parent} is not a directory that you can write to")


def _ask(path: Path) -> str:
    if not (sys.stdin and sys.stdin.isatty()):
        raise OperationalError(f"{path} needs its passphrase: set BULLA_PASSPHRASE")
    return prompt(f"Passphrase of {path}: ")


def prompt(question: str) -> str:
    try:
        return getpass.getpass(question)
    except EOFError:
        raise OperationalError("no passphrase was given") from None


def _key(passphrase: str, salt: bytes, passes: int, memory: int) -> bytes:
    """Keyboards differ in how they compose an accented letter."""
    typed = unicodedata.normalize("NFC", passphrase).encode(errors="surrogateescape")
    return boxes.stretch(typed, salt, passes, memory)
