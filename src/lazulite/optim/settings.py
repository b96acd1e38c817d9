"""The settings that PyTorch's optimizers have in common."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypedDict

# Switches that PyTorch's earlier versions did not have, and so did not save.
ADDED_LATER = frozenset({"amsgrad", "decoupled_weight_decay", "maximize"})

required: Any = object()  # the default for a setting that each group must give


class Hints(TypedDict, total=False):
    """PyTorch's ways to run a step. They change nothing here, where every step is fused."""

    capturable: bool
    differentiable: bool
    foreach: bool | None
    fused: bool | None


def check_hints(optimizer: object, hints: Mapping[str, Any]) -> None:
    name = type(optimizer).__name__
    if unknown := sorted(hints.keys() - Hints.__optional_keys__):
        raise TypeError(f"{name}: unexpected keyword argument {unknown[0]!r}.")
    if hints.get("differentiable"):
        raise ValueError(f"{name}: a step has no gradient, so differentiable=True is unsupported.")
