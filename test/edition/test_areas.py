"""A short stretch of the other areas on the SQL edition. `make test EDITION=sql` has all."""

import os
import re
import subprocess
import sys

import pytest

from support import EDITION, ROOT

STRETCH = [
    "test/spine/test_tampering.py",
    "test/packed/test_lying_blocks.py",
    "test/history/test_lying_server.py",
    "test/packed/test_mixed.py",
    "test/serve/test_faults.py::test_no_way_of_reading_gets_past_a_lie",
]


@pytest.mark.skipif(EDITION == "sql", reason="the whole run is on the SQL edition")
def test_the_stretch_passes(tmp_path):
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "--basetemp", tmp_path]
    variables = os.environ | {"BULLA_TEST_EDITION": "sql", "PYTEST_ADDOPTS": ""}
    ran = subprocess.run(
        [*command, *STRETCH], cwd=ROOT, env=variables, capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert int(re.findall(r"(\d+) passed", ran.stdout)[-1]) >= 50
