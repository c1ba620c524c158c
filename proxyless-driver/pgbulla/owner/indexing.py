"""Making the terms of records, and placing order terms."""

import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from pgbulla.core import terms as core
from pgbulla.errors import Error
from pgbulla.keyring.keyring import Keyring
from pgbulla.keyring.term_keys import TermKeys
from pgbulla.manifest.state import Table
from pgbulla.model.schema import Column
from pgbulla.model.terms.declare import TOKENS, Term
from pgbulla.model.terms.ranges import key_of
from pgbulla.read.order import FAN_OUT, search
from pgbulla.read.session import Session
from pgbulla.server.connection import WRITING
from pgbulla.server.upkeep import Dictionary, TermStore

# Placing one token takes about as long as rebuilding this many entries.
_ENTRIES_PER_PLACEMENT = 300


class DeviceTerm(NamedTuple):
    """`key` is a token's column key, ElGamal's public key, or empty for a padded term."""

    term: Term
    key: bytes
    width: int
    nullable: bool


def device_terms(keyring: Keyring, table: Table) -> list[DeviceTerm]:
    """The terms that a device could send. Whoever holds a token's key can read its whole column."""
    keys, found = TermKeys(keyring, table), []
    for term in table.terms:
        key, column = b"", term.column
        if term.scheme in TOKENS:
            key = keys.column_key(term)
        elif term.scheme == "elgamal":
            key = keys.elgamal(term).public_key
        if term.scheme != "paillier":
            found.append(DeviceTerm(term, key, column.type.sortable_width, not column.not_null))
    return found


def make_terms(
    keys: TermKeys,
    terms: Sequence[Term],
    device: int,
    incarnation: bytes,
    first_seq: int,
    values: Mapping[Column, pa.Array],
) -> list[pa.Array]:
    """The terms of consecutive records. They depend on nothing else, whoever makes them."""

    def make(term: Term) -> pa.Array:
        if term.scheme in TOKENS:
            return keys.tokens(term).make(values[term.column])
        place = keys.sum_key(term, device), incarnation, first_seq
        if term.scheme == "padded":
            return core.pad(*place, values[term.column])
        if term.scheme == "elgamal":
            return keys.elgamal(term).encrypt(*place, values[term.column])
        return keys.paillier(term).encrypt(*place, [values[column] for column in term.columns])

    return [make(term) for term in terms]


def place_pending(session: Session, table_name: str) -> int:
    """Gives a code to each pending token of a table, and returns how many there were."""
    with session.snapshot(WRITING) as snapshot:
        table = snapshot.table(table_name)
        store, keys = TermStore(session.server, table), TermKeys(session.keyring, table)
        ordered = [term for term in table.terms if term.scheme == "ordered"]
        return sum(_place(Dictionary(store, term), keys.tokens(term)) for term in ordered)


def place_written(session: Session, table: Table) -> None:
    """After a commit, which must not look failed: answers are right with tokens unplaced."""
    if any(term.scheme == "ordered" for term in table.terms):
        try:
            place_pending(session, table.name)
        except Error as error:
            message = f"the rows are stored, but bulla maintain must place their terms: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)


def _place(dictionary: Dictionary, tokens: core.Tokens) -> int:
    if not dictionary.pending():
        return 0
    dictionary.lock()
    pending = dictionary.pending()
    if dictionary.has_more_than(len(pending) * _ENTRIES_PER_PLACEMENT):
        for key, token in sorted((key_of(tokens.value(token)), token) for token in pending):
            search(tokens, key, partial(dictionary.place, token, k=FAN_OUT))
    elif pending:
        every = list({*dictionary.placed(), *pending})
        order = pc.sort_indices(tokens.open_sortable(every))
        dictionary.rebuild([every[at] for at in order.to_pylist()])
    return len(pending)
