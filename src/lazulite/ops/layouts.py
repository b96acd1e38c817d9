"""A tensor as elements in memory: its strides, windows on that memory, and resizing it.

The compiler chooses the real layouts. These functions answer for the one that a view implies.
"""

from __future__ import annotations

from operator import index
from typing import Any, overload

from lazulite.core.errors import ShapeError
from lazulite.core.ir.graph import Spec
from lazulite.core.tensors import views
from lazulite.core.tensors.tensor import Tensor, attribute, method
from lazulite.ops.arguments import axis, integers
from lazulite.ops.joining import cat
from lazulite.ops.movement import become
from lazulite.ops.moves import Strides, is_dense
from lazulite.ops.strided import Strided, placement_of

__all__ = ["as_strided", "strided"]

strided = "strided"  # the only layout that there is

attribute("layout", lambda x: strided, "Always `lz.strided`.")
for _kind in ("meta", "mkldnn", "nested", "quantized", "sparse", "sparse_csr", "xla", "xpu"):
    attribute(f"is_{_kind}", lambda x: False, "False: lazulite has no such tensors.")


def _placement(name: str, x: Tensor) -> tuple[Strides, int]:
    found = placement_of(x)
    if found is None:
        raise ShapeError(f"{name}: this view's elements are not evenly spaced.\n  fix: clone it.")
    return found


@overload
def stride(x: Tensor, dim: None = None) -> tuple[int, ...]: ...
@overload
def stride(x: Tensor, dim: int) -> int: ...
@method()
def stride(x: Tensor, dim: int | None = None) -> Any:
    """How many elements apart the neighbours along each dimension are, or along one."""
    steps = _placement("stride", x)[0]
    return steps if dim is None else steps[axis("stride", dim, x.shape)]


@method()
def storage_offset(x: Tensor) -> int:
    """How many elements of its base come before the first one of a view."""
    return _placement("storage_offset", x)[1]


@method()
def as_strided(x: Tensor, size: Any, stride: Any, storage_offset: int | None = None) -> Tensor:
    """The view of contiguous `x` whose element i is at `storage_offset + sum(i * stride)`."""
    shape, steps = integers((size,)), integers((stride,))
    own = _placement("as_strided", x)[1]
    start = 0 if storage_offset is None else index(storage_offset) - own
    if len(shape) != len(steps) or min(steps, default=0) < 0:
        raise ShapeError(f"as_strided: needs a stride of 0 or more for each of {shape}.")
    last = start + sum((n - 1) * step for n, step in zip(shape, steps, strict=True))
    if not is_dense(x) or (0 not in shape and not 0 <= start <= last < x.numel()):
        raise ShapeError(
            f"as_strided: {shape} with strides {steps} must lie within a contiguous tensor.\n"
            "  fix: call it on the base of this view."
        )
    return views.view(x, Strided(shape, steps, start, (steps, own + start)))


@method()
def resize_(x: Tensor, *sizes: Any, memory_format: Any = None) -> Tensor:
    """Give `x` another shape. It keeps as many of its elements as fit, and gains zeros."""
    shape = integers(sizes)
    if shape == x.shape:
        return x
    if x.requires_grad or not is_dense(x):
        raise RuntimeError("resize_: needs a contiguous tensor that requires no gradient.")
    extra = Spec(shape, x.dtype).size - x.numel()

    def resized() -> Tensor:
        flat = x.view(-1)
        return (cat([flat, x.new_zeros(extra)]) if extra > 0 else flat[: len(flat) + extra]).view(
            shape
        )

    return become("resize_", x, resized, grows=extra > 0)


@method()
def resize_as_(x: Tensor, other: Tensor) -> Tensor:
    """`x.resize_(other.shape)`."""
    return resize_(x, other.shape)


@method()
def set_(x: Tensor, source: Tensor) -> Tensor:
    """Let `x` have the shape of `source`, and share its elements."""
    x.data = source
    return x


@method()
def pin_memory(x: Tensor) -> Tensor:
    """A copy. Transfers to a GPU need no pinned memory here."""
    pinned: Tensor = x.clone()
    return pinned


@method()
def get_device(x: Tensor) -> int:
    """The number of the GPU that `x` is on, or -1 for the CPU."""
    return -1 if x.is_cpu else x.device.index or 0
