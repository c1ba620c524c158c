"""The verifier's boundary, and the page that takes an auditor through the trusted code."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from pgbulla.core import ids

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "proxyless-driver/pgbulla"
SOURCES = {path.relative_to(PACKAGE): path.read_text() for path in PACKAGE.rglob("*.py")}
PAGE = (ROOT / "docs/spec/trusted-code.md").read_text()
MIXING = """
import numpy as np
from pgbulla.core.history import join, parse_nodes, pick
from pgbulla.verify.history import History
from pgbulla.verify.paths import path_failures
from pgbulla.verify.prover import Prover
from pgbulla.verify.window import Window

def read(history: History, prover: Prover) -> None:
    walk, checked, head = history.walk(), history.roots, history.heads[0]
    offered = walk.offered(checked["id"])
    history.rows(walk.children(checked)[:1], [])
    history.rows(join([checked, pick(checked, checked["rows"] > 0)]), [])
    path_failures(history.table, [(head.device, head.seal)], prover.paths)
    history.rows(offered, [])  # refused
    history.rows(offered[:1], [])  # refused
    history.rows(offered.take(np.arange(1)), [])  # refused
    history.rows(pick(offered, offered["rows"] > 0), [])  # refused
    history.rows(join([checked, offered]), [])  # refused
    history.parts(parse_nodes(prover.nodes(checked["id"])), "summary")  # refused
    walk.children(offered)  # refused
    Window().touches(offered)  # refused
    path_failures(history.table, [(head.device, prover.seals([0])[0])], prover.paths)  # refused
"""


def test_mypy_refuses_offered_evidence_where_checked_is_needed(tmp_path):
    (program := tmp_path / "mixing.py").write_text(MIXING)
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", program, PACKAGE / "verify"]
    said = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False).stdout
    refused = {
        int(line) for line in re.findall(r"mixing.py:(\d+): error:.*\[(?:arg-type|list-item)", said)
    }
    marked = {at for at, line in enumerate(MIXING.splitlines(), 1) if line.endswith("# refused")}
    assert refused == marked, said


def having(pattern):
    return {str(path) for path, text in SOURCES.items() if re.search(pattern, text)}


def test_only_the_verifier_makes_checked_evidence():
    makers = having(
        r"""\b(Head|Seal|CheckedNode|Writers|History)\((?!\))|cast\(["']?(Nodes|Seal)\b"""
    )
    assert "verify/heads.py" in makers
    assert {path for path in makers if not path.startswith("verify/")} == set()


def test_only_one_file_knows_the_bits_of_a_node_id():
    assert having(r"(<<|>>) 38\b|& 63\b|(epoch|id)s?\b.* (<<|>>) 6\b") == set()
    assert {path.split("/")[0] for path in having(r"\[[^]\n]*SEAL_SIZE")} == {"core"}


def test_nothing_outside_reaches_into_a_session_or_a_history():
    assert having(r"\b(session|history|snapshot)\._") == {"read/session.py"}


def test_no_class_lives_in_an_init():
    for path, text in SOURCES.items():
        if path.name == "__init__.py":
            assert not any(isinstance(node, ast.ClassDef) for node in ast.walk(ast.parse(text))), (
                path
            )


def test_node_ids_are_those_of_the_extension(world):
    places = [(0, 0, 0), (5, 7, 3), ((1 << 24) - 1, (1 << 32) - 1, 32)]
    for place in places:
        [(id,)] = world.raw.execute("SELECT bulla.node_id(%s::int, %s::bigint, %s::int)", place)
        assert ids.node_id(*place) == id
        assert (ids.device_of(id), ids.epoch_of(id), ids.height_of(id)) == place
    parent = np.array([ids.node_id(5, 15, 3)])
    assert ids.children_of(parent).tolist() == [ids.node_id(5, 11, 2), ids.node_id(5, 15, 2)]
    assert ids.first_leaf_of(parent) == ids.node_id(5, 8)


def listed():
    """Each row of the page's tables: the files that no earlier row has, and its figure."""
    earlier = set()
    for names, size in re.findall(r"^\| (`.*?) \| ([\d,]+) \|", PAGE, re.MULTILINE):
        files = set()
        for name in re.findall(r"`(.*?)`", names):
            found = [*PACKAGE.glob(name), *ROOT.glob(name)]
            assert found, f"{name} is not there"
            files |= set(found) - earlier
        earlier |= files
        yield names, files, int(size.replace(",", ""))


def lines(files):
    return sum(len(path.read_text().splitlines()) for path in files)


def test_the_page_has_the_sizes_to_within_a_tenth():
    rows = [(names, said, lines(files)) for names, files, said in listed()]
    total = re.search(r"about ([\d,]+) lines", PAGE)[1]
    rows.append(("in all", int(total.replace(",", "")), sum(true for *_, true in rows)))
    assert [row for row in rows if row[1] != pytest.approx(row[2], rel=0.1)] == []


def test_the_page_lists_all_that_a_query_trusts():
    files = [path for _, some, _ in listed() for path in some]
    trusted = [
        "verify",
        "read",
        "query",
        "postgres",
        "manifest",
        "model",
        "core",
        "keyring",
        "dbapi",
    ]
    needed = {path for name in trusted for path in (PACKAGE / name).rglob("*.py")}
    needed |= {*PACKAGE.glob("postgres/wrapper/*.c"), *ROOT.glob("client/*.c")}
    needed |= {*ROOT.glob("client/host/**/*.c"), *ROOT.glob("client/terms/*.c")}
    assert {path for path in needed - set(files) if path.name != "__init__.py"} == set()


@pytest.mark.parametrize(
    "name",
    [
        "query/plan",
        "query/scans",
        "query/repeats.py",
        "read/cache.py",
        "postgres/wrapper",
        "points.c",
    ],
)
def test_the_threat_model_names_what_is_trusted_beside_the_verifier(name):
    assert name in (ROOT / "docs/spec/threat-model.md").read_text()


def test_the_guide_lists_each_package_and_test_area():
    guide = (ROOT / "docs/guides/development.md").read_text()
    packages = {f"`{path.parts[0]}/`" for path in SOURCES if len(path.parts) > 1}
    areas = {f"`{path.parent.name}`" for path in ROOT.glob("test/*/test_*.py")}
    assert {name for name in packages | areas if name not in guide} == set()
