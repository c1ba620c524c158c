import os
import re
import signal

from fog.premises import Premises
from support.broker import temporary_broker, wait_for
from support.manual import following


def test_the_page(tmp_path):
    farm, mill = Premises(tmp_path, ""), tmp_path / "mill"
    other = farm.fog("key", "--keys", mill)
    variables = os.environ | {
        "BULLA_KEYS": str(tmp_path / "keys"),
        "FARM": farm.owner,
        "MILL": other,
    }
    with (
        temporary_broker() as broker,
        following(
            "docs/guides/fog.md",
            tmp_path,
            variables | {"MQTT": broker.url},
            {"mqtt://127.0.0.1": broker.url},
        ) as page,
    ):
        page.run(4)
        _, printed, _ = page.start(), page.start(), page.start()
        wait_for(lambda: farm.fog("status", farm.site).count("waiting") == 2, "both to ask", 90)
        assert "now has 2 things" in page.run(3)
        line = r"\+00:00 roof air/roof \w+ "
        wait_for(lambda: re.search(line, printed.read_text()), "a message", 90)
        os.killpg(page.services[1].pid, signal.SIGKILL)
        page.services[1].wait()
        assert page.run(prelude="import pgbulla").startswith("roof air/roof b'")

        farm.write_policy(f'peers.mill.key = "{other}"')
        page.run(3)
        farm.write_policy(f'peers.farm.key = "{farm.owner}"')
        page.run(BULLA_KEYS=mill)
        assert "now federated" in page.run()


def test_the_direct_protocol_has_no_third_step(tmp_path):
    farm, mill = Premises(tmp_path, ""), tmp_path / "mill"
    other, letter = farm.fog("key", "--keys", mill), tmp_path / "letter"
    farm.fog("federate", farm.site, farm.owner, other, "--protocol", "direct", "--out", letter)
    for keys, peer in ((tmp_path / "keys", other), (mill, farm.owner)):
        farm.write_policy(f'peers.neighbour.key = "{peer}"')
        owner = "--keys", keys, "--policy", tmp_path / "fog.toml"
        farm.fog("blind", letter, "--out", letter, *owner)
    farm.fog("install", farm.site, letter)
    assert "federat" in farm.fog("status", farm.site)
