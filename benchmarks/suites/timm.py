"""A training step of the smallest model of each timm family, as `lazulite run` would run it."""

from benchmarks.harness import Candidates, Options, Turns
from benchmarks.report import print_comparison, print_geometric_mean
from benchmarks.suites.models import until_planned
from benchmarks.timm_models import SMALLEST, build

BATCH = 8
QUICK = ("resnet", "vision_transformer", "efficientnet")


def run(options: Options) -> None:
    frameworks = options.among("lazulite", "pytorch")
    results = {}
    for family in QUICK if options.quick else SMALLEST:
        with Turns(frameworks, options.quick) as turns:  # anew, so that no model's memory stays
            found = turns.seconds(candidates, family)
        results[SMALLEST[family][0]] = {name: 1e3 * times["step"] for name, times in found.items()}
    note = f"Milliseconds for a step of SGD on {BATCH} images, of the size in `timm_models.py`."
    print_comparison("timm", note, results)
    print_geometric_mean(results)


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

    for _ in range(4):
        step()
    if framework == "lazulite":
        until_planned(step)
    return [("step", step)]
