"""Who can open views and reference tables, and what a lying server can do to them."""

import json

import psycopg
import pytest

from pgbulla import AlteredError, MissingError, NotGrantedError, RolledBackError
from pgbulla.keyring.keyring import Keyring
from pgbulla.keyring.objects import Envelope
from pgbulla.read.objects import Objects

RELATIONS = """
    CREATE TABLE owners (id int PRIMARY KEY);
    CREATE TABLE sites (station text PRIMARY KEY, city text, owner int REFERENCES owners);
    INSERT INTO sites VALUES ('a', 'Aberdeen'), ('b', 'Bergen');
    INSERT INTO sites SELECT 's' || i, md5(i::text) FROM generate_series(1, 400) i;
    CREATE VIEW of_a AS SELECT max(pm) FROM air WHERE station = 'a';
    CREATE VIEW joined AS SELECT city, count(*) FROM air JOIN sites USING (station) GROUP BY 1;
    CREATE VIEW outer_one AS SELECT * FROM joined ORDER BY 1
"""
STORED = "bulla_data.objects", "bulla_data.manifest"


@pytest.fixture
def related(world, fill):
    fill(world, range(2), "")
    world.both(RELATIONS)
    return world


def visible(reader):
    return sorted(reader.conn.catalog().definitions)


def test_a_view_is_for_those_who_may_read_all_its_tables(related, person, tmp_path):
    ann = person(related, "ann", "--table", "air", "--device", "a")
    bob = person(related, "bob", "--table", "air", "--table", "sites")
    auditor = person(related, "auditor", "--audit-only")
    related.both("CREATE VIEW later AS SELECT * FROM of_a; CREATE VIEW one AS SELECT 1")
    assert visible(ann) == ["later", "of_a", "one"] and visible(auditor) == []
    ann.same("TABLE later")
    bob.same("TABLE outer_one")
    for name in ("outer_one", "sites"):
        with pytest.raises(NotGrantedError, match=name):
            ann.conn.execute(f"TABLE {name}")
    for statement in ("DELETE FROM sites", "CREATE VIEW mine AS SELECT 1", "DROP VIEW one"):
        with pytest.raises(NotGrantedError):
            bob.conn.execute(statement)
    assert "2 reference tables, 5 views" in auditor.bulla("audit").out

    # The server cannot tell who opens a view, and a reader of one table lacks a piece of its key.
    hash = related.conn.executor.session.manifest.views["later"].hash
    query = "SELECT body FROM bulla_data.objects WHERE hash = %s"
    [(body,)] = related.raw.execute(query, [hash])
    assert [len(box) for box in Envelope.parse(body).pieces.values()] == [80] * 2
    halves = [each for each in Keyring(ann.keys).grants[0].views.values() if len(each) == 64]
    assert len(halves) == 2 and all(bytes(32) in (each[:32], each[32:]) for each in halves)

    # Two grants add up, and a view follows the tables of the view below it.
    carl = person(related, "carl", "--table", "sites")
    assert visible(carl) == ["one", "sites"]
    (tmp_path / "carl.grant").unlink()
    assert "joined" in visible(person(related, "carl", "--table", "air"))
    related.both(
        "CREATE OR REPLACE VIEW joined AS SELECT wd AS city, count(*) FROM air"
        " WHERE station = 'a' GROUP BY 1"
    )
    ann.same("TABLE outer_one")


def test_rotation_and_revocation(related, person):
    ann = person(related, "ann", "--table", "air", "--table", "sites")
    bob = person(related, "bob", "--table", "air", "--table", "sites")
    assert '"sites" is at key generation 1' in related.bulla("keys", "rotate").err
    related.both("UPDATE sites SET city = 'Ayr' WHERE station = 'a'")
    ann.same("TABLE outer_one")
    assert related.bulla("revoke", "ann").status == 0
    related.both(
        "UPDATE sites SET city = 'Bath' WHERE station = 'b'; CREATE VIEW new AS TABLE of_a"
    )
    for query in ("TABLE sites", "TABLE new"):
        with pytest.raises(NotGrantedError, match="revoked"):
            ann.conn.execute(query)
    for reader in (bob, person(related, "carl", "--table", "air", "--table", "sites")):
        reader.same("SELECT * FROM outer_one, new")
    # A new grantee is not handed the parts that have earlier rows.
    assert len(related.conn.executor.refresh().reference("sites").parts) == 1


def test_every_object_is_checked(related):
    related.both("DELETE FROM sites WHERE station = 's1'")
    everything = "SELECT * FROM outer_one, of_a, (SELECT count(*) FROM owners) o"
    objects = related.raw.execute("SELECT * FROM bulla_data.objects").fetchall()
    assert len(objects) >= 8
    assert not any(b"Aberdeen" in body or b"city" in body for _, body in objects)
    change = "UPDATE bulla_data.objects SET hash = %s, body = %s WHERE hash = %s"
    with related.connect() as conn:
        for (hash, body), (_, other) in zip(objects, objects[1:] + objects, strict=False):
            flipped = body[:-1] + bytes([body[-1] ^ 1])
            for lie, error in [
                ((hash, flipped), AlteredError),
                ((hash, other), AlteredError),
                ((b"", body), MissingError),
            ]:
                related.raw.execute(change, [*lie, hash])
                conn.executor.relations.objects = Objects()
                with pytest.raises(error):
                    conn.execute(everything)
                assert conn.execute("SELECT count(*) FROM air").fetchone() == (8,)
                assert [type(each) for each in related.audit().findings] == [error]
                related.raw.execute(change, [hash, body, lie[0]])
        assert conn.execute(everything).fetchall() == related.twin.execute(everything).fetchall()


def test_what_is_lost_is_not_replaced_by_the_servers_table_and_can_be_dropped(related):
    related.raw.execute(
        "DELETE FROM bulla_data.objects; CREATE TABLE sites AS SELECT 1; CREATE TABLE of_a ()"
    )
    with related.connect(autocommit=True) as conn:
        for statement in ("TABLE sites", "TABLE of_a", "DELETE FROM sites"):
            with pytest.raises(MissingError):
                conn.execute(statement)
        with pytest.raises(MissingError):
            conn.catalog()
        conn.execute("DROP VIEW of_a, joined, outer_one; DROP TABLE sites, owners")
        assert not conn.catalog().definitions and not related.audit().findings


@pytest.mark.parametrize(
    "change", ["DELETE FROM sites", "CREATE OR REPLACE VIEW of_a AS SELECT 0 AS max"]
)
def test_a_rollback_is_caught(related, person, tmp_path, change):
    for at, name in enumerate(STORED):
        related.raw.execute(f"CREATE TABLE old_{at} AS TABLE {name}")
    related.both(change)
    assert related.bulla("keys", "backup", "--out", tmp_path / "backup").status == 0
    restored = person(related, "restored")
    assert restored.bulla("keys", "restore", tmp_path / "backup").status == 0
    errors = [MissingError, RolledBackError]
    for at, (name, error) in enumerate(zip(STORED, errors, strict=True)):
        related.raw.execute(f"DELETE FROM {name}; INSERT INTO {name} TABLE old_{at}")
        with restored.connect() as conn, pytest.raises(error):
            conn.execute("SELECT * FROM sites, of_a")


def test_a_saved_proof_has_the_rows(related, person, tmp_path):
    bob, proof = person(related, "bob", "--table", "air", "--table", "sites"), tmp_path / "proof"
    saved = bob.bulla("sql", "--proof", proof, "TABLE outer_one")
    assert "Aberdeen" in saved.out and "Aberdeen" not in proof.read_text()
    related.both("DELETE FROM sites")
    checked = related.bulla("verify", proof)
    assert (checked.status, checked.out) == (0, saved.out)
    assert "before sites was last changed" in checked.err


def test_a_readers_role_can_fetch_them(related):
    related.raw.execute("CREATE ROLE objects_reader LOGIN")
    try:
        related.raw.execute("SELECT bulla.grant_reader('air', 'objects_reader')")
        with related.connect(user="objects_reader", autocommit=True) as conn:
            assert len(conn.execute("TABLE outer_one").fetchall()) == 2
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                conn.execute("DELETE FROM sites")
            assert conn.execute("SELECT count(*) FROM sites").fetchone() == (402,)
    finally:
        related.raw.execute("DROP OWNED BY objects_reader; DROP ROLE objects_reader")


def test_an_outsider_gets_only_the_objects_that_the_query_uses(related, person, tmp_path):
    proof, outsider = tmp_path / "proof", person(related, "outsider")
    saved = related.bulla("sql", "--proof", proof, "--disclose", "TABLE joined")
    checked = outsider.bulla("verify", proof, "--owner", Keyring(related.keys).owner_key.hex())
    assert (checked.status, checked.out) == (0, saved.out)
    for said in (saved.err, checked.err):
        assert "of joined: its definition" in said and "of sites: its definition and all" in said
        assert "of_a" not in said and "owners" not in said
    parts = related.conn.executor.refresh().reference("sites").parts
    assert len(json.loads(proof.read_text())["items"]["object_key"]) == 2 + len(parts)
