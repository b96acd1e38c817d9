"""`torch.save` and `torch.load`. A program's checkpoints are in PyTorch's format, as it expects."""

from __future__ import annotations

import os
import pickle
import sys
import zipfile
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np
from safetensors.numpy import save_file

import lazulite as lz
from lazulite.files.atomic import replacing
from lazulite.files.saving import arrays_in
from lazulite.nn import Parameter
from lazulite.ops.moves import dense_strides

_MARK = "archive/lazulite"  # a record that tells this writer's modules from PyTorch's own

_STORAGES = {
    lz.bool: "Bool", lz.uint8: "Byte", lz.int8: "Char", lz.int16: "Short", lz.int32: "Int",
    lz.int64: "Long", lz.float16: "Half", lz.bfloat16: "BFloat16", lz.float32: "Float",
    lz.float64: "Double", lz.complex64: "ComplexFloat", lz.complex128: "ComplexDouble",
}  # fmt: skip
_DTYPES = {f"{name}Storage": dtype for dtype, name in _STORAGES.items()}
_PLAIN = {
    "__builtin__.set", "_codecs.encode", "collections.OrderedDict", "torch.Size", "torch.device",
    "torch._utils._rebuild_parameter", "torch._utils._rebuild_tensor_v2",
}  # fmt: skip
_trusted: list[Any] = []


class _Global(NamedTuple):
    """A name of PyTorch's, for a pickle to refer to."""

    module: str
    name: str

    def __call__(self) -> None:
        """A pickler insists that a constructor can be called."""


class _Storage(NamedTuple):
    """A tensor's elements, which go into a record of their own."""

    tensor: lz.Tensor


class _Pickler(pickle._Pickler):  # the one in C cannot write a name without looking it up
    def __init__(self, file: Any) -> None:
        super().__init__(file, protocol=2)
        self.tensors: list[lz.Tensor] = []

    def save(self, obj: Any, save_persistent_id: bool = True) -> None:
        if isinstance(obj, lz.dtype):
            obj = _Global("torch", obj.name)
        if type(obj) is _Global:
            self.write(pickle.GLOBAL + f"{obj.module}\n{obj.name}\n".encode())  # type: ignore[attr-defined]
        else:
            super().save(obj, save_persistent_id)  # type: ignore[misc]

    def persistent_id(self, obj: Any) -> Any:
        if type(obj) is not _Storage:
            return None
        x = obj.tensor
        if x.dtype not in _STORAGES:
            raise NotImplementedError(f"lazulite lacks torch.save for {x.dtype.name}.")
        self.tensors.append(x)
        kind = _Global("torch", f"{_STORAGES[x.dtype]}Storage")
        return "storage", kind, str(len(self.tensors) - 1), str(x.device), x.numel()

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, lz.Size):
            return _Global("torch", "Size"), (tuple(obj),)
        if isinstance(obj, lz.device):
            return _Global("torch", "device"), (str(obj),)
        if not isinstance(obj, lz.Tensor):
            return NotImplemented
        last: tuple[bool, Any] = obj.requires_grad, OrderedDict()
        if isinstance(obj, Parameter):
            return _Global("torch._utils", "_rebuild_parameter"), (obj.detach(), *last)
        layout = 0, tuple(obj.shape), dense_strides(tuple(obj.shape))
        return _Global("torch._utils", "_rebuild_tensor_v2"), (_Storage(obj), *layout, *last)


def save(obj: Any, f: Any, *args: Any, **options: Any) -> None:
    """Write a `.pt` file, which PyTorch can read unless it holds whole modules or optimizers."""
    with ExitStack() as stack:
        target = stack.enter_context(replacing(f)) if isinstance(f, str | os.PathLike) else f
        archive = stack.enter_context(zipfile.ZipFile(target, "w"))
        with archive.open("archive/data.pkl", "w", force_zip64=True) as record:
            pickler = _Pickler(record)
            pickler.dump(obj)
        for key, x in enumerate(pickler.tensors):
            archive.writestr(f"archive/data/{key}", np.array(x).tobytes())
        archive.writestr("archive/byteorder", "little")
        archive.writestr("archive/version", "3\n")
        archive.writestr(_MARK, lz.__version__)


def _rebuild_tensor_v2(
    storage: lz.Tensor, offset: int, shape: Any, strides: Any, requires_grad: bool, hooks: Any
) -> lz.Tensor:
    return storage.view(shape).clone().requires_grad_(requires_grad)


def _rebuild_parameter(data: lz.Tensor, requires_grad: bool, hooks: Any) -> Parameter:
    return Parameter(data, requires_grad)


def add_safe_globals(safe_globals: Iterable[Any]) -> None:
    """Let `load` make objects of these classes, and call these functions."""
    _trusted.extend(safe_globals)


@contextmanager
def safe_globals(safe_globals: Iterable[Any]) -> Iterator[None]:
    """`add_safe_globals` for one block."""
    before = _trusted[:]
    add_safe_globals(safe_globals)
    try:
        yield
    finally:
        _trusted[:] = before


class _Unpickler(pickle.Unpickler):
    def __init__(self, archive: zipfile.ZipFile, map_location: Any, restricted: bool) -> None:
        super().__init__(archive.open("archive/data.pkl"))
        self.archive, self.map_location, self.restricted = archive, map_location, restricted

    def find_class(self, module: str, name: str) -> Any:
        if module == "torch" and name in _DTYPES:
            return _DTYPES[name]
        if not self.restricted or f"{module}.{name}" in _PLAIN:
            return super().find_class(module, name)
        found = getattr(sys.modules.get(module), name, None)
        own = isinstance(found, type) and found.__module__.startswith("lazulite.nn.")
        if found is None or not (own or isinstance(found, lz.dtype) or found in _trusted):
            raise pickle.UnpicklingError(
                f"load: this file needs {module}.{name}, which could run code.\n"
                "  fix: if you trust the file, add that to `safe_globals`."
            )
        return found

    def persistent_load(self, pid: Any) -> lz.Tensor:
        _, dtype, key, device, _ = pid
        array = np.frombuffer(self.archive.read(f"archive/data/{key}"), dtype.numpy)
        where = self.map_location
        if callable(where):
            return where(lz.tensor(array, device="cpu"), device)
        where = where.get(device, device) if isinstance(where, dict) else where
        return lz.tensor(array, device=where or device)


def load(f: Any, map_location: Any = None, *, weights_only: Any = None, **options: Any) -> Any:
    """`lz.load`; or for a file from `save`, whole objects if the program says that it trusts them.

    As in PyTorch, it says so with `safe_globals`, or with `weights_only=False`.
    """
    start = f.tell() if hasattr(f, "tell") else None
    if (weights_only is False or _trusted) and zipfile.is_zipfile(f):
        with zipfile.ZipFile(f) as archive:
            if _MARK in archive.namelist():
                return _Unpickler(archive, map_location, weights_only is not False).load()
    if start is not None:
        f.seek(start)
    return lz.load(f, map_location, **options)


class Safetensors:
    """`safetensors.torch`, on `safetensors.numpy`."""

    @staticmethod
    def load_file(filename: Any, device: Any = "cpu") -> dict[str, lz.Tensor]:
        return {name: lz.tensor(array, device=device) for name, array in arrays_in(filename)}

    @staticmethod
    def save_file(tensors: dict[str, lz.Tensor], filename: Any, metadata: Any = None) -> None:
        with replacing(filename) as draft:
            save_file({name: np.array(x) for name, x in tensors.items()}, draft, metadata)
