"""Bulla on a server that behaves as a rented one does."""

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from support.latency import relayed
from support.manual import following

EXAMPLE = "postgresql://me:secret@db.example.com/sensors?sslmode=require"
LIMITS = {"statement_timeout": "20s", "idle_session_timeout": "300ms"}


@pytest.fixture
def exports(tmp_path):
    (tmp_path / "exports").mkdir()
    for station in ("Dongsi", "roof"):
        rows = [f"{station},2016-01-01 {hour:02}:00,{hour}.5" for hour in range(24)]
        (tmp_path / f"exports/{station}.csv").write_text("\n".join(["station,ts,pm25", *rows]))
    return tmp_path


def test_guide(rented, server, dsn, exports, monkeypatch):
    monkeypatch.setenv("BULLA_KEYS", str(exports / "keys"))
    direct = rented.database(**LIMITS)
    with pytest.raises(psycopg.OperationalError, match="no encryption"):
        psycopg.connect(make_conninfo(direct, sslmode="disable"))
    with (
        relayed(direct, 0.020) as far,
        following("docs/guides/rented.md", exports, spell={EXAMPLE: far.dsn}) as page,
    ):
        assert "installed the SQL edition, since " in page.run(2)
        answer = page.run(2)
        assert "verdict: complete: air" in answer and answer.count("12.0000") == 2
        assert "48 records" in page.run()
        assert "COMMIT" in page.run(2, ADMIN_DSN=dsn)
        assert "moved from the SQL edition" in page.run(ADMIN_DSN=dsn)
