"""Starting the private PostgreSQL for clients, and taking the calls of its backends."""

import socket
import threading
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass

from pgbulla.errors import OperationalError, ProgrammingError
from pgbulla.keyring.keyring import Keyring, Location
from pgbulla.query.evaluator import default_time_zone
from pgbulla.read.cache import DEFAULT_BYTES, Cache
from pgbulla.read.objects import Objects
from pgbulla.serve.backend import Backend
from pgbulla.serve.catalogue import Catalogue
from pgbulla.serve.cluster import MOST_CLIENTS, Listening, ServedCluster
from pgbulla.serve.pool import Pool
from pgbulla.serve.statement import Shared


@dataclass(frozen=True)
class Options:
    """Each client starts with `verify`, `max_staleness` and `own_part`. `cache` is in bytes."""

    listening: Listening | None = None
    verify: str = "complete"
    max_staleness: str = ""
    ordinary_tables: Collection[str] = ()
    cache: int = DEFAULT_BYTES
    own_part: bool = False


@dataclass(frozen=True)
class Service:
    cluster: ServedCluster
    _listener: socket.socket
    _shared: Shared

    def run(self) -> None:
        """Returns only by an exception."""
        self._listener.settimeout(1)
        while not self.cluster.ended:
            with suppress(TimeoutError):
                backend = Backend(self._listener.accept()[0], self._shared)
                threading.Thread(target=backend.run, daemon=True).start()
        raise OperationalError("the private PostgreSQL has stopped")


@contextmanager
def serving(dsn: str | None, keys: Location, options: Options) -> Iterator[Service]:
    pool, zone = Pool(dsn, Keyring(keys)), default_time_zone()
    with (session := pool.take()).snapshot() as first:
        (objects := Objects(options.cache)).update(first)
    defaults = {
        "TimeZone": zone,
        "bulla.verify": options.verify,
        "bulla.max_staleness": options.max_staleness,
        "bulla.own_part": "on" if options.own_part else "off",
    }
    with (
        closing(ServedCluster(first.manifest.locale, options.listening, defaults)) as cluster,
        socket.socket(socket.AF_UNIX) as listener,
    ):
        listener.bind(str(path := cluster.directory / "service"))
        path.chmod(0o666)  # Only the server's account can enter the directory.
        listener.listen(MOST_CLIENTS)
        catalogue = Catalogue(cluster, first, objects, zone, options.ordinary_tables)
        catalogue.check(session)
        if missing := set(options.ordinary_tables) - catalogue.current.ordinary.names:
            if not first.manifest.ordinary_tables:
                raise ProgrammingError("the database's owner forbids ordinary tables")
            raise ProgrammingError(f'the server has no ordinary table "{min(missing)}"')
        pool.give_back(session)
        cache = Cache(options.cache) if options.cache else None
        yield Service(cluster, listener, Shared(pool, catalogue, cache))
