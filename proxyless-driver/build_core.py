"""Compiles client/ as pgbulla._core, with the declarations taken from its public headers."""

import os
import re
from pathlib import Path

from cffi import FFI

INCLUDE = Path("client/include")


def declarations(header: str, seen: set[str]) -> str:
    """A header's declarations, after those of the headers that it includes."""
    if header in seen:
        return ""
    seen.add(header)
    text = (INCLUDE / header).read_text()
    before = [declarations(name, seen) for name in re.findall(r'#include "(bulla/.*)"', text)]
    text = re.sub(r"#ifdef __cplusplus.*?#endif", "", text, flags=re.DOTALL)
    # cffi reads no preprocessor line but the definition of a plain integer.
    text = re.sub(r"^#(?!define \w+ \d+\s*(/\*|$))(.*\\\n)*.*", "", text, flags=re.MULTILINE)
    return "".join(before) + text.replace("BULLA_CHECKED", "")


headers = sorted(str(path.relative_to(INCLUDE)) for path in INCLUDE.rglob("*.h"))
included: set[str] = set()
builder = FFI()
builder.cdef("".join(declarations(header, included) for header in headers))
builder.set_source(
    "pgbulla._core",
    "".join(f'#include "{header}"\n' for header in headers),
    sources=sorted(str(path) for path in Path("client").rglob("*.c")),
    depends=sorted(str(path) for path in Path("client").rglob("*.h")),
    include_dirs=[str(INCLUDE)],
    define_macros=[("BULLA_OPENSSL", None)],
    libraries=["sodium", "crypto", "gmp", "zstd"],
    extra_compile_args=["-O2", "-fvisibility=hidden", *os.environ.get("BULLA_CFLAGS", "").split()],
)
