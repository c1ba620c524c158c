"""A server that changes, swaps or leaves out blocks, and a writer that signs bad ones.

Other areas tell their lies of both kinds of table, mostly through support.tampering. These run on
rows alone:
- lies about terms, budgets, verified samples and unsealed rows, which packed tables do not have
- lies about the manifest, its objects and the fog, in which a table's storage has no part
- tests of how a command reports a lie, forks and restores, which touch the same seals on each kind
"""

import json
import struct

import pyarrow as pa
import pytest
from spine import reference

from pgbulla import AlteredError, MissingError
from pgbulla.core.binding import CoreError
from pgbulla.core.epochs import read_epochs
from pgbulla.core.history import parse_nodes
from pgbulla.server.proofs import Prover
from pgbulla.verify.window import ALL_TIME
from support.world import temporary_world

LEAF, BLOCKS = reference.node_id(1, 2, 0), 5
ONE_COLUMN = "SELECT v FROM air ORDER BY station, ts"
TREE = 1 + 4 * (BLOCKS + 1)


@pytest.fixture(scope="module")
def filled(server, tmp_path_factory):
    with temporary_world(server, tmp_path_factory.mktemp("keys"), "packed") as world:
        world.create(
            "CREATE TABLE air (station text, ts timestamptz, u int, v int, w float8, t text)"
            " WITH (device = 'station', time = 'ts')"
        )
        world.both(
            "INSERT INTO air SELECT s, timestamptz '2024-01-01Z' + i * interval '10 min', i, -i,"
            " i / 10.0, 't' || i FROM unnest('{a, b}'::text[]) s, generate_series(0, 29) i"
        )
        yield world


def pack_of(world, leaf=LEAF):
    return world.raw.execute(
        "SELECT pack FROM bulla_data.packs_1 WHERE id = %s", [leaf]
    ).fetchone()[0]


@pytest.fixture
def store(filled):
    """Replaces one epoch's pack until the test ends."""

    def store(pack):
        filled.raw.execute("UPDATE bulla_data.packs_1 SET pack = %s WHERE id = %s", [pack, LEAF])

    honest = pack_of(filled)
    yield store
    store(honest)


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def with_block(pack, block):
    """As column v, under an index that is true of it."""
    blocks = reference.blocks_of(pack, BLOCKS)
    return reference.whole_pack([*blocks[:2], block(blocks), *blocks[3:]])


def of_another(pack, other):
    return with_block(pack, lambda _: reference.blocks_of(other, BLOCKS)[2])


LIES = {
    "a changed block": lambda pack, _: with_block(pack, lambda blocks: flipped(blocks[2], 9)),
    "another column's block": lambda pack, _: with_block(pack, lambda blocks: blocks[1]),
    "another epoch's block": of_another,
    "a longer block": lambda pack, _: with_block(pack, lambda blocks: blocks[2] + bytes(32)),
    "an empty block": lambda pack, _: with_block(pack, lambda _: b""),
    "changed times": lambda pack, _: flipped(pack, reference.index_size(BLOCKS) + 15),
    "a wrong offset": lambda pack, _: flipped(pack, 1 + 4 * 2),
    "offsets past all bounds": lambda pack, _: pack[:1] + b"\xff" * 12 + pack[13:],
    "a wrong sibling": lambda pack, _: flipped(pack, TREE + 32 * 3),
    "another epoch's pack": lambda _, other: other,
    "a block less": lambda pack, _: reference.whole_pack(reference.blocks_of(pack, BLOCKS)[:-1]),
    "half an index": lambda pack, _: pack[:100],
    "nothing": lambda *_: b"",
}


@pytest.mark.parametrize("lie", LIES)
def test_a_query_and_the_audit_name_the_epoch(filled, store, lie):
    store(LIES[lie](pack_of(filled), pack_of(filled, reference.node_id(0, 2, 0))))
    with pytest.raises((AlteredError, MissingError)) as caught:
        filled.conn.execute(ONE_COLUMN)
    found = [(error.device, error.epoch) for error in (caught.value, *filled.audit().findings)]
    assert found == [("b", 2)] * 2


def test_damage_to_a_column_that_is_not_read_leaves_the_answer_right(filled, store):
    store(flipped(pack := pack_of(filled), len(pack) - 1))
    filled.same(ONE_COLUMN)
    with pytest.raises(AlteredError):
        filled.conn.execute("SELECT t FROM air")
    assert [error.epoch for error in filled.audit().findings] == [2]


@pytest.mark.parametrize("blocks", [[0], [2], [0, 1], [0, 3], [0, 1, 2]])
def test_a_true_selection_of_other_blocks_is_refused(filled, monkeypatch, blocks):
    ask = Prover.epochs
    monkeypatch.setattr(
        Prover, "epochs", lambda self, ids, asked: ask(self, ids, asked._replace(blocks=blocks))
    )
    with pytest.raises((AlteredError, MissingError)):
        filled.conn.execute(ONE_COLUMN)


def test_the_audit_takes_no_selection_for_a_pack(filled, store):
    store(reference.selection(reference.blocks_of(pack_of(filled), BLOCKS), range(BLOCKS)))
    assert [error.epoch for error in filled.audit().findings] == [2]


class Epoch:
    """One epoch, for the core to read from bytes that a test chooses."""

    def __init__(self, world):
        [(self.seal,)] = world.raw.execute(
            "SELECT seal FROM bulla.prove_seals('air', %s)", [[LEAF]]
        )
        [(self.leaf,)] = world.raw.execute(f"SELECT node FROM bulla_data.nodes_1 WHERE id = {LEAF}")
        self.blocks = reference.blocks_of(pack_of(world), BLOCKS)
        with world.session() as session:
            self.table = session.read(lambda snapshot: snapshot.table("air"))
            self.keys = session.keyring.range_keys(self.table, 1)

    def read(self, pack, column):
        columns, leaves = [self.table.schema.payload[column - 1]], parse_nodes(self.leaf)
        found = read_epochs(
            self.table.layout, columns, ALL_TIME, leaves, [self.keys], [self.seal, pack]
        )
        return [value for _, rows in found for value in rows.values[columns[0]].to_pylist()]


def test_every_byte_of_a_selection_is_checked(filled):
    epoch = Epoch(filled)
    honest = reference.selection(epoch.blocks, [0, 2])
    assert epoch.read(honest, 2) == [-i for i in range(12, 18)]
    lies = [f(honest, at) for at in range(len(honest)) for f in (flipped, lambda d, at: d[:at])]
    for pack in [*lies, honest + b"\0"]:
        with pytest.raises(CoreError):
            epoch.read(pack, 2)


def signed_with(world, number, encoded, size=None):
    """Reads an epoch whose device signed this as one block, compressed."""
    epoch = Epoch(world)
    seal = reference.Seal(*reference.SEAL.unpack(epoch.seal))
    entries = [
        e for (e,) in world.raw.execute("SELECT entry FROM bulla_data.manifest ORDER BY serial")
    ]
    master = bytes.fromhex(json.loads((world.keys / "owner.json").read_text())["master"])
    key = reference.read_manifest(master, entries)["air"].stream_key(
        seal, reference.path(seal.period), 1, 0
    )
    frame = pa.compress(encoded, "zstd", asbytes=True)
    plain = struct.pack("<II", size or len(encoded), len(frame)) + frame
    epoch.blocks[number] = reference.block_xor(key, number, plain)
    epoch.seal = reference.SEAL.pack(*seal._replace(digest=reference.tree_of(epoch.blocks)[-1][0]))
    leaf = reference.Node(*reference.NODE.unpack(epoch.leaf))
    left = reference.digest(reference.EPOCH, epoch.seal[:224])
    epoch.leaf = reference.NODE.pack(*leaf._replace(left=left))
    return epoch.read(reference.whole_pack(epoch.blocks), number or 1)


def test_a_signed_block_is_opened_only_within_its_limits(filled):
    sevens, megabytes = bytes([0, 0, 0, 14, 0]), bytes([0, 0, 0, 0x80, 0x80, 0x80, 1, 0])
    assert signed_with(filled, 2, sevens) == [7] * 6
    assert signed_with(filled, 4, megabytes + b"x" * (6 << 20)) == ["x" * (1 << 20)] * 6
    for number, encoded, size in [
        (2, sevens + bytes(1 << 20), None),
        (2, sevens + bytes(1 << 20), len(sevens)),
        (2, sevens, len(sevens) + 1),
        (4, megabytes + bytes(100 << 20), None),
        (4, bytes([0, 0, 0, 0x82, 0x80, 0x80, 1, 0]) + bytes(6 * (1 + (1 << 20))), None),
        # Times that are not those of the leaf.
        (0, sevens, None),
    ]:
        with pytest.raises(CoreError, match="malformed"):
            signed_with(filled, number, encoded, size)
