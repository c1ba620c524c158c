"""Lines below a CSV file's header that are not data: a footer, and the header of a further table.

They are blanked before the rows are split, so line numbers stay right and no type is inferred from
them. Only lines at the end of the file, or straight above a repeated header, are considered. One
that could be a damaged row is left, to be reported as such.
"""

import re
from collections.abc import Iterable, Iterator

import numpy as np

from pgbulla.files.chunk import quoted
from pgbulla.files.inputs import BOM
from pgbulla.files.layout import Layout, is_date, is_value, split

# The most that a footer, or the titles of a further table, can take.
_REACH = 16 << 10
_SUMMARY = re.compile(
    r"#.*|.*:|(grand |sub)?(totals?|sum|summe|gesamt|avg|average|mean|median|min|minimum|max"
    r"|maximum|count|std|stdev|end|eof|mittel(wert)?|durchschnitt|moyenne|somme|totale|totaal"
    r"|summa|suma|promedio|gemiddelde)(\s.*)?",
    re.I,
).fullmatch
# Words before a date, as in "Printed on 2024-03-14 10:00:00".
_LABELLED = re.compile(r"[^\W\d]{4,}\D* \d+[-/.]\d+[-/.]\d+.*").fullmatch


def _shape(cell: str) -> str:
    return re.sub(r"\d+", "9", re.sub(r"[^\W\d]+", "a", cell))


class Asides:
    def __init__(self, layout: Layout, notes: dict[str, None]) -> None:
        self._layout, self._notes = layout, notes
        self._titled = False
        self._heading = [text for line in layout.heading if (text := line.strip("\r\n").encode())]
        first = next((row.cells for row in layout.body if not row.wordy), [""])
        # Data is known by its time, or failing that by its first number.
        places = [at for test in (is_date, is_value) for at, c in enumerate(first) if test(c)]
        self._key = places[0] if places else 0
        self._shape = _shape(first[self._key])
        self._starts = {row.cells[0] for row in layout.body if self._is_row(row.cells)} - {""}

    def blanked(
        self, blocks: Iterable[tuple[bytes, int]], size: int
    ) -> Iterator[tuple[bytes, int]]:
        """The end of each block waits for the next, which shows whether it is an aside."""
        held, position, quotes = b"", 0, 0
        for block, reached in blocks:
            end = len(held) - min(_REACH, size // 4)
            if len(block) >= size // 2 and (cut := _line_start(held, end)):
                quotes += int(np.count_nonzero(np.frombuffer(held, np.uint8, cut) == ord('"')))
                yield held[:cut], position
                held = held[cut:]
            held, position = self._without_headings(held + block, quotes), reached
        start = self._start_of_aside(held, len(held), certain=False)
        self._note_skipped("the footer", held[start:])
        yield held[:start], position

    def _note_skipped(self, what: str, text: bytes) -> bool:
        if lines := [line for line in text.splitlines() if line.strip(b',;|\t \x1a"')]:
            more = f" and {len(lines) - 1} more" * (len(lines) > 1)
            shown = quoted(lines[0].decode(errors="replace"))
            self._notes[f"skipped {what}: the line {shown}{more}"] = None
        return bool(lines)

    def _without_headings(self, text: bytes, quotes: int) -> bytes:
        pieces, done = [], 0
        for at, end in sorted(span for line in self._heading for span in _lines_like(line, text)):
            # Inside quotes, it is a cell's text.
            if at < done or (quotes + text.count(b'"', done, at)) % 2:
                continue
            start = max(done, self._start_of_aside(text, at, certain=True))
            pieces += [text[done:start], re.sub(rb"[^\r\n]+", b" ", text[start:end])]
            quotes, done = 0, end
            self._notes["the header comes again, and the rows below it are loaded too"] = None
            # One is enough to show that the tables may be of different things.
            if not self._titled:
                self._titled = self._note_skipped("the title of a further table", text[start:at])
        return b"".join([*pieces, text[done:]]) if pieces else text

    def _start_of_aside(self, text: bytes, end: int, certain: bool) -> int:
        """Where the lines before `end` stop being data. None follows a blank line or a total."""
        start = at = end
        plain = True
        for line in reversed(text[_line_start(text, end - _REACH) : end].splitlines(True)):
            at -= len(line)
            if len(line) > _REACH or line.count(b'"') % 2:
                break
            rows = split([line.removeprefix(BOM).decode(errors="replace")], self._layout.delimiter)
            if not rows:
                start, plain = at, True
            elif self._may_be_data(rows[0].cells):
                break
            elif _SUMMARY(next(filter(None, rows[0].cells))):
                start, plain = at, True
            elif plain := plain and (certain or self._is_remark(rows[0].cells)):
                start = at
        return start

    def _keyed(self, cells: list[str]) -> bool:
        return self._key < len(cells) and _shape(cells[self._key][:80]) == self._shape

    def _is_row(self, cells: list[str]) -> bool:
        """A label and a date alone, as in "Exported,2024-03-14", are none."""
        return self._keyed(cells) and sum(map(bool, cells)) >= min(3, len(self._layout.names))

    def ends_early(self, text: str, fields: int) -> bool:
        """Whether a short row stops before its time, or in the middle of it."""
        if fields > self._key + 1:
            return False
        return not any(self._keyed(row.cells) for row in split([text], self._layout.delimiter))

    def _may_be_data(self, cells: list[str]) -> bool:
        filled = list(filter(None, cells))
        if _LABELLED(filled[0]) and cells[0] not in self._starts and not self._keyed(cells):
            return False
        if cells[0] in self._starts or is_value(filled[0]) or re.fullmatch(r"\d\S*", filled[0]):
            return True
        if self._key == 0 and (self._keyed(cells) or is_date(cells[0])):
            return True
        if _SUMMARY(filled[0]) and not (self._keyed(cells) and is_date(cells[self._key])):
            return False
        dated = any(map(is_date, cells[self._key : self._key + 1]))
        return (self._keyed(cells) or dated) and len(filled) >= min(3, len(self._layout.names))

    def _is_remark(self, cells: list[str]) -> bool:
        """Whether a line is unlike a row, even with no blank line to set it apart."""
        filled = list(filter(None, cells))
        prose = " " in filled[0] and not any(map(is_value, filled))
        odd = len(cells) != len(self._layout.names) or len(filled) == 1
        return prose or odd


def _line_start(text: bytes, at: int) -> int:
    at = max(0, at)
    return text.rfind(b"\n", 0, at) + 1 or text.rfind(b"\r", 0, max(0, at - 1)) + 1


def _lines_like(line: bytes, text: bytes) -> Iterator[tuple[int, int]]:
    """The spans of the lines that are exactly this one. Files joined by cat keep their BOMs."""
    end = 0
    while (at := text.find(line, end)) >= 0:
        end = at + len(line)
        at -= len(BOM) * text.endswith(BOM, 0, at)
        if text[max(0, at - 1) : at] in b"\r\n" and text[end : end + 1] in b"\r\n":
            yield at, end
