"""Data that lies in arrays, from which a whole batch is taken at once."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np

from lazulite.core.arrays import unwrapped
from lazulite.core.ir.primitives import Gather, Slice
from lazulite.core.record import Composite, record
from lazulite.core.tensors.tensor import Tensor
from lazulite.ops.creation import received, tensor
from lazulite.ops.promotion import shaped, spread
from lazulite.ops.sharing import large_array

COPIED_BYTES = 1 << 30  # a larger array is read where it lies, rather than held twice

Column = Tensor | np.ndarray


def as_column(data: Any) -> Column:
    """A tensor, unless the data is an array that is too large to copy, or is mapped from a file."""
    if isinstance(data, Tensor):
        return data
    if isinstance(data := unwrapped(data), np.memmap) or getattr(data, "nbytes", 0) > COPIED_BYTES:
        return data if isinstance(data, np.ndarray) else np.asarray(data)
    return received(data)


def _run(x: Tensor, start: Tensor, count: int) -> Tensor:
    return Slice((None,) + (0,) * (x.ndim - 1), (1,) * x.ndim, (count, *x.shape[1:]))(x, start)


@Composite
def _batch(order: Tensor | None, start: Tensor, *columns: Tensor, count: int) -> tuple[Tensor, ...]:
    if order is None:
        return tuple(_run(x, start, count) for x in columns)
    rows = _run(order, start, count)
    return tuple(
        Gather(0)(x, spread(shaped(rows, (count,) + (1,) * (x.ndim - 1)), (count, *x.shape[1:])))
        for x in columns
    )


def gathered(
    order: Tensor | None, start: int | Tensor, arrays: Sequence[Column], count: int
) -> tuple[Tensor, ...]:
    """Some rows of each tensor. This becomes part of the step's program, and uses its threads."""
    batch: tuple[Tensor, ...] = record(_batch, (order, start, *arrays), {"count": count})
    return batch


class Columns(NamedTuple):
    """Sample i is row `rows[i]` of each array. `finish` turns those rows' tensors into a batch."""

    arrays: tuple[Column, ...]
    rows: np.ndarray | None = None
    finish: Callable[[tuple[Tensor, ...]], Any] = tuple

    def select(self, samples: np.ndarray | None) -> Columns:
        """Only these samples, in this order. They must be in range: nothing checks them later."""
        if samples is None:
            return self
        return self._replace(rows=samples if self.rows is None else self.rows[samples])

    def tensors(self) -> list[Tensor] | None:
        """The arrays, if a program can gather from all of them."""
        found = [x for x in self.arrays if isinstance(x, Tensor) and large_array(x) is None]
        return found if len(found) == len(self.arrays) else None

    def order(self) -> Tensor | None:
        return None if self.rows is None else tensor(self.rows, device=self.arrays[0].device)

    def batches(self, spans: list[tuple[int, int]]) -> Iterator[Any]:
        """For each (start, stop), those samples as one batch."""
        if self.tensors() is None:
            return starmap(self._copied, spans)
        return starmap(partial(self._recorded, self.order()), spans)

    def _copied(self, start: int, stop: int) -> Any:
        chosen = np.arange(start, stop) if self.rows is None else self.rows[start:stop]
        batch = (x[chosen] for x in self.arrays)
        return self.finish(tuple(x if isinstance(x, Tensor) else received(x) for x in batch))

    def _recorded(self, order: Tensor | None, start: int, stop: int) -> Any:
        return self.finish(gathered(order, start, self.arrays, stop - start))
