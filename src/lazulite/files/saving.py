"""`lz.save` and `lz.load`."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from lazulite.core import devices
from lazulite.core.ir import dtypes
from lazulite.core.tensors.tensor import Tensor
from lazulite.files.atomic import replacing
from lazulite.files.structure import put_together, take_apart
from lazulite.ops.creation import tensor

FilePath = str | os.PathLike[str]

VERSION = 1
_KEY = "lazulite"  # one entry, since safetensors would write several in a varying order

# The names that safetensors gives to the types that can be loaded.
_TYPES = {"BOOL", "BF16", "F16", "F32", "F64", "I8", "I16", "I32", "I64", "U8", "U16", "U32"}
_PICKLES = (b"PK\x03\x04", *(bytes([0x80, protocol]) for protocol in range(2, 6)))


class FormatError(ValueError):
    """A file that is damaged, or is not of a kind that can be loaded."""


def save(obj: Any, path: FilePath, metadata: Mapping[str, Any] | None = None) -> None:
    """Write a safetensors file, whole or not at all: `lz.save(model, "model.safetensors")`.

    `obj` is anything with a `state_dict()`, or tensors and plain data in lists, tuples and dicts.
    `metadata` is a dict of JSON values, which `load_metadata` reads back. NumPy's values and
    tensors in it become numbers and lists.
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"save: the second argument is the file's path, not {type(path).__name__}.")
    data = obj.state_dict() if hasattr(obj, "state_dict") else obj
    tensors: dict[str, Tensor] = {}
    structure = take_apart(data, tensors)
    header: dict[str, Any] = {"version": VERSION}
    if structure != {"dict": [[name, {"tensor": name}] for name in tensors]}:
        header["structure"] = structure
    if metadata is not None:
        header["metadata"] = dict(metadata)
    try:
        text = json.dumps(header, separators=(",", ":"), default=_plain)
    except TypeError as error:
        raise TypeError(f"save: metadata holds JSON values only. {error}.") from None

    # While the values are held, their buffers can be written out without a copy.
    values = {name: x._current() for name, x in tensors.items()}
    # safetensors would silently write an array that is not in C order as if it were.
    arrays = {name: np.asarray(value.stored().read(), order="C") for name, value in values.items()}
    with replacing(path) as draft:
        try:
            save_file(arrays, draft, {_KEY: text})
        except SafetensorError as error:
            raise OSError(f"cannot write {path}, which is unchanged. {error}") from None


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray | Tensor):
        return value.tolist()
    raise TypeError(f"It cannot hold a {type(value).__name__}")


def load(path: FilePath, map_location: Any = None, *, device: Any = None) -> Any:
    """What `save` wrote, or the dict of tensors in any safetensors file. It never runs code.

    Tensors go to `device`, which PyTorch calls `map_location`, or to the default one.
    """
    if device is not None and map_location is not None:
        raise TypeError("load: `device` and `map_location` are two names for one argument.")
    device = devices.device(map_location if device is None else device)
    with _opened(path) as file:
        header = _header(file)
        tensors = {name: tensor(_array(file, name), device=device) for name in file.offset_keys()}
        if "structure" not in header:
            return tensors
        return put_together(header["structure"], tensors)


def arrays_in(path: FilePath) -> Iterator[tuple[str, np.ndarray[Any, Any]]]:
    """Each array in a safetensors file with its name, read when its turn comes."""
    with _opened(path) as file:
        for name in file.offset_keys():
            yield name, _array(file, name)


def load_metadata(path: FilePath) -> dict[str, Any]:
    """The metadata given to `save`, or that of another program's file. No tensor is read."""
    with _opened(path) as file:
        metadata: dict[str, Any] = _header(file).get("metadata", {})
        return metadata


@contextmanager
def _opened(path: FilePath) -> Iterator[Any]:
    """An open safetensors file. Whatever shows it to be damaged becomes a `FormatError`."""
    with open(path, "rb") as raw:
        start = raw.read(9)
    try:
        # With a memory map, the file's pages would count as a second copy of the weights.
        with safe_open(path, "numpy", backend="pread") as file:
            yield file
    except (SafetensorError, ValueError, RecursionError) as error:
        if start.startswith(_PICKLES) and not start.endswith(b"{"):
            raise FormatError(
                f"{path} is a pickle or a zip archive, as torch.save writes. It is never loaded,"
                " because a pickle can run code.\n  fix: in PyTorch, write"
                ' safetensors.torch.save_model(model, "model.safetensors").'
            ) from None
        raise FormatError(f"cannot load {path} as safetensors: {error}.") from None


def _header(file: Any) -> dict[str, Any]:
    entries = file.metadata() or {}
    if _KEY not in entries:
        return {"metadata": entries}
    header = json.loads(entries[_KEY])
    if not isinstance(header, dict) or not isinstance(header.get("metadata", {}), dict):
        raise ValueError("its header is damaged")
    if header.get("version") != VERSION:
        raise ValueError(
            f"it has format version {header.get('version')!s:.20}, and this lazulite reads"
            f" version {VERSION}"
        )
    return header


def _array(file: Any, name: str) -> np.ndarray[Any, Any]:
    kind = file.get_slice(name).get_dtype()
    if kind not in _TYPES:
        raise ValueError(f"{name} has the type {kind}, which tensors cannot hold")
    if kind == "BF16":
        _ = dtypes.bfloat16.numpy  # which teaches NumPy the name that safetensors asks it for
    array: np.ndarray[Any, Any] = file.get_tensor(name)
    # Kernels count on a bool's byte being 0 or 1.
    return np.asarray(array.view(np.uint8) != 0) if kind == "BOOL" else array
