"""A proof file is a stranger's: what its verdict names, and what the keyring holds it against."""

import base64
import json
import os
import shutil
from contextlib import closing
from datetime import datetime, timedelta

import pytest

from pgbulla.core.crypto import SigningKey
from pgbulla.owner import admin, exclude, routing
from support import stolen
from support.servers import temporary_database
from support.tampering import both_kinds
from support.world import World

TOTAL = "SELECT sum(v) FROM t"


def save(world, path, query=TOTAL, *options):
    ran = world.bulla("sql", query, "--proof", path, "--format", "csv", *options)
    assert ran.status == 0, ran.err
    return ran


def verify(world, path, *options):
    return world.bulla("verify", path, "--format", "csv", *options)


def edit(path, **members):
    path.write_text(json.dumps(json.loads(path.read_text()) | members))


def verdict(ran):
    return next(line for line in ran.err.splitlines() if line.startswith("verdict: "))


@both_kinds
def test_an_earlier_seal_changes_the_verdict(world, tmp_path):
    stolen.fill(world, 3)
    saved = save(world, proof := tmp_path / "proof", "SELECT v FROM t")
    whole = verify(world, proof)
    assert whole.out == saved.out and verdict(whole) == verdict(saved)
    assert "t, device 'a': 3 epochs, 3 records" in whole.err
    items = json.loads(proof.read_text())["items"]
    edit(proof, items=items | {"1/head": {"0": items["1/seal"][str(1 << 6)]}})
    cut = verify(world, proof, "--verdict-json", tmp_path / "json")
    assert cut.out == "v\n1\n1\n" and verdict(cut) != verdict(whole)
    assert "2 epochs, 2 records" in cut.err and "this keyring has seen 3 epochs" in cut.err
    [device] = json.loads((tmp_path / "json").read_text())["proof"]["devices"]
    assert (device["epochs"], device["keyring_epochs"]) == (2, 3)


def test_the_database_is_named(world, server, tmp_path):
    stolen.fill(world, 1)
    with temporary_database(server) as dsn, closing(World(dsn, world.keys)) as other:
        stolen.fill(other, 2)
        save(other, proof := tmp_path / "proof")
        with other.session() as session, session.snapshot() as snapshot:
            database, address = snapshot.manifest.database, session.server.address
    ran = verify(world, proof)
    assert database in verdict(ran) and address in ran.err
    assert verify(world, proof, "--database", database).status == 0
    assert verify(world, proof, "--database", "0" * 32)[:2] == (3, "")
    assert verify(world, proof, "--online")[:2] == (3, "")


def replace(session):
    admin.set_signer(session, "t", "a", SigningKey(os.urandom(32)).public)


def replace_and_drop(session):
    replace(session)
    admin.drop_tables(session, ["t"])


def replace_and_exclude(session):
    replace(session)
    exclude.give_up(session, "t", "a", range(1, 2), "flood")


def clear_path(session):
    routing.set_path(session, "t", ["a"], None)


def forge(world, server, directory, lengths):
    """Proofs of invented rows, by a thief with the device's key and the manifest as it is now."""
    keys = shutil.copytree(world.keys, directory / "thief")
    with temporary_database(server) as dsn:
        stolen.copy(world.dsn, dsn, directory)
        with closing(World(dsn, keys, init=False)) as thief:
            for epochs in lengths:
                stolen.add(thief, epochs - 1, epochs, 1000)
                save(thief, directory / f"forged-{epochs}")


@pytest.mark.parametrize(
    "later",
    [
        replace,
        replace_and_drop,
        replace_and_exclude,
        lambda session: admin.set_signer(session, "t", "a", None),
        clear_path,
    ],
)
def test_an_older_manifest_does_not_bring_a_key_back(world, server, tmp_path, later):
    stolen.fill(world, 1)
    forge(world, server, tmp_path, [2, 3, 4])
    stolen.add(world, 1, 2)
    save(world, ours := tmp_path / "ours")
    stolen.add(world, 2, 3)
    with world.session() as session:
        later(session)
    for epochs in (2, 3, 4):
        ran = verify(world, tmp_path / f"forged-{epochs}")
        if later is clear_path and epochs == 2:
            assert "warning: not compared with what a later path pinned" in ran.err
        else:
            assert ran[:2] == (3, "") and "device 'a'" in ran.err
    assert verify(world, tmp_path / "forged-2", "--online")[:2] == (3, "")
    assert verify(world, ours)[:2] == (0, "sum\n2\n")


@both_kinds
def test_the_server_can_vouch_for_anothers_proof(world, tmp_path):
    stolen.fill(world, 2)
    other = shutil.copytree(world.keys, tmp_path / "other")
    save(world, proof := tmp_path / "proof", TOTAL, "--keys", other)
    stolen.add(world, 2, 3)
    with world.session() as session:
        replace(session)
        exclude.give_up(session, "t", "a", range(1, 2), "flood")
    ran = verify(world, proof)
    assert ran.status == 3 and "--online" in ran.err
    assert verify(world, proof, "--online")[:2] == (0, "sum\n2\n")
    ran = verify(world, proof, "--dsn", f"host={tmp_path}")
    assert ran.status == 0 and "flood" in ran.err


@both_kinds
def test_a_fork_from_the_keyrings_pins(world, server, tmp_path):
    stolen.fill(world, 1)
    forge(world, server, tmp_path, [2])
    stolen.add(world, 1, 2)
    assert "forked" in verify(world, tmp_path / "forged-2").err
    keys = shutil.copytree(world.keys, tmp_path / "keys-2")
    with temporary_database(server) as dsn:
        stolen.copy(world.dsn, dsn, tmp_path)
        with closing(World(dsn, keys, init=False)) as branch:
            branch.conn.execute("INSERT INTO t VALUES ('x', now(), 1)")
            save(branch, proof := tmp_path / "branch")
    for name in "yz":
        world.conn.execute("INSERT INTO t VALUES (%s, now(), 1)", [name])
        assert verify(world, proof)[:2] == (3, "")


@both_kinds
def test_leaving_out_the_leaf_does_not_date_a_pinned_seal(world, tmp_path):
    stolen.fill(world, 2)
    key = stolen.signing_key(world)
    save(world, proof := tmp_path / "proof")
    with world.session() as session:
        replace(session)
    items = json.loads(proof.read_text())["items"]
    seal = stolen.resigned(base64.b64decode(items["1/head"]["0"]), key, 40, bytes(8))
    items["1/head"]["0"] = base64.b64encode(seal).decode()
    edit(proof, items=items)
    assert verify(world, proof).status == 3
    del items["1/node"][str(1 << 6)]
    edit(proof, items=items)
    ran = verify(world, proof)
    assert ran.out == "sum\n2\n" and "1970" not in ran.err


@pytest.fixture(scope="module")
def proof(shared_world, tmp_path_factory):
    stolen.fill(shared_world, 3)
    save(shared_world, path := tmp_path_factory.mktemp("proofs") / "proof", "TABLE t")
    return path


@pytest.fixture
def asked(shared_world, proof, tmp_path):
    def asked(query, *options, **members):
        path = shutil.copy(proof, tmp_path / "asked")
        edit(path, query=query, **members)
        return verify(shared_world, path, *options)

    return asked


def test_every_clock_is_stopped(asked):
    moment, day = "2024-01-03 07:30:00.25+08", "2024-01-03"
    expected = {
        "now()": moment,
        'pg_catalog."now"()': moment,
        "clock_timestamp()": moment,
        "statement_timestamp()": moment,
        "current_timestamp(0)": "2024-01-03 07:30:00+08",
        "localtime": "07:30:00.25",
        "timeofday()": "Wed Jan 03 07:30:00.250000 2024 CST",
        "' NOW '::timestamptz": moment,
        "'now'::text::timestamptz": moment,
        "time 'now'": "07:30:00.25",
        "date $$today$$": day,
        "'tomorrow 10:00'::timestamp": "2024-01-04 10:00:00",
        "upper('[yesterday,today)'::daterange)": day,
        "age(timestamp '2023-01-01')": "1 year 2 days",
        "age(date '2023-01-03', date '2023-01-01')": "2 days",
        "'today'": "today",
        "(SELECT count(*) FROM t WHERE ts < 'today' AND d <> 'now')": "2",
        "(SELECT now FROM now())": moment,
        "1 AS current_date": "1",
    }
    ran = asked(
        f"SELECT {', '.join(expected)}", now="2024-01-02T23:30:00.25Z", time_zone="Asia/Shanghai"
    )
    assert ran.status == 0, ran.err
    assert ran.out.splitlines()[1].split(",") == list(expected.values())
    assert "warning" not in ran.err and "warning: random()" in asked("SELECT random()").err


def test_saving_stops_the_same_clocks(shared_world, proof, tmp_path):
    query = "SELECT now(), clock_timestamp(), current_date, 'now'::timetz, count(*) FROM t"
    saved = save(shared_world, path := tmp_path / "proof", query)
    assert saved.out.startswith("now,clock_timestamp,current_date,timetz,count\n")
    assert verify(shared_world, path).out == saved.out
    at = datetime.fromisoformat(saved.out.splitlines()[1].split(",")[0])
    assert abs(datetime.now(at.tzinfo) - at) < timedelta(hours=1)


@pytest.mark.parametrize(
    ("query", "options"),
    [
        ("SELECT pg_sleep(1000)", ["--time-limit", 1]),
        ("SELECT repeat('x', 900000000)", ["--memory-limit", 100]),
        ("SELECT length(repeat('x', 900000000 + v)) FROM t", ["--memory-limit", 100]),
        ("SELECT repeat('x', 100000 + i % 2), generate_series(1, 9999999) FROM t, abs(v) i", []),
        (
            "SELECT count(*) FROM (SELECT repeat('x', 1500), generate_series(1, 1e9::int)"
            " ORDER BY 2 DESC) s WHERE length(repeat) > generate_series",
            ["--memory-limit", 200],
        ),
    ],
)
def test_a_strangers_query_is_bounded(asked, query, options):
    ran = asked(query, *options or ["--memory-limit", 50])
    assert ran[:2] == (1, "") and "--memory-limit" in ran.err, ran.err


@pytest.mark.parametrize(
    "query",
    [
        "SELECT lo_from_bytea(0, 'x')",
        "SELECT pg_logical_emit_message(false, 'x', 'x')",
        "SELECT 1 INTO made",
        f"SELECT 1 /* {'x' * (1 << 20)} */",
    ],
    ids=range(4),
)
def test_a_strangers_query_writes_nothing_and_is_short(asked, query):
    assert asked(query)[:2] == (1, "")


@pytest.mark.parametrize("query", ["SELECT (", "TABLE other", "SELECT 1 / 0"])
def test_a_strangers_mistake_is_an_error_like_any_other(asked, query):
    ran = asked(query)
    assert ran[:2] == (1, "") and "--time-limit" not in ran.err


def test_stopping_the_clocks_takes_no_time_beyond_the_limit(asked):
    """This would take hours if each call were searched to its end."""
    assert asked("SELECT " + "age(" * 40_000)[:2] == (1, "")


@pytest.mark.parametrize(
    "query",
    [
        "SELECT 1 %(length(')s')); COMMIT; CREATE TABLE big (); SET statement_timeout = 0; TABLE t",
        "SELECT E''\n'\\''; COMMIT; CREATE TABLE big (); TABLE t",
        "SELECT sum(v) FROM t\0 WHERE false",
    ],
    ids=range(3),
)
def test_postgresql_must_take_it_for_one_statement_too(asked, query):
    assert asked(query, "--format", "table")[:2] == (1, "")
