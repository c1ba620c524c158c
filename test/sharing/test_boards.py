from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

import pgbulla
from firmware.deployment import temporary_site
from support import with_extension
from support.broker import temporary_broker
from support.gateway import running_gateway

TEMPS = "SELECT temp FROM air ORDER BY ts"


def send(blob, url, temp):
    with pgbulla.Device(blob, blob.with_suffix(".journal"), mqtt=url) as device:
        device.append({"ts": datetime(2025, 3, 1, tzinfo=UTC) + timedelta(temp), "temp": temp})
        device.flush()


def test_a_board_keeps_its_generation_until_it_is_replaced(server, tmp_path, person):
    with temporary_site(server, tmp_path) as site, temporary_broker() as broker:
        site.create_air(with_extension("summable = 'temp'"))
        old, gone = site.add("air", "roof"), person(site, "gone", "--table", "air")
        with closing(gone.conn), running_gateway(site.dsn, "--mqtt", broker.url):
            send(old, broker.url, 1)
            assert "roof" in site.run("revoke", "gone").err
            send(old, broker.url, 2)
            assert site.rows(TEMPS) == gone.rows(TEMPS) == [(1,), (2,)]

            send(site.add("air", "roof", action="replace"), broker.url, 3)
            assert "roof" not in site.run("keys", "list").err
            assert site.rows("SELECT sum(temp) FROM air") == [(6,)]
            with pytest.raises(pgbulla.NotGrantedError):
                gone.rows(TEMPS)
        assert site.audit().findings == []
