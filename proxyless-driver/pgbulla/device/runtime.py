"""A Linux board as a device."""

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pgbulla.core.binding import CoreError
from pgbulla.core.crypto import SigningKey
from pgbulla.core.device import Blob, Machine, Progress
from pgbulla.core.values import Names, encode
from pgbulla.device.journal import JournalFile
from pgbulla.errors import DataError, InterfaceError, OperationalError, ProgrammingError
from pgbulla.link.broker import File
from pgbulla.link.names import MAX_FRAME
from pgbulla.link.uplinks import make_link
from pgbulla.link.worker import Worker

_PROBLEMS = {
    "FOREIGN": "belongs to another blob: give each blob a journal of its own",
    "DAMAGED": "is damaged: run bulla device replace, and start a new journal",
    "STORAGE": "failed earlier: open the device again",
    "TOO_LARGE": "is too small for this table: raise journal_size",
    "UNSUPPORTED": "is in a later format: upgrade pgbulla",
}
# None of these stops the thread: acknowledgements are not signed, and a later one may clear them.
_COMPLAINTS = {
    "OUT_OF_ORDER": "the gateway reports seals that this journal did not make:"
    " the blob has been used elsewhere, or the device was replaced",
    "MISSING": "the server lacks epochs that it had acknowledged, and the journal no longer has"
    " them: restore a later backup, or run bulla device replace",
    "DAMAGED": f"the journal {_PROBLEMS['DAMAGED']}",
}
log = logging.getLogger("pgbulla.device")


class JournalFull(OperationalError):
    """The record was not added. There is room again once a gateway acknowledges an epoch."""


class Device(Worker):
    """Encrypts, signs and journals records. A thread sends them, and seals on time.

    `blob` is a file from `bulla device add`. Give `mqtt` or `serial` to reach a gateway, and
    `seed` if the board made its own signing key. With `message_size`, records go out many to a
    message of at most so many bytes, and at least `message_interval` seconds apart. Threads may
    share a Device. What is not delivered when it closes goes out when the journal is next opened.
    """

    def __init__(
        self,
        blob: File,
        journal: File,
        *,
        mqtt: str | None = None,
        cafile: File | None = None,
        cert: File | None = None,
        key: File | None = None,
        serial: File | None = None,
        baud: int = 115_200,
        seed: bytes | None = None,
        journal_size: int = 16 << 20,
        message_size: int | None = None,
        message_interval: float = 0.05,
    ) -> None:
        if (mqtt is None) == (serial is None):
            raise InterfaceError("give either mqtt= or serial=")
        if seed is not None:
            self.public_key(seed)
        try:
            self._blob = Blob(Path(blob).read_bytes())
        except CoreError as error:
            reason = "damaged" if error.status == "ALTERED" else error
            raise InterfaceError(f"{blob} is not a usable blob: it is {reason}") from None
        if message_size is not None and not self._blob.block_size <= message_size <= MAX_FRAME:
            sizes = f"from {self._blob.block_size} to {MAX_FRAME}"
            raise InterfaceError(f"message_size must be {sizes} bytes for this blob")
        if not 0.001 <= message_interval <= 86_400:
            raise InterfaceError("message_interval must be from 0.001 to 86400 seconds")
        self._names, self._journal = Names.parse(self._blob.names), journal
        super().__init__("device")
        self._complaint, self._complained_at = "", 0
        name = self._blob.link_name
        self._link = make_link(name, self._wake.set, mqtt, (cafile, cert, key), serial, baud)
        with ExitStack() as stack, self._working():
            storage = JournalFile(Path(journal), journal_size, self._blob.block_size)
            stack.callback(storage.close)
            self._machine = Machine(
                self._blob, seed, storage, self._link, message_size, message_interval
            )
            stack.callback(self._machine.close)
            self._link.open()
            stack.callback(self._link.close)
            self._start(stack)

    @staticmethod
    def public_key(seed: bytes) -> str:
        """What `bulla device add --public-key` takes, for a seed of 32 secret random bytes."""
        if len(seed) != 32:
            raise InterfaceError("a seed has 32 bytes")
        return SigningKey(seed).public.hex()

    def append(self, row: Mapping[str, object]) -> None:
        """Returns once the record is on disk. A column left out is NULL, or for the time, now."""
        columns = (self._names.time, *self._names.payload)
        if unknown := row.keys() - {column.name for column in columns}:
            names = ", ".join(column.name for column in columns if not column.hidden)
            raise ProgrammingError(f'this device has no column "{min(unknown)}"; it has {names}')
        when, *values = (
            None if c is columns[0] and row.get(c.name) is None else encode(c, row.get(c.name))
            for c in columns
        )
        at = int.from_bytes(when, "little", signed=True) if when else time.time_ns() // 1000
        with self._working():
            try:
                self._machine.append(at, values)
            except CoreError as error:
                if error.status != "TOO_LARGE":
                    raise
                raise DataError(
                    f"this device's records hold at most {self._blob.text_size} bytes of text and"
                    " bytea: see bulla device replace --text-size"
                ) from None

    def seal(self) -> None:
        """Ends the epoch now. With no records in it, that is a heartbeat."""
        with self._working():
            self._machine.seal()

    def flush(self, timeout: float = 30) -> None:
        """Seals any open records, and waits until the gateway has committed all that is sealed."""
        with self._working():
            if self._machine.progress().open_records:
                self._machine.seal()
            epochs = self._machine.progress().epochs
            self._wake.set()
            if self._state.wait_for(lambda: self.progress.acknowledged >= epochs, timeout):
                return
        reason = self._link.problem or self._complaint or self._silence()
        raise OperationalError(f"not delivered in {timeout} s, and still in the journal: {reason}")

    @property
    def progress(self) -> Progress:
        with self._state:
            self._check_usable()
            return self._machine.progress()

    @contextmanager
    def _working(self) -> Iterator[None]:
        with self._state:
            self._check_usable()
            try:
                yield
            except CoreError as error:
                raise self._explained(error) from None
            except OSError as error:
                raise OperationalError(f"the journal {self._journal} failed: {error}") from error
            finally:
                self._wake.set()

    def _silence(self) -> str:
        return "; ".join(filter(None, ["no gateway has answered", self._link.doubt]))

    def _explained(self, error: CoreError) -> Exception:
        if error.status == "FULL":
            return JournalFull(f"the journal {self._journal} is full of unacknowledged records")
        if error.status == "WRONG_KEY":
            return InterfaceError("this blob needs the seed of the public key that was enrolled")
        problem = _PROBLEMS.get(error.status, f"cannot go on: {error}")
        return OperationalError(f"the journal {self._journal} {problem}")

    def _turn(self) -> bool:
        acknowledged = self._machine.progress().acknowledged
        if acknowledged > self._complained_at:
            self._complaint = ""
        try:
            self._machine.poll()
        except CoreError as error:
            if error.status not in _COMPLAINTS:
                raise self._explained(error) from None
            if self._complaint != _COMPLAINTS[error.status]:
                self._complaint, self._complained_at = _COMPLAINTS[error.status], acknowledged
                log.warning(self._complaint)
        return False
