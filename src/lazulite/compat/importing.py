"""The import hook that answers for `torch` and `torchvision`, in this process and its children."""

from __future__ import annotations

import importlib
import os
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from lazulite.compat import methods, namespaces
from lazulite.compat.namespaces import Namespace
from lazulite.compat.table import CATALOGUES, SOURCES
from lazulite.core import strictness
from lazulite.core.recording.tape import known_calls
from lazulite.core.tensors.tensor import Tensor
from lazulite.nn.parameter import Parameter

_PACKAGES = ("torch", "torchvision")
_STUBS = str(Path(__file__).with_name("path"))


class _Importer:
    """A finder and loader for `sys.meta_path`."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        ours = name.partition(".")[0] in _PACKAGES and namespaces.exists(name, as_module=True)
        return ModuleSpec(name, self, is_package=True) if ours or name in SOURCES else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return Namespace(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ in CATALOGUES:
            namespaces.fill(module)


_importer = _Importer()


def install() -> None:
    """Make `import torch` and `import torchvision` give lazulite, here and in child processes.

    From then on, lazulite gives PyTorch's result or an error wherever the two differ. In a
    notebook, call this before anything imports PyTorch. It cannot be undone.
    """
    if _importer in sys.meta_path:
        return
    if loaded := [name for name in _PACKAGES if name in sys.modules]:
        raise RuntimeError(
            f"install: {loaded[0]} has been imported already.\n"
            "  fix: restart Python, and call `lazulite.compat.install()` first."
        )
    sys.meta_path.insert(0, _importer)
    strictness.set_strict(True)
    known_calls.clear()
    # Loggers such as tensorboardX tell a tensor by the name of its class's module.
    Tensor.__module__, Parameter.__module__ = "torch", "torch.nn.parameter"
    for name, attribute in methods.ATTRIBUTES.items():
        setattr(Tensor, name, attribute)
    namespaces.mark_lacking(Tensor, "torch.Tensor")

    # A new interpreter has no hook yet. `multiprocessing` hands it this process's `sys.path`, and
    # any other launcher the environment; either way, it finds a stub that calls `take_over`.
    sys.path.insert(1, _STUBS)
    paths = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys(filter(None, [_STUBS, *paths])))


def take_over(name: str) -> None:
    """Replace the stub that is being imported under this name by the module that it stands for."""
    del sys.modules[name]
    install()
    importlib.import_module(name)
