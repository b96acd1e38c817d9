"""A training step of the smallest model of each timm family, as `lazulite run` would run it.

With `--quick`, families are drawn by `--seed` for about a minute and a half.
"""

import sys
from contextlib import AbstractContextManager, nullcontext

from benchmarks.harness import Candidates, Options, Turns, for_a_while
from benchmarks.report import print_comparison, print_geometric_mean
from benchmarks.timm_models import SMALLEST, build

BATCH = 8


def run(options: Options) -> None:
    frameworks = options.among("lazulite", "pytorch")
    results = {}
    for family in for_a_while([*SMALLEST], options.seed, 90) if options.quick else SMALLEST:
        with Turns(frameworks, options.quick) as turns:  # anew, so that no model's memory stays
            found = turns.seconds(candidates, family)
        results[SMALLEST[family][0]] = {name: 1e3 * times["step"] for name, times in found.items()}
        print(family, results[SMALLEST[family][0]], file=sys.stderr)  # the whole suite takes long
    note = f"Milliseconds for a step of SGD on {BATCH} images, of the size in `timm_models.py`."
    print_comparison("timm", note, results)
    print_geometric_mean(results)


def planning(framework: str) -> AbstractContextManager[None]:
    if framework != "lazulite":
        return nullcontext()
    from lazulite.core import programs

    return programs.engine("compiler")


def candidates(framework: str, family: str) -> Candidates:
    if framework == "lazulite":
        from lazulite import compat

        compat.install()
    import torch

    model, shape = build(family)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9)
    images, labels = torch.randn(BATCH, *shape), torch.arange(BATCH)

    def step() -> float:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        return loss.item()

    # The first step makes the optimizer's state. A large model would then run linked for hundreds
    # of steps before it had paid for its plan.
    step()
    with planning(framework):
        step()
    step()
    return [("step", step)]
