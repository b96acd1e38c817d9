"""`lz.save` and `lz.load`."""

from __future__ import annotations

import functools
import io
import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from lazulite.core import devices
from lazulite.core.devices import Device
from lazulite.core.ir import dtypes
from lazulite.core.strictness import Difference
from lazulite.core.tensors.tensor import Tensor, current_value, from_array
from lazulite.files.atomic import replacing
from lazulite.files.structure import Parts, put_together
from lazulite.ops.creation import tensor
from lazulite.ops.quantized import Quantized, quantized_form, words_shape

FilePath = str | os.PathLike[str]
File = FilePath | IO[bytes]

VERSIONS = (1, 2, 3)
_KEY = "lazulite"  # one entry, since safetensors would write several in a varying order

# The names that safetensors gives to the types that can be loaded.
_TYPES = {"BOOL", "BF16", "F16", "F32", "F64", "I8", "I16", "I32", "I64", "U8", "U16", "U32"}
_PICKLES = (b"PK\x03\x04", *(bytes([0x80, protocol]) for protocol in range(2, 6)))

# PyTorch's keywords that say how to pickle, which there is no need for.
_SAVE_OPTIONS = {"_use_new_zipfile_serialization", "pickle_module", "pickle_protocol"}
_LOAD_OPTIONS = {"encoding", "mmap", "pickle_module", "weights_only"}


class FormatError(ValueError):
    """A file that is damaged, or is not of a kind that can be loaded."""


def save(
    obj: Any,
    path: File | None = None,
    metadata: Mapping[str, Any] | None = None,
    *,
    f: File | None = None,
    **options: Any,
) -> None:
    """Write a safetensors file, whole or not at all: `lz.save(model, "model.safetensors")`.

    `obj` is anything with a `state_dict()`, or tensors and plain data in lists, tuples, dicts and
    namespaces. `path`, which PyTorch calls `f`, may also be a file that is open for binary writing.
    `metadata` is a dict of JSON values, which `load_metadata` reads back. NumPy's values and
    tensors in it become numbers and lists. PyTorch's options for pickling change nothing.
    """
    target = _file("save", "write", path, f, options, _SAVE_OPTIONS)
    parts = Parts()
    structure = parts.take_apart(obj.state_dict() if hasattr(obj, "state_dict") else obj)
    header, tensors = {"version": parts.version, "structure": structure}, parts.tensors
    forms = {name: form for name, x in tensors.items() if (form := quantized_form(x))}
    if forms:
        described = {name: [x.bits, x.shape, x.transposed] for name, x in forms.items()}
        header |= {"version": 3, "quantized": described}
    if metadata is not None:
        header["metadata"] = dict(metadata)
    try:
        text = json.dumps(header, separators=(",", ":"), default=_plain)
    except TypeError as error:
        raise TypeError(f"save: metadata holds JSON values only. {error}.") from None
    words = {name: form.words for name, form in forms.items()}
    _write(tensors, target, {_KEY: text}, words)


def save_plain(tensors: Mapping[str, Tensor], path: FilePath) -> None:
    """Write tensors with the one header entry that Hugging Face's libraries look for."""
    _write(tensors, path, {"format": "pt"}, {})


def _write(
    tensors: Mapping[str, Tensor], target: Any, header: dict[str, str], words: Mapping[str, Any]
) -> None:
    """`words` are written in place of the tensors with their names."""
    # While the values are held, their buffers can be written out without a copy.
    values = {name: current_value(x) for name, x in tensors.items()}
    # safetensors would silently write an array that is not in C order as if it were.
    arrays = {
        name: np.asarray(words[name] if name in words else value.stored().read(), order="C")
        for name, value in values.items()
    }
    with (replacing if _is_path(target) else _sending)(target) as draft:
        try:
            save_file(arrays, draft, header)
        except SafetensorError as error:
            raise OSError(f"cannot write {_name(target)}, which is unchanged. {error}") from None


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray | Tensor):
        return value.tolist()
    raise TypeError(f"It cannot hold a {type(value).__name__}")


def load(
    path: File | None = None,
    map_location: Any = None,
    *,
    device: Any = None,
    f: File | None = None,
    **options: Any,
) -> Any:
    """The data in a safetensors file or a PyTorch `.pt` file. It never runs code from the file.

    `path`, which PyTorch calls `f`, may also be a file that is open for binary reading. Tensors go
    to `device`, which PyTorch calls `map_location`, or to the default one. PyTorch's other
    options, such as `weights_only`, change nothing.
    """
    if device is not None and map_location is not None:
        raise TypeError("load: `device` and `map_location` are two names for one argument.")
    source = _file("load", "read", path, f, options, _LOAD_OPTIONS)
    placement = functools.partial(_placed, map_location if device is None else device)
    with _on_disk(source) as local:
        if _is_from_pytorch(local):
            from lazulite.files import pytorch  # which loads `nn`, for its parameters

            with _blamed_on(source, "a PyTorch file"):
                return pytorch.read(local, placement)
        home = placement(None)
        with _opened(local, source) as file:
            header = _header(file)
            tensors = {name: _tensor(array, home) for name, array in _arrays(file)}
            return put_together(header["structure"], tensors) if "structure" in header else tensors


def _placed(map_location: Any, saved: str | None) -> Device:
    """The device for a tensor that was on `saved`, which only PyTorch's files record."""
    if isinstance(map_location, Mapping):
        map_location = map_location.get(saved or "cpu")
    elif callable(map_location):  # it moves a storage, for which an empty tensor stands in
        moved = map_location(tensor([], device="cpu"), saved or "cpu")
        map_location = None if moved is None else moved.device
    if map_location is None and not Difference.DEFAULT_DEVICE.holds():
        map_location = saved
    return devices.device(map_location)


def arrays_in(path: FilePath) -> Iterator[tuple[str, Any]]:
    """Each array or `Quantized` in a safetensors file with its name, read when its turn comes."""
    with _opened(path) as file:
        yield from _arrays(file)


def load_metadata(path: File) -> dict[str, Any]:
    """The metadata given to `save`, or that of another program's file. No tensor is read."""
    with _on_disk(path) as local, _opened(local, path) as file:
        metadata: dict[str, Any] = _header(file).get("metadata", {})
        return metadata


def _file(
    name: str, method: str, path: Any, f: Any, options: Mapping[str, Any], known: set[str]
) -> Any:
    if unknown := sorted(options.keys() - known):
        raise TypeError(f"{name}: unexpected keyword argument {unknown[0]!r}.")
    file = f if path is None else path
    if not (_is_path(file) or hasattr(file, method)):
        place = "second" if name == "save" else "first"
        raise TypeError(
            f"{name}: the {place} argument is the file's path, not {type(file).__name__}."
        )
    if isinstance(file, io.TextIOBase):
        raise TypeError(f"{name}: the file is open for text.\n  fix: open it with '{method[0]}b'.")
    return file


def _is_path(file: Any) -> bool:
    return isinstance(file, str | os.PathLike)


def _name(file: Any) -> object:
    return file if _is_path(file) else getattr(file, "name", "the file")


@contextmanager
def _sending(file: Any) -> Iterator[Path]:
    """A draft to write, which is then copied to an open file. safetensors needs a path."""
    with tempfile.TemporaryDirectory() as folder:
        yield (draft := Path(folder, "draft"))
        with open(draft, "rb") as written:
            shutil.copyfileobj(written, file)


@contextmanager
def _on_disk(file: Any) -> Iterator[FilePath]:
    """A path as it is, or else that of a copy of the rest of an open file."""
    if _is_path(file):
        yield file
        return
    with tempfile.TemporaryDirectory() as folder:
        with open(copy := Path(folder, "copy"), "wb") as target:
            shutil.copyfileobj(file, target)
        yield copy


def _is_from_pytorch(path: FilePath) -> bool:
    with open(path, "rb") as file:
        start = file.read(9)
    return start.startswith(_PICKLES) and not start.endswith(b"{")


@contextmanager
def _blamed_on(file: Any, kind: str) -> Iterator[None]:
    """Whatever shows a file to be damaged becomes a `FormatError`."""
    try:
        yield
    except (SafetensorError, ValueError, RecursionError) as error:
        raise FormatError(
            f"cannot load {_name(file)} as {kind}: {str(error).rstrip('.')}."
        ) from None


@contextmanager
def _opened(path: FilePath, source: Any = None) -> Iterator[Any]:
    with _blamed_on(source or path, "safetensors"):
        if _is_from_pytorch(path):
            raise ValueError("it is a pickle or a zip archive, as torch.save writes")
        # With a memory map, the file's pages would count as a second copy of the weights.
        with safe_open(path, "numpy", backend="pread") as file:
            yield file


def _header(file: Any) -> dict[str, Any]:
    entries = file.metadata() or {}
    if _KEY not in entries:
        return {"metadata": entries}
    header = json.loads(entries[_KEY])
    if not isinstance(header, dict) or not all(
        isinstance(header.get(key, {}), dict) for key in ("metadata", "quantized")
    ):
        raise ValueError("its header is damaged")
    if header.get("version") not in VERSIONS:
        raise ValueError(
            f"it has format version {header.get('version')!s:.20}, and this lazulite reads"
            f" up to version {VERSIONS[-1]}"
        )
    return header


def _arrays(file: Any) -> Iterator[tuple[str, Any]]:
    quantized = _header(file).get("quantized", {})
    for name in file.offset_keys():
        array = _array(file, name)
        yield name, _as_quantized(name, array, quantized[name]) if name in quantized else array


def _as_quantized(name: str, words: np.ndarray[Any, Any], description: Any) -> Quantized:
    match description:
        case [int(8 | 4 as bits), [int(rows), int(columns)], bool(transposed)]:
            fits = words.shape == words_shape((rows, columns), bits, transposed)
            if fits and words.dtype == np.uint32 and min(rows, columns) > 0:
                return Quantized(words, (rows, columns), bits, transposed)
    raise ValueError(f"{name} does not fit its description as a quantised matrix")


def _tensor(array: Any, device: Device) -> Tensor:
    if isinstance(array, Quantized):
        return from_array(array, dtypes.float32, device)
    return tensor(array, device=device)


def _array(file: Any, name: str) -> np.ndarray[Any, Any]:
    kind = file.get_slice(name).get_dtype()
    if kind not in _TYPES:
        raise ValueError(f"{name} has the type {kind}, which tensors cannot hold")
    if kind == "BF16":
        _ = dtypes.bfloat16.numpy  # which teaches NumPy the name that safetensors asks it for
    array: np.ndarray[Any, Any] = file.get_tensor(name)
    # Kernels count on a bool's byte being 0 or 1.
    return np.asarray(array.view(np.uint8) != 0) if kind == "BOOL" else array
