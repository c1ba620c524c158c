"""Draws docs/reference/benchmarks.svg from the tables of docs/reference/benchmarks.md."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

PAGE = Path(__file__).parents[2] / "docs/reference/benchmarks.md"
ROW = re.compile(r"^\| (.+?) \| (([\d,.]+)[^|]*) \| at (most|least) ([\d,.]+)", re.MULTILINE)


def margins():
    """By what factor each figure beats its target."""
    for name, shown, figure, side, target in ROW.findall(PAGE.read_text()):
        figure, target = (float(number.replace(",", "")) for number in (figure, target))
        if figure and target:
            yield f"{name}: {shown}", figure / target if side == "least" else target / figure


if __name__ == "__main__":
    names, factors = zip(*margins(), strict=True)
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "bulla", "font.size": 8})
    _, axes = plt.subplots(figsize=(9, 0.17 * len(names) + 0.8), layout="constrained")
    colours = ["tab:blue" if factor >= 1 else "tab:red" for factor in factors]
    axes.barh(range(len(names)), [f - 1 for f in factors], left=1, color=colours, tick_label=names)
    axes.set(xscale="log", ylim=(len(names), -1), xlabel="times better than the target")
    axes.set_xticks([0.25, 0.5, 1, 2, 4, 8], ["0.25", "0.5", "1", "2", "4", "8"])
    axes.minorticks_off()
    axes.axvline(1, color="black", linewidth=0.8)
    plt.savefig(PAGE.with_suffix(".svg"), metadata={"Date": None, "Creator": None})
