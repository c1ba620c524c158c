"""Who may open a correction: by device, time and generation."""

import json
from base64 import b64encode

import pytest

from pgbulla import errors
from pgbulla.core.patches import patch_keys

INSIDE = "station = 'a' AND ts >= '2024-01-03Z' AND ts < '2024-01-07Z'"
PART = "--table", "air", "--device", "a", "--from", "2024-01-03", "--until", "2024-01-07"


def agrees(world):
    world.same(f"SELECT * FROM air WHERE {INSIDE} ORDER BY 2, 3")
    return world.same(f"SELECT count(*), sum(pm), max(ts) FROM air WHERE {INSIDE}")


def test_a_grantee_opens_only_the_part_of_a_correction_in_its_grant(world, fill, person):
    fill(world, range(10), ", corrections = 'on'")
    ann, auditor = person(world, "ann", *PART), person(world, "eve", "--audit-only")
    world.conn.execute("SET bulla.reason = 'a day late'")
    # Records enter the grant, leave it, and move inside it.
    world.both("UPDATE air SET ts = ts + interval '1 day', pm = pm + 1")
    world.conn.execute("SET bulla.reason = 'not for Ann'")
    world.both("DELETE FROM air WHERE station = 'b' AND pm < 10")
    assert str(agrees(ann).verdict).endswith("after correction 1 (40 records updated: a day late)")
    assert "not for Ann" not in ann.bulla("corrections").out
    with ann.connect(own_part=True) as conn:
        for query in ("SELECT count(*), sum(pm), max(ts) FROM air", "SELECT ts, pm FROM air"):
            theirs = world.twin.execute(f"{query} WHERE {INSIDE}")
            assert sorted(conn.execute(query)) == sorted(theirs)
    with ann.session() as session, session.snapshot() as snapshot:
        table = snapshot.table("air")
        first, opened = table.corrections[0], set()
        for id, period in session.ledgers.of(table).index(first)[["id", "period"]].tolist():
            if patch_keys(session.keyring.range_keys(table, id >> 38), 0, first.salt, id, period):
                opened.add((id >> 38, period - 19_723))
    assert opened == {(0, day) for day in range(2, 6)}
    assert (auditor.audit().findings, auditor.audit().corrections) == ([], 2)
    with pytest.raises(errors.NotGrantedError):
        ann.conn.execute(f"SET bulla.reason = 'mine'; DELETE FROM air WHERE {INSIDE}")


def test_a_former_grantee_is_refused_and_never_shown_the_old_record(world, fill, person):
    fill(world, range(10), ", corrections = 'on'")
    ann, bob = person(world, "ann", *PART), person(world, "bob", *PART)
    world.conn.execute("SET bulla.reason = 'a test'")
    world.both("UPDATE air SET pm = 0 WHERE ts = '2024-01-03Z'")
    assert world.bulla("revoke", "bob").status == 0
    agrees(bob)
    world.both("DELETE FROM air WHERE ts = '2024-01-05Z'")
    for reader in (world, ann, person(world, "cat", *PART)):
        agrees(reader)
    for outputs in ("*", "count(*)"):
        with pytest.raises(errors.NotGrantedError, match="correction 2"):
            bob.conn.execute(f"SELECT {outputs} FROM air WHERE {INSIDE}")
    bob.same(f"SELECT * FROM air WHERE {INSIDE} AND ts < '2024-01-05Z' ORDER BY 2")


def test_an_outsider_gets_the_keys_of_the_patches_that_an_answer_rests_on(world, fill, tmp_path):
    fill(world, range(10), ", corrections = 'on'")
    world.conn.execute("SET bulla.reason = 'drift'")
    world.both("UPDATE air SET pm = pm + 100 WHERE ts = '2024-01-04Z'")
    query, proof = f"SELECT max(pm) FROM air WHERE {INSIDE}", tmp_path / "proof"
    assert world.bulla("sql", query, "--proof", proof, "--disclose").status == 0
    owner = world.conn.executor.session.keyring.owner_key.hex()
    ran = world.bulla("verify", proof, "--owner", owner, "--format", "csv")
    assert ran.out == world.twin_csv(query)
    assert "updated: drift)" in ran.err and "1 correction, and what they do to 1 record" in ran.err
    saved = json.loads(proof.read_text())
    [place] = saved["items"]["1/patch_key"]
    for keys in ({}, {place: b64encode(bytes(64)).decode()}):
        proof.write_text(json.dumps(saved | {"items": saved["items"] | {"1/patch_key": keys}}))
        ran = world.bulla("verify", proof, "--owner", owner)
        assert ran.status and not ran.out
