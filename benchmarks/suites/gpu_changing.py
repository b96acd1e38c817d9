"""The jobs whose sizes or structure change, on an NVIDIA GPU, beside PyTorch eager."""

import os

from benchmarks.harness import Options
from benchmarks.report import print_comparison, print_geometric_mean
from benchmarks.suites.changing import CHANGING, race
from benchmarks.suites.gpu import DEVICE, first_card, table


def run(options: Options) -> None:
    names = [name for name in CHANGING if name in options.jobs]
    if not names or not (card := first_card()):
        return
    found = table(options, late_step, names, "lazulite", "pytorch")
    note = f"Microseconds for a step, in the last third of the job ({card})."
    print_comparison("Changing work on the GPU", note, found)
    print_geometric_mean(found)


def late_step(framework: str, name: str, quick: bool) -> float:
    os.environ["JOB_DEVICE"] = DEVICE
    return race(name, [framework], 5 if quick else 15, seed=0)[framework].late_step * 1e6
