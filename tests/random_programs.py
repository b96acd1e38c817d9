"""Random programs such as a user might write, which run on lazulite and on PyTorch alike.

Each run of `VARIANTS` seeds shares its operations, and differs in batch size, offsets, numbers and
data. So most programs meet kernels and keys that an earlier one has left in the caches.
"""

import math
import random
from contextlib import nullcontext

import numpy as np

import lazulite as lz
from lazulite.core import programs
from support import as_if_large

VARIANTS = 16
TOLERANCES = {"float32": 3e-4, "float64": 1e-9}  # relative to a result's largest element
MOST = 3_000  # elements in a tensor that is used again

# Each of these is called with the program and a tensor of at least one axis.
FUNCTIONS = [
    lambda p, x: getattr(x, p.pick("tanh", "sigmoid", "sin", "cos", "abs", "neg", "erf", "atan"))(),
    lambda p, x: getattr(x * x + 0.5, p.pick("log", "sqrt", "rsqrt", "reciprocal", "log1p"))(),
    lambda p, x: getattr(x.clamp(-2, 2), p.pick("exp", "expm1", "sinh", "square", "floor"))(),
    lambda p, x: getattr(p.F, p.pick("relu", "gelu", "silu", "elu", "softplus", "hardswish"))(x),
    lambda p, x: p.F.leaky_relu(x, 0.1) * p.number() + p.number(),
    lambda p, x: getattr(x, p.pick("add", "sub", "mul", "maximum", "minimum"))(p.like(x)),
    lambda p, x: x / (p.like(x).abs() + 1),
    lambda p, x: (x.abs() + 0.5) ** p.like(x).tanh(),
    lambda p, x: p.lib.lerp(x, p.like(x), p.number()),
    lambda p, x: p.lib.where(p.like(x) > p.number(), x, p.like(x)),
    lambda p, x: x.masked_fill(p.new(x.shape[-1]) > 0, p.number()),
    lambda p, x: (x * 3).to(p.pick(p.lib.int32, p.lib.int64)).remainder(3) + x,
    lambda p, x: getattr(x, p.pick("sum", "mean", "amax", "amin", "logsumexp"))(p.axis(x), True),
    lambda p, x: x - getattr(x, p.pick("sum", "mean", "max", "norm"))(),
    lambda p, x: x.var(p.axis(x), correction=0, keepdim=True),
    lambda p, x: x.tanh().prod(p.axis(x), keepdim=True),
    lambda p, x: x.max(p.axis(x), keepdim=True).values,
    lambda p, x: x + x.argmin(p.axis(x), keepdim=True),
    lambda p, x: getattr(x, p.pick("softmax", "log_softmax", "cumsum", "flip"))(p.axis(x)),
    lambda p, x: x.sort(dim=p.axis(x), stable=True, descending=p.pick(False, True)).values,
    lambda p, x: x.roll(p.values.randint(-2, 2), p.axis(x)),
    lambda p, x: p.lib.cat([x, p.like(x)], p.axis(x)),
    lambda p, x: p.lib.stack([x, p.like(x)], p.axis(x)).flatten(0, 1).clone(),
    lambda p, x: x.chunk(2, p.axis(x))[-1].clone(),
    lambda p, x: x.reshape(p.pick((-1,), (x.shape[-1], -1), (-1, x.shape[0]))).clone(),
    lambda p, x: x.repeat_interleave(2, p.axis(x)),
    lambda p, x: x[..., None].expand(*x.shape, 3).clone(),
    lambda p, x: x.unfold(-1, min(2, x.shape[-1]), p.pick(1, 2)).clone(),
    lambda p, x: p.F.pad(x, (1, 2), value=p.pick(0.0, 1.5)),
    lambda p, x: p.matrix(x).tril(p.pick(0, 1)),
    lambda p, x: x[p.indices(len(x), 3)],
    lambda p, x: x.gather(-1, p.indices(x.shape[-1], *x.shape[:-1], 2)),
    lambda p, x: x.scatter_add(0, p.indices(len(x), *x.shape), p.like(x)),
    lambda p, x: x.index_add(0, p.indices(len(x), len(x)), p.like(x)),
    lambda p, x: x + x[p.new(*x.shape) > 0].sum(),
    lambda p, x: x @ p.weight(x.shape[-1], p.pick(3, 16, 20)),
    lambda p, x: p.matrix(x) @ p.matrix(p.like(x)).mT / x.shape[-1],
    lambda p, x: p.lib.einsum("...a,...b->ab", x, p.like(x).tanh()),
]
LAYERS = [
    lambda p, x: p.F.linear(x, p.weight(16, x.shape[-1]), p.weight(16)),
    lambda p, x: p.F.layer_norm(x, x.shape[-1:], p.weight(x.shape[-1]), eps=0.1),
    lambda p, x: p.F.rms_norm(x, x.shape[-1:], eps=0.1),
    lambda p, x: p.F.group_norm(p.padded_image(x), 1, eps=0.1),
    lambda p, x: p.batch_norm(p.padded_image(x)),
    lambda p, x: p.convolve(p.image(x), "conv2d"),
    lambda p, x: p.convolve(p.image(x).flatten(2), "conv1d"),
    lambda p, x: p.F.conv_transpose2d(p.image(x), p.weight(p.image(x).shape[1], 2, 2, 3), None, 2),
    lambda p, x: getattr(p.F, p.pick("max_pool2d", "avg_pool2d"))(p.image(x), *p.window()),
    lambda p, x: p.F.adaptive_avg_pool2d(p.image(x), (2, 3)),
    lambda p, x: p.F.interpolate(p.image(x), size=(3, 4), mode=p.pick("nearest", "bilinear")),
    lambda p, x: p.F.embedding(p.indices(7, *x.shape[:-1]), p.weight(7, x.shape[-1])) + x,
    lambda p, x: p.attend(p.image(x)),
    lambda p, x: p.F.cross_entropy(p.matrix(x), p.indices(x.shape[-1], len(p.matrix(x))))[None],
    lambda p, x: getattr(p.F, p.pick("mse_loss", "l1_loss", "huber_loss"))(x, p.like(x))[None],
    lambda p, x: p.F.binary_cross_entropy_with_logits(x + 0, p.like(x).sigmoid(), reduction="none"),
]
VIEWS = [
    lambda p, x: x.transpose(p.axis(x), p.axis(x)),
    lambda p, x: x.movedim(p.axis(x), p.axis(x)),
    lambda p, x: x[p.region(x)],
    lambda p, x: x[p.region(x)],
    lambda p, x: x[None].select(axis := p.axis(x) + 1, p.values.randrange(x.shape[axis - 1])),
    lambda p, x: x.unflatten(-1, (math.gcd(x.shape[-1], 4), -1)),
    lambda p, x: x[..., None].diagonal(0, 0, max(x.ndim - 1, 1)),
    lambda p, x: x.detach(),
]
WRITES = [
    lambda p, x: getattr(x, p.pick("add_", "sub_", "mul_", "copy_"))(p.like(x).clone()),
    lambda p, x: getattr(x, p.pick("add_", "mul_", "fill_", "clamp_"))(p.number()),
    lambda p, x: getattr(x, p.pick("relu_", "tanh_", "neg_", "zero_"))(),
    lambda p, x: x.masked_fill_(p.like(x) > 0, p.number()),
    lambda p, x: x.__setitem__(at := p.region(x), p.like(x[at]).clone()),
    lambda p, x: x.__setitem__(p.region(x), p.number()),
    lambda p, x: x.__setitem__(p.indices(len(x), 1), p.like(x[:1]).clone()),
    lambda p, x: x.index_add_(0, p.indices(len(x), len(x)), p.like(x).clone()),
    lambda p, x: x.copy_(x.flip(p.axis(x))),
]


class Program:
    """Grows a pool of tensors, and notes whatever it reads on the way."""

    def __init__(self, lib, seed, jitter=0):
        """With a seed as `jitter`, each result is disturbed as much as rounding could."""
        self.lib, self.F = lib, lib.nn.functional
        self.structure, self.values = random.Random(seed // VARIANTS), random.Random(seed)
        self.numpy = np.random.default_rng(seed)
        self.noise = np.random.default_rng(jitter) if jitter else None
        self.dtype = self.pick("float32", "float32", "float64")
        self.pool, self.weights, self.found = [], {}, []

    def pick(self, *choices):
        return choices[int(self.structure.random() * len(choices))]

    def axis(self, x):
        return self.pick(*range(x.ndim))

    def number(self):
        return self.values.uniform(-1.5, 1.5)

    def new(self, *shape, scale=1):
        return self.lib.tensor((self.numpy.normal(size=shape) * scale).astype(self.dtype))

    def indices(self, limit, *shape):
        return self.lib.tensor(self.numpy.integers(limit, size=shape))

    def weight(self, *shape):
        """Layers of one shape share their weights."""
        if shape not in self.weights:
            scale = math.prod(shape[1:]) ** -0.5
            self.weights[shape] = self.lib.nn.Parameter(self.new(*shape, scale=scale))
        return self.weights[shape]

    def like(self, x):
        known = self.pick(*(y for y in self.pool if y.shape == x.shape), None)
        return self.new(*x.shape) if known is None else known

    def region(self, x):
        def part(size):
            step, short = self.pick((1, 0), (1, 1), (1, 2), (2, 1))
            length = max(size - short, 1)
            start = self.values.randint(0, size - length)
            return slice(start, start + length, step)

        return tuple(map(part, x.shape))

    def window(self):
        return self.pick((2, 2, 1), (3, 2, 1), (3, 1, 1))

    def matrix(self, x):
        return x.reshape(-1, x.shape[-1])

    def image(self, x):
        return x.reshape(-1, *(1, 1, *x.shape)[-3:])

    def padded_image(self, x):
        """Norms need more than one element for each channel."""
        return self.F.pad(self.image(x), (0, 1))

    def batch_norm(self, x):
        channels = x.shape[1]
        statistics = [self.new(channels), self.new(channels).abs()]
        y = self.F.batch_norm(x, *statistics, self.weight(channels), None, True, eps=0.1)
        self.pool[:0] = [each.clone() for each in statistics]
        return y

    def convolve(self, x, name):
        channels, size, stride = x.shape[1], self.pick(1, 3, 3), self.pick(1, 1, 2)
        features, groups = self.pick((4, 1), (16, 1), (channels, channels))
        weight = self.weight(features, channels // groups, *[size] * (x.ndim - 2))
        return getattr(self.F, name)(x, weight, self.weight(features), stride, 1, groups=groups)

    def attend(self, x):
        attention = self.F.scaled_dot_product_attention
        return attention(x.tanh(), self.like(x), self.like(x), is_causal=self.pick(False, True))

    def function(self, x):
        y = self.pick(*self.pick(FUNCTIONS, FUNCTIONS, LAYERS))(self, x)
        if self.noise is not None:
            noise = self.noise.uniform(-8, 8, y.shape) * np.finfo(self.dtype).eps
            y = y * self.lib.tensor((1 + noise).astype(self.dtype))
        return y.clone()  # or whether it is a view would depend on PyTorch's strides

    def view(self, x):
        return self.pick(*VIEWS)(self, x)

    def write(self, x):
        self.pick(*WRITES)(self, self.view(x) if self.pick(False, True) else x)

    def read(self, x):
        self.found.append(x.detach().numpy().copy())

    def branch(self, x):
        return x.tanh() if x.sum().item() > self.number() else x + 1

    def forget(self, x):
        self.pool = [y for y in self.pool[:-1] if y is not x] + self.pool[-1:]

    def backward(self, x):
        ((x * self.like(x)).mean() + self.weight(1).sum()).backward(retain_graph=True)

    def descend(self, x):
        self.backward(x)
        rate = self.values.uniform(0.01, 0.1)
        if self.pick(False, True):
            self.lib.optim.SGD(self.weights.values(), lr=rate, momentum=0.9).step()
        else:
            with self.lib.no_grad():
                for weight in self.weights.values():
                    weight -= rate * self.gradient(weight)
        for weight in self.weights.values():
            weight.grad = None

    def gradient(self, weight):
        return self.lib.zeros_like(weight) if weight.grad is None else weight.grad

    def run(self):
        """Everything that it read, as arrays."""
        shape = (self.values.choice([4, 5, 6]), *self.pick((), (5,), (16,), (3, 4), (2, 5, 4)))
        x = self.new(*shape) + self.weight(*shape[-1:])
        self.pool = [x]
        actions = [self.function] * 6 + [self.view, self.write] * 3
        actions += [self.read, self.branch, self.forget, self.backward, self.descend]
        for _ in range(self.pick(*range(2, 9))):
            x = self.pick(*actions)(self.pick(*self.pool[-3:]))
            if x is not None and x.numel() <= MOST and x.ndim <= 5:
                self.pool.append(x)
        if self.pick(False, True):
            self.backward(self.pool[-1])
        kept = [x for x in self.pool[:-1] if self.pick(False, True)] + self.pool[-1:]
        kept += [y for w in self.weights.values() for y in (w, self.gradient(w))]
        x = self.pool = None
        for x in kept:
            self.read(x)
        return self.found


def on(engine, seed, jitter=0):
    large = engine == "compiler" and seed % 2
    with programs.engine(engine), as_if_large() if large else nullcontext():
        return Program(lz, seed, jitter).run()


def agree(found, expected):
    def close(a, b):
        if (a.shape, a.dtype) != (b.shape, b.dtype):
            return False
        scale = np.abs(b).max(initial=1, where=np.isfinite(b))
        return np.allclose(a, b, 0, TOLERANCES[b.dtype.name] * scale, equal_nan=True)

    return len(found) == len(expected) and all(map(close, found, expected))


def check(seed, **others):
    """Compare the compiler and any other results with the interpreter's.

    Returns False if they differ, but rounding alone can change the interpreter's results as well:
    by deciding a tie, say. Such a program shows nothing.
    """
    expected, others["compiler"] = on("interpreter", seed), on("compiler", seed)
    differing = [name for name, found in others.items() if not agree(found, expected)]
    if differing:
        stable = all(agree(on("interpreter", seed, jitter), expected) for jitter in range(1, 5))
        assert not stable, f"seed {seed}: the interpreter differs from {differing}"
    return not differing
