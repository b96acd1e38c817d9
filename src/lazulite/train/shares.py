"""Each rank's share of the batches."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np

from lazulite.core.errors import ShapeError
from lazulite.core.tensors.tensor import Tensor
from lazulite.data import DataLoader
from lazulite.data.datasets import columns_of
from lazulite.data.reading import part_of
from lazulite.ops.generators import default_generator, drawing_from
from lazulite.train import ranks
from lazulite.train.batches import size_of

_COMPARED_ROWS = 8


def shares(data: Iterable[Any], start: int = 0) -> Iterator[Any]:
    """This rank's run of each batch from `start` on, which may be empty.

    A loader loads no more than that. Any other iterable is read whole by every rank.
    """
    share = ranks.rank(), ranks.world_size()
    if isinstance(data, DataLoader) and type(data).__iter__ is DataLoader.__iter__:
        return data.batches(start=start, share=share)
    batches = iter(data)
    next(islice(batches, start, start), None)
    return batches if share[1] == 1 else _cut_each(batches, share)


def shares_in_order(data: Iterable[Any]) -> Iterator[Any]:
    """`shares`, without a loader's shuffling, dropping or drawing from a random generator."""
    if isinstance(data, DataLoader):
        return data.in_order().batches(key=0, share=(ranks.rank(), ranks.world_size()))
    return shares(data)


def _cut_each(batches: Iterator[Any], share: tuple[int, int]) -> Iterator[Any]:
    while True:
        with drawing_from(default_generator):  # which the ranks have in common
            batch = next(batches, None)
        if batch is None:
            return
        size = size_of(batch)
        yield _cut(batch, size, slice(*part_of(0, size, share)))


def _cut(x: Any, size: int, rows: slice) -> Any:
    if isinstance(x, Mapping):
        return {key: _cut(item, size, rows) for key, item in x.items()}
    if isinstance(x, tuple | list) and not all(isinstance(item, str | bytes) for item in x):
        parts = [_cut(item, size, rows) for item in x]
        return getattr(x, "_make", type(x))(parts)
    if not (x.ndim if isinstance(x, Tensor | np.ndarray) else isinstance(x, tuple | list) and x):
        return x
    if len(x) != size:
        raise ShapeError(
            f"ranks share out a batch along its first axis, but that has {len(x)} rows in one part"
            f" and {size} in another.\n  fix: put the samples first in each, or use a DataLoader."
        )
    return x[rows]


def check_same(data: Any) -> None:
    """Raise if the ranks' loaders can be seen to differ: each would skip the others' samples."""
    if ranks.world_size() == 1:
        return
    own = _outline(data) if isinstance(data, DataLoader) else []
    outlines = ranks.gathered("the start of a pass over data", own)
    for rank, outline in enumerate(outlines):
        if outline[:2] != outlines[0][:2] or not _close(outline, outlines[0]):
            raise ValueError(
                f"rank {rank} has other data than rank 0, or another batch size.\n"
                "  fix: give every rank all of the data, and seed whatever splits or shuffles it."
            )


def _close(first: list[float], second: list[float]) -> bool:
    """Different processors may have prepared the same data with different rounding."""
    return len(first) == len(second) and np.allclose(first, second, 1e-3, 1e-5, equal_nan=True)


def _outline(loader: DataLoader) -> list[float]:
    """The batch size, the number of samples and, for arrays, the magnitudes of a few rows."""
    size = len(loader.dataset) if hasattr(loader.dataset, "__len__") else 0
    outline: list[float] = [loader.batch_size, size]
    columns = columns_of(loader.dataset)
    if columns is not None and size:
        rows = columns.select(np.linspace(0, size - 1, _COMPARED_ROWS, dtype=np.int64)).rows
        for x in columns.arrays:
            values = np.asarray(x[rows]).astype(np.float64)
            outline += np.abs(values).reshape(_COMPARED_ROWS, -1).sum(1).tolist()
    return outline
