"""Taking the chance out of a sampler, so that an evaluation covers each sample once, in order."""

from __future__ import annotations

import copy
import statistics
from collections.abc import Iterator
from itertools import chain
from typing import Any

from lazulite.data import global_random
from lazulite.data.datasets import is_array
from lazulite.data.samplers import (
    BatchSampler,
    DistributedSampler,
    RandomSampler,
    SequentialSampler,
    WeightedRandomSampler,
)
from lazulite.ops.generators import Generator, drawing_from


def is_listed(sampler: Any) -> bool:
    """Whether a sampler is just its indices."""
    return isinstance(sampler, (list, tuple, range)) or is_array(sampler)


def settled(sampler: Any, dataset: Any) -> Any:
    """A sampler's indices: as they come, or sorted and without repeats if it is random."""
    if isinstance(sampler, (RandomSampler, WeightedRandomSampler)):
        return range(len(getattr(sampler, "data_source", dataset)))
    if is_listed(sampler) or type(sampler) is SequentialSampler:
        return sampler
    if isinstance(sampler, BatchSampler):  # for a data set that takes a list of indices
        return settled_batches(sampler, dataset)
    indices, is_random = _tried(sampler)
    return sorted(set(indices)) if is_random else indices


def settled_batches(batch_sampler: Any, dataset: Any) -> Any:
    """`settled`, for a sampler of batches."""
    if type(batch_sampler) is BatchSampler:
        indices = settled(batch_sampler.sampler, dataset)
        return BatchSampler(indices, batch_sampler.batch_size, drop_last=False)
    batches, is_random = _tried(batch_sampler)
    if not (is_random and batches):
        return batches
    size = max(statistics.median_low(map(len, batches)), 1)
    return BatchSampler(sorted(set(chain(*batches))), size, drop_last=False)


def _tried(sampler: Any) -> tuple[list[Any], bool]:
    """One pass of a sampler, and whether it draws random numbers or differs from the next pass."""
    if isinstance(sampler, Iterator):  # which has no next pass
        return _listed(sampler), False
    own = getattr(sampler, "generator", None)
    if isinstance(own, Generator):  # a copy, so that training is shuffled as without validation
        sampler = copy.copy(sampler)
        sampler.generator = own = copy.copy(own)
    generators: list[Any] = [Generator(), *[own] * isinstance(own, Generator)]

    def position() -> Any:
        return global_random.position(), [generator.words() for generator in generators]

    with global_random.preserved(), drawing_from(generators[0]):
        before = position()
        items = _listed(sampler)
        shuffles = isinstance(sampler, DistributedSampler) and sampler.shuffle
        return items, shuffles or position() != before or _listed(sampler) != items


def _listed(sampler: Any) -> list[Any]:
    return [plain_indices(item) for item in sampler]


def plain_indices(item: Any) -> Any:
    """An index, or a batch of them, with Python's numbers in place of arrays' and tensors'."""
    if isinstance(item, list):  # a copy, as some samplers fill one list again for each batch
        return [x.tolist() if hasattr(x, "tolist") else x for x in item]
    return item.tolist() if hasattr(item, "tolist") else item
