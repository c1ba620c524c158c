"""Ordinary SQL, with checked answers, over encrypted sensor data in PostgreSQL."""

from importlib import import_module
from typing import TYPE_CHECKING

from psycopg import (
    BINARY,
    DATETIME,
    NUMBER,
    ROWID,
    STRING,
    Binary,
    Date,
    DateFromTicks,
    Time,
    TimeFromTicks,
    Timestamp,
    TimestampFromTicks,
)

from pgbulla.errors import (
    AlteredError,
    DatabaseError,
    DataError,
    Error,
    ForkWarning,
    IntegrityError,
    InterfaceError,
    InternalError,
    MissingError,
    NotGrantedError,
    NotSupportedError,
    OperationalError,
    ProgrammingError,
    RolledBackError,
    StaleError,
    VerificationError,
    Warning,
    WrongKeyError,
)

if TYPE_CHECKING:
    from pgbulla.dbapi.aio import AsyncConnection, AsyncCursor
    from pgbulla.dbapi.connection import Connection, connect
    from pgbulla.dbapi.cursor import Cursor
    from pgbulla.device import Device
    from pgbulla.fog.thing import Thing
    from pgbulla.verify.verdict import Verdict

# Imported on first use, so that a gateway's process never loads the keyring's code.
_LAZY = {
    "AsyncConnection": "dbapi.aio",
    "AsyncCursor": "dbapi.aio",
    "Connection": "dbapi.connection",
    "connect": "dbapi.connection",
    "Cursor": "dbapi.cursor",
    "Device": "device",
    "Thing": "fog.thing",
    "Verdict": "verify.verdict",
}

apilevel = "2.0"
threadsafety = 2
paramstyle = "pyformat"

__all__ = [
    "BINARY",
    "DATETIME",
    "NUMBER",
    "ROWID",
    "STRING",
    "AlteredError",
    "AsyncConnection",
    "AsyncCursor",
    "Binary",
    "Connection",
    "Cursor",
    "DataError",
    "DatabaseError",
    "Date",
    "DateFromTicks",
    "Device",
    "Error",
    "ForkWarning",
    "IntegrityError",
    "InterfaceError",
    "InternalError",
    "MissingError",
    "NotGrantedError",
    "NotSupportedError",
    "OperationalError",
    "ProgrammingError",
    "RolledBackError",
    "StaleError",
    "Thing",
    "Time",
    "TimeFromTicks",
    "Timestamp",
    "TimestampFromTicks",
    "Verdict",
    "VerificationError",
    "Warning",
    "WrongKeyError",
    "apilevel",
    "connect",
    "paramstyle",
    "threadsafety",
]


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
