"""`torch.testing`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import lazulite as lz

# PyTorch's relative and absolute tolerances. Other types have to be equal.
_TOLERANCES = {
    lz.float16: (1e-3, 1e-5),
    lz.bfloat16: (1.6e-2, 1e-5),
    lz.float32: (1.3e-6, 1e-5),
    lz.float64: (1e-7, 1e-7),
}


def assert_close(
    actual: Any,
    expected: Any,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_dtype: bool = True,
    check_device: bool = True,
    check_layout: bool = True,
    msg: str | None = None,
) -> None:
    """Raise `AssertionError` unless two tensors, or those in two containers, are close."""
    for a, b in _pairs(actual, expected):
        if a.shape != b.shape or (check_dtype and a.dtype is not b.dtype):
            raise AssertionError(msg or f"{a.shape} of {a.dtype} is not {b.shape} of {b.dtype}.")
        if check_device and a.device != b.device:
            raise AssertionError(msg or f"{a.device} is not {b.device}.")
        b = b.to(a.device)
        own = max(_TOLERANCES.get(x.dtype, (0, 0)) for x in (a, b))
        tolerances = own if rtol is None or atol is None else (rtol, atol)
        if wrong := int(lz.isclose(a, b, *tolerances, equal_nan).logical_not().sum()):
            raise AssertionError(msg or f"{wrong} of {a.numel()} elements are not close.")


def _pairs(actual: Any, expected: Any) -> list[tuple[lz.Tensor, lz.Tensor]]:
    if not isinstance(actual, Mapping | list | tuple):
        return [(lz.as_tensor(actual), lz.as_tensor(expected))]
    keys, others = (
        x.keys() if isinstance(x, Mapping) else range(len(x)) for x in (actual, expected)
    )
    if keys != others:
        raise AssertionError("the two containers differ in their keys or lengths.")
    return [pair for key in keys for pair in _pairs(actual[key], expected[key])]
