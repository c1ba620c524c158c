"""A Python program as a thing, which publishes and subscribes through a fog gateway."""

import fcntl
import logging
import os
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from pgbulla.core import fog
from pgbulla.core.binding import CoreError
from pgbulla.core.thing import Machine, Message, clock, link_name
from pgbulla.errors import DataError, InterfaceError, NotGrantedError, OperationalError
from pgbulla.fog.policy import TOPIC_RULE
from pgbulla.link.broker import File
from pgbulla.link.uplinks import make_link
from pgbulla.link.worker import Worker
from pgbulla.model import documents

__all__ = ["Message", "Thing"]

_MAX_UNREAD = 4096
_LEASE = 1_000_000
_REFUSALS = {
    "BAD_SIGNATURE": "forged",
    "FOREIGN": "not permitted",
    "WRONG_KEY": "wrong key",
    "OUT_OF_ORDER": "replayed",
    "OUT_OF_RANGE": "out of time",
}
_WAITING = {
    "alone": "no fog gateway has answered",
    "pending": "the owner has not delegated this thing: see bulla fog requests",
    "delegated": "the gateway has not answered",
}
log = logging.getLogger("pgbulla.thing")


class Thing(Worker):
    """Iterating gives the messages that passed every check. Threads may share a Thing.

    `credential` is a file from `bulla fog add`. `window` is how many seconds a message's time may
    be from this clock. `state` is a small file that keeps a restart from taking a message twice.
    `refused` counts, by reason, the frames that failed a check.
    """

    def __init__(
        self,
        credential: File,
        subscribe: str | Sequence[str] = (),
        *,
        mqtt: str | None = None,
        cafile: File | None = None,
        cert: File | None = None,
        key: File | None = None,
        serial: File | None = None,
        baud: int = 115_200,
        window: int = 30,
        epoch_messages: int = 4096,
        state: File | None = None,
    ) -> None:
        self._filters = [subscribe] if isinstance(subscribe, str) else list(subscribe)
        if (mqtt is None) == (serial is None):
            raise InterfaceError("give either mqtt= or serial=")
        if not (0 < window <= 3600 and 0 < epoch_messages < 1 << 32):
            raise InterfaceError("window is from 1 to 3600 seconds, and epoch_messages from 1")
        if len(self._filters) > fog.MAX_FILTERS:
            raise InterfaceError(f"a thing has at most {fog.MAX_FILTERS} topic filters")
        for one in self._filters:
            _check_topic(one, filter=True)
        self.refused: Counter[str] = Counter()
        self._unread: deque[Message] = deque()
        super().__init__("thing")
        self._dropped: dict[tuple[str | None, str, str], tuple[int, bool]] = {}
        self._seen = Path(state or f"{os.fspath(credential)}.seen")
        with ExitStack() as stack:
            file = stack.enter_context(Path(credential).open("rb"))
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                name = link_name(data := file.read(4096))
            except BlockingIOError:
                raise OperationalError(f"{credential} is in use: it serves one program") from None
            except CoreError as error:
                reason = "in a later format" if error.status == "UNSUPPORTED" else "damaged"
                raise InterfaceError(f"{credential} is no credential, or is {reason}") from None
            self._newest = self._recall()
            self._link = make_link(name, self._wake.set, mqtt, (cafile, cert, key), serial, baud)
            limits = {"window_seconds": window, "epoch_messages": epoch_messages}
            try:
                self._machine = Machine(
                    data, self._filters, self._link.send, clock, newest=self._newest, **limits
                )
            except CoreError:
                raise OperationalError("the clock is not set, and replays would pass") from None
            stack.callback(self._machine.close)
            self._link.open()
            stack.callback(self._link.close)
            self._start(stack)

    @property
    def problem(self) -> str:
        """Why it cannot publish or receive now. Empty if it can."""
        state = self._machine.state
        return self._link.problem or ("" if state == "delegated" else _WAITING[state])

    def wait(self, timeout: float | None = 30) -> None:
        """Until the owner's proof is checked. Raises if a filter can match nothing allowed."""
        with self._state:
            self._await(lambda: self._machine.state == "delegated", timeout)
            for at, one in enumerate(self._filters):
                if self._machine.denied >> at & 1:
                    raise NotGrantedError(f"the policy does not let this thing subscribe to {one}")

    def prepare(self, topic: str) -> None:
        """Wraps a topic's first key ahead of need. Later ones are, without asking."""
        with self._state:
            self._check_usable()
            self._machine.prepare(_check_topic(topic))

    def publish(self, topic: str, payload: bytes | str, timeout: float | None = 30) -> None:
        """Returns once the link has the message, which is sent at most once."""
        _check_topic(topic)
        data = payload.encode() if isinstance(payload, str) else bytes(memoryview(payload))
        if len(data) > fog.MAX_MESSAGE:
            raise DataError(f"a message has at most {fog.MAX_MESSAGE:,} bytes")

        def sent() -> bool:
            try:
                self._machine.publish(topic, data)
            except CoreError as error:
                if error.status not in ("NO_KEY", "FULL"):
                    raise OperationalError(f"cannot publish: {error}") from None
                return False
            return True

        with self._state:
            self._await(sent, timeout)

    def flush(self, timeout: float | None = 30) -> None:
        """Until the gateway confirms each topic's last message. Raises if it refused one."""
        with self._state:
            self._await(lambda: not self._machine.untaken(), timeout)
            if topics := self._machine.refused():
                raise NotGrantedError(f"the policy does not let this thing publish on {topics[0]}")

    def receive(self, timeout: float | None = None) -> Message | None:
        """The next message, or None if there is none in time."""
        with self._state:
            self._wait_for(lambda: self._unread, timeout)
            return self._unread.popleft() if self._unread else None

    def __iter__(self) -> Iterator[Message]:
        """It ends when another thread closes the thing."""
        with suppress(InterfaceError):
            yield from iter(self.receive, None)

    def _wait_for(self, done: Callable[[], object], timeout: float | None) -> bool:
        def usable_and_done() -> bool:
            self._check_usable()
            return bool(done())

        return self._state.wait_for(usable_and_done, timeout)

    def _await(self, done: Callable[[], bool], timeout: float | None) -> None:
        if not self._wait_for(done, timeout):
            raise OperationalError(f"waited {timeout:g} s: {self.problem or _WAITING['delegated']}")

    def _recall(self) -> int:
        if not self._seen.exists():
            return 1
        with documents.parsing("fog state", self._seen.read_bytes(), self._seen) as fields:
            if not 0 < (newest := int(fields["newest"])) < 1 << 63:
                raise ValueError
            return newest

    def _turn(self) -> bool:
        if frame := self._link.receive():
            self._hear(frame)
        self._machine.poll()
        return bool(frame)

    def _hear(self, frame: bytes) -> None:
        try:
            message = self._machine.receive(frame)
        except CoreError as error:
            self.refused[reason := _REFUSALS.get(error.status, "malformed")] += 1
            if (count := self.refused[reason]) & count - 1 == 0:
                log.warning("refused a frame as %s (%d so far)", reason, count)
            return
        if not message:
            return
        # A later run refuses what is dated before its start, which leaves only these.
        if message.microseconds > max(self._newest, clock()):
            self._newest = message.microseconds + _LEASE
            data = documents.dump("fog state", {"newest": self._newest})
            documents.save(self._seen, data, replace=True)
        stream = message.peer, message.sender, message.topic
        dropped, restarted = self._dropped.pop(stream, (0, False))
        missed, restarted = message.missed + dropped, message.restarted or restarted
        if len(self._unread) < _MAX_UNREAD:
            self._unread.append(message._replace(missed=missed, restarted=restarted))
        else:
            self._dropped[stream] = missed + 1, restarted


def _check_topic(topic: str, filter: bool = False) -> str:
    if not fog.is_topic(topic, filter):
        wildcards = "+ and a last # as whole levels" if filter else "no + or #"
        raise DataError(f"{topic!r} is not a topic of {TOPIC_RULE}, with {wildcards}")
    return topic
