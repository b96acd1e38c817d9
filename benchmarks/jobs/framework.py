"""The framework in `JOB_PACKAGE`, on the device in `JOB_DEVICE`, and what the jobs share."""

import importlib
import os

import numpy as np

lib = importlib.import_module(os.environ.get("JOB_PACKAGE", "lazulite"))
nn, optim = lib.nn, lib.optim
F = nn.functional
if device := os.environ.get("JOB_DEVICE"):
    lib.set_default_device(device)
from_numpy = lib.tensor if device else lib.from_numpy  # PyTorch's ignores the default device


def seeded(model, rng):
    """The model, with weights that do not depend on the framework."""
    with lib.no_grad():
        for _, weight in sorted(model.named_parameters()):
            if weight.dim() > 1:
                weight.copy_(normal(rng, *weight.shape) * (weight.numel() / len(weight)) ** -0.5)
            elif weight.min().item() != 1:
                weight.zero_()
    return model


def normal(rng, *shape):
    return lib.tensor(rng.standard_normal(shape, dtype=np.float32))


def integers(rng, high, *shape):
    return lib.tensor(rng.integers(0, high, shape))


def between(rng, low, high):
    return int(rng.integers(low, high + 1))


def update(optimizer, loss):
    """Take one training step, and read its loss."""
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.item()
