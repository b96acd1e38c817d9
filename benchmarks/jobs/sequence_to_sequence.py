"""A GRU encoder, and a GRU decoder with attention. The two lengths vary on their own."""

from benchmarks.jobs.framework import F, between, integers, lib, nn, optim, seeded, update


class Translator(nn.Module):
    def __init__(self):
        super().__init__()
        self.source, self.target = nn.Embedding(1000, 64), nn.Embedding(1000, 64)
        self.encoder = nn.GRU(64, 96, batch_first=True)
        self.decoder = nn.GRU(64, 96, batch_first=True)
        self.head = nn.Linear(192, 1000)

    def forward(self, source, target):
        memory, state = self.encoder(self.source(source))
        states, _ = self.decoder(self.target(target), state)
        context = (states @ memory.transpose(1, 2)).softmax(-1) @ memory
        return self.head(lib.cat([states, context], -1))


def job(rng):
    model = seeded(Translator(), rng)
    optimizer = optim.Adam(model.parameters())
    while True:
        source = integers(rng, 1000, 16, between(rng, 5, 50))
        target = integers(rng, 1000, 16, between(rng, 5, 50))
        scores = model(source, target[:, :-1])
        yield update(optimizer, F.cross_entropy(scores.flatten(0, 1), target[:, 1:].flatten()))
