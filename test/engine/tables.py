"""The small tables that generated queries read. Their times crowd around changes of offset."""

import random
from datetime import datetime, timedelta
from typing import NamedTuple

from pgbulla.owner import admin
from support import with_extension

# Clocks change within two hours of the first two in New York, Havana and St John's. Samoa skipped a
# day at the third.
CENTRES = [datetime(2024, 11, 3, 5, 30), datetime(2024, 3, 10, 6), datetime(2011, 12, 30, 10)]
WORDS = ["a", "B", "c", "D", "é", "", "a b", "10"]
UUIDS = [f"{digit * 8}-0000-4000-8000-{digit * 12}" for digit in "19af5"]
DEVICES = {"int": [1, 2, 3, 10, 4], "text": ["a", "B", "c", "é", "D"], "uuid": UUIDS}
FLOATS = ["0", "0.25", "-1.5", "2", "3", "7.75", "1024"]
# Sums of these are exact in any order. The special values are rare, or they would hide the rest.
REALS = [*FLOATS * 4, "NaN", "Infinity", "-Infinity"]
NUMBERS = ["0.00", "0.25", "-1.50", "2.00", "3.00", "7.77", "99999.99"]
WIDE = ["0", "1.000001", "-3", "9" * 30 + ".5", "-" + "8" * 29]


class Shape(NamedTuple):
    """Without `ties`, no two rows have the same time."""

    name: str
    device: str
    time: str
    options: str
    rows: int = 28
    ties: bool = True

    @property
    def columns(self):
        """The name and the SQL type of each."""
        own = {"d": self.device, "ts": self.time, "k": "text", "v": "int", "p": "int"}
        own |= {"f": "float8", "n": "numeric(9,2)", "w": "numeric(38,6)", "b": "bool"}
        return own | {"r": "float4"} if PACKED in self.options else own


TERMS = "equality = 'k:words, p:peers, b', ordered = 'v, f, n', summable = 'v, n'"
PACKED = "storage = 'packed'"
FEW = Shape("few", "int", "timestamptz", "epoch = '1 hour'", rows=5)
SHAPES = [
    Shape("plain", "int", "timestamptz", "epoch = '15 min'", rows=40),
    Shape("keyed", "text", "timestamptz", "epoch = '1 hour', key = 'k', skipping = 'v, n, w'"),
    Shape("naive", "uuid", "timestamp", "epoch = '30 min', key = 'p', keys = 8"),
    Shape("spaced", "int", "timestamptz", "epoch = '1 day', skipping = 'v, n'", ties=False),
    Shape("termed", "int", "timestamptz", f"epoch = '1 hour', {TERMS}"),
    Shape("worded", "text", "timestamp", f"skipping = 'v, n', {TERMS}", rows=20),
    Shape("packed", "int", "timestamptz", f"epoch = '15 min', {PACKED}", rows=40),
    Shape("floated", "text", "timestamp", f"epoch = '1 hour', {PACKED}, skipping = 'f, r, v'"),
    FEW,
    Shape("vacant", "int", "timestamptz", "epoch = '1 hour'", rows=0),
]
SITES = {"id": "int", "name": "text", "at": "timestamptz", "u": "uuid"}


def moment(chance):
    near = timedelta(minutes=15 * chance.randint(-8, 8))
    far = timedelta(hours=chance.choice([0] * 12 + [-24, 24, 19, -49, 24 * 7, -24 * 31]))
    off = timedelta(microseconds=chance.choice([0, 0, 0, -1, 1, 500_000, 433_000_000]))
    return chance.choices(CENTRES, [7, 3, 1])[0] + near + far + off


def rows_of(shape):
    """In no order, so that many come late. The last device has none."""
    chance, rows = random.Random(shape.name), []
    while len(rows) < shape.rows:
        time = f"{moment(chance)}Z"
        if shape.ties and rows and chance.random() < 0.15:
            time = chance.choice(rows)[1]
        if shape.ties or all(time != row[1] for row in rows):
            payload = [WORDS, range(-3, 12), range(6), FLOATS, NUMBERS, WIDE, [True, False]]
            payload += [REALS] * ("r" in shape.columns)
            values = [None if chance.random() < 0.1 else chance.choice(each) for each in payload]
            rows.append([chance.choice(DEVICES[shape.device][:-1]), time, *values])
    return rows


def fill(world, shape, rows):
    columns = ", ".join(f"{name} {type}" for name, type in shape.columns.items())
    options = f"device = 'd', time = 'ts', {shape.options}"
    options = with_extension(options, options.removesuffix(f", {TERMS}"))
    world.create(f"CREATE TABLE {shape.name} ({columns}) WITH ({options})")
    with world.session() as session:
        admin.enrol(session, shape.name, {str(DEVICES[shape.device][-1]): None})
    for part in filter(None, (rows[:-8], rows[-8:])):
        with world.conn.transaction():
            world.insert(shape.name, part)
    world.twin.execute(f"ANALYZE {shape.name}")


def create(world):
    for shape in SHAPES:
        fill(world, shape, rows_of(shape))
    chance = random.Random("sites")
    world.raw.execute(f"CREATE TABLE sites ({', '.join(map(' '.join, SITES.items()))})")
    for id, name, u in zip([1, 2, 2, 4, 10, None], WORDS, [*UUIDS, None], strict=False):
        row = [id, name, id and f"{moment(chance)}Z", u]
        world.raw.execute("INSERT INTO sites VALUES (%s, %s, %s, %s)", row)
    world.raw.execute("ANALYZE sites")
