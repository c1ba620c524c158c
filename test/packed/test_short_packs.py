"""The stored form of a pack: C and SQL agree with each other, and with the format's page."""

import random
import struct

import pytest

from pgbulla.core.short_packs import lengthen, shorten
from pgbulla.model.schema import MAX_TIME, MIN_TIME


def pack_of(times, sizes, first=0):
    return b"".join(
        struct.pack("<QqI", seq, time, size) + bytes([seq % 251]) * size
        for seq, (time, size) in enumerate(zip(times, sizes, strict=True), first)
    )


def test_the_example_of_the_page():
    pack = pack_of([0, 10_000_000, 20_000_000, 31_000_000], [41, 41, 57, 41], first=7)
    header = struct.pack("<qQIqqQBqQB", -1, 7, 4, 0, 10_000_000, 1_000_000, 1, 41, 16, 1)
    payloads = b"".join(bytes([seq]) * size for seq, size in enumerate([41, 41, 57, 41], 7))
    assert shorten(pack) == header + bytes([0, 0, 0, 0, 0, 1, 1, 0]) + payloads


@pytest.mark.extension
def test_any_pack_comes_back(shared_world):
    draw, shortened = random.Random(1), 0
    for _ in range(200):
        count, unit = draw.choice([0, 1, 3, 4, 50, 300]), draw.choice([1, 1000, 10**7])
        spread, start = draw.choice([0, 3, 70_000]), draw.randrange(-(10**15), 10**15)
        times = [start + unit * (100 * i + draw.randint(-spread, spread)) for i in range(count)]
        if draw.random() < 0.1:
            times = [draw.choice([MIN_TIME, MAX_TIME, 0]) for _ in times]
        sizes = [16 + draw.choice([0, 0, 16, 5000]) * bool(spread) for _ in times]
        pack = pack_of(times, sizes, draw.choice([0, 2**61]))
        stored = shorten(pack)
        shortened += stored != pack
        assert len(stored) <= len(pack) and lengthen(stored) == pack
        query = "SELECT bulla.shorten_pack(%b), bulla.whole_pack(%b), bulla.lengthen_pack(%b)"
        answers = shared_world.raw.execute(query, [pack, stored, stored], binary=True).fetchone()
        assert answers == (stored, pack, pack)
    assert shortened > 50


def test_a_steady_board_costs_nothing_for_each_record():
    assert len(shorten(pack_of(range(0, 3600, 10), [33] * 360))) == 62 + 360 * 33


@pytest.mark.parametrize("damage", [lambda pack: pack[:-1], lambda pack: pack[:53] + pack[106:]])
def test_what_is_not_an_epoch_is_stored_as_it_is(damage):
    pack = damage(pack_of(range(20), [33] * 20))
    assert shorten(pack) == pack


def test_a_changed_byte_gives_another_pack_of_bounded_size():
    pack = pack_of([i * i for i in range(9)], [16, 32, 48] * 3)
    stored = shorten(pack)
    # The first record's step is not used.
    for at in {*range(len(stored))} - {62}:
        for bit in (1, 128):
            lie = lengthen(stored[:at] + bytes([stored[at] ^ bit]) + stored[at + 1 :])
            assert lie != pack and len(lie) < 2.25 * len(stored)
