"""Expressions as EXPLAIN prints them. It parenthesises every operator, so no grammar is needed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from pgbulla.query.plan.lexer import Token, tokenize


class Catalog(NamedTuple):
    """Names of built-in functions. `volatile` ones may differ within one transaction."""

    volatile: frozenset[str]
    aggregates: frozenset[str]


@dataclass(frozen=True)
class Expression:
    """A run of tokens and parenthesised groups of `source`."""

    source: str
    items: Sequence["Token | Expression"]
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.source[self.start : self.end]

    def part(self, first: int, end: int | None = None) -> "Expression":
        """Some of the items, without any parentheses that enclose them all."""
        items = self.items[first:end]
        if len(items) == 1 and isinstance(items[0], Expression):
            return items[0].part(0)
        start, stop = (items[0].start, items[-1].end) if items else (0, 0)
        return Expression(self.source, items, start, stop)

    def token(self, at: int) -> Token:
        """The item at this position, or a token that is nothing if no token is there."""
        item = self.items[at] if 0 <= at < len(self.items) else None
        return item if isinstance(item, Token) else Token("", "", 0, 0)

    def find(self, *values: str) -> list[int]:
        return [at for at in range(len(self.items)) if self.token(at).means(*values)]

    def split(self, separator: str) -> list["Expression"]:
        cuts = self.find(separator)
        return [self.part(a + 1, b) for a, b in zip([-1, *cuts], [*cuts, None], strict=True)]

    def call_at(self, at: int) -> tuple[str, "Expression"] | None:
        """The name and the arguments, if a call starts at this item."""
        name, group = self.token(at), self.items[at + 1] if at + 1 < len(self.items) else None
        if name.is_name and isinstance(group, Expression) and group.start == name.end:
            return name.value, group
        return None

    def levels(self) -> Iterator["Expression"]:
        yield self
        for item in self.items:
            if isinstance(item, Expression):
                yield from item.levels()

    def references(self) -> set[tuple[str, str]]:
        """Each alias.column. In a scan's filter, all columns are written so."""
        return {
            (level.token(at - 1).value, level.token(at + 1).value)
            for level in self.levels()
            for at in level.find(".")
        }

    def is_repeatable(self, catalog: Catalog) -> bool:
        """Whether it gives the same value, for the same columns, outside its query."""
        for level in self.levels():
            for at in range(len(level.items)):
                token, call = level.token(at), level.call_at(at)
                if token.kind == "param" or token.means("subplan", "initplan"):
                    return False
                if call and call[0] in catalog.volatile:
                    return False
        return True

    def is_constant(self, catalog: Catalog) -> bool:
        return bool(self.items) and not self.references() and self.is_repeatable(catalog)


@lru_cache(256)
def parse_expression(source: str) -> Expression:
    stack: list[tuple[int, list[Token | Expression]]] = [(0, [])]
    for token in tokenize(source):
        if token.means("("):
            stack.append((token.start, []))
        elif token.means(")"):
            start, items = stack.pop()
            stack[-1][1].append(Expression(source, items, start, token.end))
        else:
            stack[-1][1].append(token)
    return Expression(source, stack[0][1], 0, len(source)).part(0)
