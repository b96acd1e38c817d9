"""A training step of the smallest model of each timm family, as `lazulite run` would run it.

The steps after the third are timed. A large model then runs linked, as it does for hundreds of
steps, unless `--planned` is given. Families are taken in a random order until `--minutes` are up.
"""

import gc
import sys
from contextlib import AbstractContextManager, nullcontext

from benchmarks.harness import Candidates, Options, Turns, for_a_while
from benchmarks.report import print_comparison, print_geometric_mean
from benchmarks.timm_models import SMALLEST, build

# A step on 8 images takes these more than a second on one core, so they get 2.
HEAVY = """
    beit byoanet convmixer crossvit deepseek_vit efficientformer gemma4_vit mobilenetv5 naflexvit
    nasnet pnasnet res2net vgg vision_transformer_sam
""".split()  # noqa: SIM905


def run(options: Options) -> None:
    results = {}
    with Turns(options.among("lazulite", "pytorch"), options.quick) as turns:
        for family in for_a_while([*SMALLEST], options):
            found = turns.seconds(candidates, family, options.planned)
            name = SMALLEST[family][0] + ", 2 images" * (family in HEAVY)
            results[name] = {key: round(1e3 * times["step"], 1) for key, times in found.items()}
            print(name, results[name], file=sys.stderr)  # the whole suite takes long
    note = "Milliseconds for a step of SGD on 8 images, of the size in `timm_models.py`."
    print_comparison("timm", note, dict(sorted(results.items())))
    print_geometric_mean(results)


def planning(framework: str) -> AbstractContextManager[None]:
    if framework != "lazulite":
        return nullcontext()
    from lazulite.core import programs

    return programs.engine("compiler")


def candidates(framework: str, family: str, planned: bool) -> Candidates:
    gc.collect()  # the last model
    if framework == "lazulite":
        from lazulite import compat

        compat.install()
    import torch

    model, shape = build(family)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9)
    batch = 2 if family in HEAVY else 8
    images, labels = torch.randn(batch, *shape), torch.arange(batch)

    def step() -> float:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        return loss.item()

    step()  # which makes the optimizer's state
    with planning(framework) if planned else nullcontext():
        step()
    step()
    return [("step", step)]
