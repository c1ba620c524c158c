"""`bulla device` and pgbulla.Device, against a real broker, gateway and database."""

import json
import math
import os
import subprocess
import sys
import tty
from contextlib import contextmanager
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import pytest

import pgbulla
from firmware.deployment import borrowed, connected_site
from pgbulla.device import JournalFull
from pgbulla.keyring.keyring import Keyring
from pgbulla.keyring.term_keys import TermKeys
from support import ROOT
from support.broker import free_port, temporary_broker, wait_for
from support.gateway import running_gateway

START = datetime(2025, 3, 1, tzinfo=UTC)
TEMPS = "SELECT temp FROM air ORDER BY ts"


@pytest.fixture(scope="module")
def shared(server, tmp_path_factory):
    with connected_site(server, tmp_path_factory.mktemp("site")) as site:
        yield site


@pytest.fixture
def site(shared, tmp_path):
    with borrowed(shared, tmp_path) as site:
        site.create_air()
        yield site


@pytest.fixture
def url(site):
    return site.broker.url


def board(blob, url=None, **options):
    url = url or f"mqtt://127.0.0.1:{free_port()}"
    return pgbulla.Device(blob, blob.with_suffix(".journal"), mqtt=url, **options)


def measure(device, numbers):
    for n in numbers:
        device.append({"ts": START + timedelta(hours=n), "temp": n})


def listed(site):
    devices = json.loads(site.run("device", "list", "air", "--format", "json").out)
    return [(device["device"], device["state"], device["records"]) for device in devices]


def test_a_replacement_keeps_the_history_and_the_old_board_adds_nothing(site, url):
    site.conn.execute("INSERT INTO air VALUES ('roof', '2025-01-01', NULL, -1, NULL)")
    assert (
        "replace"
        in site.run("device", "add", "air", "roof", "-o", site.directory / "b", status=1).err
    )
    assert listed(site) == [("roof", "host", 1)] and not (site.directory / "b").exists()
    with board(site.add("air", "roof", action="replace"), url) as old:
        measure(old, range(130))
        old.flush()
        blob = site.add("air", "roof", action="replace")
        measure(old, range(500, 503))
        with pytest.raises(pgbulla.OperationalError, match="not delivered"):
            old.flush(0.5)
    with board(blob, url) as new:
        measure(new, range(130, 260))
        new.flush()
    assert site.rows(TEMPS) == [(n,) for n in range(-1, 260)]
    assert site.rows("SELECT sum(temp) FROM air") == [(sum(range(-1, 260)),)]
    site.run("audit")


def test_a_replacement_needs_a_key_that_the_device_has_not_had(site):
    first, second = (("--public-key", pgbulla.Device.public_key(os.urandom(32))) for _ in "ab")
    site.add("air", "roof", *first)
    site.add("air", "roof", *second, action="replace")
    for key in (first, second):
        ran = site.run(
            "device", "replace", "air", "roof", "-o", site.directory / "b", *key, status=1
        )
        assert "has had that key" in ran.err


def test_a_blob_of_a_manifest_that_a_restore_undid_adds_nothing(site, url):
    key = "--public-key", pgbulla.Device.public_key(seed := os.urandom(32))
    site.raw.execute("CREATE TEMPORARY TABLE backup AS SELECT * FROM bulla_data.entry_hashes")
    site.create_table("later", "n integer")
    blob = site.add("air", "roof", *key)
    site.raw.execute(
        "DELETE FROM bulla_data.entry_hashes WHERE hash NOT IN (TABLE backup);"
        " DELETE FROM bulla_data.manifest WHERE serial >= (SELECT count(*) FROM backup);"
        " DELETE FROM bulla_data.roster; SELECT bulla.drop_table('later'); DROP TABLE backup"
    )
    site.run("init", "--start-over")
    site.conn.close()
    site.conn = site.connect(autocommit=True)
    site.add("air", "roof", *key)
    with board(blob, url, seed=seed) as device:
        measure(device, range(3))
        device.seal()
        site.gateway.wait_for_log("a manifest that this database lacks")
    with board(site.add("air", "roof", action="replace"), url) as device:
        measure(device, [7])
        device.flush()
    assert site.rows(TEMPS) == [(7,)]


def test_a_retired_device_adds_nothing_and_is_not_stale(site, url):
    site.add("air", "silent")
    with board(site.add("air", "roof"), url) as device:
        measure(device, range(3))
        device.flush()
        with pytest.raises(pgbulla.StaleError, match="silent"):
            site.rows(TEMPS, max_staleness=timedelta(hours=1))
        for name in ("roof", "silent"):
            site.run("device", "retire", "air", name)
        measure(device, [3])
        with pytest.raises(pgbulla.OperationalError, match="not delivered"):
            device.flush(0.5)
    assert site.rows(TEMPS, max_staleness=timedelta(microseconds=1)) == [(0,), (1,), (2,)]
    assert listed(site) == [("silent", "retired", 0), ("roof", "retired", 3)]


def test_a_board_with_its_own_key_over_mutual_tls(site):
    seed = os.urandom(32)
    blob = site.add("air", "roof", "--public-key", pgbulla.Device.public_key(seed))
    for wrong in (None, bytes(32)):
        with pytest.raises(pgbulla.InterfaceError, match="seed"):
            board(blob, seed=wrong)
    with temporary_broker(tls=True) as broker:
        for name in ("gateway", site.link_name):
            broker.authority("issue", name)
        options = ["--mqtt", broker.url, *broker.tls_options("gateway")]
        ca, cert, key = broker.credentials(site.link_name)
        with (
            running_gateway(site.dsn, *options),
            board(blob, broker.url, seed=seed, cafile=ca, cert=cert, key=key) as device,
        ):
            device.append({"temp": 21.45})
            device.flush()
    assert site.rows(TEMPS) == [(Decimal("21.5"),)]


@contextmanager
def null_modem():
    """The paths of two serial ports that are wired together."""
    (a, left), (b, right) = os.openpty(), os.openpty()
    tty.setraw(left), tty.setraw(right)
    wires = [subprocess.Popen("cat", stdin=i, stdout=o) for i, o in ((a, b), (b, a))]
    try:
        yield os.ttyname(left), os.ttyname(right)
    finally:
        for wire in wires:
            wire.kill()
            wire.wait()
        for descriptor in (a, b, left, right):
            os.close(descriptor)


def test_every_type_over_a_serial_line(site):
    values = {
        "smallint": (-32768, 32767),
        "integer": (-(2**31), 7),
        "bigint": (-(2**63), 2**63 - 1),
        "numeric(9,9)": (Decimal("-0.999999999"), 0),
        "numeric(18,2)": (Decimal("-9999999999999999.99"), Decimal("0.01")),
        "numeric(38,1)": (Decimal(f"-{'9' * 37}.9"), Decimal(f"{'9' * 37}.9")),
        "real": (-math.inf, 0.5),
        "double precision": (-0.1, 1e308),
        "boolean": (False, True),
        "text": ("", "żółć'\U0001f600"),
        "bytea": (b"", b"\0\xc0\xdb"),
        "uuid": (UUID(int=1), UUID(int=2**128 - 1)),
        "date": (date.min, date.max),
        "timestamp": (datetime.min, datetime.max),
        "timestamptz": (START, START + timedelta(microseconds=1)),
    }
    names = [f"c{i}" for i in range(len(values))]
    columns = ", ".join(map(" ".join, zip(names, values, strict=True)))
    site.create_table("wide", columns, f"key = 'c9', equality = '{', '.join(names)}'")
    rows = [*zip(*values.values(), strict=True), (None,) * len(names)]
    blob = site.add("wide", "lab", "--column-keys")
    with (
        null_modem() as (left, right),
        running_gateway(site.dsn, "--serial", left),
        pgbulla.Device(blob, site.directory / "journal", serial=right) as device,
    ):
        for row in rows:
            device.append(dict(zip(names, row, strict=True)))
        device.flush()
    assert site.rows(f"SELECT {', '.join(names)} FROM wide ORDER BY ts") == rows
    placeholders = ", ".join(["%s"] * len(names))
    site.conn.cursor().executemany(f"INSERT INTO wide VALUES ('host', now(), {placeholders})", rows)
    stored = site.raw.execute("SELECT * FROM wide ORDER BY seq, device").fetchall()
    tokens = [row[-len(names) :] for row in stored]
    assert tokens[::2] == tokens[1::2] and all(map(all, tokens))
    site.run("audit")


def test_a_killed_process_and_a_full_journal_lose_nothing(site, url):
    blob = site.add("air", "roof")
    script = f"""if True:
        import os, pgbulla
        device = pgbulla.Device({str(blob)!r}, {str(blob.with_suffix(".journal"))!r},
                                serial={str(site.directory / "absent")!r}, journal_size=128 << 10)
        for n in range(40):
            device.append({{"temp": n}})
        os._exit(0)"""
    subprocess.run([sys.executable, "-c", script], check=True)
    with board(blob) as device, pytest.raises(JournalFull):
        for count in range(40, 999):
            device.append({"temp": count})
    with board(blob, url) as device:
        device.flush()
        device.append({"temp": count})
        device.flush()
    assert site.rows(TEMPS) == [(n,) for n in range(count + 1)]


def go_back(site, epochs, records):
    """Leaves the table as a backup of that moment would."""
    query = "SELECT id, seals, nodes, packs FROM bulla.find_table('air')"
    [(id, seals, nodes, packs)] = site.raw.execute(query)
    if packs:
        site.raw.execute(f"DELETE FROM {packs} WHERE first_seq >= {records}")
    site.raw.execute(
        f"DELETE FROM air WHERE seq >= {records}; DELETE FROM {seals} WHERE epoch >= {epochs};"
        f"DELETE FROM {nodes} WHERE first_seq + rows > {records};"
        f"SELECT bulla.forget_pending({id}, 0)"
    )


def test_a_restored_database_is_refilled_from_the_journal(site, url):
    with board(site.add("air", "roof"), url) as device:
        measure(device, range(100))
        device.flush()
        assert len(site.rows(TEMPS)) == 100
        go_back(site, 1, 24)
        with pytest.raises(pgbulla.RolledBackError):
            site.rows(TEMPS)
        measure(device, [100])
        device.flush(90)
    assert site.rows(TEMPS) == [(n,) for n in range(101)]
    site.run("audit")


def test_a_server_that_lacks_what_the_journal_no_longer_has_is_reported(site, url, caplog):
    with board(site.add("air", "roof"), url, journal_size=128 << 10) as device:
        for day in range(30):
            measure(device, range(24 * day, 24 * day + 24))
            device.flush()
        go_back(site, 0, 0)
        measure(device, [999])
        wait_for(lambda: "restore a later backup" in caplog.text, "the warning", 90)
        with pytest.raises(pgbulla.OperationalError, match="lacks epochs"):
            device.flush(0)


def test_decay_stops_appends_and_is_remembered(site):
    blob = site.add("air", "roof")
    with board(blob, journal_size=256 << 10) as device:
        measure(device, range(240))
    journal = bytearray(blob.with_suffix(".journal").read_bytes())
    address = bytes.fromhex(site.link_name[:32]) + bytes(4)
    journal[journal.index(b"\1\1" + address) + 50] ^= 1
    blob.with_suffix(".journal").write_bytes(journal)
    for _ in range(2):
        with board(blob) as device, pytest.raises(pgbulla.OperationalError, match="damaged"):
            measure(device, [240])


def test_long_records_are_sealed_before_a_gateway_would_drop_them(site, url):
    columns, terms = "a integer, b integer, c bytea", "summable = 'a:elgamal, b:elgamal'"
    site.create_table("bulky", columns, terms)
    blob = site.add("bulky", "camera", "--text-size", 500_000)
    with board(blob, url, journal_size=32 << 20) as device:
        for n in range(10):
            device.append({"ts": START, "a": n, "b": -n or None, "c": bytes(500_000)})
        assert device.progress.epochs == 1
        device.flush(90)
    query = "SELECT sum(a), sum(b), count(b) FROM bulky WHERE ts = %s"
    assert site.rows(query, [START], verify="none") == [(45, -45, 9)]
    site.conn.execute("DROP TABLE bulky")


def test_a_wrong_broker_or_certificate_is_explained(site):
    blob = site.add("air", "roof")
    for url, options, message in (
        ("mqtt://127.0.0.1:port", {}, "give the broker"),
        ("mqtt://[::1", {}, "give the broker"),
        ("mqtt://127.0.0.1:1/topic", {}, "give the broker"),
        ("mqtts://127.0.0.1:1", {"cafile": site.directory / "absent"}, "absent"),
        ("mqtts://127.0.0.1:1", {"key": blob}, "needs its certificate"),
    ):
        with pytest.raises(pgbulla.InterfaceError, match=message):
            board(blob, url, **options)


def test_bad_values_are_refused_and_add_nothing(site):
    with board(site.add("air", "roof", "--text-size", 4)) as device:
        for row in (
            {"temp": 999.95},
            {"temp": math.nan},
            {"temp": "warm"},
            {"wd": "north"},
            {"wd": "\0"},
            {"wd": "\ud800"},
            {"wd": 5},
            {"ts": "today"},
        ):
            with pytest.raises(pgbulla.DataError):
                device.append(row)
        with pytest.raises(pgbulla.ProgrammingError, match='no column "tmp"'):
            device.append({"tmp": 1})
        assert device.progress.records == 0
    with pytest.raises(pgbulla.InterfaceError, match="closed"):
        device.append({})


def test_files_that_are_not_its_own_are_left_alone(site):
    blob, other = site.add("air", "roof"), site.add("air", "yard")
    journal, notes = blob.with_suffix(".journal"), site.directory / "notes"
    notes.write_text("my notes")
    offline = {"serial": site.directory / "absent"}
    with board(blob), pytest.raises(pgbulla.OperationalError, match="another device"):
        board(blob)
    with pytest.raises(pgbulla.OperationalError, match="another blob"):
        pgbulla.Device(other, journal, **offline)
    with pytest.raises(pgbulla.OperationalError, match="not a journal"):
        pgbulla.Device(other, notes, **offline)
    with pytest.raises(pgbulla.InterfaceError, match="not a usable blob"):
        pgbulla.Device(notes, journal, **offline)
    site.run("device", "add", "air", "shed", "-o", notes, status=1)
    site.run("device", "add", "air", "shed", "-o", f"{notes}.blob", "--header", notes, status=2)
    assert notes.read_text() == "my notes" and len(listed(site)) == 2


def test_a_blob_holds_no_key_of_the_fleet_unless_asked(site):
    site.create_table("kept", "a integer", "ordered = 'a', summable = 'a'")
    blob, trusted = site.add("kept", "one"), site.add("kept", "two", "--column-keys")
    with site.session() as session, session.snapshot() as snapshot:
        table, keyring = snapshot.table("kept"), Keyring(site.keys)
    ordered, padded = sorted(table.terms, key=lambda term: term.scheme)
    keys = TermKeys(keyring, table)
    assert keys.column_key(ordered) in trusted.read_bytes()
    assert keys.sum_key(padded, 0) in blob.read_bytes()
    for secret in (
        keys.column_key(ordered),
        keys.sum_key(padded, 1),
        keyring.table_key(table, 0),
        keyring.device_key(table, 0, 0),
    ):
        assert secret not in blob.read_bytes()
    assert blob.stat().st_mode & 0o777 == 0o600


def test_a_replacement_inherits_no_altered_peak(site):
    site.conn.execute("INSERT INTO air VALUES ('roof', now(), 1, 1, 'N')")
    [(nodes,)] = site.raw.execute("SELECT nodes FROM bulla.find_table('air')")
    site.raw.execute(f"UPDATE {nodes} SET summary = set_byte(summary, 9, get_byte(summary, 9) # 1)")
    assert (
        "peak"
        in site.run("device", "replace", "air", "roof", "-o", site.directory / "b", status=3).err
    )


def test_any_names_make_a_header_that_compiles(site):
    columns = '"int" real, "a b" uuid, "a-b" date NOT NULL, "*/ 9" boolean, "温度" bytea'
    columns += ", is_null numeric(30,2)"
    site.create_table('"9 */"', columns)
    site.conn.execute(
        "CREATE TABLE bare (id smallint, ts timestamp) WITH (device = 'id', time = 'ts')"
    )
    site.add("9 */", "a/b"), site.add("bare", "007")
    assert (
        "already"
        in site.run("device", "add", "bare", "7", "-o", site.directory / "b", status=1).err
    )
    assert (
        "smallint"
        in site.run("device", "add", "bare", "x", "-o", site.directory / "b", status=1).err
    )
    headers = list(site.directory.glob("*.h"))
    assert len(headers) == 2
    for language in ("-xc", "-xc++"):
        check = ["cc", "-fsyntax-only", "-Wall", "-Wextra", "-Werror", f"-I{ROOT}/client/include"]
        subprocess.run([*check, language, *headers], check=True)


def test_the_broker_and_the_gateway_are_killed_in_mid_stream(site, url):
    with board(site.add("air", "roof"), url) as device:
        for start, service in ((0, site.broker), (100, site.gateway)):
            measure(device, range(start, start + 30))
            device.flush()
            measure(device, range(start + 30, start + 60))
            service.kill()
            measure(device, range(start + 60, start + 100))
            service.start()
            device.flush(90)
    assert site.rows(TEMPS) == [(n,) for n in range(200)]
