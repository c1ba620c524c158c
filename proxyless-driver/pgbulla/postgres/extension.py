"""The extension's sources, and building them for the PostgreSQL that PG_CONFIG leads to."""

import os
import shutil
import tempfile
from pathlib import Path

from pgbulla import toolchain
from pgbulla.errors import OperationalError
from pgbulla.postgres import bundle, cluster

_ROOT = toolchain.source_root()
CONTROL = _ROOT / "bulla.control"


def source_files() -> list[Path]:
    return toolchain.extension_sources(_ROOT)


def check_system() -> None:
    """Names at once all the packages that a server with the extension still needs."""
    if bundle.in_use():
        return
    missing = toolchain.missing_for_compiling()
    if not shutil.which("make"):
        missing["make"] = "build-essential"
    try:
        version = cluster.major_version()
    except OperationalError:
        missing["pg_config"] = "postgresql postgresql-server-dev-all"
    else:
        for option, name, package in (
            ("bindir", "postgres", f"postgresql-{version}"),
            ("includedir-server", "postgres.h", f"postgresql-server-dev-{version}"),
        ):
            if not (path := Path(cluster.pg_config(option), name)).exists():
                missing[str(path)] = package
    if missing:
        raise OperationalError(toolchain.advice(missing))


def stage(prefix: Path, cflags: str) -> None:
    """Builds the extension, and installs it as if the new directory `prefix` were the root."""
    check_system()
    with tempfile.TemporaryDirectory() as build:
        for file in source_files():
            copy = Path(build, file.relative_to(_ROOT))
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, copy)
        # PGXS would ask for the compiler that built PostgreSQL, on another machine.
        variables = [f"CC={toolchain.compiler()}", f"BULLA_CFLAGS={cflags}", "DESTDIR=staged"]
        cluster.run(["make", f"-j{os.cpu_count()}", "-C", build, *variables, "install"])
        shutil.copytree(Path(build, "staged"), prefix)
