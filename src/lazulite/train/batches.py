"""From the data that a user passes to batches on a model's device."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeGuard

import numpy as np

from lazulite.core import devices
from lazulite.core.arrays import is_pytorch
from lazulite.core.devices import Device
from lazulite.core.tensors.tensor import Tensor
from lazulite.data import DataLoader, Dataset, IterableDataset
from lazulite.data.datasets import is_array
from lazulite.nn.module import Module
from lazulite.ops.creation import received

Batch = tuple[Any, ...]  # the model's inputs, and then the target if there is one

BATCH_SIZE = 64


def holds_samples(data: Any) -> bool:
    """Whether this is arrays or a data set, which have yet to be cut into batches."""
    if isinstance(data, tuple):
        return not any(isinstance(part, tuple) for part in data)
    return isinstance(data, Dataset) or is_array(data)


def is_loader(data: Any) -> TypeGuard[DataLoader[Any]]:
    """A subclass that only wraps another loader may never have called `DataLoader.__init__`."""
    return isinstance(data, DataLoader) and "shuffle" in vars(data)


def batched(data: Any, batch_size: int | None, shuffle: bool = False) -> Iterable[Any]:
    """A loader for arrays or a data set. Anything else is an iterable of batches already."""
    if holds_samples(data):
        shuffle = shuffle and not isinstance(data, IterableDataset)
        return DataLoader(data, BATCH_SIZE if batch_size is None else batch_size, shuffle)
    if isinstance(data, str | Mapping) or not isinstance(data, Iterable):
        raise TypeError(
            "the data is a DataLoader, a data set, a tuple of arrays or an iterable of batches,"
            f" not {type(data).__name__}."
        )
    if batch_size is not None:
        raise ValueError("batch_size is for arrays and data sets: this data is in batches already.")
    return data


def device_of(model: Module) -> Device:
    return next((x.device for x in (*model.parameters(), *model.buffers())), devices.device())


def on_device(batches: Iterable[Any], device: Device) -> Iterator[Batch]:
    """Each batch as a tuple, with its arrays and tensors as tensors on the device."""

    def moved(batch: Any) -> Batch:
        if batch.__class__ is not tuple:
            batch = tuple(batch) if isinstance(batch, (tuple, list)) else (batch,)
        for x in batch:
            if x.__class__ is not Tensor or x.device is not device:
                return _moved(batch, device)
        return batch

    return map(moved, batches)  # a generator would hold on to the batch


def _moved(x: Any, device: Device) -> Any:
    if isinstance(x, Tensor | np.ndarray) or is_pytorch(x):
        return received(x, device)
    if type(x) in (tuple, list):
        return type(x)(_moved(item, device) for item in x)
    if type(x) is dict:
        return {key: _moved(item, device) for key, item in x.items()}
    return x


def size_of(batch: Any) -> int:
    """The number of samples: the length of the batch's last tensor that has one, or else 1."""
    size = _rows_in(batch)
    return 1 if size is None else size


def _rows_in(x: Any) -> int | None:
    if isinstance(x, (tuple, list)):
        for item in reversed(x):
            if (size := _rows_in(item)) is not None:
                return size
        return None
    if isinstance(x, (Tensor, np.ndarray)):
        return x.shape[0] if x.shape else None
    return _rows_in(list(x.values())) if isinstance(x, Mapping) else None
