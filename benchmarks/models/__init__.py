"""Larger models. Each is a file of ordinary PyTorch code, which `load` runs on either framework.

A file's `Model(size)` takes a number of classes or tokens. Called on a batch, it gives the loss.
"""

import re
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

Batch = tuple[np.ndarray, np.ndarray]

CLASSES = 10


def load(name: str, package: str) -> ModuleType:
    """A model's file, with nothing changed but that it imports `package` in place of torch."""
    path = Path(__file__).with_name(f"{name}.py")
    source = re.sub(r"(?m)^import torch$", f"import {package} as torch", path.read_text("utf-8"))
    source = re.sub(r"(?m)^from torch\b", f"from {package}", source)
    module = sys.modules[f"{name}_on_{package}"] = ModuleType(f"{name}_on_{package}")
    exec(compile(source, path, "exec"), vars(module))
    return module


@dataclass(frozen=True)
class Workload:
    file: str
    optimizer: str
    batch_size: int
    sample: tuple[int, ...]  # the shape of an image or a point, or the length of a sequence
    vocabulary: int | None = None  # None for images and points
    label_each: bool = False  # whether each pixel or token has a label
    shortest: int | None = None  # a length, if it changes at every step
    rehearsed: int = 0  # steps taken before timing, so that each length has been met
    second_derivatives: bool = False  # which `torch.compile` refuses

    def model(self, package: str) -> Any:
        return load(self.file, package).Model(self.vocabulary or CLASSES)

    def settings(self) -> dict[str, float]:
        return {"lr": 0.01, "momentum": 0.9} if self.optimizer == "SGD" else {"lr": 3e-4}

    def optimize(self, lib: Any, model: Any, **hints: bool) -> Any:
        return getattr(lib.optim, self.optimizer)(model.parameters(), **self.settings(), **hints)

    def batches(self, count: int = 4) -> list[Batch]:
        """Random data, the same for every framework. If lengths change, each one comes once."""
        rng = np.random.default_rng(0)
        if self.shortest is None:
            return [self._batch(rng, self.sample) for _ in range(count)]
        lengths = rng.permutation(np.arange(self.shortest, self.sample[0] + 1))
        return [self._batch(rng, (length,)) for length in lengths]

    def _batch(self, rng: np.random.Generator, sample: tuple[int, ...]) -> Batch:
        shape = (self.batch_size, *sample)
        if self.vocabulary is None:
            x, places = rng.standard_normal(shape, np.float32), sample[1:]
        else:
            x, places = rng.integers(self.vocabulary, size=shape), sample
        if not self.label_each:
            return x, rng.integers(CLASSES, size=self.batch_size)
        return x, rng.integers(self.vocabulary or CLASSES, size=(self.batch_size, *places))


_GPT = Workload("gpt", "AdamW", 16, (128,), vocabulary=256, label_each=True)
_EMBEDDING = Workload("embedding", "Adam", 64, (64,), vocabulary=50_000)

MODELS = {
    "resnet18": Workload("resnet", "SGD", 32, (3, 64, 64)),
    "unet": Workload("unet", "Adam", 8, (3, 64, 64), label_each=True),
    "vit": Workload("vit", "AdamW", 32, (3, 32, 32)),
    "mobilenet": Workload("mobilenet", "SGD", 16, (3, 128, 128)),
    "poisson": Workload("poisson", "Adam", 2048, (2,), second_derivatives=True),
    "lstm": Workload("lstm", "Adam", 32, (100,), vocabulary=256, label_each=True),
    "gpt": _GPT,
    "gpt_ragged": replace(_GPT, shortest=113, rehearsed=32),
    "gpt_new_lengths": replace(_GPT, shortest=65),
    "embedding_adam": _EMBEDDING,
    "embedding_sgd": replace(_EMBEDDING, optimizer="SGD"),
}
