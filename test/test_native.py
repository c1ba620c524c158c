"""Runs each area's C tests (test_*.c) and pgTAP tests (test_*.sql) under ASan and UBSan."""

import re
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from pgbulla.postgres import cluster
from support import ROOT
from support.sanitizers import SANITIZE, preloaded
from support.servers import temporary_database, temporary_server
from support.world import World

pytestmark = pytest.mark.extension

AIR = """
    CREATE TABLE air (station text, ts timestamptz, v int) WITH (device = 'station', time = 'ts');
    INSERT INTO air SELECT s, timestamptz '2024-01-01Z' + i * interval '10 min', i
    FROM unnest('{a, b}'::text[]) s, generate_series(0, 29) i
"""
COMPILE = [
    *["cc", "-std=gnu11", "-O1", "-g", "-Wall", "-Wextra", "-Werror", *SANITIZE],
    *["-DBULLA_OPENSSL", f"-I{ROOT}/client/include", f"-I{ROOT}/test"],
]


def files(pattern):
    return [
        pytest.param(
            path, id=f"{path.parent.name}/{path.name}", marks=getattr(pytest.mark, path.parent.name)
        )
        for path in sorted(Path(__file__).parent.glob(pattern))
    ]


def run(command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="session")
def core_objects(tmp_path_factory):
    directory = tmp_path_factory.mktemp("core")
    objects = []
    for number, source in enumerate(sorted((ROOT / "client").rglob("*.c"))):
        objects.append(directory / f"{number}.o")
        run([*COMPILE, "-c", source, "-o", objects[-1]])
    return objects


@pytest.fixture(scope="session")
def sanitized_server():
    with preloaded() as variables, temporary_server(cflags=SANITIZE, variables=variables) as server:
        yield server


@pytest.mark.parametrize("source", files("*/test_*.c"))
def test_c(source, core_objects, tmp_path):
    program = tmp_path / "test"
    libraries = ["-lsodium", "-lcrypto", "-lgmp", "-lzstd", "-lm"]
    run([*COMPILE, source, *core_objects, *libraries, "-o", program])
    run([program])


@pytest.mark.parametrize("script", files("*/test_*.sql"))
def test_pgtap(script, sanitized_server, tmp_path):
    """A script that mentions the table air finds it filled, since only the driver can seal."""
    with temporary_database(sanitized_server) as dsn:
        if re.search(r"\bair\b", script.read_text()):
            with closing(World(dsn, tmp_path)) as world:
                world.conn.execute(AIR)
        psql = [cluster.program("psql"), "-XqAt", "-v", "ON_ERROR_STOP=1", dsn]
        output = run(
            [
                *psql,
                "-c",
                "CREATE EXTENSION pgtap; CREATE EXTENSION IF NOT EXISTS bulla",
                "-f",
                script,
            ]
        )
    planned = re.search(r"^1\.\.(\d+)$", output, re.MULTILINE)
    assert planned, output
    assert len(re.findall(r"^ok \d+", output, re.MULTILINE)) == int(planned[1]) > 0, output
