"""Nested plain data, parted into named tensors and the JSON that says where they go."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from lazulite.core.arrays import unwrapped
from lazulite.core.devices import Device
from lazulite.core.errors import DeviceError
from lazulite.core.ir import dtypes
from lazulite.core.tensors.tensor import Tensor
from lazulite.ops.complex_tensor import ComplexTensor
from lazulite.ops.creation import tensor

MAX_DEPTH = 64
RESERVED = "__metadata__"  # safetensors keeps this name for itself

_SCALARS = (type(None), bool, int, float, str)


class Parts:
    """The tensors that have been taken out of some data, by their paths."""

    def __init__(self) -> None:
        self.tensors: dict[str, Tensor] = {}
        self.version = 1  # the first version of the format that can hold the data

    def take_apart(self, data: Any, path: tuple[Any, ...] = ()) -> Any:
        """`data` as JSON values, without its tensors."""
        name = ".".join(map(str, path))
        if len(path) > MAX_DEPTH:
            raise ValueError(f"save: the data holds itself, or is nested over {MAX_DEPTH} deep.")
        if isinstance(data, np.generic):
            data = data.item()
        if isinstance(data, _SCALARS):
            return data
        if isinstance(data, ComplexTensor):  # as its parts, since safetensors has no complex128
            self.version = 2
            return {"complex": self.take_apart(data.parts, path)}
        if isinstance(data := unwrapped(data), Tensor | np.ndarray):
            while name in self.tensors or name == RESERVED:
                name += "'"
            self.tensors[name] = data if isinstance(data, Tensor) else tensor(data, device="cpu")
            return {"tensor": name}
        if isinstance(data, list | tuple):
            items = [self.take_apart(x, (*path, i)) for i, x in enumerate(data)]
            return items if isinstance(data, list) else {"tuple": items}
        if isinstance(data, Mapping) and all(isinstance(key, _SCALARS) for key in data):
            return {"dict": [[key, self.take_apart(x, (*path, key))] for key, x in data.items()]}
        self.version = 2
        match data:
            case Namespace():
                return {"namespace": self.take_apart(vars(data), path)["dict"]}
            case PurePath():
                return {"path": data.as_posix()}
            case Device():
                return {"device": data.name}
            case dtypes.DType():
                return {"dtype": data.name}
        raise TypeError(
            f"save: cannot store the {type(data).__name__} at {name or 'the top'}. A file holds"
            " tensors, arrays, numbers, text, None, paths, devices and dtypes, in lists, tuples,"
            " namespaces and dicts with plain keys."
        )


def put_together(node: Any, tensors: dict[str, Tensor], depth: int = 0) -> Any:
    """The inverse of `take_apart`. It uses up `tensors`, and raises ValueError for other input."""
    if depth > MAX_DEPTH:
        raise ValueError(f"its data is nested more than {MAX_DEPTH} deep")
    if isinstance(node, _SCALARS):
        return node
    match node:
        case list():
            return [put_together(x, tensors, depth + 1) for x in node]
        case {"tensor": str(name)} if name in tensors:
            return tensors.pop(name)
        case {"complex": {"tensor": str(name)}} if name in tensors and _are_parts(tensors[name]):
            return ComplexTensor(tensors.pop(name))
        case {"tuple": list(items)}:
            return tuple(put_together(items, tensors, depth))
        case {"dict": list(pairs)} if all(map(_is_pair, pairs)):
            return {key: put_together(x, tensors, depth + 1) for key, x in pairs}
        case {"namespace": pairs}:
            namespace = Namespace()
            vars(namespace).update(put_together({"dict": pairs}, tensors, depth))
            return namespace
        case {"path": str(path)}:
            return Path(path)
        case {"device": str(name)}:
            with suppress(DeviceError):
                return Device(name)
        case {"dtype": str(name)} if name in (dtype.name for dtype in dtypes.ALL):
            return dtypes.as_dtype(name)
    raise ValueError(f"its header has an entry that fits nothing: {node!s:.60}")


def _are_parts(x: Tensor) -> bool:
    return x.shape[-1:] == (2,) and x.dtype in (dtypes.float32, dtypes.float64)


def _is_pair(node: Any) -> bool:
    return isinstance(node, list) and len(node) == 2 and isinstance(node[0], _SCALARS)
