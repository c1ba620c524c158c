"""MQTT and serial lines, for devices, things and gateways alike."""
