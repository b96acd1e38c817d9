"""What a primitive is, and those that make, pass on or check values without computing on them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, dataclass_transform

import numpy as np

from lazulite.core.errors import CheckFailed
from lazulite.core.ir import dtypes
from lazulite.core.ir.dtypes import DType
from lazulite.core.ir.graph import SIZED, Call, Op, Spec, with_sizes, without_sizes

if TYPE_CHECKING:
    from lazulite.core.tensors.tensor import Tensor

Array = Any
Gradients = Sequence["Tensor | None"]


@dataclass_transform(frozen_default=True)
class Primitive(Op):
    """An operation that every back end implements. Its annotated fields are static attributes.

    This is a frozen dataclass in all but name: real ones would double the time to import lazulite.
    """

    checks: ClassVar[bool] = False  # whether it may raise, so that it runs even if it is unused
    opaque: ClassVar[bool] = False  # whether it runs on its own, between compiled programs
    stacked: ClassVar[int | None] = None  # how many operands `batched` needs a batch of, or all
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
    def name(self) -> str:  # type: ignore[override]
        return type(self).__name__.lower()

    def __call__(self, *operands: Any) -> Tensor:
        result: Tensor = self.recorder.record(self, operands)
        return result

    def bind(self, operands: Sequence[Spec | None], static: Mapping[str, Any]) -> Call:
        return Call(self, operands, static, self.infer(*operands))

    def without_sizes(self, sizes: list[int]) -> Any:
        if SIZED.isdisjoint(self._fields):
            return self
        fields = [(name in SIZED, getattr(self, name)) for name in self._fields]
        return type(self), *(without_sizes(x, sizes) if sized else x for sized, x in fields)

    def with_sizes(self, sizes: Iterator[int]) -> Op:
        if SIZED.isdisjoint(self._fields):
            return self
        fields = [(name in SIZED, getattr(self, name)) for name in self._fields]
        return type(self)(*(with_sizes(x, sizes) if sized else x for sized, x in fields))

    def infer(self, *args: Any, **kwargs: Any) -> Spec:
        """The result's spec, from those of the operands."""
        raise NotImplementedError

    def evaluate(self, *args: Any, **kwargs: Any) -> Array:
        """The result, from the operands as NumPy arrays, which it must not change."""
        raise NotImplementedError

    def gradient(self, *args: Any, **kwargs: Any) -> Gradients:
        """From `(grad, out, *operands)` to a gradient or None for each leading operand."""
        return ()

    def batched(self, size: int, mapped: Sequence[bool]) -> Primitive:
        """This primitive for a batch, along a new first axis of the operands that are `mapped`."""
        raise NotImplementedError(f"vmap: {self.name} has no batching rule.")

    def cost(self, out: Spec, *operands: Spec) -> float:
        """Roughly how many elements the interpreter has to touch."""
        return max(spec.size for spec in (out, *operands))


class RankFree(Primitive):
    """A primitive that needs no change for more axes in front."""

    def batched(self, size: int, mapped: Sequence[bool]) -> Primitive:
        return self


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


class Extent(Primitive):
    """A symbolic size that is used as a number."""

    size: int

    def infer(self) -> Spec:
        return Spec((), dtypes.weak_int)

    def evaluate(self) -> Array:
        return np.array(self.size, np.int64)


class Iota(Primitive):
    """0, 1, ..., size - 1."""

    size: int

    def infer(self) -> Spec:
        return Spec((self.size,), dtypes.int64)

    def evaluate(self) -> Array:
        return np.arange(self.size, dtype=np.int64)


class Identity(RankFree):
    """A primitive whose result is its operand."""

    def infer(self, x: Spec) -> Spec:
        return x

    def evaluate(self, x: Array) -> Array:
        return x


class StopGradient(Identity):
    """Its operand, with no gradient."""


class Barrier(Identity):
    """Its operand, as a value that the compiler takes for a new one.

    Work on it is not merged with the same work on the operand, or behind another `tag`. So it is
    computed again, which can be cheaper than keeping it.
    """

    tag: Any

    def gradient(self, grad: Tensor, out: Tensor, x: Tensor) -> Gradients:
        return (grad,)


class Check(RankFree):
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
