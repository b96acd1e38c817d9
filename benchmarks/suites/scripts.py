"""Whole PyTorch scripts from a folder, under `lazulite run` and under Python with PyTorch.

Each `.py` file in the folder is run without arguments, unless the folder has a `commands.txt`. Each
line of that names a script and its arguments, quoted as for a shell. Each runs in its own folder.
"""

import math
import os
import shlex
import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.harness import Options
from benchmarks.report import print_comparison, print_geometric_mean

LAUNCHERS = {"lazulite": ["-m", "lazulite", "run"], "pytorch": []}
QUICK_SECONDS = 45


def run(options: Options) -> None:
    if options.scripts is None:
        print("\nThe scripts suite needs --scripts FOLDER.")
        return
    stop = time.monotonic() + (QUICK_SECONDS if options.quick else math.inf)
    results = {}
    for script, *arguments in commands(options.scripts):
        if time.monotonic() > stop:
            break
        times = {
            framework: milliseconds(framework, options.scripts / script, arguments, options.quick)
            for framework in options.among(*LAUNCHERS)
        }
        if None not in times.values():
            results[shlex.join([script, *arguments])[:70]] = times
    if results:
        print_comparison("Scripts", "Milliseconds from launch to exit, with warm caches.", results)
        print_geometric_mean(results)


def commands(folder: Path) -> list[list[str]]:
    listed = folder / "commands.txt"
    if not listed.exists():
        return [[path.name] for path in sorted(folder.glob("*.py"))]
    lines = (shlex.split(line, comments=True) for line in listed.read_text().splitlines())
    return list(filter(None, lines))


def milliseconds(framework: str, script: Path, arguments: list[str], quick: bool) -> float | None:
    """The median over launches, after one that fills the caches; or None if the script fails."""
    command = [sys.executable, *LAUNCHERS[framework], script.name, *arguments]
    env = os.environ | {"MPLBACKEND": "Agg"}
    times = []
    for _ in range(2 if quick else 4):
        start = time.perf_counter()
        ended = subprocess.run(command, cwd=script.parent, env=env, capture_output=True, text=True)
        times.append(time.perf_counter() - start)
        if ended.returncode:
            reason = ended.stderr.strip().rpartition("\n")[2]
            print(f"{script} fails under {framework}, and is left out: {reason}", file=sys.stderr)
            return None
    return statistics.median(times[1:]) * 1e3
