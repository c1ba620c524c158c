"""Comparing the terms that the server stores with those made again from checked records."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgbulla.core.history import Mask, Nodes
from pgbulla.core.terms import Tokens
from pgbulla.errors import AlteredError, MissingError, VerificationError
from pgbulla.manifest.state import Device, Table
from pgbulla.model.terms.declare import Term
from pgbulla.model.terms.ranges import key_of


@dataclass(frozen=True)
class Step:
    """Consecutive records: for each term, what the server has and what it should have."""

    leaves: Nodes
    stored: list[pa.Array]
    expected: list[pa.Array]

    @property
    def first_seq(self) -> int:
        return int(self.leaves["first_seq"][0])

    def absent(self) -> Mask:
        pairs = zip(self.stored, self.expected, strict=True)
        return np.asarray(np.any([pc.and_(a.is_null(), b.is_valid()) for a, b in pairs], axis=0))

    def wrong(self, term: int) -> Mask:
        stored = self.stored[term]
        return np.asarray(pc.coalesce(pc.not_equal(stored, self.expected[term]), stored.is_valid()))


def term_problems(
    table: Table, device: Device, step: Step, listed: dict[Term, set[bytes]]
) -> Iterator[VerificationError]:
    """`listed` has the tokens of each dictionary."""
    for index, term in enumerate(table.terms):
        wrong = step.first_seq + np.flatnonzero(step.wrong(index))
        at = np.searchsorted(step.leaves["first_seq"], wrong, "right") - 1
        for leaf, first in zip(*np.unique(at, return_index=True), strict=True):
            problem = f"the {term} in record {wrong[first]} is not that of its payload"
            yield AlteredError(problem, table.name, device.name, int(step.leaves["epoch"][leaf]))
        if term in listed and not len(wrong):
            used = set(step.stored[index].drop_null().unique().to_pylist())
            if lost := used - listed[term]:
                listed[term] |= lost
                yield MissingError(f"the dictionary of the {term} lacks values", table.name)


def dictionary_problems(
    table: Table, term: Term, tokens: Tokens, placed: list[bytes], pending: list[bytes]
) -> Iterator[VerificationError]:
    try:
        order = tokens.open_sortable([*placed, *pending])[: len(placed)].to_pylist()
        if any(a >= b for a, b in pairwise(map(key_of, order))):
            raise AlteredError("its codes are not in the order of their values")
    except AlteredError as error:
        yield AlteredError(f"the dictionary of the {term}: {error.problem}", table.name)
