"""Running PostgreSQL's programs for a cluster of our own, as root or as an ordinary user."""

import os
import pwd
import re
import subprocess
from functools import cache
from pathlib import Path
from typing import Any

from pgbulla.errors import OperationalError
from pgbulla.postgres import bundle

SUPERUSER = "postgres"


def local_directory() -> Path:
    return Path(os.environ.get("BULLA_LOCAL") or "~/.local/share/bulla").expanduser().absolute()


@cache
def pg_config(option: str) -> str:
    """A setting of the PostgreSQL that PG_CONFIG names, else the wheel's, else PATH's."""
    program = bundle.pg_config() if bundle.in_use() else os.environ.get("PG_CONFIG") or "pg_config"
    try:
        return run([program, f"--{option}"]).strip()
    except FileNotFoundError:
        raise OperationalError(
            f"{program} was not found: install PostgreSQL (on Debian, the packages postgresql and"
            " libpq-dev), or set PG_CONFIG"
        ) from None


def major_version() -> str:
    return str(re.findall(r"\d+", pg_config("version"))[0])


def program(name: str) -> Path:
    path = Path(pg_config("bindir"), name)
    if not path.exists():
        raise OperationalError(f"{path} was not found: on Debian, install the package postgresql")
    return path


def account() -> dict[str, Any]:
    """Arguments for subprocess that drop root, under which PostgreSQL refuses to run."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def hand_over(directory: Path) -> None:
    """Makes a directory tree the property of the account that runs the server."""
    if owner := account():
        run(["chown", "-hR", f"{owner['user']}:{owner['group']}", directory])


def environment() -> dict[str, str]:
    """The environment without libpq's variables, which are meant for the user's own server."""
    return {name: value for name, value in os.environ.items() if not name.startswith("PG")}


def run(command: list[str | Path], **options: Any) -> str:
    done = subprocess.run(
        command, capture_output=True, text=True, stdin=subprocess.DEVNULL, **options
    )
    if done.returncode:
        raise OperationalError(f"{Path(command[0]).name} failed: {done.stderr.strip()}")
    return str(done.stdout)


def run_as_server(command: list[str | Path], **variables: str) -> str:
    return run(command, cwd="/", env=environment() | variables, **account())


def initdb(data: Path, *options: str) -> None:
    """Trust is safe here: the only socket is in a directory that its owner alone can enter."""
    fixed = ["--auth=trust", "--encoding=UTF8", f"--username={SUPERUSER}"]
    run_as_server([program("initdb"), *fixed, *options, data])
