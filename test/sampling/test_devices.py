"""Devices that chain by GSC or keep a budget, through the gateway to the driver."""

from datetime import UTC, datetime, timedelta

import pytest

import pgbulla
from support.broker import temporary_broker
from support.gateway import running_gateway
from support.sampling import create, sampled

START = datetime(2025, 1, 1, tzinfo=UTC)


@pytest.mark.parametrize(
    ("signing", "budget"),
    [("gsc", None), ("gsc", 50), ("dtc", 50)],
    ids=["gsc", "gsc-50", "dtc-50"],
)
def test_a_burst_from_two_devices(shared_world, tmp_path, signing, budget):
    world, name = shared_world, f"{signing}_{budget}".lower()
    create(world, name, f"signing = '{signing}'" + (f", budget = {budget}" if budget else ""))
    for dev in "ab":
        assert world.bulla("device", "add", name, dev, "-o", tmp_path / dev).status == 0
    with temporary_broker() as broker, running_gateway(world.dsn, "--mqtt", broker.url):
        for dev in "ab":
            journal = tmp_path / f"{dev}.journal"
            with pgbulla.Device(tmp_path / dev, journal, mqtt=broker.url) as device:
                for n in range(300):
                    device.append({"ts": START + timedelta(seconds=n), "n": n})
                device.flush()
    [(stored,)] = world.raw.execute(f"SELECT count(*) FROM {name}")
    assert 0 < stored <= budget if budget else stored == 600
    totals = world.conn.execute(f"SELECT count(*), sum(n), max(n) FROM {name}").fetchone()
    assert totals == (600, 299 * 300, 299)
    rows, sample = sampled(world, f"SELECT * FROM {name} TABLESAMPLE BERNOULLI (100)")
    assert (len(rows), sample.population) == (stored, 600)
    assert world.audit().findings == []
