"""What `fit` adds to a plain loop over the same loader, and Smile's example from start to end."""

import functools
import statistics
import time

import numpy as np

from benchmarks.frameworks.torchlike import load
from benchmarks.harness import Options, isolated, median_seconds
from benchmarks.networks import NETWORKS, smile_mlp
from benchmarks.report import print_comparison, print_table
from lazulite.data import FASHION_MNIST_SAMPLE, read_mnist

STEPS = 128  # in an epoch
SMILE_IMAGES, SMILE_EPOCHS, SMILE_BATCH = 2500, 100, 64


def run(options: Options) -> None:
    if options.among("lazulite"):
        rows = []
        for network in options.networks:
            plain, *others = isolated(overhead, network, options.quick)
            rows.append(
                [network, f"{plain:,.0f}", *(f"{t:,.0f} ({t / plain - 1:+.0%})" for t in others)]
            )
        note = f"Microseconds for a step, over a shuffling loader of {STEPS} batches."
        columns = ["", "plain loop", "fit", "with accuracy", "capture=True"]
        print_table("The cost of `fit`", note, columns, rows)

    times = {}
    for framework in options.among("lazulite", "pytorch"):
        # The first run fills the kernel cache.
        _, *runs = (isolated(smile, framework) for _ in range(2 if options.quick else 4))
        times[framework] = statistics.median(runs) * 1e3
    if times:
        note = (
            f"Milliseconds to build the model and train it for {SMILE_EPOCHS} epochs on"
            f" {SMILE_IMAGES:,} images of Fashion-MNIST, in a new process with a warm kernel cache."
        )
        print_comparison("Smile's example", note, {"smile_mlp": times})


def overhead(name: str, quick: bool) -> list[float]:
    """Microseconds a step for a plain loop, and for `fit`: as it is, with a metric, captured."""
    lz, network = load("lazulite"), NETWORKS[name]
    batches = network.batches()
    arrays = tuple(map(np.concatenate, zip(*batches * (STEPS // len(batches)), strict=True)))
    loader = lz.data.DataLoader(arrays, network.batch_size, shuffle=True)
    model, loss = network.layers(lz.nn), lz.nn.functional.cross_entropy
    opt = getattr(lz.optim, network.optimizer)(model.parameters(), lr=network.lr)

    def plain() -> None:
        for x, y in loader:
            opt.zero_grad()
            loss(model(x), y).backward()
            opt.step()

    fit = functools.partial(lz.fit, model, loader, loss, opt, progress=False)
    measured = functools.partial(fit, metrics=[lz.metrics.Accuracy()])
    epochs = plain, fit, measured, functools.partial(fit, capture=True)
    return [median_seconds(epoch, quick) / STEPS * 1e6 for epoch in epochs]


def smile(framework: str) -> float:
    """Seconds, without the imports and the reading of files."""
    lib = load(framework)
    images, labels = (array[:SMILE_IMAGES] for array in read_mnist(FASHION_MNIST_SAMPLE))
    images, nll_loss = images.reshape(SMILE_IMAGES, -1), lib.nn.functional.nll_loss
    fit = lib.fit if framework == "lazulite" else None
    lib.optim.SGD(smile_mlp(lib.nn).parameters(), lr=0.01)  # PyTorch's first imports much more

    start = time.perf_counter()
    model = lib.nn.Sequential(*smile_mlp(lib.nn), lib.nn.LogSoftmax(dim=1))
    opt = lib.optim.SGD(model.parameters(), lr=0.01)
    x, y = lib.tensor(images), lib.tensor(labels)
    if fit:
        fit(model, (x, y), nll_loss, opt, SMILE_EPOCHS, batch_size=SMILE_BATCH, progress=False)
    else:  # indexing is several times faster than PyTorch's loader
        for _ in range(SMILE_EPOCHS):
            for rows in lib.randperm(SMILE_IMAGES).split(SMILE_BATCH):
                opt.zero_grad()
                nll_loss(model(x[rows]), y[rows]).backward()
                opt.step()
    seconds = time.perf_counter() - start

    accuracy = (model.eval()(x).argmax(1) == y).float().mean().item()
    if accuracy < 0.6:
        raise RuntimeError(f"{framework} does not train Smile's example: accuracy {accuracy}")
    return seconds
