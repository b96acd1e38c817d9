"""A transformer that classifies texts. Each batch is padded to its own longest text."""

import numpy as np

from benchmarks.jobs.framework import F, between, integers, lib, nn, optim, seeded, update


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(2000, 64), nn.Embedding(128, 64)
        layer = nn.TransformerEncoderLayer(64, 4, 256, dropout=0.0, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2)
        self.head = nn.Linear(64, 5)

    def forward(self, words, padding):
        x = self.words(words) + self.places(lib.arange(words.shape[1]))
        x = self.encoder(x, src_key_padding_mask=padding)
        real = (~padding).float().unsqueeze(-1)
        return self.head((x * real).sum(1) / real.sum(1))


def job(rng):
    model = seeded(Classifier(), rng)
    optimizer = optim.AdamW(model.parameters(), 1e-3)
    while True:
        lengths = rng.integers(4, between(rng, 16, 96), 16)
        padding = lib.tensor(np.arange(lengths.max()) >= lengths[:, None])
        scores = model(integers(rng, 2000, *padding.shape), padding)
        yield update(optimizer, F.cross_entropy(scores, integers(rng, 5, 16)))
