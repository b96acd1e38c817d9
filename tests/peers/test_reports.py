"""Image grids against torchvision's."""

import io

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torchvision import utils

import lazulite as lz


@pytest.mark.parametrize("shape", [(5, 3, 4, 6), (9, 1, 4, 4), (1, 1, 3, 2), (3, 4, 5), (4, 5)])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"nrow": 2, "padding": 1, "pad_value": 0.5},
        {"normalize": True},
        {"normalize": True, "scale_each": True, "padding": 0},
        {"normalize": True, "value_range": (-1, 1)},
    ],
)
def test_the_same_grid_and_file(shape, options):
    images = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    grids, files = [], []
    for library, module in ((lz, lz.report), (torch, utils)):
        grids.append(module.make_grid(library.tensor(images), **options).numpy())
        module.save_image(library.tensor(images), file := io.BytesIO(), "png", **options)
        files.append(file.getvalue())
    assert_allclose(*grids, atol=1e-6, strict=True)
    assert files[0] == files[1]
