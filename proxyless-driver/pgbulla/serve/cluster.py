"""The private PostgreSQL as clients reach it: where it listens, and who may log in."""

import ipaddress
import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Self
from urllib.parse import quote

from psycopg import sql

from pgbulla.errors import ProgrammingError
from pgbulla.postgres import cluster
from pgbulla.postgres.channel import AnsweringConnection
from pgbulla.postgres.private import PrivateServer, template

MOST_CLIENTS = 100
_SETTINGS = {
    # The wrapper knows by this name that it has clients.
    "cluster_name": "bulla serve",
    "max_connections": str(MOST_CLIENTS + 1),
    "superuser_reserved_connections": "0",
    "work_mem": "32MB",
    "client_connection_check_interval": "1s",
    # The log is in memory, and errors quote plaintext.
    "log_min_messages": "fatal",
    "log_checkpoints": "off",
}


@dataclass(frozen=True)
class Listening:
    """A TCP address. `tls` is a certificate and its key, in PEM."""

    host: ipaddress.IPv4Address | ipaddress.IPv6Address
    port: int
    password: str = field(repr=False)
    tls: tuple[bytes, bytes] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not (self.tls or self.host.is_loopback):
            raise ProgrammingError(
                f"answers are plaintext, so listening on {self.host} needs --tls-cert and --tls-key"
            )

    @classmethod
    def at(cls, address: str, password: str | None, tls: tuple[bytes, bytes] | None) -> Self:
        name, _, port = address.rpartition(":")
        try:
            host = ipaddress.ip_address("127.0.0.1" if name == "localhost" else name.strip("[]"))
            if not 0 < int(port) < 1 << 16:
                raise ValueError
        except ValueError:
            raise ProgrammingError(
                f"{address!r} is not an IP address and a port, such as 127.0.0.1:5433"
            ) from None
        return cls(host, int(port), password or secrets.token_urlsafe(24), tls)

    def dsn(self, with_password: bool) -> str:
        host = f"[{self.host}]" if self.host.version == 6 else self.host
        password = f":{quote(self.password, safe='')}" * with_password
        options = "?sslmode=require" * bool(self.tls)
        return f"postgresql://analyst{password}@{host}:{self.port}/postgres{options}"


class ServedCluster(PrivateServer):
    """`defaults` are settings that each client starts with. No superuser can log in."""

    def __init__(
        self, locale: Mapping[str, str], listening: Listening | None, defaults: Mapping[str, str]
    ) -> None:
        self._listening, self._keeper = listening, secrets.token_urlsafe(24)
        self.settings = settings = {**self.settings, **_SETTINGS}
        if listening:
            settings |= {"listen_addresses": str(listening.host), "port": str(listening.port)}
            settings["ssl"] = "on" if listening.tls else "off"
        try:
            super().__init__(template(locale))
            self._set_up(defaults)
        except BaseException:
            if "close" in vars(self):
                self.close()
            raise

    @property
    def dsn(self) -> str:
        """Of the private socket."""
        place = f"host={quote(str(self.directory))}&port={self.settings['port']}"
        return f"postgresql:///postgres?{place}&user=analyst"

    @property
    def ended(self) -> bool:
        return (self.directory / "ended").exists()

    def start(self, wrapper: Path) -> None:
        self._admit(f"local all {cluster.SUPERUSER} trust")
        if self._listening and (tls := self._listening.tls):
            for name, content in zip(("server.crt", "server.key"), tls, strict=True):
                (self.data / name).touch(mode=0o600)
                (self.data / name).write_bytes(content)
                cluster.hand_over(self.data / name)
        super().start(wrapper)

    def connect(self, user: str, password: str = "") -> AnsweringConnection:
        """Whatever the driver does as the analyst is done here by the keeper."""
        return super().connect("keeper", self._keeper)

    def _set_up(self, defaults: Mapping[str, str]) -> None:
        rules = ["local postgres keeper scram-sha-256", "local postgres analyst trust"]
        with super().connect(cluster.SUPERUSER) as superuser:
            superuser.execute(files(__package__).joinpath("setup.sql").read_bytes())
            superuser.execute(sql.SQL("ALTER ROLE keeper PASSWORD {}").format(self._keeper))
            for name, value in defaults.items():
                change = sql.SQL("ALTER ROLE analyst SET {} = {}")
                superuser.execute(change.format(sql.Identifier(name), value))
            if listening := self._listening:
                change = sql.SQL("ALTER ROLE analyst PASSWORD {}")
                superuser.execute(change.format(listening.password))
                kind = "hostssl" if listening.tls else "host"
                rules.append(f"{kind} postgres analyst all scram-sha-256")
            self._admit(*rules)
            loaded = "SELECT pg_conf_load_time()"
            before = superuser.execute(loaded).fetchone()
            superuser.execute("SELECT pg_reload_conf()")
            while superuser.execute(loaded).fetchone() == before:
                time.sleep(0.001)

    def _admit(self, *rules: str) -> None:
        (self.data / "pg_hba.conf").write_text("".join(f"{rule}\n" for rule in rules))
