import json
import time
from base64 import b64decode
from functools import partial

import pytest
from cryptography.hazmat.primitives.kdf.argon2 import Argon2id

import pgbulla
from pgbulla.core import boxes
from pgbulla.keyring.keyring import Keyring
from pgbulla.manifest.state import Manifest
from pgbulla.owner import admin, sharing
from pgbulla.verify.contents import check_rows
from pgbulla.verify.manifest import extend
from pgbulla.verify.window import ALL_TIME
from support import with_extension

TERMS = with_extension(", equality = 'wd', ordered = 'pm', summable = 'pm'")
BY_TERMS = "SELECT sum(pm) FROM air WHERE wd = 'N'"


def table_of(world, name="air"):
    with world.session() as session, session.snapshot() as snapshot:
        return snapshot.table(name)


def test_revocation_closes_the_new_generation_to_one_grantee(world, fill, person):
    fill(world, range(5), TERMS)
    gone, stays = (person(world, name, "--table", "air") for name in ("gone", "stays"))
    part = person(world, "part", "--table", "air", "--device", "b", "--from", "2024-01-02")
    gone.same("SELECT sum(pm) FROM air")
    assert world.bulla("revoke", "gone").status == 0
    assert "has no grant" in world.bulla("revoke", "gone").err
    fill(world, range(5, 20))
    for reader in (world, stays):
        reader.same("SELECT sum(pm) FROM air", plan="summaries")
        level = reader.same(BY_TERMS, verify="authentic").verdict.level
        assert level == with_extension("authentic", "complete")
    part.same("SELECT sum(pm) FROM air WHERE station = 'b' AND ts >= '2024-01-02'")
    gone.same(f"{BY_TERMS} AND ts < '2024-01-06'", verify="authentic")
    for query in ("SELECT count(*) FROM air", "SELECT * FROM air WHERE ts > '2024-01-10'"):
        with pytest.raises(pgbulla.NotGrantedError, match="revoked"):
            gone.conn.execute(query)
    with gone.session() as session, session.snapshot() as snapshot:
        history = snapshot.history(snapshot.table("air"))
        leaf = history.leaves(ALL_TIME)[-1:]
        sent = session.prover(history.table).epochs(leaf["id"])
        with pytest.raises(pgbulla.WrongKeyError):
            keys = partial(session.keyring.range_keys, history.table)
            check_rows(history.table, keys, leaf, sent, [], ALL_TIME)
    assert [each.audit().findings for each in (world, stays, gone)] == [[], [], []]


@pytest.mark.extension
def test_rotation_rekeys_terms_and_resumes(world, fill):
    fill(world, range(6), TERMS)

    def tokens():
        [term] = [term for term in table_of(world).terms if term.scheme == "equality"]
        return {token for (token,) in world.raw.execute(f"SELECT {term.name} FROM air")}

    before = tokens()
    with world.session() as session:
        sharing.rotate(session)
    assert tokens() == {None}
    world.same(BY_TERMS, verify="authentic")
    assert world.bulla("keys", "rotate", "--resume").status == 0
    assert len(tokens() - before - {None}) == 4
    assert table_of(world).generation == 1
    world.same(BY_TERMS, verify="authentic")
    assert world.audit().findings == []


@pytest.mark.extension
def test_a_join_group_rotates_together_and_its_key_is_never_granted(world, fill, person):
    fill(world, range(2), ", equality = 'wd:wind'")
    for name, more in (("vane", ", equality = 'wd:wind'"), ("apart", "")):
        world.create(
            f"CREATE TABLE {name} (d text, ts timestamptz, wd text)"
            f" WITH (device = 'd', time = 'ts'{more})"
        )
    ann = person(world, "ann", "--table", "air")
    assert "can match" in ann.said and ann.audit().terms_unchecked == ["air", "vane"]
    assert ann.same(BY_TERMS, verify="authentic").verdict.level == "complete"
    with pytest.raises(pgbulla.NotGrantedError):
        ann.conn.execute("SELECT * FROM vane")
    assert world.bulla("keys", "rotate", "air").status == 0
    assert [table_of(world, name).generation for name in ("air", "vane", "apart")] == [1, 1, 0]


def test_rotation_names_the_boards_and_grantees_that_it_leaves_behind(
    world, fill, person, monkeypatch
):
    fill(world, range(1), "")
    with world.session() as session:
        admin.enrol(session, "air", {"mast": Keyring(world.keys).owner_key})
    person(world, "wide", "--table", "air", "--device", "a")
    monkeypatch.setattr(sharing, "MAX_RENEWAL_BYTES", 16)
    said = world.bulla("keys", "rotate").err
    assert "1 board" in said and "mast" in said and '"wide" has too many keys' in said


def test_a_backup_restores_keys_and_pins(world, fill, person, tmp_path, monkeypatch):
    fill(world, range(3), "")
    file, spare = tmp_path / "backup", person(world, "spare")
    monkeypatch.setenv("BULLA_NEW_PASSPHRASE", "paper")
    assert world.bulla("keys", "backup", "--out", file, "--new-passphrase").status == 0
    assert "never overwritten" in world.bulla("keys", "backup", "--out", file).err
    assert Keyring(world.keys).fields["master"] not in file.read_text()
    monkeypatch.setenv("BULLA_PASSPHRASE", "stone")
    assert "does not open" in spare.bulla("keys", "restore", file).err
    monkeypatch.setenv("BULLA_PASSPHRASE", "paper")
    assert "never overwritten" in world.bulla("keys", "restore", file).err
    assert spare.bulla("keys", "restore", file).status == 0
    ours, theirs = (Keyring(each.keys).pins.seen() for each in (world, spare))
    assert (ours.manifests, ours.seals) == (theirs.manifests, theirs.seals)
    world.bulla("keys", "rotate")
    fill(world, range(3, 5))
    query = "SELECT sum(pm) FROM air"
    assert spare.bulla("sql", query, "--format", "csv").out == world.twin_csv(query)


def test_a_damaged_backup_is_refused(world, person, tmp_path):
    file, spare = tmp_path / "backup", person(world, "spare")
    assert "no passphrase" in world.bulla("keys", "backup", "--out", file).err
    assert file.stat().st_mode & 0o777 == 0o600
    fields = json.loads(file.read_text())
    fields["pins"]["manifests"] = []
    file.write_text(json.dumps(fields))
    assert "damaged" in spare.bulla("keys", "restore", file).err


def test_a_passphrase_is_set_needed_and_removed(world, monkeypatch):
    master, path = Keyring(world.keys).fields["master"], world.keys / "owner.json"
    monkeypatch.setenv("BULLA_NEW_PASSPHRASE", "cafe\u0301")
    assert world.bulla("keys", "passphrase").status == 0
    assert master not in path.read_text()
    assert "set BULLA_PASSPHRASE" in world.bulla("audit").err
    with pytest.raises(pgbulla.OperationalError, match="does not open"):
        world.connect(passphrase="cafe")
    world.connect(passphrase="caf\u00e9").close()

    locked = json.loads(path.read_text())["locked"]
    cost = {"iterations": locked["passes"], "memory_cost": locked["memory"] >> 10, "lanes": 1}
    key = Argon2id(salt=b64decode(locked["salt"]), length=32, **cost).derive("caf\u00e9".encode())
    assert json.loads(boxes.open_box(b64decode(locked["box"]), key))["master"] == master

    monkeypatch.setenv("BULLA_PASSPHRASE", "caf\u00e9")
    assert world.bulla("keys", "passphrase", "--remove").status == 0
    assert json.loads(path.read_text())["master"] == master
    path.write_text(json.dumps({"version": 1, "locked": locked | {"memory": 1 << 40}}))
    assert "damaged" in world.bulla("audit").err


def test_no_prefix_of_the_manifest_has_a_revocation_without_its_new_keys(world, fill, person):
    """Or a second host would see the grant gone, and still write under the grantee's keys."""
    fill(world, range(1), TERMS)
    person(world, "gone", "--table", "air")
    assert with_extension("can still match", "revoked") in world.bulla("revoke", "gone").err
    manifest, states = Manifest(Keyring(world.keys).owner_key), []
    for (entry,) in world.raw.execute("SELECT entry FROM bulla_data.manifest ORDER BY serial"):
        manifest = extend(manifest, [entry])
        if table := manifest.tables.get("air"):
            generations = {table.generation, *(term.generation for term in table.terms)}
            states.append((len(manifest.grants), generations))
    assert states[-2:] == [(1, {0}), (0, {1})]


@pytest.mark.parametrize(
    ("trigger", "generation"),
    [
        ("BEFORE INSERT ON bulla_data.manifest", 0),
        ("BEFORE UPDATE ON air FOR EACH ROW WHEN (NEW.device = 'b')", 1),
    ],
    ids=["rotating", "filling"],
)
@pytest.mark.extension
def test_a_revocation_that_is_killed_is_finished_later(world, fill, person, trigger, generation):
    fill(world, range(6), TERMS)
    gone, stays = (person(world, name, "--table", "air") for name in ("gone", "stays"))
    world.raw.execute(
        "CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql"
        " AS 'BEGIN PERFORM pg_advisory_xact_lock(7); RETURN NEW; END';"
        f" CREATE TRIGGER stall {trigger} EXECUTE FUNCTION stall(); SELECT pg_advisory_lock(7)"
    )
    waiting = "SELECT FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"
    with world.spawn("revoke", "gone") as process:
        while not world.raw.execute(waiting).rowcount:
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.02)
        process.kill()
    world.raw.execute("SELECT pg_advisory_unlock(7)")
    world.raw.execute("DROP FUNCTION stall CASCADE")

    table = table_of(world)
    lacking = f"SELECT DISTINCT device FROM air WHERE {table.terms[0].name} IS NULL"
    assert table.generation == generation
    assert world.raw.execute(lacking).fetchall() == [("b",)] * generation
    fill(world, range(6, 8))
    for reader in (world, stays):
        reader.same(BY_TERMS, verify="authentic")
        reader.same("SELECT count(*) FROM air WHERE pm > 30", verify="none")
    again = ["keys", "rotate", "--resume"] if generation else ["revoke", "gone"]
    assert world.bulla(*again).status == 0
    table = table_of(world)
    assert table.generation == 1
    for term in table.terms:
        assert not world.raw.execute(f"SELECT FROM air WHERE {term.name} IS NULL").rowcount
    assert stays.audit().findings == []
    fill(world, range(8, 9))
    with pytest.raises(pgbulla.NotGrantedError):
        gone.conn.execute("SELECT * FROM air")


def test_files_of_a_later_version_are_refused_by_name(world, person, tmp_path):
    ann, spare = person(world, "ann", "--audit-only"), person(world, "spare")
    world.bulla("keys", "backup", "--out", backup := tmp_path / "backup")
    for who, path, command in (
        (spare, backup, ["keys", "restore", backup]),
        (spare, tmp_path / "ann.grant", ["keys", "import", tmp_path / "ann.grant"]),
        (ann, ann.keys / "grantee.json", ["audit"]),
        (world, world.keys / "owner.json", ["audit"]),
    ):
        fields = json.loads(path.read_text())
        assert fields["version"] == 1
        path.write_text(json.dumps(fields | {"version": 2}))
        assert f"{path} is in format 2" in who.bulla(*command).err


def test_keys_sent_in_a_failed_rotation_are_never_used(world, fill, person, monkeypatch):
    """The server has seen the renewals of a transaction that it then aborts."""
    fill(world, range(1), "")
    gone, seen = person(world, "gone", "--table", "air"), []
    declare = admin.Amendment.declare

    def aborted(amendment, *changes):
        seen.append(declare(amendment, *changes).tables["air"])
        raise pgbulla.OperationalError("the connection was lost")

    with monkeypatch.context() as patch:
        patch.setattr(admin.Amendment, "declare", aborted)
        assert world.bulla("keys", "rotate").status == 1
    assert world.bulla("revoke", "gone").status == 0
    fill(world, range(1, 2))
    with gone.session() as session, session.snapshot() as snapshot:
        history = snapshot.history(snapshot.table("air"))
        leaf = history.leaves(ALL_TIME)[-1:]
        sent, keys = session.prover(history.table).epochs(leaf["id"]), session.keyring.range_keys
        assert leaf["generation"][0] in session.keyring.access(seen[0]).table_keys
        with pytest.raises(pgbulla.WrongKeyError):
            check_rows(
                history.table, lambda device: keys(seen[0], device), leaf, sent, [], ALL_TIME
            )


def test_a_passphrase_protects_the_file_that_a_link_leads_to(world, tmp_path, monkeypatch):
    master, link = Keyring(world.keys).fields["master"], world.keys / "owner.json"
    link.symlink_to(real := link.rename(tmp_path / "elsewhere.json"))
    monkeypatch.setenv("BULLA_NEW_PASSPHRASE", "paper")
    assert world.bulla("keys", "passphrase").status == 0
    assert master not in real.read_text()
    assert Keyring(world.keys, "paper").fields["master"] == master
