"""Following a page of the manual as its reader would, one command at a time."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
from collections import deque
from contextlib import contextmanager, suppress
from pathlib import Path

from pgbulla.postgres import cluster
from support import ROOT

PAGES = ["README.md", *(str(page.relative_to(ROOT)) for page in sorted(ROOT.glob("docs/**/*.md")))]
AIR = """
    CREATE TABLE air (station text, ts timestamptz, pm25 numeric(6,1), temp numeric(4,1), wd text)
    WITH (device = 'station', time = 'ts', epoch = '1 day')
"""
_BLOCK = re.compile(r"^```(sh|sql|python)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
_SAVE_VARIABLES = (
    "-ISc 'import json, os, sys; json.dump(dict(os.environ), open(sys.argv[1], \"w\"))'"
)


def commands(name):
    """Each command of a page's sh blocks, and each whole sql or python block, with its language."""
    for language, text in _BLOCK.findall((ROOT / name).read_text()):
        if language != "sh":
            yield language, text
            continue
        command = ""
        for line in text.splitlines(keepends=True):
            command += line
            with suppress(ValueError):  # a quotation is still open
                if not line.endswith("\\\n"):
                    if shlex.split(command, comments=True):
                        yield language, command
                    command = ""


def mentions(name):
    """The code spans of a page's prose and tables."""
    prose = re.sub(r"^```.*?^```$", "", (ROOT / name).read_text(), flags=re.MULTILINE | re.DOTALL)
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose)]


class Page:
    """`spell` maps the page's placeholders, such as a host's name, to this test's values."""

    def __init__(self, name, directory, variables, spell):
        self.directory, self.spell, self.services = directory, spell, []
        self.left = deque(commands(name))
        path = [Path(sys.executable).parent, cluster.program("psql").parent, variables["PATH"]]
        self.variables = variables | {"PATH": ":".join(map(str, path)), "HOME": str(directory)}

    def run(self, count=1, *, psql=None, prelude="", status=0, **variables):
        """Runs the next commands and returns the last one's output. Exports carry over.

        SQL goes to `bulla sql`, or to psql if `psql` is a DSN. `prelude` is code to run first.
        """
        for _ in range(count):
            language, text = self._next()
            saved, text = self.directory / ".variables", f"{prelude}\n{text}"
            command = {
                "sh": ["bash", "-eo", "pipefail", "-c", f'{text}\n"$0" {_SAVE_VARIABLES} "$1"'],
                "sql": ["psql", "-Xv", "ON_ERROR_STOP=1", psql] if psql else ["bulla", "sql"],
                "python": ["python", "-c", text],
            }[language] + [sys.executable, saved] * (language == "sh")
            done = subprocess.run(
                command,
                input=text if language == "sql" else "",
                cwd=self.directory,
                env=self.variables | {name: str(value) for name, value in variables.items()},
                capture_output=True,
                text=True,
                timeout=300,
            )
            assert done.returncode == status, f"{text}\n{done.stdout}{done.stderr}"
            if language == "sh" and not status and not variables:
                self.variables = json.loads(saved.read_text())
        return done.stdout + done.stderr

    def finish(self, **options):
        return self.run(len(self.left), **options)

    def start(self, **variables):
        """Starts the next command, which runs until the page ends. Returns its output's file."""
        log = self.directory / f"service{len(self.services)}.log"
        with log.open("w") as output:
            service = subprocess.Popen(
                ["bash", "-c", self._next()[1]],
                cwd=self.directory,
                env=self.variables | {name: str(value) for name, value in variables.items()},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self.services.append(service)
        return log

    def _next(self):
        language, text = self.left.popleft()
        for placeholder, value in self.spell.items():
            text = text.replace(placeholder, str(value))
        return language, text


@contextmanager
def following(name, directory, variables=os.environ, spell=None):
    """Fails unless every command of the page was dealt with."""
    page = Page(name, directory, dict(variables), dict(spell or {}))
    try:
        yield page
    finally:
        for service in page.services:
            with suppress(ProcessLookupError):
                os.killpg(service.pid, signal.SIGKILL)
            service.wait()
    assert not page.left, f"{name} has a command that was not run: {page.left[0][1]}"
