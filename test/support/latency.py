"""A relay in front of a server's socket, which delays each reply and counts the round trips."""

import socket
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue

from psycopg.conninfo import conninfo_to_dict, make_conninfo


class Relay:
    """A round trip is a request that the client sends after it has heard from the server."""

    def __init__(self, dsn, delay):
        self.dsn, self.delay, self.trips, self._heard = dsn, delay, 0, True
        self.received = 0

    def carry(self, client, target):
        with client, socket.socket(client.family) as server:
            if client.family == socket.AF_INET:
                for end in (client, server):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            server.connect(target)
            replies = SimpleQueue()
            for job in (
                lambda: self._collect(server, replies),
                lambda: self._deliver(replies, client),
            ):
                threading.Thread(target=job, daemon=True).start()
            with suppress(OSError):
                while data := client.recv(1 << 16):
                    self.trips, self._heard = self.trips + self._heard, False
                    server.sendall(data)
                server.shutdown(socket.SHUT_RDWR)

    def _collect(self, server, replies):
        with suppress(OSError):
            while data := server.recv(1 << 20):
                self.received += len(data)
                replies.put((time.monotonic() + self.delay, data))
        replies.put(None)

    def _deliver(self, replies, client):
        with suppress(OSError):
            for due, data in iter(replies.get, None):
                time.sleep(max(due - time.monotonic(), 0))
                self._heard = True
                client.sendall(data)
            client.shutdown(socket.SHUT_RDWR)


@contextmanager
def relayed(dsn, delay=0.0):
    """Connect to the relay's `dsn`. `delay` is the time of a round trip, in seconds."""
    place = conninfo_to_dict(dsn)
    name = f".s.PGSQL.{place['port']}"
    family = socket.AF_UNIX if place["host"].startswith("/") else socket.AF_INET
    with tempfile.TemporaryDirectory() as directory, socket.socket(family) as listener:
        if family == socket.AF_UNIX:
            listener.bind(str(Path(directory, name)))
            target, moved = str(Path(place["host"], name)), {"host": directory}
        else:
            listener.bind(("127.0.0.1", 0))
            target, moved = (place["host"], int(place["port"])), {"port": listener.getsockname()[1]}
        listener.listen()
        relay = Relay(make_conninfo(dsn, **moved), delay)

        def accept():
            with suppress(OSError):
                while True:
                    arguments = listener.accept()[0], target
                    threading.Thread(target=relay.carry, args=arguments, daemon=True).start()

        threading.Thread(target=accept, daemon=True).start()
        yield relay
        listener.shutdown(socket.SHUT_RDWR)
