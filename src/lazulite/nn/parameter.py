"""Parameters: the tensors that a model learns, which may exist before their shape is known."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any, ClassVar, NoReturn, Self

import numpy as np

from lazulite.core import devices, programs
from lazulite.core.devices import Device
from lazulite.core.errors import DTypeError, ShapeError
from lazulite.core.ir import dtypes
from lazulite.core.ir.dtypes import DType
from lazulite.core.ir.graph import Shape, Spec
from lazulite.core.ir.primitives import filled
from lazulite.core.job import WEIGHT
from lazulite.core.recording.grad_mode import no_grad
from lazulite.core.recording.tape import Tape, local
from lazulite.core.recording.values import Value
from lazulite.core.tensors import views
from lazulite.core.tensors.tensor import Tensor, current_value, from_array, make_blank, spec_of
from lazulite.core.tensors.writes import assign
from lazulite.ops import random
from lazulite.ops.complex_tensor import ComplexTensor
from lazulite.ops.creation import tensor
from lazulite.ops.limits import get_default_dtype
from lazulite.ops.quantized import Quantized

Pattern = tuple[int | None, ...]  # a shape, with None for each size that is not known yet
Rule = Callable[[Tensor], object]  # fills a tensor in place

_INTERPRETED_DRAW = 1 << 20  # elements; past this, compiling a kernel to draw them pays


class UnshapedError(ShapeError):
    """A parameter was used before it had a shape."""


class Parameter(Tensor):
    """A tensor that a module trains and saves: `self.scale = nn.Parameter(lz.ones(8))`.

    It shares its storage with the tensor that it is made from.
    """

    __slots__ = ()
    _role = WEIGHT

    def __new__(cls, data: Any = None, *args: Any, **kwargs: Any) -> Any:
        is_complex = cls is Parameter and isinstance(data, ComplexTensor)
        new = object.__new__(ComplexParameter if is_complex else cls)
        if cls.__new__ is not Parameter.__new__:  # as for PyTorch, a subclass does its work there
            new._start(data, *args, **kwargs)
        return new

    def __init__(self, data: Any = None, requires_grad: bool = True, *args: Any, **kwargs: Any):
        if type(self).__new__ is Parameter.__new__:
            self._start(data, requires_grad, *args, **kwargs)

    def _start(self, data: Tensor | None, requires_grad: bool = True) -> None:
        data = Tensor() if data is None else data
        if not isinstance(data, Tensor):
            raise TypeError(f"Parameter: expected a tensor, not {type(data).__name__}.")
        Tensor.__init__(self, current_value(data))
        views.share(self, data)
        self.requires_grad_(requires_grad)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        """The copy has no gradient, so that a copied model does not add to the original's."""
        new = super().__deepcopy__(memo)
        new.grad = None
        return new

    def _redraw(self, rule: Rule) -> None:
        with no_grad():
            assign(self, _drawn(self._spec, self.device, rule, random.reserve()))

    def __repr__(self) -> str:
        return f"Parameter containing:\n{Tensor(self._current(), self._origin)!r}"


class ComplexParameter(ComplexTensor, Parameter):
    """What `Parameter` makes of a complex tensor. Optimizers train its parts as real numbers."""

    __slots__ = ()

    def __init__(self, data: ComplexTensor, requires_grad: bool = True) -> None:
        super().__init__(Parameter(data.parts, requires_grad))


class Unshaped(Tensor):
    """A buffer that waits for its shape, and then turns into a plain `Tensor` in place.

    It reserves its random stream when it is made, so its values do not depend on when the shape
    arrives.
    """

    __slots__ = ()
    _shaped: ClassVar[type[Tensor]] = Tensor

    def __init__(self, pattern: Pattern, dtype: Any = None, device: Any = None) -> None:
        make_blank(self)
        self.pattern = pattern
        self._dtype = get_default_dtype() if dtype is None else dtypes.as_dtype(dtype)
        if not self._dtype.is_floating_point:
            raise DTypeError(f"a layer's parameters are floating-point, not {self._dtype}.")
        self._device = devices.device(device)
        self._device.check(self._dtype)
        self.stream = random.reserve()
        self._rule: Rule | None = None
        self.requires_grad_(isinstance(self, Parameter))

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def device(self) -> Device:
        return self._device

    @property
    def ndim(self) -> int:
        return len(self.pattern)

    def _refuse(self) -> NoReturn:
        raise UnshapedError(
            "this parameter has no shape yet, because its layer has seen no input.\n"
            "  fix: call the model once, or give the layer its input size."
            " To choose initial weights, use model.initialize(rule)."
        )

    _spec = property(_refuse)

    def _current(self) -> Value:
        self._refuse()

    def _redraw(self, rule: Rule) -> None:
        self._rule, self.stream = rule, random.reserve()

    def draw(self, shape: Shape, default: Rule) -> None:
        """Take a shape, and values from the rule given to `initialize`, or else from `default`."""
        spec = Spec(shape, self._dtype)
        self.become(_drawn(spec, self._device, self._rule or default, self.stream))

    def become(self, source: Tensor) -> None:
        """Take the shape and values of `source`."""
        current_value(source)
        self.__class__ = self._shaped  # type: ignore[assignment]
        views.rebind(self, source)
        del self.pattern, self._dtype, self._device, self.stream, self._rule

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin: Any = _blank(type(self), self.requires_grad)
        memo[id(self)] = twin
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        return _blank, (type(self), self.requires_grad), vars(self)

    def __repr__(self) -> str:
        return f"{self._shaped.__name__} of shape {describe(self.pattern)}, not drawn yet"


class UnshapedParameter(Unshaped, Parameter):
    """A parameter that waits for its shape. An optimizer can hold it from the start."""

    __slots__ = ()
    _shaped = Parameter


def _blank(kind: type[Unshaped], requires_grad: bool) -> Unshaped:
    """An unshaped tensor for a copy to fill in. It reserves no random stream of its own."""
    blank = Tensor.__new__(kind)
    make_blank(blank)
    blank._dtype = dtypes.float32
    return blank.requires_grad_(requires_grad)


def _drawn(spec: Spec, device: Device, rule: Rule, stream: random.Generator) -> Tensor:
    """A new tensor that `rule` has filled from `stream`.

    It is computed on a tape of its own. So its bits do not depend on what else is pending, and the
    first training step has the same structure as the later ones.
    """
    outer, tape = local.tape, Tape()
    tape.grad_enabled = False
    if spec.size < _INTERPRETED_DRAW:
        tape.runner = programs.run_interpreted
    try:
        local.tape = tape
        blank = filled(spec, 0, device)
        with random.drawing_from(copy.copy(stream)):
            rule(blank)
        if spec_of(blank) is not spec:
            raise ShapeError(f"initialize: the rule turned {spec} into {spec_of(blank)}.")
        drawn = Tensor(current_value(blank))
        tape.flush()
    finally:
        local.tape = outer
    return drawn


def pattern_of(x: Tensor) -> Pattern:
    """As much of a tensor's shape as is known."""
    return x.pattern if isinstance(x, Unshaped) else x.shape


def fits(shape: Shape, pattern: Pattern) -> bool:
    if len(shape) != len(pattern):
        return False
    return all(known in (None, size) for size, known in zip(shape, pattern, strict=True))


def describe(pattern: Pattern) -> str:
    return str(tuple(pattern)).replace("None", "?")


def snapshot(source: Any, dtype: DType, device: Device | None = None) -> Tensor:
    """What a tensor or array holds now, converted and moved, without history or shared writes."""
    if dtype.is_complex or isinstance(source, ComplexTensor):
        return tensor(source, dtype, device)
    if isinstance(source, Tensor) and (source.dtype, dtype) == (dtypes.bfloat16, dtypes.float32):
        # From an array, it stays this narrow in memory until it is written.
        source, device = source.numpy(), device or source.device
    if isinstance(source, Tensor):
        return Tensor(current_value(source)).to(device, dtype)
    narrow = isinstance(source, Quantized) and dtype is dtypes.float32
    return from_array(source if narrow else np.asarray(source), dtype, device)
