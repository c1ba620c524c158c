"""What to do with the frames of one device, given how far the database has it. No I/O."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from pgbulla.core.binding import CoreError
from pgbulla.core.parts import Seal, node_position
from pgbulla.gateway import frames, messages
from pgbulla.gateway.frames import Answer, BadFrameError, Reason, Rejected
from pgbulla.link import names
from pgbulla.server.pending import Pending

# How far past a missing record others are kept.
WINDOW = 8192
# What a pending frame is charged beyond its body, as in bulla.pending_bytes().
ROW_OVERHEAD = 64


@dataclass
class Intake:
    """`ahead` has the pending records past `next_seq`. `sealing` is whether a seal is pending.

    `runs` are by the number after their last record. Under a budget, `advice` is the period that
    the device is sending for, and its round.
    """

    address: bytes
    public_key: bytes | None
    head: Seal
    next_seq: int
    charged: int
    ahead: set[int]
    sealing: bool
    records: dict[int, bytes] = field(default_factory=dict)
    fresh: dict[int, bytes] = field(default_factory=dict)
    again: dict[int, bytes] = field(default_factory=dict)
    runs: dict[int, bytes] = field(default_factory=dict)
    parts: dict[tuple[int, int], bytes] = field(default_factory=dict)
    answers: list[Answer] = field(default_factory=list)
    ordered: set[int] = field(default_factory=set)
    rejected: list[Rejected] = field(default_factory=list)
    repeats: int = 0
    heard: bool = False
    advice: tuple[int, int] | None = None

    @property
    def number(self) -> int:
        return frames.number(self.address)

    def take(self, batch: list[bytes], budgeted: bool) -> None:
        """Sorts frames whose CRC is right. Of two at one position, the later wins."""
        self.heard = bool(batch)
        for frame in batch:
            try:
                if self.public_key is None:
                    raise BadFrameError(Reason.RETIRED, "the device is retired")
                contents = messages.pieces(frame)
            except BadFrameError as error:
                self.reject(error.reason, str(error), frame)
                continue
            for piece in contents:
                if not isinstance(piece, messages.Run):
                    self._take_items([piece])
                elif budgeted or not self._keep_whole(piece):
                    self._take_items(piece.items())
        for bodies in (self.records.values(), self.runs.values(), self.parts.values()):
            self.charged += sum(map(len, bodies)) + ROW_OVERHEAD * len(bodies)

    def reject(self, reason: Reason, detail: str, frame: bytes) -> None:
        self.rejected.append(Rejected(names.name(self.address), reason, detail, frame))

    def _keep_whole(self, run: messages.Run) -> bool:
        """Only a run that comes next, and that nothing which came earlier can stand in."""
        try:
            seq = frames.read_record(run.first_body, self.ordered)
        except BadFrameError:
            return False
        if self.records or self.ahead or seq != max(self.next_seq, self.head.end_seq):
            return False
        self.next_seq = seq + run.count
        self.runs[self.next_seq] = run.data
        return True

    def _take_items(self, contents: Iterable[messages.Item]) -> None:
        records = self.records
        for kind, body in contents:
            try:
                if kind == frames.RECORD:
                    seq = frames.read_record(body, self.ordered)
                    self.repeats += seq in records
                    records[seq] = body
                else:
                    self._take_other(kind, body)
            except BadFrameError as error:
                self.reject(error.reason, str(error), frames.frame(kind, self.address, body))
            except CoreError as error:
                reason = Reason.__members__.get(error.status, Reason.MALFORMED)
                detail = f"the {'seal' if kind == frames.SEAL else 'node'} is {error}"
                self.reject(reason, detail, frames.frame(kind, self.address, body))

    def _take_other(self, kind: int, body: bytes) -> None:
        if kind == frames.NODE:
            epoch, height = node_position(body)
            self._take_part(epoch, height + 1, body)
        elif kind == frames.SEAL:
            seal = Seal.read(body, self.public_key)
            if seal.epochs == self.head.epochs and seal.hash != self.head.hash:
                raise BadFrameError(
                    Reason.FORK, f"another seal of epoch {seal.epochs - 1} is accepted already"
                )
            self.sealing |= seal.epochs == self.head.epochs + 1
            self._take_part(seal.epochs - 1, 0, body)
        elif kind == frames.ANSWER:
            self.answers.append(frames.read_answer(body))
        else:
            raise BadFrameError(Reason.UNSUPPORTED, f"a gateway takes no frame of kind {kind}")

    def _take_part(self, epoch: int, place: int, body: bytes) -> None:
        if epoch < self.head.epochs:
            self.repeats += 1
        else:
            self.parts[epoch, place] = body

    def place(self) -> None:
        """Divides the records into `fresh` and `again`, for a table that keeps them all."""
        # Another writer may have sealed past what is pending.
        sealed, ahead = self.head.end_seq, self.ahead
        next_seq = max(self.next_seq, sealed)
        while next_seq in ahead:
            next_seq += 1
        for seq, body in sorted(self.records.items()):
            if seq < next_seq or seq in ahead:
                self.repeats += 1
                if seq >= sealed:
                    self.again[seq] = body
            elif seq < next_seq + WINDOW:
                self.fresh[seq] = body
                ahead.add(seq)
                while next_seq in ahead:
                    next_seq += 1
            else:
                frame = frames.frame(frames.RECORD, self.address, body)
                self.reject(Reason.TOO_FAR, f"record {seq} came with {next_seq} missing", frame)
        self.next_seq = next_seq


def write_records(pending: Pending, intakes: Collection[Intake]) -> None:
    if runs := [(i.number, *run) for i in intakes for run in i.runs.items()]:
        pending.write_runs(runs)
    fresh = ((n, *record) for i in intakes for n in [i.number] for record in i.fresh.items())
    pending.write_records(
        fresh, [(i.number, *record) for i in intakes for record in i.again.items()]
    )
