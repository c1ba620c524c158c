"""Columns' defaults. Many rows will hold one, so the manifest has it encrypted.

Only the owner's keyring writes rows on a host, so no other needs to open them.
"""

from pgbulla.core import boxes
from pgbulla.keyring.keyring import Keyring
from pgbulla.manifest.state import Change, Table
from pgbulla.model.schema import Column

_PADDING = 64


def default_change(keyring: Keyring, table: Table, column: Column, text: str | None) -> Change:
    """`text` is an SQL expression, or None for no default."""
    box = None
    if text is not None:
        plain = text.encode()
        box = boxes.close(plain + bytes(-len(plain) % _PADDING), _key(keyring, table)).hex()
    return {"change": "set_default", "table": table.name, "column": column.id, "box": box}


def defaults_of(keyring: Keyring, table: Table) -> dict[Column, str]:
    """The expressions. For any keyring but the owner's there are none."""
    closed = table.schema.defaults if keyring.is_owner else {}
    return {
        column: boxes.open_box(closed[column.id], _key(keyring, table)).rstrip(b"\0").decode()
        for column in table.schema.columns
        if column.id in closed
    }


def _key(keyring: Keyring, table: Table) -> bytes:
    return keyring.secret("defaults", table.uuid.bytes)
