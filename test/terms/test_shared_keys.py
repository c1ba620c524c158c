"""A server that also has a grantee's keys, or a retired board's, still gets nothing believed."""

import copy

import pyarrow as pa
import pytest
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

from pgbulla.core import terms as core
from pgbulla.core.binding import ffi, lib
from pgbulla.core.history import parse_seal
from pgbulla.errors import AlteredError
from pgbulla.keyring.term_keys import TermKeys
from pgbulla.owner import admin, sharing
from pgbulla.owner.maintain import maintain
from pgbulla.server.search import Search, Sql

ROWS = "SELECT station, n FROM air WHERE wd = 'N' ORDER BY 1, 2"
TOP = "SELECT station, n, pm FROM air ORDER BY pm LIMIT 2"
GROUPS = "SELECT wd, max(pm) FROM air GROUP BY 1 ORDER BY 1"
SUM = "SELECT wd, sum(n), count(*) FROM air GROUP BY 1 ORDER BY 1"


def add_days(world, first, last):
    world.both(
        "INSERT INTO air SELECT s, to_timestamp(i * 21600), i, 2 * i + ascii(s),"
        " left('NE', 1 + i % 2)"
        f" FROM unnest('{{a, b}}'::text[]) s, generate_series({4 * first}, {4 * last + 3}) i"
    )


@pytest.fixture
def air(world):
    world.create(
        "CREATE TABLE air (station text, ts timestamptz, n integer, pm integer, wd text) WITH"
        " (device = 'station', time = 'ts', epoch = '1 day', equality = 'wd', ordered = 'pm',"
        " summable = 'n')"
    )
    add_days(world, 0, 4)
    return world


def forge(world):
    """Gives the first record of device a another n, with a valid tag and a valid sum term."""
    [(payload,)] = world.raw.execute("SELECT payload FROM air WHERE device = 'a' AND seq = 0")
    [(data,)] = world.raw.execute(
        "SELECT seal FROM bulla_data.seals_1 ORDER BY device, epoch LIMIT 1"
    )
    with world.session() as session, session.snapshot() as snapshot:
        table, seal, key = snapshot.table("air"), parse_seal(data), ffi.new("uint8_t[32]")
        assert not lib.bulla_epoch_key(key, seal, session.keyring.range_keys(table, 0).c)
        cipher, nonce, time = ChaCha20Poly1305(bytes(key)), bytes(12), bytes(8)
        plain = cipher.decrypt(nonce, payload, time)
        term = table.terms[-1]
        sum_key = TermKeys(session.keyring, table).sum_key(term, 0)
    forged = cipher.encrypt(nonce, plain[:1] + b"\x63" + plain[2:], time)
    [padded] = core.pad(sum_key, bytes(seal.incarnation), 0, pa.array([99])).to_pylist()
    world.raw.execute(
        f"UPDATE air SET payload = %s, {term.name} = %s WHERE device = 'a' AND seq = 0",
        [forged, padded],
    )


def grant(world, name, *part):
    with world.session() as session:
        with session.snapshot() as snapshot:
            shares = [sharing.share(snapshot.table("air"), *part)]
        sharing.grant(session, name, shares, file := world.keys.parent / f"{name}.grant")
    return file


def answer(world, query):
    """The plan, the level and the count of records read, of an answer that is the twin's."""
    verdict = world.same(query, verify="authentic").verdict
    return verdict.tables[0].plan, verdict.level, verdict.tables[0].records_read


def assert_caught(world, *queries):
    for query in queries:
        with pytest.raises(AlteredError) as error:
            world.conn.execute(query, verify="authentic")
        assert (error.value.device, error.value.epoch) == ("a", 0)


def test_the_forgery_passes_the_tags(air):
    forge(air)
    assert ("a", 99) in air.conn.execute(ROWS, verify="authentic").fetchall()
    assert air.conn.execute(SUM, verify="authentic").fetchone()[1] == 180 + 99


def test_a_grant_of_the_table(air):
    assert answer(air, TOP) == ("top rows by terms", "authentic", 2)
    ann = copy.copy(air)
    ann.keys = air.keys.parent / "ann"
    assert ann.bulla("keys", "import", grant(air, "ann")).status == 0
    assert answer(air, TOP) == ("top rows by terms", "authentic", 8)
    assert "sealed epochs" in str(air.conn.execute(f"EXPLAIN {TOP}", verify="authentic").fetchall())
    assert answer(air, SUM)[:2] == ("verified scan", "complete")
    assert air.same(SUM, plan="groups by terms", verify="none").verdict.level == "none"
    with ann.connect() as ann.conn:
        assert answer(ann, SUM) == ("groups by terms", "authentic", 2)
        grant(air, "bob")
        forge(air)
        assert_caught(ann, ROWS, SUM)
    assert_caught(air, ROWS, TOP, GROUPS, SUM)


def test_revoking_restores_sums_and_new_records_but_not_old_ones(air):
    grant(air, "ann")
    with air.session() as session:
        sharing.rotate(session)
        add_days(air, 5, 5)
        sharing.revoke(session, "ann")
        maintain(session, "air")
    add_days(air, 6, 6)
    assert answer(air, SUM)[:2] == ("groups by terms", "authentic")
    assert answer(air, "SELECT n FROM air WHERE pm = 137")[2] == 4, "renewed, so its epoch is read"
    assert answer(air, "SELECT n FROM air WHERE pm = 145")[2] == 1
    forge(air)
    assert_caught(air, ROWS, TOP)


def test_a_grant_of_one_device_has_no_sum_key(air):
    grant(air, "ann", ["a"])
    assert answer(air, TOP)[2] == 4 + 1
    assert answer(air, SUM)[:2] == ("groups by terms", "authentic")
    forge(air)
    assert_caught(air, ROWS, TOP)


def test_a_retired_device_is_not_added_up_from_its_terms(air, monkeypatch):
    with air.session() as session:
        admin.set_signer(session, "air", "a", None)
    assert answer(air, SUM) == ("groups by terms", "authentic", 20 + 2)
    forge(air)
    assert_caught(air, ROWS, TOP, SUM)
    monkeypatch.setattr(Search, "of_devices", lambda *_: Sql("false"))
    with pytest.raises(AlteredError, match="not asked for"):
        air.conn.execute(SUM, verify="authentic")
