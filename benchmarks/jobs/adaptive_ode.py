"""A neural ODE, solved by Bogacki and Shampine's method, whose error decides each step's size."""

from benchmarks.jobs.framework import F, nn, normal, optim, seeded, update


def solve(f, y, end, tolerance=1e-4):
    now, h, k1 = 0.0, 0.1, f(y)
    while now < end:
        h = min(h, end - now)
        k2 = f(y + 0.5 * h * k1)
        k3 = f(y + 0.75 * h * k2)
        proposed = y + h * (2 / 9 * k1 + 1 / 3 * k2 + 4 / 9 * k3)
        k4 = f(proposed)
        error = (h * (-5 / 72 * k1 + 1 / 12 * k2 + 1 / 9 * k3 - 1 / 8 * k4)).abs().max().item()
        if error <= tolerance:
            now, y, k1 = now + h, proposed, k4
        h *= min(max(0.9 * (tolerance / max(error, 1e-12)) ** (1 / 3), 0.2), 4)
    return y


def job(rng):
    field = seeded(nn.Sequential(nn.Linear(8, 64), nn.Tanh(), nn.Linear(64, 8)), rng)
    optimizer = optim.Adam(field.parameters(), 1e-4)
    while True:
        start = normal(rng, 64, 8)
        yield update(optimizer, F.mse_loss(solve(field, start, rng.uniform(0.5, 3)), -start))
