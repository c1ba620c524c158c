import subprocess

from support import ROOT

REGRESSIONS = {
    "a peak of the wrong height": ("frames", "fe2b0002190000ecad00"),
    "a point with a small coordinate": ("proofs", "ff0014" + "00" * 31),
}


def test_a_short_seeded_run_of_every_target(tmp_path):
    for name, (target, data) in REGRESSIONS.items():
        (tmp_path / f"{target}.corpus").mkdir(exist_ok=True)
        (tmp_path / f"{target}.corpus" / name).write_bytes(bytes.fromhex(data))
    command = [
        "make",
        "-j2",
        "fuzz",
        "ONLY=",
        f"FUZZ_DIR={tmp_path}",
        "FUZZ_OPTIONS=-seed=1 -runs=300",
    ]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    sources = [*ROOT.glob("test/fuzz/*.c"), *ROOT.glob("test/fuzz/fuzz_*.py")]
    assert done.stdout.count("DONE") == len(sources) == 6
