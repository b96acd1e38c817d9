"""What a primitive is, and those that make, pass on or check values without computing on them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, dataclass_transform

import numpy as np

from lazulite.core.devices import Device
from lazulite.core.errors import CheckFailed
from lazulite.core.ir import dtypes
from lazulite.core.ir.dtypes import DType
from lazulite.core.ir.graph import Call, Spec
from lazulite.core.record import record, record_on
from lazulite.core.tensors.tensor import Tensor

Array = Any
Gradients = Sequence[Tensor | None]


@dataclass_transform(frozen_default=True)
class Primitive:
    """An operation that every back end implements. Its annotated fields are static attributes.

    This is a frozen dataclass in all but name: real ones would double the time to import lazulite.
    """

    checks: ClassVar[bool] = False
    _fields: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        cls._fields += tuple(cls.__annotations__)

    def __init__(self, *fields: Any) -> None:
        key = (type(self), *fields)
        self.__dict__.update(zip(self._fields, fields, strict=True), _key=key, _hash=hash(key))

    def __hash__(self) -> int:
        return self._hash  # type: ignore[attr-defined]

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, Primitive) and vars(self)["_key"] == vars(other)["_key"]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(repr(getattr(self, f)) for f in self._fields)})"

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    def __call__(self, *operands: Any) -> Tensor:
        result: Tensor = record(self, operands)
        return result

    def bind(self, operands: Sequence[Spec | None], static: Mapping[str, Any]) -> Call:
        return Call(self, operands, static, self.infer(*operands), checks=self.checks)

    def infer(self, *args: Any, **kwargs: Any) -> Spec:
        """The result's spec, from those of the operands."""
        raise NotImplementedError

    def evaluate(self, *args: Any, **kwargs: Any) -> Array:
        """The result, from the operands as NumPy arrays, which it must not change."""
        raise NotImplementedError

    def gradient(self, *args: Any, **kwargs: Any) -> Gradients:
        """From `(grad, out, *operands)` to a gradient or None for each leading operand."""
        return ()

    def cost(self, out: Spec, *operands: Spec) -> float:
        """Roughly how many elements the interpreter has to touch."""
        return max(spec.size for spec in (out, *operands))


class Constant(Primitive):
    """A number, as a 0-d tensor."""

    value: Any
    dtype: DType

    def __init__(self, value: Any, dtype: DType) -> None:
        with np.errstate(all="ignore"):
            number = np.array(value).astype(dtype.numpy).item()
        super().__init__(repr(number), dtype)  # as text, so that -0.0 is not 0.0 and NaN is NaN
        self.__dict__["value"] = number

    def infer(self) -> Spec:
        return Spec((), self.dtype)

    def evaluate(self) -> Array:
        return np.array(self.value, self.dtype.numpy)


class Iota(Primitive):
    """0, 1, ..., size - 1."""

    size: int

    def infer(self) -> Spec:
        return Spec((self.size,), dtypes.int64)

    def evaluate(self) -> Array:
        return np.arange(self.size, dtype=np.int64)


class StopGradient(Primitive):
    """Its operand, with no gradient."""

    def infer(self, x: Spec) -> Spec:
        return x

    def evaluate(self, x: Array) -> Array:
        return x


class Check(Primitive):
    """Raise `error` unless `valid` is true everywhere, with the first bad one of `values` at `{}`.

    The flush runs it whether or not its result is used.
    """

    error: type[Exception]
    message: str

    checks = True

    def infer(self, valid: Spec, values: Spec) -> Spec:
        assert valid.shape == values.shape
        assert valid.dtype is dtypes.bool_
        return Spec((), dtypes.bool_)

    def evaluate(self, valid: Array, values: Array) -> Array:
        if not valid.all():
            bad = values[~valid].flat[0].item()
            raise CheckFailed(self.error(self.message.replace("{}", str(bad))))
        return np.array(True)


def filled(like: Tensor | Spec, value: float, device: Device | None = None) -> Tensor:
    """A constant of the given spec, or with the spec and device of the given tensor."""
    from lazulite.core.ir.primitives.movement import Broadcast, Reshape

    device = like.device if isinstance(like, Tensor) else device
    constant = record_on(device, Constant(value, like.dtype), (), {})
    if not like.shape:
        return constant
    return Broadcast(like.shape)(Reshape((1,) * len(like.shape))(constant))
