"""Runs the benchmarks: every bench_*.py here, or those named on the command line."""

import importlib
import sys
from pathlib import Path

HERE = Path(__file__).parent

if __name__ == "__main__":
    sys.path.insert(0, str(HERE.parent))
    names = sys.argv[1:] or sorted(p.stem.removeprefix("bench_") for p in HERE.glob("bench_*.py"))
    for name in names:
        print(f"\n## {name}\n\n| measure | figure | target | met | detail |\n|---|---|---|---|---|")
        importlib.import_module(f"bench_{name}").main()
