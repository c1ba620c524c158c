"""A device's ways to a gateway. Both reconnect by themselves, and may lose frames."""

import logging
import os
import time
from collections import deque
from collections.abc import Callable
from typing import Any

import paho.mqtt.client as mqtt
import serial
from paho.mqtt.enums import CallbackAPIVersion

from pgbulla.link import names, slip
from pgbulla.link.broker import Broker, File
from pgbulla.link.diagnosis import diagnose

_QUEUED = 1024
log = logging.getLogger("pgbulla.link")


class MqttLink:
    """`problem` says why the link is down, and `doubt` why it may be up and yet carry nothing.

    `heard` is called when there is work.
    """

    def __init__(self, broker: Broker, name: str, heard: Callable[[], None]) -> None:
        self.problem = self._unreachable = f"cannot connect to {broker.name}"
        self._broker, self._name, self._heard = broker, name, heard
        self.doubt, self._logged, self._answered, self._closing = "", "", False, False
        if broker.common_name not in (None, name):
            self.doubt = (
                f"the certificate is for the name {broker.common_name!r}, and Bulla's set-up of a"
                f" broker carries this link only for {name}"
            )
            log.warning("%s", self.doubt)
        self._inbox: deque[bytes] = deque(maxlen=_QUEUED)
        self._client = client = mqtt.Client(CallbackAPIVersion.VERSION2, name)
        if broker.tls:
            client.tls_set_context(broker.tls)
        if broker.user:
            client.username_pw_set(broker.user, os.environ.get("BULLA_MQTT_PASSWORD"))
        client.on_connect, client.on_subscribe = self._on_connect, self._on_subscribe
        client.on_disconnect, client.on_message = self._on_disconnect, self._on_message
        client.on_connect_fail = self._on_disconnect
        client.max_queued_messages_set(_QUEUED)
        client.max_inflight_messages_set(_QUEUED)
        client.reconnect_delay_set(1, 30)
        client.connect_async(broker.host, broker.port)

    def open(self) -> None:
        self._client.loop_start()

    def send(self, frame: bytes) -> bool:
        topic = names.topic(self._name, "up")
        return not self.problem and not self._client.publish(topic, frame, 1).rc

    def receive(self) -> bytes:
        return self._inbox.popleft() if self._inbox else b""

    def close(self) -> None:
        self._closing = True
        self._client.disconnect()
        self._client.loop_stop()

    def _on_connect(self, client: mqtt.Client, _: Any, __: Any, reason: Any, ___: Any) -> None:
        self._answered = True
        if reason.is_failure:
            self._report(f"the broker refused the connection: {reason}")
        else:
            client.subscribe(names.topic(self._name, "down"), 1)

    def _on_subscribe(self, _: Any, __: Any, ___: Any, reasons: Any, ____: Any) -> None:
        self._report("the broker refused the subscription" if reasons[0].is_failure else "")
        self._heard()

    def _on_disconnect(self, *_: Any) -> None:
        self.problem = self.problem or self._unreachable
        if not (self._answered or self._closing):
            why = diagnose(self._broker)
            self._report(f"{self._unreachable}: {why}" if why else self._unreachable)
        self._answered = False

    def _report(self, problem: str) -> None:
        if problem and problem != self._logged:
            log.warning("%s", problem)
        self.problem = self._logged = problem

    def _on_message(self, _: Any, __: Any, message: mqtt.MQTTMessage) -> None:
        self._inbox.append(bytes(message.payload))
        self._heard()


class SerialLink:
    """It never waits for the line, since appends would wait with it."""

    def __init__(self, path: str, baud: int) -> None:
        self.problem = self.doubt = ""
        self._port = serial.Serial(None, baud, timeout=0, exclusive=True)
        self._unsent = memoryview(b"")
        self._port.port = path
        self._decoder, self._retry_at = slip.Decoder(names.MAX_FRAME), 0.0
        self._inbox: deque[bytes] = deque()

    def open(self) -> None:
        if self._port.is_open or time.monotonic() < self._retry_at:
            return
        try:
            self._port.open()
            self.problem = ""
        except OSError as error:
            self._failed(error)

    def send(self, frame: bytes) -> bool:
        self._write()
        if self._unsent or not self._port.is_open:
            return False
        self._unsent = memoryview(slip.encode(frame))
        self._write()
        return True

    def _write(self) -> None:
        # pyserial opens the port without blocking, but its write() spins until there is room.
        try:
            if self._unsent:
                self._unsent = self._unsent[os.write(self._port.fileno(), self._unsent) :]
        except BlockingIOError:
            pass
        except OSError as error:
            self._failed(error)

    def receive(self) -> bytes:
        self.open()
        self._write()
        if self._port.is_open and not self._inbox:
            try:
                self._inbox += self._decoder.feed(self._port.read(65_536))
            except OSError as error:
                self._failed(error)
        return self._inbox.popleft() if self._inbox else b""

    def close(self) -> None:
        self._unsent = memoryview(b"")
        self._port.close()

    def _failed(self, error: OSError) -> None:
        self.problem, self._retry_at = str(error), time.monotonic() + 1
        self.close()


def make_link(
    name: str,
    heard: Callable[[], None],
    url: str | None,
    tls_files: tuple[File | None, File | None, File | None],
    port: File | None,
    baud: int,
) -> MqttLink | SerialLink:
    """Over the serial port if one is given, and else to the broker. It is not open yet."""
    if port:
        return SerialLink(os.fspath(port), baud)
    return MqttLink(Broker(url or "", *tls_files), name, heard)
