"""Proofs that disclose keys: an outsider checks them, and opens nothing else with them."""

import base64
import copy
import json
from itertools import product

import pytest
from spine import reference

from pgbulla.keyring.exposure import exposure
from support.world import temporary_world

# Whole epochs of device a, and two that the edges cut.
MAXIMUM = (
    "SELECT max(pm) FROM air"
    " WHERE station = 'a' AND ts >= '2024-01-02 06:00Z' AND ts < '2024-01-11 06:00Z'"
)


@pytest.fixture(scope="module")
def owner(server, tmp_path_factory, storage, fill):
    with temporary_world(server, tmp_path_factory.mktemp("keys"), storage) as world:
        fill(world, range(16), ", key = 'wd', skipping = 'pm'")
        yield world


def disclosed(world, query, path):
    ran = world.bulla("sql", query, "--proof", path, "--disclose", "--format", "csv")
    assert ran.status == 0, ran.err
    return ran


def checked(world, path, *options):
    """By someone whose keyring does not exist."""
    outsider = copy.copy(world)
    outsider.keys = path.parent / "nothing"
    key = world.conn.executor.session.keyring.owner_key.hex()
    ran = outsider.bulla("verify", path, "--format", "csv", *(options or ["--owner", key]))
    assert not outsider.keys.exists()
    return ran


def keys_in(path):
    items = json.loads(path.read_text())["items"]
    return {
        (kind, int(id)): base64.b64decode(key)
        for kind in ("epoch", "node")
        for id, key in items.get(f"1/{kind}_key", {}).items()
    }


def edited(path, target, query=None, **items):
    stored = json.loads(path.read_text())
    stored["items"] |= {f"1/{kind}": found for kind, found in items.items()}
    target.write_text(json.dumps(stored | {"query": query or stored["query"]}))
    return target


@pytest.fixture(scope="module")
def maximum(owner, tmp_path_factory):
    path = tmp_path_factory.mktemp("proof") / "maximum"
    return path, disclosed(owner, MAXIMUM, path)


def test_an_outsider_checks_a_maximum(owner, maximum):
    path, saved = maximum
    ran = checked(owner, path)
    assert (ran.status, ran.out) == (0, owner.twin_csv(MAXIMUM))
    said = [line for line in ran.err.splitlines() if "discloses" in line]
    assert said == [line for line in saved.err.splitlines() if "discloses" in line]
    assert "every column of 4 records, in 2 epochs of 'a' from 2024-01-02 00:00:00" in said[0]
    assert "in 3 nodes of 'a' from 2024-01-03 00:00:00 to 2024-01-10 13:00:00" in said[1]
    assert "verdict: complete: air by summaries" in ran.err and "without a keyring" in ran.err
    assert path.stat().st_mode & 0o777 == 0o600
    assert checked(owner, path, *saved.err.split()[-2:]).out == ran.out
    assert owner.bulla("verify", path, "--format", "csv").out == ran.out


def test_the_keys_open_nothing_else(owner, maximum):
    keys = keys_in(maximum[0])
    nodes = [("node", reference.node_id(0, *at)) for at in ((3, 1), (7, 2), (9, 1))]
    assert keys.keys() == {("epoch", reference.node_id(0, e, 0)) for e in (1, 10)} | set(nodes)
    holders = {}
    for device in range(2):
        bundles = "SELECT bundle FROM bulla.prove_bundles('air', %s, 0, 99)"
        for (bundle,) in owner.raw.execute(bundles, [device]):
            seal, at = reference.Seal(*reference.SEAL.unpack_from(bundle)), reference.SEAL.size
            holders[seal.commitment] = "epoch", reference.node_id(device, seal.epoch, 0), seal
            while at < len(bundle):
                node = reference.Node(*reference.NODE.unpack_from(bundle, at))
                id = reference.node_id(device, node.epoch, node.height)
                holders[node.commitment] = "node", id, node
                at += reference.NODE.size + node.summary_size + node.filter_size
    assert len(holders) == 2 * (16 + 31)

    def opened_by(key):
        return holders.get(reference.digest(reference.COMMITMENT, key)[:16], ())[:2]

    assert all(opened_by(key) == place for place, key in keys.items())
    # Nor is one a step on the way to another key.
    for key, (kind, _, holder) in product(keys.values(), holders.values()):
        use = bytes([2, holder.height] if kind == "node" else [1, 0])
        above = reference.hchacha20(key, use + bytes(6) + reference.little(holder.epoch, 8))
        assert not any(opened_by(reference.hchacha20(k, holder.incarnation)) for k in (key, above))


def test_with_all_the_ciphertext_they_answer_no_other_query(owner, maximum, tmp_path):
    keys = {kind: {} for kind in ("epoch_key", "node_key")}
    for (kind, id), key in keys_in(maximum[0]).items():
        keys[f"{kind}_key"][id] = base64.b64encode(key).decode()
    for query in (
        "SELECT pm FROM air WHERE station = 'a' AND ts = '2024-01-05Z'",
        MAXIMUM.replace("'a'", "'b'"),
        "SELECT max(pm) FROM air WHERE station = 'a'",
    ):
        assert owner.bulla("sql", query, "--proof", tmp_path / "other").status == 0
        ran = checked(owner, edited(tmp_path / "other", tmp_path / "mixed", **keys))
        assert ran[:2] == (3, "") and "key" in ran.err


def test_a_lying_holder(owner, maximum, tmp_path):
    path, items = maximum[0], json.loads(maximum[0].read_text())["items"]

    def flipped(text):
        data = base64.b64decode(text)
        return base64.b64encode(data[:-1] + bytes([data[-1] ^ 1])).decode()

    lies = [
        {kind: items[f"1/{kind}"] | {id: flipped(text)}}
        for kind in ("epoch_key", "node_key", "summary", "head")
        for id, text in list(items[f"1/{kind}"].items())[:1]
    ]
    ids, keys = zip(*items["1/node_key"].items(), strict=True)
    lies.append({"node_key": dict(zip(ids, keys[1:] + keys[:1], strict=True))})
    for lie in lies:
        assert checked(owner, edited(path, tmp_path / "lie", **lie))[:2] == (3, ""), lie
    short = edited(path, tmp_path / "lie", node_key={ids[0]: "AAAA"})
    assert checked(owner, short)[:2] == (1, "")
    assert checked(owner, path, "--owner", "ab" * 32)[:2] == (3, "")


@pytest.mark.parametrize(
    ("query", "epochs"),
    [
        ("SELECT count(*) FROM air", 0),
        ("SELECT station, avg(pm) FROM air GROUP BY 1 ORDER BY 1", 0),
        ("SELECT * FROM air WHERE station = 'b' ORDER BY ts DESC LIMIT 1", 1),
        ("SELECT * FROM air WHERE pm > 60 ORDER BY station, ts", 4),
        ("SELECT * FROM air WHERE wd = 'N' AND station = 'a' ORDER BY ts", 4),
    ],
)
def test_every_plan(owner, tmp_path, query, epochs):
    disclosed(owner, query, path := tmp_path / "proof")
    ran = checked(owner, path)
    assert (ran.status, ran.out) == (0, owner.twin_csv(query)), ran.err
    assert sum(kind == "epoch" for kind, _ in keys_in(path)) == epochs
    assert bool(keys_in(path)) == ("count" not in query)


def test_a_grantee_discloses_and_a_rotation_changes_nothing(world, fill, person, tmp_path):
    fill(world, range(6), "")
    ann = person(world, "ann", "--table", "air", "--device", "a")
    assert world.bulla("keys", "rotate").status == 0
    fill(world, range(6, 12))
    ran = ann.bulla("sql", MAXIMUM, "--proof", path := tmp_path / "proof", "--disclose",
                    "--verdict-json", tmp_path / "json")  # fmt: skip
    assert ran.status == 0 and checked(world, path).out == world.twin_csv(MAXIMUM)
    [listed] = json.loads((tmp_path / "json").read_text())["proof"]["disclosed"]
    assert [(each["first_epoch"], each["records"]) for each in listed["epochs"]] == [
        (1, 2),
        (10, 2),
    ]


@pytest.mark.extension
def test_a_sample(world, fill, tmp_path):
    fill(world, range(6), ", signing = 'gsc'")
    query = "SELECT * FROM air TABLESAMPLE BERNOULLI (50) ORDER BY station, ts"
    saved = disclosed(world, query, tmp_path / "proof")
    assert checked(world, tmp_path / "proof")[:2] == (0, saved.out)


@pytest.mark.extension
def test_readers_of_terms_stop_trusting_those_tags(world, fill, tmp_path):
    fill(world, range(12), ", equality = 'wd'")

    def exposed():
        with world.session() as session, session.snapshot() as snapshot:
            assert not snapshot.manifest.grants
            return exposure(session.keyring, snapshot.table("air")).records.tolist()

    disclosed(world, "SELECT max(pm) FROM air", tmp_path / "nodes")
    assert exposed() == [-1, -1]
    disclosed(world, MAXIMUM, tmp_path / "epochs")
    assert exposed() == [0, -1]
    assert checked(world, tmp_path / "epochs").out == world.twin_csv(MAXIMUM)


def test_mistakes(owner, maximum, tmp_path):
    path, key = maximum[0], maximum[1].err.split()[-1]
    assert "goes with --proof" in owner.bulla("sql", MAXIMUM, "--disclose").err
    assert "never overwritten" in owner.bulla("sql", MAXIMUM, "--proof", path, "--disclose").err
    assert "--owner KEY" in checked(owner, path, "--time-limit", 9).err
    assert "needs a keyring" in checked(owner, path, "--owner", key, "--online").err
    owner.bulla("sql", MAXIMUM, "--proof", tmp_path / "closed")
    assert not keys_in(tmp_path / "closed")
    assert "saved with --disclose" in checked(owner, tmp_path / "closed").err
