"""Going on after a restore that lost the newest part of the database."""

import json
import shutil

import pytest

import pgbulla
from pgbulla.core.device import Blob
from support import stolen
from support.clusters import tool
from support.tampering import both_kinds

COUNT = "SELECT count(*) FROM t"


@pytest.fixture
def restore(world, tmp_path):
    """Backs up now, and returns what restores that backup."""
    stolen.fill(world, 2)
    world.raw.execute("SELECT bulla.grant_reader('t', 'pg_read_all_stats')")
    world.raw.execute("SELECT bulla.grant_loader('t', 'pg_read_all_settings')")
    tool("pg_dump", "--no-sync", "-Fc", "--file", tmp_path / "dump", world.dsn)

    def restore():
        world.raw.execute("DROP SCHEMA bulla, bulla_data, twin CASCADE; DROP TABLE t CASCADE")
        tool("pg_restore", "--exit-on-error", "--dbname", world.dsn, tmp_path / "dump")

    return restore


def board(world, action, name, directory):
    blob = directory / f"{action}-{name}.blob"
    ran = world.bulla("device", action, "t", name, "-o", blob)
    assert ran.status == 0, ran.err
    return Blob(blob.read_bytes()).link_name


def roster(world):
    devices = json.loads(world.bulla("device", "list", "t", "--format", "json").out)
    return [(device["device"], device["state"]) for device in devices]


@both_kinds
def test_readers_and_loaders_recover_with_their_own_roles(world, restore, tmp_path):
    stolen.add(world, 2, 3)
    assert world.bulla("grant", "ann", "--table", "t", "--out", tmp_path / "grant").status == 0
    reader, loader = tmp_path / "reader", shutil.copytree(world.keys, tmp_path / "loader")
    assert world.bulla("keys", "import", tmp_path / "grant", "--keys", reader).status == 0
    assert world.bulla("sql", COUNT, "--keys", reader).status == 0
    restore()
    for keys, role in ((reader, "pg_read_all_stats"), (loader, "pg_read_all_settings")):
        who = "--keys", keys, "--dsn", f"{world.dsn} options='-c role={role}'"
        ran = world.bulla("sql", COUNT, *who)
        assert ran.status == 3 and "init --start-over" in ran.err
        ran = world.bulla("init", "--start-over", *who)
        assert ran.status == 0, ran.err
        assert world.bulla("sql", COUNT, "--format", "csv", *who)[:2] == (0, "count\n2\n")
    assert world.bulla("sql", "INSERT INTO t VALUES ('a', now(), 1)", *who).status == 0


@both_kinds
def test_an_open_connection_does_not_bring_the_lost_pins_back(world, restore):
    world.conn.execute("INSERT INTO t VALUES ('b', now(), 1)")
    restore()
    with pytest.raises(pgbulla.VerificationError):
        world.conn.execute(COUNT)
    assert world.bulla("init", "--start-over").status == 0
    assert world.conn.execute(COUNT).fetchone() == (2,)
    assert world.bulla("sql", COUNT).status == 0


def test_a_board_enrolled_after_the_backup_is_replaced_under_its_number(world, restore, tmp_path):
    board(world, "add", "roof", tmp_path)
    name = board(world, "add", "yard", tmp_path)
    restore()
    assert "'roof', 'yard'" in world.bulla("init", "--start-over").err
    assert board(world, "replace", "yard", tmp_path) == name
    assert roster(world) == [("a", "host"), ("roof", "board"), ("yard", "board")]
    board(world, "replace", "roof", tmp_path)
    assert world.audit().findings == []


@pytest.mark.filterwarnings("ignore::pgbulla.errors.ForkWarning")
def test_lost_numbers_go_to_no_other_device(world, restore, tmp_path):
    name = board(world, "add", "roof", tmp_path)
    world.conn.execute("INSERT INTO t VALUES ('file', now(), 1)")
    world.conn.execute("DROP TABLE t")
    stolen.fill(world, 1)
    restore()
    for _ in range(2):
        assert world.bulla("init", "--start-over").status == 0
    world.conn.execute("INSERT INTO t VALUES ('new', now(), 1)")
    assert roster(world) == [("a", "host"), ("roof", "board"), ("file", "host"), ("new", "host")]
    world.conn.execute("INSERT INTO t VALUES ('file', now(), 1)")
    assert board(world, "replace", "roof", tmp_path) == name
    assert world.conn.execute(COUNT).fetchone() == (4,)


def test_the_owner_is_told_that_a_replaced_key_signs_again(world, restore, tmp_path):
    board(world, "replace", "a", tmp_path)
    restore()
    assert "the old key signs again" in world.bulla("init", "--start-over").err
    assert roster(world) == [("a", "host")]
