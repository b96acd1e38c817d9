"""Random programs whose sizes grow past 2³¹ elements, on each tier, against PyTorch. Needs 12 GB.

Set LAZULITE_LARGE to a range of seeds, such as 0:20, for a longer search.
"""

import os
import random
import zlib

import numpy as np
import pytest
import torch

import lazulite as lz
from lazulite.core import programs

SEEDS = range(*map(int, os.environ.get("LAZULITE_LARGE", "0:2").split(":")))


def digest(lib, seed, rows, columns):
    """What it does follows from the seed alone. It works on bytes, whose sums wrap around."""
    choices, rng = random.Random(seed), np.random.default_rng(seed)

    def data(*shape):
        return lib.tensor(rng.integers(0, 256, shape, np.uint8))

    def written(x):
        x[-3:, 1::2] += data(3, 1)
        return x

    def picks(x, count):
        return lib.tensor(rng.permutation(len(x))[:count].copy())

    steps = [
        lambda x: x * 3 + data(1, x.shape[1]),
        lambda x: x.flip(choices.randrange(2)),
        lambda x: x[1:, 2:] + 1,
        lambda x: lib.nn.functional.pad(x, (2, 1, 0, 1)),
        lambda x: lib.cat([data(2, x.shape[1]), x]),
        lambda x: x.roll(5, choices.randrange(2)),
        lambda x: x.index_select(0, picks(x, len(x) - 1)),
        lambda x: x.index_add(0, picks(x, 9), data(9, x.shape[1])),
        lambda x: x - x[:, ::4099].amax(1, keepdim=True) + x.amin(0),
        lambda x: x.reshape(x.shape[1], x.shape[0]) ^ data(x.shape[1], 1),
        lambda x: x.T + 1,
        written,
    ]
    x = data(rows, 1) + data(1, columns)
    for step in choices.sample(steps, 3):
        x = step(x)
    return tuple(x.shape), zlib.crc32(x.contiguous().numpy())


@pytest.mark.parametrize("seed", SEEDS)
def test_a_plan_for_smaller_sizes_serves_past_two_billion_elements(seed):
    rows = random.Random(seed).choice([1_000, 46_000, 3_000_000])
    sizes = [(int(rows * scale), int(2**31 / rows * scale)) for scale in (0.26, 0.3, 1.02)]
    assert sizes[-1][0] * sizes[-1][1] > 2**31
    expected = [digest(torch, seed, *size) for size in sizes]
    for tier in ("compiler", "linked", "interpreter"):
        with programs.engine(tier):
            assert [digest(lz, seed, *size) for size in sizes] == expected, tier
