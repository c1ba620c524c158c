"""Running a module that was built with ASan and UBSan inside a PostgreSQL that was not."""

import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

SANITIZE = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


@contextmanager
def preloaded():
    """Gives the variables for the server's environment."""
    # ASan must start before any library's constructor: started from inside p11-kit's newlocale(),
    # it leaves glibc's locale lock broken, and PostgreSQL hangs.
    with tempfile.NamedTemporaryFile(suffix=".so") as first:
        link = ["cc", "-shared", "-fPIC", "-fsanitize=address", "-Wl,-z,initfirst"]
        subprocess.run([*link, "-xc", "-", "-o", first.name], input=b"int unused;", check=True)
        runtime = subprocess.check_output(["cc", "-print-file-name=libasan.so"], text=True).strip()
        Path(first.name).chmod(0o755)
        # PostgreSQL itself is not instrumented, and leaves memory to the system when it exits.
        yield {
            "LD_PRELOAD": f"{runtime} {first.name}",
            "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0",
        }
