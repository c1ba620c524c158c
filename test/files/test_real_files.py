"""The real exports, against Python's own reading of them."""

import csv
from collections import Counter
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import pytest

from support import REAL_DATA, needs_real_data
from support.files import read

pytestmark = needs_real_data


def iso(text):
    return datetime.fromisoformat(text + "Z")


def hobo(text):
    moment = datetime.strptime(text, "%m/%d/%y %I:%M:%S %p")
    return moment.replace(tzinfo=timezone(timedelta(hours=-8)))


def fitbit(text):
    return datetime.strptime(text, "%m/%d/%Y %I:%M:%S %p").replace(tzinfo=UTC)


def beijing(_, r):
    return r[17], datetime(*map(int, r[1:5]), tzinfo=UTC), r[0], *r[5:17]


# The files, the lines before their data, and a row of cells in the order of the inferred table.
EXPORTS = {
    "beijing/*Aotizhongxin*": (1, beijing),
    "fitbit/*": (1, lambda _, r: (r[0], fitbit(r[1]), r[2])),
    "hobo/*": (2, lambda name, r: (name, hobo(r[1]), r[0], *r[2:])),
    "nab/*": (1, lambda name, r: (name, iso(r[0]), r[1])),
    "occupancy/*": (1, lambda name, r: (name, iso(r[1]), *r[2:])),
}


def typed(cell, kind):
    if cell in ("", "NA"):
        return None
    if kind.exact:
        return Decimal(cell)
    return float(cell) if kind.name == "double precision" else cell


@pytest.mark.parametrize("pattern", EXPORTS)
def test_every_value_arrives(pattern):
    skip, arrange = EXPORTS[pattern]
    paths = sorted(REAL_DATA.glob(pattern))
    source, rows = read(paths, device_from_filename=not pattern.startswith(("beijing", "fitbit")))
    expected = Counter()
    for path in paths:
        for cells in list(csv.reader(path.read_text("utf-8-sig").splitlines()))[skip:]:
            pairs = zip(arrange(path.stem, cells), source.schema.columns, strict=True)
            expected[tuple(typed(cell, column.type) for cell, column in pairs)] += 1
    assert Counter(rows) == expected
    assert not source.rounded
