"""Prefetching a contraction's next panels evenly, while several tiles use the current ones.

Otherwise the first tile waits for main memory, and the others leave it idle.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from lazulite.compiler.codegen.llvm.arithmetic import I1
from lazulite.compiler.codegen.llvm.builder import POINTER, Integer
from lazulite.compiler.codegen.llvm.emit import Scope
from lazulite.compiler.loops.nest import Address
from lazulite.core.ir import dtypes

if TYPE_CHECKING:
    from lazulite.compiler.codegen.llvm.tiled import Tiled


def pacer(
    tiled: Tiled, at: Address, dtype: str, corner: Scope, firsts: dict[int, Integer]
) -> Callable[[], None]:
    """At the start of a tile: a function that emits the prefetch for one summed iteration.

    The outermost loop counts the panels. An address past the last one is harmless.
    """
    code, kernel = tiled.code, tiled.kernel
    stride, panels = tiled.number(at.strides[0]), tiled.spans.get(0, 1)
    iterations, is_first = code.i64(1), I1(1)
    for axis in range(1, len(kernel.sizes)):
        (start, stop), span = tiled.whole[axis], tiled.spans.get(axis, 1)
        count = code.udiv(code.i64(code.plus(code.minus(stop, start), span - 1)), code.i64(span))
        iterations = code.mul(iterations, count)
        if axis < kernel.outer:
            position = code.i64(firsts.get(axis, corner.at[axis]))
            is_first = code.and_(is_first, code.icmp_signed("==", position, code.i64(start)))
    size = code.times(stride, panels * dtypes.as_dtype(dtype).itemsize)
    step = code.plus(code.udiv(code.i64(code.minus(size, 1)), code.most(iterations, 1)), 1)
    offset = code.plus(tiled.number(at.offset), code.times(code.plus(corner.at[0], panels), stride))
    following, cursor = (
        code.element(tiled.pointers[at.array], offset, dtype),
        code.variable(POINTER),
    )
    code.store(code.select(is_first, following, code.load(cursor, typ=POINTER)), cursor)

    def prefetch() -> None:
        address = code.load(cursor, typ=POINTER)
        code.prefetch(address)
        code.store(code.element(address, step, "uint8"), cursor)

    return prefetch
