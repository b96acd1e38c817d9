"""The fixed list of what a `.pt` file may hold, and how each is rebuilt from its pickle."""

from __future__ import annotations

import math
import re
from argparse import Namespace
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, NamedTuple

import numpy as np

from lazulite.core import devices
from lazulite.core.errors import DeviceError
from lazulite.core.ir import dtypes
from lazulite.core.ir.dtypes import DType
from lazulite.core.tensors.tensor import Tensor, from_array
from lazulite.files.unpickling import Budget, Constructor, Part, Unpickler
from lazulite.nn.parameter import Parameter
from lazulite.ops.complex_tensor import ComplexTensor, ComplexType, as_real, complex64, complex128
from lazulite.ops.protocols import Size

_STORAGE_TYPES = {
    "Bool": "bool", "Byte": "uint8", "Char": "int8", "Short": "int16", "Int": "int32",
    "Long": "int64", "Half": "float16", "BFloat16": "bfloat16", "Float": "float32",
    "Double": "float64", "ComplexFloat": "complex64", "ComplexDouble": "complex128",
}  # fmt: skip
_MOST_DIMENSIONS = 64
_TENSOR_BYTES = 1000  # about what a tensor takes, apart from its elements


class Layout(NamedTuple):
    """Where a tensor's elements are in a storage. The offset and strides count elements."""

    dtype: DType
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


@dataclass(eq=False)
class Storage(Part):
    """Bytes that lie elsewhere in the file, and the tensors that wait for them."""

    dtype: DType
    nbytes: int
    location: str
    tensors: defaultdict[Layout, list[Tensor]] = field(default_factory=lambda: defaultdict(list))


@dataclass
class _StorageType(Part):
    dtype: DType


@dataclass
class _Window(Part):
    """Some of a storage's elements, which the first versions of PyTorch saved as a storage too."""

    storage: Storage
    offset: int


@dataclass
class _ArrayType(Part):
    dtype: np.dtype[Any]


class DataUnpickler(Unpickler):
    """Reads tensors and plain data. Each tensor is empty until its storage has been read."""

    def __init__(self, budget: Budget) -> None:
        super().__init__(budget)
        self.storages: dict[str, Storage] = {}
        self._layouts: dict[int, list[Tensor]] = {}  # by a tensor's id, those that share its layout
        self._constructors: dict[str, Callable[..., Any] | None] = {
            "_codecs.encode": self._bytes,
            "argparse.Namespace": lambda: Namespace(),
            "builtins.bytes": lambda: b"",
            "builtins.complex": lambda real, imag: complex(_checked(real, float), imag),
            "builtins.frozenset": lambda items=(): frozenset(self._set(items)),
            "builtins.set": self._set,
            "collections.Counter": lambda counts: Counter(self.items_of(counts)),
            "collections.OrderedDict": self._ordered_dict,
            "collections.defaultdict": self._default_dict,
            "numpy.core.multiarray._reconstruct": lambda *_: np.empty(0),
            "numpy.core.multiarray.scalar": lambda kind, data: self._array(data, kind, ())[()],
            "numpy.core.numeric._frombuffer": self._array,
            "numpy.dtype": _array_type,
            "pathlib.PosixPath": lambda *parts: self._path(PurePosixPath, parts),
            "pathlib.WindowsPath": lambda *parts: self._path(PureWindowsPath, parts),
            "torch.Size": lambda sizes: Size(_sizes(sizes)),
            "torch._tensor._rebuild_from_type_v2": lambda make, _, args, __: self._bare(make, args),
            "torch._utils._rebuild_parameter": self._parameter,
            "torch._utils._rebuild_parameter_with_state": self._parameter,
            "torch._utils._rebuild_tensor": self._tensor,
            "torch._utils._rebuild_tensor_v2": self._tensor,
            "torch._utils._rebuild_tensor_v3": self._tensor_of_type,
            "torch.device": _device,
            # These are only ever arguments of the others.
            **dict.fromkeys(("numpy.ndarray", "torch.Tensor", *_FACTORIES)),
        }

    def named(self, name: str) -> Any:
        for old, new in _RENAMED.items():
            name = new + name.removeprefix(old) if name.startswith(old) else name
        if name in self._constructors:
            return Constructor(name, self._constructors[name])
        if name == "torch.storage.UntypedStorage":
            return _StorageType(dtypes.uint8)
        kind = re.fullmatch(r"torch\.(?:cuda\.)?(\w+)Storage", name)
        wanted = f"torch.{_STORAGE_TYPES.get(kind[1])}" if kind else name
        for dtype in (*dtypes.ALL, complex64, complex128):
            if wanted == f"torch.{dtype.name}":
                return _StorageType(dtype) if kind else dtype
        raise ValueError(
            f"it holds a {name[:100]!r}, and only tensors and plain data are loaded, since"
            " anything else could run code.\n  fix: in PyTorch, save model.state_dict(), and"
            " leave out other objects"
        )

    def stored(self, identity: Any) -> _Window:
        match identity:
            case ("storage", _StorageType(dtype), str(key), str(location), int(count), *view):
                nbytes = _sizes((count,))[0] * dtype.numpy.itemsize
                storage = self.storages.setdefault(self.key(key), Storage(dtype, nbytes, location))
                if nbytes and (storage.dtype, storage.nbytes) != (dtype, nbytes):
                    raise ValueError("it gives one storage two sizes or types")
                offset = _sizes((view[0][1],))[0] if view and view[0] is not None else 0
                return _Window(storage if nbytes else Storage(dtype, 0, location), offset)
        raise ValueError("it holds a whole model, or something else that is not a tensor's storage")

    def set_state(self, target: Any, state: Any) -> None:
        match target, state:
            case Namespace(), dict():
                vars(target).update({_checked(k, str): x for k, x in self.items_of(state).items()})
            case OrderedDict(), dict():  # a state dict, with the version of each module
                vars(target)["_metadata"] = state.get("_metadata")
            case _ArrayType(), (_, "<" | ">" | "|" | "=" as order, None, None, None, *_):
                target.dtype = target.dtype.newbyteorder(order)
            case np.ndarray(), (1, shape, kind, fortran, data):
                new = self._array(data, kind, shape, "F" if fortran is True else "C")
                target.__setstate__((1, new.shape, new.dtype, False, new.tobytes()))  # type: ignore[arg-type]
            case _:
                raise ValueError(
                    f"its pickle gives a {type(target).__name__} a state that is unknown"
                )

    def is_scalar(self, x: Any) -> bool:
        return isinstance(x, np.number | np.bool_) or super().is_scalar(x)

    def _tensor(
        self,
        window: Any,
        offset: Any,
        shape: Any,
        strides: Any,
        requires_grad: Any = False,
        hooks: Any = None,
        flags: Any = None,
        dtype: DType | None = None,
    ) -> Tensor:
        storage = _checked(window, _Window).storage
        if flags is not None:
            raise ValueError("it holds a conjugated or negated view")
        dtype = storage.dtype if dtype is None else _checked(dtype, DType)
        layout = Layout(dtype, window.offset + _sizes((offset,))[0], _sizes(shape), _sizes(strides))
        if isinstance(dtype, ComplexType):
            halves = 2 * layout.offset, (*layout.shape, 2), (*(2 * n for n in layout.strides), 1)
            parts = self._tensor(_Window(storage, 0), *halves, requires_grad, dtype=dtype.real)
            return ComplexTensor(parts)
        last = sum((n - 1) * step for n, step in zip(shape, strides, strict=True)) + layout.offset
        size, itemsize = math.prod(shape), dtype.numpy.itemsize
        if size and (last + 1) * itemsize > storage.nbytes:
            raise ValueError(f"a tensor of shape {layout.shape} reaches past its storage")
        self.key((*layout.shape, *layout.strides, layout.offset)[:_MOST_DIMENSIONS])
        self.budget.spend(_TENSOR_BYTES + (0 if layout in storage.tensors else size * itemsize))
        x = from_array(np.empty(shape if size == 0 else 0, dtype.numpy), dtype, devices.CPU)
        storage.tensors[layout].append(x.requires_grad_(requires_grad is True))
        self._layouts[id(x)] = storage.tensors[layout]
        return x

    def _tensor_of_type(self, *arguments: Any) -> Tensor:
        window, offset, shape, strides, requires_grad, hooks, dtype, *flags = arguments
        return self._tensor(
            window, offset, shape, strides, requires_grad, hooks, flags or None, dtype
        )

    def _bare(self, make: Any, arguments: Any) -> Any:
        """A tensor that was saved with attributes of its own, without those."""
        if "_rebuild_tensor" not in _checked(make, Constructor).name:
            raise ValueError("it holds a subclass of tensors")
        return self.call(make, arguments)

    def _parameter(self, data: Any, requires_grad: Any, *hooks_and_attributes: Any) -> Parameter:
        self.budget.spend(_TENSOR_BYTES)
        param = Parameter(_checked(data, Tensor), requires_grad is True)
        real = as_real(param)
        self._layouts[id(real)] = self._layouts[id(as_real(data))]
        self._layouts[id(real)].append(real)
        return param

    def _array(self, data: Any, kind: Any, shape: Any, order: Any = "C") -> Any:
        data = self._bytes(data, "latin1") if isinstance(data, str) else data  # from Python 2
        self.budget.spend(len(_checked(data, bytes | bytearray)))
        flat = np.frombuffer(data, _checked(kind, _ArrayType).dtype)
        if flat.dtype.kind == "U" and (flat.view(f"{flat.dtype.byteorder}u4") > 0x10FFFF).any():
            raise ValueError("it has an array of text that is not Unicode")
        return flat.reshape(_sizes(shape), order=order).copy()

    def _bytes(self, text: Any, encoding: Any) -> bytes:
        if _checked(encoding, str) != "latin1":
            raise ValueError("its pickle has bytes in an encoding that Python does not write")
        self.budget.spend(len(_checked(text, str)))
        return bytes(text, "latin1")

    def _set(self, items: Any = ()) -> set[Any]:
        self.budget.spend(100 * len(_checked(items, list | tuple)))
        return set(map(self.key, items))

    def _ordered_dict(self, pairs: Any = ()) -> OrderedDict[Any, Any]:
        self.budget.spend(200 * len(_checked(pairs, list | tuple)))  # Python 2 passed them here
        return OrderedDict((self.key(key), x) for key, x in (_checked(p, list) for p in pairs))

    def _default_dict(self, factory: Any = None) -> defaultdict[Any, Any]:
        name = None if factory is None else _checked(factory, Constructor).name
        return defaultdict(None if name is None else _FACTORIES[name])

    def _path(self, kind: type[PurePosixPath | PureWindowsPath], parts: tuple[Any, ...]) -> Path:
        self.budget.spend(100 * sum(len(_checked(part, str)) for part in parts))
        return Path(kind(*parts).as_posix())


_FACTORIES = {f"builtins.{kind.__name__}": kind for kind in (dict, float, int, list)}
_RENAMED = {
    "__builtin__.long": "builtins.int",
    "__builtin__.": "builtins.",
    "numpy._core.": "numpy.core.",
    "pathlib._local.": "pathlib.",
}


def check_finished(data: Any) -> None:
    """Raise if a storage, a class or the like is in the data, rather than part of a tensor."""
    seen, waiting = set(), [data]
    while waiting:
        x = waiting.pop()
        if isinstance(x, Part):
            raise ValueError("it holds a bare storage, class or NumPy type")
        if isinstance(x, list | tuple | dict | Namespace) and id(x) not in seen:
            seen.add(id(x))
            waiting += x if isinstance(x, list | tuple) else getattr(x, "__dict__", {}).values()
            waiting += x.values() if isinstance(x, dict) else ()


def _checked(x: Any, kind: Any) -> Any:
    if not isinstance(x, kind):
        raise ValueError(f"its pickle has a {type(x).__name__} where that does not belong")
    return x


def _sizes(sizes: Any) -> tuple[int, ...]:
    fits = len(_checked(sizes, tuple)) <= _MOST_DIMENSIONS
    if not fits or not all(type(n) is int and 0 <= n < 2**63 for n in sizes):
        raise ValueError(f"it has a size that is negative, or over {_MOST_DIMENSIONS} dimensions")
    return tuple(sizes)


def _array_type(code: Any, *flags: Any) -> _ArrayType:
    if not re.fullmatch(r"[biufcSU][1-9]\d{0,4}", _checked(code, str)):
        raise ValueError("it holds a NumPy array that is not of numbers or text")
    return _ArrayType(np.dtype(code))


def _device(name: Any, index: Any = None) -> devices.Device | str:
    full = f"{_checked(name, str):.20}" + (
        "" if index is None else f":{_checked(index, int) % 128}"
    )
    try:
        return devices.device(full)
    except DeviceError:  # such as "xla", which is only worth keeping as text
        return full
