"""Decoding eight prompts at once, beside decoding one."""

import time

from benchmarks.harness import Options, isolated
from benchmarks.report import print_table
from benchmarks.suites.language import MODELS, WARM_UP

PROMPTS = [list(range(1000 * i, 1000 * i + 16 + 4 * i)) for i in range(1, 9)]


def run(options: Options) -> None:
    if not options.among("lazulite"):
        return
    rows = []
    for model in MODELS[: 1 if options.quick else None]:
        one, eight = isolated(measure, model, 16 if options.quick else 96)
        rows.append([model, f"{one:.0f}", f"{eight:.0f}", f"{eight / one:.2f}x"])
    print_table("Decoding in a batch", "Tokens a second.", ["", "One", "Eight", "Ratio"], rows)


def measure(name: str, tokens: int) -> list[float]:
    import lazulite as lz

    model, rates = lz.models.language_model(name), []
    for prompts in (PROMPTS[:1], PROMPTS):
        pieces = model.generate(prompts, WARM_UP + tokens + 1, temperature=0, stop=[], stream=True)
        arrivals = [time.perf_counter() for index, _ in pieces if index == 0][WARM_UP:]
        rates.append(len(prompts) * tokens / (arrivals[-1] - arrivals[0]))
    return rates
