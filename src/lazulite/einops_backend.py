"""Letting einops take lazulite's tensors, whichever of the two is imported first."""

from __future__ import annotations

import importlib
import sys
from typing import Any

_defined: list[type] = []  # einops finds a backend among its base's subclasses, which are weak


def _define() -> None:
    def use_lazulite(backend: Any) -> None:
        backend.torch = sys.modules["lazulite"]

    base = importlib.import_module("einops._backends").TorchBackend
    members = {"framework_name": "lazulite", "__init__": use_lazulite}
    _defined.append(type("LazuliteBackend", (base,), members))


class _Watcher:
    """An entry of `sys.meta_path` that finds nothing, and only notices einops being imported."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        if name == "einops.einops" and not _defined:
            _define()


def register() -> None:
    """Define the backend now if einops is loaded, and else when it is."""
    if "einops._backends" in sys.modules:
        _define()
    else:
        sys.meta_path.insert(0, _Watcher())
