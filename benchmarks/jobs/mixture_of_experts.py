"""Eight experts, two for each token. The router decides how many tokens each expert gets."""

from benchmarks.jobs.framework import F, lib, nn, normal, optim, seeded, update


class Mixture(nn.Module):
    def __init__(self):
        super().__init__()
        self.router = nn.Linear(64, 8)
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(64, 128), nn.GELU(), nn.Linear(128, 64)) for _ in range(8)
        )

    def forward(self, x):
        weights, chosen = self.router(x).softmax(-1).topk(2)
        y = lib.zeros_like(x)
        for number, expert in enumerate(self.experts):
            tokens, rank = lib.where(chosen == number)
            y = y.index_add(0, tokens, expert(x[tokens]) * weights[tokens, rank, None])
        return y


def job(rng):
    model = seeded(Mixture(), rng)
    optimizer = optim.Adam(model.parameters())
    while True:
        x = normal(rng, 512, 64)
        yield update(optimizer, F.mse_loss(model(x), x.sin()))
