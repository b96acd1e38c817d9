"""A run that uses all that a checkpoint keeps. As a script, it carries on in the given folder."""

import random
import sys
from pathlib import Path

import numpy as np

import lazulite as lz
from lazulite import nn, optim
from lazulite.data import DataLoader, Dataset
from lazulite.metrics import AUC, Accuracy, ConfusionMatrix
from lazulite.nn import functional as F

X = np.random.default_rng(0).normal(size=(44, 6)).astype(np.float32)
Y = X[:, :3].argmax(1)


class Noisy(Dataset):
    """Draws from each kind of global generator."""

    def __len__(self):
        return len(X)

    def __getitem__(self, i):
        return X[i] + np.float32(0.1 * random.random() + 0.1 * np.random.randn()), Y[i]  # noqa: NPY002


class Ragged:
    """Batches of changing sizes, from something other than a loader."""

    def __iter__(self):
        for rows in np.split(np.random.permutation(len(X)), [10, 12, 25]):  # noqa: NPY002
            yield lz.tensor(X[rows]) + 0.1 * lz.randn(len(rows), 1), Y[rows]


def train(folder, data=None, epochs=3, seed=0, **options):
    """The bytes of the final weights, and the history."""
    lz.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    model = nn.Sequential(nn.Linear(40), nn.BatchNorm1d(), nn.ReLU(), nn.Dropout(0.2), nn.Linear(3))
    opt = optim.Adam(model)
    options = {
        "validation": (X[:8], Y[:8]),
        "metrics": [Accuracy(), AUC(), ConfusionMatrix()],
        "scheduler": optim.lr_scheduler.OneCycleLR(opt, 0.05, total_steps=6 * epochs),
        "early_stopping": epochs,
        "checkpoint": folder,
        "resume": folder is not None,
        "progress": False,
        **options,
    }
    data = DataLoader(Noisy(), 8, shuffle=True) if data is None else data
    history = lz.fit(model, data, F.cross_entropy, opt, epochs, **options)
    return b"".join(x.numpy().tobytes() for x in model.state_dict().values()), repr(history)


if __name__ == "__main__":
    result = train(sys.argv[1], epochs=20, checkpoint_every=2, progress=True)
    Path(sys.argv[1], "result").write_text(repr(result))
