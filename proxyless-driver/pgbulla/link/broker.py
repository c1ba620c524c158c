"""Where an MQTT broker is and how to be let in, for devices, things and gateways."""

import base64
import os
import re
import ssl
from pathlib import Path
from typing import TypeAlias
from urllib.parse import unquote, urlsplit

from pgbulla.errors import InterfaceError

File: TypeAlias = str | os.PathLike[str]

_PORTS = {"mqtt": 1883, "mqtts": 8883}
_COMMON_NAME = b"\x06\x03\x55\x04\x03"  # its identifier in DER, which a tag and a length follow


class Broker:
    """`url` is mqtt:// or mqtts://, then [user@]host[:port]."""

    def __init__(self, url: str, cafile: File | None, cert: File | None, key: File | None) -> None:
        try:
            parts = urlsplit(url)
            usual = _PORTS[parts.scheme]
            self.host, self.port = parts.hostname or "", usual if parts.port is None else parts.port
            if not (self.host.encode("idna") and self.port) or parts.path.strip("/") or parts.query:
                raise ValueError
        except (KeyError, ValueError):
            forms = "mqtts://HOST[:PORT] or mqtt://HOST[:PORT]"
            raise InterfaceError(f"give the broker as {forms}") from None
        if parts.password is not None:
            raise InterfaceError("put the broker's password in BULLA_MQTT_PASSWORD, not in its URL")
        self.name = f"{parts.scheme}://{parts.netloc}"
        self.user = unquote(parts.username) if parts.username else None
        self.tls = _tls_context(cafile, cert, key) if parts.scheme == "mqtts" else None
        if not self.tls and (cafile or cert or key):
            raise InterfaceError("certificates need a broker's URL that starts with mqtts://")
        self.has_certificate = bool(cert)
        self.common_name = _common_name(cert) if cert else None


def _tls_context(cafile: File | None, cert: File | None, key: File | None) -> ssl.SSLContext:
    if key and not cert:
        raise InterfaceError("a key needs its certificate")
    roles = {"authority's certificate": cafile, "certificate": cert, "certificate's key": key}
    for role, file in roles.items():
        if file and not Path(file).exists():
            raise InterfaceError(f"cannot use {file} for TLS: the {role} is missing")
    try:
        context = ssl.create_default_context(cafile=cafile)
        if cert:
            context.load_cert_chain(cert, key)
    except OSError as error:
        files = ", ".join(str(file) for file in (cafile, cert, key) if file)
        raise InterfaceError(f"cannot use {files} for TLS: {error}") from None
    return context


def _common_name(cert: File) -> str | None:
    """For hints alone. The second name in a certificate is its subject's, after its issuer's."""
    pem = re.search(rb"BEGIN CERTIFICATE-+([\w\s+/=]+)", Path(cert).read_bytes())
    _, *names = base64.b64decode(pem[1] if pem else b"").split(_COMMON_NAME)
    return names[1][2 : 2 + names[1][1]].decode(errors="replace") if len(names) > 1 else None
