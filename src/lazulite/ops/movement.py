"""Views in another shape or order. Each map is worked out once for a shape and its arguments."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from operator import index
from typing import Any

from lazulite.core.errors import ShapeError
from lazulite.core.ir.graph import Shape
from lazulite.core.recording.grad_mode import in_grad_mode
from lazulite.core.strictness import Difference
from lazulite.core.tensors import views
from lazulite.core.tensors.tensor import Tensor, attribute, method
from lazulite.ops.arguments import Dims, axes, axis, frozen, integers, numpy_names
from lazulite.ops.moves import Expanded, Permuted, Reshaped, can_view
from lazulite.ops.promotion import common_shape
from lazulite.ops.protocols import Size

__all__ = [
    "atleast_1d", "atleast_2d", "atleast_3d", "broadcast_shapes", "broadcast_tensors",
    "broadcast_to", "flatten", "moveaxis", "movedim", "permute", "ravel", "reshape", "squeeze",
    "swapaxes", "swapdims", "t", "transpose", "unflatten", "unsqueeze",
]  # fmt: skip

_planned = lru_cache(4096)


def _view_or_copy(x: Tensor, move: Reshaped) -> Tensor:
    return views.view(x, move) if can_view(x, move.shape) else move.read(x)


@_planned
def _reshaping(name: str, shape: Shape, sizes: tuple[int, ...]) -> Reshaped:
    count, known = math.prod(shape), math.prod(size for size in sizes if size != -1)
    new = sizes
    if sizes.count(-1) == 1 and known > 0:
        new = tuple(count // known if size == -1 else size for size in sizes)
    if any(size < 0 for size in new) or math.prod(new) != count:
        raise ShapeError(f"{name}: {shape} has {count} elements, which do not make shape {sizes}.")
    return Reshaped(new)


@method("resize")
def reshape(x: Tensor, *sizes: Any, shape: Any = None) -> Tensor:
    """`x` in a new shape, of which one size may be -1. It is a view wherever PyTorch's is."""
    new = integers(sizes if shape is None else (*sizes, shape))
    return _view_or_copy(x, _reshaping("reshape", x.shape, new))


def viewed(x: Tensor, *sizes: Any) -> Tensor:
    """`view`, even where PyTorch's could not be."""
    return views.view(x, _reshaping("view", x.shape, integers(sizes)))


@method()
def view(x: Tensor, *sizes: Any, size: Any = None) -> Tensor:
    """`x` in a new shape, and always a view: it need not be contiguous."""
    move = _reshaping("view", x.shape, integers(sizes if size is None else (*sizes, size)))
    if x._value is None and not Difference.ANY_VIEW.holds() and not can_view(x, move.shape):
        Difference.ANY_VIEW.refuse("use `reshape`.")
    return views.view(x, move)


@method()
def reshape_as(x: Tensor, other: Tensor) -> Tensor:
    """`x.reshape(other.shape)`."""
    return reshape(x, other.shape)


@method()
def view_as(x: Tensor, other: Tensor) -> Tensor:
    """`x.view(other.shape)`."""
    return view(x, other.shape)


@_planned
def _flattening(shape: Shape, start_dim: int, end_dim: int) -> Reshaped:
    start, end = axis("flatten", start_dim, shape), axis("flatten", end_dim, shape)
    if start > end:
        raise ShapeError(f"flatten: start_dim {start_dim} is after end_dim {end_dim} in {shape}.")
    return Reshaped((*shape[:start], math.prod(shape[start : end + 1]), *shape[end + 1 :]))


@method()
def flatten(x: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """`x` with the dimensions from `start_dim` to `end_dim` merged into one."""
    return _view_or_copy(x, _flattening(x.shape, index(start_dim), index(end_dim)))


@method()
def ravel(x: Tensor) -> Tensor:
    """`x` as a vector."""
    return flatten(x.contiguous())


@method()
def unflatten(x: Tensor, dim: int, sizes: Any) -> Tensor:
    """A view with one dimension divided into several, of which one may be -1."""
    dim = axis("unflatten", dim, x.shape)
    divided = _reshaping("unflatten", x.shape[dim : dim + 1], integers((sizes,))).shape
    return view(x, *x.shape[:dim], *divided, *x.shape[dim + 1 :])


def _at_least(*shapes: Callable[[Shape], Shape]) -> Callable[..., Any]:
    """`atleast_2d`, say, from what becomes of the shapes with fewer dimensions."""

    def raised(*tensors: Any) -> Tensor | Any:
        given = tensors[0] if len(tensors) == 1 else tensors
        if not isinstance(given, Tensor):
            return tuple(map(raised, given))
        return view(given, shapes[given.ndim](given.shape)) if given.ndim < len(shapes) else given

    raised.__name__ = raised.__qualname__ = f"atleast_{len(shapes)}d"
    raised.__doc__ = f"Each tensor, or a view of it, with {len(shapes)} or more dimensions."
    return raised


atleast_1d = _at_least(lambda shape: (1,))
atleast_2d = _at_least(lambda shape: (1, 1), lambda shape: (1, *shape))
atleast_3d = _at_least(
    lambda shape: (1, 1, 1), lambda shape: (1, *shape, 1), lambda shape: (*shape, 1)
)


@_planned
def _squeezing(shape: Shape, dim: Dims) -> Reshaped:
    dims = () if dim == () else axes("squeeze", dim, shape)
    return Reshaped(tuple(size for d, size in enumerate(shape) if size != 1 or d not in dims))


@method()
@numpy_names
def squeeze(x: Tensor, dim: Dims = None, *more: int) -> Tensor:
    """A view without the dimensions of size 1: all of them, or those among `dim`."""
    return views.view(x, _squeezing(x.shape, frozen((dim, *more) if more else dim)))


@_planned
def _unsqueezing(shape: Shape, dim: int) -> Reshaped:
    dim = axis("unsqueeze", dim, shape, extra=1)
    return Reshaped((*shape[:dim], 1, *shape[dim:]))


@method()
@numpy_names
def unsqueeze(x: Tensor, dim: int) -> Tensor:
    """A view with a new dimension of size 1 at `dim`."""
    return views.view(x, _unsqueezing(x.shape, index(dim)))


@_planned
def _permuting(shape: Shape, dims: tuple[int, ...]) -> Permuted:
    order = [axis("permute", dim, shape) for dim in dims]
    if sorted(order) != list(range(len(shape))):
        raise ShapeError(f"permute: {dims} must name each dimension of shape {shape} once.")
    return Permuted(shape, order)


@method()
def permute(x: Tensor, *order: Any, dims: Any = None) -> Tensor:
    """A view whose dimension i is dimension `dims[i]` of `x`."""
    return views.view(x, _permuting(x.shape, integers(order if dims is None else (*order, dims))))


@_planned
def _moving(shape: Shape, source: tuple[int, ...], destination: tuple[int, ...]) -> Permuted:
    old, new = ([axis("movedim", dim, shape) for dim in dims] for dims in (source, destination))
    if not len(old) == len(new) == len(set(old)) == len(set(new)):
        raise ShapeError(f"movedim: {source} and {destination} must pair distinct dimensions.")
    moved, others = dict(zip(new, old, strict=True)), (d for d in range(len(shape)) if d not in old)
    return Permuted(shape, [moved[d] if d in moved else next(others) for d in range(len(shape))])


@method("moveaxis")
def movedim(x: Tensor, source: Any, destination: Any) -> Tensor:
    """A view with one or more dimensions in new places. The others keep their order."""
    return views.view(x, _moving(x.shape, integers((source,)), integers((destination,))))


@_planned
def _transposing(shape: Shape, dim0: int, dim1: int) -> Permuted:
    a, b = axis("transpose", dim0, shape), axis("transpose", dim1, shape)
    return Permuted(shape, [{a: b, b: a}.get(d, d) for d in range(len(shape))])


@method("swapaxes", "swapdims")
def transpose(x: Tensor, dim0: int, dim1: int) -> Tensor:
    """A view with two dimensions swapped."""
    return views.view(x, _transposing(x.shape, index(dim0), index(dim1)))


moveaxis = movedim
swapaxes = swapdims = transpose


@method()
def t(x: Tensor) -> Tensor:
    """The transpose of a matrix, as a view."""
    if x.ndim > 2:
        raise ShapeError(f"t: needs a matrix, not shape {x.shape}.\n  fix: use `transpose`.")
    return transpose(x, 0, -1)


def _reversed(x: Tensor) -> Tensor:
    """A view with the dimensions in reverse order."""
    return views.view(x, _permuting(x.shape, tuple(range(x.ndim - 1, -1, -1))))


Tensor.T = property(_reversed)  # type: ignore[assignment, method-assign]
attribute("mT", lambda x: transpose(x, -2, -1), "A view with the last two dimensions swapped.")


@_planned
def _expanding(shape: Shape, sizes: tuple[int, ...]) -> Expanded:
    added = len(sizes) - len(shape)
    if added >= 0:
        pairs = list(zip(shape, sizes[added:], strict=True))
        new = (*sizes[:added], *(old if size == -1 else size for old, size in pairs))
        if all(size >= 0 for size in new) and all(
            old == 1 or size in (-1, old) for old, size in pairs
        ):
            return Expanded(new)
    raise ShapeError(f"expand: {shape} cannot become {sizes}: only a size of 1 can be repeated.")


@method()
def expand(x: Tensor, *sizes: Any, size: Any = None) -> Tensor:
    """A view that repeats dimensions of size 1, and adds leading ones. -1 keeps a size."""
    return views.view(x, _expanding(x.shape, integers(sizes if size is None else (*sizes, size))))


@method()
def expand_as(x: Tensor, other: Tensor) -> Tensor:
    """`x.expand(other.shape)`."""
    return expand(x, other.shape)


@method()
def broadcast_to(x: Tensor, shape: Any) -> Tensor:
    """`x.expand(shape)`."""
    return expand(x, shape)


@method()
def sum_to_size(x: Tensor, *sizes: Any) -> Tensor:
    """The sum over the dimensions along which a tensor of this shape would be broadcast to `x`."""
    shape = integers(sizes)
    _expanding(shape, x.shape)
    added = x.ndim - len(shape)
    dims = [*range(added), *(added + d for d, size in enumerate(shape) if size == 1)]
    return reshape(x.sum(dims) if dims else x, shape)


def broadcast_shapes(*shapes: Any) -> Size:
    """The shape that tensors of these shapes broadcast to."""
    return Size(common_shape("broadcast_shapes", (integers((shape,)) for shape in shapes)))


def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """A view of each tensor in the shape that they all broadcast to."""
    shape = common_shape("broadcast_tensors", (x.shape for x in tensors))
    return tuple(expand(x, shape) for x in tensors)


def become(name: str, x: Tensor, make: Callable[[], Tensor], grows: bool = False) -> Tensor:
    """Turn `x` into the view of itself that `make` returns; or if it `grows`, into a copy."""
    follows = isinstance(x._alias, views.View) and x._alias.root is not None
    shared = views.has_views(x) or views.mirror_of(x) is not None
    if shared and not grows and (follows or not x.requires_grad):
        result = in_grad_mode(True, make)
        x._spec, x._value, x._alias, x._origin = result._spec, None, result._alias, result._origin
        if not follows and x._alias is not None:
            x._alias.stop_following()  # or it would be its own root
        return x
    # Views find their history through the shape of their base, so that has to stay.
    if shared or (x.requires_grad and x.is_leaf):
        raise RuntimeError(
            f"{name}: cannot change this tensor's shape, because it has views or is a leaf that "
            "requires a gradient.\n  fix: make a new tensor, rather than work in place."
        )
    result = in_grad_mode(True, make)
    views.rebind(x, result)
    x._origin = result._origin
    return x


def _reshaping_in_place(function: Callable[..., Tensor]) -> None:
    name = function.__name__

    def change(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return become(f"{name}_", x, lambda: function(x, *args, **kwargs))

    change.__name__ = change.__qualname__ = f"{name}_"
    change.__doc__ = f"`{name}`, in place."
    method()(change)


for _function in (squeeze, unsqueeze, transpose, t):
    _reshaping_in_place(_function)
