"""The kinds of data set: indexable, iterable, arrays side by side, and a part of another."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import accumulate, chain
from operator import itemgetter
from typing import Any, Generic, TypeVar

import numpy as np

from lazulite.core.arrays import is_pytorch
from lazulite.core.errors import ShapeError
from lazulite.core.strictness import Difference
from lazulite.core.tensors.tensor import Tensor
from lazulite.data.columns import Columns, as_column
from lazulite.ops.creation import received

Sample = TypeVar("Sample", covariant=True)


class Dataset(Generic[Sample]):
    """Samples that are read by number. A subclass defines `__getitem__` and `__len__`."""

    def __getitem__(self, index: int) -> Sample:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__.")

    def __add__(self, other: Any) -> Dataset[Sample]:
        return ConcatDataset([self, other])

    def _columns(self) -> Columns | None:
        """The same samples as whole arrays, if they can be had so."""
        return None


class IterableDataset(Dataset[Sample]):
    """Samples that are read in sequence. A subclass defines `__iter__`."""

    def __iter__(self) -> Iterator[Sample]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__.")

    def __add__(self, other: Any) -> Dataset[Sample]:
        return ChainDataset([self, other])


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """Sample i is row i of each tensor, array or data frame: `TensorDataset(images, labels)`.

    An array is copied in, as by `lz.tensor`, unless it is memory-mapped or larger than 1 GiB.
    A tensor is not copied, so later writes to it are seen.
    """

    def __init__(self, *tensors: Any) -> None:
        self.tensors = tuple(map(as_column, tensors))
        common_length(self.tensors)

    def __len__(self) -> int:
        return len(self.tensors[0])

    def __getitem__(self, index: int) -> tuple[Tensor, ...]:
        return tuple(
            x[index] if isinstance(x, Tensor) else received(x[index]) for x in self.tensors
        )

    def _columns(self) -> Columns:
        common_length(self.tensors)
        return Columns(self.tensors)


class Subset(Dataset[Sample]):
    """The samples of `dataset` at `indices`."""

    def __init__(self, dataset: Any, indices: Any) -> None:
        self.dataset = dataset
        as_array = Difference.INDEX_ARRAYS.holds()
        self.indices = checked_indices(indices, len(dataset)) if as_array else indices

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: Any) -> Sample:
        indices = np.asarray(self.indices) if isinstance(index, list) else self.indices
        return self.dataset[np.asarray(indices[index]).tolist()]

    def _columns(self) -> Columns | None:
        whole = columns_of(self.dataset)
        return whole and whole.select(checked_indices(self.indices, len(self.dataset)))


class ConcatDataset(Dataset[Sample]):
    """The samples of several data sets, one set after another."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        self.cumulative_sizes = list(accumulate(map(len, self.datasets)))

    def __len__(self) -> int:
        return self.cumulative_sizes[-1] if self.datasets else 0

    def __getitem__(self, index: int) -> Sample:
        index = range(len(self))[index]
        part = bisect_right(self.cumulative_sizes, index)
        return self.datasets[part][index - (self.cumulative_sizes[part - 1] if part else 0)]


class ChainDataset(IterableDataset[Sample]):
    """The samples of several iterable data sets, one set after another."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)

    def __len__(self) -> int:
        return sum(map(len, self.datasets))

    def __iter__(self) -> Iterator[Sample]:
        return chain.from_iterable(self.datasets)


class StackDataset(Dataset[Any]):
    """Sample i is a tuple of each data set's sample i; or a dictionary, if they are keywords."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if bool(args) == bool(kwargs):
            raise ValueError("StackDataset: pass the data sets all by position or all by name.")
        self.datasets: Any = args or kwargs
        self._length, *others = lengths = set(map(len, args or kwargs.values()))
        if others:
            raise ValueError(f"StackDataset: the data sets' lengths differ: {sorted(lengths)}.")

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> Any:
        if isinstance(self.datasets, dict):
            return {name: dataset[index] for name, dataset in self.datasets.items()}
        return tuple(dataset[index] for dataset in self.datasets)


class Rows(Dataset[Tensor]):
    """The rows of one array, each a sample by itself rather than a tuple of one."""

    def __init__(self, array: Any) -> None:
        self.whole = TensorDataset(array)

    def __len__(self) -> int:
        return len(self.whole)

    def __getitem__(self, index: int) -> Tensor:
        return self.whole[index][0]

    def _columns(self) -> Columns:
        return self.whole._columns()._replace(finish=itemgetter(0))


def is_array(data: Any) -> bool:
    """Whether this is a tensor, a NumPy array, or a data frame or one of its columns."""
    return (
        isinstance(data, (Tensor, np.ndarray))
        or hasattr(type(data), "to_numpy")
        or is_pytorch(data)
    )


def is_stream(dataset: Any) -> bool:
    """Whether a data set can only be iterated over."""
    has = partial(hasattr, dataset)
    return isinstance(dataset, IterableDataset) or not (has("__getitem__") and has("__len__"))


def columns_of(dataset: Any) -> Columns | None:
    """A data set as whole arrays, unless a subclass has changed how it gives its samples."""
    for cls in type(dataset).__mro__:
        if "_columns" in vars(cls):
            return dataset._columns() if isinstance(dataset, Dataset) else None
        if vars(cls).keys() & {"__getitem__", "__getitems__", "__len__"}:
            break
    return None


def common_length(arrays: tuple[Any, ...]) -> int:
    """The number of rows, which must be the same in all."""
    lengths = [len(x) if getattr(x, "ndim", 1) else None for x in arrays]
    if len(set(lengths)) != 1 or lengths[0] is None:
        shapes = ", ".join(str(np.shape(x)) for x in arrays) or "none"
        raise ShapeError(f"a data set needs arrays with the same number of rows, not {shapes}.")
    return lengths[0]


def checked_indices(indices: Any, size: int) -> np.ndarray:
    """The numbers of some samples, as int64 from 0 to `size - 1`. A negative one counts back."""
    array = np.asarray(indices if is_array(indices) else list(indices))
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise TypeError(f"indices must be a list of integers, not {array.dtype} {array.shape}.")
    outside = array[(array < -size) | (array >= size)]
    if outside.size:
        raise IndexError(f"index {outside[0]} is out of range for a data set of {size} samples.")
    return array.astype(np.int64) % max(size, 1)
