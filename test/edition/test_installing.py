"""Choosing an edition, upgrading the SQL edition, and moving between the two."""

import shutil
from contextlib import closing

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

import pgbulla
from pgbulla.postgres import sql_edition
from pgbulla.server import editions
from pgbulla.server.connection import VERSION, Server
from support import estate, weather
from support.clusters import tool
from support.servers import temporary_database
from support.world import World

pytestmark = pytest.mark.extension
NEXT = "9.0.0"
ROWS = "SELECT * FROM air ORDER BY ts"
SHAPES = """
    SELECT proname, pg_get_function_arguments(oid), pg_get_function_result(oid), proisstrict
    FROM pg_proc WHERE pronamespace = 'bulla'::regnamespace
"""


@pytest.fixture
def tenant(dsn):
    """Owns a database of the server that has the extension's files, and is no superuser."""
    with psycopg.connect(dsn, autocommit=True) as admin:
        admin.execute("CREATE ROLE lodger LOGIN; CREATE ROLE guest LOGIN")
        admin.execute(f"ALTER DATABASE {admin.info.dbname} OWNER TO lodger")
        yield make_conninfo(dsn, user="lodger")
        admin.execute("REASSIGN OWNED BY lodger TO CURRENT_USER")
        admin.execute("DROP OWNED BY lodger, guest; DROP ROLE lodger, guest")


def install(dsn, edition=None):
    with closing(Server.connect(dsn)) as server:
        return editions.install(server, edition)


def definitions(dsn):
    lines = tool("pg_dump", "--schema-only", dsn).splitlines()
    return sorted(line for line in lines if not line.startswith("\\"))


def test_the_extension_is_chosen_where_it_can_be_created(server, dsn, tenant):
    with pytest.raises(pgbulla.OperationalError, match="GRANT CREATE ON DATABASE"):
        install(make_conninfo(dsn, user="guest"))
    assert "SQL edition, since only a superuser may create the extension" in install(tenant)
    assert install(dsn) is None
    with pytest.raises(pgbulla.OperationalError, match="--print-sql --edition extension"):
        install(tenant, "extension")
    with temporary_database(server) as other:
        assert install(other) == "installed the extension"
        with pytest.raises(pgbulla.OperationalError, match="has the bulla extension"):
            install(other, "sql")
        with psycopg.connect(dsn) as plain, psycopg.connect(other) as native:
            ours, theirs = set(plain.execute(SHAPES)), set(native.execute(SHAPES))
    assert {name for name, *_ in ours - theirs} == {"needs_extension"}
    assert {"unpack", "may_write", "prove_blocks"} <= {name for name, *_ in ours}


def test_moving_to_the_extension_and_back(dsn, tenant, tmp_path):
    with closing(World(tenant, tmp_path / "keys", edition="sql")) as world:
        weather.fill(world, 30, "")
        world.raw.execute(
            "SELECT bulla.grant_loader('air', 'guest'), bulla.set_path('air', '{2}', NULL);"
            "CREATE VIEW mine AS SELECT count(*) FROM bulla.freshness"
        )
        move = "init", "--edition", "extension", "--dsn", dsn
        before, ran = definitions(dsn), world.bulla(*move)
        assert ran.status == 1 and "view public.mine depends on view bulla.freshness" in ran.err
        assert definitions(dsn) == before
        world.raw.execute("DROP VIEW mine")
        before = definitions(dsn)

        assert "moved from the SQL edition to the extension" in world.bulla(*move).err
        assert world.raw.execute("SELECT bulla.edition()").fetchone() == ("extension",)
        with world.connect(user="guest", autocommit=True) as guest:
            new = "INSERT INTO air (station, ts, big) VALUES ('s0', '2030-01-01', 1)"
            guest.execute(new), world.twin.execute(new)
        world.same(ROWS)
        weather.fill(world, 9, "storage = 'rows', equality = 'wd'", "loose")
        world.same("SELECT note FROM loose WHERE wd = 'N' ORDER BY 1", verify="authentic")

        with psycopg.connect(dsn, autocommit=True) as admin:
            admin.execute("DROP SCHEMA bulla CASCADE")
            assert 'not packed ("loose")' in world.bulla("init").err
            admin.execute(world.bulla("init", "--print-sql", "--edition", "extension").out)
            world.both("DROP TABLE loose")
            admin.execute("DROP SCHEMA bulla CASCADE")
        assert "installed the SQL edition" in world.bulla("init", "--edition", "sql").err
        assert definitions(dsn) == before
        world.same(ROWS)
        assert world.audit().findings == []


def test_a_role_that_may_create_no_schema_is_told_what_to_ask_for(dsn, tenant):
    guest = make_conninfo(dsn, user="guest")
    with psycopg.connect(dsn, autocommit=True) as admin:
        admin.execute(editions.script("sql"))
        with pytest.raises(pgbulla.OperationalError, match="GRANT CREATE") as raised:
            install(guest)
        admin.execute(str(raised.value).partition("administrator run ")[2])
    assert install(guest) is None


def test_nothing_of_the_users_is_taken_for_bullas(dsn, tmp_path):
    """The default search path of a role named bulla starts with the schema bulla."""
    with psycopg.connect(dsn, autocommit=True) as admin:
        admin.execute("CREATE SCHEMA bulla; CREATE TABLE bulla.mine ()")
        with pytest.raises(pgbulla.OperationalError, match="schema named bulla"):
            install(dsn, "sql")
        admin.execute("DROP TABLE bulla.mine")
    named = make_conninfo(dsn, options="-c search_path=bulla,public")
    with closing(World(named, tmp_path / "keys", edition="sql")) as world:
        weather.fill(world, 9, "")
        assert world.raw.execute("SELECT schema FROM bulla_data.tables").fetchall() == [("public",)]
        world.raw.execute("CREATE FUNCTION mine() RETURNS integer RETURN 1")
        with pytest.raises(pgbulla.OperationalError, match=r"not the extension's \(mine\)"):
            install(dsn, "extension")
        world.raw.execute("ALTER FUNCTION mine SET SCHEMA public")
        assert "moved" in install(dsn, "extension")
        world.same(ROWS)


def test_the_next_release(dsn, tenant, tmp_path, monkeypatch):
    with closing(World(tenant, tmp_path / "keys", edition="sql")) as world:
        weather.fill(world, 30, "")
        versions = "SELECT library, extension FROM bulla_data.versions"
        assert world.raw.execute(versions).fetchall() == [(None, VERSION)]
        [(now,)] = world.raw.execute("SELECT bulla.current_format()")
        old_script = editions.script("sql")
        source = shutil.copytree(sql_edition.SOURCES, tmp_path / "sql")
        (source / "tables/novelty.sql").write_text(
            f"CREATE FUNCTION bulla.current_format() RETURNS integer RETURN {now + 1};\n"
            f"CREATE FUNCTION bulla.migrate_to_{now + 1}() RETURNS void LANGUAGE plpgsql"
            " AS 'BEGIN CREATE TABLE bulla_data.novelty (); END';"
        )
        with monkeypatch.context() as patch:
            patch.setattr(sql_edition, "SOURCES", source)
            for module in ("connection", "editions"):
                patch.setattr(f"pgbulla.server.{module}.VERSION", NEXT)
            assert (
                f"SQL edition {VERSION}, driver {NEXT}; run bulla init" in world.bulla("audit").err
            )
            with pytest.raises(pgbulla.OperationalError, match=r"may not update .* --print-sql"):
                install(make_conninfo(dsn, user="guest"))
            assert f"updated the SQL edition from {VERSION} to {NEXT}" in world.bulla("init").err
            assert world.bulla("init").err == "the database was set up already\n"
            world.raw.execute("TABLE bulla_data.novelty")
            world.insert("air", weather.rows(9, seed=2))
            world.same(ROWS)
        for command in ("audit", "init"):
            assert "upgrade the driver" in world.bulla(command).err
        with pytest.raises(psycopg.Error, match=f"has bulla {NEXT}, which is newer"):
            world.raw.execute(old_script)


def test_an_administrator_installs_and_a_dump_restores_anywhere(rented, tmp_path):
    first, second = rented.database(), rented.database()
    with psycopg.connect(rented.dsn, dbname=conninfo_to_dict(first)["dbname"]) as provider:
        provider.autocommit = True
        provider.execute(editions.script("sql"))
    with closing(World(first, tmp_path / "keys", edition="sql")) as world:
        weather.fill(world, 30, "")
        world.raw.execute("SELECT bulla.grant_gateway('air', 'pg_monitor')")
    tool("pg_dump", "--no-sync", "--format=custom", "--file", tmp_path / "dump", first)
    tool("pg_restore", "--exit-on-error", "--no-owner", "--dbname", second, tmp_path / "dump")
    with estate.visit(second, world.keys) as copy:
        copy.insert("air", weather.rows(9, seed=2))
        copy.same(ROWS)
        assert copy.audit().findings == []
