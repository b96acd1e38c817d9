"""Print results as Markdown."""

import os
import platform
import re
import statistics
from collections.abc import Iterable, Sequence
from importlib import metadata
from pathlib import Path


def print_machine(packages: Iterable[str], quick: bool) -> None:
    processor, cores = platform.processor(), os.cpu_count()
    if platform.system() == "Linux":
        models = re.findall(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
        processor = models[0] if models else processor
        cores = len(os.sched_getaffinity(0))
    versions = ", ".join(f"{name} {_version(name)}" for name in [*packages, "numpy"])
    print(f"{processor} ({platform.machine()}), {cores} logical cores, {platform.system()}.")
    print(f"Python {platform.python_version()}, {versions}.")
    if quick:
        print("Quick mode: the figures are rough.")


def print_table(title: str, note: str, header: Sequence[str], rows: list[list[str]]) -> None:
    """Print a table whose first column names the rows, and whose other columns hold figures."""
    widths = [max(3, *map(len, column)) for column in zip(header, *rows, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    print(f"\n### {title}\n\n{note}\n")
    for name, *figures in [header, rule, *rows]:
        cells = [name.ljust(widths[0]), *map(str.rjust, figures, widths[1:])]
        print(f"| {' | '.join(cells)} |", flush=True)


def print_comparison(title: str, note: str, results: dict[str, dict[str, float]]) -> None:
    """Print `results[row][framework]`, and each peer's figure as a multiple of lazulite's."""
    columns = list(next(iter(results.values())))
    rows = [
        [name, *(_figure(figures, column) for column in columns)]
        for name, figures in results.items()
    ]
    if "lazulite" in columns and len(columns) > 1:
        note += " In brackets: the peer's figure over lazulite's."
    print_table(title, note, ["", *columns], rows)


def print_geometric_mean(results: dict[str, dict[str, float]]) -> None:
    """Sum up PyTorch's times as multiples of lazulite's, over the rows that have both."""
    ratios = {
        name: row["pytorch"] / row["lazulite"]
        for name, row in results.items()
        if {"pytorch", "lazulite"} <= row.keys()
    }
    if ratios:
        worst = min(ratios, key=ratios.__getitem__)
        mean = statistics.geometric_mean(ratios.values())
        print(f"\nGeometric mean: {mean:.2f}x. Worst: {ratios[worst]:.2f}x, for {worst}.")


def _figure(figures: dict[str, float], column: str) -> str:
    if column not in figures:
        return ""
    value = figures[column]
    text = f"{value:,.0f}" if value >= 100 else f"{value:.1f}"
    if column == "lazulite" or "lazulite" not in figures:
        return text
    return f"{text} ({value / figures['lazulite']:.2f}x)"


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "from source"
