"""Time lazulite beside PyTorch and JAX, each in its own process, and print Markdown tables."""

import argparse
import dataclasses
import importlib
import math
import os
import pkgutil
from importlib.util import find_spec
from pathlib import Path

from benchmarks import suites
from benchmarks.frameworks import FRAMEWORKS, Loop, packages
from benchmarks.harness import Options
from benchmarks.models import MODELS
from benchmarks.networks import NETWORKS
from benchmarks.report import print_machine
from benchmarks.suites import changing

SUITES = [module.name for module in pkgutil.iter_modules(suites.__path__)]
LOOPS = [loop.name.lower() for loop in Loop]
AVX2 = {
    "LAZULITE_TARGET": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(SUITES))
    filters = {"--networks": NETWORKS, "--models": MODELS, "--frameworks": FRAMEWORKS}
    filters["--jobs"] = dict.fromkeys([*changing.CHANGING, *changing.LARGE, *changing.TINY])
    for flag, table in filters.items():
        names = list(table)
        parser.add_argument(
            flag, nargs="+", choices=names, default=names, metavar="NAME", help=", ".join(names)
        )
    parser.add_argument("--quick", action="store_true", help="short runs, for rough figures")
    parser.add_argument("--data", type=Path, metavar="FOLDER", help="all of Fashion-MNIST, as IDX")
    parser.add_argument("--tables", type=Path, metavar="FOLDER", help="CSV files to score on")
    parser.add_argument("--scripts", type=Path, metavar="FOLDER", help="PyTorch scripts to time")
    parser.add_argument("--minutes", type=float, default=math.inf, help="for scripts and timm")
    parser.add_argument("--planned", action="store_true", help="plan timm's models at once")
    parser.add_argument("--seed", type=int, default=0, help="for drawn networks and sizes")
    parser.add_argument("--avx2", action="store_true", help="hold every framework to AVX2")
    parser.add_argument(
        "--loops", nargs="+", choices=LOOPS, default=LOOPS, metavar="NAME", help=", ".join(LOOPS)
    )
    args = parser.parse_args()

    chosen = args.suites or SUITES
    if unknown := [name for name in chosen if name not in SUITES]:
        parser.error(f"no suite is named {unknown[0]}: choose from {', '.join(SUITES)}")
    if missing := [name for name in packages(args.frameworks) if find_spec(name) is None]:
        parser.error(f"{missing[0]} is missing: install '.[peers]', or choose --frameworks")

    # These override OpenBLAS's own detection of the processor, and slow NumPy down.
    for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(variable, None)
    os.environ["JAX_PLATFORMS"] = "cpu"  # but for the gpu suite, which sets its own

    if args.avx2:
        os.environ.update(AVX2)

    options = Options(
        args.networks, args.models, args.frameworks, args.quick, args.data, args.seed, args.loops
    )
    options = dataclasses.replace(options, scripts=args.scripts, tables=args.tables, jobs=args.jobs)
    options = dataclasses.replace(options, minutes=args.minutes, planned=args.planned)
    print_machine(packages(args.frameworks), args.quick)
    for name in chosen:
        importlib.import_module(f"{suites.__name__}.{name}").run(options)


if __name__ == "__main__":
    main()
