"""The gateway's Prometheus metrics, but for its links'. No label takes its value from a frame."""

from prometheus_client import Counter, Histogram, start_http_server

from pgbulla.errors import OperationalError

repeats = Counter("bulla_gateway_repeats", "Frames for a position that was taken", ["table"])
records = Counter("bulla_gateway_records", "Records sealed and committed", ["table"])
epochs = Counter("bulla_gateway_epochs", "Epochs accepted and committed", ["table"])
placed = Counter("bulla_gateway_tokens_placed", "Order tokens that devices placed", ["table"])
set_aside = Counter("bulla_gateway_set_aside", "Frames set aside", ["reason"])
errors = Counter("bulla_gateway_database_errors", "Statements that failed")
batch_seconds = Histogram("bulla_gateway_batch_seconds", "Time taken to commit a batch")


def publish(port: int) -> str:
    """Serves the metrics on loopback, and returns their URL."""
    try:
        server, _ = start_http_server(port, "127.0.0.1")
    except OSError as error:
        raise OperationalError(f"cannot serve metrics on port {port}: {error.strerror}") from None
    return f"http://127.0.0.1:{server.server_port}/metrics"
