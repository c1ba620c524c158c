"""What keeps the command's start short."""

import argparse
import importlib
from importlib.abc import MetaPathFinder


class Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *unused: object) -> None:
        print("bulla", importlib.import_module("importlib.metadata").version("pgbulla"))
        parser.exit()


class NoPandas(MetaPathFinder):
    """Arrow imports pandas if it can, which would take longer than most commands do."""

    def find_spec(self, name: str, *unused: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)
