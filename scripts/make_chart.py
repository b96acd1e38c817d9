"""Draw docs/speed.svg from the first table of docs/performance.md."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

DOCS = Path(__file__).parent.parent / "docs"
COLOURS = {"plain loop": "#2a4fa2", "captured lz.fit": "#7fa3e8"}


def ratios() -> dict[str, list[float]]:
    """Each network's median ratios, for the plain loop and for a captured `fit`."""
    page = (DOCS / "performance.md").read_text("utf-8")
    table = re.findall(r"(?m)(?:^\|.*\n)+", page)[0]
    rows = re.findall(r"(?m)^\| `(\w+)` \|(.*)$", table)
    found = {name: re.findall(r"([\d.]+)x", cells) for name, cells in rows}
    return {name: [float(loop), float(captured)] for name, (loop, _, captured) in found.items()}


def main() -> None:
    found = ratios()
    places = np.arange(len(found))
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "lazulite"}
    figure, axes = plt.subplots(figsize=(7, 3.2), layout="constrained")
    for i, (label, colour) in enumerate(COLOURS.items()):
        widths = [row[i] for row in found.values()]
        bars = axes.barh(places + 0.4 * i - 0.2, widths, 0.38, color=colour, label=label)
        axes.bar_label(bars, fmt="%.1fx", padding=3)
    axes.axvline(1, color="grey", linewidth=1)
    axes.set_yticks(places, list(found))
    axes.invert_yaxis()
    axes.set_xlabel("Training speed over the fastest of PyTorch and JAX, on two CPU cores")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper right")
    figure.savefig(DOCS / "speed.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
