"""The tensor: a mutable handle on an immutable value and its history.

Only what concerns the handle is here. Each function in `ops/` attaches its own method.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from lazulite.core import devices
from lazulite.core.devices import Device
from lazulite.core.errors import DTypeError, ShapeError
from lazulite.core.ir.dtypes import DType
from lazulite.core.ir.graph import Call, Spec
from lazulite.core.job import INPUT
from lazulite.core.recording.tape import HARD_BYTES, Tape, local, wait
from lazulite.core.recording.values import Value
from lazulite.core.tensors.history import GradNode, Leaf
from lazulite.core.tensors.size import Size

if TYPE_CHECKING:
    from lazulite.ops.tensor_methods import TensorMethods  # a generated stub
else:
    TensorMethods = object

Function = TypeVar("Function", bound=Callable[..., Any])


class Alias:
    """How a tensor gets a value that it does not simply hold, as a view does."""

    __slots__ = ()
    device: Any
    storage: Any = None  # that the tensor shares with others
    complex: Any = None  # what makes complex tensors, which ops/complex_tensor.py puts here

    def current(self, x: Tensor) -> Value:
        raise NotImplementedError

    def recorded(self, x: Tensor, tape: Tape) -> Value | None:
        """The value, if that can be had without a flush or an error."""
        return None

    def read(self, x: Tensor) -> np.ndarray[Any, Any] | None:
        """A copy of the elements, if that can be had without recording anything."""
        return None

    def peek(self, x: Tensor) -> Value:
        """`current`, for a caller that will not keep the value."""
        return self.current(x)

    def follow(self, x: Tensor) -> None:
        """Bring the tensor's history up to date."""

    def stop_following(self) -> None:
        """Let the tensor have a history of its own."""


class Tensor(TensorMethods):
    """An n-dimensional array that can track gradients. Make one with `lz.tensor`.

    As in PyTorch, `Tensor([1, 2])` has that data, as floats, and `Tensor(2, 3)` has that shape.
    """

    __slots__ = ("__dict__", "__weakref__", "_alias", "_origin", "_spec", "_value", "grad")
    __array_priority__ = 1000  # so that `array + tensor` is a tensor
    _role = INPUT

    _spec: Spec
    _value: Value | None  # None if it comes from `_alias`, as a view's does
    _origin: GradNode | None  # None unless a gradient is required
    _alias: Alias | None  # a `Storage` if it has had a view
    grad: Tensor | None

    _construct: Callable[..., None]  # what `Tensor(2, 3)` does: see ops/constructors.py

    def __init__(
        self, value: Any = None, origin: Any = None, *sizes: int, device: Any = None
    ) -> None:
        if type(value) is not Value:
            self._construct([x for x in (value, origin, *sizes) if x is not None], device)
            return
        self._spec = value.spec
        self._value = value
        self._origin = origin
        self._alias = None
        self.grad = None

    def _current(self) -> Value:
        """The value as of now. For a view, this also brings `_origin` up to date."""
        if self._value is not None:
            return self._value
        assert self._alias is not None
        return self._alias.current(self)

    def _history(self) -> GradNode | None:
        if self._value is None and self._alias is not None:
            self._alias.follow(self)
        return self._origin

    @property
    def shape(self) -> Size:
        """The size of each dimension, as a tuple that also has `numel()`."""
        spec = self._spec
        try:
            return spec.shown
        except AttributeError:
            spec.shown = Size(spec.shape)
            return spec.shown

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self._spec.dtype

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return len(self._spec.shape)

    @property
    def device(self) -> Device:
        """Where the contents are, or will be computed."""
        return (self._value or self._alias).device  # type: ignore[union-attr]

    @property
    def requires_grad(self) -> bool:
        """Whether this tensor keeps history, or is a leaf that gets a `grad`. It can be set."""
        return self._history() is not None

    @requires_grad.setter
    def requires_grad(self, required: bool) -> None:
        self.requires_grad_(required)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Start or stop tracking gradients for this tensor."""
        if requires_grad == self.requires_grad:
            return self
        if not self.is_leaf:
            raise RuntimeError("only a leaf can stop requiring a gradient: use `x.detach()`.")
        if requires_grad and not self.dtype.is_floating_point:
            raise DTypeError(f"only floating-point tensors have gradients, not {self.dtype}.")
        self._origin = Leaf(weakref.ref(self)) if requires_grad else None
        if self._alias is not None:
            self._alias.stop_following()
        return self

    @property
    def is_leaf(self) -> bool:
        """Whether this tensor was made by the user rather than computed with history."""
        origin = self._history()
        return origin is None or isinstance(origin, Leaf)

    def item(self) -> Any:
        """The only element, as a Python number."""
        if self._spec.size != 1:
            raise ShapeError(f"item: needs one element, but the tensor has shape {self.shape}.")
        value = self._value
        return (contents(self) if value is None else value.stored().read()).item()


def method(*names: str) -> Callable[[Function], Function]:
    """Also make a function a method of `Tensor`, under its own name and any others given."""

    def attach(function: Function) -> Function:
        for name in (function.__name__, *names):
            setattr(Tensor, name, function)
        return function

    return attach


def attribute(name: str, getter: Callable[[Tensor], Any], doc: str) -> None:
    """Give `Tensor` a property that can only be read."""
    setattr(Tensor, name, property(getter, doc=doc))


def spec_of(x: Tensor) -> Spec:
    """A tensor's shape and type."""
    return x._spec


def current_value(x: Tensor) -> Value:
    """What a tensor holds now. `Tensor(value)` is a copy that costs nothing, and has no history."""
    return x._current()


def history_of(x: Tensor) -> GradNode | None:
    """The origin of a tensor that requires a gradient."""
    return x._history()


def make_blank(x: Tensor) -> None:
    """Set up a tensor that is to get its value later."""
    x._value = x._alias = x._origin = x.grad = None


def producer(x: Tensor) -> Call | None:
    """The call that computed the value of a tensor, or of its base if it is a view."""
    storage = x._alias and x._alias.storage
    return getattr(storage.value if storage else x._value, "call", None)


def contents(x: Tensor) -> np.ndarray[Any, Any]:
    """A tensor's elements, as a new array that the caller owns."""
    if x._value is None and x._alias is not None and (array := x._alias.read(x)) is not None:
        return array
    value = x._current()  # held while reading, so that no flush reuses its buffer
    return np.array(value.stored().read(), x._spec.dtype.numpy, order="C")


def from_array(array: Any, dtype: DType, device: Device | None = None) -> Tensor:
    """Copy a NumPy array into a new tensor of the given type, by default on the default device."""
    device = device or devices.default
    device.check(dtype)
    return Tensor(value_of(array, dtype, device))


def value_of(array: Any, dtype: DType, device: Device) -> Value:
    """A copy of an array. For the library's own totals, it may have a type the device lacks."""
    tape = local.tape
    if tape.copied > HARD_BYTES:
        tape.flush()
    spec = Spec(array.shape, dtype)
    if tape.calls:
        tape.copied += spec.nbytes
    return Value(spec, device.backend.store(array, spec), tape)


def sync(*tensors: Tensor) -> None:
    """Run all of this thread's pending work, and whatever `tensors` still need. Use it to time."""
    values = [tensor._current() for tensor in tensors]
    wait()
    for value in values:
        value.stored()
