"""What a load tells of the values it read: those it changed or doubts, and a few as examples."""

from collections import Counter
from dataclasses import dataclass, field
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc

from pgbulla.files.chunk import quoted

_SHOWN_ROWS = 3


@dataclass
class Counts:
    """By column: values that are NaN, and words that became NULL in text and in other types."""

    nan: Counter[str] = field(default_factory=Counter)
    text: Counter[str] = field(default_factory=Counter)
    other: Counter[str] = field(default_factory=Counter)

    def add(self, more: "Counts") -> None:
        for name, counts in vars(self).items():
            counts += getattr(more, name)

    def notes(self) -> list[str]:
        wording = (
            (
                self.nan,
                "stored as NaN, which makes a sum or average NaN",
                "--null NAN makes it NULL",
            ),
            (self.text, "text such as NA was read as NULL", "--null '' keeps it as text"),
            (self.other, "markers such as NA and - were read as NULL", ""),
        )
        return [
            f"{what}: {_by_column(counts)}" + f"; {remedy}" * bool(remedy)
            for counts, what, remedy in wording
            if counts
        ]


def _by_column(counts: Counter[str]) -> str:
    shown = [f"{n:,} value{'s' * (n != 1)} of {quoted(name)}" for name, n in counts.items()]
    return ", ".join(shown[:30]) + ", ..." * (len(shown) > 30)


@dataclass
class Preview:
    """How the files were understood. Times and rows are text, as they will be stored."""

    # Where the device and the time came from, each way once.
    devices: dict[str, None] = field(default_factory=dict)
    times: dict[str, None] = field(default_factory=dict)
    _span: pa.Array | None = None
    _first: list[list[str | None]] = field(default_factory=list)
    _last: list[list[str | None]] = field(default_factory=list)

    def add(self, batch: pa.RecordBatch, time: str) -> None:
        times = pa.chunked_array([batch[time], *([] if self._span is None else [self._span])])
        self._span = pa.array(list(pc.min_max(times).values()), times.type)
        wanted = _SHOWN_ROWS - len(self._first)
        self._first += _as_text(batch[:wanted])
        self._last = _as_text(batch[wanted:][-1:]) or self._last

    @property
    def span(self) -> list[str | None]:
        """The earliest time and the latest, if there are rows."""
        return [] if self._span is None else _spelled(self._span)

    @property
    def rows(self) -> list[list[str | None]]:
        """The first few that were read, and the last."""
        return self._first + self._last


def _as_text(batch: pa.RecordBatch) -> list[list[str | None]]:
    return [list(row) for row in zip(*map(_spelled, batch.columns), strict=True)] if batch else []


def _spelled(values: pa.Array) -> list[str | None]:
    if pa.types.is_timestamp(values.type):
        plain = values.view(pa.timestamp("us")).to_pylist()
        return [time and f"{time}{'+00' * bool(values.type.tz)}" for time in plain]
    if values.type == pa.binary(16):
        return [value and str(UUID(bytes=value)) for value in values.to_pylist()]
    if values.type == pa.binary():
        return [None if v is None else rf"\x{v[:100].hex()}" for v in values.to_pylist()]
    if pa.types.is_floating(values.type):
        spelled = values.cast(pa.string()).to_pylist()
        return [text and text.replace("nan", "NaN").replace("inf", "Infinity") for text in spelled]
    if pa.types.is_decimal(values.type):
        return [None if value is None else f"{value:f}" for value in values.to_pylist()]
    return [text and text[:200] for text in values.cast(pa.string()).to_pylist()]
