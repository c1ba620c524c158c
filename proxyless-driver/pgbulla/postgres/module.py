"""Compiling the wrapper, which fits one major version of PostgreSQL, for this machine's."""

import hashlib
import os
import shlex
import shutil
from functools import cache
from pathlib import Path

from pgbulla import toolchain
from pgbulla.errors import OperationalError
from pgbulla.postgres import bundle, cluster

NAME = "bulla_wrapper.so"
_SOURCES = Path(__file__).with_name("wrapper")
# PostgreSQL's own code takes these for granted.
_FLAGS = "-std=gnu11 -D_GNU_SOURCE -O2 -fPIC -shared -fwrapv -fno-strict-aliasing"


def flags() -> list[str]:
    return shlex.split(f"{_FLAGS} {os.environ.get('BULLA_CFLAGS', '')}")


@cache
def fingerprint() -> str:
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(_SOURCES.iterdir())))).hexdigest()


def build(target: Path) -> None:
    if bundle.in_use():
        shutil.copyfile(Path(cluster.pg_config("pkglibdir"), NAME), target)
    else:
        _compile(target)
    target.chmod(0o644)


def _compile(target: Path) -> None:
    headers = Path(cluster.pg_config("includedir-server"))
    compiler = shlex.split(toolchain.compiler())
    if not (headers / "postgres.h").exists():
        package = f"postgresql-server-dev-{cluster.major_version()}"
        raise OperationalError(toolchain.advice({str(headers / "postgres.h"): package}))
    includes = ["-isystem", str(headers), "-isystem", cluster.pg_config("includedir")]
    try:
        cluster.run([*compiler, *flags(), *includes, *sorted(_SOURCES.glob("*.c")), "-o", target])
    except FileNotFoundError:
        raise OperationalError(toolchain.advice({compiler[0]: "build-essential"})) from None
