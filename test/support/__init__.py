"""What tests share."""

from pathlib import Path

import pytest

pytest.register_assert_rewrite("support.manual", "support.world")

ROOT = Path(__file__).parents[2]
REAL_DATA = ROOT.parent / "shared" / "data"

needs_real_data = pytest.mark.skipif(
    not REAL_DATA.is_dir(), reason="the folder of real sensor exports is absent"
)
