"""A table with a column of every type, for the tests of terms."""

import datetime as dt
import math
import random
import uuid
from decimal import Decimal

COLUMNS = """station text, ts timestamptz, pm numeric(6,1), n integer, big bigint NOT NULL,
    wd text, f double precision, r real, ok boolean, day date, seen timestamp, tag uuid,
    raw bytea, wide numeric(30,2), note text"""
START = dt.datetime(2024, 3, 30, tzinfo=dt.UTC)


def rows(count, seed=1):
    draw = random.Random(seed)

    def maybe(*values):
        return None if draw.random() < 0.1 else draw.choice(values)

    return [
        (
            f"s{i % 3}",
            START + dt.timedelta(minutes=17 * i, seconds=seed),
            maybe(Decimal(draw.randint(-300, 900)) / 10, Decimal(11), Decimal(0)),
            maybe(draw.randint(-5, 5), draw.randint(-(2**20), 2**20)),
            draw.choice([-(2**63), 2**63 - 1, i, 2**53 + i % 3]),
            maybe("", "0", "N", "NE", "NW", "n", "é", "it's 100%"),
            maybe(draw.uniform(-3, 3), 0.1, math.inf, -math.inf, math.nan, 0.0),
            maybe(0.1, 1.5, -2.25),
            maybe(True, False),
            maybe(dt.date(1969, 12, 25) + dt.timedelta(draw.randint(0, 20))),
            maybe(dt.datetime(2024, 1, 1) + dt.timedelta(hours=draw.randint(-30, 30))),
            maybe(uuid.UUID(int=draw.randint(0, 5) << 125)),
            maybe(b"", b"\0", b"\0\0", b"\xff"),
            maybe(Decimal(draw.randint(-9, 9)) * 10**24, Decimal("0.01")),
            f"note {i}",
        )
        for i in range(count)
    ]


def fill(world, count, terms, table="air"):
    options = ", ".join(filter(None, ["device = 'station', time = 'ts', epoch = '6 hours'", terms]))
    world.create(f"CREATE TABLE {table} ({COLUMNS}) WITH ({options})")
    world.insert(table, rows(count))
