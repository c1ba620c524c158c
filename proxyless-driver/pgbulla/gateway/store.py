"""The gateway's SQL. All its state is in the database, so a restart loses only frames in flight."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from pgbulla.core.parts import Seal
from pgbulla.errors import OperationalError
from pgbulla.gateway import frames
from pgbulla.gateway.budget import Wait
from pgbulla.gateway.budgeted import BudgetedBatch
from pgbulla.gateway.frames import Reason, Rejected
from pgbulla.gateway.intake import Intake
from pgbulla.gateway.paths import Endorsed
from pgbulla.gateway.tables import Table, find_table, write_parts, write_progress, write_records
from pgbulla.link import names
from pgbulla.server.connection import VERSION

# In MiB. It is past the largest epoch of a device, with its terms and nodes.
LEAST_PENDING_LIMIT = 32
SET_ASIDE_ROWS = 10_000
SET_ASIDE_BYTES = 4096
# Of one batch, so that one noisy source does not push out every other's.
SET_ASIDE_PER_SOURCE = 20

_CONNECTION_DEFAULTS: dict[str, Any] = {
    "connect_timeout": 10,
    "target_session_attrs": "read-write",
    "keepalives_idle": 30,
    "tcp_user_timeout": 60_000,
    "fallback_application_name": "bulla gateway",
}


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
        self._dsn = make_conninfo("", **_CONNECTION_DEFAULTS | conninfo_to_dict(dsn))
        self._limit, self._grace = limit, grace
        self._waits: dict[bytes, dict[bytes, Wait]] = defaultdict(dict)
        self.connect()

    def connect(self) -> None:
        self.connection = psycopg.connect(self._dsn, autocommit=True)
        try:
            self.connection.execute("SET search_path = pg_catalog, pg_temp")
            self.connection.execute("SET default_transaction_isolation = 'read committed'")
            # A device erases what is acknowledged, so a commit must be on disk.
            self.connection.execute(
                "SELECT set_config('synchronous_commit', 'on', false)"
                " WHERE current_setting('synchronous_commit') = 'off'"
            )
            if not self.connection.execute(
                "SELECT 1 WHERE to_regclass('bulla_data.roster') IS NOT NULL"
            ).fetchone():
                raise OperationalError("the database is not set up for Bulla; run `bulla init`")
            self.connection.execute("SELECT bulla.check_database('gateway', %s)", [VERSION])
            self.connection.execute("SELECT bulla.gateway_setup()")
        except psycopg.Error:
            self.connection.close()
            raise

    def sweep(self) -> None:
        self.connection.execute("SELECT bulla.sweep_pending()")

    def set_aside(self, rejected: list[Rejected]) -> None:
        counts: Counter[str] = Counter()
        with self.connection.transaction(), self.connection.cursor() as cursor:
            columns = "source, reason, detail, size, frame"
            with cursor.copy(f"COPY bulla_data.set_aside ({columns}) FROM STDIN") as copy:
                for source, reason, detail, frame in rejected:
                    counts[source] += 1
                    if counts[source] <= SET_ASIDE_PER_SOURCE:
                        row = source, reason.value, detail, len(frame), frame[:SET_ASIDE_BYTES]
                        copy.write_row(row)
            cursor.execute(
                "DELETE FROM bulla_data.set_aside"
                " WHERE id <= (SELECT max(id) FROM bulla_data.set_aside) - %s",
                [SET_ASIDE_ROWS],
            )

    def commit(
        self, uuid: bytes, batches: dict[bytes, list[bytes]], proofs: Sequence[Endorsed] = ()
    ) -> Outcome:
        """Stores frames, by address, and accepts every epoch that they make whole."""
        outcome = Outcome()
        with self.connection.transaction():
            if (table := find_table(self.connection, uuid)) and table.granted:
                outcome.table, outcome.intakes = table.name, self._start(table, batches)
                self._keep_proofs(table, proofs)
                self._ingest(table, outcome, batches)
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

    def _ingest(self, table: Table, outcome: Outcome, batches: dict[bytes, list[bytes]]) -> None:
        for intake in outcome.intakes:
            intake.take(batches.get(intake.address, []))
        active = [intake for intake in outcome.intakes if intake.public_key]
        heads = [intake.head for intake in active]
        write_parts(self.connection, table.id, active)
        if table.budget is None:
            for intake in active:
                intake.place()
            write_records(self.connection, table.id, active)
            write_progress(self.connection, table.id, active)
            self._settle(table, [intake for intake in active if intake.sealing])
        else:
            BudgetedBatch(self.connection, table, active, self._waits[table.uuid]).run(self._grace)
            write_progress(self.connection, table.id, active)
        for intake, head in zip(active, heads, strict=True):
            outcome.epochs += intake.head.epochs - head.epochs
            outcome.records += intake.head.end_seq - head.end_seq
            if intake.charged > self._limit:
                self._enforce_limit(table.id, intake)

    def _start(self, table: Table, batches: dict[bytes, list[bytes]]) -> list[Intake]:
        """Under a budget, one device's frames bear on all that have something pending."""
        numbers = [number for number in map(frames.number, batches) if number < 1 << 31]
        rows = self.connection.execute(
            "SELECT * FROM bulla.pending_state(%s, %s::integer[], %s)",
            [table.name, numbers, table.budget is not None],
            binary=True,
        )
        return [
            Intake(
                table.uuid + device.to_bytes(4, "little"),
                public_key,
                Seal.read(head) if head else Seal(),
                next_seq,
                charged,
                set(ahead),
                sealing,
            )
            for device, public_key, head, next_seq, charged, ahead, sealing in rows.fetchall()
        ]

    def _keep_proofs(self, table: Table, proofs: Sequence[Endorsed]) -> None:
        if rows := [(frames.number(address), *rest) for address, *rest in proofs]:
            self.connection.execute(
                "SELECT bulla.keep_path_proofs("
                "%s, %b::integer[], %b::bigint[], %b::bytea[], %b::bytea[], %b::bytea[])",
                [table.name, *map(list, zip(*rows, strict=True))],
            )

    def _settle(self, table: Table, intakes: list[Intake]) -> None:
        if not intakes:
            return
        by_number = {intake.number: intake for intake in intakes}
        for device, seal, refusal in self.connection.execute(
            "SELECT * FROM bulla.settle(%s, %s::integer[], %s::bigint[])",
            [table.name, list(by_number), [intake.head.epochs for intake in intakes]],
            binary=True,
        ):
            intake = by_number[device]
            if refusal:
                frame = frames.frame(frames.SEAL, intake.address, seal)
                intake.reject(Reason.REFUSED, refusal, frame)
            else:
                intake.head = Seal.read(seal)

    def _enforce_limit(self, table_id: int, intake: Intake) -> None:
        """Charges only grow, so first counts what is really there."""
        key = [table_id, intake.number]
        [(held,)] = self.connection.execute(
            "UPDATE bulla_data.pending SET charged = bulla.pending_bytes(table_id, device)"
            " WHERE table_id = %s AND device = %s RETURNING charged",
            key,
        ).fetchall()
        if held > self._limit:
            self.connection.execute("SELECT bulla.forget_pending(%s, %s)", key)
            intake.next_seq = intake.head.end_seq
            detail = f"dropped {held} unsealed bytes, past the limit of {self._limit}"
            intake.reject(Reason.OVER_LIMIT, detail, b"")
