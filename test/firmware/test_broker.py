"""The set-up in mosquitto/, on Mosquitto itself."""

import ssl
import subprocess
from datetime import UTC, datetime, timedelta

import psycopg
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from support.broker import temporary_broker, wait_for
from support.gateway import Radio, create_fleet, running_gateway, stored


@pytest.fixture
def broker():
    with temporary_broker(tls=True) as broker:
        for name in ("gateway", "one", "two"):
            broker.authority("issue", name)
        yield broker


def admits(broker, options):
    command = ["mosquitto_pub", "-h", "127.0.0.1", "-p", str(broker.port), "-q", "1", "-t", "t"]
    return subprocess.run([*command, "-n", *options], capture_output=True).returncode == 0


def admitted(broker, name):
    return admits(broker, broker.tls_options(name))


def test_records_arrive_over_mutual_tls(broker, dsn):
    with psycopg.connect(dsn, autocommit=True) as db:
        (sensor,) = create_fleet(db, 1)
        broker.authority("issue", sensor.name)
        with (
            running_gateway(dsn, "--mqtt", broker.url, *broker.tls_options("gateway")),
            Radio(broker, sensor.name, f"bulla/{sensor.name}/down") as radio,
        ):
            radio.deliver(sensor, sensor.epoch(100))
        assert stored(db) == sensor.rows


def test_the_gateway_refuses_a_broker_of_another_authority(broker, dsn):
    with psycopg.connect(dsn, autocommit=True) as db, temporary_broker(tls=True) as other:
        create_fleet(db, 0)
        options = broker.tls_options("gateway")
        with running_gateway(dsn, "--mqtt", other.url, *options, wait=False) as gateway:
            gateway.wait_for_log("certificate verify failed")
            assert gateway.metric("connected", peer=other.url) == 0


def test_a_client_needs_a_certificate_of_this_authority(broker):
    assert admitted(broker, "one")
    trust = broker.tls_options("one")[:2]
    assert not admits(broker, [])
    assert not admits(broker, [*trust, "-u", "gateway"])
    assert not admitted(broker, "broker")
    with temporary_broker(tls=True) as other:
        other.authority("issue", "one")
        assert not admits(broker, [*trust, *other.tls_options("one")[2:]])


def test_a_device_has_its_own_two_topics_and_no_other(broker):
    with (
        Radio(broker, "gateway", "#") as gateway,
        Radio(broker, "two", "#") as two,
        Radio(broker, "one", "#", client_id="gateway") as one,
    ):
        for topic in ("two/up", "two/down", "one/down", "gateway/up", "one/other", "one/up"):
            one.client.publish(f"bulla/{topic}", topic, 1)
        assert gateway.heard.get(timeout=20) == b"one/up"
        two.client.publish("bulla/two/up", "two/up", 1)
        assert gateway.heard.get(timeout=20) == b"two/up"
        for topic in ("one/up", "two/down", "one/down"):
            gateway.client.publish(f"bulla/{topic}", f"to {topic}", 1)
        assert one.heard.get(timeout=20) == b"to one/down"
        assert two.heard.get(timeout=20) == b"to two/down"
        assert gateway.heard.empty()
        assert "already connected" not in broker.log.read_text()


def test_a_second_gateway_has_a_name_of_its_own(broker):
    broker.authority("issue", "gateway-2")
    with (
        Radio(broker, "gateway", "#") as first,
        Radio(broker, "gateway-2", "#") as second,
        Radio(broker, "one", "#") as one,
    ):
        one.client.publish("bulla/one/up", "up", 1)
        assert first.heard.get(timeout=20) == second.heard.get(timeout=20) == b"up"
        second.client.publish("bulla/one/down", "down", 1)
        assert one.heard.get(timeout=20) == b"down"
    assert "already connected" not in broker.log.read_text()


def test_an_expired_certificate_is_refused_until_it_is_renewed(broker):
    file = broker.directory / "one.crt"
    issued = x509.load_pem_x509_certificate(file.read_bytes())
    assert issued.not_valid_after_utc - issued.not_valid_before_utc == timedelta(days=365)
    signer = serialization.load_pem_private_key((broker.directory / "ca.key").read_bytes(), None)
    now = datetime.now(UTC).replace(tzinfo=None)
    for hours, valid in ((1, True), (-1, False)):
        dates = now - timedelta(days=1), now + timedelta(hours=hours)
        twin = x509.CertificateBuilder(
            issued.issuer, issued.subject, issued.public_key(), 1, *dates, list(issued.extensions)
        ).sign(signer, hashes.SHA256())
        file.write_bytes(twin.public_bytes(serialization.Encoding.PEM))
        assert admitted(broker, "one") == valid
    broker.authority("issue", "one")
    assert admitted(broker, "one")


def test_revoking_shuts_out_every_certificate_of_one_name(broker):
    for suffix in ("crt", "key"):
        (broker.directory / f"one.{suffix}").rename(broker.directory / f"older.{suffix}")
    broker.authority("issue", "one")
    assert admitted(broker, "older")
    with Radio(broker, "one") as radio:
        broker.authority("revoke", "one")
        broker.restart()
        wait_for(lambda: "certificate verify failed" in broker.log.read_text(), "the refusal")
        assert not radio.client.is_connected()
    assert [admitted(broker, name) for name in ("one", "older", "two")] == [False, False, True]


def test_renewing_the_broker_and_the_revocation_list(broker):
    broker.authority("revoke", "one")
    broker.authority("broker", "127.0.0.1", "730")
    broker.authority("refresh", "30")
    broker.restart()
    served = x509.load_pem_x509_certificate((broker.directory / "broker.crt").read_bytes())
    assert served.not_valid_after_utc - served.not_valid_before_utc == timedelta(days=730)
    revoked = x509.load_pem_x509_crl((broker.directory / "crl.pem").read_bytes())
    assert revoked.next_update_utc - revoked.last_update_utc == timedelta(days=30)
    assert [admitted(broker, name) for name in ("one", "two")] == [False, True]


def test_a_request_gets_the_name_that_the_operator_gives(broker):
    request, key = broker.directory / "request", broker.directory / "three.key"
    subject = ["-subj", "/CN=gateway", "-addext", "basicConstraints=CA:true"]
    command = ["openssl", "req", "-newkey", "ed25519", "-nodes", "-keyout", key, "-out", request]
    subprocess.run([*command, *subject], check=True, capture_output=True)
    broker.authority("sign", "three", request, "30")
    issued = x509.load_pem_x509_certificate((broker.directory / "three.crt").read_bytes())
    assert issued.subject.rfc4514_string() == "CN=three"
    assert not issued.extensions.get_extension_for_class(x509.BasicConstraints).value.ca
    assert admitted(broker, "three")


def test_the_authority_refuses_mistakes_and_keeps_its_keys(broker):
    for mistake in ("issue a/b", "issue +", "issue ca", "issue one never", "revoke x", "init h"):
        with pytest.raises(subprocess.CalledProcessError) as refusal:
            broker.authority(*mistake.split())
        assert refusal.value.stderr.startswith("authority: ")
    ssl.create_default_context().load_cert_chain(
        broker.directory / "ca.crt", broker.directory / "ca.key"
    )
    assert admitted(broker, "one")
