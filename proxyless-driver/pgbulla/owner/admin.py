"""What only the owner does: each change is one signed entry of the manifest."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from uuid import uuid4

import psycopg

from pgbulla.errors import (
    DataError,
    NotSupportedError,
    OperationalError,
    ProgrammingError,
    VerificationError,
)
from pgbulla.manifest.state import SIGNINGS, Change, Device, Manifest, Table, filter_size
from pgbulla.model.schema import MAX_DEVICE_BYTES, MAX_NAME_BYTES, Column, Schema
from pgbulla.model.skipping import skipping_columns
from pgbulla.model.terms.declare import declare
from pgbulla.model.types import Type, names_for
from pgbulla.owner import objects
from pgbulla.owner.defaults import default_change
from pgbulla.owner.restores import with_lost
from pgbulla.owner.signing import before_sending_entry, pinning_committed
from pgbulla.owner.storage import check_packable, check_storage, choose_storage, way_to_rows
from pgbulla.read.session import Session, Snapshot
from pgbulla.server import changes, editions
from pgbulla.server.connection import READING, WRITING, NotSetUp
from pgbulla.server.objects import delete_objects
from pgbulla.server.upkeep import TermStore
from pgbulla.verify.manifest import ManifestPin, extend
from pgbulla.verify.pins import Seen

DEFAULT_KEYS = 1024
DEFAULT_FILTER_HEIGHT = 8
MAX_BUDGET = 10**15
MAX_KEYS = 500_000
MAX_DEVICES = 1 << 24
_RESERVED = ("tableoid", "ctid", "xmin", "xmax", "cmin", "cmax")
_TRIES = 20
_ONE_AT_A_TIME = "SHARE ROW EXCLUSIVE"


class Amendment:
    """A transaction that holds the manifest. `manifest` includes what has been declared in it.

    All of it becomes one entry, since a server can show any prefix of the entries: a revocation
    without its rotation, say.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot, self.manifest = snapshot, snapshot.manifest
        self.server = snapshot.session.server
        self._declared: list[Change] = []

    def declare(self, *declared: Change) -> Manifest:
        self._declared += (as_read := json.loads(json.dumps(declared)))
        self.manifest = self.manifest.after(as_read, ())
        return self.manifest

    def sign(self) -> None:
        if self._declared:
            before = self.snapshot.manifest
            entry = before.entry(self._declared, self.snapshot.session.keyring.owner)
            self.manifest = extend(before, [entry])
            objects.sweep(self)
            before_sending_entry(self.snapshot.session.keyring, self.manifest)
            changes.append_entry(self.server, len(before.hashes), entry, self.manifest.hashes[-1])


@contextmanager
def amending(session: Session, lock: str = _ONE_AT_A_TIME) -> Iterator[Amendment]:
    with session.snapshot(WRITING, lock) as snapshot:
        amendment = Amendment(snapshot)
        yield amendment
        amendment.sign()
    with pinning_committed():
        session.adopt(amendment.manifest, ManifestPin.of(snapshot.manifest))


def init(
    session: Session,
    start_over: bool = False,
    edition: str | None = None,
    say: Callable[[str], None] = lambda _: None,
) -> bool:
    """Installs an edition and starts the manifest. Returns False if that was there already."""
    if start_over and not edition:
        # A database that is in order is only read, which every reader's role may do.
        with suppress(OperationalError), session.server.transaction(READING):
            seen = _forget(session)
            session.view(seen)
            return False
    if done := editions.install(session.server, edition):
        say(done)
    empty, seen = Manifest(session.manifest.owner), session.seen()
    with session.server.transaction(WRITING, _ONE_AT_A_TIME):
        if start_over:
            seen = _forget(session)
        with suppress(NotSetUp):
            session.view(seen)
            return False
        amendment = Amendment(Snapshot(session, empty, seen))
        locale = changes.locale(session.server)
        amendment.declare({"change": "init", "database": str(uuid4()), "locale": locale})
        if not session.server.has_extension:
            amendment.declare({"change": "set_default_storage", "storage": "packed"})
        amendment.sign()
    with pinning_committed():
        session.adopt(amendment.manifest, None)
    return True


def allow_ordinary_tables(session: Session, allowed: bool) -> None:
    """For every reader, from the time that it has seen this entry of the manifest."""
    with amending(session) as amendment:
        if amendment.manifest.ordinary_tables != allowed:
            amendment.declare({"change": "set_ordinary_tables", "allowed": allowed})


def set_default_storage(session: Session, storage: str) -> None:
    """For the tables that are created from now on."""
    check_storage(storage)
    with amending(session) as amendment:
        choose_storage(session.server, storage)
        if amendment.manifest.default_storage != storage:
            amendment.declare({"change": "set_default_storage", "storage": storage})


def _forget(session: Session) -> Seen:
    found = session.extended(Manifest(session.manifest.owner))
    session.keyring.pins.forget(session.server.address, found.database, [*found.tables.values()])
    return session.seen()


def create_table(
    session: Session,
    name: str,
    schema: Schema,
    *,
    key: Column | None = None,
    keys: int = DEFAULT_KEYS,
    filter_height: int = DEFAULT_FILTER_HEIGHT,
    if_not_exists: bool = False,
    terms: Mapping[str, str] | None = None,
    signing: str = "dtc",
    budget: int | None = None,
    device_budget: int | None = None,
    skipping: str = "",
    defaults: Mapping[Column, str] | None = None,
    correctable: bool = False,
    storage: str | None = None,
) -> Table:
    if storage is not None:
        check_storage(storage)
    if signing not in SIGNINGS:
        raise ProgrammingError(f"signing must be one of {', '.join(SIGNINGS)}")
    if budget is not None and not 1 <= budget <= MAX_BUDGET:
        raise ProgrammingError(f"budget must be from 1 to {MAX_BUDGET:,}")
    if device_budget is not None and not 1 <= device_budget <= (budget or 0):
        raise ProgrammingError("device_budget must be from 1 to the table's budget, and needs one")
    key = key or schema.device
    if not key.type.may_be("key"):
        raise NotSupportedError(f"the key column must be one of {', '.join(names_for('key'))}")
    if not 1 <= keys <= MAX_KEYS or not 0 <= filter_height <= 32:
        raise ProgrammingError(f"keys must be from 1 to {MAX_KEYS}, and filter_height from 0 to 32")
    if not 0 < len(name.encode()) <= (longest := MAX_NAME_BYTES - len("_latest")):
        raise ProgrammingError(f"a table's name has from 1 to {longest} bytes")
    check_names(column.name for column in schema.columns)
    with amending(session) as amendment:
        if name in amendment.manifest.tables:
            if if_not_exists:
                return amendment.manifest.tables[name]
            raise psycopg.errors.DuplicateTable(f'table "{name}" already exists')
        objects.refuse_taken(amendment, name)
        columns = [
            {"id": c.id, "name": c.name, "type": str(c.type), "not_null": c.not_null}
            for c in schema.columns
        ]
        manifest = amendment.declare(
            {
                "change": "create_table",
                "table": name,
                "uuid": str(uuid4()),
                "columns": columns,
                "device": schema.device.id,
                "time": schema.time.id,
                "key": key.id,
                "epoch": schema.epoch,
                "filter_size": filter_size(keys),
                "filter_height": filter_height,
            }
        )
        changes.create_table(session.server, manifest.owner, manifest.tables[name])
        for default in (defaults or {}).items():
            amendment.declare(default_change(session.keyring, manifest.tables[name], *default))
        if device_budget:
            amendment.declare(
                {"change": "set_device_budget", "table": name, "device_budget": device_budget}
            )
        if signing != "dtc" or budget:
            change = {"change": "set_signing", "table": name, "signing": signing, "budget": budget}
            changes.set_signing(session.server, amendment.declare(change).tables[name])
        if choose_storage(session.server, storage, manifest.default_storage) == "packed":
            check_packable(amendment.manifest.tables[name], way_to_rows(session.server))
            amendment.declare({"change": "set_storage", "table": name, "storage": "packed"})
            changes.set_packed(session.server, name)
        if terms:
            amend_terms(amendment, name, terms)
        amend_skipping(amendment, name, skipping)
        amend_corrections(amendment, name, correctable)
    return amendment.manifest.tables[name]


def check_names(columns: Iterable[str]) -> None:
    if taken := [name for name in columns if name in _RESERVED]:
        raise ProgrammingError(f'a column cannot be named "{taken[0]}"')


def add_columns(
    session: Session, table_name: str, types: Mapping[str, Type], optional: Collection[str] = ()
) -> list[str]:
    """Returns those added; the `optional` ones may exist already. No record changes.

    Each seal says how many columns its records have, and the rest read as NULL.
    """
    check_names(types)
    with amending(session) as amendment:
        schema = amendment.snapshot.table(table_name).schema
        if taken := [name for name in types if schema.column(name) and name not in optional]:
            problem = f'column "{taken[0]}" of table "{table_name}" already exists'
            raise psycopg.errors.DuplicateColumn(problem)
        new = schema.with_columns({n: t for n, t in types.items() if not schema.column(n)})
        if added := new.columns[len(schema.columns) :]:
            columns = [{"id": c.id, "name": c.name, "type": str(c.type)} for c in added]
            amendment.declare({"change": "add_columns", "table": table_name, "columns": columns})
    return [column.name for column in added]


def amend_terms(amendment: Amendment, name: str, options: Mapping[str, str]) -> Table:
    """Leaves a table with the terms that the options ask for, under its current keys.

    New ones are absent from every record until maintain() has run.
    """
    tables = amendment.manifest.tables
    table, others = tables[name], [t for n in tables.keys() - {name} for t in tables[n].terms]
    terms = declare(table.schema, options, table.terms, table.next_term, table.generation, others)
    if table.packed:
        check_packable(replace(table, terms=terms), way_to_rows(amendment.server))
    if terms and table.signing:
        raise NotSupportedError(
            "terms need a proof of each single record: use signing = 'dtc' and no budget"
        )
    listed = [vars(term) | {"columns": [column.id for column in term.columns]} for term in terms]
    change = {"change": "set_terms", "table": name, "options": dict(options), "terms": listed}
    TermStore(amendment.server, table).change(terms)
    return amendment.declare(change).tables[name]


def amend_corrections(amendment: Amendment, name: str, allowed: bool) -> None:
    table = amendment.manifest.tables[name]
    if allowed and table.budget:
        raise NotSupportedError(
            "a table with a budget cannot have corrections: it holds only a sample of its records,"
            " which a correction could not keep fair"
        )
    if allowed != table.correctable:
        amendment.declare({"change": "set_corrections", "table": name, "allowed": allowed})


def amend_skipping(amendment: Amendment, name: str, listed: str) -> Table:
    """No record or summary changes: the manifest only allows readers to use them."""
    table = amendment.manifest.tables[name]
    if (columns := skipping_columns(table.schema, listed, table.packed)) and table.budget:
        raise NotSupportedError(
            "a table with a budget cannot have skipping: its summaries cover records that were"
            " dropped, so the epochs that they pick would not be a fair sample"
        )
    if columns != table.skipping:
        ids = [column.id for column in columns]
        amendment.declare({"change": "set_skipping", "table": name, "columns": ids})
    return amendment.manifest.tables[name]


def drop_tables(
    session: Session,
    names: Iterable[str],
    if_exists: bool = False,
    cascade: bool = False,
    dropped_views: Collection[str] = (),
) -> None:
    """Views of them are dropped too if they are among `dropped_views`, or with `cascade`."""
    with amending(session, "ACCESS EXCLUSIVE") as amendment:
        objects.drop_dependents(amendment, names := dict.fromkeys(names), cascade, dropped_views)
        for name in names:
            if name in amendment.manifest.tables or not if_exists:
                TermStore(session.server, table := amendment.snapshot.table(name)).change([])
                changes.drop_table(session.server, table)
                # A table whose corrections the server has damaged can be dropped all the same.
                with suppress(VerificationError):
                    if ledger := session.ledgers.of(table):
                        delete_objects(session.server, ledger.stored)
                amendment.declare({"change": "drop_table", "table": name})


def enrol(
    session: Session, table_name: str, devices: Mapping[str, bytes | None], only_new: bool = False
) -> list[str]:
    """Adds those not yet in the roster, and returns them. None stands for this host's key."""
    for name in devices:
        if not 0 < len(name.encode()) <= MAX_DEVICE_BYTES:
            raise DataError(
                f"a device's name has from 1 to {MAX_DEVICE_BYTES} bytes: {name[:40]!r}"
            )
    with amending(session) as amendment:
        table = amendment.snapshot.table(table_name)
        longest = table.schema.device.type.longest or MAX_DEVICE_BYTES
        if long := [name for name in devices if len(name) > longest]:
            raise DataError(f"the device {long[0]!r} is too long for {table.schema.device.type}")
        new, first = [name for name in devices if name not in table.devices], len(table.roster)
        if only_new and (taken := devices.keys() - new):
            raise ProgrammingError(
                f'table "{table.name}" already has a device "{min(taken)}":'
                " bulla device replace gives its name and history to a new board"
            )
        keys = {name: devices[name] for name in new}
        keys = with_lost(session.keyring, amendment.manifest, table, keys) if new else keys
        if first + len(keys) > MAX_DEVICES:
            raise NotSupportedError(f"a table has at most {MAX_DEVICES:,} devices")
        if new:
            added = [
                [name, (key or session.keyring.signing_key(table, number).public).hex()]
                for number, (name, key) in enumerate(keys.items(), first)
            ]
            change = {"change": "enrol", "table": table.name, "devices": added}
            table = amendment.declare(change).tables[table.name]
            changes.enrol(session.server, table, table.roster[first:])
    return new


def set_signer(session: Session, table_name: str, name: str, public_key: bytes | None) -> Device:
    """Pins a device's history, and lets only this key continue it. None retires the device."""
    # A gateway that writes straight to a shard is not held up by the coordinator's lock.
    for _ in range(_TRIES):
        with suppress(psycopg.errors.SerializationFailure):
            return _set_signer(session, table_name, name, public_key)
    raise OperationalError(
        f'device "{name}" keeps sealing on its shard: stop that gateway, and run this again'
    )


def _set_signer(session: Session, table_name: str, name: str, public_key: bytes | None) -> Device:
    with amending(session) as amendment:
        table = amendment.snapshot.table(table_name)
        if name not in table.devices:
            raise ProgrammingError(f'table "{table.name}" has no device "{name}"')
        if public_key and any(key == public_key for _, key in table.devices[name].signers):
            raise ProgrammingError(
                f'device "{name}" has had that key, so its old blob could go on signing: make a'
                " key from a new seed"
            )
        changes.lock_devices(session.server, table.name, [name])
        [head] = amendment.snapshot.history(table, [table.devices[name]]).heads
        change = {
            "change": "set_signer",
            "table": table.name,
            "device": head.device.number,
            "key": public_key and public_key.hex(),
            "epochs": head.pin.epochs,
            "root": head.pin.root.hex(),
        }
        table = amendment.declare(change).tables[table.name]
        changes.enrol(session.server, table, [table.devices[name]])
    return table.devices[name]
