"""What a client may not do, and who may log in."""

import subprocess

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from support.broker import free_port
from support.serving import serving, verdict

WRITES = [
    "INSERT INTO m VALUES (1, now())",
    "UPDATE m SET v = 0",
    "DELETE FROM m",
    "WITH gone AS (DELETE FROM m RETURNING *) TABLE gone",
    "SELECT * FROM m FOR UPDATE",
]
NOT_ALLOWED = [
    *("TRUNCATE m", "DROP TABLE m", "ALTER TABLE m ADD x int", "ALTER TABLE m RENAME TO n"),
    *("COPY m FROM STDIN", "CREATE INDEX ON m (v)", "BEGIN; LOCK m", "COMMENT ON TABLE m IS ''"),
    *("CREATE TABLE mine ()", "CREATE TABLE bulla.mine ()", "SELECT 1 INTO mine"),
    *("CREATE VIEW mine AS TABLE m", "CREATE SCHEMA analyst", "DROP SCHEMA public CASCADE"),
    "CREATE TEMPORARY TABLE child () INHERITS (m)",
    "CREATE FOREIGN TABLE pg_temp.f () SERVER driver",
    "CREATE FUNCTION pg_temp.f() RETURNS int RETURN 1",
    *("DO 'BEGIN END'", "LOAD 'bulla_wrapper'", "DROP FUNCTION bulla.verdict"),
    *("CALL pg_bulla.set_aside('m')", "SELECT pg_bulla.sweep()", "DELETE FROM pg_foreign_table"),
    *("SET ROLE keeper", "SET SESSION AUTHORIZATION postgres", "TABLE pg_authid"),
    *("ALTER ROLE analyst PASSWORD 'mine'", "ALTER ROLE analyst SET bulla.verify = none"),
    *("ALTER SYSTEM SET ssl = off", "SET session_preload_libraries = 'x'", "SHOW data_directory"),
    *("SELECT pg_read_file('pg_hba.conf')", "SELECT pg_ls_dir('..')", "SELECT lo_create(0)"),
    *("SELECT lo_import('pg_hba.conf')", "COPY m TO '{file}'", "COPY m TO PROGRAM 'true'"),
    "CREATE TEMPORARY TABLE lines (line text); COPY lines FROM 'pg_hba.conf'",
    "SELECT query_to_xml('TABLE m', true, true, '')",
    "SELECT pg_terminate_backend(pg_backend_pid())",
]


def test_refusals(served, client, tmp_path):
    states = {}
    for statement in WRITES + NOT_ALLOWED:
        with pytest.raises(psycopg.Error) as failure:
            client.execute(statement.format(file=tmp_path / "copy"))
        states[statement] = failure.value.sqlstate
        client.rollback()
    assert states == dict.fromkeys(WRITES, "25006") | dict.fromkeys(NOT_ALLOWED, "42501")
    served.same(client, "SELECT count(*), sum(v) FROM m")


def test_a_temporary_table_does_not_pass_for_a_checked_one(served, client):
    client.execute("CREATE TEMPORARY TABLE m AS SELECT 1 AS v")
    assert served.same(client, "SELECT sum(v) FROM m").startswith("complete")
    client.execute("SET search_path = pg_temp, public")
    assert client.execute("SELECT sum(v) FROM m").fetchall() == [(1,)]
    assert verdict(client) is None
    client.execute("CREATE TEMPORARY TABLE posing (LIKE public.m) USING bulla")
    with pytest.raises(psycopg.Error):
        client.execute("TABLE posing")


def test_only_the_analyst_logs_in(served):
    assert served.directory.stat().st_mode & 0o077 == 0
    for user in ("postgres", "keeper"):
        with pytest.raises(psycopg.OperationalError, match=r"pg_hba|password"):
            served.connect(user=user)


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        (["--listen", "0.0.0.0:5433"], "needs --tls-cert"),
        (["--listen", "[::]:5433"], "needs --tls-cert"),
        (["--listen", "5433"], "not an IP address and a port"),
        (["--listen", "127.0.0.1:65536"], "not an IP address and a port"),
        (["--listen", "127.0.0.1:5433", "--tls-key", "key"], "go together"),
        (["--password-file", "file"], "need --listen"),
        (["--cache", "-1"], "number of megabytes"),
    ],
)
def test_wrong_usage(served, tmp_path, arguments, problem):
    """With no keyring, so that it could not start even if it took them."""
    ran = served.world.bulla("serve", "--keys", tmp_path, *arguments)
    assert ran.status == 2 and problem in ran.err


def test_a_table_means_the_own_part_until_a_client_says_otherwise(served, tmp_path):
    world, ann, grant = served.world, tmp_path / "ann", tmp_path / "grant"
    assert world.bulla("grant", "bo", "--table", "m", "--device", "2", "--out", grant).status == 0
    assert world.bulla("keys", "import", grant, "--keys", ann).status == 0
    expected = world.twin.execute("SELECT sum(v) FROM m WHERE d = 2").fetchall()
    with (
        serving(world, "--keys", ann, "--own-part") as granted,
        psycopg.connect(granted.dsn, autocommit=True) as client,
    ):
        assert client.execute("SELECT sum(v) FROM m").fetchall() == expected
        assert "only the part" in client.execute("SELECT bulla.verdict()").fetchone()[0]
        client.execute("SET bulla.own_part = off")
        with pytest.raises(psycopg.errors.InsufficientPrivilege, match="grant"):
            client.execute("SELECT sum(v) FROM m")


def test_a_grant_over_tls(served, tmp_path):
    world, ann, port = served.world, tmp_path / "ann", free_port()
    grant, key, certificate, password = (tmp_path / name for name in ("g", "k", "c", "p"))
    assert world.bulla("grant", "ann", "--table", "m", "--device", "2", "--out", grant).status == 0
    assert world.bulla("keys", "import", grant, "--keys", ann).status == 0
    request = "req -x509 -newkey rsa -nodes -subj /CN=x -addext subjectAltName=IP:127.0.0.1"
    made = ["-keyout", key, "-out", certificate]
    subprocess.run(["openssl", *request.split(), *made], check=True)
    password.write_text("it's 100% secret\n")
    options = ["--keys", ann, "--listen", f"127.0.0.1:{port}", "--password-file", password]
    options += ["--tls-cert", certificate, "--tls-key", key, "--max-staleness", "1 day"]
    with serving(world, *options) as granted:
        assert granted.psql("SHOW bulla.max_staleness").stdout == "1 day\n"
        printed = granted.process.stdout.readline().strip()
        assert "password" not in conninfo_to_dict(printed)
        dsn = make_conninfo(printed, password="it's 100% secret")
        with psycopg.connect(dsn, sslmode="verify-full", sslrootcert=certificate) as client:
            assert granted.same(client, "SELECT sum(v) FROM m WHERE d = 2").startswith("complete")
            with pytest.raises(psycopg.errors.InsufficientPrivilege, match="grant"):
                client.execute("SELECT sum(v) FROM m")
        assert granted.psql("SHOW bulla.own_part").stdout == "off\n"
        for wrong in {"password": "guess"}, {"sslmode": "disable"}, {"user": "postgres"}:
            with pytest.raises(psycopg.OperationalError, match=r"pg_hba|password"):
                psycopg.connect(dsn, **wrong)
