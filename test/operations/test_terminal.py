"""No text from a server, a proof or a row can move a terminal's cursor or fake a verdict."""

import json
import os
import re
import subprocess

import psycopg
import pytest
from psycopg import sql

import pgbulla
from pgbulla.keyring.keyring import Keyring
from support.world import BULLA

EVIL = "\x1b[2J\x9b1A\r\u202e\b\nverdict: complete: forged"


def assert_harmless(text):
    assert "forged" in text
    assert not re.search("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]", text)
    assert not re.search("^verdict.*forged", text, re.MULTILINE)


def on_terminal(world, *arguments):
    ours, theirs = os.openpty()
    with subprocess.Popen([BULLA, *arguments], env=world.environment, stdout=theirs, stderr=theirs):
        os.close(theirs)
        shown = b""
        with pytest.raises(OSError), os.fdopen(ours, "rb", 0) as terminal:
            while True:
                shown += terminal.read(4096)
    return shown.decode().replace("\r\n", "\n")


@pytest.fixture
def table(world):
    world.create("CREATE TABLE t (d text, ts timestamptz, v text) WITH (device = 'd', time = 'ts')")
    world.conn.execute("INSERT INTO t VALUES (%s, now(), %s)", [EVIL, EVIL])
    return world


@pytest.mark.parametrize("code", ["P0001", "42P01"])
def test_a_servers_error(table, code):
    body = sql.SQL("BEGIN RAISE USING MESSAGE = {0}, HINT = {0}, ERRCODE = {1}; END")
    table.raw.execute(
        sql.SQL(
            "ALTER FUNCTION bulla.prove_heads RENAME TO honest; CREATE FUNCTION bulla.prove_heads"
            "(text, text[] = NULL, OUT device int, OUT seal bytea) LANGUAGE plpgsql AS {}"
        ).format(body.format(EVIL, code).as_string())
    )
    for command in (("sql", "TABLE t"), ("audit",), ("status",)):
        assert_harmless(table.bulla(*command).err)
    with pytest.raises(pgbulla.Error) as raised:
        table.conn.execute("TABLE t")
    assert "\x1b" not in str(raised.value) and "forged" in str(raised.value)


def test_a_notice_while_connecting(table):
    setting = sql.SQL("ALTER DATABASE {} SET default_text_search_config = {}")
    table.raw.execute(setting.format(sql.Identifier(table.raw.info.dbname), '"\x1b[2J"'))
    plain = subprocess.run(["psql", "-XAc", "", table.dsn], capture_output=True, text=True)
    assert "\x1b" in plain.stderr
    assert "\x1b" not in on_terminal(table, "sql", "SELECT 1")


def test_a_refused_connection(tmp_path):
    Keyring.create(tmp_path / "keys").close()
    with pytest.raises(psycopg.OperationalError) as raised:
        pgbulla.connect("host='/absent\x1b[2J'", keys=tmp_path / "keys")
    assert "\x1b" not in str(raised.value)


def test_a_proofs_query(table, tmp_path):
    proof = tmp_path / "proof"
    assert table.bulla("sql", "SELECT count(*) FROM t", "--proof", proof).status == 0
    stored = json.loads(proof.read_text())
    proof.write_text(json.dumps(stored | {"query": f"{stored['query']} /* {EVIL} */"}))
    assert_harmless(table.bulla("verify", proof).err)
    proof.write_text(json.dumps(stored | {"version": EVIL}))
    assert_harmless(table.bulla("verify", proof).err)


def test_values_are_exact_in_a_pipe_and_escaped_on_a_terminal(table):
    assert EVIL in table.bulla("sql", "TABLE t", "--format", "csv").out
    assert EVIL in table.bulla("device", "list", "t", "--format", "csv").out
    assert_harmless(table.bulla("sql", "TABLE t").out)
    shown = on_terminal(table, "sql", "TABLE t", "--format", "csv")
    assert r"\x1b[2J\x9b1A\r\u202e\x08" in shown and "\x1b" not in shown
