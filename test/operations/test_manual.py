"""The manual's commands work as written, and its links lead somewhere."""

import gzip
import json
import os
import re
import subprocess
from contextlib import ExitStack
from datetime import datetime, timedelta

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from support import ROOT
from support.clusters import second_server
from support.manual import AIR, PAGES, commands, following
from support.servers import temporary_database
from support.world import BULLA

START = datetime(2015, 12, 31)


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
    spell = {"make ": f"make -C {ROOT} --assume-old=setup "}
    unoptimised = os.environ | {"BULLA_CFLAGS": "-O0 -g0 -w"}
    with following("README.md", home, unoptimised, spell) as page:
        assert "verification failed: missing" in page.run()
        one_test = f"{__file__}::test_links[README.md] --basetemp {home.parent}/inner -n1"
        assert "1 passed" in page.run(PYTEST_ADDOPTS=one_test, MAKEFLAGS="")
        try:
            assert "verdict: complete: air by summaries, 2 devices" in page.run(5)
            assert "complete" in page.run()
        finally:
            subprocess.run([BULLA, "local", "stop"], check=True)


def test_failures(home):
    then_warn = {"ForkWarning)": "ForkWarning); warnings.warn('twice', pgbulla.ForkWarning)"}
    with following("docs/guides/failures.md", home, spell=then_warn) as page:
        assert "ForkWarning: twice" in page.run(prelude="import pgbulla", status=1)


def test_loading(world, home):
    world.conn.execute(AIR)
    (home / "speed_6005.csv").write_text("timestamp,value\n2015-08-31 18:22:00,90\n")
    line = json.dumps({"ts": "2020-01-01 00:00", "pm25": 1, "temp": 2, "wd": "N"})
    (home / "log.jsonl.gz").write_bytes(gzip.compress(line.encode()))
    with following("docs/guides/loading.md", home, world.environment) as page:
        page.finish()
    counts = "SELECT (SELECT count(*) FROM air), (SELECT count(*) FROM traffic)"
    assert world.conn.execute(counts).fetchall() == [(145, 1)]


def test_queries(loaded, home):
    loaded.conn.execute(
        "CREATE TABLE tags (reader text, ts timestamptz, tag text)"
        " WITH (device = 'reader', time = 'ts', key = 'tag')"
    )
    with following("docs/guides/queries.md", home, loaded.environment) as page:
        assert "by summaries" in page.run()
        assert page.run().count("by freshness proof") == 3
        assert "107.0" in page.finish()


def test_outsiders(loaded, home):
    with following("docs/guides/outsiders.md", home, loaded.environment) as page:
        assert "discloses of air: each column's count" in page.run()
        assert "213.5" in page.finish()


def test_views_and_reference_tables(loaded, home):
    with following("docs/guides/views.md", home, loaded.environment) as page:
        assert "air by summaries, 1 device" in page.run()
    with following("docs/guides/reference-tables.md", home, loaded.environment) as page:
        said = page.run()
        assert "Dongcheng" in said and "1 device" in said and "sites as a reference table" in said
        assert "loaded 2 rows" in page.finish()


def test_reference(world, home):
    with following("docs/reference/driver.md", home, world.environment) as page:
        page.run()
        assert "[(None,)] complete" in page.run(prelude="dsn, path, start = None, None, 'now'")
        assert "[] complete" in page.run()


@pytest.mark.extension
def test_server(loaded, home):
    with following("docs/reference/server.md", home, loaded.environment) as page:
        assert len(re.findall(r"\| t$", page.run(psql=loaded.dsn), re.MULTILINE)) == 25
        assert len(re.findall(r"\| t$", page.run(psql=loaded.dsn), re.MULTILINE)) == 3


@pytest.mark.extension
def test_sampling(world, home):
    with following("docs/guides/sampling.md", home, world.environment) as page:
        page.run()
        assert (
            world.bulla("load", "air", "--drop=temp", "--drop=wd", *home.glob("exports/*"))[0] == 0
        )
        assert "verdict: sample" in page.run()


def test_keys(loaded, home):
    ann = home / "ann"
    identity = loaded.bulla("keys", "identity", "--keys", ann).out.strip()
    with following("docs/guides/keys.md", home, loaded.environment, {"ANNS_KEY": identity}) as page:
        page.run()
        assert (home / "keys.backup").exists()
        assert identity in page.run(BULLA_KEYS=ann)
        page.run()
        page.run(BULLA_KEYS=ann)
        with loaded.connect(keys=ann) as conn:
            granted = "station = 'Dongsi' AND ts >= '2016-01-01' AND ts < '2017-01-01'"
            assert conn.execute(f"SELECT FROM air WHERE {granted}").rowcount == 48
        assert "only the part with device 'Dongsi'" in page.run(BULLA_KEYS=ann)
        page.run()
    assert "ann" not in loaded.bulla("keys", "list").out


@pytest.mark.extension
def test_operations(server, home):
    """Roles outlive a database, so this has a server of its own."""
    with second_server(server) as own, temporary_database(own) as dsn:
        owner = make_conninfo(dsn, user="owner")
        variables = os.environ | {"BULLA_DSN": owner, "BULLA_KEYS": str(home / "keys")}
        spell = {"sensors": conninfo_to_dict(dsn)["dbname"]}
        with following("docs/guides/operations.md", home, variables, spell) as page:
            page.run(psql=dsn)
            prelude = f'bulla init; bulla sql "{AIR}"; bulla load air exports/*.csv'
            subprocess.run(["bash", "-ec", prelude], cwd=home, env=page.variables, check=True)
            page.run(psql=owner)
            with temporary_database(own) as restored:
                assert "144 records" in page.finish(NEW_DSN=restored)


@pytest.mark.extension
def test_shards(loaded, home, machines):
    with ExitStack() as stack:
        shards = [stack.enter_context(temporary_database(machine)) for machine in machines]
        spell = {}
        for name, shard in zip(("east", "west"), map(conninfo_to_dict, shards), strict=True):
            place = "host '{host}', port '{port}', dbname '{dbname}'".format(**shard)
            spell |= {f"host '{name}.example', dbname 'sensors'": place}
            spell |= {"user 'owner'": f"user '{shard['user']}'"}
        with following("docs/guides/shards.md", home, loaded.environment, spell) as page:
            page.run(psql=shards[0])
            with psycopg.connect(shards[1]) as west:
                west.execute("CREATE EXTENSION bulla")
            page.finish(psql=loaded.dsn)
        assert loaded.raw.execute("SELECT FROM ONLY air").fetchall() == []
        assert (loaded.audit().records, loaded.audit().findings) == (144, [])
