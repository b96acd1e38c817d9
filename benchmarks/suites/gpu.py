"""Steps on an NVIDIA GPU: the reference networks at TF32, beside PyTorch and JAX."""

import itertools
import math
import os
import statistics
import sys
from collections.abc import Callable
from typing import Any

from benchmarks.frameworks import Loop, torchlike
from benchmarks.harness import Options, isolated, median_seconds
from benchmarks.networks import NETWORKS, RESIDENT_BATCHES
from benchmarks.report import print_comparison

DEVICE = "cuda"
CAPTURED = "torch.compile"  # and then captured as a CUDA graph, with its optimizer
OURS_CAPTURED = "lz.capture"


def run(options: Options) -> None:
    if not (card := first_card()):
        return
    columns = "lazulite", OURS_CAPTURED, "pytorch", CAPTURED, "jax.jit"
    steps = table(options, reference_step, options.networks, *columns)
    steps["geometric mean"] = {
        framework: statistics.geometric_mean(row[framework] for row in steps.values())
        for framework in steps[options.networks[0]]
    }
    note = f"Microseconds for a training step at TF32 ({card}). {CAPTURED} is a CUDA graph."
    print_comparison("On the GPU", note, steps)


def first_card() -> str | None:
    """The name of the GPU. If there is none, this says so."""
    if not (name := isolated(_card_name)):
        print("\nThere is no NVIDIA GPU, so this suite is skipped.")
    return name


def _card_name() -> str | None:
    import lazulite as lz

    return lz.device(DEVICE).backend.properties().name if lz.cuda.is_available() else None


def table(
    options: Options, measure: Callable[..., float], rows: list[str], *columns: str
) -> dict[str, Any]:
    """Each figure is also printed as it comes, in case the run is cut short."""
    found: dict[str, Any] = {row: {} for row in rows}
    chosen = [x for x in columns if options.among("lazulite" if x == OURS_CAPTURED else x)]
    for row, framework in itertools.product(rows, chosen):
        found[row][framework] = figure = isolated(measure, framework, row, options.quick)
        print(f"{row} with {framework}: {figure:,.2f}", file=sys.stderr)
    return found


def loaded(framework: str) -> Any:
    lib = torchlike.load(framework)
    if framework == "lazulite":
        lib.set_default_device(DEVICE)
    else:
        lib.set_float32_matmul_precision("high")  # TF32, which its convolutions use already
        lib.backends.cudnn.benchmark = True
    return lib


def placed(x: Any, lib: Any, images: bool = True) -> Any:
    """A tensor or model on the GPU, and channels-last if that applies."""
    last = images and getattr(x, "ndim", 4) == 4 and lib.__name__ == "torch"
    return x.to(DEVICE, memory_format=lib.channels_last) if last else x.to(DEVICE)


def epoch_seconds(epoch: Callable[[], float], quick: bool) -> float:
    first = epoch()
    for _ in range(8):  # until every framework has compiled, tuned and captured
        epoch()
    seconds = median_seconds(epoch, quick)
    if not math.isfinite(last := epoch()) or last == first:
        raise RuntimeError(f"the model does not train: loss {first}, then {last}")
    return seconds


def reference_step(framework: str, name: str, quick: bool) -> float:
    network = NETWORKS[name]
    if framework == "jax.jit":
        os.environ.update(JAX_PLATFORMS=DEVICE, JAX_DEFAULT_MATMUL_PRECISION="tensorfloat32")
        from benchmarks.frameworks import jax_loops

        epoch = next(jax_loops.jitted(network, Loop.PLAIN))
        return epoch_seconds(epoch, quick) / RESIDENT_BATCHES * 1e6
    captures, framework = framework == OURS_CAPTURED, framework.replace(OURS_CAPTURED, "lazulite")
    lib = loaded(framework)
    model = placed(network.layers(lib.nn), lib, network.convolutional)
    batches = [
        [placed(lib.tensor(x), lib, network.convolutional) for x in batch]
        for batch in network.batches()
    ]
    hints = {} if framework == "lazulite" else {"fused": True}
    if framework == CAPTURED and network.optimizer == "Adam":
        hints["capturable"] = True
    opt = getattr(lib.optim, network.optimizer)(model.parameters(), lr=network.lr, **hints)

    def forward(x: Any, y: Any) -> Any:
        return lib.nn.functional.cross_entropy(model(x), y)

    if framework == "lazulite":
        step = step_of(lib.autocast("tf32")(forward), opt)
        step = lib.capture(step) if captures else step
    elif framework == CAPTURED:
        compiled = lib.compile(forward, fullgraph=True, dynamic=False)
        step = _captured(lib, step_of(compiled, opt), batches[0])
    else:
        step = step_of(forward, opt)
    return epoch_seconds(epoch_of(step, batches), quick) / RESIDENT_BATCHES * 1e6


def step_of(forward: Callable[..., Any], opt: Any) -> Callable[..., Any]:
    def step(*batch: Any) -> Any:
        opt.zero_grad()
        loss = forward(*batch)
        loss.backward()
        opt.step()
        return loss.detach()

    return step


def epoch_of(step: Callable[..., Any], batches: list[Any]) -> Callable[[], float]:
    """Reading the last loss waits for all of the work, which is on one stream."""
    return lambda: [step(*batch) for batch in batches][-1].item()


def _captured(torch: Any, step: Callable[..., Any], example: list[Any]) -> Callable[..., Any]:
    """A whole step as one CUDA graph, into whose inputs each batch is copied."""
    inputs, side = [x.clone() for x in example], torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step(*inputs)
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        loss = step(*inputs)

    def replay(*batch: Any) -> Any:
        for fixed, x in zip(inputs, batch, strict=True):
            fixed.copy_(x)
        graph.replay()
        return loss

    return replay
