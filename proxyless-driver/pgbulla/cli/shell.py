"""The shell that `bulla sql` opens on a terminal."""

import readline
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from pgbulla.cli import UNVERIFIED, say
from pgbulla.cli.describe import described, listing
from pgbulla.cli.history import History
from pgbulla.cli.output import Printer
from pgbulla.cli.statement import run_statement
from pgbulla.dbapi.connection import Connection
from pgbulla.errors import Error, ProgrammingError, VerificationError
from pgbulla.query.plan.lexer import quote, tokenize
from pgbulla.query.plan.statement import split, table_name

_HELP = r"""A statement ends with a semicolon. Ctrl-C cancels it.
  \d                list the tables and views
  \dt, \dv          list only the tables, or only the views
  \d NAME           show a table's columns, terms and keys, or a view's query
  \timing [on|off]  show how long each statement takes
  \r                forget the unfinished statement
  \q                quit"""


class Shell:
    def __init__(self, connect: Callable[[], Connection], printer: Printer, format: str) -> None:
        self._connect, self._printer, self._format = connect, printer, format
        self._connection = connect()
        self._lines: list[str] = []
        self._timing, self._status = False, 0

    def run(self) -> int:
        """Returns UNVERIFIED if any answer failed its check."""
        try:
            self._connection.tables()
            readline.set_completer(self._complete)
            readline.parse_and_bind("tab: complete")
            say(r"Each answer is checked before it is shown. Type \? for help.")
            with closing(History()) as history:
                self._loop(history)
            if self._connection.in_transaction:
                say("the open transaction is rolled back")
        finally:
            self._connection.close()
        return self._status

    def _loop(self, history: History) -> None:
        while True:
            marks = ("-" if self._lines else "=") + "*" * self._connection.in_transaction
            try:
                with self._reporting():
                    self._take(input(f"bulla{marks}> "), history)
            except EOFError:
                print()
                return
            if self._connection.broken:
                say("the connection was lost, with any open transaction: connecting again")
                self._connection.close()
                self._connection = self._connect()

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except VerificationError as error:
            say(f"verification failed: {error}")
            self._status = UNVERIFIED
        except (Error, UnicodeError) as error:
            say(f"error: {error}")
        except KeyboardInterrupt:
            say("", "cancelled")
            self._lines = []

    def _take(self, line: str, history: History) -> None:
        word = line.strip().removesuffix(";").lower()
        if not self._lines and word in ("exit", "quit", "help"):
            line = r"\?" if word == "help" else r"\q"
        if line.lstrip().startswith("\\") and _ends_outside_quotes("\n".join(self._lines)):
            history.add(line)
            self._command(*line.strip().removesuffix(";").split(maxsplit=1))
            return
        text = "\n".join([*self._lines, line])
        tokens = tokenize(text)
        if not _ends_outside_quotes(text) or (tokens and not tokens[-1].means(";")):
            self._lines.append(line)
            return
        self._lines = []
        if tokens:
            history.add(text)
        for statement in split(text):
            start = time.perf_counter()
            if status := run_statement(self._connection, statement, self._printer, self._format):
                say(status)
            if self._timing:
                say(f"Time: {1000 * (time.perf_counter() - start):.3f} ms")

    def _command(self, name: str, argument: str = "") -> None:
        match name[1:], argument:
            case "d" | "dt" | "dv" | "d+", "":
                print(*listing(self._connection, name[2:]), sep="\n")
            case "d" | "dt" | "dv" | "d+", _:
                wanted, rest = table_name(tokenize(argument))
                if rest or not (lines := described(self._connection, wanted)):
                    raise ProgrammingError(f"there is no Bulla table {argument}")
                print(*lines, sep="\n")
            case "timing", "" | "on" | "off":
                self._timing = argument == "on" if argument else not self._timing
                say(f"Timing is {'on' if self._timing else 'off'}.")
            case "r", "":
                self._lines = []
            case "q", "":
                raise EOFError
            case "?", "":
                say(*_HELP.splitlines())
            case _:
                raise ProgrammingError(rf"invalid command {name} {argument}".strip() + r": try \?")

    def _complete(self, start: str, index: int) -> str | None:
        """From the manifest as last seen, so that typing tells the server nothing."""
        tables = self._connection.executor.session.manifest.tables
        names = {*tables, *(c.name for table in tables.values() for c in table.schema.columns)}
        names.update(self._connection.executor.relations.catalog.definitions)
        found = sorted(name for name in names if name.startswith(start) and name.isprintable())
        if index >= len(found):
            return None
        name = found[index]
        return name if name.isidentifier() and name.islower() else quote(name)


def _ends_outside_quotes(text: str) -> bool:
    """An open string, name or comment swallows whatever follows."""
    return any(token.start > len(text) for token in tokenize(f"{text}\n;"))
