import json
import random
from functools import partial

import numpy as np
import pytest

import pgbulla
from pgbulla.core import ranges
from pgbulla.keyring.keyring import Keyring
from pgbulla.verify.contents import check_parts, check_rows
from pgbulla.verify.window import ALL_TIME
from support import with_extension
from support.tampering import both_kinds, tamper

PART = "--table", "air", "--device", "a", "--from", "2024-01-04", "--until", "2024-02-25"
INSIDE = "station = 'a' AND ts >= '2024-01-04' AND ts < '2024-02-25'"
BY_TERMS = "SELECT sum(pm) FROM air WHERE wd = 'N'"


@pytest.fixture(scope="module")
def owner(shared_world, fill):
    fill(
        shared_world,
        range(70),
        ", key = 'wd'" + with_extension(", equality = 'wd', summable = 'pm'"),
    )
    return shared_world


def test_a_cover_is_exact_and_holds_just_the_nodes_inside_it():
    rng = random.Random(7)
    for _ in range(200):
        first, last = sorted(rng.randrange(-5000, 5000) for _ in range(2))
        cover = list(ranges.cover(first, last))
        assert [r.first for r in cover] == [first, *(r.last + 1 for r in cover[:-1])]
        assert cover[-1].last == last
        a = np.array([rng.randrange(-5000, 5000) for _ in range(30)])
        b = a + [rng.randrange(1 << rng.randrange(11)) for _ in a]
        low, high = ranges.narrowest(a, b)
        pairs = zip(a, b, strict=True)
        held = [any(r.first <= x and y <= r.last for r in cover) for x, y in pairs]
        assert ((low >= first) & (high <= last)).tolist() == held


def test_a_whole_table_is_read_as_the_owner_reads_it_and_never_written(owner, person, tmp_path):
    ann = person(owner, "ann", "--table", "air")
    ann.same("SELECT station, avg(pm) FROM air GROUP BY 1 ORDER BY 1", plan="summaries")
    assert ann.same(BY_TERMS, verify="authentic").verdict.level == with_extension(
        "authentic", "complete"
    )
    report = ann.audit()
    assert (report.findings, report.unopened) == ([], 0)
    for statement in (
        "INSERT INTO air VALUES ('a', now(), 1, 'N')",
        "ALTER TABLE air SET (ordered = 'pm')",
        "DROP TABLE air",
    ):
        with pytest.raises(pgbulla.NotGrantedError):
            ann.conn.execute(statement)
    for command in (
        ["keys", "rotate"],
        ["revoke", "ann"],
        ["maintain"],
        ["heartbeat", "air"],
        ["grant", "eve", "--table", "air", "--out", tmp_path / "eve"],
    ):
        ran = ann.bulla(*command)
        assert (ran.status, "beyond the grant" in ran.err) == (1, True), command
    assert Keyring(owner.keys).fields["master"] not in (ann.keys / "grantee.json").read_text()


def test_part_of_a_table(owner, person):
    bob = person(owner, "bob", *PART)
    assert ("can match the equality" in bob.said) == (owner.edition == "extension")
    bob.same(f"SELECT count(*), sum(pm), max(pm) FROM air WHERE {INSIDE}", plan="summaries")
    bob.same(f"SELECT * FROM air WHERE {INSIDE} ORDER BY pm, ts")
    newest = f"SELECT * FROM air WHERE {INSIDE} AND wd = 'E' ORDER BY ts DESC LIMIT 1"
    bob.same(newest, plan="freshness proof")
    assert bob.same(f"{BY_TERMS} AND {INSIDE}", verify="authentic").verdict.level == "complete"
    for beyond in (
        "true",
        "station = 'a'",
        INSIDE.replace("'a'", "'b'"),
        INSIDE.replace("ts <", "ts <="),
        INSIDE.replace("01-04", "01-03 23:59:59.999999"),
    ):
        with pytest.raises(pgbulla.NotGrantedError, match="beyond the grant"):
            bob.conn.execute(f"SELECT count(*) FROM air WHERE {beyond}")
    assert bob.audit().findings == []


def test_the_keys_open_no_record_or_summary_outside_the_grant(owner, person):
    """Goes round the driver's refusals, and tries the grantee's keys on all that is stored."""
    with person(owner, "cat", *PART).session() as session, session.snapshot() as snapshot:
        table = snapshot.table("air")
        history, seen = snapshot.history(table), []
        history.walk().refine(history.peaks, lambda n: seen.append(n) or n["height"] > 0)
        [share] = session.keyring.grants[0].shares
        opened, prover = 0, session.prover(table)
        for node in (nodes[at : at + 1] for nodes in seen for at in range(len(nodes))):
            ids, keys = node["id"], partial(session.keyring.range_keys, table)
            attempts = [(check_parts, "summary", prover.parts(ids, "summary"))]
            if not node["height"][0]:
                attempts.append((check_rows, prover.epochs(ids), [], ALL_TIME))
            for check, *arguments in attempts:
                if history.opens(node)[0]:
                    check(table, keys, node, *arguments)
                    assert table.roster[node["device"][0]].name == "a"
                    assert share.times[0] <= node["min_time"] <= node["max_time"] <= share.times[1]
                    opened += check is check_rows
                else:
                    with pytest.raises(pgbulla.WrongKeyError):
                        check(table, keys, node, *arguments)
        assert opened == 52


def test_saved_proofs_pass_between_owner_and_grantee(owner, person, tmp_path):
    """The owner uses one node for the four days, and its key opens more than those."""
    days = "--from", "2024-01-01", "--until", "2024-01-05"
    part, whole = person(owner, "part", "--table", "air", *days), person(owner, "all", *PART[:2])
    file, where = tmp_path / "proof", "WHERE ts >= '2024-01-01' AND ts < '2024-01-05'"
    for query in (
        f"SELECT station, sum(pm) FROM air {where} GROUP BY 1 ORDER BY 1",
        f"SELECT pm FROM air {where} AND wd = 'E' ORDER BY ts DESC LIMIT 1",
    ):
        for maker, checkers in ((part, (part, owner)), (owner, (whole,))):
            assert maker.bulla("sql", query, "--proof", file).status == 0
            for checker in checkers:
                assert checker.bulla("verify", file, "--format", "csv").out == owner.twin_csv(query)
        ran = part.bulla("verify", file)
        assert (ran.status, ran.out, "beyond the grant" in ran.err) == (1, "", True)
    owner.bulla("sql", "SELECT count(*) FROM air", "--proof", file)
    assert "beyond the grant" in part.bulla("verify", file).err


def test_times_move_inwards_and_bad_requests_leave_nothing(owner, person, tmp_path):
    dan = person(owner, "dan", "--table", "air", "--from", "2024-01-04 10:00")
    assert "from 2024-01-05 00:00:00 UTC" in dan.said
    dan.same("SELECT sum(pm) FROM air WHERE ts >= '2024-01-05'")
    for bad in (
        ["--device", "z"],
        ["--from", "soon"],
        ["--from", "2024-01-04 10:00", "--until", "2024-01-05 10:00"],
        ["--to", "00" * 32],
    ):
        ran = owner.bulla("grant", "no", "--table", "air", *bad, "--out", tmp_path / "no")
        assert (ran.status, (tmp_path / "no").exists()) == (1, False), bad
    listed = owner.bulla("keys", "list").out
    assert '"dan": devices "a", "b"' in listed and '"no"' not in listed


def test_a_sealed_grant_opens_for_its_recipient_alone(owner, person, tmp_path):
    fay, eve, file = person(owner, "fay"), person(owner, "eve"), tmp_path / "sealed"
    key = fay.bulla("keys", "identity").out.strip()
    assert fay.bulla("audit")[::2] == (
        1,
        f"bulla: the keyring {fay.keys} has no grant yet: run bulla keys import\n",
    )
    assert owner.bulla("grant", "fay", "--table", "air", "--to", key, "--out", file).status == 0
    assert "sealed to another" in eve.bulla("keys", "import", file).err
    assert "owner's keyring" in owner.bulla("keys", "import", file).err
    assert "not by the owner" in fay.bulla("keys", "import", file, "--owner", "11" * 32).err
    assert fay.bulla("keys", "import", file).status == 0
    assert "280" in fay.bulla("sql", "SELECT count(pm) FROM air").out


def test_an_altered_grant_is_refused(owner, person, tmp_path):
    file, gus = tmp_path / "altered", person(owner, "gus")
    owner.bulla("grant", "gus", "--table", "air", "--out", file)
    fields = json.loads(file.read_text())
    body = fields["body"]
    altered = fields | {"body": body[:20] + "AB"[body[20] == "A"] + body[21:]}
    for text in (json.dumps(altered), "", "[]", "{}"):
        file.write_text(text)
        assert "damaged" in gus.bulla("keys", "import", file).err
    assert not (gus.keys / "grantee.json").exists()


def test_an_auditor_reads_nothing_and_finds_tampering(world, fill, person):
    fill(world, range(5), with_extension(", ordered = 'pm'"))
    auditor = person(world, "auditor", "--audit-only")
    ran = auditor.bulla("audit")
    assert (ran.status, "20 records by signature and hash alone" in ran.err) == (0, True)
    assert "beyond the grant" in auditor.bulla("sql", "SELECT count(*) FROM air").err
    world.raw.execute("SET session_replication_role = replica")
    tamper(world.raw, "UPDATE air SET payload = sha256(payload) WHERE device = 'b' AND seq = 4")
    ran = auditor.bulla("audit")
    assert (ran.status, "device 'b', epoch 2" in ran.err) == (3, True)


@both_kinds
def test_a_grant_carries_pins(world, fill, person):
    fill(world, range(2), "")
    hal = person(world, "hal", "--table", "air")
    assert len(Keyring(hal.keys).pins.seen().seals.popitem()[1]) == 2
    world.raw.execute("SET session_replication_role = replica")
    world.raw.execute(
        "DELETE FROM bulla_data.manifest WHERE position('\"grant\"'::bytea IN entry) > 0"
    )
    with pytest.raises(pgbulla.RolledBackError):
        hal.conn.execute("SELECT count(*) FROM air")


@pytest.mark.extension
def test_a_grantee_draws_the_owners_sample(world, fill, person):
    fill(world, range(60), ", signing = 'gsc'")
    ida = person(world, "ida", *PART)
    query = "SELECT ts, pm FROM air TABLESAMPLE BERNOULLI (50) REPEATABLE (1) WHERE {} ORDER BY ts"
    ours, theirs = (each.conn.execute(query.format(INSIDE)).fetchall() for each in (world, ida))
    assert ours == theirs and 0 < len(ours) < 104
    with pytest.raises(pgbulla.NotGrantedError):
        ida.conn.execute(query.format("true"))
    assert ida.audit().findings == []
