"""The lowering of `ArgSort` on the CPU: one nest makes integer keys, and a routine sorts them."""

from __future__ import annotations

import math
from typing import Any

from lazulite.compiler.loops.expressions import Access, Expr, MemRef, Reader, load, resolved
from lazulite.compiler.loops.index import Affine, Axis
from lazulite.compiler.loops.layout import row_major
from lazulite.compiler.loops.nest import Nest, Store
from lazulite.compiler.loops.routines import RoutineNest
from lazulite.compiler.lower.loop_order import largest, ordered, packed
from lazulite.compiler.machine import Costs
from lazulite.core.ir import dtypes
from lazulite.core.ir.expand import Node
from lazulite.core.ir.symbolic import hint, minimum, require

_SPARE = 1024  # entries in a buffer, which outweigh the buckets that each radix sort clears


def sort_key(value: Expr, dtype: dtypes.DType, descending: bool) -> Expr:
    """An int32 or int64 that sorts as the value should."""
    if value.dtype.is_floating_point:
        key = Expr(
            "rank", dtype, value.to(dtypes.float64 if dtype.itemsize == 8 else dtypes.float32)
        )
    else:
        key = value.to(dtype)
    return Expr("not", dtype, key) if descending else key


def sorting_nests(node: Node, reader: Reader, costs: Costs) -> list[Nest]:
    op: Any = node.primitive
    (x,) = node.inputs
    *lead, size = x.spec.shape
    axes = [Axis(n) for n in x.spec.shape]
    value = reader.read(x, list(map(Affine.of, axes)))

    # An entry is a key and a position of the same width, which together compare as one integer.
    long = x.spec.dtype.itemsize == 8 or x.spec.dtype is dtypes.uint32 or hint(size) >= 2**31
    require(long or size < 2**31)
    dtype = dtypes.int64 if long else dtypes.int32
    key = sort_key(value, dtype, op.descending)

    # Each row has room for its keys, and then for one buffer of entries or two.
    inserts = hint(op.size) <= costs.insertion_sort
    buffer = op.size if inserts else minimum(size, 4 * op.size + _SPARE)
    room = size + (2 if inserts else 4) * buffer
    scratch = MemRef(dtype, math.prod(lead) * room)
    store = Access(scratch, packed(axes[:-1])[0] * room + Affine.of(axes[-1]))
    order = ordered(axes, store if hint(size) >= 8 else largest(resolved(key), axes))
    keys = Nest("sort_keys", order, [Store(store, key)])

    rows, words, results = Axis(math.prod(lead)), Axis(room), Axis(op.size)
    out = MemRef.laid_out(dtypes.int64, row_major(node.spec.shape))
    row = load(scratch, packed([rows, words])[0])
    sizes = [Expr("constant", dtypes.int64, detail=n) for n in (size, op.size, buffer)]
    stores = [Access(out, packed([rows, results])[0]), row.detail]
    name = "insertion_sort" if inserts else "radix_sort"
    cycles = costs.sort_key * hint(x.spec.size) + costs.sort_entry * hint(rows.size * buffer)
    return [
        keys,
        RoutineNest(name, [rows], [words, results], [row, *sizes], stores, [], (), cycles),
    ]
