"""The larger models in JAX, each as a function from its weights and an input to scores.

Images are NHWC, batch norm keeps no running statistics, and ragged batches are padded to one
length, so that the step compiles once.
"""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from benchmarks.models import CLASSES, Workload, load

Weights = Callable[..., Array]  # gives the model's next weight, which has this shape
_LAYOUTS = ("NHWC", "HWIO", "NHWC")


def dense(w: Weights, x: Array, outputs: int) -> Array:
    return x @ w(x.shape[-1], outputs) + w(outputs)


def norm(w: Weights, x: Array, axes: Any = -1) -> Array:
    return jax.nn.standardize(x, axes) * (1 + w(x.shape[-1])) + w(x.shape[-1])


def conv_norm(
    w: Weights, x: Array, outputs: int, size: int = 3, stride: int = 1, groups: int = 1
) -> Array:
    kernel, pads = w(size, size, x.shape[-1] // groups, outputs), [(size // 2, size // 2)] * 2
    y = lax.conv_general_dilated(x, kernel, (stride, stride), pads, None, None, _LAYOUTS, groups)
    return norm(w, y, (0, 1, 2))


def max_pool(x: Array, size: int) -> Array:
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, size, size, 1), (1, 2, 2, 1), "SAME")


def resnet(w: Weights, x: Array, classes: int) -> Array:
    x = max_pool(jax.nn.relu(conv_norm(w, x, 64, 7, 2)), 3)
    for width in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = width // x.shape[-1]
        y = conv_norm(w, jax.nn.relu(conv_norm(w, x, width, 3, stride)), width)
        x = jax.nn.relu(y + (x if stride == 1 else conv_norm(w, x, width, 1, stride)))
    return dense(w, x.mean((1, 2)), classes)


def unet(w: Weights, x: Array, classes: int) -> Array:
    def two_convolutions(x: Array, width: int) -> Array:
        return jax.nn.relu(conv_norm(w, jax.nn.relu(conv_norm(w, x, width)), width))

    x, skips = two_convolutions(x, 32), []
    for width in (64, 128, 256):
        skips.append(x)
        x = two_convolutions(max_pool(x, 2), width)
    for width in (128, 64, 32):
        x = lax.conv_transpose(x, w(2, 2, 2 * width, width), (2, 2), "VALID") + w(width)
        x = two_convolutions(jnp.concat([skips.pop(), x], axis=-1), width)
    return dense(w, x, classes)


def mobilenet(w: Weights, x: Array, classes: int) -> Array:
    x = jax.nn.hard_swish(conv_norm(w, x, 16, 3, 2))
    blocks = load("mobilenet", "lazulite").BLOCKS
    for number, (size, inner, outer, squeezed, stride) in enumerate(blocks):
        activation = jax.nn.relu if number < 3 else jax.nn.hard_swish
        y = x if inner == x.shape[-1] else activation(conv_norm(w, x, inner, 1))
        y = activation(conv_norm(w, y, inner, size, stride, inner))
        if squeezed:
            gate = jax.nn.relu(dense(w, y.mean((1, 2), keepdims=True), squeezed))
            y *= jax.nn.hard_sigmoid(dense(w, gate, inner))
        y = conv_norm(w, y, outer, 1)
        x = x + y if x.shape == y.shape else y
    x = jax.nn.hard_swish(conv_norm(w, x, 576, 1)).mean((1, 2))
    return dense(w, jax.nn.hard_swish(dense(w, x, 1024)), classes)


def block(w: Weights, x: Array, causal: bool) -> Array:
    """A transformer's, with heads of 64."""
    width = x.shape[-1]
    q, k, v = jnp.split(dense(w, norm(w, x), 3 * width).reshape(*x.shape[:2], -1, 64), 3, 2)
    x += dense(w, jax.nn.dot_product_attention(q, k, v, is_causal=causal).reshape(x.shape), width)
    return x + dense(w, jax.nn.gelu(dense(w, norm(w, x), 4 * width), approximate=False), width)


def vit(w: Weights, x: Array, classes: int) -> Array:
    patches = x.reshape(-1, 8, 4, 8, 12).swapaxes(2, 3).reshape(-1, 64, 48)
    x = jnp.concat([jnp.tile(w(192), (len(x), 1, 1)), dense(w, patches, 192)], axis=1) + w(65, 192)
    for _ in range(6):
        x = block(w, x, causal=False)
    return dense(w, norm(w, x[:, 0]), classes)


def poisson(w: Weights, x: Array, classes: int) -> Array:
    """This one gives the loss itself."""
    layers = [(w(m, n), w(n)) for m, n in itertools.pairwise((2, 128, 128, 128, 128, 1))]

    def field(x: Array) -> Array:
        for weight, bias in layers[:-1]:
            x = jnp.tanh(x @ weight + bias)
        return (x @ layers[-1][0] + layers[-1][1])[:, 0]

    slope, source = jax.grad(lambda x: field(x).sum()), jnp.sin(x).prod(1)
    laplacian = sum(jax.grad(lambda x, i=i: slope(x)[:, i].sum())(x)[:, i] for i in range(2))
    return jnp.square(laplacian + 2 * source).mean() + jnp.square(field(x) - source).mean()


def lstm(w: Weights, ids: Array, vocabulary: int) -> Array:
    def layer(x: Array) -> Array:
        def step(state: Any, from_input: Array) -> Any:
            i, f, g, o = jnp.split(from_input + state[0] @ recurrent, 4, -1)
            c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
            h = jax.nn.sigmoid(o) * jnp.tanh(c)
            return (h, c), h

        recurrent, zeros = w(256, 1024), jnp.zeros_like(x[0])
        return lax.scan(step, (zeros, zeros), dense(w, x, 1024) + w(1024))[1]

    return dense(w, layer(layer(w(vocabulary, 256)[ids.T])), vocabulary).swapaxes(0, 1)


def gpt(w: Weights, ids: Array, vocabulary: int) -> Array:
    x = w(vocabulary, 256)[ids] + w(128, 256)
    for _ in range(4):
        x = block(w, x, causal=True)
    return norm(w, x) @ w(256, vocabulary)


def embedding(w: Weights, ids: Array, vocabulary: int) -> Array:
    return dense(w, w(vocabulary, 128)[ids].mean(1), CLASSES)


def shapes_of(workload: Workload) -> list[tuple[int, ...]]:
    """The shapes of the weights, in the order in which the model asks for them."""
    shapes: list[tuple[int, ...]] = []

    def noted(*shape: int) -> Array:
        shapes.append(shape)
        return jnp.zeros(shape)

    x, _ = _converted(workload, *workload.batches()[0])
    jax.eval_shape(lambda x: _scores(workload, noted, x), x)
    return shapes


def trainer(workload: Workload) -> Callable[[], float]:
    """A new model's training step: one jitted call, with donated buffers."""
    rng = np.random.default_rng(0)
    params = [jnp.float32(rng.normal(0, 0.02, shape)) for shape in shapes_of(workload)]
    settings = workload.settings()
    opt = getattr(optax, workload.optimizer.lower())(settings.pop("lr"), **settings)

    def loss_of(params: list[Array], x: Array, y: Array) -> Array:
        remaining = iter(params)
        scores = _scores(workload, lambda *shape: next(remaining), x)
        if not scores.ndim:
            return scores
        return optax.softmax_cross_entropy_with_integer_labels(scores, y).mean(where=y >= 0)

    def update(state: Any, x: Array, y: Array) -> Any:
        params, moments = state
        loss, grads = jax.value_and_grad(loss_of)(params, x, y)
        changes, moments = opt.update(grads, moments, params)
        return (optax.apply_updates(params, changes), moments), loss

    jitted, state = jax.jit(update, donate_argnums=0), (params, opt.init(params))
    stream = itertools.cycle([_converted(workload, *batch) for batch in workload.batches()])

    def step() -> float:
        nonlocal state
        state, loss = jax.block_until_ready(jitted(state, *next(stream)))
        return float(loss)

    return step


def _scores(workload: Workload, w: Weights, x: Array) -> Array:
    return globals()[workload.file](w, x, workload.vocabulary or CLASSES)


def _converted(workload: Workload, x: np.ndarray, y: np.ndarray) -> Any:
    if workload.vocabulary is None:
        x = np.moveaxis(x, 1, -1)
    elif gap := workload.sample[0] - x.shape[1]:
        x, y = (np.pad(array, [(0, 0), (0, gap)], constant_values=-1) for array in (x, y))
    return jax.device_put((x, y))
