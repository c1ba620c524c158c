"""The manual's commands work as written, and its links lead somewhere."""

import gzip
import json
import re
import subprocess
from datetime import datetime, timedelta

import pytest

from support import ROOT
from support.manual import commands, following
from support.world import BULLA

PAGES = ["README.md", *(f"docs/{page.name}" for page in sorted((ROOT / "docs").glob("*.md")))]
START = datetime(2015, 12, 31)
AIR = """
    CREATE TABLE air (station text, ts timestamptz, pm25 numeric(6,1), temp numeric(4,1), wd text)
    WITH (device = 'station', time = 'ts', epoch = '1 day')
"""


@pytest.fixture
def home(tmp_path):
    """A reader's directory, with two stations' exports."""
    exports = tmp_path / "home" / "exports"
    exports.mkdir(parents=True)
    for station in ("Dongsi", "roof"):
        rows = [f"{station},{START + timedelta(hours=n)},{3 * n}.5,{n - 20},N" for n in range(72)]
        (exports / f"{station}.csv").write_text("\n".join(["station,ts,pm25,temp,wd", *rows]))
    return exports.parent


@pytest.fixture
def loaded(world, home):
    world.conn.execute(AIR)
    assert world.bulla("load", "air", *home.glob("exports/*")).status == 0
    return world


def test_every_page_with_commands_is_followed_by_a_test():
    tests = "".join(path.read_text() for path in (ROOT / "test").rglob("test_*.py"))
    followed = set(re.findall(r'following\(\s*"([^"]+)"', tests))
    assert {page for page in PAGES if any(commands(page))} == followed


@pytest.mark.parametrize("page", PAGES)
def test_links(page):
    for target, anchor in re.findall(
        r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text()
    ):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_readme(home):
    (home / ".venv").symlink_to(ROOT / ".venv")
    with following("README.md", home) as page:
        page.skip("make demo", "make test", because="test_packaging.py runs the demo")
        try:
            assert "verdict: complete: air by summaries, 2 devices" in page.run(5)
            assert "complete" in page.run()
        finally:
            subprocess.run([BULLA, "local", "stop"], check=True)


def test_loading(world, home):
    world.conn.execute(AIR)
    (home / "speed_6005.csv").write_text("timestamp,value\n2015-08-31 18:22:00,90\n")
    line = json.dumps({"ts": "2020-01-01 00:00", "pm25": 1, "temp": 2, "wd": "N"})
    (home / "log.jsonl.gz").write_bytes(gzip.compress(line.encode()))
    with following("docs/loading.md", home, world.environment) as page:
        page.finish()
    counts = "SELECT (SELECT count(*) FROM air), (SELECT count(*) FROM traffic)"
    assert world.conn.execute(counts).fetchall() == [(145, 1)]


def test_queries(loaded, home):
    loaded.conn.execute(
        "CREATE TABLE tags (reader text, ts timestamptz, tag text)"
        " WITH (device = 'reader', time = 'ts', key = 'tag')"
    )
    with following("docs/queries.md", home, loaded.environment) as page:
        assert "by summaries" in page.run()
        assert page.run().count("by freshness proof") == 3
        assert "107.0" in page.finish()


def test_reference(world, home):
    with following("docs/reference.md", home, world.environment) as page:
        page.run()
        assert "[(None,)] complete" in page.run(prelude="dsn, path, start = None, None, 'now'")
