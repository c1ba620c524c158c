"""PostgreSQL's tokens, with psycopg's placeholders."""

import re
import string
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

_TOKEN = re.compile(
    r"""
      (?P<space>    \s+ | --[^\n\r]* )
    | (?P<comment>  /\* )
    | (?P<string>   [eE]'(?:[^'\\]|\\.|'')*+'? | '(?:[^']|'')*+'?
                  | (?P<tag>\$(?:[^\W\d]\w*)?\$) .*? (?:(?P=tag)|\Z) )
    | (?P<quoted>   "(?:[^"]|"")*+"? )
    | (?P<param>    \$\d+ | %(?:\([^)]*\))?[sbt]\b )
    | (?P<word>     (?:[A-Za-z_]|[^\x00-\x7f]) (?:[\w$]+|[^\x00-\x7f])*+ )
    | (?P<number>   (?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)? )
    | (?P<symbol>   :: | [<>=!~@&|^#]+ | . )
    """,
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_COMMENT_MARK = re.compile(r"/\*|\*/")
# What client libraries make of a string with a backslash in it.
_ONLY_QUOTING = re.compile(r"[eE]'((?:[^'\\]|\\[\\']|'')*+)'")
_FOLD = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


class Token(NamedTuple):
    """`value` is a name as PostgreSQL folds it, a plain string's content, or else the text."""

    kind: str
    value: str
    start: int
    end: int

    @property
    def is_name(self) -> bool:
        return self.kind in ("word", "quoted")

    def means(self, *values: str) -> bool:
        """Whether this is one of these keywords or symbols."""
        return self.kind in ("word", "symbol") and self.value in values


def tokenize(text: str) -> list[Token]:
    tokens, at = [], 0
    while match := _TOKEN.match(text, at):
        kind, value, at = str(match.lastgroup), match[0], match.end()
        if kind == "comment":
            at = _end_of_comment(text, at)
        elif kind != "space":
            if kind == "word":
                value = value.translate(_FOLD)
            elif value[0] in "'\"":
                value = value[1:-1].replace(value[0] * 2, value[0])
            elif escaped := _ONLY_QUOTING.fullmatch(value):
                value = re.sub(r"[\\'](.)", r"\1", escaped[1])
            tokens.append(Token(kind, value, match.start(), at))
    return tokens


def _end_of_comment(text: str, start: int) -> int:
    depth = 1
    for mark in _COMMENT_MARK.finditer(text, start):
        if not (depth := depth + (1 if mark[0] == "/*" else -1)):
            return mark.end()
    return len(text)


def outermost(tokens: Sequence[Token]) -> Iterator[tuple[int, Token]]:
    """The tokens outside all parentheses, with their positions."""
    depth = 0
    for at, token in enumerate(tokens):
        depth -= token.means(")")
        if depth <= 0:
            yield at, token
        depth += token.means("(")


def starts(tokens: Sequence[Token], *words: str) -> bool:
    return len(tokens) >= len(words) and all(map(Token.means, tokens, words))


def splice(text: str, edits: Iterable[tuple[int, int, str]]) -> str:
    """Replaces spans (start, end), given in order."""
    parts: list[str] = []
    at = 0
    for start, end, new in edits:
        parts += text[at:start], new
        at = end
    return "".join([*parts, text[at:]])


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
