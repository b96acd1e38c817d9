"""A recurrent cell in a Python loop, on sequences of many lengths."""

from benchmarks.jobs.framework import F, between, integers, lib, nn, normal, optim, seeded, update


def job(rng):
    model = seeded(nn.ModuleList([nn.GRUCell(32, 64), nn.Linear(64, 10)]), rng)
    cell, head = model
    optimizer = optim.Adam(model.parameters())
    while True:
        state = lib.zeros(16, 64)
        for x in normal(rng, between(rng, 5, 60), 16, 32):
            state = cell(x, state)
        yield update(optimizer, F.cross_entropy(head(state), integers(rng, 10, 16)))
