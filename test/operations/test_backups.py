"""Dumps, restores and DROP EXTENSION."""

import psycopg
import pytest

import pgbulla
from support import estate, weather
from support.clusters import tool
from support.servers import temporary_database


@pytest.fixture(scope="module")
def source(shared_world):
    estate.fill(shared_world)
    shared_world.raw.execute("SELECT bulla.grant_gateway('air', 'pg_monitor')")
    return shared_world


def restore(source, form, dsn, path):
    parallel = ["--jobs=2"] if form == "directory" else []
    tool("pg_dump", "--no-sync", f"--format={form}", *parallel, "--file", path, source.dsn)
    if form == "plain":
        tool("psql", "-X", "-v", "ON_ERROR_STOP=1", "--file", path, dsn)
    else:
        tool("pg_restore", "--exit-on-error", *parallel, "--dbname", dsn, path)


def definitions(dsn):
    lines = tool("pg_dump", "--schema-only", dsn).splitlines()
    return sorted(line for line in lines if not line.startswith("\\"))


@pytest.mark.parametrize("form", ["plain", "custom", "directory"])
def test_a_restored_dump_answers_alike_and_takes_more_rows(source, dsn, tmp_path, form):
    restore(source, form, dsn, tmp_path / "dump")
    with estate.visit(dsn, estate.copy_keys(source, tmp_path)) as copy:
        estate.check(copy)
        copy.insert("air", weather.rows(20, seed=2))
        estate.check_air(copy)


def test_an_older_dump_is_a_rollback_until_the_owner_says_so(source, server, dsn, tmp_path):
    restore(source, "custom", dsn, tmp_path / "dump")
    keys = estate.copy_keys(source, tmp_path)
    with temporary_database(server) as newer:
        tool("pg_restore", "--dbname", newer, tmp_path / "dump")
        with estate.visit(newer, keys) as world:
            world.insert("air", weather.rows(3, seed=2))
    with estate.visit(dsn, keys) as world:
        with pytest.raises(pgbulla.RolledBackError):
            world.conn.execute("SELECT count(*) FROM air")
        ran = world.bulla("init", "--start-over")
        assert ran.status == 0 and "a restore undoes every grant, revocation" in ran.err
        estate.check_air(world)


@pytest.mark.parametrize("dropped", ["EXTENSION", "SCHEMA"])
@pytest.mark.extension
def test_dropping_the_extension_takes_no_data(source, dsn, tmp_path, dropped):
    restore(source, "custom", dsn, tmp_path / "dump")
    with estate.visit(dsn, estate.copy_keys(source, tmp_path)) as world:
        before = definitions(dsn)
        with pytest.raises(psycopg.errors.DependentObjectsStillExist):
            world.raw.execute(f"DROP {dropped} bulla")
        world.raw.execute(f"DROP {dropped} bulla CASCADE")
        ran = world.bulla("audit")
        assert ran.status == 1 and "was dropped, and the data is still there" in ran.err
        world.raw.execute("CREATE EXTENSION bulla")
        with pytest.raises(pgbulla.OperationalError, match="run bulla init"):
            world.conn.execute("SELECT count(*) FROM air")
        assert world.bulla("init").status == 0
        assert definitions(dsn) == before
        world.insert("air", weather.rows(20, seed=2))
        estate.check(world)
