"""Seeded random networks of primitives give the same results compiled as interpreted.

Set LAZULITE_GRAPHS to a range of seeds, such as 0:5000, for a longer search.
"""

import math
import os
import random

import numpy as np
import pytest

import lazulite as lz
from lazulite.backends.cpu import memory
from lazulite.compiler.machine import Costs, Machine
from lazulite.compiler.target import host_target, runnable_levels, target_named
from lazulite.core import programs
from lazulite.core.ir import primitives as p
from lazulite.core.recording.tape import local
from lazulite.core.tensors.tensor import from_array
from tests.support import compiling_for

SEEDS = range(*map(int, os.environ.get("LAZULITE_GRAPHS", "0:90").split(":")))
SIZES = [1, 1, 2, 2, 3, 4, 5, 6, 7, 8, 16, 17, 32, 33, 64, 100, 128, 301]
MOST = 200_000
GUARD = 4096

# On a machine with these caches and costs, the small tensors here take the schedules of large ones.
TINY_CACHES = {"l1_bytes": 768, "l2_bytes": 2048, "l3_bytes": 1024, "cache_line": 128}
LOW_COSTS = {
    "launch": 1,
    "handover": 10,
    "short_task": 10,
    "longest_chain": 8,
    "longest_contraction": 32,
    "longest_partial": 16,
    "reduction_task": 64,
    "split_k_depth": 8,
    "split_k_ratio": 1,
    "packing_reuse": 1,
    "dot_reuse": 0,
    "wide_result": 1,
    "short_loop": 16,
    "long_loop": 15,
    "interleaving": 1,
    "panel_reuse": 1,
    "grid": 1e9,
    "few_rows": 1000,
    "streams": 1,
    "insertion_sort": 4,
    "recompute_distance": 2,
    "early_checks": 1,
}


class Generator:
    """Grows a pool of tensors by random operations. Every value stays a small integer, which
    makes sums exact in any order, and so lets the comparison be exact too."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numpy = np.random.default_rng(seed)
        self.dtype = self.random.choice([lz.float32] * 6 + [lz.float64, lz.int32, lz.int64])
        self.pool = [self.input(self.shape())]

    def size(self):
        return 0 if self.random.random() < 0.01 else self.random.choice(SIZES)

    def shape(self):
        while math.prod(shape := [self.size() for _ in range(self.random.randint(0, 4))]) > MOST:
            pass
        return tuple(shape)

    def input(self, shape):
        x = lz.tensor(self.numpy.integers(-3, 4, shape), dtype=self.dtype)
        weight = self.dtype.is_floating_point and self.random.random() < 0.3
        if self.dtype is lz.float32 and self.random.random() < 0.15:  # it is stored in bfloat16
            x = from_array(x.numpy().astype(lz.bfloat16.numpy), lz.float32)
        return lz.nn.Parameter(x, requires_grad=False) if weight else x

    def like(self, shape):
        """Something of this shape: from the pool, permuted, broadcast, or new."""
        known = [x for x in self.pool if x.shape == shape]
        choice = self.random.random()
        if known and choice < 0.6:
            return self.random.choice(known)
        if choice < 0.7:
            return p.Broadcast(shape)(self.input(tuple(self.random.choice([1, n]) for n in shape)))
        if choice < 0.8:
            dims = self.random.sample(range(len(shape)), len(shape))
            x = self.input(tuple(shape[dims.index(d)] for d in range(len(shape))))
            return p.Permute(tuple(dims))(x)
        return self.input(shape)

    def small(self, x):
        return x.clamp(-3, 3) if self.random.random() < 0.5 else x - (x // 4) * 4

    def elementwise(self, x):
        y = self.like(x.shape)
        name = self.random.choice(["add", "sub", "mul", "maximum", "where"])
        return lz.where(x > y, x, -y) if name == "where" else p.Elementwise(name)(x, y).clamp(-9, 9)

    def permute(self, x):
        return p.Permute(tuple(self.random.sample(range(x.ndim), x.ndim)))(x)

    def reshape(self, x):
        left, shape = x.numel(), []
        for _ in range(self.random.randint(0, 3) if left else 0):
            shape.append(self.random.choice([n for n in range(1, 65) if left % n == 0]))
            left //= shape[-1]
        return p.Reshape(tuple(self.random.sample([*shape, left], len(shape) + 1)))(x)

    def region(self, shape):
        starts, steps, sizes, offsets = [], [], [], []
        for n in shape:
            whole = n == 0 or self.random.random() < 0.5
            step = 1 if whole else self.random.choice([1, 1, 1, 2, 3, 4, -1])
            start = 0 if whole else self.random.randrange(n)
            most = len(range(start, n if step > 0 else -1, step))
            sizes.append(most if whole else self.random.randint(1, most))
            at_run_time = not whole and self.random.random() < 0.4
            starts.append(None if at_run_time else start)
            offsets += [start] * at_run_time
            steps.append(step)
        return tuple(starts), tuple(steps), tuple(sizes), offsets

    def slice(self, x):
        starts, steps, sizes, offsets = self.region(x.shape)
        return p.Slice(starts, steps, sizes)(x, *offsets)

    def write(self, x):
        starts, steps, sizes, offsets = self.region(x.shape)
        before = p.Slice(starts, steps, sizes)(x, *offsets)
        part = self.random.choice([self.like(sizes), -before, self.like(sizes)])
        return p.Write(starts, steps)(x, part, *offsets)

    def pad(self, x):
        starts = tuple(self.random.choice([0, 0, 1, 2]) for _ in x.shape)
        shape = [n + s + self.random.choice([0, s]) for n, s in zip(x.shape, starts, strict=True)]
        return p.Write(starts, (1,) * x.ndim)(lz.full(shape, 2, dtype=self.dtype), x)

    def cat(self, x):
        return lz.cat([x, self.like(x.shape), x], self.random.randrange(x.ndim))

    def reduce(self, x):
        dims = tuple(sorted(self.random.sample(range(x.ndim), self.random.randint(1, x.ndim))))
        function = self.random.choice(["add", "add", "maximum", "minimum"]) if x.numel() else "add"
        out = self.small(p.Reduce(function, dims)(x))
        return x - out if self.random.random() < 0.4 else out

    def scan(self, x):
        return self.small(p.Scan(self.random.randrange(x.ndim))(x))

    def order(self, x):
        dim, size = self.random.randrange(x.ndim), self.random.randint(0, x.shape[-1])
        if self.random.random() < 0.3:
            return p.RunningExtreme(self.random.choice(["maximum", "minimum"]), dim)(x)
        size = self.random.choice([size, min(size, 3), x.shape[-1]])
        found = p.ArgSort(size, self.random.random() < 0.5)(x)
        return self.small(found.to(x.dtype)) + p.Gather(x.ndim - 1)(x, found)

    def positions(self, x):
        dim = self.random.randrange(x.ndim)
        shape = tuple(self.size() * bool(n) if d == dim else n for d, n in enumerate(x.shape))
        given = [self.random.choice([1, n, n if d == dim else 1]) for d, n in enumerate(shape)]
        index = lz.tensor(self.numpy.integers(-1, x.shape[dim] + 1, given))
        return dim, p.Broadcast(shape)(index)

    def gather(self, x):
        dim, index = self.positions(x)
        return p.Gather(dim)(x, index)

    def scatter(self, x):
        dim, index = self.positions(x)
        if index.numel() > 10 * MOST:
            return x
        function = [*["add"] * 5, "maximum", "minimum", *["set"] * 3][
            int(10 * self.random.random())
        ]
        return self.small(p.Scatter(dim, function)(x, index, self.like(index.shape)))

    def contract(self, x):
        left = "abcdefghijklmnop"[: x.ndim]
        sizes = dict(zip(left, x.shape, strict=True)) | {
            "y": self.size(),
            "z": self.random.randint(1, 3),
        }
        roles = {c: self.random.choice(["row", "row", "sum", "sum", "batch"]) for c in left}
        own = list(self.random.choice(["", "y", "y", "y", "yz"]))
        right = [c for c in left if roles[c] != "row"] + own
        out = [c for c in left if roles[c] != "sum"] + own
        for letters in (right, out):
            if self.random.random() < 0.5:
                self.random.shuffle(letters)
        if max(math.prod(sizes[c] for c in letters) for letters in (right, out)) > 4 * MOST:
            return x
        y = self.like(tuple(sizes[c] for c in right))
        result = p.Contract(left, "".join(right), "".join(out))(x, y)
        return self.small(result + self.like(result.shape))

    def windows(self, x):
        shape = x.shape[-self.random.randint(1, min(x.ndim, 2)) :]
        if 0 in shape or x.ndim > 5:
            return x
        dilations = [self.random.choice([1, 1, 2]) for _ in shape]
        most = [min(4, (n - 1) // d + 1) for n, d in zip(shape, dilations, strict=True)]
        sizes = tuple(self.random.randint(1, n) for n in most)
        strides = tuple(self.random.choice([1, 1, 2, 3]) for _ in shape)
        out = p.Windows(sizes, strides, tuple(dilations))(x)
        return self.random.choice([self.contract, self.reduce])(out)

    def convolve(self, x):
        if not self.dtype.is_floating_point:
            return x
        n, c, o = (self.random.choice([1, 3, 6, 16, 32, 40]) for _ in range(3))
        groups, k, stride = (self.random.choice(s) for s in ([1, 1, 1, c], [1, 2, 3, 5], [1, 1, 2]))
        x = self.input((n, c, self.random.randint(5, 12), self.random.randint(5, 12)))
        weight = self.input((o if groups == 1 else c, c // groups, k, k))
        functional = lz.nn.functional

        def loss(x, weight):
            y = functional.conv2d(x, weight, None, stride, k // 2, groups=groups).clamp(-3, 3)
            return (functional.max_pool2d(y, 2) if min(y.shape[2:]) > 1 else y).sum()

        by_x, by_weight = lz.grad(loss, (0, 1))(x, weight)
        self.pool.append(self.small(by_weight))
        return self.small(by_x)

    def dense(self, x):
        """A weight that one program may pack, and that later ones look up, slice or update."""
        m, k, n = self.size(), self.size() + 1, self.random.choice([16, 32, 48, 64, 96, 128])
        weight = self.input((n, k))
        if self.dtype.is_floating_point:
            weight = lz.nn.Parameter(weight, requires_grad=False)
        y = self.small(self.like((m, k)) @ weight.T)
        if self.random.random() < 0.7:
            lz.sync()
        if self.random.random() < 0.5:
            weight -= self.small(y.T @ self.like((m, k)))
        self.pool += [y, weight]
        return self.random.choice([self.gather, self.scatter, self.slice, self.contract])(weight)

    def update(self, x):
        if self.random.random() < 0.5 and x.ndim:
            return self.input(x.shape).copy_(self.write(self.input(x.shape)))
        return x.copy_(self.elementwise(x))

    def flush(self, x):
        local.tape.flush()  # which leaves the program running
        return x

    def run(self):
        anywhere = [self.elementwise] * 3 + [self.reshape, self.update, self.flush]
        anywhere += [self.convolve, self.dense]
        with_axes = [self.permute, self.slice, self.write, self.pad, self.cat, self.reduce] * 2
        with_axes += [
            self.scan,
            self.order,
            self.gather,
            self.scatter,
            self.windows,
            *[self.contract] * 4,
        ]
        for _ in range(self.random.randint(1, 10)):
            x = self.random.choice(self.pool[-3:])
            usable = x.ndim and x.numel() <= 2 * MOST
            self.pool.append(self.random.choice(anywhere + with_axes * bool(usable))(x))
            if self.random.random() < 0.5:
                del self.pool[self.random.randrange(len(self.pool) - 1)]
        self.pool = [x for x in self.pool[:-1] if self.random.random() < 0.4] + self.pool[-1:]
        del x
        return [x.numpy() for x in self.pool]


@pytest.fixture
def guarded(monkeypatch):
    """Give every buffer, and the arena, new memory full of NaN with a guard zone on either side."""
    blocks, allocate = [], memory.new_block

    def guarded_block(size):
        whole, address = allocate(size + 2 * GUARD)
        whole[:] = 0xFF
        blocks.append(whole)
        return whole[GUARD : GUARD + size], address + GUARD

    def never_recycled(self, descriptor, initialize=memory.Buffer.__init__):
        descriptor.free.clear()
        initialize(self, descriptor)

    monkeypatch.setattr(memory, "new_block", guarded_block)
    monkeypatch.setattr(memory.Buffer, "__init__", never_recycled)
    monkeypatch.setattr(memory.arena, "room", -1)
    monkeypatch.setattr(memory.arena, "block", None)
    yield
    lz.sync()
    assert all((b[:GUARD] == 0xFF).all() and (b[-GUARD:] == 0xFF).all() for b in blocks)


def random_machine(seed, winograd):
    levels, choices = [*map(target_named, runnable_levels()), host_target()], random.Random(-seed)

    def some(fields):
        return {
            name: value for name, value in fields.items() if seed % 3 and choices.random() < 0.7
        }

    share = math.inf if winograd else 0
    costs = Costs(**some(LOW_COSTS), detach=0, winograd=share, winograd_over_dot=share)
    cores = [2, 1, 3, 5, 16][seed % 5]
    return Machine(levels[seed % 4 % len(levels)], cores, cores, costs=costs, **some(TINY_CACHES))


@pytest.fixture
def compare(seed, guarded):
    """Pairs of results from the two engines. The seed picks the machine to compile for."""

    def on(engine, function):
        with programs.engine(engine):
            return function(Generator(seed))

    def compare(function, winograd=False):
        with compiling_for(random_machine(seed, winograd)):
            return zip(on("compiler", function), on("interpreter", function), strict=True)

    return compare


@pytest.mark.parametrize("seed", SEEDS)
def test_compiled_graph_equals_interpreted(seed, compare):
    with lz.autocast("bfloat16" if seed % 8 == 3 else "float32"):  # small integers lose nothing
        for found, expected in compare(Generator.run):
            np.testing.assert_array_equal(found, expected, strict=True)


def awkward(generator, shape, rank):
    """Normal numbers, with some of what real data has: holes, flat regions, masks and outliers."""
    pick, values = generator.random.choice, generator.numpy.normal(size=shape)

    def region(whole=0.7):
        starts = [generator.random.randrange(n) for n in shape]
        box = [slice(at, at + pick([1, 1, 3, 9])) for at in starts]
        lead = [slice(None) if generator.random.random() < whole else at for at in box[:-rank]]
        return (*lead, *box[-rank:])

    for _ in range(pick([0, 1, 1, 2, 3])):
        kind = pick(["hole", "hole", "flat", "outlier", "outlier", "mask", "sparse", "scales"])
        if kind == "hole":
            values[region()] = 0
        elif kind == "flat":
            values[region()] = generator.numpy.normal()
        elif kind == "outlier":
            values[region(0.4)] = pick([300, -9999, 1e9, np.inf, np.nan])
        elif kind == "mask":
            values = 1.0 * (values > pick([-1, 0, 1]))
        elif kind == "sparse":
            values[generator.numpy.random(shape) > pick([0.5, 0.1, 0.01])] = 0
        else:
            values *= 100.0 ** generator.numpy.integers(-2, 3, (*shape[:2], *[1] * rank))
    return values.astype(np.float32)


def convolution(generator):
    """All three passes of a convolution, with work around it to be fused. With each result comes
    the sum of its terms' magnitudes, which bounds the rounding error of a direct sum."""
    pick, rank = generator.random.choice, generator.random.choice([1, 2, 2, 2])
    n, c, o = pick([1, 2, 5, 16]), pick([1, 2, 6, 16, 20]), pick([1, 3, 32])
    groups, padding = pick([1, 1, 2]), pick([0, 1, 2])
    taps = [pick([2, 3, 3, 3, 4, 5]) for _ in range(rank)]
    sizes = [k + pick([0, 1, 4, 7, 12]) for k in taps]
    positions = [size + 2 * padding - k + 1 for size, k in zip(sizes, taps, strict=True)]
    shapes = (n, c * groups, *sizes), (o * groups, c, *taps), (n, o * groups, *positions)
    arrays = [awkward(generator, shape, rank) for shape in shapes]

    def passes(arrays, dtype):
        x, weight, grad = (lz.tensor(array, dtype=dtype) for array in arrays)
        x, weight = x.requires_grad_(), lz.nn.Parameter(weight)
        convolve = getattr(lz.nn.functional, f"conv{rank}d")
        y = -convolve(x * 2, weight, padding=padding, groups=groups)
        y.backward(grad)
        return [each.numpy() for each in (y, x.grad, weight.grad)]

    found = passes(arrays, lz.float32)
    with programs.engine("interpreter"):
        return list(zip(found, map(np.abs, passes(map(np.abs, arrays), lz.float64)), strict=True))


@pytest.mark.parametrize("seed", SEEDS[::9])
def test_each_error_is_bounded_by_the_inputs_of_its_own_output(seed, compare):
    rounds = seed % 8 == 3
    with lz.autocast("bfloat16" if rounds else "float32"):
        for (found, _), (expected, bound) in compare(convolution, winograd=not rounds):
            finite = np.isfinite(expected)
            np.testing.assert_array_equal(found[~finite], expected[~finite])
            error = np.abs(found[finite] - expected[finite])
            assert (error <= (2e-2 if rounds else 5e-3) * bound[finite]).all()
