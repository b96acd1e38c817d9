"""Deep learning that reads like PyTorch, and runs each step of a plain loop as one program."""

import importlib as _importlib
from math import e as e
from math import inf as inf
from math import nan as nan
from math import pi as pi

from lazulite import einops_backend as _einops_backend
from lazulite import launcher as _launcher
from lazulite.core.devices import Device as _Device
from lazulite.core.devices import get_default_device as get_default_device
from lazulite.core.devices import preferred_device as preferred_device
from lazulite.core.devices import set_default_device as set_default_device
from lazulite.core.errors import DeviceError as DeviceError
from lazulite.core.errors import DTypeError as DTypeError
from lazulite.core.errors import ShapeError as ShapeError
from lazulite.core.ir import dtypes as _dtypes
from lazulite.core.programs import get_num_threads as get_num_threads
from lazulite.core.programs import set_num_threads as set_num_threads
from lazulite.core.recording.grad_mode import enable_grad as enable_grad
from lazulite.core.recording.grad_mode import inference_mode as inference_mode
from lazulite.core.recording.grad_mode import is_grad_enabled as is_grad_enabled
from lazulite.core.recording.grad_mode import no_grad as no_grad
from lazulite.core.recording.grad_mode import set_grad_enabled as set_grad_enabled
from lazulite.core.recording.inspection import debug as debug
from lazulite.core.recording.inspection import profile as profile
from lazulite.core.recording.precision import autocast as autocast
from lazulite.core.tensors.tensor import Tensor as Tensor
from lazulite.core.tensors.tensor import sync as sync
from lazulite.ops import hooks as _hooks  # noqa: F401 (these three only attach methods)
from lazulite.ops import keywords as _keywords
from lazulite.ops import on_demand as _on_demand
from lazulite.ops import operators as _operators  # noqa: F401
from lazulite.ops import strided as _strided  # noqa: F401
from lazulite.ops.activations import *  # noqa: F403 (each module lists its names in `__all__`)
from lazulite.ops.aliases import *  # noqa: F403
from lazulite.ops.arranging import *  # noqa: F403
from lazulite.ops.constructors import *  # noqa: F403
from lazulite.ops.conversion import *  # noqa: F403
from lazulite.ops.creation import *  # noqa: F403
from lazulite.ops.einsum import *  # noqa: F403
from lazulite.ops.elementwise import *  # noqa: F403
from lazulite.ops.formulas import *  # noqa: F403
from lazulite.ops.generators import *  # noqa: F403
from lazulite.ops.gradients import *  # noqa: F403
from lazulite.ops.indexing import *  # noqa: F403
from lazulite.ops.joining import *  # noqa: F403
from lazulite.ops.layouts import *  # noqa: F403
from lazulite.ops.limits import *  # noqa: F403
from lazulite.ops.logic import *  # noqa: F403
from lazulite.ops.movement import *  # noqa: F403
from lazulite.ops.norms import *  # noqa: F403
from lazulite.ops.printing import *  # noqa: F403
from lazulite.ops.products import *  # noqa: F403
from lazulite.ops.protocols import *  # noqa: F403
from lazulite.ops.random import *  # noqa: F403
from lazulite.ops.reductions import *  # noqa: F403
from lazulite.ops.sampling import *  # noqa: F403
from lazulite.ops.scans import *  # noqa: F403
from lazulite.ops.scattering import *  # noqa: F403
from lazulite.ops.sorting import *  # noqa: F403
from lazulite.ops.splitting import *  # noqa: F403

_keywords.add_common_keywords(globals())

__version__ = "0.1.0"

device = _Device
dtype = _dtypes.DType
bool = _dtypes.bool_
uint8 = _dtypes.uint8
int8 = _dtypes.int8
int16 = short = _dtypes.int16
int32 = int = _dtypes.int32
int64 = long = _dtypes.int64
uint32 = _dtypes.uint32
float16 = half = _dtypes.float16
bfloat16 = _dtypes.bfloat16
float32 = float = _dtypes.float32
float64 = double = _dtypes.float64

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


def __getattr__(name: str) -> object:
    if name in _FUNCTIONS:
        return getattr(__getattr__(_FUNCTIONS[name]), name)
    if name in (*_SUBMODULES, *_WITH_EXTRAS):
        return _importlib.import_module(f"lazulite.{name}")
    if name.startswith("_") or name not in _on_demand.functions():
        raise AttributeError(f"module 'lazulite' has no attribute {name!r}")
    return globals().setdefault(name, _on_demand.functions()[name])


def __dir__() -> list[str]:
    return sorted({*globals(), *_SUBMODULES, *_FUNCTIONS, *_on_demand.functions()})


_einops_backend.register()
_launcher.join()
