"""MobileNetV3-Small, on batches of 16 images of 128 by 128."""

from benchmarks.jobs.framework import integers, nn, normal, optim, update
from benchmarks.models import load


def job(rng):
    model = load("mobilenet", nn.__name__.partition(".")[0]).Model(100, dropout=0.2)
    optimizer = optim.RMSprop(model.parameters(), 1e-3)
    while True:
        yield update(optimizer, model(normal(rng, 16, 3, 128, 128), integers(rng, 100, 16)))
