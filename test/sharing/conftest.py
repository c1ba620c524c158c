import copy
from datetime import UTC, datetime, timedelta

import pytest

from pgbulla.keyring import files


@pytest.fixture(autouse=True)
def cheap_passphrases(monkeypatch):
    monkeypatch.setattr(files, "MEMORY", 1 << 20)
    for name in ("BULLA_PASSPHRASE", "BULLA_NEW_PASSPHRASE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def fill():
    """Adds two records a day for devices a and b. Day 0 is 2024-01-01."""

    def fill(world, days, options=None):
        if options is not None:
            world.create(
                "CREATE TABLE air (station text, ts timestamptz, pm integer, wd text)"
                f" WITH (device = 'station', time = 'ts', epoch = '1 day'{options})"
            )
        start = datetime(2024, 1, 1, tzinfo=UTC)
        rows = [
            (name, start + timedelta(day, hours=hour), day * 7 % 50 + hour, "NESW"[day % 4])
            for name in "ab"
            for day in days
            for hour in (0, 13)
        ]
        world.insert("air", rows)

    return fill


@pytest.fixture
def person(tmp_path):
    """A world seen through another keyring, which imports a grant if arguments are given."""
    opened = []

    def person(world, name, *arguments):
        other, file = copy.copy(world), tmp_path / f"{name}.grant"
        other.keys = tmp_path / name
        if arguments:
            granted = world.bulla("grant", name, *arguments, "--out", file)
            assert granted.status == 0, granted.err
            assert other.bulla("keys", "import", file).status == 0
            other.conn, other.said = other.connect(autocommit=True), granted.err
            opened.append(other.conn)
        return other

    yield person
    for conn in opened:
        conn.close()
