"""What compiling Bulla needs: its sources, and the system's packages.

setup.py runs this file before anything is installed, so it imports only the standard library.
"""

import os
import shlex
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

_SOURCES = (
    "Makefile",
    "bulla*.control",
    "client/**/*.[ch]",
    "extension/*.[ch]",
    "extension/*.mk",
    "sql/order",
    "sql/**/*.sql",
)
_HEADERS = {
    "stdlib.h": "build-essential",
    "gmp.h": "libgmp-dev",
    "openssl/sha.h": "libssl-dev",
    "sodium/core.h": "libsodium-dev",
    "xxhash.h": "libxxhash-dev",
    "zstd.h": "libzstd-dev",
}
_LIBRARIES = {
    "libcrypto": "libssl-dev",
    "libgmp": "libgmp-dev",
    "libsodium": "libsodium-dev",
    "libzstd": "libzstd-dev",
}


def source_root() -> Path:
    """A wheel carries a copy of the sources; an editable installation runs from the checkout."""
    packaged = Path(__file__).parent / "source"
    return packaged if packaged.exists() else Path(__file__).parents[2]


def extension_sources(root: Path) -> list[Path]:
    return sorted(file for pattern in _SOURCES for file in root.glob(pattern))


def compiler() -> str:
    return os.environ.get("CC") or "cc"


def missing_for_compiling() -> dict[str, str]:
    """Each missing thing, with its package. Without a compiler, no header counts as found."""
    missing = {name: package for name, package in _HEADERS.items() if not _has_header(name)}
    return missing if shutil.which(_command()[0]) else {compiler(): "build-essential"} | missing


def advice(missing: Mapping[str, str]) -> str:
    packages = sorted({name for names in missing.values() for name in names.split()})
    return (
        f"cannot find {', '.join(missing)}. On Debian or Ubuntu, run:\n"
        f"    sudo apt-get install {' '.join(packages)}"
    )


def advice_on_loading(error: ImportError) -> str:
    """A -dev package brings its library, and keeps its name from one release to the next."""
    missing = {name: package for name, package in _LIBRARIES.items() if name in str(error)}
    return f"pgbulla's C core did not load: {error}" + (f"\n{advice(missing)}" if missing else "")


def _command() -> list[str]:
    return shlex.split(f"{compiler()} {os.environ.get('CPPFLAGS', '')}")


def _has_header(name: str) -> bool:
    command, source = [*_command(), "-E", "-xc", "-"], f"#include <{name}>\n".encode()
    try:
        return subprocess.run(command, input=source, capture_output=True).returncode == 0
    except FileNotFoundError:
        return False
