"""Older releases, and databases as they left them."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.sql import SQL

from pgbulla.server.connection import VERSION
from support import ROOT
from support.clusters import tool

FIXTURES = ROOT / "test/fixtures"
OLDER = re.findall(r"^OLDER_RELEASES = (.*)", (ROOT / "Makefile").read_text(), re.M)[0].split()
KEPT = sorted(path.name for path in FIXTURES.glob("[0-9]*"))
# Until this version has fixtures of its own, they are made anew for each run.
TRIED = sorted({*KEPT, VERSION})
FIRST_COMMIT = "c444e80"


@contextmanager
def first_release():
    """Builds 0.1.0 from the repository's history. Gives what runs Python with it."""
    with tempfile.TemporaryDirectory() as tree:
        archive = subprocess.check_output(["git", "-C", ROOT, "archive", FIRST_COMMIT])
        subprocess.run(["tar", "-xC", tree], input=archive, check=True)

        def python(*arguments, **variables):
            variables = os.environ | variables | {"PYTHONPATH": f"{tree}/proxyless-driver"}
            return subprocess.check_output([sys.executable, *arguments], cwd=tree, env=variables)

        python("setup.py", "-q", "build_ext", "-i")
        python("-m", "compileall", "-q", "proxyless-driver")
        yield python


def copy(release, directory):
    """That release's fixtures, in the modes that keys must have."""
    if release in KEPT:
        shutil.copytree(FIXTURES / release, directory / release)
    else:
        script = shutil.copy(FIXTURES / "make.py", directory)
        variables = os.environ | {"PYTHONPATH": str(ROOT / "test")}
        subprocess.run([sys.executable, script], env=variables, check=True)
    for path in (directory / release).rglob("*"):
        path.chmod(0o700 if path.is_dir() else 0o600)
    return directory / release


def install(dsn, release):
    """Creates the extension from that release's own script, which the server then forgets."""
    with psycopg.connect(dsn) as admin:
        [shared] = admin.execute("SELECT setting FROM pg_config WHERE name = 'SHAREDIR'").fetchone()
        script = shutil.copy(FIXTURES / f"extension/bulla--{release}.sql", f"{shared}/extension")
        try:
            admin.execute(f"CREATE EXTENSION bulla VERSION '{release}'")
        finally:
            Path(script).unlink()


def restore(dsn, dump, release=None):
    """Under the extension of an older release, if one is given."""
    listed = tool("pg_restore", "--list", dump)
    if release:
        install(dsn, release)
        listed = re.sub(r".* SCHEMA - bulla .*\n", "", listed)
    with tempfile.NamedTemporaryFile("w") as items:
        print(listed, file=items, flush=True)
        tool("pg_restore", "--exit-on-error", "--no-owner", "-L", items.name, "-d", dsn, dump)


def point_at_shard(dsn, shard):
    """A restored coordinator names the server that its shard was on."""
    place = "SET host {host}, SET port {port}, SET dbname {dbname}"
    moved = SQL(f'ALTER SERVER "shard 0" OPTIONS ({place})')
    with psycopg.connect(dsn) as admin:
        admin.execute(moved.format(**conninfo_to_dict(shard)))
