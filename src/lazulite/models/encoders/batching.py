"""Cutting tokenized texts into batches that hold little padding."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

MOST_TOKENS = 1024  # in a batch: enough for products to run at full speed, with little memory
MOST_PADDING = 32  # tokens in a batch; another batch would cost about as much as these


def by_length(lengths: Sequence[int]) -> Iterator[list[int]]:
    """The indices of each batch's texts. The longest texts come first."""
    batch: list[int] = []
    padding = 0
    for index in np.argsort(lengths, kind="stable")[::-1].tolist():
        longest = lengths[batch[0] if batch else index]
        padding += longest - lengths[index]
        if batch and (padding > MOST_PADDING or (len(batch) + 1) * longest > MOST_TOKENS):
            yield batch
            batch, padding = [], 0
        batch.append(index)
    if batch:
        yield batch


def padded(encodings: Sequence[Any], padding_token: int) -> tuple[np.ndarray, ...]:
    """The ids, the mask and the token types, padded at the end to the longest of them."""
    lengths = np.array([len(encoding) for encoding in encodings])
    mask = np.arange(lengths.max()) < lengths[:, None]
    ids, types = np.full(mask.shape, padding_token, np.int64), np.zeros(mask.shape, np.int64)
    ids[mask] = np.concatenate([encoding.ids for encoding in encodings])
    types[mask] = np.concatenate([encoding.type_ids for encoding in encodings])
    return ids, mask, types
