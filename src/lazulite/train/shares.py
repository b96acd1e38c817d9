"""Each rank's share of the batches."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, TypeGuard

import numpy as np

from lazulite.core.errors import ShapeError
from lazulite.core.tensors.tensor import Tensor
from lazulite.data import DataLoader
from lazulite.data.reading import part_of
from lazulite.ops.generators import Generator, default_generator, drawing_from
from lazulite.train import ranks
from lazulite.train.batches import is_loader, size_of
from lazulite.train.fingerprint import differ, fingerprint


def shares(data: Iterable[Any], start: int = 0) -> Iterator[Any]:
    """This rank's run of each batch from `start` on, which may be empty.

    A loader loads no more than that. Any other iterable is read whole by every rank.
    """
    share = ranks.rank(), ranks.world_size()
    if _can_share(data):
        return data.batches(start=start, share=share)
    batches = iter(data)
    next(islice(batches, start, start), None)
    return batches if share[1] == 1 else _cut_each(batches, share)


def shares_in_order(data: Iterable[Any]) -> Iterator[Any]:
    """`shares`, without a loader's shuffling, dropping or drawing from a random generator."""
    if is_loader(data):
        data = data.in_order()
        data.generator = Generator()
    return shares(data)


def _can_share(data: Any) -> TypeGuard[DataLoader[Any]]:
    """Whether this is a loader whose `batches` are what iterating over it gives."""
    plain = is_loader(data) and type(data).__iter__ is DataLoader.__iter__
    return plain and (ranks.world_size() == 1 or data.batch_sampler is not None)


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
    own = (data.batch_size, fingerprint(data, read_samples=False)) if is_loader(data) else None
    first, *others = ranks.gathered("the start of a pass over data", own)
    for rank, other in enumerate(others, 1):
        if first and other and (other[0] != first[0] or differ(first[1], other[1])):
            raise ValueError(
                f"rank {rank} has other data than rank 0, or another batch size.\n"
                "  fix: give every rank all of the data, and seed whatever splits or shuffles it."
            )
