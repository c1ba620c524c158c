"""Owners, a gateway and things in one process, under a clock that the test moves."""

import struct
import zlib
from collections import defaultdict

from pgbulla.core.binding import CoreError
from pgbulla.core.crypto import derive
from pgbulla.core.thing import Machine
from pgbulla.fog.owner import Owner, party
from pgbulla.fog.policy import Policy
from pgbulla.fog.site import Site
from pgbulla.gateway.switch import Switch

SECOND = 1_000_000
POLICY = """
[things.roof]
publish = ["air/roof", "air/roof/+"]
[things.cellar]
publish = ["air/cellar"]
subscribe = ["air/cellar"]
[things.fan]
subscribe = ["air/#"]
[things.door]
subscribe = ["locks/+"]
"""


def reframe(frame, body=None, kind=None, address=None):
    start = bytes([1, kind or frame[1]]) + (address or frame[2:22])
    start += frame[22:-4] if body is None else bytes(body)
    return start + struct.pack("<I", zlib.crc32(start))


def flipped(frame, at):
    body = bytearray(frame[22:-4])
    body[at] ^= 1
    return reframe(frame, body)


def secret_of(name):
    return lambda label: derive(name.encode().ljust(32), label)


def key_of(name):
    return party(secret_of(name)).key


class Thing:
    def __init__(self, network, credential, filters, **options):
        self.credential, self.address = credential, credential[12:32]
        self.messages, self.refused, self.sent, self.heard = [], [], [], []
        self.machine = Machine(
            credential, filters, self.send, lambda: network.now, **{"inlet_count": 8} | options
        )
        self.network, self.deaf, self.link = network, False, "radio"
        network.things[self.address] = self

    def send(self, frame):
        self.sent.append(frame)
        self.network.lines[self.link].append(frame)
        return True

    def hear(self, *frames):
        """What became of each frame: a payload, the reason for refusing it, or None."""
        outcomes = []
        for frame in frames:
            try:
                message = self.machine.receive(frame)
            except CoreError as error:
                self.refused.append(error.status)
                outcomes.append(error.status)
            else:
                self.messages += [message] * bool(message)
                outcomes.append(message and message.payload)
        return outcomes

    def publish(self, topic, *payloads):
        for payload in payloads:
            self.network.now += 1
            self.machine.publish(topic, payload)
        self.network.settle()

    def overhear(self, sender, topic, *payloads):
        """The frames that the gateway sends it for these messages, which it does not get yet."""
        self.deaf, self.heard = True, []
        sender.publish(topic, *payloads)
        self.deaf = False
        return self.heard[:]

    @property
    def payloads(self):
        return [message.payload for message in self.messages]


class Network:
    def __init__(self, directory):
        self.directory, self.site, self.now = (
            directory,
            Site.create(directory),
            1_750_000_000 * SECOND,
        )
        self.things, self.rejected, self.lose = {}, [], lambda frame: False
        self.lines, self.traffic = defaultdict(list), defaultdict(list)
        self.restart()

    @property
    def up(self):
        """What is on its way to the gateway, on the link that things start on."""
        return self.lines["radio"]

    @up.setter
    def up(self, frames):
        self.lines["radio"] = frames

    def restart(self):
        self.site = Site(self.directory)
        self.switch = Switch(self.site.key, self.site.grants(), self.site.wait)

    def owner(self, name="farm", policy=POLICY):
        gateway = f'\n[gateways.barn]\nkey = "{self.site.key.hex()}"'
        return Owner(secret_of(name), Policy.parse(policy + gateway))

    def thing(self, owner, name, *filters, **options):
        return Thing(self, owner.credential(name), filters, **options)

    def delegate(self, owner):
        self.settle()
        answer = owner.delegate(self.site.requests(owner.key)[0].data, "requests")
        self.install(answer.letter)
        self.wait(30)
        return answer

    def install(self, letter):
        done = self.site.install(letter.data, "the letter")
        self.switch.reload(self.site.grants())
        return done

    def federate(self, first, second, protocol):
        """Returns every letter."""
        letters, owners = [self.site.federate(first.key, second.key, protocol)], [first, second]
        while not isinstance(letter := letters[-1], str):
            owner = next((one for one in owners if one.key == letter.to), None)
            letters.append(
                owner.blind(letter.data, "the letter") if owner else self.install(letter)
            )
        return letters[:-1]

    def wait(self, seconds):
        self.now += seconds * SECOND
        self.settle()

    def settle(self):
        while True:
            for thing in self.things.values():
                thing.machine.poll()
            if not any(self.lines.values()):
                return
            lines, self.lines = self.lines, defaultdict(list)
            for link, sent in lines.items():
                for way, frames in self.carry(link, [f for f in sent if not self.lose(f)]).items():
                    self.traffic[way] += frames
                    for frame in frames:
                        self.deliver(way, frame)

    def carry(self, link, batch):
        return self.switch.handle(link, batch, self.now, self.rejected)

    def deliver(self, link, frame):
        if (thing := self.things.get(frame[2:22])) and link in (None, thing.link):
            thing.heard.append(frame)
            if not thing.deaf and not self.lose(frame):
                thing.hear(frame)
