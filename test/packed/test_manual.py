"""The guide's commands work as written."""

import pytest

from support.manual import following


@pytest.mark.extension
def test_guide(world, tmp_path):
    with following("docs/guides/packed.md", tmp_path, world.environment) as page:
        page.finish()
    assert world.raw.execute("SELECT packed FROM bulla_data.tables").fetchall() == [(True,)] * 2
