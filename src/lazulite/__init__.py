"""Deep learning that reads like PyTorch, and runs each step of a plain loop as one program."""

import gc as _gc
import importlib as _importlib
from types import ModuleType as _ModuleType

from lazulite import einops_backend as _einops_backend
from lazulite import launcher as _launcher

__version__ = "0.1.0"

_SUBPACKAGES = ("autograd", "data", "files", "metrics", "models", "nn", "optim", "report", "train")
_MATHEMATICS = ("distributions", "fft", "func", "linalg", "special")
_SUBMODULES = (
    *_SUBPACKAGES,
    *_MATHEMATICS,
    "compat",
    "cuda",
    "distributed",
    "export",
    "lora",
    "mps",
)
_WITH_EXTRAS = ("sklearn",)  # left out of `dir`, so that tools which walk it import no extra
# Functions whose package is loaded on first use.
_FUNCTIONS = {"quantize": "nn", "export_onnx": "export", "summary": "report", "vmap": "func"}
_FUNCTIONS["capture"] = "func"
_FUNCTIONS |= dict.fromkeys(("load", "load_metadata", "save"), "files")
_FUNCTIONS |= dict.fromkeys(("evaluate", "fit", "predict"), "train")


def _load(name: str) -> _ModuleType:
    collects = _gc.isenabled()
    _gc.disable()  # importing makes no garbage, and looking for some takes a tenth of its time
    try:
        return _importlib.import_module(f"lazulite.{name}")
    finally:
        if collects:
            _gc.enable()


def _everyday() -> dict[str, object]:
    """Tensors and their common functions. Like all the rest, they are loaded on first use."""
    found = vars(_load("namespace"))
    return {name: x for name, x in found.items() if not name.startswith("_")}


def _rare() -> dict[str, object]:
    return dict(_load("ops.on_demand").functions())


def __getattr__(name: str) -> object:
    if name in _FUNCTIONS:
        return getattr(__getattr__(_FUNCTIONS[name]), name)
    if name in (*_SUBMODULES, *_WITH_EXTRAS):
        return _load(name)
    if name == "__all__":
        return list(_everyday())
    for load in () if name.startswith("_") else (_everyday, _rare):
        if name in (found := load()):
            return globals().setdefault(name, found[name])
    raise AttributeError(f"module 'lazulite' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *_SUBMODULES, *_FUNCTIONS, *_everyday(), *_rare()})


_einops_backend.register()
_launcher.join()
