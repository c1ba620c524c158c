"""A stand-in for another Debian machine, on which a test may do what root does there."""

import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

UNSHARE = ["unshare", "--mount", "--net", "--pid", "--kill-child", "--mount-proc"]
BOOT = """
    ip link set lo up
    mount -t tmpfs run /run
    for directory; do
        mkdir -p "/run$directory"
        cp -aT "$directory" "/run$directory"
        mount --bind "/run$directory" "$directory"
    done
    echo up
    exec cat
"""


@contextmanager
def other_machine(*directories):
    """Yields the words that run a command there, as sudo would.

    It has loopback alone, its own processes, and its own copy of each of `directories`.
    """
    if subprocess.run([*UNSHARE, "true"], capture_output=True).returncode:
        pytest.skip("making namespaces takes root")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*UNSHARE, "sh", "-ec", BOOT, "boot", *directories], **pipes) as parent:
        assert parent.stdout.readline() == "up\n"
        first = Path(f"/proc/{parent.pid}/task/{parent.pid}/children").read_text().strip()
        yield ["nsenter", "--target", first, "--mount", "--net", "--pid"]
