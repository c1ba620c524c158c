"""What each release stored with its SQL edition opens whole, there and under the extension."""

import shutil

import pytest

import pgbulla
from pgbulla import cli
from support import estate, farm, releases
from support.broker import temporary_broker
from support.gateway import running_gateway
from support.servers import temporary_database

pytestmark = pytest.mark.extension


@pytest.fixture(scope="module", params=[each for each in releases.TRIED if each != "0.1.0"])
def kept(request, tmp_path_factory):
    return releases.copy(request.param, tmp_path_factory.mktemp("release")) / "farm"


@pytest.fixture(scope="module", params=["sql", "extension"])
def old(request, kept, server, tmp_path_factory):
    """Once its board has sent what its journal held."""
    files = shutil.copytree(kept, tmp_path_factory.mktemp("farm"), dirs_exist_ok=True)
    with temporary_database(server) as dsn, temporary_broker() as broker:
        releases.restore(dsn, files / "database.dump")
        place = "--dsn", dsn, "--keys", str(files / "keys")
        assert cli.run(["init", "--edition", request.param, *place]) == 0
        with estate.visit(dsn, files / "keys") as world:
            assert world.raw.execute("SELECT bulla.edition()").fetchone() == (request.param,)
            board = files / "mast.blob", files / "mast.journal"
            with (
                running_gateway(dsn, "--mqtt", broker.url),
                pgbulla.Device(*board, mqtt=broker.url) as mast,
            ):
                farm.measure(world, mast, [5])
                mast.flush()
            world.files = files
            yield world


def test_database_keyring_and_board(old):
    farm.check(old)
    assert old.same("SELECT * FROM soil WHERE probe = 'mast' ORDER BY ts").rowcount == 6
    assert "a flooded probe" in old.bulla("corrections", "soil").out
    assert old.conn.execute("SELECT col_description('soil'::regclass, 3)").fetchone() == (
        "by volume",
    )


def test_saved_and_disclosed_proofs(old):
    outsider = "--keys", old.files / "none", "--owner", (old.files / "owner").read_text()
    for name, options in (("crops", ()), ("disclosed", outsider)):
        ran = old.bulla("verify", old.files / f"{name}.proof", "--format", "csv", *options)
        assert (ran.status, ran.out) == (0, (old.files / "crops.csv").read_text())
        assert len(ran.out.splitlines()) == 3


def test_grants(old):
    part = "SELECT count(*), max(wet) FROM soil"
    for name, query, twins in (
        ("ann", part, f"{part} WHERE probe = 'north'"),
        ("bob", farm.CROPS, farm.CROPS),
    ):
        keys = old.files / name
        assert old.bulla("keys", "import", old.files / f"{name}.grant", "--keys", keys).status == 0
        with old.connect(keys=keys, own_part=True) as conn:
            assert conn.execute(query).fetchall() == old.twin.execute(twins).fetchall()


def test_defaults_counters_and_corrections_go_on(old):
    old.conn.execute("SET bulla.reason = 'it has dried'")
    old.both("INSERT INTO soil (probe, ts) VALUES ('east', '2024-06-01Z')")
    old.both("INSERT INTO fields (probe, crop) VALUES ('east', 'flax')")
    old.both("UPDATE soil SET wet = 1 WHERE wet = 99 AND probe = 'south'")
    farm.check(old)
