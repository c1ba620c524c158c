"""The keyless service that carries devices' frames from MQTT and serial lines into PostgreSQL."""

from pgbulla.gateway.service import serve
from pgbulla.link.listening import Link
from pgbulla.link.mqtt import MqttLink
from pgbulla.link.serial import SerialLink

__all__ = ["Link", "MqttLink", "SerialLink", "serve"]
