"""A fog gateway's routing: one re-encryption for each epoch and subscriber. No I/O.

A thing's messages go to its seats, one for each link that it has said hello on. Anyone can copy a
HELLO, so one may add a seat and takes none away. A greeting that is signed and fresh makes its seat
the only one, and until the thing falls silent nothing else can add one or change it.
"""

import struct
from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from pgbulla.core import fog
from pgbulla.core.binding import CoreError
from pgbulla.core.fog import Epoch, Greeting, Hello, Request
from pgbulla.fog.grants import Grant, Grants, Passage, any_meets
from pgbulla.gateway import frames
from pgbulla.gateway.challenges import Challenges
from pgbulla.gateway.frames import BadFrameError, Reason, Rejected
from pgbulla.link import names

SECOND = 1_000_000
SILENCE = fog.SILENCE_SECONDS * SECOND
# An older key is not handed out, so that a replayed one opens no history to a new subscriber.
KEY_LIFE = 2 * fog.EPOCH_SECONDS * SECOND
# For each sender.
MAX_EPOCHS = 1024
MAX_RECENT = 256
_ELSEWHERE = "the thing has greeted on another link"
_POSITION = struct.Struct("<16sQ")
_OVERHEAD = fog.OVERHEAD - 26


@dataclass(eq=False)
class _Seat:
    link: Hashable
    hello: Hello
    heard: int = 0
    signed: bool = False


@dataclass(eq=False)
class _Thing:
    """`recent` has its last messages, for those who lack their key at first."""

    grant: Grant
    seats: dict[Hashable, _Seat] = field(default_factory=dict)
    answered: int = 0  # the serial number of a challenge
    prompted: bool = False
    streams: dict[bytes, "_Stream"] = field(default_factory=dict)
    recent: deque[bytes] = field(default_factory=lambda: deque(maxlen=MAX_RECENT))
    wanted: tuple[bytes, int] = b"", 0

    @property
    def address(self) -> bytes:
        return self.grant.request.address


@dataclass(eq=False)
class _Stream:
    """`told` has the run in which each subscriber got the key. `audience` is as of `version`."""

    sender: _Thing
    epoch: Epoch
    keys: dict[bytes, bytes] = field(default_factory=dict)
    told: dict[_Seat, bytes] = field(default_factory=dict)
    audience: dict[_Seat, Passage] = field(default_factory=dict)
    permitted: bool = False
    version: int = -1


class Switch:
    """`wait` is given each request that no owner has granted."""

    def __init__(self, key: bytes, grants: Grants, wait: Callable[[Request], object]) -> None:
        self._key, self._wait = key, wait
        self._things: dict[bytes, _Thing] = {}
        self._streams: dict[bytes, _Stream] = {}
        self._out: dict[Hashable, list[bytes]] = defaultdict(list)
        self._challenges = Challenges()
        self._link: Hashable = None
        self._receipts: dict[_Stream, int] = {}
        self._version = self._now = 0
        self.rewrapped = self.forwarded = 0
        self.reload(grants)

    def reload(self, grants: Grants) -> None:
        self._grants, before, self._things = grants, self._things, {}
        for address, grant in grants.things.items():
            kept = before.get(address)
            thing = kept if kept and kept.grant.request == grant.request else _Thing(grant)
            thing.grant, self._things[address] = grant, thing
        self._streams = {id: s for t in self._things.values() for id, s in t.streams.items()}
        for stream in self._streams.values():
            stream.told.clear()
        self._version += 1

    def handle(
        self, link: Hashable, batch: list[bytes], now: int, rejected: list[Rejected]
    ) -> dict[Hashable, list[bytes]]:
        """Takes intact frames of things' kinds. Returns frames by link, and by None for all."""
        self._link, self._now = link, now
        for frame in batch:
            try:
                self._take(frame[1], frame[2:22], frame[22:-4])
            except BadFrameError as error:
                rejected.append(Rejected(names.name(frame[2:22]), error.reason, str(error), frame))
            except CoreError as error:
                reason = Reason.__members__.get(error.status, Reason.MALFORMED)
                rejected.append(Rejected(names.name(frame[2:22]), reason, f"it is {error}", frame))
        for stream, next_seq in self._receipts.items():
            refused = not stream.permitted or now > stream.sender.grant.until
            body = _POSITION.pack(stream.epoch.id, next_seq) + refused.to_bytes(8, "little")
            self._reply(stream.sender.address, fog.RECEIPT, body)
        out, self._out, self._receipts = self._out, defaultdict(list), {}
        return out

    def _send(self, link: Hashable, address: bytes, kind: int, body: bytes) -> None:
        self._out[link].append(frames.frame(kind, address, body))

    def _reply(self, address: bytes, kind: int, body: bytes) -> None:
        self._send(self._link, address, kind, body)

    def _present(self, thing: _Thing) -> list[_Seat]:
        return [seat for seat in thing.seats.values() if self._now - seat.heard <= SILENCE]

    def _take(self, kind: int, address: bytes, body: bytes) -> None:
        if kind == fog.HELLO:
            return self._hello(address, Hello.parse(body))
        if not (thing := self._things.get(address)):
            self._reply(address, fog.PENDING, b"")
            raise BadFrameError(Reason.UNKNOWN, "no owner has delegated this thing")
        if kind == fog.GREETING:
            return self._greeting(thing, body)
        seat = thing.seats.get(self._link)
        if (present := self._present(thing)) and seat not in present:
            # If it has truly moved, this has it greet at once.
            self._reply(address, fog.OFFER, self._key)
            raise BadFrameError(Reason.WRONG_LINK, _ELSEWHERE)
        if kind == fog.KEY:
            self._announce(thing, Epoch(body, thing.grant.request))
        elif kind == fog.MESSAGE and 0 <= len(body) - _OVERHEAD <= fog.MAX_MESSAGE:
            self._message(thing, body)
        elif kind == fog.WANT and len(body) == _POSITION.size:
            id, seq = _POSITION.unpack(body)
            if seat and (stream := self._streams.get(id)) and seat in self._audience(stream):
                stream.told.pop(seat, None)
                self._catch_up(stream, seat, seq)
        else:
            raise BadFrameError(Reason.MALFORMED, f"a frame of kind {kind} cannot have that size")

    def _hello(self, address: bytes, hello: Hello) -> None:
        request, thing = hello.request, self._things.get(address)
        if request.address != address:
            raise BadFrameError(Reason.WRONG_TOPIC, "the request is another thing's")
        if request.gateway != self._key:
            return self._reply(address, fog.OFFER, self._key)
        if not thing or thing.grant.request != request:
            self._wait(request)
            return self._reply(address, fog.PENDING, b"")
        self._reply(address, fog.CHALLENGE, self._challenges.make(self._link, address, self._now))
        if not any(seat.signed for seat in self._present(thing)):
            self._seat(thing, hello, signed=False)
        elif self._link not in thing.seats:
            raise BadFrameError(Reason.WRONG_LINK, _ELSEWHERE)

    def _greeting(self, thing: _Thing, body: bytes) -> None:
        challenge, hello = Greeting.parse(body, thing.grant.request)
        link, address = self._link, thing.address
        thing.answered = self._challenges.check(challenge, link, address, self._now, thing.answered)
        if thing.seats.keys() - {link}:
            # A thing that has only moved keeps its keys, and is not sent old messages again.
            moved = (seat for seat in thing.seats.values() if seat.signed)
            seat = thing.seats.get(link) or next(moved, None)
            thing.seats = {link: seat} if seat else {}
            self._version += 1
        self._reply(address, fog.ADMITTED, fog.greeting_id(body))
        self._seat(thing, hello, signed=True)

    def _seat(self, thing: _Thing, hello: Hello, signed: bool) -> None:
        new = self._link not in thing.seats
        seat = thing.seats.setdefault(self._link, _Seat(self._link, hello))
        if new or hello.filters != seat.hello.filters:
            self._version += 1
        seat.link, seat.hello, seat.heard, seat.signed = self._link, hello, self._now, signed
        allowed = thing.grant.subscribe if self._now <= thing.grant.until else []
        denied = sum((not any_meets(allowed, one)) << at for at, one in enumerate(hello.filters))
        self._reply(thing.address, fog.WELCOME, thing.grant.proof + denied.to_bytes(4, "little"))
        if hello.welcomed and new:
            # It subscribed before this gateway started, and has had nothing from it.
            for stream in self._streams.values():
                if seat in self._audience(stream):
                    self._catch_up(stream, seat, 0)

    def _announce(self, sender: _Thing, epoch: Epoch) -> None:
        if abs(self._now - epoch.time) > KEY_LIFE:
            problem = "the key is over 20 minutes from now: it is replayed, or a clock is wrong"
            raise BadFrameError(Reason.REFUSED, problem)
        if epoch.id in sender.streams:
            return
        streams = sender.streams
        while streams and (len(streams) >= MAX_EPOCHS or self._old(next(iter(streams.values())))):
            del self._streams[streams.pop(next(iter(streams))).epoch.id]
        stream = streams[epoch.id] = self._streams[epoch.id] = _Stream(sender, epoch)
        for body in sender.recent:
            if body[:16] == epoch.id:
                self._spread(stream, body)

    def _old(self, stream: _Stream) -> bool:
        return self._now - stream.epoch.time > KEY_LIFE

    def _message(self, sender: _Thing, body: bytes) -> None:
        sender.recent.append(body)
        if stream := sender.streams.get(id := body[:16]):
            self._spread(stream, body)
            if not stream.permitted:
                problem = f"{sender.grant.request.name} may not publish on {stream.epoch.topic}"
                raise BadFrameError(Reason.REFUSED, problem)
        elif sender.wanted != (id, self._now // SECOND):
            sender.wanted = id, self._now // SECOND
            self._reply(sender.address, fog.WANT_DOWN, body[: _POSITION.size])

    def _spread(self, stream: _Stream, body: bytes) -> None:
        self._receipts[stream] = (_POSITION.unpack_from(body)[1] + 1) % (1 << 64)
        for subscriber in self._audience(stream):
            self._deliver(stream, subscriber, body)

    def _catch_up(self, stream: _Stream, subscriber: _Seat, first: int) -> None:
        for body in stream.sender.recent:
            id, seq = _POSITION.unpack_from(body)
            if id == stream.epoch.id and seq >= first:
                self._deliver(stream, subscriber, body)

    def _audience(self, stream: _Stream) -> dict[_Seat, Passage]:
        if stream.version == self._version:
            return stream.audience
        sender, topic = stream.sender.grant, stream.epoch.topic
        stream.version, stream.audience = self._version, {}
        stream.permitted = sender.permit(topic) is not None
        for thing in self._things.values():
            seats = thing.seats.values()
            asking = [seat for seat in seats if any_meets(seat.hello.filters, topic)]
            unsure = not (thing.prompted or any(seat.signed for seat in seats))
            if (asking or unsure) and (passage := self._grants.passage(sender, thing.grant, topic)):
                stream.audience |= dict.fromkeys(asking, passage)
                if unsure:
                    thing.prompted = True
                    self._send(None, thing.address, fog.OFFER, self._key)
        return stream.audience

    def _deliver(self, stream: _Stream, subscriber: _Seat, body: bytes) -> None:
        (permits, delta, until), hello = stream.audience[subscriber], subscriber.hello
        if self._now > until or self._now - subscriber.heard > SILENCE or self._old(stream):
            return
        if len(body) - _OVERHEAD > hello.longest:
            return
        to = subscriber.link, hello.request.address
        if stream.told.get(subscriber) != hello.run:
            if delta not in stream.keys:
                stream.keys[delta] = stream.epoch.rewrap(delta)
                self.rewrapped += 1
            stream.told[subscriber] = hello.run
            self._send(*to, fog.PERMIT, permits)
            self._send(*to, fog.KEY_DOWN, stream.epoch.raw + stream.keys[delta])
        self._send(*to, fog.MESSAGE_DOWN, body)
        self.forwarded += 1
