"""The exceptions of pgbulla. The DB-API ones are psycopg's own, so handlers carry over.

Error
|__ InterfaceError
|__ DatabaseError
    |__ DataError               a value or a file that does not fit
    |__ OperationalError        the server, the keyring or the private PostgreSQL is unusable
    |   |__ SerializationFailure   another transaction changed the same record
    |__ IntegrityError
    |__ InternalError
    |__ ProgrammingError
    |   |__ NotGrantedError     a grantee asked for more than its grant
    |__ NotSupportedError
    |__ VerificationError       the server's answer failed a check
        |__ AlteredError        what it sent is not what was signed
        |__ MissingError        something signed is not there
        |__ StaleError          a device's newest seal is too old
        |__ RolledBackError     it shows less than this keyring has already seen
        |__ WrongKeyError       the keyring does not open this data

ForkWarning                     a keyring signs an epoch or a manifest entry for the second time
"""

from psycopg import (
    DatabaseError,
    DataError,
    Error,
    IntegrityError,
    InterfaceError,
    InternalError,
    NotSupportedError,
    OperationalError,
    ProgrammingError,
    Warning,
)
from psycopg.errors import SerializationFailure

from pgbulla.text import printable

__all__ = [
    "AlteredError",
    "DataError",
    "DatabaseError",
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
    "SerializationFailure",
    "StaleError",
    "VerificationError",
    "Warning",
    "WrongKeyError",
]


class ForkWarning(RuntimeWarning):
    pass


class NotGrantedError(ProgrammingError):
    pass


class VerificationError(DatabaseError):
    """The server's answer failed a check. Says where, as far as that is known."""

    kind = "unverified"

    def __init__(
        self,
        problem: str,
        table: str | None = None,
        device: str | None = None,
        epoch: int | None = None,
    ) -> None:
        super().__init__(problem)
        self.problem = problem
        self.table = table
        self.device = device
        self.epoch = epoch

    def __str__(self) -> str:
        places = {"table": self.table, "device": self.device, "epoch": self.epoch}
        where = ", ".join(f"{name} {at!r}" for name, at in places.items() if at is not None)
        return printable(": ".join(filter(None, [self.kind, where, self.problem])))


class AlteredError(VerificationError):
    kind = "altered"


class MissingError(VerificationError):
    kind = "missing"


class StaleError(VerificationError):
    kind = "stale"


class RolledBackError(VerificationError):
    kind = "rolled back"


class WrongKeyError(VerificationError):
    kind = "wrong key"
