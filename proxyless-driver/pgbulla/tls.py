"""TLS towards a broker, for devices and gateways."""

import os
import ssl
from typing import TypeAlias

from pgbulla.errors import InterfaceError

File: TypeAlias = str | os.PathLike[str]


def tls_context(cafile: File | None, cert: File | None, key: File | None) -> ssl.SSLContext:
    if key and not cert:
        raise InterfaceError("a key needs its certificate")
    try:
        context = ssl.create_default_context(cafile=cafile)
        if cert:
            context.load_cert_chain(cert, key)
    except OSError as error:
        files = ", ".join(str(file) for file in (cafile, cert, key) if file)
        raise InterfaceError(f"cannot use {files} for TLS: {error}") from None
    return context
