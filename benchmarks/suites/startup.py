"""The time from launching Python to the end of an import, and of a first few training steps."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.frameworks import FRAMEWORKS
from benchmarks.harness import Options
from benchmarks.report import print_comparison

# A script of its own, so that the time includes none of this package's imports.
TRAIN = """
import {package} as lib
from {package} import nn, optim
from {package}.nn import functional as F

model = nn.Sequential(
    nn.Linear(784, 100), nn.ReLU(), nn.Linear(100, 100), nn.ReLU(), nn.Linear(100, 10)
)
opt = optim.Adam(model.parameters())
x, y = lib.rand(100, 784), lib.tensor([i % 10 for i in range(100)])
for _ in range(20):
    opt.zero_grad()
    loss = F.cross_entropy(model(x), y)
    loss.backward()
    opt.step()
assert loss.item() < 2.3
"""


def run(options: Options) -> None:
    repeats = 1 if options.quick else 7
    warm, cold = {}, {}
    for framework in options.among("lazulite", "pytorch"):
        script = TRAIN.format(package=FRAMEWORKS[framework].packages[0])
        warm[framework] = cold[framework] = milliseconds(script, repeats)
        if framework == "lazulite":
            cold[framework] = milliseconds(script, repeats, cold=True)
    if warm:
        note = "Milliseconds from launch to the end of 20 steps of an MLP with Adam."
        print_comparison("Start-up", note, {"warm kernel cache": warm, "cold kernel cache": cold})

    packages = [*options.among("lazulite"), "numpy"]
    imports = {package: milliseconds(f"import {package}", 3 * repeats) for package in packages}
    if "lazulite" in packages:  # most of the package is loaded only now
        imports["lazulite.Tensor"] = milliseconds("from lazulite import Tensor", 3 * repeats)
    note = "Milliseconds from launch to the end of the import."
    print_comparison("Import", note, {"import": imports})


def milliseconds(script: str, repeats: int, cold: bool = False) -> float:
    """The median over launches, after one that fills the file, bytecode and kernel caches."""
    with tempfile.TemporaryDirectory() as folder:
        times = [launch(script, Path(folder, str(i if cold else 0))) for i in range(1 + repeats)]
    return statistics.median(times[1:]) * 1e3


def launch(script: str, kernel_cache: Path) -> float:
    """Seconds to the script's last line. The interpreter's shutdown does not count."""
    command = [sys.executable, "-c", f"{script}\nimport time; print(time.time())"]
    env = os.environ | {"LAZULITE_CACHE": str(kernel_cache)}
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    start = time.time()
    return float(subprocess.check_output(command, env=env)) - start
