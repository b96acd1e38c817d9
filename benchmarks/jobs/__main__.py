"""Run one job, and print each step's value and the time at which it ended."""

import argparse
import importlib
import json
import math
import time

import numpy as np

parser = argparse.ArgumentParser(prog="python -m benchmarks.jobs", description=__doc__)
parser.add_argument("name")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--steps", type=int, help="stop after this many steps")
parser.add_argument(
    "--until", type=float, default=math.inf, help="or at this time.time(), after six"
)
args = parser.parse_args()

values, ends = [], []
job = importlib.import_module(f"benchmarks.jobs.{args.name}").job
for value in job(np.random.default_rng(args.seed)):
    values.append(value)
    ends.append(time.time())
    if len(ends) == args.steps or (ends[-1] > args.until and len(ends) >= 6):
        break

from benchmarks.harness import peak_megabytes  # noqa: E402 (its imports would count as start-up)

print(json.dumps({"values": values, "ends": ends, "megabytes": peak_megabytes()}))
