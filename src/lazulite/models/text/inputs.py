"""Checking the token ids and the padding mask that a model is called with."""

from __future__ import annotations

from typing import Any

import lazulite as lz
from lazulite.core.errors import ShapeError
from lazulite.core.tensors.tensor import Tensor


def ids_and_mask(name: str, ids: Any, mask: Any, device: Any) -> tuple[Tensor, Tensor | None]:
    """Both as tensors on the device, and the mask as a boolean one."""
    ids = lz.as_tensor(ids, device=device)
    if ids.ndim not in (1, 2) or 0 in ids.shape:
        raise ShapeError(f"{name}: ids are (batch, length) or (length,), not {ids.shape}.")
    if mask is None:
        return ids, None
    mask = lz.as_tensor(mask, device=device)
    if mask.shape != ids.shape:
        raise ShapeError(f"{name}: the mask {mask.shape} must have the ids' shape, {ids.shape}.")
    return ids, mask.bool()
