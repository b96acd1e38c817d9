"""Random programs whose sizes change from run to run, on every tier, against the interpreter."""

import os
import random

import numpy as np
import pytest

import lazulite as lz
from lazulite import nn
from lazulite.core import debugging, programs
from lazulite.core.recording.tape import flush
from lazulite.nn import functional as F
from tests.compiler.test_random_graphs import guarded, random_machine  # noqa: F401
from tests.support import compiling_for

pytestmark = pytest.mark.cpu

SEEDS = range(*map(int, os.environ.get("LAZULITE_SIZES", "0:16").split(":")))
FOUND = [777]  # a reshape of a reshape, whose sizes are equal only by a guard
ORDINARY = [3, 5, 6, 7, 9, 12, 13, 17, 20, 23, 31, 33, 40, 50]
SPECIAL = [0, 1, 1, 2, 2, 4, 8, 16, 32, 48, 64]


class Program:
    """What it does follows from the seed and from ranks alone, so only its sizes vary.

    Every value is a small integer, which makes sums exact in any order.
    """

    def __init__(self, seed, sizes):
        self.random, self.numpy = random.Random(seed), np.random.default_rng(seed)
        self.sizes, self.leaves = sizes, []

    def size(self):
        a, b = self.sizes
        return self.random.choice([a, a, a, b, b, a + 1, 2, 3, 8, 16, 20])

    def input(self, *shape):
        x = lz.tensor(self.numpy.integers(-2, 3, shape), dtype=lz.float32)
        self.leaves.append(nn.Parameter(x) if self.random.random() < 0.3 else x.requires_grad_())
        return self.leaves[-1]

    def dim(self, x):
        return self.random.randrange(x.ndim)

    def elementwise(self, x):
        y = self.input(*(self.random.choice([n, n, 1]) for n in x.shape))
        return self.random.choice([x + y, x * y, lz.where(x > y, x, -y)])

    def permute(self, x):
        return x.permute(self.random.sample(range(x.ndim), x.ndim))

    def reshape(self, x):
        dim = self.dim(x)
        if x.ndim > 2 or (x.ndim == 2 and self.random.random() < 0.5):
            return x.flatten(max(dim - 1, 0), max(dim, 1))
        return lz.cat([x, -x], dim).unflatten(
            dim, self.random.choice([(2, x.shape[dim]), (x.shape[dim], 2)])
        )

    def region(self, x):
        parts = [slice(None), slice(1, None), slice(-1), slice(None, None, 2), slice(-2, None)]
        return tuple(self.random.choice(parts) for _ in x.shape)

    def slice(self, x):
        return (
            x[self.region(x)].flip(self.dim(x)) if self.random.random() < 0.3 else x[self.region(x)]
        )

    def write(self, x):
        x, region = x.clone(), self.region(x)
        x[region] += self.input(*x[region].shape)
        return x

    def pad(self, x):
        crop = -(x.shape[-1] // 3)
        before = self.random.choice([crop, 0, 1, 2])
        return F.pad(x, (before, self.random.choice([crop, 0, 1, self.sizes[1]])))

    def cat(self, x):
        dim = self.dim(x)
        return lz.cat([x, self.input(*x.shape[:dim], self.size(), *x.shape[dim + 1 :])], dim)

    def reduce(self, x):
        total = x.sum(self.dim(x), keepdim=True).clamp(-3, 3)
        return self.random.choice([x - total, total + x.shape[0] % 3])

    def scan(self, x):
        return x.cumsum(self.dim(x))

    def indices(self, x, dim):
        count = self.size() * bool(x.shape[dim])
        return lz.tensor(self.numpy.integers(0, max(x.shape[dim], 1), count))

    def gather(self, x):
        return x.index_select(dim := self.dim(x), self.indices(x, dim))

    def scatter(self, x):
        index = self.indices(x, dim := self.dim(x))
        return x.index_add(dim, index, self.input(*x.shape[:dim], len(index), *x.shape[dim + 1 :]))

    def linear(self, x):
        width = self.size()
        return F.linear(x, self.input(width, x.shape[-1]), self.input(width))

    def attend(self, x):
        x = x if x.ndim > 1 else x[:, None]
        return (x @ x.mT).clamp(-2, 2).tril() @ x

    def convolve(self, x):
        channels, taps = self.random.choice([1, 3, 16]), self.random.choice([1, 3])
        x = self.input(self.random.choice([1, 3]), channels, *(n + 2 for n in self.sizes))
        weight = self.input(self.random.choice([4, 16]), channels, taps, taps)
        y = F.conv2d(x, weight, None, self.random.choice([1, 2]), taps // 2)
        return F.max_pool2d(y, 2, ceil_mode=True).flatten(0, 1)

    def flush(self, x):
        flush()
        return x

    def run(self):
        steps = [self.elementwise, self.permute, self.reshape, self.linear, self.reduce] * 2
        steps += [self.slice, self.write, self.pad, self.cat, self.scan, self.gather, self.scatter]
        steps += [self.attend, self.convolve, self.flush]
        x = self.input(*(self.size() for _ in range(self.random.randint(1, 3))))
        for _ in range(self.random.randint(2, 5)):
            x = self.random.choice(steps)(x)
            x = x.clamp(-3, 3) if self.random.random() < 0.7 else x
        x.backward(lz.tensor(self.numpy.integers(-1, 2, x.shape), dtype=lz.float32))
        with lz.no_grad():
            for leaf in self.leaves:
                if leaf.grad is not None and self.random.random() < 0.5:
                    leaf -= leaf.grad
        return [
            y.numpy() for y in (x, *self.leaves, *(y.grad for y in self.leaves)) if y is not None
        ]


def drawn_sizes(seed):
    rng = random.Random(seed)
    ordinary = [(rng.choice(ORDINARY), rng.choice(ORDINARY)) for _ in range(6)]
    equal = [(n, n) for n in rng.sample(ORDINARY, 1)]
    special = [tuple(rng.sample([rng.choice(SPECIAL), rng.choice(ORDINARY)], 2)) for _ in range(3)]
    later = ordinary[2:] + equal + special
    return ordinary[:2] + rng.sample(later, len(later))


@pytest.mark.parametrize("tier", ["compiler", "linked"])
@pytest.mark.parametrize("seed", sorted({*SEEDS, *FOUND}))
def test_every_size_gives_the_interpreters_result(seed, tier, guarded, monkeypatch):  # noqa: F811
    def note(message, error=None):
        if error is not None:
            raise error

    monkeypatch.setattr(debugging, "note", note)
    with programs.engine("interpreter"):
        expected = [Program(seed, sizes).run() for sizes in drawn_sizes(seed)]
    with compiling_for(random_machine(seed, winograd=False)), programs.engine(tier):
        for sizes, wanted in zip(drawn_sizes(seed), expected, strict=True):
            for found, each in zip(Program(seed, sizes).run(), wanted, strict=True):
                np.testing.assert_allclose(found, each, rtol=1e-6, strict=True, err_msg=str(sizes))
