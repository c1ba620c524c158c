"""Python's values as text that PostgreSQL reads. Only PostgreSQL can say whether it fits a type."""

import json
from datetime import timedelta
from typing import Self


class Digits(bytes):
    """A number of JSON, as it was written."""

    @classmethod
    def of(cls, text: str) -> Self:
        return cls(text.encode())


def as_literal(value: object) -> str:
    if isinstance(value, list):
        return "{" + ",".join(map(_element, value)) + "}"
    if isinstance(value, dict):
        return as_json(value)
    if isinstance(value, timedelta):
        sign, span = "-" * (value.days < 0), abs(value)
        return f"{sign}{span.days} days {sign}{span.seconds}.{span.microseconds:06} seconds"
    if isinstance(value, Digits):
        return value.decode()
    if isinstance(value, bytes):
        return rf"\x{value.hex()}"
    return str(value)


def _element(value: object) -> str:
    if value is None or isinstance(value, list):
        return "NULL" if value is None else as_literal(value)
    return '"' + as_literal(value).replace("\\", "\\\\").replace('"', '\\"') + '"'


def as_json(value: object) -> str:
    if isinstance(value, dict):
        pairs = (f"{as_json(str(key))}: {as_json(member)}" for key, member in value.items())
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(as_json, value)) + "]"
    if isinstance(value, Digits):
        return value.decode()
    return json.dumps(value, ensure_ascii=False, allow_nan=False, default=as_literal)
