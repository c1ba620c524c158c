"""Saved proof files, through all that `bulla verify` does with them."""

import contextlib
import functools
import io
import json
import os
import tempfile
from pathlib import Path

import atheris
from fuzz.harness import fuzz, mutate_json
from psycopg.sql import SQL

with atheris.instrument_imports(include=["pgbulla"]):
    from pgbulla import cli
    from pgbulla.query import executor
    from pgbulla.query.evaluator import Evaluator

SPECIMENS = Path(os.environ["BULLA_SPECIMENS"])
answers = {}


class Kept(Evaluator):
    """Starting a private PostgreSQL for each input would leave time for few."""

    def close(self):
        pass

    def confine(self, limits):
        """A limit on CPU time would add up over the inputs."""


@functools.cache
def kept(*locale):
    evaluator = Kept(dict(locale), "UTC")
    evaluator.run("SET statement_timeout = '10 s'")
    return evaluator


def kept_evaluator(locale, zone):
    evaluator = kept(*locale.items())
    evaluator.connection.execute(SQL("SET TimeZone = {}").format(zone))
    return evaluator


def parse(data):
    """The command turns Bulla's own exceptions into a status, and lets any other through."""
    out = io.TextIOWrapper(io.BytesIO(), write_through=True)
    with (
        tempfile.NamedTemporaryFile() as file,
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        Path(file.name).write_bytes(data)
        if cli.run(["verify", file.name, "--keys", str(SPECIMENS / "keys")]):
            return False
    # The question, the manifest, the newest seals and a sample's seed leave room for one answer.
    stored, answer = json.loads(data), out.buffer.getvalue()
    chosen = {k: v for k, v in stored["items"].items() if k.endswith(("entry", "head", "seed"))}
    key = json.dumps(stored | {"items": chosen})
    assert answers.get(key, answer) == answer, (answers[key], answer)
    if data in seeds:
        answers[key] = answer
    return True


executor.Evaluator = kept_evaluator
seeds = [json.dumps(json.loads(p.read_text())).encode() for p in sorted(SPECIMENS.glob("*.proof"))]
fuzz(parse, seeds, mutate_json)
