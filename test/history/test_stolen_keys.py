"""A lying server that also has a device's signing key, against what the owner has pinned."""

import os
import struct
import time

import pytest

from pgbulla import AlteredError, StaleError
from pgbulla.core.crypto import SigningKey
from pgbulla.owner import admin, exclude, routing
from support.stolen import fill, resigned, signing_key
from support.tampering import both_kinds

pytestmark = both_kinds

COUNT = "SELECT count(*) FROM t"
ROWS, SEALED_AT = 24, 40


def replace(session):
    admin.set_signer(session, "t", "a", SigningKey(os.urandom(32)).public)


PINS = {
    "keyring": lambda session: None,
    "replacement": replace,
    "path": lambda session: routing.set_path(session, "t", ["a"], None),
    "exclusion": lambda session: exclude.give_up(session, "t", "a", range(2), "flood"),
}


@pytest.mark.parametrize("pin", PINS)
def test_a_pinned_seal_cannot_be_signed_again_differently(world, pin):
    for epochs in (2, 3, 8):
        world.conn.execute("DROP TABLE IF EXISTS t")
        fill(world, epochs)
        key = signing_key(world)
        with world.session() as session:
            PINS[pin](session)
        world.conn.execute(COUNT)
        [(seals,)] = world.raw.execute("SELECT seals FROM bulla.find_table('t')")
        [(seal,)] = world.raw.execute(f"SELECT seal FROM {seals} WHERE epoch = {epochs - 1}")
        for at, value in ((ROWS, 60), (SEALED_AT, time.time_ns() // 1000)):
            forged = resigned(seal, key, at, struct.pack("<q", value))
            world.raw.execute(f"UPDATE {seals} SET seal = %s WHERE epoch = {epochs - 1}", [forged])
            with pytest.raises(AlteredError, match=f"device 'a', epoch {epochs - 1}"):
                world.conn.execute(COUNT, verify="authentic")


def test_a_replaced_key_proves_no_freshness(world):
    fill(world, 2)
    world.conn.execute(COUNT, max_staleness="1 hour")
    with world.session() as session:
        replace(session)
    with pytest.raises(StaleError, match="replaced"):
        world.conn.execute(COUNT, max_staleness="1 hour")
    verdict = str(world.conn.execute(COUNT).verdict)
    assert "sealed through" not in verdict and "1 whose newest seal proves no freshness" in verdict
    assert world.bulla("status", "--max-staleness", "1 hour").status == 3
