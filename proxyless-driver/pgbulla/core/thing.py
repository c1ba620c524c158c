"""The core's thing, which publishes and subscribes."""

import os
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from pgbulla.core.binding import check, ffi, lib
from pgbulla.core.fog import MAX_MESSAGE, OVERHEAD, text

STATES = ("alone", "pending", "delegated")
_ORIGIN = datetime(1970, 1, 1, tzinfo=UTC)


def clock() -> int:
    return time.time_ns() // 1000


class Message(NamedTuple):
    """`peer` names the sender's owner, if that is another.

    `missed` counts this sender's messages on this topic that were lost just before this one.
    If `restarted`, the sender began to count anew, and the end of its last run may be lost too.
    """

    topic: str
    payload: bytes
    sender: str
    peer: str | None
    microseconds: int
    seq: int
    missed: int
    restarted: bool = False

    @property
    def time(self) -> datetime:
        return _ORIGIN + timedelta(microseconds=self.microseconds)


def link_name(credential: bytes) -> str:
    parsed = ffi.new("bulla_credential *")
    check(lib.bulla_credential_parse(parsed, credential, len(credential)))
    return f"{bytes(parsed.address.table).hex()}-{parsed.address.device}"


class Machine:
    """A bulla_thing. The arguments are those of bulla_thing_config."""

    def __init__(
        self,
        credential: bytes,
        filters: Sequence[str],
        send: Callable[[bytes], bool],
        now: Callable[[], int] = clock,
        *,
        newest: int = 1,
        window_seconds: int = 0,
        epoch_messages: int = 0,
        outlet_count: int = 256,
        inlet_count: int = 4096,
    ) -> None:
        self._c, config = ffi.new("bulla_thing *"), ffi.new("bulla_thing_config *")
        self._raised: list[BaseException] = []
        self._outlets = ffi.new("bulla_outlet[]", outlet_count)
        names = [ffi.new("char[]", one.encode()) for one in filters]
        held = {
            "buffer": ffi.new("uint8_t[]", MAX_MESSAGE + OVERHEAD),
            "outlets": self._outlets,
            "inlets": ffi.new("bulla_inlet[]", inlet_count),
            "filters": ffi.new("char *[]", names),
            "credential": ffi.from_buffer("uint8_t[]", credential),
        }
        for name, array in held.items():
            setattr(config, name, array)
        config.buffer_size, config.credential_size = len(held["buffer"]), len(credential)
        config.outlet_count, config.inlet_count = outlet_count, inlet_count
        config.filter_count, config.run, config.newest = len(names), os.urandom(16), newest
        config.window_seconds, config.epoch_messages = window_seconds, epoch_messages
        self._kept = [held, names]
        self._hook(config.transport, "send", lambda _, at, size: send(ffi.buffer(at, size)[:]))
        self._hook(config.clock, "now", lambda _: now())
        self._check(lib.bulla_thing_init(self._c, config))

    @property
    def state(self) -> str:
        return STATES[int(self._c.state)]

    @property
    def denied(self) -> int:
        return int(self._c.denied)

    def untaken(self) -> bool:
        """Whether the gateway has yet to confirm some topic's last message."""
        return any(outlet.taken < outlet.next_seq for outlet in self._outlets)

    def refused(self) -> list[str]:
        """The topics that the gateway has refused since the last call."""
        outlets = [outlet for outlet in self._outlets if outlet.refused]
        for outlet in outlets:
            outlet.refused = False
        return [text(outlet.topic) for outlet in outlets]

    def poll(self) -> None:
        lib.bulla_thing_poll(self._c)
        self._check(0)

    def prepare(self, topic: str) -> None:
        check(lib.bulla_thing_prepare(self._c, topic.encode()))

    def publish(self, topic: str, payload: bytes) -> None:
        self._check(lib.bulla_thing_publish(self._c, topic.encode(), payload, len(payload)))

    def receive(self, frame: bytes) -> Message | None:
        c = ffi.new("bulla_message *")
        self._check(lib.bulla_thing_receive(c, self._c, frame, len(frame)))
        if not c.bytes:
            return None
        payload, peer = ffi.buffer(c.bytes, c.size)[:], text(c.peer) or None
        counts = c.seq, c.missed, bool(c.restarted)
        return Message(text(c.topic), payload, text(c.sender), peer, c.time, *counts)

    def close(self) -> None:
        lib.bulla_thing_close(self._c)

    def _hook(self, hooks: Any, name: str, function: Callable[..., Any]) -> None:
        signature, raised = ffi.typeof(getattr(hooks, name)), self._raised
        self._kept.append(ffi.callback(signature, function, onerror=lambda *e: raised.append(e[1])))
        setattr(hooks, name, self._kept[-1])

    def _check(self, status: int) -> None:
        if self._raised:
            raise self._raised.pop()
        check(status)
