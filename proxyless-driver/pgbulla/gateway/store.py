"""Storing a batch. All state is in the database, so a restart loses only frames in flight."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from pgbulla.core.parts import Seal
from pgbulla.gateway import frames
from pgbulla.gateway.budget import Wait
from pgbulla.gateway.budgeted import BudgetedBatch
from pgbulla.gateway.frames import Reason, Rejected
from pgbulla.gateway.intake import Intake, write_records
from pgbulla.gateway.packing import settle_packs
from pgbulla.gateway.paths import Endorsed
from pgbulla.link import names
from pgbulla.server import gateway
from pgbulla.server.pending import Pending

# In MiB. It is past the largest epoch of a device, with its terms and nodes.
LEAST_PENDING_LIMIT = 32
SET_ASIDE_ROWS = 10_000
SET_ASIDE_BYTES = 4096
# Of one batch, so that one noisy source does not push out every other's.
SET_ASIDE_PER_SOURCE = 20


@dataclass
class Outcome:
    """What one transaction did with the frames for one table."""

    table: str = ""
    intakes: list[Intake] = field(default_factory=list)
    rejected: list[Rejected] = field(default_factory=list)
    epochs: int = 0
    records: int = 0


class Store:
    """`limit` is the most bytes that one device may have pending.

    Under a budget, a sealed epoch waits `grace` seconds for the other seals of its period.
    """

    def __init__(self, dsn: str, limit: int, grace: float) -> None:
        self._dsn, self._limit, self._grace = dsn, limit, grace
        self._waits: dict[bytes, dict[bytes, Wait]] = defaultdict(dict)
        self.connect()

    def connect(self) -> None:
        self.connection = gateway.connect(self._dsn)

    def sweep(self) -> None:
        gateway.sweep_pending(self.connection)

    def set_aside(self, rejected: list[Rejected]) -> None:
        counts: Counter[str] = Counter()
        rows = []
        for source, reason, detail, frame in rejected:
            counts[source] += 1
            if counts[source] <= SET_ASIDE_PER_SOURCE:
                rows.append((source, reason.value, detail, len(frame), frame[:SET_ASIDE_BYTES]))
        gateway.set_aside(self.connection, rows, SET_ASIDE_ROWS)

    def commit(
        self, uuid: bytes, batches: dict[bytes, list[bytes]], proofs: Sequence[Endorsed] = ()
    ) -> Outcome:
        """Stores frames, by address, and accepts every epoch that they make whole."""
        outcome = Outcome()
        with self.connection.transaction():
            if (table := gateway.find_table(self.connection, uuid)) and table.granted:
                pending = Pending(self.connection, table)
                outcome.table, outcome.intakes = table.name, self._start(pending, batches)
                pending.keep_path_proofs([(frames.number(at), *rest) for at, *rest in proofs])
                self._ingest(pending, outcome, batches)
        detail = "the roster has no such device" if table else "there is no such table"
        if table and not table.granted:
            detail = f'this gateway\'s role lacks bulla.grant_gateway on "{table.name}"'
        for address in batches.keys() - {intake.address for intake in outcome.intakes}:
            source = names.name(address)
            outcome.rejected += (
                Rejected(source, Reason.UNKNOWN, detail, frame) for frame in batches[address]
            )
        for intake in outcome.intakes:
            outcome.rejected += intake.rejected
        return outcome

    def _ingest(
        self, pending: Pending, outcome: Outcome, batches: dict[bytes, list[bytes]]
    ) -> None:
        for intake in outcome.intakes:
            intake.take(batches.get(intake.address, []), pending.table.budget is not None)
        active = [intake for intake in outcome.intakes if intake.public_key]
        heads = [intake.head for intake in active]
        pending.write_parts([(i.number, *at, body) for i in active for at, body in i.parts.items()])
        if pending.table.budget is None:
            for intake in active:
                intake.place()
            write_records(pending, active)
        else:
            BudgetedBatch(pending, active, self._waits[pending.table.uuid]).run(self._grace)
        pending.write_progress([(i.number, i.public_key, i.next_seq, i.charged) for i in active])
        if pending.table.budget is None:
            self._settle(pending, [intake for intake in active if intake.sealing])
        for intake, head in zip(active, heads, strict=True):
            outcome.epochs += intake.head.epochs - head.epochs
            outcome.records += intake.head.end_seq - head.end_seq
            if intake.charged > self._limit:
                self._enforce_limit(pending, intake)

    def _start(self, pending: Pending, batches: dict[bytes, list[bytes]]) -> list[Intake]:
        """Under a budget, one device's frames bear on all that have something pending."""
        numbers = [number for number in map(frames.number, batches) if number < 1 << 31]
        states = pending.lock(numbers, everyone=pending.table.budget is not None)
        return [
            Intake(
                pending.table.uuid + device.to_bytes(4, "little"),
                public_key,
                Seal.read(head) if head else Seal(),
                next_seq,
                charged,
                set(ahead),
                sealing,
            )
            for device, public_key, head, next_seq, charged, ahead, sealing in states
        ]

    def _settle(self, pending: Pending, intakes: list[Intake]) -> None:
        if not intakes:
            return
        by_number = {intake.number: intake for intake in intakes}
        epochs = {i.number: i.head.epochs for i in intakes}
        keys = {i.number: i.public_key for i in intakes}
        settled = (
            settle_packs(pending, epochs, keys) if pending.table.packed else pending.settle(epochs)
        )
        for device, seal, refusal in settled:
            intake = by_number[device]
            if refusal:
                frame = frames.frame(frames.SEAL, intake.address, seal)
                intake.reject(Reason.REFUSED, refusal, frame)
            else:
                intake.head = Seal.read(seal)

    def _enforce_limit(self, pending: Pending, intake: Intake) -> None:
        """Charges only grow, so first counts what is really there."""
        if (held := pending.recount(intake.number)) > self._limit:
            pending.forget(intake.number)
            intake.next_seq = intake.head.end_seq
            detail = f"dropped {held} unsealed bytes, past the limit of {self._limit}"
            intake.reject(Reason.OVER_LIMIT, detail, b"")
