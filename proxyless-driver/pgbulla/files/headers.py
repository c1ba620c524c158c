"""A file's columns under the names that the options give them, with a look at their first cells."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property

import pyarrow as pa

from pgbulla.errors import DataError
from pgbulla.files import names
from pgbulla.files.chunk import listed, quoted
from pgbulla.files.options import Options
from pgbulla.files.values import TEXT_NULLS


class Headers:
    """A file's columns after --drop and --rename. Methods return headers as the file has them."""

    def __init__(self, file: str, columns: Mapping[str, pa.Array], options: Options) -> None:
        self.file = file
        self._columns = columns
        self._samples: dict[str, list[str]] = {}
        # Those names in --drop and --rename that this file has.
        self.used: set[str] = set()
        self.names = {header: header for header in columns}
        for old, new in options.rename.items():
            for header in names.find(old, columns):
                self.names[header] = new
                self.used.add(old)
        for given in options.drop:
            for name in self.split(given):
                for header in self._find(name):
                    del self.names[header]
                    self.used.add(given)

    def _find(self, name: str) -> list[str]:
        renamed = names.find(name, self.names.values())
        found = [header for header, new in self.names.items() if new in renamed]
        return found or names.find(name, self.names)

    def split(self, given: str) -> list[str]:
        """An option may list names with commas, but a header may hold commas too."""
        return [given] if self._find(given) else [name.strip() for name in given.split(",")]

    def one(self, name: str, option: str) -> str:
        found = self._find(name)
        if len(found) != 1:
            raise DataError(
                f"{self.file}: {option} {quoted(name)} must match one of the columns"
                f" {listed(found or self.names)}"
            )
        return found[0]

    def keyed(self, keys: Iterable[str]) -> list[str]:
        """The headers with one of these keys, in the keys' order."""
        return [self._by_key[key] for key in keys if key in self._by_key]

    @cached_property
    def _by_key(self) -> dict[str, str]:
        return {names.key(name): header for header, name in reversed(self.names.items())}

    def text(self, header: str) -> pa.Array:
        """The cells as text, or NULLs if they have no spelling."""
        try:
            return self._columns[header].cast(pa.string())
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return pa.nulls(len(self._columns[header]), pa.string())

    def sample(self, header: str) -> list[str]:
        """The first few values, cut short."""
        if header not in self._samples:
            cells = self._columns[header][:4096].drop_null()[:25]
            with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
                cells = cells.cast(pa.string())
            found = cells.to_pylist() if cells.type == pa.string() else []
            stripped = (cell[:100].strip() for cell in found)
            self._samples[header] = [cell for cell in stripped if cell not in ("", *TEXT_NULLS)]
        return self._samples[header]

    def mostly(self, header: str, pattern: str) -> bool:
        sample = self.sample(header)
        return 2 * sum(map(bool, map(re.compile(pattern).fullmatch, sample))) > len(sample)
