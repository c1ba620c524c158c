"""Queries by terms on 2M rows, end to end, beside the same on equally indexed plaintext."""

import random
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import phe
import pyarrow as pa
import pyarrow.csv

from pgbulla.core import terms as core
from pgbulla.model.terms import sortable
from pgbulla.model.terms.ranges import key_of
from pgbulla.model.types import Type
from pgbulla.owner import sharing
from pgbulla.owner.load import load
from pgbulla.read.order import search
from pgbulla.server.upkeep import Dictionary, TermStore
from support.measure import interleaved, report
from support.servers import temporary_server
from support.world import temporary_world

DEVICES, RECORDS = 100, 20_000
COLUMNS = """device text, ts timestamptz, temp numeric(5,2), humidity numeric(4,1),
             pressure numeric(5,1), battery numeric(4,3), wind text"""
WINDS = ["N", "NNE", "NE", "ENE", "E", "ESE", "SE", "SSE"]
WINDS += [wind.translate(str.maketrans("NESW", "SWNE")) for wind in WINDS]
KEY = bytes(32)


def write_fleet(path):
    """The temperature follows the day, so a range of it is runs of rows. The wind is scattered."""
    rng, count = np.random.default_rng(1), DEVICES * RECORDS
    device, step = np.tile(np.arange(DEVICES), RECORDS), np.repeat(np.arange(RECORDS), DEVICES)

    def decimals(units, places):
        spelled = pa.array([f"{n / 10**places:.{places}f}" for n in range(units.max() + 1)])
        return spelled.take(units)

    daily = 2000 + 1000 * np.sin(step * 2 * np.pi / 8640 + device) + rng.normal(0, 5, count)
    columns = {
        "device": pa.array([f"dev-{number:03}" for number in range(DEVICES)]).take(device),
        "ts": pa.array(1_704_067_200 + 10 * step, pa.timestamp("s", "UTC")).cast(pa.string()),
        "temp": decimals((daily + 5 * device).astype(int), 2),
        "humidity": decimals(rng.integers(0, 1000, count), 1),
        "pressure": decimals(rng.integers(9500, 10500, count), 1),
        "battery": decimals(rng.integers(3000, 4200, count), 3),
        "wind": pa.array(WINDS).take(rng.integers(len(WINDS), size=count)),
    }
    pyarrow.csv.write_csv(pa.table(columns), path, pyarrow.csv.WriteOptions(quoting_style="none"))


def timed(job):
    return interleaved(job, rounds=1)[0]


def fill(world, table, terms, path):
    options = f"device = 'device', time = 'ts', epoch = '1 hour', {terms}"
    world.conn.execute(f"CREATE TABLE {table} ({COLUMNS}) WITH ({options})")
    world.raw.execute("CHECKPOINT")
    with world.session() as session:
        return timed(lambda: load(session, table, [path]))


def loading(world, path):
    world.twin.execute(f"CREATE TABLE t ({COLUMNS})")
    for columns in ("device, ts", "wind", "temp"):
        world.twin.execute(f"CREATE INDEX ON t ({columns})")

    def copy():
        with world.twin.cursor().copy("COPY t FROM STDIN (FORMAT csv, HEADER)") as stream:
            stream.write(path.read_bytes())

    world.raw.execute("CHECKPOINT")
    plain = timed(copy)
    ours = fill(world, "t", "equality = 'wind', ordered = 'temp', summable = 'humidity'", path)
    report(
        "load with three terms",
        ours / plain,
        at_most=4,
        detail=f"{ours:.1f} s against {plain:.1f} s",
    )
    [sizes] = world.raw.execute(
        "SELECT pg_table_size('public.t') / 1e6, pg_table_size('twin.t') / 1e6"
    )
    detail = "{:.0f} MB against {:.0f} MB".format(*sizes)
    report("heap with three terms", float(sizes[0] / sizes[1]), at_most=2.5, detail=detail)


def race(world, query, level="authentic", table="t", rounds=5):
    """Our seconds and plaintext's, after checking that the answers agree."""

    def ours():
        cursor = world.conn.execute(query.format(table), verify=level)
        assert cursor.verdict.level == level
        return cursor.fetchall()

    def plain():
        return world.twin.execute(query.format("t")).fetchall()

    assert sorted(ours()) == sorted(plain())
    return interleaved(ours, plain, rounds=rounds)


def shown(ours, theirs):
    return f"{1000 * ours:,.1f} ms against {1000 * theirs:,.1f} ms"


def padded_sums(world):
    filtered = "SELECT sum(humidity) FROM {} WHERE temp > 22.5"
    grouped = "SELECT wind, sum(humidity) FROM {} GROUP BY 1"
    for name, limit, query in (
        ("SUM of half the rows, in runs", 2, filtered),
        (
            "the same by device",
            2,
            "SELECT device, sum(humidity) FROM {} WHERE temp > 22.5 GROUP BY 1",
        ),
        ("SUM of a scattered 1/16", 3, "SELECT sum(humidity) FROM {} WHERE wind = 'N'"),
        ("SUM in 16 scattered groups", 3, grouped),
    ):
        ours, plain = race(world, query)
        report(name, ours / plain, at_most=limit, detail=shown(ours, plain))
    key = "'0123456789abcdef', int8send(id) || int8send({}), 'aes'".format
    world.twin.execute(
        f"""CREATE EXTENSION pgcrypto; CREATE UNLOGGED TABLE aes AS
            SELECT id, wind, encrypt_iv(temp::text::bytea, {key(0)}) AS temp,
                   encrypt_iv(humidity::text::bytea, {key(1)}) AS humidity
            FROM (SELECT row_number() OVER () AS id, * FROM t) numbered; ANALYZE aes"""
    )
    temp, humidity = (
        f"encode(decrypt_iv({column}, {key(at)}), 'escape')::numeric"
        for at, column in enumerate(("temp", "humidity"))
    )
    for name, query, decrypting in (
        ("half the rows", filtered, f"SELECT sum({humidity}) FROM aes WHERE {temp} > 22.5"),
        ("16 scattered groups", grouped, f"SELECT wind, sum({humidity}) FROM aes GROUP BY 1"),
    ):
        ours, theirs = interleaved(
            partial(world.conn.execute, query.format("t"), verify="authentic"),
            partial(world.twin.execute, decrypting),
            rounds=3,
        )
        name = f"SUM of {name}, speed over pgcrypto's decrypt_iv"
        report(name, theirs / ours, at_least=10, detail=shown(ours, theirs))
    world.twin.execute("DROP TABLE aes")


def ranges(world, grant):
    """Once the table is granted, rows are checked against their seals, which has no target."""
    query = "SELECT percentile_disc(ARRAY[0.5, 0.51]) WITHIN GROUP (ORDER BY temp) FROM t"
    [((low, high),)] = world.twin.execute(query)
    queries = {
        "range of 1% of the rows": f"SELECT * FROM {{}} WHERE temp >= {low} AND temp < {high}",
        "top 10": "SELECT temp FROM {} ORDER BY temp DESC LIMIT 10",
    }
    for name, query in queries.items():
        ours, plain = race(world, query, rounds=21)
        limit = round(1000 * (3 * plain) + 10, 1)
        report(
            name, 1000 * ours, at_most=limit, unit=" ms", detail=f"plaintext {1000 * plain:.1f} ms"
        )
    with world.session() as session:
        with session.snapshot() as snapshot:
            shares = [sharing.share(snapshot.table("t"))]
        sharing.grant(session, "reader", shares, grant)
    for name, query in queries.items():
        ours, plain = race(world, query)
        report(f"{name}, of a granted table", ours / plain, detail=shown(ours, plain))


def elgamal_sums(world, path):
    """Encrypting 2M terms takes minutes, so equal values share one. Adding them costs the same."""
    honest, made = core.ElGamal.encrypt, []

    def encrypt(self, key, incarnation, first_seq, values):
        if not made:
            made.append(honest(self, key, incarnation, 0, pa.array(range(1000))))
        return made[0].take(sortable.integers(values))

    with patch.object(core.ElGamal, "encrypt", encrypt):
        fill(world, "e", "equality = 'wind', summable = 'humidity:elgamal'", path)
    world.raw.execute("VACUUM ANALYZE e")
    world.raw.execute("CHECKPOINT")
    for name, limit, setting in (("portable", 8, "off"), ("AVX2", 4, "on")):
        world.conn.executor.session.server.rows(f"SET bulla.vectorize = {setting}")
        query = "SELECT sum(humidity) FROM {} WHERE wind IS NOT NULL"
        ours, plain = race(world, query, "none", "e")
        detail = f"{shown(ours, plain)}; a nullable column, with 1,000 distinct ciphertexts"
        report(f"ElGamal SUM, {name}", ours / plain, at_most=limit, detail=detail)


def paillier_sums(world, count=20_000):
    key = core.Paillier(KEY, 3072)
    terms = key.encrypt(KEY, KEY[:16], 0, [pa.array(range(50))]).to_pylist()
    public = phe.PaillierPublicKey(int.from_bytes(key.modulus, "little"))
    digits = [divmod(int.from_bytes(term[1:], "little"), 2**3072) for term in terms]
    numbers = [phe.EncryptedNumber(public, high * public.n + low) for high, low in digits]
    world.raw.execute("SET max_parallel_workers_per_gather = 0; CREATE TABLE p (term bytea)")
    world.raw.execute(
        "INSERT INTO p SELECT unnest(%s) FROM generate_series(1, %s)", [terms, count // 50]
    )
    assert phe.util.HAVE_GMP
    ours, theirs = interleaved(
        lambda: world.raw.execute("SELECT bulla.paillier_sum(term, %s) FROM p", [key.modulus]),
        lambda: sum((numbers * (count // 50))[1:], numbers[0]),
    )
    detail = f"{count / ours:,.0f} against {count / theirs:,.0f} a second, 3072 bits, one core"
    report(
        "Paillier additions over python-paillier's with gmpy2",
        theirs / ours,
        at_least=1.5,
        detail=detail,
    )


def placing(world, count=100_000):
    world.conn.execute(
        "CREATE TABLE o (device text, ts timestamptz, x integer)"
        " WITH (device = 'device', time = 'ts', ordered = 'x')"
    )
    table = world.conn.executor.session.manifest.tables["o"]
    tokens, draw = core.Tokens(KEY, Type("integer")), random.Random(1)
    with world.session() as session:
        dictionary = Dictionary(TermStore(session.server, table), table.terms[0])
        dictionary.rebuild(
            tokens.make(pa.array(range(0, 1000 * count, 1000), pa.int32())).to_pylist()
        )
        values = [1000 * draw.randrange(count) + draw.randint(1, 999) for _ in range(100)]
        values += [*range(1000 * count, 1000 * count + 100), *range(5_000_001, 5_000_101)]
        rounds, start = [], time.perf_counter()
        for token in tokens.make(pa.array(values, pa.int32())).to_pylist():
            place = partial(dictionary.place, token, k=10)
            rounds.append(search(tokens, key_of(tokens.value(token)), place).rounds)
    each = 1000 * (time.perf_counter() - start) / len(values)
    detail = f"most nodes answered, of 300 random, rising and crowded values; {each:.0f} ms each"
    report(
        "placing a value among 100,000, k = 10",
        max(rounds),
        at_most=6,
        unit=" rounds",
        detail=detail,
    )


def main():
    with (
        temporary_server() as server,
        tempfile.TemporaryDirectory() as directory,
        temporary_world(server, Path(directory, "keys")) as world,
    ):
        world.raw.execute("ALTER SYSTEM SET max_wal_size = '8GB'")
        world.raw.execute("SELECT pg_reload_conf()")
        world.twin.execute("SET jit = off")  # as the driver does
        write_fleet(path := Path(directory, "rows.csv"))
        loading(world, path)
        world.raw.execute("VACUUM ANALYZE")
        world.raw.execute("CHECKPOINT")
        padded_sums(world)
        ranges(world, Path(directory, "grant"))
        world.conn.execute("DROP TABLE t")
        elgamal_sums(world, path)
        paillier_sums(world)
        placing(world)
