"""The help, and refusals, tell a newcomer what to do."""

import pkgutil
import re

import pytest

import pgbulla
from pgbulla import cli
from pgbulla.cli import commands


def test_the_help_lists_every_command_once_and_the_everyday_ones_first(capsys):
    with pytest.raises(SystemExit):
        cli.run(["--help"])
    listed = re.findall(r"^  ([a-z]+)  +\w", capsys.readouterr().out, re.MULTILINE)
    assert listed[:6] == ["init", "load", "sql", "serve", "status", "audit"]
    modules = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    assert sorted(listed) == sorted(modules), "give each command a line in cli/overview.py"


@pytest.mark.parametrize(
    ("statement", "name", "advice"),
    [
        ("COPY readings FROM 'a.csv'", "COPY FROM", "bulla load"),
        ("copy (SELECT * FROM readings) to stdout", "COPY TO", "--format csv"),
        ("CREATE UNIQUE INDEX ON readings (v)", "CREATE INDEX", "equality"),
        ("CREATE OR REPLACE FUNCTION f() RETURNS int RETURN 1", "CREATE FUNCTION", "Bulla runs"),
        ("DROP MATERIALIZED VIEW v", "DROP MATERIALIZED VIEW", "--into"),
        ("CREATE GLOBAL TEMP TABLE t (a int)", "CREATE TEMPORARY TABLE", "WITH query"),
        ("CREATE ROLE ann", "CREATE ROLE", "psql"),
        ("VACUUM readings", "VACUUM", "psql"),
        ("GRANT SELECT ON readings TO ann", "GRANT", "bulla grant"),
        ("SET work_mem = 1", "SET", "SET TIME ZONE"),
        ("ROLLBACK TO a", "ROLLBACK TO SAVEPOINT", "plain BEGIN"),
        ("BEGIN READ ONLY", "BEGIN with options", "plain BEGIN"),
        ("CREATE", "CREATE", "Bulla runs"),
    ],
)
def test_a_refusal_names_the_statement_and_a_way_forward(shared_world, statement, name, advice):
    with pytest.raises(pgbulla.NotSupportedError, match=f"^{name} is not supported. .*{advice}"):
        shared_world.conn.execute(statement)


@pytest.mark.parametrize("statement", ["SELCT 1", "42", '""', "'copy' x"])
def test_what_is_no_statement_is_a_syntax_error(shared_world, statement):
    with pytest.raises(pgbulla.ProgrammingError, match=r"^syntax error at or near"):
        shared_world.conn.execute(statement)
