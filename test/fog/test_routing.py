"""An honest gateway, on a link that loses frames."""

import itertools
import random

import pytest
from paho.mqtt.client import topic_matches_sub

from fog.network import POLICY, Thing, flipped, reframe
from pgbulla.core import fog
from pgbulla.core.binding import CoreError


def lose_once(net, kind):
    turns = itertools.count()
    net.lose = lambda frame: frame[1] == kind and next(turns) == 0


def test_each_gets_what_the_policy_allows(net, farm):
    farm.roof.publish("air/roof", b"dust 12", b"", bytes(fog.MAX_MESSAGE))
    farm.cellar.publish("air/cellar", b"damp")
    assert farm.fan.payloads == [b"dust 12", b"", bytes(fog.MAX_MESSAGE), b"damp"]
    assert farm.fan.messages[0][:4] == ("air/roof", b"dust 12", "roof", None)
    assert farm.cellar.payloads == [b"damp"]
    assert not {frame[1] for frame in farm.door.heard} & {
        fog.PERMIT,
        fog.KEY_DOWN,
        fog.MESSAGE_DOWN,
    }
    assert (farm.fan.machine.denied, farm.door.machine.denied) == (0, 0b10)
    assert not (farm.roof.machine.untaken() or net.rejected or farm.fan.refused)


def test_a_topic_outside_the_policy(net, farm):
    farm.roof.publish("air/cellar", b"lie")
    assert farm.roof.machine.refused() == ["air/cellar"] and not farm.roof.machine.refused()
    assert [one.reason for one in net.rejected] == ["refused"] and not farm.fan.messages


def test_keys_are_paid_per_epoch(net):
    owner = net.owner()
    roof, fan = net.thing(owner, "roof", epoch_messages=20), net.thing(owner, "fan", "#")
    net.delegate(owner)
    roof.publish("air/roof", *(b"%d" % n for n in range(50)))
    assert (net.switch.rewrapped, len(fan.messages)) == (3, 50)
    for _ in range(20):
        net.wait(30)
    roof.publish("air/roof", b"ten minutes on")
    assert net.switch.rewrapped == 4
    assert [(m.seq, m.missed) for m in fan.messages] == [(n, 0) for n in range(51)]


@pytest.mark.parametrize("kind", [fog.KEY, fog.PERMIT, fog.KEY_DOWN])
def test_a_lost_key_costs_no_message(net, farm, kind):
    lose_once(net, kind)
    farm.roof.publish("air/roof", b"1", b"2")
    assert farm.fan.payloads == [b"1", b"2"]


def test_a_lost_message_is_counted(net, farm):
    farm.roof.publish("air/roof", b"1")
    lose_once(net, fog.MESSAGE_DOWN)
    farm.roof.publish("air/roof", b"2", b"3")
    assert [(m.payload, m.missed) for m in farm.fan.messages] == [(b"1", 0), (b"3", 1)]


@pytest.mark.parametrize("lost", [0, 1, 2, 5])
def test_what_is_lost_after_a_senders_restart_is_counted(net, farm, lost):
    farm.roof.publish("air/roof", b"1", b"2")
    roof = Thing(net, farm.roof.credential, [], epoch_messages=2)
    net.wait(1)
    farm.fan.overhear(roof, "air/roof", *[b"lost"] * lost)
    net.restart()
    net.wait(30)
    for payload in (b"3", b"4", b"5"):
        roof.publish("air/roof", payload)
    counts = [(m.missed, m.restarted) for m in farm.fan.messages[1:]]
    assert counts == [(0, False), (lost, True), (0, False), (0, False)]


def test_restarts_need_no_owner(net, farm):
    farm.roof.publish("air/roof", b"1")
    net.restart()
    farm.roof.publish("air/roof", b"2")
    roof = Thing(net, farm.roof.credential, [])
    net.wait(1)
    roof.publish("air/roof", b"3")
    assert farm.fan.payloads == [b"1", b"2", b"3"] and not farm.fan.refused
    fan = Thing(net, farm.fan.credential, ["air/+"])
    net.settle()
    roof.publish("air/roof", b"4")
    assert fan.payloads == [b"4"] and not fan.refused


def test_a_new_policy_holds_at_once(net, farm):
    farm.roof.publish("air/roof", b"1")
    net.delegate(net.owner(policy=POLICY.replace('"air/#"', '"x"').replace("locks/+", "air/+")))
    farm.roof.publish("air/roof", b"2")
    assert (farm.fan.payloads, farm.door.payloads) == ([b"1"], [b"2"])


def test_rights_end(net, farm):
    until = "until = 2025-06-15T15:08:00Z\n"
    policy = POLICY.replace("[things.cellar]\n", f"[things.cellar]\n{until}")
    net.delegate(net.owner(policy=policy))
    farm.cellar.publish("air/cellar", b"1")
    [late] = farm.fan.overhear(farm.cellar, "air/cellar", b"2")
    net.wait(21)
    farm.cellar.publish("air/cellar", b"3")
    assert farm.fan.payloads == [b"1"] and farm.cellar.machine.refused()
    assert farm.fan.hear(late) == ["OUT_OF_RANGE"]


def test_an_old_key_is_not_handed_out_again(net, farm):
    farm.roof.publish("air/roof", b"history")
    net.wait(1300)
    net.restart()
    net.wait(30)
    net.up += [frame for frame in farm.roof.sent if frame[1] in (fog.KEY, fog.MESSAGE)]
    net.settle()
    assert net.switch.rewrapped == 0 and "replayed" in net.rejected[0].detail


def test_junk_costs_no_other_frame(net, farm):
    farm.roof.publish("air/roof", b"1")
    rng, frames = random.Random(7), farm.roof.sent + farm.fan.sent[-1:]
    [key] = [frame for frame in frames if frame[1] == fog.KEY]
    net.up += [flipped(key, at) for at in range(200)]
    net.settle()
    assert len(net.rejected) == 200
    for _ in range(500):
        frame = rng.choice(frames)
        body = frame[22:-4][: rng.choice([0, 23, 24, 111, 200, 236, 300, 999])]
        net.up.append(reframe(frame, body, rng.randrange(32, 37), rng.choice([None, bytes(20)])))
    net.wait(30)
    net.wait(30)
    farm.roof.publish("air/roof", b"2")
    assert farm.fan.payloads == [b"1", b"2"]


@pytest.mark.parametrize("topic", ["", "a/+", "a#", "a b", "x" * 64, "é"])
def test_bad_topics(farm, topic):
    assert not fog.is_topic(topic)
    with pytest.raises(CoreError, match="malformed"):
        farm.roof.machine.publish(topic, b"")


def test_filters_match_as_paho_has_it():
    def spellings(levels):
        return ["/".join(p) for n in (1, 2, 3) for p in itertools.product(levels, repeat=n)]

    topics = [topic for topic in spellings(["a", "ab", ""]) if topic]
    filters = [one for one in spellings(["a", "ab", "", "+", "#"]) if fog.is_topic(one, True)]
    assert "#/a" not in filters and len(filters) == 104
    matched = {one: {t for t in topics if topic_matches_sub(one, t)} for one in filters}
    for one in filters:
        assert {topic for topic in topics if fog.topics_meet(one, topic)} == matched[one]
        for other in filters:
            assert fog.topics_meet(one, other) or not matched[one] & matched[other]
