"""Test and time the CUDA back end in under ten minutes, the most telling parts first.

It uses no network. Each step writes its own log as it runs, and adds a line to summary.md when it
ends. A step that outlasts its time is stopped, and the rest still run.
"""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import sysconfig
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import isolated


class Step(NamedTuple):
    name: str
    seconds: float
    command: list[str]


def _tests(*files: str) -> list[str]:
    paths = [f"tests/cuda/test_{name}.py" for name in files]
    return [sys.executable, "-m", "pytest", "--device=cuda", "-v", "--tb=short", *paths]


def _times(suite: str, *frameworks: str) -> list[str]:
    return [sys.executable, "-m", "benchmarks", suite, "--quick", "--frameworks", *frameworks]


# CuPy raises for each call that fails, and libraries probe the driver with calls that may.
_SANITIZER = ["compute-sanitizer", "--error-exitcode=1", "--report-api-errors=no"]
_WHEELS = Path(sysconfig.get_path("platlib"), "nvidia", "cu13", "bin")
_WORKERS = ["-n4", "--dist=loadgroup"]  # most of a test's time goes into compiling
_JOBS = ["--jobs", "ragged_transformer", "ragged_lstm", "graphs", "sampling"]
STEPS = [
    Step("training", 40, [*_tests("programs", "transfers", "errors"), *_WORKERS]),
    Step("libraries", 50, [*_tests("libraries"), *_WORKERS]),
    Step("kernels", 50, [*_tests("kernels", "random_graphs", "sizes", "quantized"), *_WORKERS]),
    Step("beside-pytorch", 90, _times("gpu", "lazulite", "pytorch")),
    Step("larger-models", 90, _times("gpu_models", "lazulite", "pytorch")),
    Step("sanitizer", 50, [*_SANITIZER, *_tests("random_graphs")]),
    Step("races", 23, [*_SANITIZER, "--tool=racecheck", *_tests("kernels"), "-k", "test_sums"]),
    Step("changing-sizes", 60, [*_times("gpu_changing", "lazulite", "pytorch"), *_JOBS]),
    Step("beside-compilers", 90, _times("gpu", "torch.compile", "jax.jit")),
    Step("capture", 30, [*_tests(), "tests/test_capture.py", *_WORKERS]),
]


def run(steps: Sequence[Step], folder: Path) -> bool:
    """Whether every step finished and passed."""
    folder.mkdir(parents=True, exist_ok=True)
    passed = True
    with (folder / "summary.md").open("w", buffering=1, encoding="utf-8") as summary:
        for number, step in enumerate(steps, 1):
            log, began = folder / f"{number}-{step.name}.log", time.monotonic()
            outcome = _outcome(step, log)
            passed &= outcome == "passed"
            for stream in (summary, sys.stdout):
                print(f"- {log.name}: {outcome}, {time.monotonic() - began:.0f} s", file=stream)
    return passed


def _outcome(step: Step, log: Path) -> str:
    settings = os.environ | {"HF_HUB_OFFLINE": "1", "PYTHONUNBUFFERED": "1"}
    settings["PATH"] = os.pathsep.join([*os.get_exec_path(), str(_WHEELS)])
    with log.open("wb") as file:
        try:
            process = subprocess.Popen(
                step.command, stdout=file, stderr=file, env=settings, start_new_session=True
            )
        except FileNotFoundError:
            return f"not run, as {step.command[0]} is missing"
    try:
        return "failed" if process.wait(step.seconds) else "passed"
    except subprocess.TimeoutExpired:
        process.send_signal(signal.SIGINT)  # pytest then prints the failures so far
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(2)
        return "stopped unfinished"
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # with its workers
        process.wait()


def main() -> None:
    from lazulite import cuda

    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_check", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/gpu"), metavar="FOLDER")
    parser.add_argument("--patience", type=float, default=1, help="a factor for each step's time")
    args = parser.parse_args()
    if not isolated(cuda.is_available):
        parser.exit(1, "There is no NVIDIA GPU, or CuPy is missing.\n")
    steps = [step._replace(seconds=step.seconds * args.patience) for step in STEPS]
    sys.exit(not run(steps, args.out))


if __name__ == "__main__":
    main()
