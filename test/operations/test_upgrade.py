"""An installation of an older release, once updated, is the same as a new one."""

import psycopg
import pytest

from support import releases
from support.servers import temporary_database

# Each member of the extension, with its definition, comment and grants.
MEMBERS = """
    SELECT pg_describe_object(classid, objid, 0), obj_description(objid, classid::regclass::name),
           CASE WHEN p.prokind <> 'a' THEN pg_get_functiondef(p.oid) END, p.proacl::text,
           to_jsonb(a), pg_get_viewdef(c.oid), c.relacl::text,
           ARRAY(SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE tgrelid = c.oid ORDER BY 1),
           (SELECT nspacl::text FROM pg_namespace WHERE nspname = 'bulla')
    FROM pg_depend
    LEFT JOIN pg_proc p ON (classid, objid) = (p.tableoid, p.oid)
    LEFT JOIN pg_aggregate a ON a.aggfnoid = p.oid
    LEFT JOIN pg_class c ON (classid, objid) = (c.tableoid, c.oid)
    WHERE deptype = 'e' AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'bulla')
"""


def members_after(dsn, statement):
    with psycopg.connect(dsn) as admin:
        admin.execute(statement)
        return {name: facts for name, *facts in admin.execute(MEMBERS)}


@pytest.mark.parametrize("release", releases.OLDER)
def test_an_update_gives_what_a_new_installation_has(server, dsn, release):
    """If this fails, sql/upgrade.sql probably has to drop a function that you changed."""
    releases.restore(dsn, releases.FIXTURES / release / "database.dump", release)
    updated = members_after(dsn, "ALTER EXTENSION bulla UPDATE")
    with temporary_database(server) as other:
        fresh = members_after(other, "CREATE EXTENSION bulla")
    assert "function bulla.setup()" in fresh
    assert updated == fresh
