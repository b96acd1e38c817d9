"""Complex tensors. Each wraps a real tensor of its *parts*, which has a last dimension of 2.

It has no value of its own, so every operation on it is diverted here, or else raises. History is
that of the parts. The gradient of a real loss is then d/d(real) + 1j * d/d(imag), as in PyTorch.
"""

from __future__ import annotations

import copy
import math
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn, Self

import numpy as np

from lazulite.core import devices
from lazulite.core.errors import Diverted, DTypeError
from lazulite.core.ir import dtypes
from lazulite.core.ir.dtypes import DType, Kind
from lazulite.core.ir.graph import Op, Spec, Static
from lazulite.core.record import record, record_on
from lazulite.core.tensors import placement, views, writes
from lazulite.core.tensors.history import GradNode
from lazulite.core.tensors.tensor import Alias, Tensor, contents
from lazulite.ops.creation import as_tensor, tensor
from lazulite.ops.joining import stack
from lazulite.ops.limits import get_default_dtype
from lazulite.ops.moves import Expanded, Permuted, Region, Reshaped, Sliced

_WRITES = ("index_put", "index_write", "mask_put", "masked_fill", "masked_put", "scatter", "write")


class ComplexType(DType):
    """`complex64` or `complex128`."""

    is_complex = True

    def __init__(self, numpy: Any, real: DType) -> None:
        super().__init__(numpy, Kind.COMPLEX, real.weak)
        self.real = real

    def __reduce__(self) -> tuple[Any, ...]:
        return complex_type, (self.real,)


complex64 = ComplexType(np.complex64, dtypes.float32)
complex128 = ComplexType(np.complex128, dtypes.float64)
_TYPES = {x.real: x for x in (complex64, complex128, ComplexType(complex, dtypes.weak_float))}


def complex_type(real: DType) -> ComplexType:
    """The complex type whose parts have this type."""
    if real not in _TYPES:
        raise DTypeError(f"the parts of a complex tensor are float32 or float64, not {real.name}.")
    return _TYPES[real]


def as_real(x: Any) -> Any:
    """The very tensor of a complex one's parts. Anything else stays as it is."""
    return x.parts if isinstance(x, ComplexTensor) else x


def _without_complex(setting: Any) -> Any:
    if isinstance(setting, Spec):
        return Spec(setting.shape, _without_complex(setting.dtype))
    return setting.real if isinstance(setting, ComplexType) else setting


class _Handler:
    """What the recorder hands over, when it meets anything complex."""

    def record(self, op: Op, operands: Sequence[Any], static: Static) -> Any:
        from lazulite.ops.complex_rules import lowered  # few programs need it

        first = operands[0]
        device = placement.home(operands)
        operands = [self.operand(x, device) if is_complex_data(x) else x for x in operands]
        flags = tuple([isinstance(x, ComplexTensor) for x in operands])
        target = static["spec"].dtype if "spec" in static else static.get("dtype")
        if (op.name in _WRITES and not flags[0]) or (target is not None and not target.is_complex):
            raise DTypeError(f"{op.name}: a complex result does not fit in a real tensor.")
        settings = {name: _without_complex(x) for name, x in static.items()}
        if op.name in ("norm", "var", "std"):
            return _spread(op, first, settings)
        result = record(lowered(op, flags), list(map(as_real, operands)), settings)
        is_real = op.name == "abs" or not result.dtype.is_floating_point
        return result if is_real else ComplexTensor(result)

    def create(self, device: Any, op: Op, operands: Sequence[Any], static: Static) -> Tensor:
        """Record an operation that makes a tensor of a complex `dtype`."""
        real = {**static, "dtype": static["dtype"].real}
        if op.name in ("normal", "uniform"):
            parts = record_on(device, op, operands, real | {"shape": (*static["shape"], 2)})
            return ComplexTensor(parts * math.sqrt(0.5) if op.name == "normal" else parts)
        if any(isinstance(x, ComplexTensor) or is_complex_data(x) for x in operands):
            return self.record(op, operands, static).to(device)
        return self.converted(record_on(device, op, operands, real), static["dtype"])

    def operand(self, x: Any, device: Any) -> Tensor:
        """A Python number, which has a weak type, or an array."""
        is_number = isinstance(x, complex | np.generic)
        return self.from_data(
            x, np.asarray(x), _TYPES[dtypes.weak_float] if is_number else None, device
        )

    def from_data(self, data: Any, array: Any, dtype: Any, device: Any) -> Tensor:
        if dtype is None:
            is_python = isinstance(data, complex | list | tuple) and not isinstance(
                data, np.generic
            )
            real = get_default_dtype() if is_python else dtypes.as_dtype(array.real.dtype)
            dtype = complex_type(real)
        if not dtype.is_complex:
            raise DTypeError(f"tensor: complex numbers do not fit in {dtype.name}.")
        return ComplexTensor(tensor(np.stack([array.real, array.imag], -1), dtype.real, device))

    def converted(self, x: Tensor, dtype: Any) -> Tensor:
        """`x.to(dtype)`, where either type is complex."""
        if isinstance(x, ComplexTensor) and dtype.is_complex:
            return ComplexTensor(x.parts.to(dtype.real))
        if dtype.is_complex:
            real = x.to(dtype.real)
            return ComplexTensor(stack([real, real.new_zeros(real.shape)], -1))
        if dtype is dtypes.bool_:
            return x != 0
        warnings.warn(f"converting to {dtype.name} drops the imaginary part.", stacklevel=4)
        return as_real(x)[..., 0].to(dtype, copy=True)

    def view(self, z: ComplexTensor, move: Any) -> Tensor:
        if isinstance(move, Expanded):
            return ComplexTensor(z.parts.expand(*move.shape, 2))
        if isinstance(move, Reshaped):
            return ComplexTensor(z.parts.reshape(*move.shape, 2))
        if isinstance(move, Permuted):
            return ComplexTensor(z.parts.permute(*move.dims, -1))
        if isinstance(move, Sliced):
            region = Region._make(
                ((*field, last) for field, last in zip(move.region, (0, 1, 2, 2), strict=True))
            )
            return ComplexTensor(views.view(z.parts, Sliced(region, move.offsets)))
        return z._current()

    def detached(self, z: ComplexTensor) -> Tensor:
        return ComplexTensor(z.parts.detach())

    def moved(self, z: ComplexTensor, device: devices.Device) -> Tensor:
        return ComplexTensor(z.parts.to(device))

    def assign(self, target: ComplexTensor, result: ComplexTensor) -> Tensor:
        writes.assign(target.parts, result.parts)
        return target


def is_complex_data(x: Any) -> bool:
    return isinstance(x, complex | np.ndarray | np.generic) and bool(np.iscomplexobj(x))


def _spread(op: Op, z: ComplexTensor, static: Static) -> Any:
    """A norm or a variance, in which a square is that of a size."""
    if op.name == "norm":
        return record(op, (z.abs(),), static)
    options = {name: static[name] for name in ("dim", "keepdim", "correction")}
    variance = z.parts[..., 0].var(**options) + z.parts[..., 1].var(**options)
    return variance if op.name == "var" else variance.sqrt()


_handler = Alias.complex = _Handler()


class _Parts(Alias):
    __slots__ = ("parts",)

    def __init__(self, parts: Tensor) -> None:
        self.parts = parts

    @property
    def device(self) -> devices.Device:
        return self.parts.device


class ComplexTensor(Tensor):
    """A tensor of type `complex64` or `complex128`. Make one with `lz.complex` or `lz.tensor`."""

    __slots__ = ("parts",)

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        return object.__new__(cls)

    def __init__(self, parts: Tensor) -> None:
        complex_type(parts.dtype)  # raises for other types
        self._value = self._origin = None
        self._alias, self.parts = _Parts(parts), parts

    @property
    def _spec(self) -> Spec:  # type: ignore[override]
        spec = self.parts._spec
        return Spec(spec.shape[:-1], _TYPES[spec.dtype])

    def _current(self) -> NoReturn:
        error = Diverted(
            "lazulite lacks this for complex tensors.\n"
            "  fix: work on `.real` and `.imag`, on `.abs()`, or on `lz.view_as_real(z)`."
        )
        error.handler = _handler
        raise error

    def _history(self) -> GradNode | None:
        return self._current() if self.requires_grad else None

    @property
    def requires_grad(self) -> bool:
        return self.parts.requires_grad

    @requires_grad.setter
    def requires_grad(self, required: bool) -> None:
        self.requires_grad_(required)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        self.parts.requires_grad_(requires_grad)
        return self

    @property
    def grad(self) -> Tensor | None:
        return None if self.parts.grad is None else ComplexTensor(self.parts.grad)

    @grad.setter
    def grad(self, grad: Tensor | None) -> None:
        self.parts.grad = None if grad is None else as_real(grad.to(self.dtype))

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, source: Tensor) -> None:
        if not isinstance(source, ComplexTensor):
            raise DTypeError("data: a complex tensor can take only another's.")
        self.parts.data = source.parts

    is_leaf: Any = property(lambda self: self.parts.is_leaf)
    grad_fn: Any = property(lambda self: self.parts.grad_fn)

    def backward(self, gradient: Any = None, *args: Any, **options: Any) -> None:
        if gradient is None:
            raise DTypeError("backward: needs a real loss, or a gradient for a complex tensor.")
        self.parts.backward(as_real(as_tensor(gradient, self.dtype)), *args, **options)

    def retain_grad(self) -> None:
        self.parts.retain_grad()

    def is_contiguous(self, *args: Any, **options: Any) -> bool:
        return self.parts.is_contiguous()

    def contiguous(self, *args: Any, **options: Any) -> Tensor:
        return self if self.is_contiguous() else self.clone()

    def unfold(self, dimension: int, size: int, step: int) -> Tensor:
        return ComplexTensor(self.parts.unfold(dimension % self.ndim, size, step).mT)

    def copy_(self, source: Any, non_blocking: bool = False) -> Tensor:
        self.parts.copy_(as_real(as_tensor(source, self.dtype, self.device)))
        return self

    def fill_(self, value: Any) -> Tensor:
        return self.copy_(value)

    def zero_(self) -> Tensor:
        return self.copy_(0)

    def normal_(self, mean: float = 0, std: float = 1, **options: Any) -> Tensor:
        self.parts.normal_(mean, std * math.sqrt(0.5), **options)
        return self

    def uniform_(self, *args: Any, **options: Any) -> Tensor:
        self.parts.uniform_(*args, **options)
        return self

    def numpy(self, *, force: bool = False) -> np.ndarray[Any, Any]:
        array = np.ascontiguousarray(self.parts.numpy(force=force))
        return array.view(self.dtype.numpy)[..., 0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.asarray(contents(self.parts).view(self.dtype.numpy)[..., 0], dtype)

    def item(self) -> complex:
        return complex(self.parts[..., 0].item(), self.parts[..., 1].item())

    __complex__ = item

    def tolist(self) -> Any:
        return np.asarray(self).tolist()

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return _rebuilt(type(self), copy.deepcopy(self.parts, memo))

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, (type(self), self.parts)

    def __repr__(self) -> str:
        shown = np.array2string(np.asarray(self), precision=4, separator=", ", prefix="tensor(")
        details = [f"dtype={self.dtype}"] * (self.parts.dtype is not get_default_dtype())
        if self.requires_grad:
            details.append("requires_grad=True" if self.is_leaf else f"grad_fn={self.grad_fn}")
        return f"tensor({', '.join([shown, *details])})"


def _rebuilt(kind: type[ComplexTensor], parts: Tensor) -> Tensor:
    z = object.__new__(kind)
    ComplexTensor.__init__(z, parts)
    return z
