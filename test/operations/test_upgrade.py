"""An installation of an older release, once updated, is the same as a new one."""

import os
import shutil
import subprocess

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from pgbulla import cli
from pgbulla.server.connection import VERSION
from support import ROOT, estate, releases
from support.clusters import second_server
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
@pytest.mark.extension
def test_an_update_gives_what_a_new_installation_has(server, dsn, release):
    """If this fails, sql/upgrade.sql probably has to drop a function that you changed."""
    releases.restore(dsn, releases.FIXTURES / release / "database.dump", release)
    updated = members_after(dsn, "ALTER EXTENSION bulla UPDATE")
    with temporary_database(server) as other:
        fresh = members_after(other, "CREATE EXTENSION bulla")
    assert "function bulla.setup()" in fresh
    assert updated == fresh


@pytest.mark.parametrize("release", releases.OLDER)
@pytest.mark.extension
def test_init_updates_a_database_in_place(server, dsn, release, tmp_path, capsys):
    files = releases.FIXTURES / release
    keys = shutil.copytree(files / "keys", tmp_path / "keys")
    for path in (keys, *keys.rglob("*")):
        path.chmod(0o700 if path.is_dir() else 0o600)
    with temporary_database(server) as shard:
        releases.restore(dsn, files / "database.dump", release)
        releases.restore(shard, files / "shard.dump", release)
        releases.point_at_shard(dsn, shard)

        def bulla(command, dsn=dsn):
            return cli.run([command, "--dsn", dsn, "--keys", str(keys)]), capsys.readouterr().err

        assert "run ALTER EXTENSION bulla UPDATE" in bulla("audit")[1]
        status, said = bulla("init", make_conninfo(dsn, options="-c role=pg_monitor"))
        assert status == 1 and "have a superuser run ALTER EXTENSION" in said
        assert f"updated the extension from {release} to {VERSION}" in bulla("init")[1]
        assert bulla("init") == (0, "the database was set up already\n")
        with estate.visit(dsn, keys) as world:
            assert "run ALTER EXTENSION bulla UPDATE" in world.bulla("audit", "spread").err
            with psycopg.connect(shard) as admin:
                admin.execute("ALTER EXTENSION bulla UPDATE; SELECT bulla.setup()")
            assert world.bulla("audit").status == 0
            world.same("SELECT * FROM air WHERE station <> 'roof' ORDER BY station, ts")
            world.same("SELECT * FROM packed ORDER BY ts")
            world.both("INSERT INTO spread SELECT dev, '2030-01-01' FROM spread GROUP BY 1")
            world.same("SELECT * FROM spread ORDER BY dev, ts")


@pytest.mark.extension
def test_local_start_updates_its_database_or_says_how(server, monkeypatch, capsys):
    with second_server(server) as local:
        monkeypatch.setenv("BULLA_LOCAL", str(local.home.parent))
        releases.install(local.dsn, "0.1.0")
        [control] = local.home.glob("prefix/**/bulla.control")
        current = control.read_text()
        control.write_text(current.replace(VERSION, "0.1.0"))
        assert cli.run(["local", "start"]) == 0
        assert "run bulla local stop" in capsys.readouterr().err
        control.write_text(current)
        assert cli.run(["local", "start"]) == 0
        updated = f"updated the extension from 0.1.0 to {VERSION}\n"
        assert capsys.readouterr() == (f"{local.dsn}\n", updated)


@pytest.mark.extension
def test_installcheck(server, tmp_path):
    place = {f"PG{name.upper()}": value for name, value in conninfo_to_dict(server.dsn).items()}
    command = ["make", "-f", ROOT / "Makefile", "installcheck"]
    ran = subprocess.run(command, cwd=tmp_path, env=os.environ | place, capture_output=True)
    assert ran.returncode == 0, (ran, [path.read_text() for path in tmp_path.glob("*.diffs")])
    assert b"All 1 tests passed" in ran.stdout


def test_init_takes_the_tables_through_each_later_format_once(world):
    [(now,)] = world.raw.execute("SELECT bulla.current_format()").fetchall()
    world.raw.execute(f"""
        CREATE OR REPLACE FUNCTION bulla.current_format() RETURNS integer RETURN {now + 2};
        CREATE FUNCTION bulla.migrate_to_{now + 1}() RETURNS void LANGUAGE plpgsql
            AS 'BEGIN CREATE TABLE bulla_data.novelty (n integer); END';
        CREATE FUNCTION bulla.migrate_to_{now + 2}() RETURNS void LANGUAGE plpgsql
            AS 'BEGIN INSERT INTO bulla_data.novelty VALUES (1); END'
    """)
    assert f"reads format {now + 2}; run bulla init" in world.bulla("audit").err
    assert [world.bulla(command).status for command in ("init", "init", "audit")] == [0, 0, 0]
    assert world.raw.execute("TABLE bulla_data.novelty").fetchall() == [(1,)]
