"""Which tables may be packed."""

from pgbulla.errors import NotSupportedError, ProgrammingError
from pgbulla.manifest.state import STORAGES, Table
from pgbulla.server.connection import Server

_NO_EXTENSION = "needs the extension, and this database has the SQL edition"


def check_storage(storage: str) -> None:
    if storage not in STORAGES:
        raise ProgrammingError(f"storage must be one of {', '.join(STORAGES)}")


def choose_storage(server: Server, asked: str | None, default: str = "rows") -> str:
    """Inside a transaction that writes."""
    if server.has_extension:
        return asked or default
    if asked == "rows":
        raise NotSupportedError(f"storage = 'rows' {_NO_EXTENSION}")
    return "packed"


def way_to_rows(server: Server) -> str:
    if server.has_extension:
        return "use storage = 'rows'"
    return f"storage = 'rows' {_NO_EXTENSION}"


def check_packable(table: Table, remedy: str) -> None:
    """Raises if the table has an option that needs a row on the server for each record."""
    if table.terms:
        need = "terms: the server searches and adds those in a row for each record"
    elif table.budget:
        need = "a budget: the server keeps one by deleting single records"
    elif table.signing:
        need = "signing = 'gsc': that serves samples, which the server draws from single records"
    else:
        return
    raise NotSupportedError(f"a packed table cannot have {need}; {remedy}")
