import shutil
import subprocess

import pytest

from support import ROOT


@pytest.mark.extension
def test_a_short_seeded_run_of_every_target(tmp_path):
    shutil.copytree(ROOT / "test/fuzz/found", tmp_path, dirs_exist_ok=True)
    command = [
        "make",
        "-j2",
        "fuzz",
        "ONLY=",
        f"FUZZ_DIR={tmp_path}",
        "FUZZ_OPTIONS=-seed=1 -runs=300",
    ]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    sources = [*ROOT.glob("test/fuzz/*.c"), *ROOT.glob("test/fuzz/fuzz_*.py")]
    assert done.stdout.count("DONE") == len(sources) == 7
