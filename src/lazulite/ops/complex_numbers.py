"""Making complex tensors, and taking them apart. Most of these accept real tensors too."""

from __future__ import annotations

import math
from typing import Any

from lazulite.core.errors import DTypeError, ShapeError
from lazulite.core.tensors.tensor import Tensor, attribute, method
from lazulite.ops.complex_tensor import ComplexTensor, complex64, complex128
from lazulite.ops.elementwise import atan2, where
from lazulite.ops.joining import stack
from lazulite.ops.movement import broadcast_tensors

__all__ = [
    "adjoint", "angle", "cdouble", "cfloat", "complex", "complex64", "complex128", "conj",
    "conj_physical", "imag", "is_complex", "isreal", "polar", "real", "resolve_conj", "resolve_neg",
    "sgn", "vdot", "view_as_complex", "view_as_real",
]  # fmt: skip

cfloat, cdouble = complex64, complex128


def view_as_complex(x: Tensor) -> Tensor:
    """A view of a real tensor, whose last dimension holds a real part and an imaginary one."""
    if x.shape[-1:] != (2,):
        raise ShapeError(f"view_as_complex: needs a last dimension of 2, not shape {x.shape}.")
    return ComplexTensor(x.view(x.shape))


def _parts(name: str, z: Tensor) -> Tensor:
    if not isinstance(z, ComplexTensor):
        raise DTypeError(f"{name}: needs a complex tensor, not {z.dtype.name}.")
    return z.parts


def view_as_real(x: Tensor) -> Tensor:
    """A view of the real and imaginary parts, along a new last dimension."""
    return _parts("view_as_real", x).view(*x.shape, 2)


def complex(real: Tensor, imag: Tensor) -> Tensor:
    """real + 1j * imag."""
    if real.dtype is not imag.dtype:
        raise DTypeError(f"complex: needs one type, not {real.dtype.name} and {imag.dtype.name}.")
    return ComplexTensor(stack(broadcast_tensors(real, imag), -1))


def polar(abs: Tensor, angle: Tensor) -> Tensor:
    """abs * exp(1j * angle)."""
    return complex(abs * angle.cos(), abs * angle.sin())


@method()
def is_complex(x: Tensor) -> bool:
    """Whether the elements are complex numbers."""
    return x.dtype.is_complex


def real(x: Tensor) -> Tensor:
    """A view of the real part."""
    return x.parts[..., 0] if isinstance(x, ComplexTensor) else x


def imag(x: Tensor) -> Tensor:
    """A view of the imaginary part of a complex tensor."""
    return _parts("imag", x)[..., 1]


def _part(getter: Any) -> property:
    def read(x: Tensor) -> Any:
        try:
            return getter(x)
        except DTypeError as error:  # so that `hasattr` is False
            raise AttributeError(*error.args) from None

    return property(read, lambda x, new: getter(x).copy_(new), doc=getter.__doc__)


for _getter in (real, imag):
    setattr(Tensor, _getter.__name__, _part(_getter))


@method()
def conj(x: Tensor) -> Tensor:
    """The complex conjugate. Unlike PyTorch's, it is a copy and not a view."""
    return complex(real(x), -imag(x)) if x.dtype.is_complex else x


@method()
def conj_physical(x: Tensor) -> Tensor:
    """`conj`."""
    return conj(x)


@method("resolve_neg")
def resolve_conj(x: Tensor) -> Tensor:
    """`x` itself, since no tensor is a conjugated or negated view."""
    return x


resolve_neg = resolve_conj


@method()
def adjoint(x: Tensor) -> Tensor:
    """The conjugate transpose of each matrix."""
    return conj(x.mT)


attribute("mH", adjoint, "The conjugate transpose of each matrix.")
attribute("H", lambda x: conj(x.t()), "The conjugate transpose of a matrix.")


@method()
def angle(x: Tensor) -> Tensor:
    """The angle from the positive real axis, from -pi to pi."""
    if x.dtype.is_complex:
        return atan2(imag(x), real(x))
    x = x * 1.0
    return where(x < 0, math.pi, where(x != x, x, 0))


@method()
def sgn(x: Tensor) -> Tensor:
    """x / |x|, or 0 at zero."""
    return where(x == 0, 0, x / x.abs()) if x.dtype.is_complex else x.sign()


@method()
def isreal(x: Tensor) -> Tensor:
    """Whether the imaginary part is zero."""
    return imag(x) == 0 if x.dtype.is_complex else x.new_ones(x.shape).bool()


@method()
def vdot(x: Tensor, other: Tensor) -> Tensor:
    """The dot product of the conjugate of one vector with another."""
    return conj(x).dot(other)


def _conversion(name: str, dtype: Any) -> None:
    def convert(x: Tensor, memory_format: Any = None) -> Tensor:
        return x.to(dtype)

    convert.__name__ = convert.__qualname__ = name
    convert.__doc__ = f"`x.to(lz.{dtype.name})`."
    method()(convert)


_conversion("cfloat", complex64)
_conversion("cdouble", complex128)
