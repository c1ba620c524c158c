"""The pages that a newcomer reads first."""

import os
import re
import subprocess

import pytest

from support import ROOT
from support.broker import free_port, wait_for
from support.manual import following
from support.world import BULLA

JARGON = ["epoch", "seal", "manifest", "pin", "keyring", "verdict", "roster", "blob", "journal"]
# What differs from run to run: times of sealing, a load's name, and ciphertext.
VARYING = re.compile(r"(?!2025-03)\d{4}-\d\d-\d\d [\d:.]+(\+00)? *|(?<=load )\w{12}|\\x\w+")


def lines(text):
    return [" ".join(VARYING.sub("", line).split()) for line in text.splitlines()]


def test_the_tutorial_prints_what_it_shows(tmp_path):
    # The keyring is that of the README's test, with which this shares the local server.
    variables = os.environ | {"BULLA_CFLAGS": "-O0 -g0 -w"}
    try:
        with following("docs/tutorial.md", tmp_path, variables, {"18830": free_port()}) as page:
            printed = [page.run() for _ in range(8)]
            printed.append(page.run(status=3))
            printed += [page.run() for _ in range(3)]
            page.start()
            gateway = page.start()
            wait_for(lambda: gateway.read_text().count(": connected") == 2, "the gateway")
            printed += [page.run() for _ in range(len(page.left))]
    finally:
        subprocess.run([BULLA, "local", "stop"], capture_output=True)
    text = (ROOT / "docs/tutorial.md").read_text()
    blocks = re.findall(r"^```(\w*)\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)
    shown = lines("".join(text for kind, text in blocks if not kind and "-->" not in text))
    printed = lines("".join(printed))
    assert len(shown) > 15
    assert [line for line in shown if line not in printed and line.strip("-+.")] == []


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md", "docs/overview.md"])
def test_a_word_is_explained_or_linked_where_it_first_appears(page):
    prose = re.sub(r"```.*?```|`.*?`|\]\(.*?\)", "", (ROOT / page).read_text(), flags=re.DOTALL)
    for word in JARGON:
        if first := re.search(rf"(\*\*|\[)?\b{word}(s|ed|ned)?\b", prose, re.IGNORECASE):
            assert first[1], f"{word!r} is not in bold or a link"
