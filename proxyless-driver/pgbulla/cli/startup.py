"""What keeps the command's start short."""

import argparse
import atexit
import gc
import importlib
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager


class Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *unused: object) -> None:
        print("bulla", importlib.import_module("importlib.metadata").version("pgbulla"))
        parser.exit()


class _NoPandas:
    """Arrow imports pandas if it can, which would take longer than most commands do."""

    def find_spec(self, name: str, *unused: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


@contextmanager
def importing(arguments: Sequence[str]) -> Iterator[None]:
    """For a process of its own, around the imports of its command, which are most of its time."""
    sys.meta_path.insert(0, _NoPandas())
    # NumPy would start threads for linear algebra, which Bulla never asks for.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    # Modules are never garbage, so the collector need not go through them, now or at the end.
    gc.disable()
    if arguments[:1] == ["sql"]:
        importlib.import_module("pgbulla.postgres.spare").start_early()
    yield
    gc.freeze()
    gc.enable()
    atexit.register(gc.freeze)
