"""Message passing on graphs, each with its own number of nodes and of edges."""

from benchmarks.jobs.framework import F, between, integers, lib, nn, normal, optim, seeded, update


class Convolution(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.message, self.own = nn.Linear(width, width), nn.Linear(width, width)

    def forward(self, x, senders, receivers, degrees):
        total = lib.zeros_like(x).index_add(0, receivers, self.message(x)[senders])
        return F.relu(self.own(x) + total / degrees)


def job(rng):
    model = seeded(nn.ModuleList([*(Convolution(64) for _ in range(3)), nn.Linear(64, 7)]), rng)
    optimizer = optim.Adam(model.parameters())
    while True:
        nodes = between(rng, 200, 1500)
        edges = between(rng, 2 * nodes, 6 * nodes)
        x = normal(rng, nodes, 64)
        senders, receivers = integers(rng, nodes, edges), integers(rng, nodes, edges)
        degrees = lib.ones(nodes).index_add(0, receivers, lib.ones(edges)).unsqueeze(1)
        for layer in model[:-1]:
            x = layer(x, senders, receivers, degrees)
        yield update(optimizer, F.cross_entropy(model[-1](x), integers(rng, 7, nodes)))
