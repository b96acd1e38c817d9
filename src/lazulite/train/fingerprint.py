"""A few numbers that tell one data set from another, whatever machine prepared it."""

from __future__ import annotations

import math
import os
import zlib
from collections.abc import Iterator, Mapping
from operator import length_hint
from typing import Any

import numpy as np

from lazulite.data import DatasetFolder, global_random
from lazulite.data.datasets import columns_of, is_stream
from lazulite.data.ordering import is_listed
from lazulite.ops.generators import Generator, drawing_from
from lazulite.train.batches import is_loader

Fingerprint = dict[str, Any]  # the "length", and a signature for each part that could be read
Signature = list[list[float]]  # for each run of the values, a weighted sum and its scale

_VALUES = 1 << 20  # that are read from one array
_SAMPLES = 16  # that are read from any other data set
_RUNS = 32
_TOLERANCE = 1e-4  # far above what another processor's rounding changes


def fingerprint(data: Any, read_samples: bool = True) -> Fingerprint:
    """That of a loader or a list of batches. An iterable is not read, as that could use it up."""
    if not is_loader(data):
        readable = read_samples and isinstance(data, list | tuple)
        return {"length": length_hint(data)} | (_of_samples(data) if readable else {})
    dataset = data.dataset
    found: Fingerprint = {"length": length_hint(dataset)}
    if is_stream(dataset) or not found["length"]:
        return found
    chosen = getattr(data.sampler, "indices", data.sampler)
    if is_listed(chosen) and np.asarray(chosen).dtype.kind in "iu":
        found["sampler"] = _signature(np.sort(np.asarray(chosen), None))
    if isinstance(dataset, DatasetFolder):
        names = (os.fsencode(os.path.basename(path)) for path, _ in dataset.samples)
        found["files"] = _signature(np.array(list(map(zlib.crc32, names))))
    if columns := columns_of(dataset):
        for number, x in enumerate(columns.arrays):
            rows = _spread(len(dataset), max(_VALUES // max(math.prod(x.shape[1:]), 1), 2))
            found[f"array {number}"] = _signature(np.asarray(x[columns.select(rows).rows]))
    # What a sample opens on first use must not be open already when workers are forked.
    elif read_samples and not (data.multiprocessing_context or data.worker_init_fn):
        found |= _of_samples(dataset)
    return found


def differ(first: Fingerprint, second: Fingerprint) -> bool:
    """Whether two data sets can be seen to differ."""
    parts = (first.keys() & second.keys()) - {"length"}
    return first["length"] != second["length"] or not all(
        _close(first[part], second[part]) for part in parts
    )


def _of_samples(dataset: Any) -> Fingerprint:
    """The parts of a few samples that are not augmented: those that two readings agree on."""
    readings: list[dict[str, list[Any]]] = [{}, {}]
    for seed, parts in enumerate(readings):
        with global_random.preserved(), drawing_from(Generator().manual_seed(seed)):
            global_random.seed(seed)
            for index in _spread(len(dataset), _SAMPLES).tolist():
                try:
                    sample = dataset[index]
                except Exception:  # its sampler may give other keys; or else training will say why
                    return {}
                for name, values in _leaves(sample, "samples"):
                    parts.setdefault(name, []).extend(_signature(values, 1))
    first, second = readings
    return {name: found for name, found in first.items() if found == second.get(name)}


def _leaves(x: Any, name: str) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(x, str | bytes):  # only its length, which says nothing if it may be a path
        if os.sep not in str(x):
            yield name, np.array(len(x))
    elif isinstance(x, Mapping):
        for key, part in x.items():
            yield from _leaves(part, f"{name}.{key}")
    elif isinstance(x, list | tuple) and not all(isinstance(part, int | float) for part in x):
        for place, part in enumerate(x[:_SAMPLES]):
            yield from _leaves(part, f"{name}.{place}")
    elif isinstance(x, list | tuple | int | float) or hasattr(x, "__array_interface__"):
        yield name, np.asarray(x)
    elif hasattr(x, "__array__"):
        yield name, x.__array__()


def _spread(size: int, most: int) -> np.ndarray:
    return np.linspace(0, size - 1, min(size, most), dtype=np.int64)


def _signature(values: np.ndarray, runs: int = _RUNS) -> Signature:
    if values.dtype.kind in "OSUMmc":
        return []
    values = values.ravel()
    values = np.nan_to_num(
        values[:: len(values) // _VALUES + 1].astype(float), nan=1, posinf=2, neginf=3
    )
    weighted = values * np.cos(np.arange(len(values)))  # so that the order counts
    return [[float(x.sum()), float(np.abs(x).sum())] for x in np.array_split(weighted, runs)]


def _close(first: Signature, second: Signature) -> bool:
    if np.shape(first) != np.shape(second):
        return False
    a, b = np.reshape(first, (-1, 2)), np.reshape(second, (-1, 2))
    return bool((np.abs(a - b) <= _TOLERANCE * a[:, 1:]).all())
