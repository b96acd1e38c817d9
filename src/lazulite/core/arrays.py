"""Arrays from outside: NumPy's, and PyTorch's tensors, which are accepted wherever those are."""

from __future__ import annotations

from typing import Any

import numpy as np


def is_pytorch(x: Any) -> bool:
    """Whether `x` is a tensor of the real PyTorch, which is never imported to find out."""
    return hasattr(type(x), "__torch_dispatch__")


def unwrapped(x: Any) -> Any:
    """A PyTorch tensor as a NumPy array, without its history or device. Anything else as it is."""
    if not is_pytorch(x):
        return x
    if str(x.dtype) == "torch.bfloat16":  # which PyTorch cannot hand to NumPy
        import ml_dtypes

        return np.asarray(x.float().numpy(force=True), ml_dtypes.bfloat16)
    return x.numpy(force=True)
