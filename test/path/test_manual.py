from contextlib import ExitStack

import pgbulla
from support.broker import temporary_broker
from support.manual import AIR, following


def test_the_page(world, tmp_path):
    world.conn.execute(AIR)
    assert world.bulla("device", "add", "air", "roof", "-o", tmp_path / "blob").status == 0
    for name in ("valley", "depot"):
        assert world.bulla("path", "keygen", name, "--directory", tmp_path).status == 0
    with ExitStack() as stack:
        urls = {
            f"mqtts://{name}": stack.enter_context(temporary_broker()).url
            for name in ("mast", "valley", "depot")
        }
        page = stack.enter_context(
            following("docs/guides/paths.md", tmp_path, world.environment, urls)
        )
        page.run(3)
        for _ in urls:
            page.start()
        mast = urls["mqtts://mast"]
        with pgbulla.Device(tmp_path / "blob", tmp_path / "journal", mqtt=mast) as roof:
            roof.append({"pm25": 1})
            roof.flush(90)
    verdict = world.conn.execute("SELECT pm25 FROM air").verdict
    assert "1 newest seal and 1 epoch read endorsed by mast [" in str(verdict)
