"""Releases that do not match, and the step to the next one."""

import json
import re
import shutil
import subprocess
import tomllib

import psycopg
import pytest

import pgbulla
from pgbulla.core.crypto import manifest_hash
from pgbulla.postgres import extension
from pgbulla.server.connection import VERSION
from support import ROOT, estate, with_extension
from support.clusters import second_server
from support.gateway import COMMAND
from support.world import World

NEXT = "9.0.0"
STAMPED = "Makefile", "bulla.control", "extension/bulla.c"


@pytest.mark.extension
def test_every_part_has_one_version(world):
    assert tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"] == VERSION
    assert json.loads((ROOT / "META.json").read_text())["version"] == VERSION
    versions = "SELECT library, extension, format = bulla.current_format() FROM bulla_data.versions"
    assert world.raw.execute(versions).fetchall() == [(VERSION, VERSION, True)]


def test_a_client_of_another_release_is_named(world, monkeypatch):
    monkeypatch.setattr("pgbulla.server.connection.VERSION", NEXT)
    has, remedy = with_extension(
        (f"library {VERSION}, extension {VERSION}", "upgrade bulla on the server"),
        (f"SQL edition {VERSION}", "run bulla init"),
    )
    ran = world.bulla("sql", "SELECT 1")
    assert (ran.status, ran.err) == (
        1,
        f"bulla: bulla's versions differ: {has}, driver {NEXT}; {remedy}\n",
    )
    monkeypatch.setattr("pgbulla.server.connection.VERSION", re.sub(r"\d+$", "99", VERSION))
    assert world.bulla("sql", "SELECT 1").status == 0
    world.raw.execute("UPDATE bulla_data.format SET version = 99")
    assert "the tables are in format 99" in world.bulla("sql", "SELECT 1").err


def test_a_manifest_entry_of_a_later_release_is_no_tampering(world):
    with world.session() as session, session.snapshot() as snapshot:
        body = b"\2" + snapshot.manifest.header()[1:]
        entry = body + session.keyring.owner.sign(manifest_hash(body))
        serial = len(snapshot.manifest.hashes)
    world.raw.execute("INSERT INTO bulla_data.manifest VALUES (%s, %s)", [serial, entry])
    assert world.bulla("audit")[::2] == (1, "bulla: the manifest is in format 2: upgrade pgbulla\n")


@pytest.mark.extension
def test_the_next_release_is_built_installed_and_updated_to(server, tmp_path, monkeypatch):
    source = tmp_path / "source"
    for file in extension.source_files():
        (copy := source / file.relative_to(ROOT)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)
    for file in STAMPED:
        (source / file).write_text((source / file).read_text().replace(VERSION, NEXT))
    with_older = f"OLDER_RELEASES = {VERSION} "
    makefile = source / "Makefile"
    makefile.write_text(makefile.read_text().replace("OLDER_RELEASES = ", with_older))
    (source / "sql/novelty").mkdir()
    (source / "sql/novelty/novelty.sql").write_text(
        "CREATE FUNCTION bulla.novelty() RETURNS integer RETURN 1;"
    )

    def refusal():
        with pytest.raises(pgbulla.OperationalError) as raised, world.session() as session:
            session.snapshot().__enter__()
        return str(raised.value).removeprefix("bulla's versions differ: ")

    with second_server(server) as site:
        world = World(site.dsn, tmp_path / "keys")
        estate.fill(world)
        world.close()
        site.stop()
        monkeypatch.setattr(extension, "_ROOT", source)
        monkeypatch.setattr(site, "_cflags", "-O0 -g0")
        site.start()
        assert refusal() == (
            f"library {NEXT}, extension {VERSION}, driver {VERSION};"
            " run ALTER EXTENSION bulla UPDATE"
        )
        with psycopg.connect(site.dsn, autocommit=True) as admin:
            admin.execute("ALTER EXTENSION bulla UPDATE; SELECT bulla.novelty()")
        assert (
            refusal() == f"library {NEXT}, extension {NEXT}, driver {VERSION}; upgrade the driver"
        )
        command = [*COMMAND, "--dsn", site.dsn, "--serial", tmp_path / "port"]
        ran = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert ran.returncode == 1 and f"gateway {VERSION}; upgrade the gateway" in ran.stderr
        monkeypatch.setattr("pgbulla.server.connection.VERSION", NEXT)
        with estate.visit(site.dsn, world.keys) as updated:
            estate.check(updated)


@pytest.mark.extension
def test_a_library_older_than_the_extension_is_named(world):
    world.raw.execute("UPDATE pg_extension SET extversion = %s WHERE extname = 'bulla'", [NEXT])
    assert f"install bulla {NEXT} on the server" in world.bulla("audit").err
