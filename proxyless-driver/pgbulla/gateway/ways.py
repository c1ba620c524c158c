"""Which links a reply goes back on. No I/O.

Anyone can put an address in a frame, so a frame alone may add a way and never takes one away.
"""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

from pgbulla.core import fog
from pgbulla.gateway import frames
from pgbulla.gateway.frames import BadFrameError, Reason

MAX_ADDRESSES = 1 << 20
MAX_GREETINGS = 1 << 16
# Seconds. A device that waits for a reply sends again far sooner.
FORGET = 600
_Link = TypeVar("_Link", bound=Hashable)


class Ways(Generic[_Link]):
    """The links that each address was lately heard on, the latest last. Times are in seconds."""

    def __init__(self, most: int = MAX_ADDRESSES) -> None:
        self._most = most
        self._heard: OrderedDict[bytes, dict[_Link, float]] = OrderedDict()

    def add(self, address: bytes, link: _Link, now: float) -> None:
        before = self._heard.pop(address, {})
        kept = {one: at for one, at in before.items() if one != link and now - at < FORGET}
        self._heard[address] = kept | {link: now}
        if len(self._heard) > self._most:
            self._heard.popitem(last=False)

    def of(self, address: bytes) -> list[_Link]:
        return list(self._heard.get(address, ()))


class RelayWays(Generic[_Link]):
    """A relay knows no thing's key, so it lets the fog gateway judge each greeting.

    It notes which link brought the greeting, and moves the route when the gateway admits that one.
    """

    def __init__(self) -> None:
        self._devices, self._things = Ways[_Link](), Ways[_Link]()
        self._greetings = Ways[_Link](MAX_GREETINGS)
        self._admitted: dict[bytes, tuple[_Link, float]] = {}

    def up(self, link: _Link, frame: bytes, now: float) -> None:
        """Raises for a thing's frame that comes by another link than its admitted greeting did."""
        address = frame[2:22]
        if not frames.is_fog(frame):
            return self._devices.add(address, link, now)
        if frame[1] == fog.GREETING:
            # A copy on another link must not take the credit.
            if not self._greetings.of(id := address + fog.greeting_id(frame[22:-4])):
                self._greetings.add(id, link, now)
            return None
        foreign = self._route(address, now) not in ([], [link])
        if frame[1] == fog.HELLO or not foreign:
            self._things.add(address, link, now)
        if foreign:
            raise BadFrameError(Reason.WRONG_LINK, "the thing has greeted on another link")

    def down(self, frame: bytes, now: float) -> list[_Link]:
        kind, address = frame[1], frame[2:22]
        if not fog.OFFER <= kind <= fog.ADMITTED:
            return self._devices.of(address)
        if kind == fog.ADMITTED and (links := self._greetings.of(address + frame[22:-4])):
            self._admitted[address] = links[0], now
        heard, route = self._things.of(address), self._route(address, now)
        if not route or kind in (fog.OFFER, fog.CHALLENGE):
            return list(dict.fromkeys(route + heard))
        # It would stop the admitted thing from publishing, and may be a stranger's answer.
        return heard[-1:] if kind == fog.PENDING else route

    def _route(self, address: bytes, now: float) -> list[_Link]:
        admitted = self._admitted.get(address)
        return [admitted[0]] if admitted and now - admitted[1] <= fog.SILENCE_SECONDS else []
