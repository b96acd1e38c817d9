"""Decoding eight prompts at once, beside decoding one."""

import statistics
import time
from itertools import pairwise

from benchmarks.harness import Options, isolated
from benchmarks.report import print_table
from benchmarks.suites.language import MODELS, WARM_UP

PROMPTS = [list(range(1000 * i, 1000 * i + 16 + 4 * i)) for i in range(1, 9)]


def run(options: Options) -> None:
    if not options.among("lazulite"):
        return
    rows = []
    for model in MODELS[: 1 if options.quick else None]:
        one, eight = isolated(measure, model, 48 if options.quick else 96)
        rows.append([model, f"{one:.0f}", f"{eight:.0f}", f"{eight / one:.2f}x"])
    print_table(
        "Decoding in a batch",
        "Tokens a second, from the median step.",
        ["", "One", "Eight", "Ratio"],
        rows,
    )


def measure(name: str, tokens: int) -> list[float]:
    import lazulite as lz

    model, steps = lz.models.language_model(name), {1: [], 8: []}
    for count in [*steps] * 2:  # in turns, so that a slow spell hits both
        pieces = model.generate(
            PROMPTS[:count], WARM_UP + tokens, temperature=0, stop=[], stream=True
        )
        arrivals = [time.perf_counter() for index, _ in pieces if index == 0][WARM_UP:]
        steps[count] += [after - before for before, after in pairwise(arrivals)]
    return [count / statistics.median(seconds) for count, seconds in steps.items()]
