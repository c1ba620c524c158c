"""The keys of a table's terms."""

import struct
from functools import lru_cache

from pgbulla.core import terms as core
from pgbulla.core.crypto import derive
from pgbulla.keyring import Keyring
from pgbulla.manifest import Table
from pgbulla.terms import Term

# Finding a Paillier key's primes takes up to a few seconds.
_paillier = lru_cache(64)(core.Paillier)


class TermKeys:
    def __init__(self, keyring: Keyring, table: Table) -> None:
        self._keyring, self._table = keyring, table

    def column_key(self, term: Term) -> bytes:
        if term.group:
            return self._keyring.join_key(term.group, term.generation)
        table_key = self._keyring.table_key(self._table, term.generation)
        return derive(table_key, "term", struct.pack("<I", term.number))

    def sum_key(self, term: Term, device: int) -> bytes:
        device_key = self._keyring.device_key(self._table, device, term.generation)
        return core.sum_key(device_key, term.number)

    def tokens(self, term: Term) -> core.Tokens:
        return core.Tokens(self.column_key(term), term.column.type)

    def elgamal(self, term: Term) -> core.ElGamal:
        return core.ElGamal(self.column_key(term), not term.column.not_null)

    def paillier(self, term: Term) -> core.Paillier:
        return _paillier(self.column_key(term), term.bits)
