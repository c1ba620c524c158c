"""Each scheme against a model written from docs/spec/term-formats.md, or another implementation."""

import datetime as dt
import hmac
import math
import random
from decimal import Decimal

import phe
import psycopg
import pyarrow as pa
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms

from pgbulla.core import terms as core
from pgbulla.core.terms import Source, Span, Total
from pgbulla.errors import AlteredError, DataError
from pgbulla.model.terms import sortable
from pgbulla.model.types import Type

KEY = bytes(range(32))
FIRST, SECOND = b"1" * 16, b"2" * 16
EXTREMES = [-(2**63), 2**63 - 1, None, 0, -1]
PARALLEL = """SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0;
    SET min_parallel_table_scan_size = 0; SET parallel_leader_participation = off"""
RISING = {
    "smallint": [-32768, -1, 0, 1, 32767],
    "bigint": [-(2**63), -256, 0, 255, 2**63 - 1],
    "numeric(6,1)": [Decimal("-99999.9"), Decimal("-0.1"), Decimal(0), Decimal(11)],
    "numeric(38,2)": [Decimal(-(10**30)), Decimal("-0.01"), Decimal(0), Decimal(10**30)],
    "real": [-math.inf, -1.5, 0.0, 2.0**-140, math.inf],
    "boolean": [False, True],
    "text": ["", "0", "a", "a" * 7, "a" * 8, "a" * 1023, "b", "é"],
    "bytea": [b"", b"\0", b"\0\0", b"\x80"],
    "uuid": [bytes(16), b"\x7f" * 16, b"\xff" * 16],
    "date": [dt.date(1, 1, 1), dt.date(1970, 1, 1), dt.date(9999, 12, 31)],
    "timestamp": [dt.datetime(1969, 12, 31), dt.datetime(2025, 1, 1, microsecond=1)],
}


def derive(parent, label, context=b""):
    return hmac.digest(parent, b"bulla/1/" + label + b"\0" + context, "sha256")


def total(values):
    present = [value for value in values if value is not None]
    return Total(sum(present), len(present))


def numbers(count, seed=1, bound=10**6):
    draw = random.Random(seed)
    return [None if draw.random() < 0.1 else draw.randint(-bound, bound) for _ in range(count)]


@pytest.fixture
def db(dsn):
    with psycopg.connect(dsn, autocommit=True) as db:
        db.execute("CREATE EXTENSION bulla")
        db.execute("CREATE TABLE t (device text, seq bigint, term bytea)")
        yield db


def store(db, terms, device="a", first=0):
    with db.cursor().copy("COPY t FROM STDIN") as copy:
        for seq, term in enumerate(terms.to_pylist(), first):
            copy.write_row((device, seq, term))


def serial_and_parallel(db, query, parameters=None):
    serial = db.execute(query, parameters).fetchall()
    db.execute(PARALLEL)
    plan = db.execute(f"EXPLAIN {query}", parameters).fetchall()
    assert any("Partial" in line for (line,) in plan)
    assert db.execute(query, parameters).fetchall() == serial
    db.execute("RESET ALL")
    return [row[0] for row in serial]


@pytest.mark.parametrize("name", RISING)
def test_tokens_keep_values_and_their_order(name):
    type = Type.parse(name)
    values = pa.array([None, *RISING[name], None], type.arrow)[1:]
    tokens = core.Tokens(KEY, type)
    made = tokens.make(values).to_pylist()
    assert len(set(made)) == len(values)
    assert tokens.open(made) == values
    keys = sortable.encode(values, type).to_pylist()
    assert keys[:-1] == sorted(keys[:-1])
    assert [tokens.of(key) for key in keys] == made
    assert [tokens.value(token) for token in made] == keys
    with pytest.raises(AlteredError):
        core.Tokens(bytes(32), type).open(made)


def test_tokens_of_equal_floats_are_equal_and_long_text_has_none():
    floats = core.Tokens(KEY, Type("double precision"))
    zero, minus_zero, nan, minus_nan = floats.make(pa.array([0.0, -0.0, math.nan, -math.nan]))
    assert zero == minus_zero != nan == minus_nan
    assert core.Tokens(KEY, Type("text")).make(pa.array(["x" * 1024])).to_pylist() == [None]


def test_token_starts_with_its_documented_mac():
    (token,) = core.Tokens(KEY, Type("text")).make(pa.array(["NW"])).to_pylist()
    mac = hmac.digest(derive(KEY, b"token mac"), b"\5NW\0\0\0\0\0", "sha256")
    assert (token[:17], len(token)) == (b"\1" + mac[:16], 25)


def test_padded_terms_follow_the_documented_formula():
    prime, key = 2**127 - 1, KEY
    cipher = Cipher(algorithms.ChaCha20(derive(key, b"sum stream", FIRST), bytes(16)), None)
    stream = cipher.encryptor().update(bytes(32 * 9))
    pads = [int.from_bytes(stream[at : at + 16], "little") & prime for at in range(0, 288, 16)]
    mac = int.from_bytes(derive(key, b"sum mac")[:16], "little") & prime
    terms = core.pad(key, FIRST, 3, pa.array(EXTREMES)).to_pylist()
    for seq, (value, term) in enumerate(zip(EXTREMES, terms, strict=True), 3):
        message = 0 if value is None else value * 2**32 + 1
        halves = [
            (half + pads[2 * seq + i] - pads[2 * seq + 2 + i]) % prime
            for i, half in enumerate((message, mac * message))
        ]
        assert term == b"\1" + b"".join(half.to_bytes(16, "little") for half in halves)


@pytest.mark.parametrize("group", ["seq * 0", "seq / 100", "seq % 2", "seq * seq % 97"])
@pytest.mark.parametrize("shuffled", [False, True])
def test_padded_sums(db, group, shuffled):
    values = {"a": numbers(3000) + EXTREMES[:1] * 9, "": numbers(3009, 2, 2**63 - 1)}
    spans = [Span(0, 1000, FIRST), Span(1000, 3009, SECOND)]
    sources = [Source(device, spans, derive(KEY, device.encode())) for device in values]
    for source in sources:
        for first, end, incarnation in spans:
            part = pa.array(values[source.name][first:end])
            store(db, core.pad(source.sum_key, incarnation, first, part), source.name, first)
    if shuffled:
        db.execute("CREATE INDEX shuffle ON t (term); CLUSTER t USING shuffle; ANALYZE t")
    members = db.execute(
        f"SELECT array_agg(seq) FROM t WHERE device = 'a' GROUP BY {group} ORDER BY {group}"
    ).fetchall()
    query = f"SELECT bulla.padded_sum(term, device, seq) FROM t GROUP BY {group} ORDER BY {group}"
    db.execute("CREATE STATISTICS groups ON (" + group + ") FROM t; ANALYZE t")
    results = serial_and_parallel(db, query)
    assert [(found.total, found.rows) for found in core.open_row_sets(results, sources, True)] == [
        (total([own[seq] for own in values.values() for seq in seqs]), 2 * len(seqs))
        for (seqs,) in members
    ]
    with pytest.raises(AlteredError, match="twice"):
        core.open_row_sets([*results, results[0]], sources, True)
    with pytest.raises(AlteredError, match="not sealed"):
        core.open_row_sets(results, [Source(s.name, spans[1:], s.sum_key) for s in sources], True)
    with pytest.raises(AlteredError, match="not asked for"):
        core.open_row_sets(results, sources[:1], True)


def test_term_of_an_abandoned_write_is_refused(db):
    store(db, core.pad(KEY, SECOND, 0, pa.array([5])))
    (result,) = db.execute("SELECT bulla.padded_sum(term, device, seq) FROM t").fetchone()
    with pytest.raises(AlteredError, match="tag"):
        core.open_row_sets([result], [Source("a", [Span(0, 1, FIRST)], KEY)], True)


@pytest.mark.parametrize("nullable", [True, False])
def test_elgamal_sums(db, nullable):
    key = core.ElGamal(KEY, nullable)
    values = [value for value in numbers(900, bound=10**9) if nullable or value is not None]
    store(db, key.encrypt(KEY, FIRST, 0, pa.array(values)))
    query = "SELECT bulla.elgamal_sum(term) FROM t GROUP BY seq < 203 ORDER BY seq < 203"
    results = serial_and_parallel(db, query)
    assert [key.open(result) for result in results] == [total(values[203:]), total(values[:203])]
    db.execute("SET bulla.vectorize = off")
    assert serial_and_parallel(db, query) == results


def test_elgamal_range(db):
    key = core.ElGamal(KEY, True)
    values = [None, 0, 1, -1, 2**20, 2**20 + 1, -(2**21), 2**24 + 2**20, -(2**37), 2**42]
    store(db, key.encrypt(KEY, FIRST, 0, pa.array(values)))
    *results, beyond = db.execute("SELECT bulla.elgamal_sum(term) FROM t GROUP BY seq ORDER BY seq")
    assert [key.open(result) for (result,) in results] == [total([value]) for value in values[:-1]]
    with pytest.raises(DataError, match="2\\^42"):
        key.open(beyond[0])


def test_paillier_agrees_with_python_paillier(db):
    key = core.Paillier(KEY, 3072)
    public = phe.PaillierPublicKey(int.from_bytes(key.modulus, "little"))
    private = phe.PaillierPrivateKey(public, *key.primes)
    assert public.n.bit_length() == 3072
    columns = [EXTREMES * 4, *(numbers(20, seed) for seed in range(22))]
    terms = key.encrypt(KEY, FIRST, 0, [pa.array(column) for column in columns])

    def packed(row):
        slots = [0 if value is None else (value + 2**63) * 2**32 + 1 for value in row]
        return sum(slot << 128 * i for i, slot in enumerate(slots))

    first = [column[0] for column in columns]
    high, low = divmod(int.from_bytes(terms[0].as_py()[1:], "little"), 2**3072)
    assert private.raw_decrypt(high * public.n + low) == packed(first)
    high, low = divmod(public.raw_encrypt(packed(first)), public.n)
    theirs = b"\1" + (high << 3072 | low).to_bytes(768, "little")
    store(db, pa.array([*terms.to_pylist(), theirs]))
    query = "SELECT bulla.paillier_sum(term, %s) FROM t"
    (result,) = serial_and_parallel(db, query, [key.modulus])
    assert key.open(result, 23) == [total([*column, column[0]]) for column in columns]
    with pytest.raises(AlteredError):
        key.open(result[:-9] + bytes([result[-9] ^ 1]) + result[-8:], 23)
    with pytest.raises(DataError, match="overflow"):
        key.open(result[:5] + b"\1" + result[6:], 23)
