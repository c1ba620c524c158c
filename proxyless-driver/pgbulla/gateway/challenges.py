"""Telling a thing's fresh, signed greeting from a forged or replayed one. No I/O.

A gateway answers each HELLO with a challenge, which the thing signs along with what it asked for.
A challenge is a serial number and a time under a key of the link that it went out on. So nothing is
kept for one that gets no answer, and an answer is worth nothing on another link or after a restart.
"""

import hmac
import itertools
import os
import struct
from collections import defaultdict
from collections.abc import Hashable

from pgbulla.core.crypto import derive
from pgbulla.gateway.frames import BadFrameError, Reason

LIFE = 60_000_000
_FIELDS = struct.Struct("<Qq")


class Challenges:
    def __init__(self) -> None:
        self._keys: dict[Hashable, bytes] = defaultdict(lambda: os.urandom(32))
        self._serials = itertools.count(1)

    def make(self, link: Hashable, address: bytes, now: int) -> bytes:
        return self._tagged(link, address, _FIELDS.pack(next(self._serials), now))

    def check(self, challenge: bytes, link: Hashable, address: bytes, now: int, last: int) -> int:
        """Returns its serial number, which must be past `last`."""
        if not hmac.compare_digest(challenge, self._tagged(link, address, challenge[:16])):
            raise BadFrameError(Reason.WRONG_LINK, "the greeting answers no challenge of this link")
        serial, made = _FIELDS.unpack_from(challenge)
        if serial <= last or abs(now - made) > LIFE:
            raise BadFrameError(Reason.REFUSED, "the greeting is replayed or late")
        return int(serial)

    def _tagged(self, link: Hashable, address: bytes, fields: bytes) -> bytes:
        return fields + derive(self._keys[link], "fog challenge", address + fields)[:16]
