"""Nothing secret reaches the server's files, logs or traffic."""

import json
import select
import socket
import socketserver
import threading
from contextlib import closing

from psycopg.conninfo import conninfo_to_dict, make_conninfo

from support.servers import temporary_database
from support.world import World

VALUE, CONSTANT, ALIAS, NUMBER = "canary-value", "canary-constant", "canary_alias", 7390215846173905


def test_canaries(server, tmp_path):
    traffic, target = [], f"{conninfo_to_dict(server.dsn)['host']}/.s.PGSQL.5432"

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.socket(socket.AF_UNIX) as upstream:
                upstream.connect(target)
                other = {self.request: upstream, upstream: self.request}
                while data := (ready := select.select(other, [], [])[0][0]).recv(1 << 16):
                    traffic.append(data)
                    other[ready].sendall(data)

    file = tmp_path / "rows.csv"
    file.write_text(f"d,ts,k,n\nseen-device,2024-01-02 00:00,{VALUE},{NUMBER}\n")
    with (
        temporary_database(server) as dsn,
        socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay,
    ):
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        relayed = make_conninfo(
            dsn, host="127.0.0.1", port=relay.server_address[1], options="-c log_statement=all"
        )
        try:
            with closing(World(relayed, tmp_path / "keys")) as world:
                world.conn.execute(
                    "CREATE TABLE t (d text, ts timestamptz, k text, n bigint)"
                    " WITH (device = 'd', time = 'ts', key = 'k')"
                )
                world.conn.execute(
                    f"INSERT INTO t VALUES ('seen-device', now(), '{VALUE}', {NUMBER})"
                )
                assert world.bulla("load", "t", file).status == 0
                assert world.conn.latest("t", VALUE)[3] == NUMBER
                for query in (
                    f"SELECT max(n) AS {ALIAS} FROM t WHERE d <> '{CONSTANT}'",
                    f"SELECT * FROM t WHERE k IN ('{VALUE}', '{CONSTANT}') AND n = {NUMBER}",
                ):
                    assert str(NUMBER) in world.bulla("sql", query).out
                assert world.bulla("sql", f"SELECT * FROM {ALIAS}").status == 1
                assert world.audit().findings == []
                world.raw.execute("CHECKPOINT")
                [(oid,)] = world.raw.execute(
                    "SELECT oid FROM pg_database WHERE datname = current_database()"
                )
        finally:
            relay.shutdown()
        stored = [
            *(server.data / "base" / str(oid)).iterdir(),
            *(server.data / "pg_wal").glob("0*"),
        ]
        places = [
            b"".join(traffic),
            server.log.read_bytes(),
            b"".join(p.read_bytes() for p in stored),
        ]
    master = bytes.fromhex(json.loads((tmp_path / "keys" / "owner.json").read_text())["master"])
    secrets = [str(text).encode() for text in (VALUE, CONSTANT, ALIAS, NUMBER)]
    secrets += [master, NUMBER.to_bytes(8, "little"), NUMBER.to_bytes(8, "big")]
    for place in places:
        assert b"seen-device" in place
        assert [s for s in secrets if s in place or s.hex().encode() in place] == []
