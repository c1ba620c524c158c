"""Reads files to their end, checks every row, and only then hands any over."""

import csv
import dataclasses
import os
import unicodedata
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from pgbulla.errors import DataError, ProgrammingError
from pgbulla.files import times, zones
from pgbulla.files.binding import Binding, bind
from pgbulla.files.chunk import CHUNK_BYTES, Chunk, Format, Problem, listed, quoted
from pgbulla.files.convert import FileReader, Rounding, Rows
from pgbulla.files.folds import Folds
from pgbulla.files.formats import open_format
from pgbulla.files.headers import Headers
from pgbulla.files.infer import choose_epoch, extend_schema, infer_schema, parse_type
from pgbulla.files.inputs import STDIN, Input
from pgbulla.files.literals import Literals, Nested
from pgbulla.files.options import Options
from pgbulla.files.remarks import Counts, Preview
from pgbulla.files.sorter import Sorter
from pgbulla.files.time_columns import midnight_notes
from pgbulla.manifest.state import device_name
from pgbulla.model.schema import Column, Schema

# Called with the step's name, the bytes done, and the bytes in all.
Progress = Callable[[str, int, int], None]
_WORKERS = 2
KEPT_BYTES = 48 << 20


class Source:
    """The checked rows of some files.

    `devices` has the devices' names as PostgreSQL prints them, in the order of batches().
    `rounded` is by column. `rejected` counts the rows written to the rejects file. The
    `defaulted` columns are NULL in batches(), and are to have their defaults.
    """

    def __init__(
        self,
        readers: list[FileReader],
        options: Options,
        schema: Schema | None,
        progress: Progress,
        cleanup: ExitStack,
    ) -> None:
        self._readers = readers
        self._options = options
        self._progress = progress
        self._numbers: dict[Any, int] = {}
        self._used: set[str] = set()
        self._rejects: Callable[[Sequence[object]], object] | None = None
        self.rounded: dict[str, Rounding] = {}
        self.files, self.literals = len(readers), readers[0].literals
        self.names = [reader.file.name for reader in readers]
        self.rejected = 0
        self.filled: set[Column] = set()
        self.preview = Preview()
        self._counts = Counts()
        self._first_rejected = ""
        self._folds: tuple[FileReader, Folds] | None = None
        self._cleanup = cleanup
        self._kept: dict[FileReader, deque[Chunk]] = {}
        self._room = KEPT_BYTES

        notes: list[str] = []
        if stated := readers[0].stated_schema(schema):
            self.schema = stated
        elif schema is None:
            self.schema, notes = infer_schema(self._chunks("inferring"), options)
        elif options.add_columns:
            self.schema, notes = extend_schema(schema, self._chunks("inferring"), options)
        else:
            self.schema = schema
        self._sorter = Sorter(self.schema.columns.index(self.schema.time))
        cleanup.callback(self._sorter.close)
        with ExitStack() as reading:
            self._open_rejects(reading)
            self._read(reading.enter_context(ThreadPoolExecutor(_WORKERS)))
        if self.rejected and not self._sorter.rows:
            raise DataError(
                f"every row was rejected, so nothing was loaded or created (see {options.rejects});"
                f" the first is {self._first_rejected}"
            )
        self._sorter.finish()
        if schema is None:
            epoch = choose_epoch(*self._sorter.sample())
            self.schema = dataclasses.replace(self.schema, epoch=epoch)
        self.rows = self._sorter.rows
        self.devices = [device_name(value) for value in self._numbers]
        self.notes = self._file_notes() + notes + self._counts.notes()

    def batches(self) -> Iterator[pa.RecordBatch]:
        """The table's columns, then the ordinal of the row's file as the last column.

        A batch is from one device. A device's batches are consecutive, and ascend by time, then
        file, then line.
        """
        return self._sorter.batches()

    def _chunks(self, step: str) -> Iterator[tuple[FileReader, Chunk]]:
        done, total = 0, sum(reader.file.size for reader in self._readers)
        for reader in self._readers:
            for chunk in self._split(reader, again=step == "inferring"):
                if chunk.problems and not self._options.rejects and not len(chunk.lines):
                    raise _refusal(reader, chunk.problems[0])
                yield reader, chunk
                self._progress(step, done + chunk.position, total)
            done += reader.file.size

    def _split(self, reader: FileReader, again: bool) -> Iterator[Chunk]:
        """A file that will be read again is kept in memory, as far as there is room."""
        if kept := self._kept.pop(reader, None):
            while kept:
                yield kept.popleft()
            return
        # JSON's chunks hold far more than their cells.
        kept, room = deque(), self._room if again and not reader.format.sparse else -1
        for chunk in reader.format.chunks(CHUNK_BYTES):
            room -= sum(cells.nbytes for cells in chunk.columns.values()) + CHUNK_BYTES // 16
            if room < 0:
                kept.clear()
            else:
                kept.append(chunk)
            yield chunk
        if kept:
            self._kept[reader], self._room = kept, room

    def _open_rejects(self, cleanup: ExitStack) -> None:
        if (path := self._options.rejects) is None:
            return
        inputs = (reader.file.path for reader in self._readers)
        if path.exists() and any(other and path.samefile(other) for other in inputs):
            raise ProgrammingError(f"--rejects would overwrite {path}, which is being loaded")
        try:
            file = path.open("w", encoding="utf-8", errors="backslashreplace", newline="")
        except OSError as error:
            raise DataError(f"{path}: cannot be written: {error.strerror}") from error
        self._rejects = csv.writer(cleanup.enter_context(file), lineterminator="\n").writerow
        self._rejects(["file", "line", "column", "problem", "row"])

    def _read(self, pool: ThreadPoolExecutor) -> None:
        """Splits chunks here while the pool converts earlier ones. Arrow releases the GIL."""
        ordinals = {reader: ordinal for ordinal, reader in enumerate(self._readers)}
        bindings: dict[FileReader, tuple[int, Binding]] = {}
        queue: deque[tuple[FileReader, int, Chunk, Future[Rows]]] = deque()
        for reader, chunk in self._chunks("reading"):
            width, binding = bindings.get(reader, (0, None))
            if width != len(chunk.columns):
                headers = Headers(reader.file.name, chunk.columns, self._options)
                self._used |= headers.used
                # Without rows there is no telling which columns hold the time.
                if len(chunk.lines):
                    binding = self._bind(reader, headers)
                    bindings[reader] = len(chunk.columns), binding
            if binding is None or not len(chunk.lines):
                empty = pa.RecordBatch.from_pylist([], self.schema.arrow)
                job = pool.submit(Rows, empty, chunk.lines[:0], chunk.problems)
            else:
                job = pool.submit(reader.convert, chunk, binding.sources, self.schema)
            queue.append((reader, ordinals[reader], chunk, job))
            if len(queue) > _WORKERS:
                self._accept(*queue.popleft())
        while queue:
            self._accept(*queue.popleft())
        self._settle()

        self.defaulted = {c for _, binding in bindings.values() for c in binding.defaulted}
        for reader, (_, binding) in bindings.items():
            if given := [column.name for column in self.defaulted - {*binding.defaulted}]:
                raise DataError(
                    f"{reader.file.name} has {listed(given)}, which other files leave to the"
                    " default: load those separately"
                )
            reader.notes |= dict.fromkeys(
                binding.check(reader.file.name, self._options.add_columns)
            )
        for option, named in (("--drop", self._options.drop), ("--rename", self._options.rename)):
            if unknown := [name for name in named if name not in self._used]:
                raise DataError(f"{option} names {listed(unknown)}, and no file has such a column")

    def _bind(self, reader: FileReader, headers: Headers) -> Binding:
        binding = bind(headers, self.schema, self._options, reader.time)
        self.filled.update(binding.sources)
        given = "--device-from-filename" if self._options.device is None else "--device"
        self.preview.devices[listed(binding.sources[self.schema.device]) or given] = None
        self.preview.times[" + ".join(map(quoted, binding.sources[self.schema.time]))] = None
        if not self._options.time:
            time, device = binding.sources[self.schema.time], binding.sources[self.schema.device]
            reader.notes |= dict.fromkeys(midnight_notes(headers, time, device))
        if not reader.format.sparse:
            binding.check(reader.file.name, self._options.add_columns)
        return binding

    def _accept(self, reader: FileReader, ordinal: int, chunk: Chunk, job: Future[Rows]) -> None:
        rows = job.result()
        self._counts.add(rows.counts)
        for problem in rows.problems:
            if self._rejects is None:
                raise _refusal(reader, problem)
            line = problem.line
            if not self.rejected:
                self._first_rejected = f"{reader.where(line, problem.column)}: {problem.reason}"
            self._rejects(
                [reader.file.name, line, problem.column, problem.reason, chunk.original(line)]
            )
            self.rejected += 1
        for name, rounding in rows.rounded.items():
            if (known := self.rounded.setdefault(name, rounding)) is not rounding:
                known.count += rounding.count
        if batch := rows.batch:
            devices = batch.column(self.schema.device.name).dictionary_encode()
            numbers = [
                self._numbers.setdefault(name, len(self._numbers))
                for name in devices.dictionary.to_pylist()
            ]
            file = pa.array(np.full(len(batch), ordinal, np.int32))
            batch = batch.append_column("file", file)
            batch = batch.append_column(
                "number", pa.array(numbers, pa.int32()).take(devices.indices)
            )
            if self._folds is None or self._folds[0] is not reader:
                self._settle()
                time = self.schema.columns.index(self.schema.time)
                self._folds = reader, Folds(time, self._options.repeated_hour, self._cleanup)
            self._keep(self._folds[1].sift(batch, rows.lines, rows.local, rows.folds))

    def _settle(self) -> None:
        """Takes the rows that waited for the end of their file."""
        if self._folds:
            reader, folds = self._folds
            for batch in folds.settled(reader.where):
                self._keep(batch)
            reader.notes |= dict.fromkeys(folds.notes())

    def _keep(self, batch: pa.RecordBatch) -> None:
        if batch:
            self.preview.add(batch.select(range(len(self.schema.columns))), self.schema.time.name)
            self._sorter.add(batch.select(range(batch.num_columns - 1)), batch.columns[-1])

    def _file_notes(self) -> list[str]:
        """Each note once, however many files it is true of."""
        files: dict[str, list[str]] = {}
        for reader in self._readers:
            for note in reader.notes:
                files.setdefault(note, []).append(reader.file.name)
        return [
            f"{names[0] if len(names) == 1 else f'{len(names)} files'}: {note}"
            for note, names in files.items()
        ]


def _refusal(reader: FileReader, problem: Problem) -> DataError:
    return DataError(
        f"{reader.where(problem.line, problem.column)}: {problem.reason}"
        " (nothing was loaded; --rejects FILE sets bad rows aside)"
    )


def lookalikes(known: Iterable[str], new: Iterable[str]) -> list[str]:
    """Notes on new devices whose names may be slips of the keyboard."""

    def look(name: str) -> str:
        return unicodedata.normalize("NFKC", name).casefold().rstrip(".")

    seen = {look(name): name for name in known}
    return [
        f"{quoted(other)} and {quoted(name)} look alike but are two devices"
        for name in new
        if (other := seen.setdefault(look(name), name)) != name
    ][:10]


@contextmanager
def read_files(
    paths: Sequence[str | os.PathLike[str]],
    options: Options,
    schema: Schema | None = None,
    progress: Progress | None = None,
    locale: Mapping[str, str] | None = None,
    adapt: Callable[[Format], Format] = lambda format: format,
) -> Iterator[Source]:
    """Reads `paths` ("-" is stdin) for a table, or with no `schema` infers one from them."""
    names = [os.fspath(path) for path in paths]
    if not names or names.count(STDIN) > 1:
        raise ProgrammingError("name one or more files, and stdin at most once")
    if options.time_format is not None:
        times.format_reader(options.time_format)
    if options.timezone is not None:
        zones.find_zone(options.timezone)
    types = {name: parse_type(kind) for name, kind in options.type.items()}
    nested = Nested(types | {c.name: c.type for c in (schema.columns if schema else ())}, options)
    with ExitStack() as cleanup:
        literals = Literals(locale or {}, options.timezone, cleanup)
        files = (Input(name, cleanup, options.encoding) for name in names)
        readers = [
            FileReader(f, adapt(open_format(f, options, nested)), options, literals) for f in files
        ]
        yield Source(readers, options, schema, progress or (lambda *_: None), cleanup)
