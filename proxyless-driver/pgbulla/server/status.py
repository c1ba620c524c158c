"""What a server says of itself. None of it can be checked."""

from pgbulla.errors import OperationalError
from pgbulla.manifest import Table
from pgbulla.server import Server

# A table's other relations in bulla_data are named KIND_ID, or KIND_ID_TERM.
_SIZES = """
    WITH own(oid, records) AS (
        SELECT to_regclass(format('%%I.%%I', schema, name))::oid, true
        FROM bulla_data.tables WHERE id = %s
        UNION ALL
        SELECT oid, false FROM pg_catalog.pg_class
        WHERE relnamespace = 'bulla_data'::regnamespace AND relkind IN ('r', 'p')
          AND NOT relispartition AND relname ~ ('^[a-z_]+_' || %s::text || '(_[0-9]+)?$')
    ), parts AS (
        SELECT oid, records FROM own
        UNION SELECT relid::oid, records FROM own, pg_catalog.pg_partition_tree(oid)
    )
    SELECT coalesce(sum(pg_total_relation_size(oid)) FILTER (WHERE records), 0)::bigint,
           coalesce(sum(pg_total_relation_size(oid)) FILTER (WHERE NOT records), 0)::bigint
    FROM parts
"""


def sizes(server: Server, table: Table) -> tuple[int, int]:
    """The bytes on disk of the records with their terms, and of seals, history and dictionaries."""
    match server.rows(_SIZES, [table.id, table.id]):
        case [(int(records), int(others))]:
            return records, others
    raise OperationalError("the server did not give the table's size")


def system_identifier(server: Server) -> object:
    """The same for all the databases of a cluster, and for its standbys."""
    return server.rows("SELECT system_identifier FROM pg_catalog.pg_control_system()")
