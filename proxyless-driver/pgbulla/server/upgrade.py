"""Bringing a database's extension up to the release that the server has installed."""

import psycopg

from pgbulla.errors import OperationalError
from pgbulla.server.connection import VERSION, Server

_OUTDATED = """
    SELECT installed_version FROM pg_available_extensions,
        CAST((string_to_array(%s, '.'))[:2] AS integer[]) driver
    WHERE CASE WHEN name = 'bulla'
          THEN (string_to_array(default_version, '.'))[:2]::integer[] = driver
           AND (string_to_array(installed_version, '.'))[:2]::integer[] < driver END
"""


def update_extension(server: Server) -> str | None:
    """Updates it only to this driver's release. Returns the release that it had, if it did."""
    with server.connection.transaction():
        server.rows("SELECT pg_advisory_xact_lock(hashtext('bulla.setup'))")
        if not (outdated := server.rows(_OUTDATED, [VERSION])):
            return None
        [(old,)] = outdated
        try:
            server.rows("ALTER EXTENSION bulla UPDATE")
        except psycopg.errors.InsufficientPrivilege:
            raise OperationalError(
                f"this database has bulla {old}, and the driver is {VERSION}: have a superuser run"
                " ALTER EXTENSION bulla UPDATE in it, and then run bulla init again"
            ) from None
    return str(old)
