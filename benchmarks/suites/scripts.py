"""Whole PyTorch scripts from a folder, under `lazulite run` and under Python with PyTorch.

Each `.py` file in the folder is run without arguments, unless the folder has a `commands.txt`. Each
line of that names a script and its arguments, quoted as for a shell. Each runs in its own folder.
With `--quick`, each is timed once. They are taken in a random order until `--minutes` are up.
"""

import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import Options, for_a_while
from benchmarks.report import print_comparison, print_geometric_mean

LAUNCHERS = {"lazulite": ["-m", "lazulite", "run"], "pytorch": []}


def run(options: Options) -> None:
    if options.scripts is None:
        print("\nThe scripts suite needs --scripts FOLDER.")
        return
    chosen, warm, cold = commands(options.scripts), {}, {}
    for script, *arguments in for_a_while(chosen, options):
        try:
            times = {
                framework: launches(framework, options.scripts / script, arguments, options.quick)
                for framework in options.among(*LAUNCHERS)
            }
        except subprocess.CalledProcessError as error:
            reason = error.stderr.strip().rpartition("\n")[2]
            print(f"`{shlex.join(error.cmd)}` fails, and is left out: {reason}", file=sys.stderr)
            continue
        name = shlex.join([script, *arguments])
        print(name, {key: list(map(round, taken)) for key, taken in times.items()}, file=sys.stderr)
        name = name if name[:70] in warm else name[:70]
        warm[name] = {key: statistics.median(taken[1:] or taken) for key, taken in times.items()}
        cold[name] = warm[name] | {key: times[key][0] for key in options.among("lazulite")}
    for results, cache in ((warm, "a warm"), (cold, "an empty")) if warm else ():
        note = "Milliseconds from launch to exit."
        print_comparison(f"Scripts, with {cache} kernel cache", note, dict(sorted(results.items())))
        print_geometric_mean(results)


def commands(folder: Path) -> list[list[str]]:
    listed = folder / "commands.txt"
    if not listed.exists():
        return [[path.name] for path in sorted(folder.glob("*.py"))]
    lines = (shlex.split(line, comments=True) for line in listed.read_text().splitlines())
    return list(filter(None, lines))


def launches(framework: str, script: Path, arguments: list[str], quick: bool) -> list[float]:
    """The milliseconds of each launch. Under lazulite, the first has no kernels yet."""
    command, times = [sys.executable, *LAUNCHERS[framework], script.name, *arguments], []
    with tempfile.TemporaryDirectory() as cache:
        env = os.environ | {"MPLBACKEND": "Agg", "LAZULITE_CACHE": cache}
        env.pop("PYTHONDONTWRITEBYTECODE", None)
        for _ in range(1 + (framework == "lazulite") if quick else 4):
            start = time.perf_counter()
            subprocess.run(
                command, cwd=script.parent, env=env, capture_output=True, text=True, check=True
            )
            times.append(1e3 * (time.perf_counter() - start))
    return times
