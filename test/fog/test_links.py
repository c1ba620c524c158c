"""Frames in a thing's name from another link, at a fog gateway and at a relay in front of one."""

import struct
from collections import defaultdict
from contextlib import closing
from threading import Event
from types import SimpleNamespace

import psycopg
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from fog.network import Network, Thing, flipped, reframe
from fog.test_lying import derive, identity
from pgbulla.core import fog
from pgbulla.gateway import frames, relay, ways
from pgbulla.gateway.batch import Batcher
from pgbulla.gateway.lanes import Lanes
from support.gateway import create_fleet


class Relayed(Network):
    """Every link ends at a relay, so the gateway hears all on one."""

    def __init__(self, directory, monkeypatch):
        super().__init__(directory)
        monkeypatch.setattr(relay, "time", SimpleNamespace(monotonic=lambda: self.now / 1e6))
        self.sent, self.links = defaultdict(list), {}
        self.relay = relay.Forwarder(self.link("onward"), SimpleNamespace(endorse=lambda *_: []))
        self.relay._complaints = SimpleNamespace(add=self.rejected.append)

    def link(self, name):
        class Link:
            send = staticmethod(lambda some: self.sent[name].extend(some))

        return self.links.setdefault(name, Link())

    def carry(self, link, batch):
        self.sent.clear()
        self.relay.handle(self.link(link), [(None, frame) for frame in batch])
        replies = super().carry("relay", self.sent.pop("onward", []))
        down = [(None, frame) for some in replies.values() for frame in some]
        self.relay.handle(self.link("onward"), down)
        return dict(self.sent)


@pytest.fixture(params=["direct", "relayed"])
def net(request, tmp_path, monkeypatch):
    return Network(tmp_path) if request.param == "direct" else Relayed(tmp_path, monkeypatch)


def last(thing, kind):
    return [frame for frame in thing.sent if frame[1] == kind][-1]


def on_the_line(net, *sent):
    """Why each was refused."""
    net.rejected.clear()
    net.lines["serial"] += sent
    net.settle()
    return [one.reason for one in net.rejected]


def overheard(net):
    return [frame for frame in net.traffic["serial"] if frame[1] == fog.MESSAGE_DOWN]


def test_no_keyless_frame_moves_a_route(net, farm):
    hello, greeting = last(farm.fan, fog.HELLO), last(farm.fan, fog.GREETING)
    lies = [hello, reframe(hello, hello[22:-68]), greeting, flipped(greeting, 40)]
    lies += [reframe(hello, bytes(size), kind) for kind in range(32, 38) for size in (0, 24, 200)]
    for count, lie in enumerate(lies, 1):
        assert on_the_line(net, lie), lie
        farm.roof.publish("air/roof", b"1")
        assert len(farm.fan.messages) == count
    assert not overheard(net) and not farm.fan.refused


def test_a_forged_request_does_not_stop_a_publisher(net, farm):
    on_the_line(net, flipped(last(farm.roof, fog.HELLO), 200))
    farm.roof.publish("air/roof", b"1")
    assert farm.fan.payloads == [b"1"]


def test_a_hello_on_the_things_own_link_changes_no_filter(net, farm):
    hello = last(farm.fan, fog.HELLO)
    net.up.append(reframe(hello, hello[22:-68]))
    farm.roof.publish("air/roof", b"1")
    assert farm.fan.payloads == [b"1"]


def test_a_greeting_is_as_documented_and_every_byte_is_checked(net, farm):
    greeting = last(farm.fan, fog.GREETING)
    body = greeting[22:-4]
    key = Ed25519PublicKey.from_public_bytes(identity(farm.fan)[-32:])
    key.verify(body[-64:], derive(net.site.key, "fog greeting", body[:-64]))
    reasons = on_the_line(net, *(flipped(greeting, at) for at in range(len(body))))
    assert len(reasons) == len(body) and set(reasons) == {"bad signature", "malformed"}


def test_a_greeting_is_good_once_and_not_for_long(net, farm):
    net.lose = lambda frame: frame[1] == fog.GREETING and frame[2:22] == farm.fan.address
    net.wait(30)
    held = last(farm.fan, fog.GREETING)
    net.wait(61)
    net.lose = lambda frame: False
    net.up.append(held)
    net.settle()
    assert [one.detail for one in net.rejected] == ["the greeting is replayed or late"]
    net.wait(30)
    net.restart()
    assert on_the_line(net, last(farm.fan, fog.GREETING)) == ["wrong link"]


def test_a_thing_that_truly_moves_is_followed(net, farm):
    farm.roof.publish("air/roof", b"1")
    farm.fan.link = "serial"
    net.wait(30)
    net.traffic.clear()
    farm.roof.publish("air/roof", b"2")
    assert farm.fan.payloads == [b"1", b"2"] and not farm.fan.refused
    assert fog.MESSAGE_DOWN not in {
        f[1] for f in net.traffic["radio"] if f[2:22] == farm.fan.address
    }
    fan = Thing(net, farm.fan.credential, ["#"])
    net.wait(1)
    farm.roof.publish("air/roof", b"3")
    assert fan.payloads == [b"3"]


def test_a_hello_that_is_first_after_a_restart_diverts_nothing(net, farm):
    net.restart()
    on_the_line(net, last(farm.fan, fog.HELLO))
    farm.roof.publish("air/roof", b"1")
    net.traffic.clear()
    farm.roof.publish("air/roof", b"2")
    assert farm.fan.payloads == [b"1", b"2"] and not overheard(net)


def test_things_of_the_first_release_are_served_and_not_diverted(net):
    """They send the same HELLO, and ignore a challenge."""
    net.lose = lambda frame: frame[1] == fog.CHALLENGE
    roof, fan = net.thing(owner := net.owner(), "roof"), net.thing(owner, "fan", "#")
    net.delegate(owner)
    hello = last(fan, fog.HELLO)
    for lie in (reframe(hello, bytes(24), fog.WANT), reframe(hello, b"", fog.KEY), hello):
        on_the_line(net, lie)
        roof.publish("air/roof", b"1")
    fan.link = "other"
    net.wait(30)
    roof.publish("air/roof", b"2")
    assert fan.payloads == [b"1", b"1", b"1", b"2"]


def test_a_relay_sends_a_devices_acknowledgement_on_each_link_that_named_it():
    back, address = ways.RelayWays(), bytes(20)
    record, ack = (frames.frame(kind, address, b"") for kind in (frames.RECORD, frames.ACK))
    back.up("radio", record, 0)
    back.up("serial", record, 1)
    assert back.down(ack, 2) == ["radio", "serial"]
    back.up("serial", record, ways.FORGET)
    assert back.down(ack, ways.FORGET) == ["serial"]


def test_the_addresses_that_are_remembered_are_bounded():
    back = ways.Ways(most=2)
    for address in (b"a", b"b", b"a", b"c"):
        back.add(address, "radio", 0)
    assert [back.of(address) for address in (b"a", b"b", b"c")] == [["radio"], [], ["radio"]]


def test_a_storing_gateway_acknowledges_on_each_link_that_named_the_device(dsn):
    with psycopg.connect(dsn, autocommit=True) as db:
        [sensor] = create_fleet(db, 1)
    sent = [(None, frame) for frame in sensor.epoch(2)]
    with closing(Lanes(dsn, 64 << 20, 0)) as lanes:
        batch = [("radio", sent), ("serial", [(None, sensor.frame(frames.ANSWER, b""))])]
        replies = Batcher(lanes, Event()).process(batch)
    assert replies["radio"] == [sensor.frame(frames.ACK, struct.pack("<QQ32s", *sensor.done))]
