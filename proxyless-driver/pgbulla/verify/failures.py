"""The refusals of the core, as the exceptions that users see."""

from pgbulla.core.binding import CoreError
from pgbulla.errors import AlteredError, MissingError, VerificationError, WrongKeyError
from pgbulla.manifest.state import Table

_KINDS = {"MISSING": MissingError, "WRONG_KEY": WrongKeyError, "NO_KEY": WrongKeyError}


def failure(
    error: CoreError, subject: str, table: Table, device: int, epoch: int | None
) -> VerificationError:
    """The core's refusal of `subject`, as the exception that users see."""
    kind = _KINDS.get(error.status, AlteredError)
    return kind(f"{subject} {error}", table.name, table.roster[device].name, epoch)
