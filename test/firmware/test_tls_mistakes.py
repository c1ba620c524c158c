"""Each mistake in setting up TLS gets a message of its own, from Mosquitto's real refusals."""

from contextlib import ExitStack
from types import SimpleNamespace

import pytest

import pgbulla
from firmware.deployment import temporary_site
from support.broker import temporary_broker, wait_for
from support.gateway import running_gateway

MESSAGES = {
    "no certificate": "requires a client certificate",
    "another authority's broker": "the broker's certificate is from another authority",
    "another authority's client": "does not trust the authority that issued this client's",
    "another host's name": "is not for the name 127.0.0.1",
    "no TLS at the client": "expects TLS on this port",
    "no TLS at the broker": "does not speak TLS on this port",
}


@pytest.fixture(scope="module")
def net(server, tmp_path_factory):
    with ExitStack() as stack:
        site = stack.enter_context(temporary_site(server, tmp_path_factory.mktemp("site")))
        site.create_air()
        blob, name = site.add("air", "roof"), site.link_name
        ours, other, plain = (stack.enter_context(temporary_broker(tls)) for tls in (1, 1, 0))
        for broker, client in ((ours, name), (ours, "shed"), (other, name)):
            broker.authority("issue", client)
        other.authority("broker", "broker.example")
        other.restart()
        good, foreign = ours.credentials(name), other.credentials(name)
        mistakes = {
            "no certificate": (ours.url, good[:1]),
            "another authority's broker": (ours.url, [foreign[0], *good[1:]]),
            "another authority's client": (ours.url, [good[0], *foreign[1:]]),
            "another host's name": (other.url, foreign),
            "no TLS at the client": (ours.url.replace("mqtts", "mqtt"), []),
            "no TLS at the broker": (plain.url.replace("mqtt", "mqtts"), good),
        }
        yield SimpleNamespace(dsn=site.dsn, blob=blob, name=name, ours=ours, mistakes=mistakes)


def board(net, journal, url, files):
    tls = dict(zip(("cafile", "cert", "key"), files, strict=False))
    return pgbulla.Device(net.blob, journal, mqtt=url, journal_size=1 << 20, **tls)


@pytest.mark.parametrize("mistake", MESSAGES)
def test_a_device_says_which(net, mistake, tmp_path, caplog):
    with board(net, tmp_path / "journal", *net.mistakes[mistake]) as device:
        device.append({})
        wait_for(lambda: MESSAGES[mistake] in caplog.text, "the warning")
        with pytest.raises(pgbulla.OperationalError, match=MESSAGES[mistake]):
            device.flush(0)


@pytest.mark.parametrize("mistake", ["no certificate", "no TLS at the client"])
def test_a_gateway_says_which(net, mistake):
    url, files = net.mistakes[mistake]
    options = [f"--cafile={file}" for file in files]
    with running_gateway(net.dsn, "--mqtt", url, *options, wait=False) as gateway:
        gateway.wait_for_log(MESSAGES[mistake])


def test_a_certificate_of_another_client(net, tmp_path, caplog):
    with board(net, tmp_path / "journal", net.ours.url, net.ours.credentials("shed")):
        assert "is for the name 'shed'" in caplog.text and net.name in caplog.text
    with running_gateway(net.dsn, "--mqtt", net.ours.url, *net.ours.tls_options(net.name)) as it:
        it.wait_for_log(f"is of the device {net.name}, not of a gateway")


def test_a_missing_file_is_named(net, tmp_path):
    authority, _, key = net.ours.credentials(net.name)
    with pytest.raises(pgbulla.InterfaceError, match=r"absent\.crt for TLS: the certificate is"):
        board(net, tmp_path / "journal", net.ours.url, [authority, tmp_path / "absent.crt", key])
