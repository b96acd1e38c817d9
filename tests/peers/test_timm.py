"""The smallest model of each timm family, under `lazulite run`, against PyTorch.

This file is also the program that `lazulite run` runs, so both frameworks run the same code.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import timm
import torch

from benchmarks.timm_models import SMALLEST, build

TOLERANCE = 1e-3
# These miss the tolerance in float32. Rounding can put an input of a ReLU or a pool on the other
# side of a kink: PyTorch's own float32 gradient for inception_v3 is 0.7% from its float64 one.
IN_FLOAT64 = {"inception_resnet_v2", "inception_v3", "visformer"}


def evaluated(model, images):
    """The scores, and the gradients of a weighted sum of them for the images and the weights."""
    images = torch.tensor(images, requires_grad=True)
    scores = model.eval().to(images.dtype)(images)
    (scores * torch.linspace(-1, 2, scores.numel()).view_as(scores)).sum().backward()
    grads = [p.grad.flatten() for _, p in sorted(model.named_parameters()) if p.grad is not None]
    found = {"scores": scores, "images": images.grad, "weights": torch.cat(grads)}
    return {name: x.detach().numpy() for name, x in found.items()}


def test_every_family_is_listed():
    assert set(SMALLEST) == {name for name in timm.list_modules() if timm.list_models(module=name)}


@pytest.mark.parametrize("family", SMALLEST)
def test_a_model_agrees_forward_and_backward(family, tmp_path):
    torch.manual_seed(0)
    model, shape = build(family)
    with torch.no_grad():
        for param in model.parameters():
            if param.abs().max() < 1e-3:  # a branch that starts switched off would go untested
                param.normal_(std=0.1 if param.ndim == 1 else 0.02)
    images = np.random.default_rng(0).standard_normal((2, *shape), np.float32)
    if family in IN_FLOAT64:
        images = images.astype(np.float64)
    state = {name: x.numpy() for name, x in model.state_dict().items()}
    np.savez(tmp_path / "given.npz", images=images, **state)
    expected = evaluated(model, images)

    command = [sys.executable, "-m", "lazulite", "run", "-m", "tests.peers.test_timm"]
    subprocess.run([*command, family, tmp_path], cwd=Path(__file__).parents[2], check=True)
    with np.load(tmp_path / "found.npz") as found:
        errors = {
            name: np.linalg.norm(found[name] - x.astype(float)) / np.linalg.norm(x.astype(float))
            for name, x in expected.items()
        }
    for path in tmp_path.iterdir():
        path.unlink()
    assert all(error < TOLERANCE for error in errors.values()), errors


if __name__ == "__main__":
    family, folder = sys.argv[1], Path(sys.argv[2])
    given = dict(np.load(folder / "given.npz"))
    images = given.pop("images")
    model, _ = build(family)
    model.load_state_dict({name: torch.tensor(x) for name, x in given.items()})
    np.savez(folder / "found.npz", **evaluated(model, images))
