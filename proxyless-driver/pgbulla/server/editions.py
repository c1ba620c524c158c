"""Putting Bulla's functions into a database: as the extension, or else as the SQL edition."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from psycopg import errors

from pgbulla.errors import OperationalError
from pgbulla.postgres import sql_edition
from pgbulla.server.connection import VERSION, Server
from pgbulla.server.upgrade import update_extension

EDITIONS = "extension", "sql"
_FOUND = """
    SELECT EXISTS (SELECT FROM pg_catalog.pg_available_extensions WHERE name = 'bulla'),
           EXISTS (SELECT FROM pg_catalog.pg_extension WHERE extname = 'bulla'),
           pg_catalog.to_regprocedure('bulla.edition()') IS NOT NULL
"""
_OUTDATED = """
    SELECT version FROM bulla.extension_version() version
    WHERE string_to_array(version, '.')::integer[] < string_to_array(%s, '.')::integer[]
"""
_LACKS_RIGHT = """
    SELECT quote_ident(current_database()), quote_ident(current_user)
    WHERE to_regnamespace('bulla_data') IS NULL
      AND NOT has_database_privilege(current_database(), 'CREATE')
"""
_NO_FILES = "the server lacks the bulla extension"
_NO_RIGHT = "only a superuser may create the extension"


def script(edition: str) -> str:
    """For an administrator to run."""
    return f"BEGIN;\n\n{_statements(edition)}\nCOMMIT;\n"


def _statements(edition: str) -> str:
    return sql_edition.script(VERSION) if edition == "sql" else sql_edition.to_extension()


def install(server: Server, edition: str | None = None) -> str | None:
    """Installs or upgrades the functions, and then the tables. Says what it did to the former.

    With no `edition`, a database keeps the one it has, and a new one gets the extension if it can.
    """
    old = None if edition == "sql" else update_extension(server)
    with server.connection.transaction(), _explained():
        server.rows("SELECT pg_advisory_xact_lock(hashtext('bulla.setup'))")
        _check_right(server)
        done = _put_functions(server, edition)
        server.rows("SELECT bulla.check_version('driver', %s)", [VERSION])
        server.rows("SELECT bulla.setup()")
    return f"updated the extension from {old} to {VERSION}" if old else done


def _check_right(server: Server) -> None:
    """No script of an administrator's makes up for this one, since the owner makes bulla_data."""
    for database, role in server.rows(_LACKS_RIGHT):
        raise OperationalError(
            "this role may not create Bulla's schemas: have an administrator run"
            f" GRANT CREATE ON DATABASE {database} TO {role}"
        )


def _put_functions(server: Server, wanted: str | None) -> str | None:
    [(has_files, has_extension, has_functions)] = server.rows(_FOUND)
    if has_extension and wanted != "sql":
        return None
    if wanted == "extension":
        if not has_files:
            raise OperationalError(f"{_NO_FILES}: run make && make install there")
        _run(server, "extension", _NO_RIGHT)
        moved = "moved from the SQL edition to the extension"
        return moved if has_functions else "installed the extension"
    if has_functions and not has_extension:
        if not (outdated := server.rows(_OUTDATED, [VERSION])):
            return None
        [(old,)] = outdated
        _run(server, "sql", f"this role may not update the SQL edition from {old} to {VERSION}")
        return f"updated the SQL edition from {old} to {VERSION}"
    if has_files and not wanted:
        with suppress(errors.InsufficientPrivilege), server.connection.transaction():
            server.rows("CREATE EXTENSION bulla")
            return "installed the extension"
    _run(server, "sql", "this role may not install the SQL edition")
    reason = "" if wanted else f", since {_NO_RIGHT if has_files else _NO_FILES}"
    return f"installed the SQL edition{reason}. Its tables are packed"


def _run(server: Server, edition: str, refusal: str) -> None:
    try:
        server.connection.execute(_statements(edition).encode())
    except errors.InsufficientPrivilege as error:
        raise OperationalError(
            f"{refusal} ({error.diag.message_primary}): have an administrator run the script of"
            f" bulla init --print-sql --edition {edition}"
        ) from None


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (errors.ObjectNotInPrerequisiteState, errors.DependentObjectsStillExist) as error:
        said = filter(None, [error.diag.message_primary, error.diag.message_detail])
        raise OperationalError(": ".join(said)) from None
