"""The delegation flow, policies and federation."""

import json
from base64 import b64decode, b64encode

import pytest

from fog.network import POLICY, Network, Thing, flipped, key_of, reframe, secret_of
from pgbulla.core import boxes, fog
from pgbulla.core.binding import CoreError
from pgbulla.core.crypto import derive
from pgbulla.errors import DataError
from pgbulla.fog import site
from pgbulla.fog.letters import Party
from pgbulla.fog.owner import Owner, party
from pgbulla.fog.policy import Policy


class TestDelegation:
    def test_nothing_is_sent_before_the_proof(self, net):
        roof = net.thing(owner := net.owner(), "roof")
        net.settle()
        assert roof.machine.state == "pending"
        assert roof.hear(reframe(roof.sent[0], bytes(36), fog.WELCOME)) == ["BAD_SIGNATURE"]
        with pytest.raises(CoreError) as refusal:
            roof.publish("air/roof", b"early")
        assert refusal.value.status == "NO_KEY" and {f[1] for f in roof.sent} == {fog.HELLO}
        assert net.delegate(owner).granted == ["roof"] and roof.machine.state == "delegated"

    def test_the_proof_is_for_one_gateway(self, net, farm, tmp_path):
        welcome = farm.roof.heard[-1]
        roof = Thing(rogue := Network(tmp_path / "rogue"), farm.roof.credential, [])
        rogue.settle()
        assert welcome[1] == fog.WELCOME and roof.hear(welcome) == ["BAD_SIGNATURE"]
        with pytest.raises(DataError, match="no gateway with the key"):
            rogue.delegate(farm.owner)

    def test_a_proof_that_was_meant_for_the_last_run_is_no_forgery(self, net, farm):
        roof = Thing(net, farm.roof.credential, [])
        assert roof.hear(farm.roof.heard[-1]) == [None] and roof.machine.state == "alone"

    def test_every_byte_of_a_request_is_checked(self, net, farm):
        request = net.site.grants().things[farm.roof.address].request.raw
        forged = [flipped(bytes(22) + request + bytes(4), at)[22:-4] for at in range(212)]
        raws = [one.hex() for one in (*forged, request)]
        letter = net.site._party.write(farm.owner.key, "requests", requests=raws)
        answer = farm.owner.delegate(letter.data, "requests")
        assert answer.granted == ["roof"] and len(answer.refusals) == 212
        net.install(answer.letter)
        assert [grant.request.raw for grant in net.site.grants().things.values()] == [request]

    def test_a_new_generation_shuts_out_the_old(self, net, farm):
        owner = net.owner(policy=POLICY.replace("[things.fan]", "[things.fan]\ngeneration = 1"))
        before = net.site.grants().things[farm.fan.address].delta
        fan = net.thing(owner, "fan", "#")
        assert net.delegate(owner).refusals == ["'fan', generation 0: the policy has generation 1"]
        assert net.site.grants().things[fan.address].delta != before
        frames = fan.overhear(farm.roof, "air/roof", b"1")
        assert (fan.hear(*frames)[-1], farm.fan.hear(*frames)[1:]) == (b"1", ["WRONG_KEY", None])

    def test_a_second_credential_does_not_displace_the_first(self, net, farm):
        twin = net.thing(farm.owner, "roof")
        assert "raise the generation" in net.delegate(farm.owner).refusals[0]
        assert twin.machine.state == "pending"

    def test_an_old_delegation_is_not_installed_again(self, net, farm):
        old = net.delegate(farm.owner).letter
        assert len(net.delegate(net.owner(policy="")).refusals) == 4
        with pytest.raises(DataError, match="older"):
            net.install(old)
        assert farm.roof.machine.state == "pending" and not net.site.grants().things

    def test_a_delegation_in_a_later_format_is_kept(self, net, farm, tmp_path):
        letter = net.delegate(farm.owner).letter
        [file] = tmp_path.glob("barn/granted/*.delegation")
        file.write_text(json.dumps(json.loads(file.read_text()) | {"version": 2}))
        with pytest.raises(DataError, match="in format 2: upgrade"):
            net.install(letter)

    def test_one_owner_cannot_take_anothers_link(self, net, farm):
        link = f'[things.x]\nlink = "{farm.roof.address[:16].hex()}-0"'
        net.thing(other := net.owner("other", link), "x")
        net.delegate(other)
        assert net.site.grants().things[farm.roof.address].request.name == "roof"

    def test_a_link_that_was_claimed_first_goes_to_the_thing_it_was_derived_for(self, net):
        owner = net.owner()
        link = f'[things.x]\nlink = "{owner.address("fan")[:16].hex()}-0"'
        net.thing(other := net.owner("other", link), "x")
        net.delegate(other)
        roof, fan = net.thing(owner, "roof"), net.thing(owner, "fan", "#")
        net.delegate(owner)
        roof.publish("air/roof", b"1")
        assert fan.payloads == [b"1"] and [r.name for r in net.site.grants().displaced] == ["x"]

    @pytest.mark.parametrize("name", ["other", "mill", "pond"])
    def test_a_clash_of_links_holds_up_no_revocation(self, net, farm, name):
        """The names give keys on both sides of the farm's, in the order that files are read."""
        board = f'[things.board]\nlink = "{"ab" * 16}-0"\n'
        theirs = net.thing(other := net.owner(name, board), "board")
        net.delegate(other)
        owner = net.owner(policy=board + POLICY.replace("things.fan", "things.gone"))
        net.thing(owner, "board")
        net.settle()
        said = net.install(owner.delegate(net.site.requests(owner.key)[0].data, "it").letter)
        assert f"warning: 'board' of {owner.key.hex()} is not served" in said
        farm.roof.publish("air/roof", b"not for the fan")
        assert not farm.fan.messages

        def holder():
            net.restart()
            return net.site.grants().things[theirs.address].request.owner

        for again in (other, owner):
            net.delegate(again)
            assert holder() == other.key
        for policy in ("", board):
            net.things[theirs.address] = theirs
            net.delegate(net.owner(name, policy))
            assert holder() == owner.key

    def test_a_thing_is_tied_to_its_gateways(self, net, farm):
        shed = f'[gateways.shed]\nkey = "{key_of("shed").hex()}"'
        for listed, served in (('["shed"]', False), ("[]", False), ('["shed", "barn"]', True)):
            tied = POLICY.replace("[things.fan]", f"[things.fan]\ngateways = {listed}")
            answer = net.delegate(net.owner(policy=shed + tied))
            assert ("does not list barn" in "".join(answer.refusals)) != served
            farm.roof.publish("air/roof", b"1")
            assert bool(farm.fan.messages) == served

    def test_a_courier_cannot_make_itself_an_owner(self, net):
        """It could then hold the link names that the true owner's answer needs."""
        letter = Party(bytes(32)).write(net.site.key, "delegation", issued=1, things=[], peers={})
        with pytest.raises(DataError, match="has not asked"):
            net.install(letter)

    def test_waiting_requests_are_bounded(self, net, monkeypatch):
        monkeypatch.setattr(site, "MAX_WAITING", 3)
        for address in range(9):
            for generation in range(9):
                net.site.wait(fog.Request.parse(bytes([generation, 0, 0, 0, address]) + bytes(207)))
        assert len(net.site.waiting(net.site.grants())) == 3 * site.MAX_RIVALS


def test_letters_are_checked():
    a, b, c = (Party(bytes([n]) * 32) for n in range(3))
    letter = a.write(b.key, "note", n=1).data
    with b.reading(letter, "it") as read:
        assert read == (a.key, "note", {"kind": "note", "n": 1})
    outside = json.loads(letter)
    plain = boxes.open_sealed(box := b64decode(outside["box"]), fog.letter_secret(b.signer))

    def posted(to, box):
        return json.dumps(outside | {"to": to.key.hex(), "box": b64encode(box).decode()}).encode()

    def sealed(to, plain):
        return posted(to, boxes.seal(plain, fog.letter_public(to.key)))

    for reader, data, problem in (
        (c, letter, "is for"),
        (b, letter[:-9], "damaged"),
        (b, posted(b, box[:-1]), "damaged"),
        (b, sealed(b, plain.replace(b'"n":1', b'"n":2')), "not signed"),
        (b, sealed(b, b"short"), "not signed"),
        (c, sealed(c, plain), "not signed"),
    ):
        with pytest.raises(DataError, match=problem), reader.reading(data, "it"):
            pass


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("[thing.a]", "cannot have 'thing'"),
        ("version = 2\n[thing.a]", "in format 2: upgrade"),
        ("things = 1", "must be a table"),
        ('[things."a b"]', "ASCII letters"),
        ("[things.a]\nsubcribe = []", "cannot have 'subcribe'"),
        ('[things.a]\npublish = "x"', "must be a list"),
        ('[things.a]\npublish = ["#/x"]', "not a topic filter"),
        ('[things.a]\npublish = ["x\\u0000"]', "not a topic filter"),
        ("[things.a]\ngeneration = -1", "whole number"),
        ("[things.a]\nuntil = 2030-01-01T00:00:00", "with a zone"),
        ('[things.a]\nlink = "x"', "link name"),
        (f'[peers.a]\nkey = "{"00" * 32}"', "public key"),
        ('[things.a]\ngateways = ["barn"]', "no gateway 'barn'"),
        ('[things.a]\ngateways = "barn"', "must be a list"),
        ("[gateways.a]", "public key"),
        ("[", "end of document"),
    ],
)
def test_bad_policies(tmp_path, text, problem):
    (tmp_path / "fog.toml").write_text(text)
    with pytest.raises(DataError, match=problem):
        Policy.read(tmp_path / "fog.toml")


def peer(name, exports, imports):
    return f'\n[peers.{name}]\nkey = "{key_of(name).hex()}"\nexport = {exports}\nimport = {imports}'


def neighbours(net):
    things = '[things.pump]\npublish = ["#"]\nsubscribe = ["#"]'
    farm = net.owner("farm", things + peer("mill", ["air/#"], ["water/+"]))
    return farm, net.owner("mill", things + peer("farm", ["water/#"], ["air/#", "cash"]))


def test_a_gateway_cannot_be_a_peer(net):
    """It would get both the blind and the blinded scalar."""
    with pytest.raises(ValueError, match="is a gateway's"):
        net.owner(policy=f'peers.mill.key = "{net.site.key.hex()}"')


@pytest.mark.parametrize("protocol", site.PROTOCOLS)
class TestFederation:
    def test_both_ways_within_both_policies(self, net, protocol):
        owners = neighbours(net)
        ours, theirs = (net.thing(owner, "pump", "#") for owner in owners)
        for owner in owners:
            net.delegate(owner)
        ours.publish("air/in", b"too soon")
        net.federate(*owners, protocol)
        net.restart()
        for topic in ("air/in", "cash"):
            ours.publish(topic, b"farm's")
        for topic in ("water/level", "water/level/raw"):
            theirs.publish(topic, b"mill's")
        foreign = [m[:4] for thing in (theirs, ours) for m in thing.messages if m.peer]
        assert foreign == [
            ("air/in", b"farm's", "pump", "farm"),
            ("water/level", b"mill's", "pump", "mill"),
        ]

    def test_a_subscriber_checks_the_import(self, net, protocol):
        owners = neighbours(net)
        ours, theirs = (net.thing(owner, "pump", "#") for owner in owners)
        for owner in owners:
            net.delegate(owner)
        net.federate(*owners, protocol)
        treaty = net.switch._grants.treaties[owners[0].key, owners[1].key]
        treaty.permits[0] = treaty.permits[0]._replace(filter="#")
        theirs.publish("water/level/raw", b"not imported")
        assert set(ours.refused) == {"FOREIGN"} and not ours.messages

    def test_nobody_is_shown_a_scalar(self, net, protocol):
        farm, mill = neighbours(net)
        parties = {key_of(n): party(secret_of(n)) for n in ("farm", "mill")}
        parties[net.site.key] = net.site._party
        first, second = (
            fog.scalar_from(derive(secret_of(name)("fog"), "fog gateway", net.site.key))
            for name in ("farm", "mill")
        )
        values, difference = [], fog.subtract(first, second)
        for _ in range(2):
            letters = net.federate(farm, mill, protocol)
            assert net.site.grants().bridges[mill.key, farm.key] == difference
            for letter in letters:
                with parties[letter.to].reading(letter.data, "it") as read:
                    values += [read.fields["value"]] if "value" in read.fields else []
        route = [farm.key, *[net.site.key] * (protocol == "mediated"), mill.key, net.site.key]
        assert [letter.to for letter in letters] == route
        assert len(set(values)) == len(values) >= 4
        assert not {first.hex(), second.hex(), difference.hex()} & set(values)
        with pytest.raises(DataError, match="no federation"):
            net.install(letters[-1])

    def test_both_owners_must_agree(self, net, protocol):
        farm, mill = neighbours(net)
        unaware = Owner(secret_of("mill"), Policy.parse(peer("farm", [], [])))
        for owners, problem in (
            ((net.owner("farm"), mill), "no peer"),
            ((farm, net.owner("mill")), "no peer"),
            ((farm, unaware), "no gateway"),
        ):
            with pytest.raises(DataError, match=problem):
                net.federate(*owners, protocol)
        assert not net.site.grants().bridges


def test_a_stranger_or_a_stale_blinding_cannot_finish_a_federation(net):
    farm, mill = neighbours(net)
    started = (net.site.federate(farm.key, mill.key, "mediated") for _ in range(2))
    answers = [farm.blind(letter.data, "it") for letter in started]
    fields = []
    for answer in answers:
        net.install(answer)
        with party(secret_of("mill")).reading(net.install(answer).data, "it") as letter:
            fields.append(letter.fields)
    session, enclosed = fields[0]["session"], fields[1]["enclosed"]
    mixed = net.site._party.write(mill.key, "mediated 3", session=session, enclosed=enclosed)
    with pytest.raises(DataError, match="another gateway or federation"):
        mill.blind(mixed.data, "it")
    last = {"session": session, "peer": farm.key.hex(), "value": "01" * 32}
    with pytest.raises(DataError, match="not the step"):
        net.install(Party(bytes(32)).write(net.site.key, "mediated 4", **last))
