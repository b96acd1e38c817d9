"""Putting samples together into a batch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lazulite.core.arrays import unwrapped
from lazulite.core.errors import ShapeError
from lazulite.core.strictness import Difference
from lazulite.core.tensors.tensor import Tensor
from lazulite.ops.creation import received
from lazulite.ops.joining import stack
from lazulite.ops.limits import get_default_dtype


def default_collate(samples: Sequence[Any]) -> Any:
    """Stack numbers, arrays or tensors along a new first axis, and list strings.

    Tuples, lists and dictionaries are collated part by part: pairs give a pair of tensors.
    """
    first = samples[0]
    if isinstance(first, (str, bytes)):
        return list(samples) if Difference.TUPLE_BATCHES.holds() else samples
    if isinstance(first, Mapping):
        return {key: default_collate([sample[key] for sample in samples]) for key in first}
    if isinstance(first, (tuple, list)):
        _check_alike({len(sample) for sample in samples}, "length")
        return _like(first, [default_collate(parts) for parts in zip(*samples, strict=True)])
    if isinstance(first, (int, float, np.generic)):
        array = np.array(samples)  # of float64 only if that is the type of the first
        mixed = isinstance(first, int) and array.dtype.kind == "f"
        return received(array.astype(get_default_dtype().numpy) if mixed else array)
    if not hasattr(first, "__array__"):
        raise TypeError(
            f"cannot make a batch of {type(first).__name__}.\n"
            "  fix: return numbers or arrays (for images, use `ToTensor()`), or pass `collate_fn`."
        )
    _check_alike({np.shape(sample) for sample in samples}, "shape")
    if any(isinstance(sample, Tensor) and sample.requires_grad for sample in samples):
        return stack(samples)
    return received(np.stack([np.array(unwrapped(sample)) for sample in samples]))


def default_convert(sample: Any) -> Any:
    """The same sample, with its numeric arrays as tensors. It serves for `batch_size=None`."""
    if isinstance(sample, Mapping):
        return {key: default_convert(part) for key, part in sample.items()}
    if isinstance(sample, (tuple, list)):
        parts = list(map(default_convert, sample))
        return parts if isinstance(sample, list) else _like(sample, parts)
    sample = unwrapped(sample)
    numeric = isinstance(sample, (np.ndarray, np.generic)) and sample.dtype.kind not in "OSU"
    return received(sample) if numeric or isinstance(sample, Tensor) else sample


def emptied(batch: Any) -> Any:
    """A batch of the same structure with no samples."""
    if isinstance(batch, Mapping):
        return {key: emptied(part) for key, part in batch.items()}
    if isinstance(batch, (tuple, list)):
        return (
            []
            if batch and isinstance(batch[0], (str, bytes))
            else _like(batch, map(emptied, batch))
        )
    return batch[:0] if getattr(batch, "ndim", 0) else batch


def _like(sample: Any, parts: Any) -> Any:
    plain = tuple if Difference.TUPLE_BATCHES.holds() else list
    return getattr(sample, "_make", plain)(parts)


def _check_alike(found: set[Any], what: str) -> None:
    if len(found) > 1:
        one, other, *_ = sorted(found)
        raise ShapeError(
            f"the samples of a batch must have one {what}, not {one} and {other}.\n"
            "  fix: resize or crop them, or pass a `collate_fn` that pads them."
        )
