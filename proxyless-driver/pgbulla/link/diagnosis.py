"""Why a broker lets no client in, in words that say what to change.

A client's own error depends on a race: under TLS 1.3 a broker refuses a certificate after the
handshake, and the client's first write may meet a closed socket before it reads the reason. So this
makes a connection of its own, which sends nothing but a handshake.
"""

import socket
import ssl
from contextlib import suppress

from pgbulla.link.broker import Broker

_PATIENCE_SECONDS = 3
_VERDICT_SECONDS = 1
# OpenSSL's X509_V_ERR_ codes.
_WRONG_NAME, _OUT_OF_DATE = (62, 64), (9, 10)
_NOT_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE", "UNEXPECTED_EOF_WHILE_READING")
_FOREIGN = "the broker does not trust the authority that issued this client's certificate"
_REFUSALS = {
    "TLSV1_ALERT_UNKNOWN_CA": _FOREIGN,
    "TLSV1_ALERT_DECRYPT_ERROR": _FOREIGN,
    "SSLV3_ALERT_CERTIFICATE_EXPIRED": "this client's certificate, or the broker's revocation list,"
    " has expired",
    "SSLV3_ALERT_CERTIFICATE_REVOKED": "this client's certificate is revoked",
}


def diagnose(broker: Broker) -> str | None:
    """None if the broker cannot be reached, or TLS is not at fault. It takes up to some seconds."""
    try:
        raw = socket.create_connection((broker.host, broker.port), _PATIENCE_SECONDS)
    except OSError:
        return None
    with raw:
        return _try_tls(broker, broker.tls, raw) if broker.tls else _expects_tls(broker, raw)


def _expects_tls(broker: Broker, raw: socket.socket) -> str | None:
    try:
        # It trusts no authority, so a broker that speaks TLS gets as far as this error.
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_socket(
            raw, server_hostname=broker.host
        ).close()
    except ssl.SSLCertVerificationError:
        return "the broker expects TLS on this port: give its URL with mqtts://"
    except OSError:
        pass
    return None


def _try_tls(broker: Broker, context: ssl.SSLContext, raw: socket.socket) -> str | None:
    greeted = False
    try:
        with context.wrap_socket(raw, server_hostname=broker.host) as tls, suppress(TimeoutError):
            greeted = True
            tls.settimeout(_VERDICT_SECONDS)
            tls.recv(1)
    except ssl.SSLCertVerificationError as error:
        return f"{_distrust(broker, error)} (certificate verify failed: {error.verify_message})"
    except (ssl.SSLError, ConnectionError) as error:
        reason = getattr(error, "reason", None)
        if not greeted and (reason is None or reason in _NOT_TLS):
            return "the broker does not speak TLS on this port: use its TLS port, usually 8883"
        if not broker.has_certificate:
            return "the broker requires a client certificate: give one, with its key"
        return _REFUSALS.get(reason or "", f"the broker refused this client's certificate: {error}")
    except OSError:
        pass
    return None


def _distrust(broker: Broker, error: ssl.SSLCertVerificationError) -> str:
    if error.verify_code in _WRONG_NAME:
        return f"the broker's certificate is not for the name {broker.host}"
    if error.verify_code in _OUT_OF_DATE:
        return "the broker's certificate is out of date, or this machine's clock is wrong"
    return "the broker's certificate is from another authority: give that authority's as cafile"
