"""The manifest: what the owner has declared, as the sum of a chain of changes."""

import json
import math
import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias
from uuid import UUID

import numpy as np
import pyarrow as pa

from pgbulla.core.crypto import SigningKey, manifest_hash
from pgbulla.core.layout import Layout
from pgbulla.core.sample import BUDGET, GSC
from pgbulla.errors import NotSupportedError
from pgbulla.manifest.columns import COLUMN_CHANGES
from pgbulla.manifest.corrections import Correction
from pgbulla.manifest.exclusions import Exclusion, Exclusions, Gap, merged
from pgbulla.manifest.objects import REFERENCE_CHANGES, VIEW_CHANGES, Reference, References, Views
from pgbulla.manifest.paths import Path
from pgbulla.model.schema import Column, Schema
from pgbulla.model.skipping import has_extremes
from pgbulla.model.terms.declare import Term
from pgbulla.model.types import Family, Type

VERSION = 1
HEADER = struct.Struct("<B32sI32s")  # version, owner, serial, previous entry's hash
MAX_ENTRY = 64 << 20
FILTER_ERROR_RATE = 0.01
SIGNINGS = {"dtc": 0, "gsc": GSC}
STORAGES = ("rows", "packed")
Change: TypeAlias = dict[str, Any]


class Pin(NamedTuple):
    """A device's history at one moment. Any later history must extend it."""

    epochs: int
    root: bytes


@dataclass(frozen=True)
class Device:
    """`signers` gives the public key that signs from each epoch on, and None once retired.

    Its board has the keys of `generation`. Boards that it once had have none newer than `lost`.
    `gaps` are its excluded epochs.
    """

    number: int
    name: str
    signers: tuple[tuple[int, bytes | None], ...]
    pins: tuple[Pin, ...] = ()
    paths: tuple[tuple[int, Path | None], ...] = ()
    generation: int = 0
    lost: int = -1
    gaps: tuple[Gap, ...] = ()

    def signer(self, epoch: int) -> bytes | None:
        return next(key for first, key in reversed(self.signers) if first <= epoch)

    def path(self, epoch: int) -> Path | None:
        """The relays that must have endorsed this epoch's seal."""
        return next((path for first, path in reversed(self.paths) if first <= epoch), None)

    @property
    def retired(self) -> bool:
        return self.signers[-1][1] is None


@dataclass(frozen=True, eq=False)
class Table:
    """`roster` is in the order of the devices' numbers.

    Each of `renewals` is a generation, a grant's id, and that grant's keys in a sealed box.
    `salts` has one for each generation that a rotation started. `granted` has the generation, id
    and note of every grant made in the table's life, revoked or not, whichever tables it opens.
    `least_rounds` is by period, for those that excluded epochs had helped to thin, and
    `least_own_rounds` by period and device. Requests may follow from the values of `skipping`.
    The server holds a `packed` table as one value for each epoch.
    """

    id: int
    uuid: UUID
    name: str
    schema: Schema
    key: Column
    filter_size: int
    filter_height: int
    generation: int = 0
    roster: tuple[Device, ...] = ()
    terms: tuple[Term, ...] = ()
    term_options: Mapping[str, str] = field(default_factory=dict)
    next_term: int = 1
    renewals: tuple[tuple[int, str, str], ...] = ()
    salts: Mapping[int, bytes] = field(default_factory=dict)
    signing: int = 0  # as in a seal
    budget: int | None = None
    device_budget: int | None = None
    database: str = ""
    granted: tuple[tuple[int, str, str], ...] = ()
    exclusions: tuple[Exclusion, ...] = ()
    least_rounds: Mapping[int, int] = field(default_factory=dict)
    least_own_rounds: Mapping[tuple[int, int], int] = field(default_factory=dict)
    skipping: tuple[Column, ...] = ()
    correctable: bool = False
    corrections: tuple[Correction, ...] = ()
    packed: bool = False

    @cached_property
    def excluded(self) -> Exclusions:
        return Exclusions(self.exclusions)

    @cached_property
    def has_paths(self) -> bool:
        return any(device.paths for device in self.roster)

    @cached_property
    def layout(self) -> Layout:
        filters = self.key, self.filter_size, self.filter_height
        return Layout(self.schema, *filters, self.signing, floats=self.packed)

    @cached_property
    def devices(self) -> Mapping[str, Device]:
        return {device.name: device for device in self.roster}

    @cached_property
    def device_values(self) -> pa.Array:
        """The device column's value for each number."""
        type, names = self.schema.device.type, [device.name for device in self.roster]
        if type.family is Family.UUID:
            return pa.array([UUID(name).bytes for name in names], type.arrow)
        return pa.array(names, pa.string()).cast(type.arrow)


def device_name(value: str | int | bytes | UUID) -> str:
    """How the roster spells a value of the device column."""
    return str(UUID(bytes=value) if isinstance(value, bytes) else value)


def filter_size(keys: int) -> int:
    """The bytes of a Bloom filter for this many keys: -n ln E / (ln 2)^2 bits."""
    return math.ceil(-keys * math.log(FILTER_ERROR_RATE) / math.log(2) ** 2 / 8)


@dataclass(frozen=True, eq=False)
class Manifest:
    """`hashes` has one for each of `entries`. `locale` holds initdb's options for text's order."""

    owner: bytes
    hashes: tuple[bytes, ...] = ()
    database: str = ""
    locale: Mapping[str, str] = field(default_factory=dict)
    tables: Mapping[str, Table] = field(default_factory=dict)
    next_table: int = 1
    generation: int = 0
    grants: Mapping[str, str] = field(default_factory=dict)
    ordinary_tables: bool = True
    default_storage: str = "rows"
    entries: tuple[bytes, ...] = field(default=(), repr=False)
    views: Views = field(default_factory=dict)
    references: References = field(default_factory=dict)

    @cached_property
    def known(self) -> frozenset[bytes]:
        return frozenset(self.hashes)

    def reference(self, name: str) -> Reference | None:
        return next((table for table in self.references.values() if table.name == name), None)

    def header(self) -> bytes:
        """How the next entry starts."""
        previous = self.hashes[-1] if self.hashes else bytes(32)
        return HEADER.pack(VERSION, self.owner, len(self.hashes), previous)

    def entry(self, changes: Sequence[Change], key: SigningKey) -> bytes:
        body = self.header() + json.dumps(changes, separators=(",", ":")).encode()
        if len(body) + 64 > MAX_ENTRY:
            raise NotSupportedError(
                f"one change to the manifest has at most {MAX_ENTRY >> 20} MiB:"
                " enrol fewer devices at a time"
            )
        return body + key.sign(manifest_hash(body))

    def after(self, changes: Iterable[Change], hashes: Sequence[bytes]) -> "Manifest":
        manifest = replace(self, hashes=(*self.hashes, *hashes))
        for change in changes:
            if change["change"] not in _CHANGES:
                raise NotSupportedError(
                    f'the manifest has a change "{change["change"]}" from a later pgbulla: upgrade'
                )
            manifest = _CHANGES[change["change"]](manifest, change)
        return manifest

    def with_table(self, table: Table) -> "Manifest":
        return replace(self, tables={**self.tables, table.name: table})


def _init(manifest: Manifest, change: Change) -> Manifest:
    return replace(manifest, database=change["database"], locale=change["locale"])


def _set_ordinary_tables(manifest: Manifest, change: Change) -> Manifest:
    """Whether readers may join the server's ordinary tables."""
    return replace(manifest, ordinary_tables=change["allowed"] is True)


def _create_table(manifest: Manifest, change: Change) -> Manifest:
    columns = {
        c["id"]: Column(c["id"], c["name"], Type.parse(c["type"]), c["not_null"])
        for c in change["columns"]
    }
    device, time, key = (columns[change[role]] for role in ("device", "time", "key"))
    table = Table(
        manifest.next_table,
        UUID(change["uuid"]),
        change["table"],
        Schema(tuple(columns.values()), device, time, change["epoch"]),
        key,
        change["filter_size"],
        change["filter_height"],
        manifest.generation,
        database=manifest.database,
    )
    return replace(manifest.with_table(table), next_table=table.id + 1)


def _add_columns(manifest: Manifest, change: Change) -> Manifest:
    table = manifest.tables[change["table"]]
    added = [Column(c["id"], c["name"], Type.parse(c["type"])) for c in change["columns"]]
    schema = replace(table.schema, columns=(*table.schema.columns, *added))
    return manifest.with_table(replace(table, schema=schema))


def _drop_table(manifest: Manifest, change: Change) -> Manifest:
    kept = {name: table for name, table in manifest.tables.items() if name != change["table"]}
    return replace(manifest, tables=kept)


def _enrol(manifest: Manifest, change: Change) -> Manifest:
    table = manifest.tables[change["table"]]
    added = [
        Device(number, name, ((0, bytes.fromhex(key)),), generation=table.generation)
        for number, (name, key) in enumerate(change["devices"], len(table.roster))
    ]
    return manifest.with_table(replace(table, roster=(*table.roster, *added)))


def _set_signer(manifest: Manifest, change: Change) -> Manifest:
    """The pin keeps the old key from signing another past, and the new one too."""
    table = manifest.tables[change["table"]]
    roster, epochs = list(table.roster), change["epochs"]
    device = roster[change["device"]]
    key = bytes.fromhex(change["key"]) if change["key"] else None
    pins = (*device.pins, Pin(epochs, bytes.fromhex(change["root"])))
    device = replace(device, generation=table.generation, lost=device.generation)
    roster[device.number] = replace(device, signers=(*device.signers, (epochs, key)), pins=pins)
    return manifest.with_table(replace(table, roster=tuple(roster)))


def _exclude(manifest: Manifest, change: Change) -> Manifest:
    """The pin says which history the epochs are of. The owner has checked it against older pins."""
    table = manifest.tables[change["table"]]
    roster, listed = list(table.roster), []
    for number, epochs, root, ranges in change["devices"]:
        if not all(0 <= first < end <= epochs for first, end, *_ in ranges):
            raise ValueError("a range is outside the pinned history")
        gaps = merged([*roster[number].gaps, *(Gap(*each[:4]) for each in ranges)])
        pin = Pin(epochs, bytes.fromhex(root))
        roster[number] = replace(roster[number], gaps=gaps, pins=(pin,))
        listed += [[number, *each] for each in ranges]
    kind, reason, at, load = (change[member] for member in ("kind", "reason", "at", "load"))
    added = Exclusion(len(table.exclusions) + 1, kind, reason, at, load, np.array(listed, np.int64))
    rounds = {**table.least_rounds, **dict(change["rounds"])}
    rounds = {period: round for period, round in rounds.items() if round}
    own = {(period, device): round for period, device, round in change.get("own_rounds", ())}
    own = {at: round for at, round in {**table.least_own_rounds, **own}.items() if round}
    table = replace(table, least_own_rounds=own)
    table = replace(table, exclusions=(*table.exclusions, added), least_rounds=rounds)
    return manifest.with_table(replace(table, roster=tuple(roster)))


def _set_corrections(manifest: Manifest, change: Change) -> Manifest:
    """Whether the owner may correct records from now on. Earlier corrections stay."""
    table = manifest.tables[change["table"]]
    return manifest.with_table(replace(table, correctable=change["allowed"] is True))


def _correct(manifest: Manifest, change: Change) -> Manifest:
    """The pins say which history the records are of, as an exclusion's do."""
    table = manifest.tables[change["table"]]
    if table.budget or not table.correctable:
        raise ValueError("the table is append-only")
    roster = list(table.roster)
    for number, epochs, root in change["devices"]:
        roster[number] = replace(roster[number], pins=(Pin(epochs, bytes.fromhex(root)),))
    added = Correction.parse(len(table.corrections) + 1, table.generation, change)
    table = replace(table, corrections=(*table.corrections, added))
    return manifest.with_table(replace(table, roster=tuple(roster)))


def _set_terms(manifest: Manifest, change: Change) -> Manifest:
    table = manifest.tables[change["table"]]
    columns = {column.id: column for column in table.schema.columns}
    terms = tuple(
        Term(**term | {"columns": tuple(columns[id] for id in term["columns"])})
        for term in change["terms"]
    )
    unused = max([table.next_term, *(term.number + 1 for term in terms)])
    return manifest.with_table(
        replace(table, terms=terms, term_options=change["options"], next_term=unused)
    )


def _set_skipping(manifest: Manifest, change: Change) -> Manifest:
    table = manifest.tables[change["table"]]
    columns = {c.id: c for c in table.schema.payload if has_extremes(c, table.packed)}
    return manifest.with_table(
        replace(table, skipping=tuple(columns[id] for id in change["columns"]))
    )


def _grant(manifest: Manifest, change: Change) -> Manifest:
    id, note = change["id"], change["note"]
    tables = {
        name: replace(table, granted=(*table.granted, (table.generation, id, note)))
        for name, table in manifest.tables.items()
    }
    return replace(manifest, grants={**manifest.grants, id: note}, tables=tables)


def _revoke(manifest: Manifest, change: Change) -> Manifest:
    kept = {id: note for id, note in manifest.grants.items() if id not in change["ids"]}
    return replace(manifest, grants=kept)


def _rotate(manifest: Manifest, change: Change) -> Manifest:
    """Generations are counted across tables, which share the keys of join groups."""
    table, generation = manifest.tables[change["table"]], change["generation"]
    added = [(generation, id, box) for id, box in change["renewals"].items()]
    salts = {**table.salts, generation: bytes.fromhex(change["salt"])}
    table = replace(table, generation=generation, renewals=(*table.renewals, *added), salts=salts)
    return replace(manifest.with_table(table), generation=generation)


def _set_signing(manifest: Manifest, change: Change) -> Manifest:
    """Only ever declared along with its table."""
    signing = SIGNINGS[change["signing"]] | (BUDGET if change["budget"] else 0)
    table = manifest.tables[change["table"]]
    return manifest.with_table(replace(table, signing=signing, budget=change["budget"]))


def _set_device_budget(manifest: Manifest, change: Change) -> Manifest:
    """A change of its own, since a reader that passed over it would work out other rounds."""
    table = manifest.tables[change["table"]]
    return manifest.with_table(replace(table, device_budget=change["device_budget"]))


def _storage(change: Change) -> str:
    if change["storage"] not in STORAGES:
        raise NotSupportedError("the manifest has a storage from a later pgbulla: upgrade")
    return str(change["storage"])


def _set_storage(manifest: Manifest, change: Change) -> Manifest:
    """A change of its own, so that a reader that knows only rows refuses the manifest."""
    table = manifest.tables[change["table"]]
    return manifest.with_table(replace(table, packed=_storage(change) == "packed"))


def _set_default_storage(manifest: Manifest, change: Change) -> Manifest:
    return replace(manifest, default_storage=_storage(change))


def _set_path(manifest: Manifest, change: Change) -> Manifest:
    """The pin keeps a stolen key from signing a history that ends before the path starts."""
    table = manifest.tables[change["table"]]
    roster, path = list(table.roster), change["relays"] and Path.from_json(change["relays"])
    for number, epochs, root in change["devices"]:
        device, pin = roster[number], Pin(epochs, bytes.fromhex(root))
        paths = (*device.paths, (epochs, path))
        roster[number] = replace(device, paths=paths, pins=(*device.pins, pin))
    return manifest.with_table(replace(table, roster=tuple(roster)))


def _alter_column(manifest: Manifest, change: Change) -> Manifest:
    alter = COLUMN_CHANGES[change["change"]]
    return manifest.with_table(alter(manifest.tables[change["table"]], change))


def _change_views(manifest: Manifest, change: Change) -> Manifest:
    return replace(manifest, views=VIEW_CHANGES[change["change"]](manifest.views, change))


def _change_references(manifest: Manifest, change: Change) -> Manifest:
    references = REFERENCE_CHANGES[change["change"]](manifest.references, change)
    generation = max(manifest.generation, change.get("generation", 0))
    return replace(manifest, references=references, generation=generation)


_CHANGES: dict[str, Callable[[Manifest, Change], Manifest]] = {
    **dict.fromkeys(VIEW_CHANGES, _change_views),
    **dict.fromkeys(REFERENCE_CHANGES, _change_references),
    "init": _init,
    "create_table": _create_table,
    "add_columns": _add_columns,
    **dict.fromkeys(COLUMN_CHANGES, _alter_column),
    "drop_table": _drop_table,
    "exclude": _exclude,
    "set_corrections": _set_corrections,
    "correct": _correct,
    "enrol": _enrol,
    "set_ordinary_tables": _set_ordinary_tables,
    "set_path": _set_path,
    "set_storage": _set_storage,
    "set_default_storage": _set_default_storage,
    "set_terms": _set_terms,
    "set_skipping": _set_skipping,
    "set_signer": _set_signer,
    "grant": _grant,
    "revoke": _revoke,
    "rotate": _rotate,
    "set_signing": _set_signing,
    "set_device_budget": _set_device_budget,
}
