"""The guide's commands work as written."""

import re
import subprocess

from pgbulla.errors import VerificationError
from pgbulla.serve.refusals import explanation
from support import ROOT
from support.broker import free_port, wait_for
from support.manual import AIR, following


def test_serve(world, tmp_path):
    world.conn.execute(AIR)
    world.conn.execute("INSERT INTO air VALUES ('roof', now())")
    spell, printed = {"5433": free_port()}, tmp_path / "serve.dsn"
    with following("docs/guides/serve.md", tmp_path, world.environment, spell) as page:
        page.start()
        wait_for(lambda: printed.exists() and printed.read_text(), "the DSN")
        assert "complete: air by summaries, 1 device" in page.run()
        log = page.start()
        wait_for(log.read_text, "the DSN")
        dsn = log.read_text().split()[0]
        assert dsn.startswith("postgresql://analyst:") and f"127.0.0.1:{spell['5433']}" in dsn
        query = ["psql", "-XAt", dsn, "-c", "SELECT station FROM air"]
        assert subprocess.check_output(query, env=page.variables) == b"roof\n"


def test_each_failed_check_has_its_own_sqlstate_there():
    kinds = [VerificationError, *VerificationError.__subclasses__()]
    states = {explanation(kind("a problem"))[0]: kind.kind for kind in kinds}
    page = (ROOT / "docs/guides/serve.md").read_text()
    listed = dict(re.findall(r"^\| `(VB...)` \| ([a-z ]*[a-z])", page, re.MULTILINE))
    assert listed == states | {"VB000": "any other failed check"} and len(states) == len(kinds)
