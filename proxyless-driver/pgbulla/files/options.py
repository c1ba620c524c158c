"""What a user can say about their files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pgbulla.errors import ProgrammingError


@dataclass(frozen=True)
class Options:
    """The options of `bulla load` that concern reading, under the same names."""

    null: Sequence[str] = ()
    time: Sequence[str] = ()
    time_format: str | None = None
    timezone: str | None = None
    device: str | None = None
    device_column: str | None = None
    device_from_filename: bool = False
    rename: Mapping[str, str] = field(default_factory=dict)
    drop: Sequence[str] = ()
    skip: int | None = None
    delimiter: str | None = None
    decimal: str | None = None
    columns: Sequence[str] = ()
    encoding: str | None = None
    sheet: str | None = None
    repeated_hour: str | None = None
    type: Mapping[str, str] = field(default_factory=dict)
    rejects: Path | None = None
    add_columns: bool = False
    # For advice on changing it. None while there is none.
    table: str | None = None

    def __post_init__(self) -> None:
        if self.names_device + (self.device_column is not None) > 1:
            raise ProgrammingError("give one of --device, --device-column, --device-from-filename")
        if self.decimal not in (None, ".", ","):
            raise ProgrammingError("--decimal is '.' or ','")
        if self.delimiter is not None and (
            len(self.delimiter.encode()) != 1 or self.delimiter in '"\r\n\0'
        ):
            raise ProgrammingError("--delimiter is one ASCII character, such as ';', or 'tab'")
        if self.skip is not None and self.skip < 0:
            raise ProgrammingError("--skip is a number of lines, 0 or more")
        if self.repeated_hour not in (None, "first", "second"):
            raise ProgrammingError("--repeated-hour is 'first' or 'second'")
        try:
            "a".encode(self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise ProgrammingError("--encoding is a name such as cp1252 or utf-16") from None

    @property
    def names_device(self) -> int:
        """How many options give a file's device, in place of a column."""
        return (self.device is not None) + self.device_from_filename
