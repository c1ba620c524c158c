"""The set-up of mosquitto/, written out with a folder for each machine. See docs/guides/broker.md.

Only the authority's folder holds state. The others are made from it again on every run, so a run
also hands out what was renewed or revoked there.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from string import Template

from pgbulla import toolchain
from pgbulla.errors import InterfaceError, OperationalError

_SOURCES = toolchain.source_root() / "mosquitto"
_NOTICE = "# Written by `bulla broker`, which writes it again on every run.\n"


@dataclass(frozen=True)
class Plan:
    """`installed` is where the folders will be on their machines, and `user` runs the services."""

    host: str
    port: int
    listen: str | None
    installed: Path
    user: str
    program: Path
    dsn: str

    def __post_init__(self) -> None:
        for what, text in (("host", self.host), ("address", self.listen), ("user", self.user)):
            if text is not None and not re.fullmatch(r"[\w:][\w.:-]*", text, re.ASCII):
                raise InterfaceError(f"{text!r} is no {what}")
        if not 0 < self.port < 65_536:
            raise InterfaceError("a port is from 1 to 65535")
        if not f"{self.installed}{self.program}{self.dsn}".isprintable():
            raise InterfaceError("a configuration file cannot hold control characters")

    @property
    def url(self) -> str:
        return f"mqtts://{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}"


def write(directory: Path, plan: Plan, link_names: Iterable[str]) -> int:
    """Returns how many devices got their first certificate."""
    authority = directory / "authority"
    if not authority.is_dir() and directory.exists() and any(directory.iterdir()):
        raise InterfaceError(f"{directory} holds other files: give a new or empty directory")
    _open_authority(authority, plan.host)
    _write_broker(directory / "broker", authority, plan)
    _write_gateway(directory / "gateway", authority, plan)
    issued = 0
    for name in link_names:
        issued += _issue_once(authority, name)
        files = {"ca.crt": "ca.crt", "device.crt": f"{name}.crt", "device.key": f"{name}.key"}
        _hand_out(directory / "devices" / name, authority, files)
    return issued


def _open_authority(authority: Path, host: str) -> None:
    authority.mkdir(0o700, parents=True, exist_ok=True)
    known = authority / "host"
    if not (authority / "ca.key").exists():
        _run(authority, "init", host)
    elif not known.exists() or known.read_text() != host:
        _run(authority, "broker", host)
    known.write_text(host)
    shutil.copyfile(_SOURCES / "authority", authority / "authority")
    (authority / "authority").chmod(0o700)


def _write_broker(folder: Path, authority: Path, plan: Plan) -> None:
    files = ("ca.crt", "crl.pem", "broker.crt", "broker.key")
    _hand_out(folder, authority, {name: name for name in files})
    there = plan.installed / folder.name
    config = (_SOURCES / "mosquitto.conf").read_text().partition("\n")[2]
    config = config.replace("listener 8883", f"listener {plan.port} {plan.listen or ''}".strip())
    config = config.replace("/etc/mosquitto/bulla", str(there))
    _put(folder / "mosquitto.conf", f"{_NOTICE}\nuser {plan.user}\n{config}")
    # An operator adds further gateways to it.
    if not (folder / "acl").exists():
        _put(folder / "acl", (_SOURCES / "acl").read_text())
    _put_unit(folder, user=plan.user, config=_word(there / "mosquitto.conf"))


def _write_gateway(folder: Path, authority: Path, plan: Plan) -> None:
    _issue_once(authority, "gateway")
    options = {"--cafile": "ca.crt", "--cert": "gateway.crt", "--key": "gateway.key"}
    _hand_out(folder, authority, {name: name for name in options.values()})
    there = plan.installed / folder.name
    # An operator puts the gateway's own role and password in it.
    if not (folder / "environment").exists():
        dsn = re.sub(r'["\\$`]', r"\\\g<0>", plan.dsn)
        _put(folder / "environment", f'BULLA_DSN="{dsn}"\n')
    words = [_word(plan.program), "gateway", "--mqtt", plan.url]
    words += (f"{option} {_word(there / name)}" for option, name in options.items())
    environment = str(there / "environment").replace("%", "%%")
    _put_unit(folder, user=plan.user, environment=environment, command=" ".join(words))


def _word(path: Path) -> str:
    """As one word of a command in a systemd unit."""
    text = re.sub(r'["\\]', r"\\\g<0>", str(path))
    return '"' + text.replace("%", "%%").replace("$", "$$") + '"'


def _put_unit(folder: Path, **values: str) -> None:
    name = f"bulla-{folder.name}.service"
    _put(folder / name, _NOTICE + Template((_SOURCES / name).read_text()).substitute(values))


def _issue_once(authority: Path, name: str) -> bool:
    if new := not (authority / f"{name}.crt").exists():
        _run(authority, "issue", name)
    return new


def _hand_out(folder: Path, authority: Path, files: dict[str, str]) -> None:
    folder.mkdir(0o700, parents=True, exist_ok=True)
    for name, source in files.items():
        # The authority has no key of a board that made its own.
        if name != "device.key" or (authority / source).exists():
            _put(folder / name, (authority / source).read_text())


def _put(file: Path, text: str) -> None:
    with os.fdopen(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as out:
        out.write(text)


def _run(authority: Path, *arguments: str) -> None:
    command = ["sh", str(_SOURCES / "authority"), str(authority.absolute()), *arguments]
    if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
        raise OperationalError(done.stderr.strip())
