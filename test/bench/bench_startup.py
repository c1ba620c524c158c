"""A query of one device from a new process, beside the same in release 0.1.0."""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from support.measure import interleaved, report
from support.releases import first_release

COMMAND = "import sys; from pgbulla.cli import main; sys.exit(main())"
FILL = """CREATE TABLE t (d text, ts timestamptz, v integer) WITH (device = 'd', time = 'ts');
    INSERT INTO t SELECT d, to_timestamp(1.7e9 + 60 * n), n % 500
    FROM generate_series(1, 100) d, generate_series(1, 1440) n"""
LIBRARIES = "import gc, os; gc.disable(); import numpy, psycopg, pyarrow.compute; os._exit(0)"
QUERY = "SELECT count(*), avg(v) FROM t WHERE d = '7'"


def this_release(*arguments, **variables):
    return subprocess.check_output([sys.executable, *arguments], env=os.environ | variables)


def prepared(stack, python):
    """Each release has a server of its own. Returns what asks it."""
    home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    home.chmod(0o711)
    quiet = f"import os; os.dup2(1, 2); {COMMAND}"
    bulla = partial(python, "-c", quiet, BULLA_LOCAL=str(home), BULLA_KEYS=f"{home}/keys")
    stack.callback(bulla, "local", "stop")
    bulla = partial(bulla, BULLA_DSN=bulla("local", "start").decode().strip())
    bulla("init")
    bulla("sql", FILL)
    assert b"verdict: complete" in bulla("sql", QUERY)
    return partial(bulla, "sql", QUERY)


def main():
    with ExitStack() as stack:
        releases = this_release, stack.enter_context(first_release())
        jobs = [prepared(stack, python) for python in releases]
        jobs.append(partial(this_release, "-c", LIBRARIES, OPENBLAS_NUM_THREADS="1"))
        ours, theirs, floor = interleaved(*jobs, rounds=21)
    detail = f"{1000 * ours:.0f} ms against {1000 * theirs:.0f} ms"
    measure = "bulla sql for one device, as a new process, over 0.1.0's time"
    report(measure, ours / theirs, at_most=0.5, detail=detail)
    measure = "a process that only imports NumPy, Arrow and psycopg, likewise"
    report(measure, floor / theirs, detail=f"{1000 * floor:.0f} ms")
