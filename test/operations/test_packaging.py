"""What users install: a wheel, a git URL and the PGXN archive, away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import psycopg
import pytest

from pgbulla.postgres import cluster, extension
from support import ROOT
from support.manual import commands, following
from support.servers import temporary_server
from support.world import BULLA

pytestmark = pytest.mark.extension

PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
META = json.loads((ROOT / "META.json").read_text())
# Optimising and byte-compiling would be most of the time spent here.
QUICK = {"BULLA_CFLAGS": "-O0 -g0 -w", "PIP_COMPILE": "0"}


def run(*command, expect=0, cwd="/", **variables):
    environment = os.environ | QUICK | variables
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == expect, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A repository whose one commit is the working tree."""
    clone = tmp_path_factory.mktemp("clone")
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).is_file():
            (clone / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, clone / name)
    identity = ["-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "test"]):
        run("git", *command, cwd=clone)
    return clone


@pytest.fixture(scope="module")
def wheel(clone):
    run("make", "--assume-old=setup", "wheel", f"BIN={Path(sys.executable).parent}", cwd=clone)
    shutil.rmtree(clone / "build")
    return next((clone / "dist").iterdir())


@pytest.fixture(scope="module")
def compiler_without_sodium_and_gmp(tmp_path_factory):
    """The real compiler, on the system's headers less those."""
    listing = run("cc", "-E", "-v", "-xc", os.devnull).split("<...> search starts here:")[1]
    command = "cc -nostdinc"
    for include in listing.split("End of search list")[0].split():
        directory = tmp_path_factory.mktemp("headers")
        command += f" -isystem {directory}"
        for entry in Path(include).iterdir():
            if not entry.name.startswith(("sodium", "gmp")):
                (directory / entry.name).symlink_to(entry)
    return command


def check_demo(shown):
    assert "verdict: complete: weather by summaries, 3 devices" in shown
    assert "verification failed: altered: table 'weather', device 'JFK'" in shown
    assert "verification failed: missing: table 'weather', device 'JFK'" in shown
    assert not Path(os.environ["BULLA_KEYS"]).exists()


def check_installed(root, monkeypatch):
    """A server gets these files in place of those that it would have built."""
    monkeypatch.setattr(extension, "stage", lambda prefix, _: shutil.copytree(root, prefix))
    with temporary_server() as server, psycopg.connect(server.dsn) as connection:
        connection.execute("CREATE EXTENSION bulla")
        found = "SELECT extversion, bulla.node_id(0, 1, 0) > 0 FROM pg_extension WHERE extname = %s"
        assert connection.execute(found, ["bulla"]).fetchone() == (META["version"], True)


def test_the_wheel_runs_the_demo_and_the_extension_installs(wheel, clone, tmp_path, monkeypatch):
    run("git", "clone", clone, home := tmp_path / "checkout")
    spell = {"dist/pgbulla-*.whl": wheel, "sudo apt-get": "apt-get --simulate"}
    spell |= {"sudo make": "make", "--sudo sudo": "--nosudo", "~/": f"{tmp_path}/"}
    with following("docs/guides/install.md", home, os.environ | QUICK, spell) as page:
        page.run(2)
        assert page.variables["PATH"].startswith(str(tmp_path))
        check_demo(page.run(prelude="cd /", CC="false", PG_CONFIG=""))
        page.run()
        run("make", "dist", cwd=home)
        for way in ("make", "pgxn"):
            page.run(DESTDIR=tmp_path / way)
            check_installed(tmp_path / way, monkeypatch)
    shutil.rmtree(tmp_path / ".venvs")


def test_the_pages_packages_are_those_that_make_setup_installs():
    [command] = (text for _, text in commands("docs/guides/install.md") if "apt-get" in text)
    listed = (ROOT / "scripts/packages/build.txt").read_text().replace("@PG@", "all")
    assert command.replace("\\", "").split() == ["sudo", "apt-get", "install", *listed.split()]


def test_a_git_url_runs_the_demo_in_a_fresh_environment(clone, tmp_path):
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    programs = tmp_path / "venv" / "bin"
    run(*PIP, "--python", programs / "python", "install", "pip", f"git+{clone.as_uri()}")
    check_demo(run(programs / "bulla", "demo"))
    shutil.rmtree(tmp_path / "venv")


def test_pip_names_missing_packages(clone, compiler_without_sodium_and_gmp, tmp_path):
    build = ["wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", tmp_path, clone]
    shown = run(*PIP, *build, expect=1, CC=compiler_without_sodium_and_gmp)
    assert "sudo apt-get install libgmp-dev libsodium-dev\n" in shown


def test_the_demo_names_missing_packages(compiler_without_sodium_and_gmp, tmp_path):
    shown = run(BULLA, "demo", expect=1, CC=compiler_without_sodium_and_gmp)
    assert shown.endswith("sudo apt-get install libgmp-dev libsodium-dev\n")

    shown = run(BULLA, "demo", expect=1, PATH=str(tmp_path), PG_CONFIG="pg_config", CC="cc")
    assert "install build-essential libgmp-dev" in shown
    assert shown.endswith(" postgresql postgresql-server-dev-all\n")

    # pg_config finds the other files relative to itself.
    lone = tmp_path / Path(cluster.pg_config("bindir")).relative_to("/")
    lone.mkdir(parents=True)
    shown = run(BULLA, "demo", expect=1, PG_CONFIG=shutil.copy(cluster.program("pg_config"), lone))
    version = cluster.pg_config("version").split()[1].split(".")[0]
    assert f"install postgresql-{version}" in shown


def test_a_missing_library_is_named(tmp_path):
    shutil.copytree(ROOT / "proxyless-driver/pgbulla", tmp_path / "pgbulla")
    [core] = tmp_path.glob("pgbulla/_core*.so")
    core.write_bytes(core.read_bytes().replace(b"libsodium.so.", b"libsodium.no."))
    shown = run(BULLA, "init", expect=1, PYTHONPATH=str(tmp_path))
    assert shown.endswith("sudo apt-get install libsodium-dev\n")
    assert "Traceback" not in shown


def test_the_package_and_the_extension_have_one_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert project["version"] == META["version"]
