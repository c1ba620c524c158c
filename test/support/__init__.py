"""What tests share."""

import os
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support.manual", "support.world")

ROOT = Path(__file__).parents[2]
EDITION = os.environ.get("BULLA_TEST_EDITION") or "extension"
assert EDITION in ("extension", "sql"), f"there is no edition {EDITION}"
REAL_DATA = Path(os.environ.get("BULLA_TEST_DATA") or ROOT.parent / "shared" / "data")

needs_real_data = pytest.mark.skipif(
    not REAL_DATA.is_dir(), reason="the folder of real sensor exports is absent"
)


def with_extension(value, otherwise=""):
    """For a test that both editions can run, once such a part as a table's terms is left out."""
    return otherwise if EDITION == "sql" else value
