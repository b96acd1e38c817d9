"""Padding: with a constant, or with the tensor's own edges."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lazulite.core.errors import ShapeError
from lazulite.core.ir.graph import Shape
from lazulite.core.ir.primitives import Slice
from lazulite.core.record import composite
from lazulite.core.tensors.tensor import Tensor
from lazulite.nn.functional.windows import Padding, padded
from lazulite.ops.arguments import integers
from lazulite.ops.joining import cat
from lazulite.ops.promotion import spread

__all__ = ["pad"]

EDGE_MODES = ("reflect", "replicate", "circular")


def pad(
    input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Tensor:
    """Pad the last axes: `pad` is (before, after) for the last one, then for the one before it...

    Two places before `a b c` are `c b` in mode "reflect", `a a` in "replicate" and `b c` in
    "circular". A negative amount crops.
    """
    return _pad(input, value or None, sizes=integers((pad,)), mode=mode)


@composite
def _pad(x: Tensor, value: Any, *, sizes: Shape, mode: str) -> Tensor:
    amounts = sizes
    if len(amounts) % 2 or len(amounts) > 2 * x.ndim:
        raise ShapeError(f"pad: {amounts} is not a pair for each of the last axes of {x.shape}.")
    pairs = tuple(zip(amounts[::2], amounts[1::2], strict=True))[::-1]
    first = x.ndim - len(pairs)
    if any(n + sum(pair) < 0 for n, pair in zip(x.shape[first:], pairs, strict=True)):
        raise ShapeError(f"pad: {amounts} crops more than all of shape {x.shape}.")
    if mode == "constant":
        return padded(x, pairs, 0 if value is None else value)
    if mode not in EDGE_MODES:
        raise ValueError(f"pad: mode is 'constant' or one of {EDGE_MODES}, not {mode!r}.")
    if value is not None:
        raise ValueError(f"pad: mode {mode!r} takes no value.")
    crops: Padding = tuple((min(before, 0), min(after, 0)) for before, after in pairs)
    if mode == "circular":  # what wraps around is what is left after cropping
        x, crops = padded(x, crops), ()
    for dim, (before, after) in enumerate(pairs, first):
        x = _extended(x, dim, max(before, 0), max(after, 0), mode)
    return padded(x, crops)


def _extended(x: Tensor, dim: int, before: int, after: int, mode: str) -> Tensor:
    n = x.shape[dim]
    most = {"reflect": n - 1, "circular": n, "replicate": max(before, after) if n else 0}[mode]
    if max(before, after) > max(most, 0):
        raise ShapeError(
            f"pad: an axis of size {n} is too short to pad by {max(before, after)}"
            f" in mode {mode!r}."
        )

    def run(start: int, step: int, count: int) -> list[Tensor]:
        def at_dim(value: int, others: Shape) -> Shape:
            return (*others[:dim], value, *others[dim + 1 :])

        if not count:
            return []
        starts, steps = at_dim(start, (0,) * x.ndim), at_dim(step or 1, (1,) * x.ndim)
        part = Slice(starts, steps, at_dim(count if step else 1, x.shape))(x)
        return [spread(part, at_dim(count, x.shape))]

    left, right, step = {
        "reflect": (before, n - 2, -1),
        "replicate": (0, n - 1, 0),
        "circular": (n - before, 0, 1),
    }[mode]
    parts = [*run(left, step, before), x, *run(right, step, after)]
    return cat(parts, dim) if len(parts) > 1 else x
