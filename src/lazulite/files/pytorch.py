"""Reading the files that `torch.save` writes: a zip archive, or in the past a row of pickles."""

from __future__ import annotations

import io
import os
import zipfile
import zlib
from collections.abc import Callable
from typing import IO, Any

import numpy as np

from lazulite.core.devices import Device
from lazulite.core.errors import DTypeError
from lazulite.core.ir import dtypes
from lazulite.core.tensors import views
from lazulite.core.tensors.tensor import from_array
from lazulite.files.pickled_data import DataUnpickler, Storage, check_finished
from lazulite.files.unpickling import Budget

Placement = Callable[[str], Device]  # from where a tensor was when it was saved, to where it goes

_MAGIC, _PROTOCOL = 0x1950A86A20F9469CFC6C, 1001  # the first two pickles of the older format

# A file may expand this far, through compression, repeated references or overlapping views.
_ALLOWANCE, _EXPANSION = 256 << 20, 16


class _Bounded(io.BufferedReader):
    """A file whose `read` allocates no more than is there, whatever size a header claims."""

    def __init__(self, path: Any) -> None:
        super().__init__(io.FileIO(path))
        self.size = os.fstat(self.fileno()).st_size

    def read(self, size: int | None = -1) -> bytes:
        return super().read(size if size is None else min(size, self.size))


def read(path: Any, placement: Placement) -> Any:
    """The data in a file. Whatever is wrong with the file raises `ValueError`."""
    with _Bounded(path) as file:
        unpickler = DataUnpickler(Budget(_ALLOWANCE + _EXPANSION * file.size))
        try:
            reader = _read_archive if file.peek(2).startswith(b"PK") else _read_sequence
            data = reader(file, unpickler, placement)
        except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, DTypeError) as error:
            raise ValueError(str(error) or "it ends too early") from None
        except (LookupError, TypeError, OverflowError) as error:
            raise ValueError(f"its pickle is damaged ({type(error).__name__})") from None
    check_finished(data)
    return data


def _read_archive(file: IO[bytes], unpickler: DataUnpickler, placement: Placement) -> Any:
    with zipfile.ZipFile(file) as archive:
        # All records are in one folder, which has the name that the file had when it was written.
        records = {info.filename.partition("/")[2]: info for info in archive.infolist()}

        def record(name: str, size: int | None = None) -> bytes:
            info = records.get(name)
            if info is None:
                raise ValueError(f"it is a zip archive that lacks the record {name[:50]!r}")
            if size not in (None, info.file_size) or info.header_offset < 0:
                raise ValueError(f"the record {name[:50]!r} has the wrong size or place")
            if info.flag_bits & 1 or info.compress_type not in (0, zipfile.ZIP_DEFLATED):
                raise ValueError("it is encrypted, or compressed in a way that PyTorch cannot read")
            unpickler.budget.spend(info.file_size * (_EXPANSION // 2 if size is None else 1))
            if info.CRC == 0:  # PyTorch can be told to leave it out
                del info.CRC
            with archive.open(info) as opened:
                content = opened.read(info.file_size)
            if len(content) != info.file_size:
                raise EOFError
            return content

        if "constants.pkl" in records:
            raise ValueError("it is a TorchScript program, and only tensors and data are loaded")
        if "byteorder" in records and record("byteorder") != b"little":
            raise ValueError("it was written on a big-endian machine")
        data = unpickler.load(io.BytesIO(record("data.pkl")))
        for key, storage in unpickler.storages.items():
            _fill(storage, record(f"data/{key}", storage.nbytes), placement)
    return data


def _read_sequence(file: IO[bytes], unpickler: DataUnpickler, placement: Placement) -> Any:
    for expected in (_MAGIC, _PROTOCOL):
        found = unpickler.load(file)
        if type(found) is not int or found != expected:
            raise ValueError("it is a pickle, but not one that torch.save wrote")
    _, data, keys = (unpickler.load(file) for _ in ("machine", "data", "storages"))
    waiting = dict(unpickler.storages)
    for key in keys if isinstance(keys, list) else ():
        storage = waiting.pop(unpickler.key(key))
        count, content = int.from_bytes(file.read(8), "little"), file.read(storage.nbytes)
        if not count * storage.dtype.numpy.itemsize == len(content) == storage.nbytes:
            raise ValueError("a storage has the wrong size, or the file ends too early")
        _fill(storage, content, placement)
    if waiting:
        raise ValueError("it lacks a storage that its tensors need")
    return data


def _fill(storage: Storage, content: bytes, placement: Placement) -> None:
    """Give the waiting tensors their values. Those with the same layout share one copy."""
    for (dtype, offset, shape, strides), tensors in storage.tensors.items():
        kind = np.dtype(np.uint8) if dtype is dtypes.bool_ else dtype.numpy
        if 0 in shape:
            array = np.empty(shape, kind)
        else:
            steps = [step * kind.itemsize * (n > 1) for n, step in zip(shape, strides, strict=True)]
            array = np.ndarray(shape, kind, content, offset * kind.itemsize, steps)
        # Kernels count on a bool's byte being 0 or 1.
        array = np.asarray(array != 0) if dtype is dtypes.bool_ else array
        value = from_array(array, dtype, placement(storage.location))
        for x in tensors:
            views.rebind(x, value)
