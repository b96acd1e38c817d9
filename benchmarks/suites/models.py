"""The time and memory of a training step of each larger model."""

import itertools
import math
import sys
from collections.abc import Callable
from typing import Any

from benchmarks.frameworks import torchlike
from benchmarks.harness import Candidates, Options, Turns, peak_megabytes
from benchmarks.models import MODELS, Workload
from benchmarks.report import print_comparison

Step = Callable[[], float]
"""Trains on the next batch, and returns its loss."""

WARM_UP_STEPS = 4  # enough for every framework to have compiled


def run(options: Options) -> None:
    frameworks = options.among("lazulite", "pytorch", "torch.compile", "jax.jit")
    times: dict[str, dict[str, float]] = {name: {} for name in options.models}
    peaks: dict[str, dict[str, float]] = {name: {} for name in options.models}
    for name in options.models if frameworks else ():
        print(f"timing {name}", file=sys.stderr)
        contenders = [(f, layout) for f in frameworks for layout in _layouts(f, MODELS[name])]
        with Turns(contenders, options.quick) as turns:
            seconds, memory = turns.seconds(prepared, name), turns.each(peak_megabytes)
        for contender in sorted(contenders, key=lambda c: -seconds[c][None]):  # the best stays
            times[name][contender[0]] = seconds[contender][None] * 1e3
            peaks[name][contender[0]] = memory[contender]
    if frameworks:
        for title, note, table in (
            ("Larger models", "Milliseconds for a training step.", times),
            ("Memory of larger models", "Peak resident megabytes.", peaks),
        ):
            rows = {k: {f: row[f] for f in frameworks if f in row} for k, row in table.items()}
            print_comparison(title, note, rows)


def _layouts(framework: str, workload: Workload) -> list[bool]:
    """Whether each contender is channels-last, which only PyTorch leaves to the user."""
    if framework == "torch.compile" and workload.second_derivatives:
        return []
    images = "torch" in framework and len(workload.sample) == 3
    return [False] if not images else [True, False] if framework == "pytorch" else [True]


def prepared(contender: tuple[str, bool], name: str) -> Candidates:
    workload = MODELS[name]
    step = trainer(contender[0], workload, contender[1])
    losses = [step() for _ in range(WARM_UP_STEPS + workload.rehearsed)]
    if not math.isfinite(losses[-1]) or len(set(losses)) < len(losses):
        raise RuntimeError(f"{contender[0]} does not train {name}: losses {losses}")
    if contender[0] == "lazulite":
        until_planned(step)
    return [(None, step)]


def until_planned(step: Callable[[], object]) -> None:
    """Take steps while they are linked, as a large model's are until they have paid for a plan."""
    import lazulite as lz  # not `torchlike.load`, whose seed would start the choice of tiers again

    for count in 1, 2, 4, 8, 16, 32, 64, 128, 256, 512:
        with lz.profile() as report:
            step()
        if set(report.tiers) == {"planned"}:
            return
        for _ in range(count):
            step()


def trainer(framework: str, workload: Workload, channels_last: bool = False) -> Step:
    """A new model's training step."""
    if framework == "jax.jit":
        from benchmarks.frameworks import jax_models

        return jax_models.trainer(workload)
    lib = torchlike.load(framework)
    model = workload.model(lib.__name__)
    batches: list[Any] = [tuple(map(lib.tensor, b)) for b in workload.batches()]
    if framework != "lazulite":
        lib.set_flush_denormal(True)
    if channels_last:
        model = model.to(memory_format=lib.channels_last)
        batches = [(x.to(memory_format=lib.channels_last), y) for x, y in batches]
    opt = workload.optimize(lib, model, fused=True)
    if framework == "torch.compile":
        model = lib.compile(model)  # sizes become symbolic once they change
    stream = itertools.cycle(batches)

    def step() -> float:
        opt.zero_grad()
        loss = model(*next(stream))
        loss.backward()
        opt.step()
        return loss.item()

    return step
