"""Causal attention with heads of 64, forward and with its gradient: the time and the memory."""

import resource

import numpy as np

from benchmarks.frameworks.torchlike import load
from benchmarks.harness import Options, isolated, median_seconds
from benchmarks.report import print_comparison

SHAPES = [(16, 4, 128), (1, 8, 1024), (1, 8, 4096)]  # batch, heads, length
HEAD = 64


def run(options: Options) -> None:
    frameworks = options.among("lazulite", "pytorch")
    cases = {
        f"{'x'.join(map(str, shape))}, {'with backward' if backward else 'forward'}": (
            shape,
            backward,
        )
        for shape in (SHAPES[:2] if options.quick else SHAPES)
        for backward in (False, True)
    }
    found = {
        name: {each: isolated(measure, each, *case, options.quick) for each in frameworks}
        for name, case in cases.items()
    }
    notes = "Milliseconds.", "The peak megabytes of the whole process."
    for column, title in enumerate(("Attention", "Attention's memory") if frameworks else ()):
        table = {name: {f: row[f][column] for f in frameworks} for name, row in found.items()}
        print_comparison(title, notes[column], table)


def measure(
    framework: str, shape: tuple[int, ...], backward: bool, quick: bool
) -> tuple[float, float]:
    lib = load(framework)
    arrays = np.random.default_rng(0).standard_normal((4, *shape, HEAD), np.float32)
    grad, *operands = (lib.tensor(x, requires_grad=backward) for x in arrays)

    def attend() -> None:
        results = [lib.nn.functional.scaled_dot_product_attention(*operands, is_causal=True)]
        if backward:
            results += lib.autograd.grad(results, operands, [grad.detach()])
        if framework == "lazulite":
            lib.sync(*results)

    for _ in range(2):  # the second call compiles
        attend()
    seconds = median_seconds(attend, quick=quick)
    return seconds * 1e3, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
