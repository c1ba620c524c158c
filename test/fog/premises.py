"""An owner, a gateway process and things, set up with the command."""

import contextlib
import io
import os
import tty

import pgbulla
from pgbulla import cli
from support.broker import wait_for
from support.gateway import running_gateway


class Premises:
    def __init__(self, directory, policy):
        self.directory, self.site = directory, directory / "barn"
        self.gateway_key = self.fog("keygen", self.site)
        self.owner = self.fog("key", "--keys", directory / "keys")
        self.write_policy(policy)

    def write_policy(self, policy):
        text = f'gateways.barn.key = "{self.gateway_key}"\n{policy}'
        (self.directory / "fog.toml").write_text(text)

    def fog(self, *arguments):
        with contextlib.redirect_stdout(out := io.StringIO()):
            assert cli.run(["fog", *map(str, arguments)]) == 0
        return out.getvalue().strip()

    def as_owner(self, *arguments):
        here = self.directory
        return self.fog(*arguments, "--keys", here / "keys", "--policy", here / "fog.toml")

    def credential(self, name):
        return self.directory / f"{name}.thing"

    def add(self, name):
        """Returns its link name."""
        return self.as_owner("add", name, "--out", self.credential(name))

    def thing(self, name, *filters, **options):
        return pgbulla.Thing(self.credential(name), filters, **options)

    def delegate(self, count):
        """Once so many things have asked."""
        wait_for(lambda: self.fog("status", self.site).count("generation") >= count, "requests", 90)
        letter = self.directory / "letter"
        self.fog("requests", self.site, self.owner, "--out", letter)
        self.as_owner("delegate", letter, "--out", letter)
        self.fog("install", self.site, letter)

    @contextlib.contextmanager
    def gateway(self, *options):
        """Its database is a directory with no server in it."""
        nowhere = f"host={self.directory}"
        with running_gateway(nowhere, "--fog", self.site, *options, wait=False) as gateway:
            yield gateway


@contextlib.contextmanager
def serial_line():
    """A descriptor for the thing's end, and a path for the gateway's."""
    line, port = os.openpty()
    tty.setraw(port)
    with os.fdopen(line, "rb"), os.fdopen(port, "rb"):
        yield line, os.ttyname(port)
