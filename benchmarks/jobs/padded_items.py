"""A data set whose `__getitem__` pads each text with tensors."""

from benchmarks.jobs.framework import between, lib


class Texts:
    def __init__(self, rng):
        self.texts = [rng.integers(1, 1000, between(rng, 3, 64)).tolist() for _ in range(1000)]

    def __getitem__(self, index):
        words = lib.tensor(self.texts[index])
        padded = lib.cat([words, lib.zeros(64 - len(words), dtype=lib.int64)])
        return padded, (padded != 0).float()


def job(rng):
    texts = Texts(rng)
    while True:
        items = [texts[index] for index in rng.integers(0, 1000, 32)]
        words, masks = (lib.stack(column) for column in zip(*items, strict=True))
        yield (words * masks).sum().item()
