"""Levels and samples, against the verifier that was written from the manual alone."""

import json

import pytest
from spine import reference

from support.sampling import create, fill, sampled, unsalted


def test_siphash_gives_the_example_of_its_paper():
    assert reference.siphash24(bytes(range(16)), bytes(range(15))) == 0xA129CA6149BE45E5


def stored(world, name):
    """The reference's table, and the seals, packs and entries of its first device."""
    master = bytes.fromhex(json.loads((world.keys / "owner.json").read_text())["master"])
    manifest = world.raw.execute("SELECT entry FROM bulla_data.manifest ORDER BY serial")
    table = reference.read_manifest(master, [entry for (entry,) in manifest])[name]
    nodes = world.raw.execute(
        f"SELECT id, node, summary, filter FROM bulla_data.nodes_{table.number}"
    )
    entries = {id: rest for id, *rest in nodes}
    leaves = sorted(id for id in entries if id & 63 == 0 and id >> 38 == 0)
    query = "SELECT seal, pack FROM bulla.prove_epochs(%s, %s::bigint[]) ORDER BY id"
    seals, packs = zip(*world.raw.execute(query, [name, leaves]), strict=True)
    return table, seals, [pack or b"" for pack in packs], entries


@pytest.mark.parametrize(
    ("scheme", "options"),
    [(1, "signing = 'gsc'"), (2, "budget = 500"), (3, "signing = 'gsc', budget = 500")],
)
def test_a_history_of_both_kinds_of_seal(shared_world, scheme, options):
    world, name = shared_world, f"scheme_{scheme}"
    create(world, name, options)
    with unsalted():
        fill(world, name, "a", 60, 10)
    fill(world, name, "a", 120, 60, 60, "1 hour")
    assert world.bulla("heartbeat", name).status == 0
    table, seals, packs, entries = stored(world, name)
    assert [seal[1] for seal in seals] == [scheme] + [scheme + 4] * 3
    twin = world.twin.execute(f"SELECT * FROM {name} ORDER BY n").fetchall()
    assert table.audit(0, seals, packs, entries) == twin

    fields = [reference.Seal(*reference.SEAL.unpack(seal)) for seal in seals]
    levels = [reference.level(s, s.first + n) for s in fields for n in range(s.count)]
    query = "SELECT bulla.record_level(%s, 'a', seq) FROM generate_series(0, 180) seq"
    assert [level for (level,) in world.raw.execute(query, [name])] == [*levels, None]
    if scheme & 1:
        rows, _ = sampled(world, f"SELECT * FROM {name} TABLESAMPLE BERNOULLI (25) ORDER BY n")
        assert rows == [row for row, level in zip(twin, levels, strict=True) if level == 1]
