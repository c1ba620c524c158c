"""Mosquitto on loopback: open to all, or set up as mosquitto/ has it."""

import getpass
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from support import ROOT

SETUP = ROOT / "mosquitto"
TLS_OPTIONS = ("certfile", "keyfile", "cafile", "crlfile", "tls_", "require_", "use_", "acl_")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, what, seconds=30):
    """Returns the first true value of `condition`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.02)
    return value


class Broker:
    def __init__(self, directory, tls=False):
        self.directory, self.port = directory, free_port()
        self.url = f"{'mqtts' if tls else 'mqtt'}://127.0.0.1:{self.port}"
        self.log = directory / "log"
        lines = (SETUP / "mosquitto.conf").read_text().splitlines()
        if tls:
            self.authority("init", "127.0.0.1")
            shutil.copy(SETUP / "acl", directory)
        else:
            lines = [line for line in lines if not line.startswith(TLS_OPTIONS)]
            lines[lines.index("allow_anonymous false")] = "allow_anonymous true"
        text = "\n".join(lines).replace("/etc/mosquitto/bulla", str(self.directory))
        text = text.replace("listener 8883", f"listener {self.port} 127.0.0.1")
        (self.directory / "mosquitto.conf").write_text(f"{text}\nuser {getpass.getuser()}\n")

    def authority(self, *arguments):
        command = [SETUP / "authority", self.directory, *arguments]
        subprocess.run(command, check=True, capture_output=True, text=True)

    def credentials(self, name):
        """The authority's certificate, and a client's certificate and key."""
        return [str(self.directory / file) for file in ("ca.crt", f"{name}.crt", f"{name}.key")]

    def tls_options(self, name, options=("--cafile", "--cert", "--key")):
        """The same, as options of a gateway or of Mosquitto's clients."""
        return [word for pair in zip(options, self.credentials(name), strict=True) for word in pair]

    def start(self):
        with self.log.open("w") as log:
            command = ["/usr/sbin/mosquitto", "-c", self.directory / "mosquitto.conf"]
            self.process = subprocess.Popen(command, stderr=log)
        wait_for(lambda: " running" in self.log.read_text() or self.process.poll(), "Mosquitto")
        assert self.process.poll() is None, self.log.read_text()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.kill()
        self.start()


@contextmanager
def temporary_broker(tls=False):
    with tempfile.TemporaryDirectory(prefix="bulla-broker-") as directory:
        broker = Broker(Path(directory), tls)
        broker.start()
        try:
            yield broker
        finally:
            broker.kill()
