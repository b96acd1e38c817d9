# Written by scripts/make_stubs.py: run `make reference` rather than edit it.
"""Discrete Fourier transforms under PyTorch's names. NumPy's FFT does the work.

`n`, or `s` for several dimensions, cuts or pads the signal first. `norm` says which direction is
divided by the number of samples: "backward", "forward", or with "ortho", both by its root.
"""

from collections.abc import Sequence
from lazulite.core.tensors.tensor import Tensor
from lazulite.ops.arguments import Dims
from typing import Any

def fft(x: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None, *, axis: int = ..., out: Tensor | None = ...) -> Tensor:
    """The sum of x[j] * exp(-2 pi i j k / n), for each frequency k."""
def fft2(x: Tensor, s: Sequence[int] | None = None, dim: Dims = (-2, -1), norm: str | None = None, *, axis: Dims = ..., out: Tensor | None = ...) -> Tensor:
    """`fft` along two dimensions."""
def fftfreq(n: int, d: float = 1.0, *, requires_grad: bool = False, **options: Any) -> Tensor:
    """The frequency of each element of `fft`, for `n` samples that are `d` apart."""
def fftn(x: Tensor, s: Sequence[int] | None = None, dim: Dims = None, norm: str | None = None, *, axis: Dims = ..., out: Tensor | None = ...) -> Tensor:
    """`fft` along `dim`, or along all."""
def fftshift(x: Tensor, dim: Dims = None, *, axis: Dims = ..., out: Tensor | None = ...) -> Tensor:
    """A spectrum with its zero frequency moved to the middle of each of `dim`."""
def hfft(x: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None, *, axis: int = ..., out: Tensor | None = ...) -> Tensor:
    """`fft` of a Hermitian signal, from its first half. It is real."""
def hfft2(x: Tensor, s: Sequence[int] | None = None, dim: Dims = (-2, -1), norm: str | None = None, *, axis: Dims = ..., out: Tensor | None = ...) -> Tensor:
    """`hfft` along two dimensions."""
def hfftn(x: Tensor, s: Sequence[int] | None = None, dim: Dims = None, norm: str | None = None, *, axis: Dims = ..., out: Tensor | None = ...) -> Tensor:
    """`hfft` along `dim`, or along all."""
def ifft(x: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None, *, axis: int = ..., out: Tensor | None = ...) -> Tensor:
    """The inverse of `fft`."""
def ifft2(x: Tensor, s: Sequence[int] | None = None, dim: Dims = (-2, -1), norm: str | None = None, *, axis: Dims = ..., out: Tensor | None = ...) -> Tensor:
    """`ifft` along two dimensions."""
def ifftn(x: Tensor, s: Sequence[int] | None = None, dim: Dims = None, norm: str | None = None, *, axis: Dims = ..., out: Tensor | None = ...) -> Tensor:
    """`ifft` along `dim`, or along all."""
def ifftshift(x: Tensor, dim: Dims = None, *, axis: Dims = ..., out: Tensor | None = ...) -> Tensor:
    """The inverse of `fftshift`."""
def ihfft(x: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None, *, axis: int = ..., out: Tensor | None = ...) -> Tensor:
    """The inverse of `hfft`."""
def ihfft2(x: Tensor, s: Sequence[int] | None = None, dim: Dims = (-2, -1), norm: str | None = None, *, axis: Dims = ..., out: Tensor | None = ...) -> Tensor:
    """`ihfft` along two dimensions."""
def ihfftn(x: Tensor, s: Sequence[int] | None = None, dim: Dims = None, norm: str | None = None, *, axis: Dims = ..., out: Tensor | None = ...) -> Tensor:
    """`ihfft` along `dim`, or along all."""
def irfft(x: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None, *, axis: int = ..., out: Tensor | None = ...) -> Tensor:
    """The inverse of `rfft`. Give `n` if that is odd."""
def irfft2(x: Tensor, s: Sequence[int] | None = None, dim: Dims = (-2, -1), norm: str | None = None, *, axis: Dims = ..., out: Tensor | None = ...) -> Tensor:
    """`irfft` along two dimensions."""
def irfftn(x: Tensor, s: Sequence[int] | None = None, dim: Dims = None, norm: str | None = None, *, axis: Dims = ..., out: Tensor | None = ...) -> Tensor:
    """`irfft` along `dim`, or along all."""
def rfft(x: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None, *, axis: int = ..., out: Tensor | None = ...) -> Tensor:
    """`fft` of a real signal, without its negative frequencies."""
def rfft2(x: Tensor, s: Sequence[int] | None = None, dim: Dims = (-2, -1), norm: str | None = None, *, axis: Dims = ..., out: Tensor | None = ...) -> Tensor:
    """`rfft` along two dimensions."""
def rfftfreq(n: int, d: float = 1.0, *, requires_grad: bool = False, **options: Any) -> Tensor:
    """The frequency of each element of `rfft`."""
def rfftn(x: Tensor, s: Sequence[int] | None = None, dim: Dims = None, norm: str | None = None, *, axis: Dims = ..., out: Tensor | None = ...) -> Tensor:
    """`rfft` along `dim`, or along all."""
