"""What a server says of itself. None of it can be checked."""

from pgbulla.errors import OperationalError
from pgbulla.manifest.state import Table
from pgbulla.server.connection import Server


def sizes(server: Server, table: Table) -> tuple[int, int]:
    """The bytes on disk of the records with their terms, and of seals, history and dictionaries."""
    match server.rows("SELECT * FROM bulla.sizes(%s)", [table.name]):
        case [(int(records), int(others))]:
            return records, others
    raise OperationalError("the server did not give the table's size")


def system_identifier(server: Server) -> object:
    """The same for all the databases of a cluster, and for its standbys."""
    return server.rows("SELECT system_identifier FROM pg_catalog.pg_control_system()")


def is_owner_waiting(server: Server) -> bool:
    """Whether a change that drops or rewrites tables waits for readers, on the server's word."""
    query = """
        SELECT 1 FROM pg_locks JOIN pg_database d ON d.oid = database
        WHERE datname = current_database() AND relation = 'bulla_data.manifest'::regclass
          AND mode = 'AccessExclusiveLock' AND NOT granted LIMIT 1
    """
    return bool(server.rows(query))
