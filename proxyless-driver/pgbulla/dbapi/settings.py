"""SET of bulla.reason, as_sealed and own_part, whose values the private PostgreSQL reads."""

from collections.abc import Sequence
from dataclasses import replace

from pgbulla.errors import ProgrammingError
from pgbulla.query.evaluator import Evaluator
from pgbulla.query.executor import Demands
from pgbulla.query.plan.lexer import Token
from pgbulla.query.plan.statement import Statement

_DEFAULTS = {"bulla.reason": "", "bulla.as_sealed": "off", "bulla.own_part": "off"}
_SWITCH = {"on": True, "true": True, "yes": True, "1": True}
_SWITCH |= {"off": False, "false": False, "no": False, "0": False}


def setting_of(tokens: Sequence[Token]) -> str | None:
    """Which of them a SET, RESET or SHOW is about."""
    named = tokens[2:5] if tokens[1:] and tokens[1].means("local", "session") else tokens[1:4]
    name = "".join(token.value for token in named)
    return name if tokens[0].means("set", "reset", "show") and name in _DEFAULTS else None


class Settings:
    def __init__(self, demands: Demands) -> None:
        given = {"bulla.as_sealed": demands.as_sealed, "bulla.own_part": demands.own_part}
        self._defaults = _DEFAULTS | {name: "on" for name, on in given.items() if on}
        self._session: dict[str, str] = {}
        self._local: dict[str, str] = {}

    def __getitem__(self, name: str) -> str:
        return {**self._defaults, **self._session, **self._local}[name]

    def applied(self, demands: Demands) -> Demands:
        as_sealed, own_part = (
            _SWITCH[self[f"bulla.{n}"].lower()] for n in ("as_sealed", "own_part")
        )
        return replace(demands, as_sealed=as_sealed, own_part=own_part)

    def set(self, name: str, statement: Statement, evaluator: Evaluator, lasts: bool) -> None:
        """Unless the transaction `lasts` past this statement, SET LOCAL has no effect."""
        with evaluator.transaction():
            evaluator.run(statement.text)
            [(value,)] = evaluator.rows("SELECT current_setting($1, true)", name)
        value = value or self._defaults[name]
        if _DEFAULTS[name] in _SWITCH and value.lower() not in _SWITCH:
            raise ProgrammingError(f"{name} must be on or off")
        if not statement.tokens[1].means("local"):
            self._session[name] = value
            self._local.pop(name, None)
        elif lasts:
            self._local[name] = value

    def end_transaction(self) -> None:
        self._local.clear()
