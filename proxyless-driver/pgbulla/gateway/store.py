"""The gateway's SQL. All its state is in the database, so a restart loses only frames in flight."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from pgbulla.core.parts import Seal
from pgbulla.errors import OperationalError
from pgbulla.gateway import frames
from pgbulla.gateway.frames import Reason, Rejected
from pgbulla.gateway.intake import Intake

SET_ASIDE_ROWS = 10_000
SET_ASIDE_BYTES = 4096
# Of one batch, so that one noisy source does not push out every other's.
SET_ASIDE_PER_SOURCE = 20

_CONNECTION_DEFAULTS: dict[str, Any] = {
    "connect_timeout": 10,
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
    """`limit` is the most bytes that one device may have pending."""

    def __init__(self, dsn: str, limit: int) -> None:
        self._dsn = make_conninfo("", **_CONNECTION_DEFAULTS | conninfo_to_dict(dsn))
        self._limit = limit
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

    def commit(self, uuid: bytes, batches: dict[bytes, list[bytes]]) -> Outcome:
        """Stores frames, by address, and accepts every epoch that they make whole."""
        outcome = Outcome()
        with self.connection.transaction():
            if table := self.connection.execute(
                "SELECT id, name FROM bulla_data.tables WHERE uuid = %s", [UUID(bytes=uuid)]
            ).fetchone():
                table_id, outcome.table = table
                outcome.intakes = self._start(outcome.table, uuid, batches)
                for intake in outcome.intakes:
                    intake.take(batches[intake.address])
                active = [intake for intake in outcome.intakes if intake.public_key]
                self._write(table_id, active)
                self._settle(outcome, [intake for intake in active if intake.sealing])
                for intake in active:
                    if intake.charged > self._limit:
                        self._enforce_limit(table_id, intake)
        detail = "the roster has no such device" if table else "there is no such table"
        for address in batches.keys() - {intake.address for intake in outcome.intakes}:
            source = frames.name(address)
            outcome.rejected += (
                Rejected(source, Reason.UNKNOWN, detail, frame) for frame in batches[address]
            )
        for intake in outcome.intakes:
            outcome.rejected += intake.rejected
        return outcome

    def _start(self, table: str, uuid: bytes, batches: dict[bytes, list[bytes]]) -> list[Intake]:
        numbers = [number for number in map(frames.number, batches) if number < 1 << 31]
        rows = self.connection.execute(
            "SELECT * FROM bulla.pending_state(%s, %s::integer[])", [table, numbers], binary=True
        )
        return [
            Intake(
                uuid + device.to_bytes(4, "little"),
                public_key,
                Seal.read(head) if head else Seal(),
                next_seq,
                charged,
                set(ahead),
                sealing,
            )
            for device, public_key, head, next_seq, charged, ahead, sealing in rows.fetchall()
        ]

    def _write(self, table_id: int, intakes: list[Intake]) -> None:
        cursor = self.connection.cursor()
        with cursor.copy("COPY bulla_data.pending_records FROM STDIN (FORMAT binary)") as copy:
            copy.set_types(["integer", "integer", "bigint", "bytea"])
            for intake in intakes:
                device = intake.number
                for seq, body in intake.fresh.items():
                    copy.write_row((table_id, device, seq, body))
        self._upsert(
            "INSERT INTO bulla_data.pending_records AS p"
            " SELECT %s, * FROM unnest(%b::integer[], %b::bigint[], %b::bytea[])"
            " ON CONFLICT (table_id, device, seq)"
            " DO UPDATE SET body = excluded.body WHERE p.body <> excluded.body",
            table_id,
            [(i.number, seq, body) for i in intakes for seq, body in i.again.items()],
        )
        self._upsert(
            "INSERT INTO bulla_data.pending_parts AS p"
            " SELECT %s, * FROM unnest(%b::integer[], %b::bigint[], %b::smallint[], %b::bytea[])"
            " ON CONFLICT (table_id, device, epoch, place)"
            " DO UPDATE SET body = excluded.body WHERE p.body <> excluded.body",
            table_id,
            [(i.number, *at, body) for i in intakes for at, body in i.parts.items()],
        )
        self._upsert(
            "INSERT INTO bulla_data.pending"
            " SELECT %s, * FROM unnest(%b::integer[], %b::bytea[], %b::bigint[], %b::bigint[])"
            " ON CONFLICT (table_id, device)"
            " DO UPDATE SET next_seq = excluded.next_seq, charged = excluded.charged",
            table_id,
            [(i.number, i.public_key, i.next_seq, i.charged) for i in intakes],
        )

    def _upsert(self, statement: str, table_id: int, rows: list[tuple[object, ...]]) -> None:
        if rows:
            self.connection.execute(statement, [table_id, *map(list, zip(*rows, strict=True))])

    def _settle(self, outcome: Outcome, intakes: list[Intake]) -> None:
        if not intakes:
            return
        by_number = {intake.number: intake for intake in intakes}
        for device, seal, refusal in self.connection.execute(
            "SELECT * FROM bulla.settle(%s, %s::integer[], %s::bigint[])",
            [outcome.table, list(by_number), [intake.head.epochs for intake in intakes]],
            binary=True,
        ):
            intake = by_number[device]
            if refusal:
                frame = frames.frame(frames.SEAL, intake.address, seal)
                intake.reject(Reason.REFUSED, refusal, frame)
            else:
                head = Seal.read(seal)
                outcome.epochs += 1
                outcome.records += head.end_seq - intake.head.end_seq
                intake.head = head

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
