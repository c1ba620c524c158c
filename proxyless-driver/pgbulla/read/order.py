"""mOPE's k-ary search, from the side that holds the key.

The server keeps a column's tokens in the order of their values. The reader asks for some tokens
between two others, decrypts a few, and narrows the pair until the constant lies between them. A
server that lies here only changes which records it sends, and each is checked against the filter.
"""

from bisect import bisect_left
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

from pgbulla.core.terms import Tokens
from pgbulla.errors import AlteredError
from pgbulla.model.terms.ranges import END, LEAST, Key, Ranges, key_of, sortable_of
from pgbulla.server.search import TokenSet
from pgbulla.server.upkeep import Dictionary

# Each round at least halves what is left, in a dictionary that is not being attacked.
_MOST_ROUNDS = 200
_MOST_LISTED = 2000
# A host decrypts only the logarithm of this, so it takes two or three levels a round.
FAN_OUT = 200


class Gap(NamedTuple):
    """The placed tokens next below and from a key on, and the nodes that it took to find them."""

    below: bytes | None
    above: bytes | None
    rounds: int


def search(
    tokens: Tokens, key: Key, ask: Callable[[bytes | None, bytes | None], list[bytes]]
) -> Gap:
    """`ask` gives tokens between two others, and none once there are none."""
    low = high = None
    for rounds in range(_MOST_ROUNDS):
        if not (node := ask(low, high)):
            return Gap(low, high, rounds)
        at = bisect_left(node, key, key=lambda token: key_of(tokens.value(token)))
        low, high = node[at - 1] if at else low, node[at] if at < len(node) else high
    raise AlteredError("the search of a dictionary does not end")


def tokens_within(tokens: Tokens, dictionary: Dictionary, values: Ranges) -> TokenSet:
    """Needs the dictionary only for a true range. Its bounds are searched for, and never sent."""
    for negated, points in ((False, values.points), (True, (~values).points)):
        if points is not None:
            made = [tokens.of(sortable_of(key)) for key in points]
            return TokenSet([token for token in made if token], negated)
    unplaced = dictionary.unplaced()
    keys = tokens.open_sortable(unplaced).to_pylist()
    listed = [token for token, key in zip(unplaced, keys, strict=True) if key_of(key) in values]
    ask, bounds = cache(partial(dictionary.node, k=FAN_OUT)), []
    for first, end in values.pairs:
        low = None if first == LEAST else search(tokens, first, ask).below
        high = None if end == END else search(tokens, end, ask).above
        if len(placed := dictionary.placed(low, high, _MOST_LISTED)) < _MOST_LISTED:
            listed += placed
        else:
            bounds.append((low, high))
    return TokenSet(listed, bounds=bounds)
