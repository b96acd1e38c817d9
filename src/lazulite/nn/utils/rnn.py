"""Batches of sequences that differ in length: padded, or packed for a recurrent layer."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from lazulite.core.errors import ShapeError
from lazulite.core.tensors.tensor import Tensor
from lazulite.ops.creation import full, tensor
from lazulite.ops.joining import cat

__all__ = [
    "PackedSequence", "pack_padded_sequence", "pack_sequence", "pad_packed_sequence",
    "pad_sequence", "unpack_sequence", "unpad_sequence",
]  # fmt: skip


class PackedSequence(NamedTuple):
    """The sequences' first steps, then their second steps, and so on, longest sequence first."""

    data: Tensor
    batch_sizes: Tensor  # how many sequences have each step
    sorted_indices: Tensor | None = None  # the place in the batch of the longest, the next, ...
    unsorted_indices: Tensor | None = None

    def to(self, *args: Any, **kwargs: Any) -> PackedSequence:
        """The same sequences with `data.to(...)`."""
        data = self.data.to(*args, **kwargs)
        orders = (None if x is None else x.to(data.device) for x in self[2:])
        return PackedSequence(data, self.batch_sizes, *orders)

    def places(self) -> tuple[np.ndarray, np.ndarray]:
        """The step and the sequence that each row of `data` belongs to."""
        return _places(self.batch_sizes.numpy(), self.sorted_indices)


def pad_sequence(
    sequences: Iterable[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Tensors (length, ...) as one of shape (longest, batch, ...), or with the batch first."""
    if padding_side not in ("left", "right"):
        raise ValueError(f"pad_sequence: padding_side is 'left' or 'right', not {padding_side!r}.")
    parts = list(sequences)
    if not parts:
        raise ValueError("pad_sequence: needs at least one sequence.")
    lengths = np.array([len(x) for x in parts])
    longest = int(lengths.max())
    taken = np.arange(longest) < lengths[:, None]
    rows, steps = np.nonzero(taken if padding_side == "right" else taken[:, ::-1])
    return _padded(cat(parts), steps, rows, (longest, len(parts)), batch_first, padding_value)


def pack_padded_sequence(
    input: Tensor, lengths: Any, batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """The first `lengths[i]` steps of each sequence i, which a recurrent layer then stops after."""
    name, x = "pack_padded_sequence", input.transpose(0, 1) if batch_first else input
    lengths = np.asarray(lengths, np.int64)
    if x.ndim < 2 or lengths.shape != x.shape[1:2] or not lengths.size:
        raise ShapeError(f"{name}: lengths {lengths.shape} do not fit input {input.shape}.")
    if not 1 <= lengths.min() <= lengths.max() <= x.shape[0]:
        raise ValueError(f"{name}: lengths are from 1 to {x.shape[0]}, not {lengths.tolist()}.")
    order = np.argsort(-lengths, kind="stable")
    if enforce_sorted and (np.diff(lengths) > 0).any():
        raise ValueError(f"{name}: lengths must not rise.\n  fix: pass enforce_sorted=False.")
    sizes = (np.arange(lengths.max())[:, None] < lengths).sum(1)
    both = () if enforce_sorted else (order, np.argsort(order))
    indices = [tensor(each, device=x.device) for each in both]
    return PackedSequence(x[_places(sizes, order)], tensor(sizes, device="cpu"), *indices)


def pack_sequence(sequences: Iterable[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Tensors (length, ...), packed for a recurrent layer."""
    parts = list(sequences)
    return pack_padded_sequence(pad_sequence(parts), [len(x) for x in parts], False, enforce_sorted)


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The inverse of `pack_padded_sequence`: the padded batch, and the lengths."""
    steps, rows = sequence.places()
    lengths, longest = np.bincount(rows), len(sequence.batch_sizes)
    if total_length is not None and total_length < longest:
        raise ValueError(f"pad_packed_sequence: total_length is less than the longest, {longest}.")
    shape = (total_length or longest, len(lengths))
    padded = _padded(sequence.data, steps, rows, shape, batch_first, padding_value)
    return padded, tensor(lengths, device="cpu")


def unpad_sequence(
    padded_sequences: Tensor, lengths: Any, batch_first: bool = False
) -> list[Tensor]:
    """The inverse of `pad_sequence`."""
    batch = padded_sequences.unbind(0 if batch_first else 1)
    return [x[:length] for x, length in zip(batch, np.asarray(lengths).tolist(), strict=True)]


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """The inverse of `pack_sequence`."""
    return unpad_sequence(*pad_packed_sequence(packed_sequences))


def _places(batch_sizes: np.ndarray, order: Any) -> tuple[np.ndarray, np.ndarray]:
    steps, ranks = np.nonzero(np.arange(batch_sizes[0]) < batch_sizes[:, None])
    return steps, ranks if order is None else np.asarray(order)[ranks]


def _padded(
    data: Tensor, steps: Any, rows: Any, shape: tuple[int, int], batch_first: bool, fill: float
) -> Tensor:
    """`data` at the given places of a batch whose `shape` is (length, batch)."""
    order = -1 if batch_first else 1
    out = full((*shape[::order], *data.shape[1:]), fill, dtype=data.dtype, device=data.device)
    out[(steps, rows)[::order]] = data
    return out
