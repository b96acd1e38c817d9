"""Read the files of CIFAR.

One of the binary version is a run of records: a byte for the label, then the red, green and blue
planes of 32x32. One of the Python version is a pickled dictionary of such planes and of labels.
"""

import io
import os
import pickle
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_IMAGES = 60_000  # in one file: all of CIFAR-10
_RECORD = 1 + 3 * 32 * 32


def read_cifar(path: str | os.PathLike[str]) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """The (N, 3, 32, 32) images and the labels in one file. A `ValueError` names a bad one."""
    size = os.stat(path).st_size
    if size > MAX_IMAGES * _RECORD:
        raise ValueError(f"{path}: the file is longer than the limit of {MAX_IMAGES:,} images")
    if not size or size % _RECORD:
        raise ValueError(
            f"{path}: the file is truncated, or is not binary CIFAR-10: "
            f"its {size:,} bytes are not a run of {_RECORD:,}-byte records"
        )
    records = np.fromfile(path, np.uint8, size).reshape(-1, _RECORD)
    labels = records[:, 0].astype(np.int64)
    if labels.max() > 9:
        raise ValueError(f"{path}: image {labels.argmax()} has label {labels.max()}, not 0 to 9")
    return records[:, 1:].reshape(-1, 3, 32, 32), labels


def read_pickled(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The dictionary in a file of the Python version. None of the code that it names is run."""
    if os.stat(path).st_size > 2 * MAX_IMAGES * _RECORD:  # Python 3 may store bytes as text
        raise ValueError(f"{path}: the file is longer than the limit of {MAX_IMAGES:,} images")
    try:
        found = _Unpickler(io.BytesIO(Path(path).read_bytes()), encoding="latin1").load()
        return {key: x.array() if isinstance(x, _Call) else x for key, x in found.items()}
    except Exception as error:  # a damaged pickle can raise nearly any kind
        raise ValueError(f"{path}: the file is damaged, or is not from CIFAR: {error!r}") from None


class _Call:
    """Stands in for each function or class that a pickled array names, and keeps the arguments."""

    def __init__(self, *args: Any) -> None:
        self.args = args

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def array(self) -> NDArray[np.uint8]:
        if hasattr(self, "state"):
            _, shape, dtype, by_columns, data = self.state
        else:  # the fifth protocol
            data, dtype, shape, order = self.args
            by_columns = order == "F"
        if dtype.args[0] != "u1":
            raise ValueError("its arrays are not of bytes")
        data = data.args[0] if isinstance(data, _Call) else data
        data = data.encode("latin1") if isinstance(data, str) else data
        return np.frombuffer(data, np.uint8).reshape(shape, order="F" if by_columns else "C")


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name not in ("_reconstruct", "_frombuffer", "ndarray", "dtype", "encode"):
            raise ValueError(f"it names {module}.{name}")
        return _Call
