"""Loops whose cost in tracing, planning and compiling does not depend on their length."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lazulite.core.ir.graph import Op
from lazulite.core.ir.loop import Body, Loop
from lazulite.core.ir.primitives import Slice
from lazulite.core.tensors.tensor import Tensor
from lazulite.ops.joining import stack
from lazulite.ops.promotion import shaped


def _unrolled(*operands: Any, body: Body) -> tuple[Tensor, ...]:
    end = body.carried + body.sequences
    carried, sequences, constants = (
        operands[: body.carried],
        operands[body.carried : end],
        operands[end:],
    )
    order = range(next(x.shape[0] for x in sequences if x is not None))[
        :: -1 if body.reverse else 1
    ]
    steps = {}
    for t in order:
        slices = [None if x is None else _at(x, t) for x in sequences]
        steps[t] = results = body.step(*carried, *slices, *constants, **dict(body.static))
        carried = results[: body.carried]
    return tuple(
        stack([steps[t][i] for t in sorted(steps)]) if stacked else results[i]
        for i, stacked in enumerate(body.stacked)
    )


def _at(x: Tensor, t: int) -> Tensor:
    rest = tuple(x.shape[1:])
    return shaped(Slice((t, *(0 for _ in rest)), (1,) * x.ndim, (1, *rest))(x), rest)


_loop = Loop(_unrolled, "loop")


def loop(
    step: Op,
    carried: Sequence[Tensor],
    sequences: Sequence[Tensor | None],
    constants: Sequence[Tensor | None],
    stacked: Sequence[bool],
    reverse: bool = False,
    **static: Any,
) -> tuple[Tensor, ...]:
    """Apply a composite along the first axis of the sequences. `Body` describes the arguments."""
    body = Body(step, tuple(static.items()), len(carried), len(sequences), tuple(stacked), reverse)
    once = all(x is None or x.shape[0] == 1 for x in sequences)  # then it can fuse with other work
    results: tuple[Tensor, ...] = (_unrolled if once else _loop)(
        *carried, *sequences, *constants, body=body
    )
    return results
