"""The keyless service that carries devices' frames from MQTT and serial lines into PostgreSQL."""

from pgbulla.gateway.links import Link
from pgbulla.gateway.mqtt import MqttLink
from pgbulla.gateway.serial import SerialLink
from pgbulla.gateway.service import serve

__all__ = ["Link", "MqttLink", "SerialLink", "serve"]
