"""Random tensors. Each element is a hash of a key and its position, so it fuses like any other."""

from __future__ import annotations

import math
from operator import index
from typing import Any

import numpy as np

from lazulite.core.ir import dtypes
from lazulite.core.ir.dtypes import DType, Kind
from lazulite.core.ir.graph import Shape, Spec
from lazulite.core.ir.primitives import ArgSort, Iota
from lazulite.core.record import Composite, record_on
from lazulite.core.tensors.tensor import Tensor, current_value, method
from lazulite.core.tensors.writes import assign
from lazulite.ops.arguments import integers, placed
from lazulite.ops.creation import finished, options_like, tensor
from lazulite.ops.generators import GOLDEN, Generator, next_key
from lazulite.ops.generators import drawing_from as drawing_from
from lazulite.ops.generators import reserve as reserve
from lazulite.ops.limits import DIGITS, get_default_dtype
from lazulite.ops.promotion import cast, need_floating, shaped

__all__ = ["rand", "rand_like", "randint", "randn", "randn_like", "randperm"]


def hashed(key: Tensor, position: Tensor, long: bool) -> Tensor:
    """32 random bits for each int64 position. If it is `long`, a position may pass 2 ** 32.

    The shifts and multipliers are those of the "triple32" integer hash. Half of the key enters
    after the first round, so that two keys do not give one sequence at different offsets.
    """
    low, high = cast(key, dtypes.uint32), cast(key >> 32, dtypes.uint32)
    if long:
        high = high + cast(position >> 32, dtypes.uint32) * (GOLDEN >> 32)
    x = cast(position, dtypes.uint32) + low
    x = (x ^ x >> 17) * 0xED5AD4BB ^ high
    x = (x ^ x >> 11) * 0xAC4C1B51
    x = (x ^ x >> 15) * 0x31848BAB
    return x ^ x >> 14


def _sibling(key: Tensor, number: int) -> Tensor:
    """Another key, for an operation that needs more than 32 bits for each element."""
    return key ^ (number * GOLDEN % 2**63)


def bits_from(key: Tensor, shape: Shape, count: int) -> Tensor:
    """Integers of `count` random bits: int32 for up to 31 of them, and int64 for up to 63."""
    size = Spec(shape, dtypes.uint32).size
    position = shaped(Iota(size)(), shape)
    first = hashed(key, position, size > 2**32)
    if count < 32:
        return cast(first >> 32 - count, dtypes.int32)
    second = hashed(_sibling(key, 1), position, size > 2**32)
    return cast(first, dtypes.int64) << count - 32 | cast(second, dtypes.int64) >> 64 - count


def uniform_from(key: Tensor, shape: Shape, dtype: DType) -> Tensor:
    """Uniform numbers in [0, 1), for use in a composite that has a key as an operand."""
    digits = DIGITS[dtype]  # any more could round up to 1
    return cast(cast(bits_from(key, shape, digits), dtypes.accumulator(dtype)) * 0.5**digits, dtype)


def normal_from(key: Tensor, shape: Shape, dtype: DType) -> Tensor:
    """Standard normal numbers by the Box-Muller transform, for use in a composite."""
    wide = dtypes.accumulator(dtype)
    radius = (-2 * (1 - uniform_from(key, shape, wide)).log()).sqrt()
    angle = 2 * math.pi * uniform_from(_sibling(key, 2), shape, wide)
    return cast(radius * angle.cos(), dtype)


def _sampler(name: str, draw: Any) -> Composite:
    def body(key: Tensor, *affine: Tensor, shape: Shape, dtype: DType) -> Tensor:
        need_floating(name, dtype)
        if not affine:
            return draw(key, shape, dtype)
        offset, scale = affine
        return cast(draw(key, shape, dtypes.accumulator(dtype)) * scale + offset, dtype)

    return Composite(body, name)


_uniform = _sampler("uniform", uniform_from)
_normal = _sampler("normal", normal_from)


def _samples(op: Composite, name: str, doc: str) -> tuple[Any, Any]:
    """`rand` and `rand_like`, or the same for another distribution."""

    def make(
        *sizes: Any,
        size: Any = None,
        generator: Generator | None = None,
        dtype: Any = None,
        device: Any = None,
        requires_grad: bool = False,
    ) -> Tensor:
        shape = integers(sizes if size is None else (*sizes, size))
        static = {"shape": shape, "dtype": placed(dtype) or get_default_dtype()}
        return finished(record_on(device, op, (next_key(generator),), static), requires_grad)

    def like(x: Tensor, **options: Any) -> Tensor:
        return make(x.shape, **options_like(x, **options))

    make.__name__ = make.__qualname__ = name
    like.__name__ = like.__qualname__ = f"{name}_like"
    make.__doc__ = f"{doc}."
    like.__doc__ = f"{doc}, with the shape and type of `x`."
    return make, like


rand, rand_like = _samples(_uniform, "rand", "Numbers drawn uniformly from [0, 1)")
randn, randn_like = _samples(_normal, "randn", "Numbers drawn from the standard normal")


def _redraw(op: Composite, x: Tensor, offset: float, scale: float, generator: Any) -> Tensor:
    operands = (next_key(generator), float(offset), float(scale))
    return assign(x, record_on(x.device, op, operands, {"shape": x.shape, "dtype": x.dtype}))


@method()
def uniform_(
    x: Tensor, a: float = 0, b: float = 1, *, to: Any = None, generator: Generator | None = None
) -> Tensor:
    """Fill `x` with numbers drawn uniformly between `a` and `b`, which PyTorch calls `to`."""
    b = b if to is None else to
    if not a <= b:
        raise ValueError(f"uniform_: the lower bound {a} must not be above the upper bound {b}.")
    return _redraw(_uniform, x, a, b - a, generator)


@method()
def normal_(
    x: Tensor, mean: float = 0, std: float = 1, *, generator: Generator | None = None
) -> Tensor:
    """Fill `x` with numbers drawn from a normal distribution."""
    if not std >= 0:
        raise ValueError(f"normal_: std must not be negative, but is {std}.")
    return _redraw(_normal, x, mean, std, generator)


@Composite
def _randint(key: Tensor, low: Tensor, span: Tensor, *, shape: Shape, dtype: DType) -> Tensor:
    return cast(bits_from(key, shape, 63) % span + low, dtype)


def _check_holds(name: str, dtype: DType, low: int, high: int) -> None:
    if dtype.kind is Kind.INTEGER:
        least, most = np.iinfo(dtype.numpy).min, np.iinfo(dtype.numpy).max
    else:
        most = 1 if dtype.kind is Kind.BOOL else 2 ** DIGITS[dtype]
        least = 0 if dtype.kind is Kind.BOOL else -most
    if low < least or high - 1 > most:
        raise ValueError(f"{name}: {dtype.name} cannot hold each integer in [{low}, {high}).")


def randint(
    low: Any = 0,
    high: Any = None,
    size: Any = None,
    *,
    generator: Generator | None = None,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """Integers drawn uniformly from [low, high): `randint(10, (3,))` or `randint(5, 10, (3,))`."""
    if size is None:
        low, high, size = 0, low, high
    elif high is None:
        low, high = 0, low
    if not isinstance(size, (tuple, list)):
        raise TypeError("randint: needs a shape, as in `randint(0, 10, (3,))`.")
    low, high = index(low), index(high)
    if not 0 < high - low < 2**63:
        raise ValueError(f"randint: [{low}, {high}) must hold from 1 to 2 ** 63 - 1 integers.")
    if dtype is not None:
        _check_holds("randint", dtypes.as_dtype(dtype), low, high)
    static = {"shape": integers(size), "dtype": placed(dtype) or dtypes.int64}
    return finished(
        record_on(device, _randint, (next_key(generator), low, high - low), static), requires_grad
    )


@Composite
def _sort_keys(key: Tensor, *, size: int, low: int) -> Tensor:
    """Random numbers, each with its position in its `low` bits."""
    return bits_from(key, (size,), 63) >> low << low | Iota(size)()


def randperm(
    n: int,
    *,
    generator: Generator | None = None,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """The integers from 0 to n - 1 in a random order. It runs the pending work."""
    dtype = placed(dtype) or dtypes.int64
    _check_holds("randperm", dtype, 0, n)
    low = index(n).bit_length()
    keys = record_on(device, _sort_keys, (next_key(generator),), {"size": index(n), "low": low})
    large = 8 * len(keys) > getattr(keys.device.backend, "host_bytes", math.inf)
    if large or current_value(keys).tape.diverts:  # a traced function cannot read its keys
        return cast(ArgSort(len(keys), False)(keys), dtype).requires_grad_(requires_grad)
    order = np.sort(keys.numpy())
    return tensor(order & 2**low - 1, dtype, device, requires_grad)
