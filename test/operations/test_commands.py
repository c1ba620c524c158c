"""The commands that the manual gives in tables and prose, where no page's test reaches them."""

import argparse
import re
import shlex
from contextlib import chdir

import pytest

from pgbulla import cli
from pgbulla.server.connection import VERSION
from support import ROOT
from support.manual import AIR, PAGES, commands, mentions
from support.tampering import tamper

EXPORT = "Exported 2024-05-01\nstation,ts,pm25,temp,wd\n" + "".join(
    f"Dongsi,2016-01-0{day} 12:00,{day},20,N\n" for day in (1, 2, 3)
)
# Each command, in order, with something that it prints.
TOUR = [
    ("bulla --version", f"bulla {VERSION}\n"),
    ("bulla load --help", "--skip N"),
    ("bulla init", "set up already"),
    (f'bulla sql "{AIR}"', "CREATE TABLE"),
    ("bulla load air export.csv --skip 1", "3 rows"),
    ("bulla sql 'EXPLAIN ANALYZE SELECT * FROM air'", "Records read: 3"),
    ("bulla sql 'TABLE air' --format csv --output copy.csv", "verdict: complete"),
    ("bulla sql \"SET TIME ZONE 'Asia/Tokyo'; SHOW timezone\"", "Asia/Tokyo"),
    (
        "bulla sql \"BEGIN; INSERT INTO air VALUES ('x', now()); ROLLBACK; TABLE air\"",
        "(3 rows)",
    ),
    ("bulla heartbeat air Dongsi", "sealed 1 device"),
    ("bulla prune air --before 2016-01-02 --no-rewrite", "pruned 1 record"),
    ("bulla exclusions air --format csv", "older than 2016-01-02"),
    ("bulla device add air roof", "-1\n"),
    ("bulla path keygen mast", "wrote mast.key"),
    ("bulla path set air roof --via mast.relay", "restart the gateways"),
    ("bulla path list", "air, 'roof', from epoch 0: mast"),
    ("bulla path clear air roof", "restart the gateways"),
    ("bulla device retire air roof", "retired"),
    ("bulla device list air --format csv", "roof,retired"),
    ("bulla keys rotate air", "generation 1"),
    ("bulla keys rotate --resume", "generation 1"),
    ("bulla device replace air roof --out new.blob --header new.h", "wrote new.h and new.blob"),
    ("bulla keys backup --out keys.backup", "wrote keys.backup"),
    ("bulla keys restore keys.backup --keys restored", "restored the keyring"),
    ("bulla keys passphrase --keys restored", "has the new passphrase"),
    ("bulla keys list", "not yet seen at generation 1: roof"),
    ("bulla maintain air", "0 records filled in"),
    ("bulla init --start-over", "a restore undoes"),
    ("bulla audit air", "2 records"),
]


def options_of_commands(parser, words=("bulla",)):
    """Each command's words, with the long name of each of its options."""
    found = {words: set()}
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, subparser in action.choices.items():
                found |= options_of_commands(subparser, (*words, name))
        elif action.option_strings:
            found[words].add(max(action.option_strings, key=len))
    return found


COMMANDS = options_of_commands(cli._parser([]))
OPTIONS = set().union(*COMMANDS.values())
FOLLOWED = "".join(text for page in PAGES for _, text in commands(page))


def options_in(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", text))


def test_the_tour(world, tmp_path, monkeypatch):
    monkeypatch.setenv("BULLA_NEW_PASSPHRASE", "correct horse")
    (tmp_path / "export.csv").write_text(EXPORT)
    with chdir(tmp_path):
        for command, expected in TOUR:
            ran = world.bulla(*shlex.split(command)[1:])
            assert ran.status == 0 and expected in ran.out + ran.err, (command, ran)
    assert len((tmp_path / "copy.csv").read_text().splitlines()) == 4


def test_only_explain_analyze_reads_the_records(world):
    world.conn.execute(AIR)
    world.conn.execute("INSERT INTO air VALUES ('roof', '2016-01-01', 1)")
    world.raw.execute("SET session_replication_role = replica")
    tamper(world.raw, "UPDATE air SET payload = set_bit(payload, 0, 1 - get_bit(payload, 0))")
    assert world.bulla("sql", "EXPLAIN SELECT * FROM air").status == 0
    assert world.bulla("sql", "EXPLAIN ANALYZE SELECT * FROM air").status == cli.UNVERIFIED


def test_each_command_is_in_the_tour_or_on_a_page_that_is_followed():
    run = FOLLOWED + "".join(text for text, _ in TOUR)
    left = [words for words in COMMANDS if " ".join(words) not in run]
    assert left == [("bulla", "fog", "status")], "which that page's test waits on"


def test_each_option_is_in_the_manual_and_in_a_test():
    manual = "".join((ROOT / page).read_text() for page in PAGES)
    run = FOLLOWED + "".join(path.read_text() for path in (ROOT / "test").rglob("*.py"))
    assert OPTIONS - options_in(manual) == set()
    assert OPTIONS - options_in(run) == set()


@pytest.mark.parametrize("page", PAGES)
def test_what_a_page_mentions_exists(page):
    for mention in mentions(page):
        if mention.startswith("--") and mention != "--gc-sections":  # the linker's
            assert options_in(mention) <= OPTIONS, mention
        elif mention.startswith("bulla "):
            words = tuple(re.match(r"[a-z]+( [a-z]+)*", mention)[0].split())
            command = max((known for known in COMMANDS if words[: len(known)] == known), key=len)
            has_subcommands = any(known[:-1] == command for known in COMMANDS)
            assert command == words or not has_subcommands, mention
            assert options_in(mention) <= COMMANDS[command], mention
