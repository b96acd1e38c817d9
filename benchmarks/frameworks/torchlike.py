"""Training loops for lazulite and PyTorch, which share their spelling and so one loop."""

import importlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from benchmarks.frameworks import FITS, FRAMEWORKS, Epoch, Loop
from benchmarks.networks import Network


def load(framework: str) -> Any:
    """The `lazulite` or `torch` module, seeded, with `nn.functional` and `optim` as attributes."""
    [package] = FRAMEWORKS[framework].packages
    importlib.import_module(f"{package}.nn.functional")
    lib = importlib.import_module(package)
    lib.manual_seed(0)
    return lib


def train_epoch(
    lib: Any, model: Any, opt: Any, images: np.ndarray, labels: np.ndarray, batch_size: int
) -> None:
    """One pass over a data set, in order."""
    for start in range(0, len(images), batch_size):
        x, y = (lib.tensor(array[start : start + batch_size]) for array in (images, labels))
        opt.zero_grad()
        lib.nn.functional.cross_entropy(model(x), y).backward()
        opt.step()


def lazulite_plain(network: Network, loop: Loop) -> Iterator[Epoch]:
    lz = load("lazulite")
    model = network.layers(lz.nn)
    opt = getattr(lz.optim, network.optimizer)(model.parameters(), lr=network.lr)
    batches = network.batches()
    if loop is not Loop.FROM_NUMPY:
        batches = [(lz.tensor(x), lz.tensor(y)) for x, y in batches]
    cross_entropy = lz.nn.functional.cross_entropy
    if loop in FITS:
        # One epoch goes round the same batches many times: nobody calls `fit` for 16 steps.
        x, y = map(np.concatenate, zip(*network.batches(), strict=True))
        order = np.tile(np.arange(len(x)), network.passes)
        loader = lz.data.DataLoader((x, y), network.batch_size, sampler=order)
        options = {"progress": False, "capture": loop is Loop.CAPTURED_FIT}
        yield lambda: lz.fit(model, loader, cross_entropy, opt, **options)["loss"][-1]
    elif loop is Loop.CAPTURED:

        @lz.capture
        def step(x: Any, y: Any) -> Any:
            opt.zero_grad()
            loss = cross_entropy(model(x), y)
            loss.backward()
            opt.step()
            return loss

        yield lambda: [step(x, y) for x, y in batches][-1].item()
    else:
        yield _epoch(lambda x, y: cross_entropy(model(x), y), opt, batches, loop, wait=lz.sync)


def pytorch_eager(network: Network, loop: Loop) -> Iterator[Epoch]:
    for update in ("fused", "foreach"):
        yield _pytorch(network, loop, update, compiled=False)


def pytorch_compiled(network: Network, loop: Loop) -> Iterator[Epoch]:
    yield _pytorch(network, loop, "fused", compiled=True)


def _pytorch(network: Network, loop: Loop, update: str, compiled: bool) -> Epoch:
    torch = load("pytorch")
    torch.set_flush_denormal(True)  # Adam's moments for dead units decay into slow denormals
    layout = torch.channels_last if network.convolutional else torch.preserve_format
    model = network.layers(torch.nn).to(memory_format=layout)
    optimizer = getattr(torch.optim, network.optimizer)
    opt = optimizer(model.parameters(), lr=network.lr, **{update: True})
    batches = [
        (torch.tensor(x).to(memory_format=layout), torch.tensor(y)) for x, y in network.batches()
    ]
    cross_entropy = torch.nn.functional.cross_entropy

    def forward(x: Any, y: Any) -> Any:
        return cross_entropy(model(x), y)

    if compiled:
        torch.compiler.reset()  # or the next model would pay for this one's guards
        forward = torch.compile(forward, fullgraph=True, dynamic=False)
    if loop is not Loop.FROM_NUMPY:
        return _epoch(forward, opt, batches, loop)

    arrays = [(x.numpy(), y.numpy()) for x, y in batches]  # still channels-last in memory
    wrap = torch.from_numpy
    return _epoch(lambda x, y: forward(wrap(x), wrap(y)), opt, arrays, loop)


def _epoch(
    forward: Callable[[Any, Any], Any],
    opt: Any,
    batches: Sequence[tuple[Any, Any]],
    loop: Loop,
    wait: Callable[[], object] = lambda: None,
) -> Epoch:
    read_before, read_after = loop is Loop.READ_BEFORE_BACKWARD, loop is Loop.READ_AFTER_STEP

    def epoch() -> float:
        for x, y in batches:
            opt.zero_grad()  # sets the gradients to None, in both
            loss = forward(x, y)
            if read_before:
                loss.item()
            loss.backward()
            opt.step()
            if read_after:
                loss.item()
        wait()
        return loss.item()

    return epoch
