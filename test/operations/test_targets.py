"""The development page's commands, each on a small part of its work."""

import os
import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from support import ROOT


def make(*words):
    return subprocess.check_output(["make", "--assume-old=setup", *words], cwd=ROOT, text=True)


@pytest.mark.skipif("VERSIONS" not in os.environ, reason="VERSIONS names no other PostgreSQL")
@pytest.mark.extension
def test_other_versions_of_postgresql():
    passed = re.findall(r"^PostgreSQL (\d+).*: passed$", make("test-versions"), re.MULTILINE)
    assert passed == os.environ["VERSIONS"].split()


@pytest.mark.extension
def test_bench_prints_the_rows_of_its_section():
    """Instructions are counted, so no figure of this area depends on the machine's speed."""
    printed = make("bench", "ONLY=firmware")
    section = (
        (ROOT / "docs/reference/benchmarks.md")
        .read_text()
        .split("## firmware")[1]
        .split("\n## ")[0]
    )
    row = re.compile(r"^\| (.+?) \|.+?\| (at most .+?) \| (\w+) \|", re.MULTILINE)
    assert row.findall(printed) == row.findall(section) != []


def test_the_plot_is_of_the_page(tmp_path):
    (tmp_path / "docs/reference").mkdir(parents=True)
    shutil.copy(ROOT / "docs/reference/benchmarks.md", tmp_path / "docs/reference")
    shutil.copytree(ROOT / "test/bench", tmp_path / "test/bench")
    subprocess.run([sys.executable, tmp_path / "test/bench/plot.py"], check=True)
    drawn, kept = (
        [
            text.text
            for text in ElementTree.parse(root / "docs/reference/benchmarks.svg").iterfind(
                ".//{*}text"
            )
        ]
        for root in (tmp_path, ROOT)
    )
    assert drawn == kept and len(kept) > 50
