"""Discrete Fourier transforms under PyTorch's names. NumPy's FFT does the work.

`n`, or `s` for several dimensions, cuts or pads the signal first. `norm` says which direction is
divided by the number of samples: "backward", "forward", or with "ortho", both by its root.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from lazulite.core.errors import DTypeError, ShapeError
from lazulite.core.ir import dtypes
from lazulite.core.tensors.tensor import Tensor
from lazulite.ops import fourier
from lazulite.ops.arguments import Dims, axis, integers
from lazulite.ops.complex_numbers import conj
from lazulite.ops.complex_tensor import ComplexTensor, as_real, complex_type
from lazulite.ops.creation import arange, finished
from lazulite.ops.keywords import add_common_keywords
from lazulite.ops.limits import get_default_dtype

__all__ = [
    "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "hfft2", "hfftn", "ifft", "ifft2",
    "ifftn", "ifftshift", "ihfft", "ihfft2", "ihfftn", "irfft", "irfft2", "irfftn", "rfft", "rfft2",
    "rfftfreq", "rfftn",
]  # fmt: skip

_FROM_REAL, _TO_REAL, _INVERSE = ("rfft", "ihfft"), ("irfft", "hfft"), ("ifft", "irfft", "ihfft")


def _transform(kind: str, x: Tensor, s: Any, dim: Dims, norm: str | None) -> Tensor:
    if norm not in (None, "backward", "forward", "ortho"):
        raise ValueError(f'{kind}: norm is "backward", "forward" or "ortho", not {norm!r}.')
    if x.dtype.kind < dtypes.Kind.FLOAT:
        x = x.to(get_default_dtype())
    wide = complex_type(as_real(x).dtype)
    if x.dtype.is_complex and kind in _FROM_REAL:
        raise DTypeError(f"{kind}: needs a real tensor, not {x.dtype.name}.")
    given = range(-(x.ndim if s is None else len(s)), 0) if dim is None else integers((dim,))
    dims = tuple(axis(kind, d, x.shape) - x.ndim for d in given)
    sizes = [-1] * len(dims) if s is None else list(s)
    if not x.ndim or not 0 < len(set(dims)) == len(dims) == len(sizes):
        raise ShapeError(f"{kind}: cannot transform dims {dim} of {x.shape} with the sizes {s}.")
    if kind in _TO_REAL and sizes[-1] == -1:
        sizes[-1] = 2 * (x.shape[dims[-1]] - 1)
    sizes = [x.shape[d] if size == -1 else size for d, size in zip(dims, sizes, strict=True)]
    if min(sizes) < 1:
        raise ShapeError(f"{kind}: needs one or more samples in each dimension, not {sizes}.")
    lengths = [*sizes[:-1], sizes[-1] // 2 + 1] if kind in _TO_REAL else sizes
    for d, length in zip(dims, lengths, strict=True):
        x = fourier.with_length(x, d, length)

    if kind in _FROM_REAL:
        y = fourier.real_to_complex(x, dims=dims)
    elif kind in _TO_REAL:
        parts = as_real((conj(x) if kind == "hfft" else x).to(wide))
        y = fourier.complex_to_real(parts, dims=dims, odd=sizes[-1] % 2 == 1)
    else:
        y = fourier.complex_to_complex(as_real(x.to(wide)), dims=dims, inverse=kind == "ifft")
    if norm == "ortho":
        y = y * math.prod(sizes) ** -0.5
    elif (norm == "forward") != (kind in _INVERSE):
        y = y / math.prod(sizes)
    y = y if kind in _TO_REAL else ComplexTensor(y)
    return conj(y) if kind == "ihfft" else y


def _family(kind: str, doc: str) -> tuple[Callable[..., Tensor], ...]:
    """A transform along one dimension, along two, and along any number."""

    def one(x: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
        return _transform(kind, x, None if n is None else (n,), dim, norm)

    def two(
        x: Tensor, s: Sequence[int] | None = None, dim: Dims = (-2, -1), norm: str | None = None
    ) -> Tensor:
        return _transform(kind, x, s, dim, norm)

    def many(
        x: Tensor, s: Sequence[int] | None = None, dim: Dims = None, norm: str | None = None
    ) -> Tensor:
        return _transform(kind, x, s, dim, norm)

    docs = (doc, f"`{kind}` along two dimensions.", f"`{kind}` along `dim`, or along all.")
    for function, suffix, text in zip((one, two, many), ("", "2", "n"), docs, strict=True):
        function.__name__ = function.__qualname__ = kind + suffix
        function.__doc__ = text
    return one, two, many


fft, fft2, fftn = _family("fft", "The sum of x[j] * exp(-2 pi i j k / n), for each frequency k.")
ifft, ifft2, ifftn = _family("ifft", "The inverse of `fft`.")
rfft, rfft2, rfftn = _family("rfft", "`fft` of a real signal, without its negative frequencies.")
irfft, irfft2, irfftn = _family("irfft", "The inverse of `rfft`. Give `n` if that is odd.")
hfft, hfft2, hfftn = _family(
    "hfft", "`fft` of a Hermitian signal, from its first half. It is real."
)
ihfft, ihfft2, ihfftn = _family("ihfft", "The inverse of `hfft`.")


def _shifted(x: Tensor, dim: Dims, sign: int) -> Tensor:
    dims = tuple(range(x.ndim)) if dim is None else integers((dim,))
    return x.roll([sign * (x.shape[d] // 2) for d in dims], dims) if dims else x.clone()


def fftshift(x: Tensor, dim: Dims = None) -> Tensor:
    """A spectrum with its zero frequency moved to the middle of each of `dim`."""
    return _shifted(x, dim, 1)


def ifftshift(x: Tensor, dim: Dims = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _shifted(x, dim, -1)


def _frequencies(
    start: int, stop: int, span: float, dtype: Any = None, device: Any = None
) -> Tensor:
    return arange(start, stop, dtype=dtype or get_default_dtype(), device=device) / span


def fftfreq(n: int, d: float = 1.0, *, requires_grad: bool = False, **options: Any) -> Tensor:
    """The frequency of each element of `fft`, for `n` samples that are `d` apart."""
    return finished(ifftshift(_frequencies(-(n // 2), n - n // 2, n * d, **options)), requires_grad)


def rfftfreq(n: int, d: float = 1.0, *, requires_grad: bool = False, **options: Any) -> Tensor:
    """The frequency of each element of `rfft`."""
    return finished(_frequencies(0, n // 2 + 1, n * d, **options), requires_grad)


add_common_keywords(globals())
