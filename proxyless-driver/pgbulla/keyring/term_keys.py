"""The keys of a table's terms."""

import struct
from functools import lru_cache
from uuid import UUID

from pgbulla.core import terms as core
from pgbulla.core.crypto import derive
from pgbulla.keyring.keyring import Keyring
from pgbulla.manifest.state import Table
from pgbulla.model.terms.declare import Term

# Finding a Paillier key's primes takes up to a few seconds.
_paillier = lru_cache(64)(core.Paillier)


class TermKeys:
    def __init__(self, keyring: Keyring, table: Table) -> None:
        self._keyring, self._table = keyring, table

    def column_key(self, term: Term) -> bytes:
        if term.group:
            context = struct.pack("<I", term.generation) + term.group.encode()
            return self._keyring.secret("join", UUID(self._table.database).bytes + context)
        table_key = self._keyring.table_key(self._table, term.generation)
        return derive(table_key, "term", term.identity)

    def sum_key(self, term: Term, device: int) -> bytes:
        device_key = self._keyring.device_key(self._table, device, term.generation)
        return derive(device_key, "sum", term.identity)

    def tokens(self, term: Term) -> core.Tokens:
        return core.Tokens(self.column_key(term), term.column.type)

    def elgamal(self, term: Term) -> core.ElGamal:
        return core.ElGamal(self.column_key(term), not term.column.not_null)

    def paillier(self, term: Term) -> core.Paillier:
        return _paillier(self.column_key(term), term.bits)
