"""What each release stored opens whole. Each dump has the plaintext twins of its tables."""

import os
import shutil
import subprocess
import sys

import pytest

import pgbulla
from pgbulla.server import VERSION
from support import ROOT, estate
from support.broker import temporary_broker
from support.clusters import tool
from support.gateway import running_gateway
from support.servers import temporary_database

RELEASES = sorted(path.name for path in (ROOT / "test" / "fixtures").glob("[0-9]*"))


def make_anew(directory):
    """What the next release would commit."""
    script = shutil.copy(ROOT / "test/fixtures/make.py", directory)
    variables = os.environ | {"PYTHONPATH": str(ROOT / "test")}
    subprocess.run([sys.executable, script], env=variables, check=True)
    return directory / VERSION


@pytest.fixture(scope="module", params=[*RELEASES, "made anew"])
def old(request, server, tmp_path_factory):
    """The restored database, once its board has sent what its journal held."""
    directory, kept = tmp_path_factory.mktemp("release"), ROOT / "test/fixtures" / request.param
    files = shutil.copytree(kept, directory / "old") if kept.exists() else make_anew(directory)
    for path in files.rglob("*"):
        path.chmod(0o700 if path.is_dir() else 0o600)
    relay = "--relay-key", files / "mast.key", "--routes", files / "routes.json"
    with temporary_database(server) as dsn, temporary_broker() as broker:
        tool("pg_restore", "--exit-on-error", "--no-owner", "-d", dsn, files / "database.dump")
        with estate.visit(dsn, files / "keys") as world:
            assert world.conn.execute("SELECT FROM air WHERE station = 'roof'").rowcount == 3
            with (
                running_gateway(dsn, "--mqtt", broker.url, *relay),
                pgbulla.Device(
                    files / "roof.blob", files / "roof.journal", mqtt=broker.url
                ) as roof,
            ):
                estate.measure(world, roof, "roof", [5])
                roof.flush()
            world.files, world.broker = files, broker
            yield world


def test_this_release_has_fixtures():
    assert VERSION in RELEASES


def test_database_keyring_and_board(old):
    estate.check(old)
    cursor = old.same("SELECT * FROM air WHERE station = 'roof' ORDER BY ts")
    assert (cursor.rowcount, cursor.verdict.tables[0].paths) == (6, {"roof": ("mast",)})


def test_exclusions_added_columns_and_new_rows(old):
    old.both("INSERT INTO packed VALUES (md5('d')::uuid, '2024-03-01', 7, '1', 0.5)")
    assert len(old.same("SELECT * FROM packed ORDER BY ts").verdict.tables[0].exclusions) == 2
    old.same("SELECT sum(v) FROM packed WHERE w = '1'", plan="groups by terms", verify="none")
    assert "wrong.csv" in old.bulla("loads", "packed").out


def test_saved_proof(old):
    ran = old.bulla("verify", old.files / "answer.proof", "--format", "csv")
    assert (ran.status, ran.out) == (0, (old.files / "answer.csv").read_text())


def test_grant(old):
    ann = old.files / "ann"
    assert old.bulla("keys", "import", old.files / "ann.grant", "--keys", ann).status == 0
    with old.connect(keys=ann) as conn:
        assert conn.execute("SELECT sum(pm) FROM air WHERE station = 'roof'").fetchone() == (15,)


def test_backup(old, tmp_path, monkeypatch):
    monkeypatch.setenv("BULLA_PASSPHRASE", "fixture")
    assert old.bulla("keys", "restore", old.files / "keys.backup", "--keys", tmp_path).status == 0
    with old.connect(keys=tmp_path) as conn:
        assert conn.execute("SELECT count(*) FROM stars").fetchone() == (400,)


def test_fog_gateway_and_things(old):
    relay = "--fog", old.files / "barn", "--mqtt", old.broker.url
    with (
        running_gateway(old.dsn, *relay, wait=False),
        pgbulla.Thing(old.files / "roof.thing", mqtt=old.broker.url) as roof,
        pgbulla.Thing(old.files / "fan.thing", ["air/#"], mqtt=old.broker.url) as fan,
    ):
        roof.wait(90)
        fan.wait(90)
        roof.publish("air/roof", b"still here")
        assert fan.receive(90).payload == b"still here"
