"""Timing for the benchmarks."""

import statistics
import subprocess
import sys
import time

# A child's peak memory starts at its parent's, so a small process does the measuring.
METER = """import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def metered(world, *command):
    """Seconds and peak megabytes, from a checkpoint on."""
    world.raw.execute("CHECKPOINT")
    words = [sys.executable, "-c", METER, *map(str, command)]
    done = subprocess.run(words, env=world.environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    seconds, kilobytes = map(float, done.stdout.split())
    return seconds, kilobytes * 1024 / 1e6


def interleaved(*jobs, rounds=5, before=None, clock=time.perf_counter):
    """The median seconds of each job, run in turn so that all meet the same machine."""
    seconds = [[] for _ in jobs]
    for _ in range(rounds):
        for job, taken in zip(jobs, seconds, strict=True):
            if before:
                before(job)
            start = clock()
            job()
            taken.append(clock() - start)
    return [statistics.median(taken) for taken in seconds]


def report(measure, figure, *, at_most=None, at_least=None, unit="x", detail=""):
    """Prints one row of the table in docs/reference/benchmarks.md."""
    target = met = ""
    if at_most is not None:
        target, met = f"at most {at_most:,}{unit}", "yes" if figure <= at_most else "NO"
    if at_least is not None:
        target, met = f"at least {at_least:,}{unit}", "yes" if figure >= at_least else "NO"
    shown = f"{figure:,.2f}" if figure < 100 and isinstance(figure, float) else f"{figure:,.0f}"
    print(f"| {measure} | {shown}{unit} | {target} | {met} | {detail} |", flush=True)
