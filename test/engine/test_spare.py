"""The private PostgreSQL that a command starts before it knows which one it needs."""

from contextlib import closing

import pytest

from pgbulla.postgres import cluster, spare

BYTES, LETTERS = {"lc-ctype": "C"}, {"lc-ctype": "C.UTF-8"}


@pytest.mark.parametrize("last", [None, "gone", BYTES, LETTERS])
def test_a_wrong_guess_is_never_used(last):
    note = cluster.local_directory() / "template.last"
    note.unlink(missing_ok=True)
    if last:
        name = last if last == "gone" else spare.template(last).name
        note.parent.mkdir(exist_ok=True)
        note.write_text(name)
    spare.start_early()
    [early] = spare._spares
    with closing(spare.private_server(LETTERS)) as server, server.connect("analyst") as conn:
        assert conn.execute("SELECT upper('é')").fetchone() == ("É",)
        assert note.read_text() == spare.template(LETTERS).name
        if not early.exception():
            assert early.result()[1].directory.exists() == (last == LETTERS)
