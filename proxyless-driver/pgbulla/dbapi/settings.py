"""SET bulla.reason and SET bulla.as_sealed, whose values the private PostgreSQL reads."""

from collections.abc import Sequence

from pgbulla.errors import ProgrammingError
from pgbulla.query.evaluator import Evaluator
from pgbulla.query.plan.lexer import Token
from pgbulla.query.plan.statement import Statement

_DEFAULTS = {"bulla.reason": "", "bulla.as_sealed": "off"}
_SWITCH = {"on": True, "true": True, "yes": True, "1": True}
_SWITCH |= {"off": False, "false": False, "no": False, "0": False}


def setting_of(tokens: Sequence[Token]) -> str | None:
    """Which of them a SET, RESET or SHOW is about."""
    named = tokens[2:5] if tokens[1:] and tokens[1].means("local", "session") else tokens[1:4]
    name = "".join(token.value for token in named)
    return name if tokens[0].means("set", "reset", "show") and name in _DEFAULTS else None


class Settings:
    def __init__(self, as_sealed: bool) -> None:
        self._defaults = _DEFAULTS | {"bulla.as_sealed": "on" if as_sealed else "off"}
        self._session: dict[str, str] = {}
        self._local: dict[str, str] = {}

    def __getitem__(self, name: str) -> str:
        return {**self._defaults, **self._session, **self._local}[name]

    @property
    def as_sealed(self) -> bool:
        return _SWITCH[self["bulla.as_sealed"].lower()]

    def set(self, name: str, statement: Statement, evaluator: Evaluator, lasts: bool) -> None:
        """Unless the transaction `lasts` past this statement, SET LOCAL has no effect."""
        with evaluator.transaction():
            evaluator.run(statement.text)
            [(value,)] = evaluator.rows("SELECT current_setting($1, true)", name)
        value = value or self._defaults[name]
        if name == "bulla.as_sealed" and value.lower() not in _SWITCH:
            raise ProgrammingError(f"{name} must be on or off")
        if not statement.tokens[1].means("local"):
            self._session[name] = value
            self._local.pop(name, None)
        elif lasts:
            self._local[name] = value

    def end_transaction(self) -> None:
        self._local.clear()
