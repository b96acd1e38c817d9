"""An LSTM that tags sentences. Each batch has its own length."""

from benchmarks.jobs.framework import F, between, integers, nn, optim, seeded, update


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(2000, 64)
        self.lstm = nn.LSTM(64, 128, batch_first=True)
        self.head = nn.Linear(128, 12)

    def forward(self, words):
        return self.head(self.lstm(self.words(words))[0])


def job(rng):
    model = seeded(Tagger(), rng)
    optimizer = optim.Adam(model.parameters())
    while True:
        shape = 16, between(rng, 10, 120)
        scores, tags = model(integers(rng, 2000, *shape)), integers(rng, 12, *shape)
        yield update(optimizer, F.cross_entropy(scores.flatten(0, 1), tags.flatten()))
