"""An LSTM of 2,000 steps."""

from benchmarks.jobs.framework import F, nn, normal, optim, update


def job(rng):
    lstm, head = nn.LSTM(8, 64), nn.Linear(64, 1)
    optimizer = optim.Adam([*lstm.parameters(), *head.parameters()])
    while True:
        x = normal(rng, 2000, 16, 8)
        yield update(optimizer, F.mse_loss(head(lstm(x)[0]), x[..., :1]))
