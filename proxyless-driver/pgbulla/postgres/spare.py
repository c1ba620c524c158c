"""A private PostgreSQL that starts while a command is still importing the driver.

Which template it needs depends on the manifest, which has not been read by then. So it starts on
the one that was last used, and is thrown away if that turns out to be the wrong one.
"""

from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from pgbulla.postgres import cluster
from pgbulla.postgres.private import PrivateServer, template

_spares: list[Future[tuple[Path, PrivateServer]]] = []


def start_early() -> None:
    _spares.append(ThreadPoolExecutor(1).submit(_start_on_last))


def private_server(locale: Mapping[str, str]) -> PrivateServer:
    wanted = template(locale)
    if _spares:
        if not (spare := _spares.pop()).exception():
            guess, server = spare.result()
            if guess == wanted:
                return server
            server.close()
        _note().write_text(wanted.name)
    return PrivateServer(wanted)


def _note() -> Path:
    return cluster.local_directory() / "template.last"


def _start_on_last() -> tuple[Path, PrivateServer]:
    guess = _note().with_name(_note().read_text())
    server = PrivateServer(guess)
    cluster.pg_config("version")  # template() will ask, and the answer is cached.
    return guess, server
