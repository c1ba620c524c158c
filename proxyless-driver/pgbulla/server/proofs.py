"""Asking the provers."""

import secrets
from binascii import a2b_base64
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from datetime import timedelta
from typing import Any, NamedTuple

import psycopg
from psycopg import sql

from pgbulla.core.history import NODE_SIZE, SEAL_SIZE, Integers, Mask
from pgbulla.core.ids import height_of
from pgbulla.core.sample import Sample
from pgbulla.core.short_packs import lengthen
from pgbulla.errors import AlteredError, MissingError
from pgbulla.manifest.paths import PROOF
from pgbulla.manifest.state import MAX_ENTRY, Table
from pgbulla.model.schema import MAX_DEVICE_BYTES, MAX_TIME, MIN_TIME
from pgbulla.server.connection import Ahead, Server
from pgbulla.server.replies import ROW_OVERHEAD, expecting
from pgbulla.verify.verdict import to_datetime

PAGE_BYTES = 8 << 20
PATH_ROW = PROOF.size + ROW_OVERHEAD
_BYTES = (bytes, type(None))
_MISSHAPEN = "the server's answer is not of the shape that its prover has"


def manifest_entries(server: Server, first: int) -> list[bytes]:
    """A page of them. If it has PAGE_BYTES or more, there may be another."""
    if (newer := server.answered(first)) is not None and not newer.ntuples:
        return []
    query = (
        "SELECT entry FROM (SELECT *, sum(length(entry)) OVER (ORDER BY serial) AS bytes"
        " FROM bulla_data.manifest WHERE serial >= %s) AS entries"
        " WHERE bytes - length(entry) < %s ORDER BY serial"
    )
    with expecting(PAGE_BYTES + MAX_ENTRY):
        return [entry for (entry,) in _shaped(server.rows(query, [first, PAGE_BYTES]), (bytes,))]


def entries_ahead(first: int) -> Ahead:
    """Whether there are any from this one on. Mostly there are none."""
    return Ahead(first, [f"SELECT FROM bulla_data.manifest WHERE serial >= {first:d} LIMIT 1"], 0)


def heads_ahead(table: Table, names: Sequence[str] | None) -> Ahead:
    query = sql.SQL("SELECT device, encode(seal, 'base64') FROM bulla.prove_heads({}, {}::text[])")
    most = len(table.roster) * (2 * SEAL_SIZE + ROW_OVERHEAD)
    return Ahead(table.uuid, [query.format(table.name, names).as_string()], most)


def has_shards(server: Server) -> bool:
    return bool(server.rows("SELECT 1 FROM bulla_data.tables WHERE shards > 0 LIMIT 1"))


def open_shards(server: Server, names: Sequence[str]) -> None:
    """Has the shards of these tables take their snapshots now, and not at their first use."""
    query = (
        "SELECT count(*) FROM bulla_data.tables t, LATERAL bulla.prove_heads(t.name)"
        " WHERE t.shards > 0 AND t.name = ANY (%s)"
    )
    server.rows(query, [list(names)])


class Selection(NamedTuple):
    """The blocks to send of each columnar epoch that has one of these counts of columns."""

    blocks: list[int]
    columns: list[int]


class Prover:
    """`proof_bytes` counts all that came back but the records."""

    def __init__(self, server: Server, table: Table) -> None:
        self._server, self._table = server, table
        # bulla.prove_epochs would lengthen short packs on the server, which is slow.
        self._whole = Selection([], []) if table.packed else None
        self.proof_bytes = 0
        self.seeds: dict[str, int] = {}
        self._ahead: dict[str, dict[int, bytes]] = {"node": {}, "summary": {}, "filter": {}}
        self._paths_wanted: Sequence[tuple[int, int]] = ()
        self._paths_ahead: dict[tuple[int, int], bytes | None] = {}

    @property
    def has_epoch_paths(self) -> bool:
        """False for a saved proof that has the path proofs of the newest seals alone."""
        return True

    def heads(self, names: Sequence[str] | None) -> dict[int, bytes | None]:
        if (seals := self._heads_ahead(names)) is None:
            query = "SELECT device, seal FROM bulla.prove_heads(%s, %s::text[])"
            with expecting(len(names or self._table.roster) * (SEAL_SIZE + ROW_OVERHEAD)):
                seals = dict(self._ask(query, [names], (int, _BYTES)))
        self.proof_bytes += sum(len(seal) for seal in seals.values() if seal)
        return seals

    def _heads_ahead(self, names: Sequence[str] | None) -> dict[int, bytes | None] | None:
        """None unless the server has sent them all already."""
        if (result := self._server.answered(self._table.uuid)) is None or result.nfields != 2:
            return None
        sent = {result.get_value(at, 0): result.get_value(at, 1) for at in range(result.ntuples)}
        devices = self._table.roster if names is None else map(self._table.devices.get, names)
        try:
            seals = {device.number: sent[b"%d" % device.number] for device in devices if device}
            return {number: seal and a2b_base64(seal) for number, seal in seals.items()}
        except (KeyError, ValueError):
            return None

    def nodes(
        self, ids: Integers, window: tuple[int, int] = (MIN_TIME, MAX_TIME), span: int | None = None
    ) -> bytes:
        """The window and the span are hints for what else to send: see bulla.prove_nodes."""
        if self._has_ahead(ids, "node"):
            return b"".join(self._ahead["node"][id] for id in ids.tolist())
        query = "SELECT string_agg(node, '') FROM bulla.prove_nodes(%s, %s::bigint[], %s, %s, %s)"
        length = None if span is None else timedelta(microseconds=span)
        # Without a hint, the ids may come from a seal that is not checked yet.
        hinted = span is not None or window != (MIN_TIME, MAX_TIME)
        count = int((2 << height_of(ids)).sum()) if hinted else len(ids)
        with expecting(count * NODE_SIZE + ROW_OVERHEAD):
            return self._joined(query, [_array(ids), *map(to_datetime, window), length])

    def parts(self, ids: Integers, part: str) -> bytes:
        """The "summary" or "filter" of each node, end to end in the order of their ids."""
        if self._has_ahead(ids, part):
            return b"".join(self._ahead[part][id] for id in ids.tolist())
        query = f"SELECT {part} FROM bulla.prove_parts(%s, %s::bigint[])"
        with self._expecting_entries(len(ids)):
            return self._joined(query, [_array(ids)])

    def chosen(self, ids: Integers, part: str) -> Mask | None:
        """Which of these nodes' parts a saved proof uses. A server has them all."""
        return None

    def look_ahead(self, needed: Integers, likely: Integers, parts: Sequence[str]) -> None:
        """Unless the needed nodes and these parts are here, gets the likely ones in one trip."""
        kinds = ["node", *parts]
        if all(self._has_ahead(needed, kind) for kind in kinds):
            return
        query = f"SELECT id, {', '.join(kinds)} FROM bulla.prove_parts(%s, %s::bigint[])"
        with self._expecting_entries(len(likely)):
            found = self._ask(query, [_array(likely)], (int, *[bytes] * len(kinds)))
        for at, kind in enumerate(kinds, 1):
            self._ahead[kind].update((row[0], row[at]) for row in found)
            self.proof_bytes += sum(len(row[at]) for row in found)

    def _has_ahead(self, ids: Integers, kind: str) -> bool:
        return all(map(self._ahead[kind].__contains__, ids.tolist()))

    def entry_parts(self, ids: Integers) -> dict[int, bytes]:
        query = "SELECT id, summary || filter FROM bulla.prove_parts(%s, %s::bigint[])"
        with self._expecting_entries(len(ids)):
            return dict(self._ask(query, [_array(ids)], (int, bytes)))

    def epochs(
        self, leaves: Integers, selection: Selection | None = None
    ) -> list[tuple[int, bytes | None, bytes | None]]:
        selection = selection or self._whole
        query = f"SELECT id, seal, pack FROM {_epochs_of('%s', selection)}"
        epochs = self._ask_epochs(query, [_array(leaves), *(selection or ())])
        self.proof_bytes += sum(len(seal) for _, seal, _ in epochs if seal)
        return _lengthened(epochs)

    def epoch_batches(
        self, batches: Sequence[Integers], selection: Selection | None = None
    ) -> Iterator[list[Any]]:
        """Like epochs() for each, in one request. The connection is busy until the last is here."""
        selection = selection or self._whole
        query = f"""
            SELECT e.* FROM unnest(%s::text[]) batch, LATERAL (
                SELECT array_agg(id), array_agg(seal), array_agg(pack)
                FROM (SELECT * FROM {_epochs_of("batch", selection)}
                      LIMIT cardinality(batch::bigint[])) epochs) e
        """
        params = [list(map(_array, batches)), self._table.name, *(selection or ())]
        left = len(batches)
        with self._named_errors():
            for row in self._server.stream(query, params):
                [columns] = _shaped([row], ((list, type(None)),) * 3)
                if not left or len({len(column or ()) for column in columns}) > 1:
                    self._server.connection.hang_up()
                    raise AlteredError(_MISSHAPEN)
                epochs = _shaped(
                    [*zip(*(c or () for c in columns), strict=True)], (int, _BYTES, _BYTES)
                )
                self.proof_bytes += sum(len(seal) for _, seal, _ in epochs if seal)
                left -= 1
                yield _lengthened(epochs)
        yield from [[]] * left

    def seals(self, leaves: Sequence[int]) -> dict[int, bytes]:
        query = "SELECT id, seal FROM bulla.prove_seals(%s, %b::bigint[])"
        with expecting(len(leaves) * (SEAL_SIZE + ROW_OVERHEAD)):
            seals = dict(self._ask(query, [list(leaves)], (int, bytes)))
        self.proof_bytes += sum(map(len, seals.values()))
        return seals

    def sample(
        self, leaves: Integers, sample: Sample
    ) -> list[tuple[int, bytes | None, bytes | None]]:
        """Like epochs(), with each proof after its seal."""
        query = (
            "SELECT id, seal || proof, pack"
            " FROM bulla.prove_sample(%s, %s::bigint[], %s::float8, %s::bigint, %s::integer)"
        )
        params = [_array(leaves), sample.percent, sample.seed, sample.round]
        try:
            epochs = self._ask_epochs(query, params)
        except psycopg.DataError as error:
            problem = f"the server cannot draw the sample: {error.diag.message_primary}"
            raise AlteredError(problem, self._table.name) from None
        self.proof_bytes += sum(len(seal) for _, seal, _ in epochs if seal)
        return epochs

    def seed(self) -> int:
        """The table's in `seeds`, or else a fresh one, short enough to be given to REPEATABLE."""
        return self.seeds.setdefault(self._table.name, secrets.randbits(53))

    def bundles(self, device: int, first: int, last: int) -> dict[int, bytes]:
        query = "SELECT epoch, bundle FROM bulla.prove_bundles(%s, %s::integer, %s, %s)"
        # On average an epoch has a seal and two entries, and a run of them at most 32 more.
        with self._expecting_entries(4 * (last - first + 1) + 32):
            return dict(self._ask(query, [device, first, last], (int, bytes)))

    def bring_paths(self, epochs: Sequence[tuple[int, int]]) -> None:
        """Has the next epochs() or sample() get these path proofs too, in the same trip."""
        self._paths_wanted = epochs

    def _ask_epochs(self, query: str, params: Sequence[Any]) -> list[Any]:
        wanted, self._paths_wanted = self._paths_wanted, ()
        if not wanted:
            return self._ask(query, params, (int, _BYTES, _BYTES))
        both = (
            f"SELECT NULL::integer, * FROM ({query}) epochs UNION ALL SELECT *, NULL"
            " FROM bulla.prove_paths(%s, %s::integer[], %s::bigint[])"
        )
        params = [*params, self._table.name, *map(list, zip(*wanted, strict=True))]
        rows = self._ask(both, params, ((int, type(None)), int, _BYTES, _BYTES))
        proofs = {(device, epoch): proof for device, epoch, proof, _ in rows}
        # An absent proof is noted too: another thread may have the connection when it is needed.
        self._paths_ahead.update({place: proofs.get(place) for place in wanted})
        self.proof_bytes += sum(len(proofs.get(place) or b"") for place in wanted)
        return [row[1:] for row in rows if row[0] is None]

    def paths(self, epochs: Sequence[tuple[int, int]]) -> dict[tuple[int, int], bytes]:
        """The path proof of each (device, epoch)."""
        if all(place in self._paths_ahead for place in epochs):
            return {at: proof for at in epochs if (proof := self._paths_ahead[at]) is not None}
        query = "SELECT * FROM bulla.prove_paths(%s, %s::integer[], %s::bigint[])"
        with expecting(len(epochs) * PATH_ROW):
            rows = self._ask(query, [*map(list, zip(*epochs, strict=True))], (int, int, bytes))
        self.proof_bytes += sum(len(proof) for _, _, proof in rows)
        return {(device, epoch): proof for device, epoch, proof in rows}

    def extents(self) -> list[tuple[str, int, int, int]]:
        """For each device name among the stored rows: their count, and least and greatest seq."""
        query = "SELECT device, records, first_seq, last_seq FROM bulla.count_records(%s)"
        with expecting(len(self._table.roster) * (MAX_DEVICE_BYTES + 2 * ROW_OVERHEAD)):
            return self._ask(query, [], (str, int, int, int))

    def _expecting_entries(self, count: int) -> AbstractContextManager[None]:
        parts = self._table.layout.summary_size + self._table.layout.filter_size
        return expecting(count * (NODE_SIZE + parts + ROW_OVERHEAD))

    def _joined(self, query: str, params: Sequence[Any]) -> bytes:
        data = b"".join(part or b"" for (part,) in self._ask(query, params, (_BYTES,)))
        self.proof_bytes += len(data)
        return data

    def _ask(self, query: str, params: Sequence[Any], types: tuple[Any, ...]) -> list[Any]:
        with self._named_errors():
            return _shaped(self._server.rows(query, [self._table.name, *params]), types)

    @contextmanager
    def _named_errors(self) -> Iterator[None]:
        try:
            yield
        except (psycopg.errors.UndefinedTable, psycopg.errors.UndefinedColumn) as error:
            problem = f"the server says: {error.diag.message_primary}"
            raise MissingError(problem, self._table.name) from None


def _epochs_of(leaves: str, selection: Selection | None) -> str:
    if selection:
        return f"bulla.prove_blocks(%s, {leaves}::bigint[], %s::integer[], %s::integer[])"
    return f"bulla.prove_epochs(%s, {leaves}::bigint[])"


def _lengthened(epochs: list[Any]) -> list[Any]:
    return [(id, seal, pack and lengthen(pack)) for id, seal, pack in epochs]


def _array(ids: Integers) -> str:
    return f"{{{str(ids.tolist())[1:-1]}}}"


def _shaped(rows: list[Any], types: tuple[Any, ...]) -> list[Any]:
    for row in rows:
        if len(row) != len(types) or not all(map(isinstance, row, types)):
            raise AlteredError(_MISSHAPEN)
    return rows
