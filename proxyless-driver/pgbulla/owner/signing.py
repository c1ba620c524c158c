"""What a keyring does before its signatures leave, and after they are committed.

A server that fails a commit may still keep what it was sent. If the same epoch or entry is then
signed differently, it has two genuine histories to show. That cannot be told from an honest
failure, after which writing must go on, so the keyring warns before the second signature leaves.
"""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime

from pgbulla.errors import Error, ForkWarning, RolledBackError
from pgbulla.keyring.keyring import Keyring
from pgbulla.keyring.signed import Signature, Signed
from pgbulla.manifest.state import Manifest, Pin
from pgbulla.verify.heads import check_pins
from pgbulla.verify.history import History
from pgbulla.verify.verdict import counted


class SealNotes:
    """For one transaction, which has locked the devices of `history`."""

    def __init__(self, keyring: Keyring, history: History) -> None:
        self._table = history.table
        self._signed = Signed(keyring.directory, history.table.uuid.bytes)
        self._lost = _not_in(history, self._signed.newest(h.device.number for h in history.heads))

    def before_sending(self, pins: Mapping[int, Pin]) -> None:
        """Takes the newest seal of each device, by its number."""
        if lost := [number for number in pins if number in self._lost]:
            table, signature, others = self._table, self._lost[lost[0]], len(self._lost) - 1
            where = f"table {table.name!r}, device {table.roster[lost[0]].name!r}"
            more = f" (and {counted(others, 'other device')})" if others else ""
            _warn(
                f"{where}{more}: ", f"a history up to epoch {signature.pin.epochs - 1}", signature
            )
            self._lost = {}
        self._signed.note(pins)


def _not_in(history: History, signed: Mapping[int, Signature]) -> dict[int, Signature]:
    """The signatures that the devices' checked heads do not extend."""
    table, walk = history.table, history.walk()
    pinned = [(h, signed[h.device.number].pin) for h in history.heads if h.device.number in signed]
    lost = {head.device.number for head, pin in pinned if head.pin.epochs < pin.epochs}
    while True:
        try:
            check_pins(table, [each for each in pinned if each[0].device.number not in lost], walk)
        except RolledBackError as error:
            lost.add(table.devices[str(error.device)].number)
        else:
            return {number: signed[number] for number in lost}


def before_sending_entry(keyring: Keyring, manifest: Manifest) -> None:
    """The manifest ends with the new entry."""
    signed, hashes = Signed(keyring.directory, manifest.database), manifest.hashes
    if earlier := signed.newest([0]).get(0):
        count, hash = earlier.pin
        if count > len(hashes) or hashes[count - 1] != hash:
            _warn("", f"entry {count - 1} of the manifest", earlier)
    signed.note({0: Pin(len(hashes), hashes[-1])})


def _warn(where: str, what: str, signature: Signature) -> None:
    """Python shows a text only once, and the hash makes each one new."""
    at = datetime.fromtimestamp(signature.at, UTC)
    warnings.warn(
        f"{where}this keyring signed {what} at {at:%Y-%m-%d %H:%M:%S} UTC"
        f" ({signature.pin.root[:6].hex()}), which the server does not show, and now signs a"
        " different one. That is expected after a failed commit or a restore, but a server that"
        " kept the first can show it to readers who have not seen the second",
        ForkWarning,
        stacklevel=2,
    )


@contextmanager
def pinning_committed() -> Iterator[None]:
    """A commit must not look failed, or it would be repeated. The next read pins it."""
    try:
        yield
    except (Error, OSError) as error:
        message = f"the change is committed, but the keyring could not pin it: {error}"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
