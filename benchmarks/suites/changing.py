"""Whole programs from launch: changing sizes and structures, first steps, and tiny scripts."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.frameworks import FRAMEWORKS
from benchmarks.harness import Options
from benchmarks.report import print_comparison, print_geometric_mean

CHANGING = [
    "ragged_transformer", "ragged_lstm", "sequence_to_sequence", "graphs", "mixture_of_experts",
    "sampling", "cached_sampling", "recurrent_cell", "policy_gradient", "adaptive_ode",
    "layer_drop", "tree_network", "image_sizes", "replay_buffer",
]  # fmt: skip
LARGE = ["densenet", "mobilenet", "diffusion", "long_lstm"]
TINY = ["suppression", "q_table", "padded_items"]


class Run(NamedTuple):
    values: list[float]
    ends: list[float]  # of each step, in seconds since the launch
    megabytes: float

    @property
    def late_step(self) -> float:
        """The mean time of a step in the last third of the job."""
        count = max(len(self.ends) // 3, 1)
        return (self.ends[-1] - self.ends[-1 - count]) / count


def launch(framework: str, name: str, kernel_cache: str, *options: object) -> Run:
    command = [sys.executable, "-m", "benchmarks.jobs", name, *map(str, options)]
    env = os.environ | {"LAZULITE_CACHE": kernel_cache}
    env["JOB_PACKAGE"] = FRAMEWORKS[framework].packages[0]
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    start = time.time()
    found = json.loads(subprocess.check_output(command, env=env, cwd=Path(__file__).parents[2]))
    return Run(found["values"], [end - start for end in found["ends"]], found["megabytes"])


def race(name: str, frameworks: list[str], seconds: float, seed: int) -> dict[str, Run]:
    """PyTorch runs for `seconds`, and lazulite takes as many steps, with an empty kernel cache."""
    runs: dict[str, Run] = {}
    limit: tuple[str, float] = "--until", time.time() + seconds
    for framework in reversed(frameworks):
        with tempfile.TemporaryDirectory() as cache:
            runs[framework] = launch(framework, name, cache, "--seed", seed, *limit)
        limit = "--steps", len(runs[framework].ends)
    return dict(reversed(runs.items()))


def run(options: Options) -> None:
    frameworks, seconds = options.among("lazulite", "pytorch"), 4 if options.quick else 8

    def races(names: list[str], seconds: float) -> dict[str, dict[str, Run]]:
        chosen = [name for name in names if name in options.jobs]
        return {name: race(name, frameworks, seconds, options.seed) for name in chosen}

    def show(title: str, note: str, runs: dict[str, dict[str, Run]], measure) -> None:
        table = {
            name.replace("_", " "): {framework: measure(run) for framework, run in row.items()}
            for name, row in runs.items()
        }
        if table:
            print_comparison(title, note, table)
            print_geometric_mean(table)

    runs = races(CHANGING, seconds)
    note = "Microseconds for a step, in the last third of the job."
    show("A late step", note, runs, lambda run: run.late_step * 1e6)
    note = "Milliseconds from launch, with an empty kernel cache."
    show("The whole job", note, runs, lambda run: run.ends[-1] * 1e3)
    show("Peak memory", "Megabytes.", runs, lambda run: run.megabytes)

    runs = {}
    for name in filter(options.jobs.__contains__, LARGE):
        with tempfile.TemporaryDirectory() as cache:
            cold = {each: launch(each, name, cache, "--steps", 20) for each in frameworks}
            runs[f"{name}, empty cache"], runs[f"{name}, warm cache"] = cold, dict(cold)
            for each in options.among("lazulite"):
                runs[f"{name}, warm cache"][each] = launch(each, name, cache, "--steps", 20)
    show("The first 20 steps", "Milliseconds from launch.", runs, lambda run: run.ends[-1] * 1e3)

    note = "Microseconds for a step, in the last third of the job."
    show("Tiny operations", note, races(TINY, seconds / 2), lambda run: run.late_step * 1e6)
