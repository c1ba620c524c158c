"""One table's pending frames: what a gateway holds in the database until a seal covers it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from psycopg import Connection

from pgbulla.server.gateway import Table

# A device's number, a sequence number, and the body of the record's frame.
Record = tuple[int, int, bytes]


class DeviceState(NamedTuple):
    """`ahead` are the records held past a gap. `sealing` is whether the next seal is in."""

    device: int
    public_key: bytes | None
    head: bytes | None
    next_seq: int
    charged: int
    ahead: list[int]
    sealing: bool


class WholeEpochs(NamedTuple):
    """`bundles` continue the newest seal `head`. `size` is that of all the pending records."""

    device: int
    name: str
    head: bytes | None
    peaks: bytes
    bundles: list[bytes]
    size: int


class Pending:
    """For use inside one transaction, which starts with lock()."""

    def __init__(self, connection: Connection[Any], table: Table) -> None:
        self.connection, self.table = connection, table

    def lock(self, devices: list[int], everyone: bool) -> list[DeviceState]:
        """`everyone` adds all the devices that a gateway has heard."""
        query = "SELECT * FROM bulla.pending_state(%s, %s::integer[], %s)"
        return [DeviceState(*row) for row in self._rows(query, self.table.name, devices, everyone)]

    def write_records(self, fresh: Iterable[Record], again: Sequence[Record]) -> None:
        """COPY is quicker, but only `again` may be there already."""
        with self.connection.cursor().copy(
            "COPY bulla_data.pending_records FROM STDIN (FORMAT binary)"
        ) as copy:
            copy.set_types(["integer", "integer", "bigint", "bytea"])
            for record in fresh:
                copy.write_row((self.table.id, *record))
        self._with_columns(
            "INSERT INTO bulla_data.pending_records AS p"
            " SELECT %s, * FROM unnest(%b::integer[], %b::bigint[], %b::bytea[])"
            " ON CONFLICT (table_id, device, seq)"
            " DO UPDATE SET body = excluded.body WHERE p.body <> excluded.body",
            self.table.id,
            again,
        )

    def write_runs(self, runs: Iterable[Record]) -> None:
        """Each is (device, the sequence number after its last, its part of a batch's body)."""
        self.write_records(((device, -end, run) for device, end, run in runs), [])

    def write_parts(self, parts: Sequence[tuple[int, int, int, bytes]]) -> None:
        """Each is a seal or a node: (device, epoch, place in the bundle, body)."""
        self._with_columns(
            "INSERT INTO bulla_data.pending_parts AS p"
            " SELECT %s, * FROM unnest(%b::integer[], %b::bigint[], %b::smallint[], %b::bytea[])"
            " ON CONFLICT (table_id, device, epoch, place)"
            " DO UPDATE SET body = excluded.body WHERE p.body <> excluded.body",
            self.table.id,
            parts,
        )

    def write_progress(self, devices: Sequence[tuple[int, bytes | None, int, int]]) -> None:
        """Each is (device, public key, next sequence number, bytes charged)."""
        self._with_columns(
            "INSERT INTO bulla_data.pending AS p"
            " SELECT %s, * FROM unnest(%b::integer[], %b::bytea[], %b::bigint[], %b::bigint[])"
            " ON CONFLICT (table_id, device)"
            " DO UPDATE SET next_seq = excluded.next_seq, charged = excluded.charged"
            " WHERE p <> excluded",
            self.table.id,
            devices,
        )

    def keep_path_proofs(self, proofs: Sequence[tuple[object, ...]]) -> None:
        """Each is (device, epoch, seal, path, proof)."""
        self._with_columns(
            "SELECT bulla.keep_path_proofs("
            "%s, %b::integer[], %b::bigint[], %b::bytea[], %b::bytea[], %b::bytea[])",
            self.table.name,
            proofs,
        )

    def settle(self, epochs: Mapping[int, int]) -> list[tuple[int, bytes, str | None]]:
        """Accepts each device's whole epochs from the given one. Gives (device, seal, refusal)."""
        query = "SELECT * FROM bulla.settle(%s, %s::integer[], %s::bigint[])"
        return self._rows(query, self.table.name, list(epochs), list(epochs.values()))

    def drop_seal(self, device: int, epoch: int) -> bytes:
        [(seal,)] = self._rows(
            "DELETE FROM bulla_data.pending_parts"
            " WHERE (table_id, device, epoch, place) = (%s, %s, %s, 0) RETURNING body",
            self.table.id,
            device,
            epoch,
        )
        return bytes(seal)

    def recount(self, device: int) -> int:
        """Charges a device for the bytes that are really there, and returns them."""
        [(held,)] = self._rows(
            "UPDATE bulla_data.pending SET charged = bulla.pending_bytes(table_id, device)"
            " WHERE table_id = %s AND device = %s RETURNING charged",
            self.table.id,
            device,
        )
        return int(held)

    def forget(self, device: int) -> None:
        self._rows("SELECT bulla.forget_pending(%s, %s)", self.table.id, device)

    # These are for a packed table.

    def whole_epochs(self, epochs: Mapping[int, int]) -> list[WholeEpochs]:
        """Of each device, from the given one on."""
        query = "SELECT * FROM bulla.whole_epochs(%s, %s::integer[], %s::bigint[])"
        found = self._rows(query, self.table.name, list(epochs), list(epochs.values()))
        return [WholeEpochs(*row) for row in found]

    def bodies(self, devices: list[int]) -> dict[int, tuple[bytes, bytes]]:
        """Each one's runs and single records, as bulla_pack_gather() takes them."""
        query = "SELECT * FROM bulla.pending_bodies(%s, %s::integer[])"
        return {row[0]: row[1:] for row in self._rows(query, self.table.id, devices)}

    def settle_packs(
        self, names: list[str], bundles: list[bytes], packs: list[bytes]
    ) -> str | None:
        """Accepts all of the epochs, or else none, and returns the reason."""
        query = "SELECT bulla.settle_packs(%s, %b::text[], %b::bytea[], %b::bytea[])"
        [(refusal,)] = self._rows(query, self.table.name, names, bundles, packs)
        return None if refusal is None else str(refusal)

    # The rest is for a table that has a budget.

    def record_ends(self) -> list[Record]:
        """Of each body, only the first 20 bytes and the last 8."""
        return self._rows(
            "SELECT device, seq, substring(body FOR 20) || substr(body, length(body) - 7)"
            " FROM bulla_data.pending_records WHERE table_id = %s AND seq >= 0",
            self.table.id,
        )

    def drop_records(self, positions: Sequence[tuple[int, int]]) -> None:
        self._with_columns(
            "DELETE FROM bulla_data.pending_records WHERE table_id = %s"
            " AND (device, seq) IN (SELECT * FROM unnest(%b::integer[], %b::bigint[]))",
            self.table.id,
            positions,
        )

    def seals(self) -> list[tuple[int, bytes]]:
        """Those whose nodes are all in, by device and epoch."""
        return self._rows("SELECT device, seal FROM bulla.pending_seals(%s)", self.table.id)

    def settle_sample(self, device: int, epoch: int, round: int) -> None:
        query = "SELECT bulla.settle_sample(%s, %s, %s, %s)"
        self._rows(query, self.table.name, device, epoch, round)

    def apply_budget(self) -> None:
        self._rows("SELECT count(*) FROM bulla.apply_budget(%s)", self.table.name)

    def signed_counts(self, period: int) -> list[tuple[int | None, list[int]]]:
        """By device and level. The device is None for counts that no device budget limits."""
        query = "SELECT device, counts FROM bulla.period_counts(%s, %s)"
        return self._rows(query, self.table.name, period)

    def rounds(self) -> dict[int, int]:
        """By period."""
        query = "SELECT period, round FROM bulla_data.rounds WHERE table_id = %s"
        return dict(self._rows(query, self.table.id))

    def replace_rounds(self, rounds: Mapping[int, int]) -> None:
        query = "DELETE FROM bulla_data.rounds WHERE table_id = %s"
        self.connection.execute(query, [self.table.id])
        self._with_columns(
            "INSERT INTO bulla_data.rounds SELECT %s, * FROM unnest(%b::bigint[], %b::integer[])",
            self.table.id,
            list(rounds.items()),
        )

    def _rows(self, query: str, *params: object) -> list[Any]:
        return self.connection.execute(query, params, binary=True).fetchall()

    def _with_columns(
        self, statement: str, table: object, rows: Sequence[Sequence[object]]
    ) -> None:
        """The statement takes the table, and then an array for each column."""
        if rows:
            self.connection.execute(statement, [table, *map(list, zip(*rows, strict=True))])
