"""Twelve residual blocks, of which each step skips a random third."""

from benchmarks.jobs.framework import F, integers, nn, normal, optim, seeded, update


def job(rng):
    blocks = [
        nn.Sequential(nn.LayerNorm(96), nn.Linear(96, 192), nn.GELU(), nn.Linear(192, 96))
        for _ in range(12)
    ]
    model = seeded(nn.ModuleList([*blocks, nn.Linear(96, 10)]), rng)
    optimizer = optim.AdamW(model.parameters())
    while True:
        x = normal(rng, 64, 96)
        for block in blocks:
            if rng.random() > 1 / 3:
                x = x + block(x)
        yield update(optimizer, F.cross_entropy(model[-1](x), integers(rng, 10, 64)))
