"""An auditor with public keys alone, against each way of tampering with what is stored."""

import pytest

from support.tampering import holders, tamper

FLIP = "set_byte({0}, {1}, get_byte({0}, {1}) # 1)"
RECORD = "device = 'b' AND seq = 4"
LEAF = "id = bulla.node_id(1, 2, 0)"
LIES = [
    f"UPDATE air SET payload = {FLIP.format('payload', 2)} WHERE {RECORD}",
    f"UPDATE air SET time = time + '1 s' WHERE {RECORD}",
    f"DELETE FROM air WHERE {RECORD}",
    f"INSERT INTO air SELECT * FROM air WHERE {RECORD}",
    f"INSERT INTO air SELECT device, 99, time, payload FROM air WHERE {RECORD}",
    f"INSERT INTO air SELECT 'z', 0, time, payload FROM air WHERE {RECORD}",
    "UPDATE air SET seq = 9 - seq WHERE device = 'b' AND seq IN (4, 5)",
    "UPDATE air SET device = translate(device, 'ab', 'ba') WHERE seq = 4",
    f"UPDATE {{seals}} SET seal = {FLIP.format('seal', 300)} WHERE device = 1 AND epoch = 2",
    f"UPDATE {{seals}} SET seal = {FLIP.format('seal', 40)} WHERE device = 1 AND epoch = 4",
    "DELETE FROM {seals} WHERE device = 1 AND epoch = 2",
    f"UPDATE {{nodes}} SET node = {FLIP.format('node', 33)} WHERE {LEAF}",
    f"UPDATE {{nodes}} SET summary = {FLIP.format('summary', 0)} WHERE id & 63 = 1",
    f"UPDATE {{nodes}} SET filter = {FLIP.format('filter', 0)} WHERE {LEAF}",
    f"DELETE FROM {{nodes}} WHERE {LEAF}",
    # The newest epoch and then a whole device, each without a trace.
    "DELETE FROM {seals} WHERE device = 1 AND epoch = 4; DELETE FROM air WHERE device = 'b'"
    " AND seq >= 8; DELETE FROM {nodes} WHERE id = bulla.node_id(1, 4, 0)",
    "DELETE FROM {seals} WHERE device = 1; DELETE FROM {nodes} WHERE id >> 38 = 1;"
    " DELETE FROM air WHERE device = 'b'",
    f"UPDATE bulla_data.manifest SET entry = {FLIP.format('entry', 80)} WHERE serial = 1",
    "DELETE FROM bulla_data.manifest WHERE serial = (SELECT max(serial) FROM bulla_data.manifest)",
]
BUDGET_LIES = [
    "DELETE FROM air WHERE ctid = (SELECT min(ctid) FROM air)",
    f"UPDATE air SET payload = {FLIP.format('payload', 2)} WHERE seq > 4",
    "DELETE FROM air; UPDATE bulla_data.levels SET round = 17",
]


@pytest.mark.parametrize(
    ("options", "lies"),
    [
        ("", LIES),
        (", storage = 'packed'", LIES),
        pytest.param(", storage = 'rows'", LIES[:8], marks=pytest.mark.extension),
        pytest.param(", signing = 'gsc'", LIES[:8], marks=pytest.mark.extension),
        pytest.param(", budget = 3", BUDGET_LIES, marks=pytest.mark.extension),
    ],
    ids=["dtc", "columnar epochs", "packs of records", "gsc", "budget"],
)
def test_each_lie_is_found(world, fill, person, options, lies):
    fill(world, range(5), f", key = 'wd'{options}")
    if "'rows'" in options:
        world.conn.execute("ALTER TABLE air SET (storage = 'packed')")
    auditor = person(world, "auditor", "--audit-only")
    records, seals, nodes = holders(world.raw, "air")
    stored = records, seals, nodes, "bulla_data.manifest", "bulla_data.levels"
    for at, name in enumerate(stored):
        world.raw.execute(f"CREATE TEMP TABLE saved_{at} AS TABLE {name}")
    for lie in reversed(lies):
        tamper(world.raw, lie.format(seals=seals, nodes=nodes))
        assert auditor.bulla("audit").status == 3, lie
        for at, name in enumerate(stored):
            world.raw.execute(f"DELETE FROM {name}; INSERT INTO {name} TABLE saved_{at}")
    assert auditor.bulla("audit").status == 0
