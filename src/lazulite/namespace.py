"""The everyday names of `lazulite`, which that package loads when the first of them is used."""

from math import e as e
from math import inf as inf
from math import nan as nan
from math import pi as pi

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
from lazulite.ops import EVERYDAY as _EVERYDAY
from lazulite.ops import on_demand as _on_demand

globals().update(_on_demand.public_names(_EVERYDAY))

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
