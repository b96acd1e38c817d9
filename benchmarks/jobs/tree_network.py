"""A tree LSTM. Each sentence has a tree of its own."""

from benchmarks.jobs.framework import F, between, integers, lib, nn, optim, seeded, update


class Tree(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.gates = nn.Embedding(1000, 64), nn.Linear(128, 5 * 64)
        self.head = nn.Linear(64, 5)

    def forward(self, words, rng):
        if len(words) == 1:
            cell = self.words(lib.tensor(words))
            return cell.tanh(), cell
        cut = between(rng, 1, len(words) - 1)
        (h1, c1), (h2, c2) = self(words[:cut], rng), self(words[cut:], rng)
        new, write, keep1, keep2, show = self.gates(lib.cat([h1, h2], 1)).chunk(5, 1)
        cell = write.sigmoid() * new.tanh() + keep1.sigmoid() * c1 + keep2.sigmoid() * c2
        return show.sigmoid() * cell.tanh(), cell


def job(rng):
    model = seeded(Tree(), rng)
    optimizer = optim.Adagrad(model.parameters(), 0.02)
    while True:
        root, _ = model(rng.integers(0, 1000, between(rng, 4, 40)).tolist(), rng)
        yield update(optimizer, F.cross_entropy(model.head(root), integers(rng, 5, 1)))
