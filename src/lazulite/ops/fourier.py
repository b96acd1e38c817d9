"""Fourier transforms by NumPy's FFT, and the short-time transform. `lazulite.fft` has the rest.

The three composites work on the parts of complex tensors, and are not normalised. Their `dims`
count from the end, so a batch needs no change.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lazulite.core.errors import DTypeError, ShapeError
from lazulite.core.ir import dtypes
from lazulite.core.ir.graph import Spec
from lazulite.core.ir.primitives import Check, Iota, host_call
from lazulite.core.record import composite, gradient_of
from lazulite.core.tensors.tensor import Tensor, method
from lazulite.ops.arguments import resized
from lazulite.ops.complex_tensor import ComplexTensor, as_real
from lazulite.ops.creation import arange
from lazulite.ops.elementwise import where
from lazulite.ops.joining import cat

__all__ = ["istft", "stft"]

Array = np.ndarray[Any, Any]
Dims = tuple[int, ...]


def _joined(parts: Array) -> Array:
    return np.ascontiguousarray(parts).view(np.result_type(parts, np.complex64))[..., 0]


def _split(z: Array) -> Array:
    return np.ascontiguousarray(z)[..., None].view(z.real.dtype)


def _unscaled(transform: Any, x: Array, sizes: list[int], dims: Dims, inverse: bool) -> Array:
    """NumPy keeps to float32, and is up to 7 times as fast, only where it divides by the size."""
    plain, divided = ("forward", "backward") if inverse else ("backward", "forward")
    single = x.real.dtype == np.float32
    y: Array = transform(x, sizes, dims, divided if single else plain)
    y = _split(y) if np.iscomplexobj(y) else y
    return np.multiply(y, math.prod(sizes), out=y) if single else y


def _fft(parts: Array, dims: Dims, inverse: bool) -> Array:
    z, transform = _joined(parts), np.fft.ifftn if inverse else np.fft.fftn
    return _unscaled(transform, z, [z.shape[d] for d in dims], dims, inverse)


def _rfft(x: Array, dims: Dims) -> Array:
    return _unscaled(np.fft.rfftn, x, [x.shape[d] for d in dims], dims, inverse=False)


def _irfft(parts: Array, dims: Dims, odd: bool) -> Array:
    z = _joined(parts)
    sizes = [*(z.shape[d] for d in dims[:-1]), 2 * (z.shape[dims[-1]] - 1) + odd]
    return _unscaled(np.fft.irfftn, z, sizes, dims, inverse=True)


for _function in (_fft, _rfft, _irfft):
    vars(_function)["takes_stacks"] = True


def with_length(x: Tensor, dim: int, length: int, before: int = 0) -> Tensor:
    """`x` cut to a length along `dim`, or padded to it with zeros, so many of them `before` it."""
    dim %= x.ndim
    if length <= x.shape[dim]:
        return x if length == x.shape[dim] else x.narrow(dim, 0, length)
    sizes = (before, length - x.shape[dim] - before)
    first, last = (x.new_zeros(resized(x.shape, dim, size)) for size in sizes)
    return cat([first, x, last], dim)


@composite
def complex_to_complex(parts: Tensor, *, dims: Dims, inverse: bool) -> Tensor:
    return host_call(_fft, [parts._spec], parts, dims=dims, inverse=inverse)[0]


@gradient_of(complex_to_complex)
def _c2c_gradient(grad: Tensor, out: Tensor, parts: Tensor, *, dims: Dims, inverse: bool) -> Tensor:
    return complex_to_complex(grad, dims=dims, inverse=not inverse)


@composite
def real_to_complex(x: Tensor, *, dims: Dims) -> Tensor:
    """Only the frequencies from 0 upwards, along the last of `dims`."""
    shape = resized(x.shape, dims[-1] % x.ndim, x.shape[dims[-1]] // 2 + 1)
    return host_call(_rfft, [Spec((*shape, 2), x.dtype)], x, dims=dims)[0]


@composite
def complex_to_real(parts: Tensor, *, dims: Dims, odd: bool) -> Tensor:
    shape, last = parts.shape[:-1], dims[-1] % (parts.ndim - 1)
    spec = Spec(resized(shape, last, 2 * (shape[last] - 1) + odd), parts.dtype)
    return host_call(_irfft, [spec], parts, dims=dims, odd=odd)[0]


def _multiplicity(parts: Tensor, dim: int, length: int) -> Tensor:
    """2 for each frequency that also stands for its negative, and else 1."""
    place = Iota(parts.shape[dim - 1])().view(-1, *(1,) * -dim)
    return where((place == 0) | (2 * place == length), 1, 2).to(parts.dtype)


@gradient_of(real_to_complex)
def _r2c_gradient(grad: Tensor, out: Tensor, x: Tensor, *, dims: Dims) -> Tensor:
    length = x.shape[dims[-1]]
    return complex_to_real(
        grad / _multiplicity(grad, dims[-1], length), dims=dims, odd=length % 2 == 1
    )


@gradient_of(complex_to_real)
def _c2r_gradient(grad: Tensor, out: Tensor, parts: Tensor, *, dims: Dims, odd: bool) -> Tensor:
    return real_to_complex(grad, dims=dims) * _multiplicity(parts, dims[-1], grad.shape[dims[-1]])


def _padded(x: Tensor, margin: int, mode: str) -> Tensor:
    size = x.shape[-1]
    if mode == "constant":
        return with_length(x, -1, size + 2 * margin, margin)
    if mode not in ("reflect", "replicate", "circular") or (mode == "reflect" and margin >= size):
        raise ShapeError(f"stft: cannot pad {size} samples by {margin} in the mode {mode!r}.")
    if mode == "reflect":
        return cat([x[..., 1 : margin + 1].flip(-1), x, x[..., -margin - 1 : -1].flip(-1)], -1)
    places = arange(-margin, size + margin, device=x.device)
    return x[..., places % size if mode == "circular" else places.clamp(0, size - 1)]


def _framing(
    name: str, x: Tensor, n_fft: int, hop: Any, length: Any, window: Any
) -> tuple[int, Tensor]:
    """The hop, and the window in the middle of `n_fft` samples."""
    hop, length = n_fft // 4 if hop is None else hop, n_fft if length is None else length
    if hop < 1 or not 0 < length <= n_fft or (window is not None and window.shape != (length,)):
        raise ShapeError(
            f"{name}: needs a positive hop_length, and a window of win_length <= n_fft samples."
        )
    window = as_real(x).new_ones(length) if window is None else window
    return hop, with_length(window, 0, n_fft, (n_fft - length) // 2)


@method()
def stft(
    x: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
) -> Tensor:
    """The spectrum of each window of a signal: (..., samples) gives (..., frequencies, frames).

    With `return_complex=False`, the real and imaginary parts come along a new last dimension.
    """
    if x.ndim not in (1, 2) or as_real(x).dtype not in (dtypes.float32, dtypes.float64):
        raise DTypeError(
            f"stft: needs one signal or a batch, in float32 or float64, not {x._spec}."
        )
    hop, window = _framing("stft", x, n_fft, hop_length, win_length, window)
    frames = (_padded(x, n_fft // 2, pad_mode) if center else x).unfold(-1, n_fft, hop) * window
    if frames.dtype.is_complex and onesided:
        raise DTypeError("stft: the spectrum of a complex signal cannot be onesided.")
    if frames.dtype.is_complex or onesided is False:
        parts = complex_to_complex(as_real(frames + 0j), dims=(-1,), inverse=False)
    else:
        parts = real_to_complex(frames, dims=(-1,))
    parts = (parts / math.sqrt(n_fft) if normalized else parts).transpose(-2, -3)
    return parts if return_complex is False else ComplexTensor(parts)


def _overlapped(frames: Tensor, hop: int) -> Tensor:
    """The sum of frames that start `hop` apart."""
    count, size = frames.shape[-2:]
    total = size + hop * (count - 1)
    places = arange(total, device=frames.device).unfold(0, size, hop).flatten()
    return frames.new_zeros(*frames.shape[:-2], total).index_add(-1, places, frames.flatten(-2))


@method()
def istft(
    x: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    """The signal whose `stft` is nearest to `x`. It has `length` samples, if that is given."""
    if x.ndim not in (2, 3) or not x.dtype.is_complex:
        raise DTypeError(f"istft: needs one complex spectrogram or a batch, not {x._spec}.")
    hop, window = _framing("istft", x, n_fft, hop_length, win_length, window)
    onesided = x.shape[-2] != n_fft if onesided is None else onesided
    if x.shape[-2] != (n_fft // 2 + 1 if onesided else n_fft) or (onesided and return_complex):
        raise ShapeError(
            f"istft: {x.shape[-2]} frequencies do not fit n_fft={n_fft} and the options."
        )
    parts = as_real(x).transpose(-2, -3) / (math.sqrt(n_fft) if normalized else n_fft)
    if return_complex:
        frames: Tensor = ComplexTensor(complex_to_complex(parts, dims=(-1,), inverse=True))
    else:
        frames = complex_to_real(parts[..., : n_fft // 2 + 1, :], dims=(-1,), odd=n_fft % 2 == 1)
    start = n_fft // 2 if center else 0
    kept = slice(start, (-start or None) if length is None else start + length)
    weights = _overlapped((window * window).expand(x.shape[-1], -1), hop)[kept]
    message = "istft: the windows leave a gap, where their squares add up to {}."
    Check(RuntimeError, message)(weights.abs() > 1e-11, weights.abs().detach())
    signal = _overlapped(frames * window, hop)[..., kept] / weights
    return signal if length is None else with_length(signal, -1, length)
