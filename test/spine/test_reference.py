"""The product against a verifier that was written from docs/spec/formats.md alone."""

import base64
import copy
import json
import random
import re
import uuid
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest
from spine import reference

from pgbulla.owner import admin
from support import ROOT
from support.world import temporary_world

HEX = bytes.fromhex
START = datetime(1969, 12, 31, 21, tzinfo=UTC)
TABLE = """
    CREATE TABLE every (station text, ts timestamptz, a smallint, b integer, c bigint,
        d numeric(6,1), e numeric(18,4), f numeric(38,10), g real, h double precision, i boolean,
        j date, k timestamp, l timestamptz, m uuid, tag text, o bytea)
    WITH (device = 'station', time = 'ts', epoch = '1 hour', key = 'tag')"""


def test_hmac_gives_rfc_4231_case_2():
    assert reference.mac(b"Jefe", b"what do ya want for nothing?") == HEX(
        "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843"
    )


def test_chacha20_gives_the_block_of_rfc_8439():
    stream = reference.chacha20(bytes(range(32)), HEX("000000090000004a00000000"), bytes(16), 1)
    assert stream == HEX("10f1e7e4d13b5915500fdd1fa32071c4")


def test_the_tag_is_that_of_rfc_8439():
    key, nonce = bytes(range(0x80, 0xA0)), HEX("070000004041424344454647")
    text = (
        b"Ladies and Gentlemen of the class of '99: If I could offer you only one tip for the"
        b" future, sunscreen would be it."
    )
    payload = reference.chacha20(key, nonce, text, 1) + HEX("1ae10b594f09e26a7e902ecbd0600691")
    assert reference.unseal(key, nonce, payload, HEX("50515253c0c1c2c3c4c5c6c7")) == text


def test_hchacha20_gives_the_subkey_of_the_xchacha_draft():
    assert reference.hchacha20(bytes(range(32)), HEX("000000090000004a0000000031415927")) == HEX(
        "82413b4227b27bfed30e42508a877d73a0f9e4d58a74a853c12ec41326d3ecdc"
    )


def test_ed25519_gives_rfc_8032_test_1():
    key = reference.public_key(
        HEX("9d61b19deffd5a60ba844af492ec2cc44449c5697b326919703bac031cae7f60")
    )
    assert key == HEX("d75a980182b10ab7d54bfed3c964073a0ee172f3daa62325af021a68f707511a")
    signature = HEX(
        "e5564300c360ac729086e2cc806e828a84877f1eb8e5d974d873e06522490155"
        "5fb8821590a33bacc61e39701cf9b46bd25bf5f0595bbe24655141438e7a100b"
    )
    reference.check_signature(key, signature, b"")
    with pytest.raises(reference.RejectedError):
        reference.check_signature(key, signature, b"x")


def random_row(rng, station, hour):
    def extreme(limit):
        return rng.choice([-limit, limit, rng.randint(-limit, limit)])

    values = [
        *(extreme(2**bits - 1) for bits in (15, 31, 63)),
        *(Decimal(f"{extreme(10**p - 1)}e-{s}") for p, s in ((6, 1), (18, 4), (38, 10))),
        extreme(1000) / 8,
        rng.uniform(-1e9, 1e9),
        rng.random() < 0.5,
        date(1970, 1, 1) + timedelta(days=extreme(700_000)),
        START.replace(tzinfo=None) + timedelta(microseconds=extreme(10**16)),
        START + timedelta(microseconds=extreme(10**16)),
        uuid.UUID(int=rng.getrandbits(128)),
        rng.choice(["", "north", "Zürich", "x" * 16, "y" * 70]),
        rng.randbytes(rng.choice([0, 1, 16, 17])),
    ]
    time = START + timedelta(hours=hour, seconds=rng.uniform(0, 3599))
    return (station, time, *(None if rng.random() < 0.25 else value for value in values))


class Stored:
    """What the server holds of the first table."""

    def __init__(self, world):
        def fetch(query, *params):
            return world.raw.execute(query, params).fetchall()

        self.master = HEX(json.loads((world.keys / "owner.json").read_text())["master"])
        self.manifest = [
            e for (e,) in fetch("SELECT entry FROM bulla_data.manifest ORDER BY serial")
        ]
        nodes = fetch("SELECT id, node, summary, filter FROM bulla_data.nodes_1")
        self.entries = {row[0]: row[1:] for row in nodes}
        self.seals, self.packs = {}, {}
        for device, name, seal in fetch(
            "SELECT device, name, seal FROM bulla_data.seals_1"
            " JOIN bulla_data.roster USING (device) ORDER BY device, epoch"
        ):
            fields = reference.Seal(*reference.SEAL.unpack(seal))
            records = fetch(
                "SELECT seq, (extract(epoch FROM time) * 1e6)::bigint, payload FROM every"
                " WHERE device = %s AND seq >= %s ORDER BY seq LIMIT %s",
                *(name, fields.first, fields.count),
            )
            self.seals.setdefault(device, []).append(seal)
            pack = b"".join(packed(*each) for each in records)
            if fields.scheme == reference.COLUMNAR:
                leaf = reference.node_id(device, fields.epoch, 0)
                [(pack,)] = fetch("SELECT pack FROM bulla_data.packs_1 WHERE id = %s", leaf)
            self.packs.setdefault(device, []).append(pack)

    def table(self):
        return reference.read_manifest(self.master, self.manifest)["every"]

    def rows(self, device):
        return self.table().audit(device, self.seals[device], self.packs[device], self.entries)


def packed(seq, time, payload):
    head = reference.little(seq, 8) + reference.little(time, 8)
    return head + reference.little(len(payload), 4) + payload


@pytest.fixture(scope="module")
def shared_world(server, storage, tmp_path_factory):
    with temporary_world(server, tmp_path_factory.mktemp("keys"), storage) as world:
        yield world


@pytest.fixture(scope="module")
def stored(shared_world):
    world, rng = shared_world, random.Random(1)
    world.create(TABLE)
    for hours in (range(6), [40, 2, 5000], range(6, 9)):
        rows = [random_row(rng, "a", hour) for hour in hours for _ in range(rng.randint(1, 7))]
        world.insert("every", [*rows, random_row(rng, "b", hours[0])])
        assert world.bulla("heartbeat", "every").status == 0
    with world.session() as session:
        admin.set_signer(session, "every", "b", None)
    return Stored(world)


def test_the_rows_are_the_twins(shared_world, stored):
    for device, name in enumerate("ab"):
        twin = shared_world.twin.execute(
            "SELECT * FROM every WHERE station = %s ORDER BY ts", [name]
        )
        assert sorted(stored.rows(device), key=lambda row: row[1]) == twin.fetchall()
    shared_world.same("SELECT * FROM every ORDER BY ts")


def test_the_table_has_empty_seals_filters_and_a_retired_device(stored):
    table = stored.table()
    assert stored.packs[0].count(b"") == 3
    assert any(bloom for _, _, bloom in stored.entries.values())
    assert [key for _, _, key in table.roster[1][1]] == [table.host_key(1).hex(), None]


def test_the_servers_packs_are_as_described(shared_world, stored, tmp_path):
    proof = tmp_path / "proof.json"
    assert shared_world.bulla("sql", "SELECT * FROM every", "--proof", proof).status == 0
    packs = json.loads(proof.read_text())["items"]["1/pack"]
    assert {int(leaf): base64.b64decode(pack) for leaf, pack in packs.items()} == {
        reference.node_id(device, epoch, 0): pack
        for device, all_packs in stored.packs.items()
        for epoch, pack in enumerate(all_packs)
        if pack
    }


def test_the_servers_selections_are_as_described(shared_world, stored):
    rng, leaf = random.Random(2), reference.node_id(0, 0, 0)
    query = "SELECT pack FROM bulla.prove_blocks('every', %s, %s::integer[], '{15}')"
    for count in range(16):
        numbers, expected = [0, *rng.sample(range(1, 16), count)], stored.packs[0][0]
        if shared_world.storage == "packed":
            expected = reference.selection(reference.blocks_of(expected, 16), numbers)
        assert shared_world.raw.execute(query, [[leaf], numbers]).fetchall() == [(expected,)]


def test_the_manuals_block_is_what_a_host_writes(packed_world):
    packed_world.create(
        "CREATE TABLE every (station text, ts timestamptz, v float8)"
        " WITH (device = 'station', time = 'ts')"
    )
    values = enumerate([20.5, 20.7, None, 20.6])
    packed_world.insert("every", [("a", START + timedelta(minutes=i), v) for i, v in values])
    stored = Stored(packed_world)
    seal = reference.Seal(*reference.SEAL.unpack(stored.seals[0][0]))
    key = stored.table().stream_key(seal, reference.path(seal.period), 1, 0)
    example = (ROOT / "docs/spec/columnar.md").read_text().split("```")[1]
    shown = "".join(re.findall(r"^((?:[0-9a-f]{2} )+) ", example, re.MULTILINE))
    block = reference.blocks_of(stored.packs[0][0], 2)[1]
    assert reference.block_xor(key, 1, block) == HEX(shown) + bytes(13)


def damaged(data):
    yield data + b"\0"
    yield data[:-1]
    for at in range(0, len(data), 1 + len(data) // 400):
        yield data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.mark.parametrize("part", ["manifest", "seal", "pack", "node", "summary", "filter"])
def test_damage_is_rejected(stored, part):
    liar, top = copy.deepcopy(stored), reference.node_id(1, 1, 1)
    liar.entries[top] = list(liar.entries[top])
    holder, at = {
        "manifest": (liar.manifest, 1),
        "seal": (liar.seals[1], 0),
        "pack": (liar.packs[1], 0),
        "node": (liar.entries[top], 0),
        "summary": (liar.entries[top], 1),
        "filter": (liar.entries[top], 2),
    }[part]
    assert len(liar.rows(1)) == 3
    for data in damaged(holder[at]):
        holder[at] = data
        with pytest.raises(reference.RejectedError):
            liar.rows(1)


def test_a_dropped_epoch_and_a_wrong_key_are_rejected(stored):
    for device, epoch in ((0, 3), (1, -1)):
        liar = copy.deepcopy(stored)
        del liar.seals[device][epoch], liar.packs[device][epoch]
        with pytest.raises(reference.RejectedError):
            liar.rows(device)
    with pytest.raises(reference.RejectedError):
        reference.read_manifest(bytes(32), stored.manifest)
