"""What each release stored opens whole. Each dump has the plaintext twins of its tables."""

from contextlib import chdir, contextmanager

import psycopg
import pytest

import pgbulla
from pgbulla import cli
from pgbulla.server.connection import VERSION
from support import estate, releases, sampling
from support.broker import temporary_broker
from support.gateway import running_gateway
from support.servers import temporary_database

pytestmark = pytest.mark.extension


@pytest.fixture(scope="module", params=releases.TRIED)
def old(request, server, tmp_path_factory):
    with restored(request.param, server, tmp_path_factory.mktemp("release")) as world:
        yield world


@contextmanager
def restored(release, server, directory, *statements):
    """The database, once it has run the statements and its board has sent what its journal held."""
    files = releases.copy(release, directory)
    relay = "--relay-key", files / "mast.key", "--routes", files / "routes.json"
    with (
        temporary_database(server) as dsn,
        temporary_database(server) as shard,
        temporary_broker() as broker,
    ):
        for target, dump in ((dsn, "database.dump"), (shard, "shard.dump")):
            releases.restore(target, files / dump)
            with psycopg.connect(target) as owner:
                owner.execute("SELECT bulla.setup()")
        releases.point_at_shard(dsn, shard)
        with estate.visit(dsn, files / "keys") as world:
            assert world.conn.execute("SELECT FROM air WHERE station = 'roof'").rowcount == 3
            for statement in statements:
                world.conn.execute(statement)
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


def test_every_older_release_has_fixtures():
    assert set(releases.OLDER) == set(releases.KEPT) - {VERSION}


def test_database_keyring_and_board(old):
    estate.check(old)
    cursor = old.same("SELECT * FROM air WHERE station = 'roof' ORDER BY ts")
    assert (cursor.rowcount, cursor.verdict.tables[0].paths) == (6, {"roof": ("mast",)})


@pytest.mark.parametrize("release", releases.KEPT)
def test_packing_breaks_no_board_pin_or_proof(release, server, tmp_path):
    """The records in the board's journal were made, with terms, for a table of rows."""
    reset = "ALTER TABLE air RESET (equality, ordered, summable)"
    with restored(
        release, server, tmp_path, reset, "ALTER TABLE air SET (storage = 'packed')"
    ) as old:
        cursor = old.same("SELECT * FROM air ORDER BY station, ts")
        assert cursor.verdict.tables[0].paths == {"roof": ("mast",)}
        assert old.raw.execute("SELECT count(*) FROM air").fetchone() == (0,)
        assert old.bulla("audit", "air").status == 0
        for name in ("summaries", "latest", "endorsed", "seeded"):
            test_saved_proof(old, name)
        test_grant(old)


def test_exclusions_added_columns_and_new_rows(old):
    old.both("INSERT INTO packed VALUES (md5('d')::uuid, '2024-03-01', 7, '1', 0.5)")
    assert len(old.same("SELECT * FROM packed ORDER BY ts").verdict.tables[0].exclusions) == 2
    old.same("SELECT sum(v) FROM packed WHERE w = '1'", plan="groups by terms", verify="none")
    assert "wrong.csv" in old.bulla("loads", "packed").out


def test_a_distributed_table(old):
    sampling.fill(old, "spread", "ac", 2, 2000, 5, "1 day")
    old.same("SELECT * FROM spread ORDER BY dev, ts")
    old.same(
        "SELECT n FROM spread WHERE v > 5 ORDER BY 1", plan="rows by terms", verify="authentic"
    )


def test_a_replacement_continues_a_history(old):
    files = old.files / "heir.blob", old.files / "heir.journal"
    with (
        running_gateway(old.dsn, "--mqtt", old.broker.url),
        pgbulla.Device(*files, mqtt=old.broker.url) as heir,
    ):
        heir.append({"n": 5})
        heir.flush()
    cursor = old.conn.execute("SELECT count(*) FROM spare WHERE n = 5 OR dev = 'b'")
    assert cursor.fetchone() == (6,) and cursor.verdict.tables[0].devices["b"].retired


def test_a_relays_public_key(old):
    assert old.bulla("path", "set", "air", "roof", "--via", old.files / "mast.relay").status == 0


@pytest.mark.parametrize("name", ["summaries", "latest", "endorsed", "sample", "seeded"])
def test_saved_proof(old, name):
    ran = old.bulla("verify", old.files / f"{name}.proof", "--format", "csv")
    assert (ran.status, ran.out) == (0, (old.files / f"{name}.csv").read_text())
    if name == "endorsed":
        whole = "/path_proof" in (old.files / "endorsed.proof").read_text()
        assert ("1 epoch read endorsed by mast [" in ran.err) == whole
        assert ("path not checked for 1 epoch saved without it" in ran.err) != whole
    assert len(ran.out.splitlines()) > 1


def test_grant(old):
    ann = old.files / "ann"
    assert old.bulla("keys", "import", old.files / "ann.grant", "--keys", ann).status == 0
    with old.connect(keys=ann) as conn:
        assert conn.execute("SELECT sum(pm) FROM air WHERE station = 'roof'").fetchone() == (15,)


def test_a_grantees_keyring_and_grants_that_are_not_sealed(old, tmp_path):
    for name in ("bob", "eve"):
        grant = old.files / f"{name}.grant"
        assert old.bulla("keys", "import", grant, "--keys", tmp_path / name).status == 0
    assert old.bulla("audit", "stars", "--keys", tmp_path / "eve").status == 0
    for keys in (old.files / "bob", tmp_path / "bob"):
        with old.connect(keys=keys) as conn:
            assert conn.execute("SELECT count(*) FROM stars").fetchone() == (400,)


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
        assert (old.files / "fan.thing.seen").exists()
        roof.wait(90)
        fan.wait(90)
        roof.publish("air/roof", b"still here")
        assert fan.receive(90).payload == b"still here"


def test_fog_policy_letters_and_federations(old, capsys):
    with chdir(old.files):
        for command in (
            "delegate requests.letter --out answer --keys keys",
            "install barn answer",
            "install barn pond.letter",
            "status barn",
        ):
            assert cli.run(["fog", *command.split()]) == 0
    states = [line.split()[0] for line in capsys.readouterr().out.splitlines()]
    assert states == ["delegated", "delegated", "federated", "federated"]
