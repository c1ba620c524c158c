"""The SQLSTATE and the message with which a client gets each of the driver's errors."""

import psycopg

from pgbulla import errors
from pgbulla.text import printable

# The first that fits. The standard leaves the class VB to implementations.
_STATES: list[tuple[type[Exception], str]] = [
    (errors.AlteredError, "VB001"),
    (errors.MissingError, "VB002"),
    (errors.StaleError, "VB003"),
    (errors.RolledBackError, "VB004"),
    (errors.WrongKeyError, "VB005"),
    (errors.VerificationError, "VB000"),
    (errors.NotGrantedError, "42501"),
    (psycopg.errors.SerializationFailure, "40001"),
    (psycopg.errors.ProgramLimitExceeded, "54000"),
    (errors.NotSupportedError, "0A000"),
    (errors.DataError, "22000"),
    (errors.ProgrammingError, "42000"),
    (errors.OperationalError, "58000"),
]


def explanation(error: Exception) -> tuple[str, str]:
    """The server's own code is never passed on: it could pose as a check, or end a client."""
    if isinstance(error, errors.VerificationError):
        problem = f"verification failed: {error}"
    elif isinstance(error, psycopg.Error) and (said := error.diag.message_primary):
        return "58000", f"the server says: {printable(said)}"
    else:
        problem = printable(str(error) or repr(error))
    return next((state for kind, state in _STATES if isinstance(error, kind)), "XX000"), problem
