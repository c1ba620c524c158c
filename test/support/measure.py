"""Timing for the benchmarks."""

import statistics
import time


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
