"""Attributes of PyTorch's tensors that are old, private, or about matters that lazulite hides."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import lazulite as lz
from lazulite.compat.inert import always, ignored, unchanged
from lazulite.core.tensors import views
from lazulite.core.tensors.tensor import Tensor


@dataclass(frozen=True)
class Address:
    """What `data_ptr` gives. Programs compare these to find tied weights; it points to nothing."""

    storage: int
    offset: int = 0


def _storage_address(x: Tensor) -> Address:
    return Address(id(views.storage_of(x)))


@dataclass(frozen=True)
class Storage:
    """What `untyped_storage` gives, which only tells whose memory a tensor shares."""

    tensor: Tensor

    def data_ptr(self) -> Address:
        return _storage_address(self.tensor)

    def nbytes(self) -> int:
        return views.storage_of(self.tensor).value.spec.nbytes

    def __getattr__(self, name: str) -> Any:
        raise (AttributeError if name.startswith("_") else NotImplementedError)(
            f"lazulite lacks a storage's {name}."
        )


def _data_ptr(x: Tensor) -> Address:
    return Address(_storage_address(x).storage, x.storage_offset() * x.element_size())


def _array_wrap(x: Tensor, array: Any, context: Any = None, scalar: bool = False) -> Tensor:
    """What NumPy's elementwise functions make of their result, if they were given a tensor."""
    return lz.from_numpy(array.astype("uint8") if array.dtype == bool else array)


def _map_(x: Tensor, *others_and_function: Any) -> Tensor:
    *others, function = others_and_function
    if x.requires_grad:
        raise RuntimeError("apply_: cannot pass a gradient.\n  fix: `detach()` the tensor first.")
    columns = (y.expand_as(x).flatten().tolist() for y in (x, *others))
    return x.copy_(x.new_tensor(np.reshape(list(map(function, *columns)), x.shape)))


def _put_(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    flat = x.flatten().index_put((index.flatten(),), source.flatten(), accumulate)
    return x.copy_(flat.view(x.shape))


def _method(name: str) -> Callable[..., Any]:
    return lambda x, *args, **kwargs: getattr(x, name)(*args, **kwargs)


def _functional(name: str) -> Callable[..., Any]:
    return lambda *args, **kwargs: getattr(lz.nn.functional, name)(*args, **kwargs)


ATTRIBUTES: dict[str, Any] = {
    "__array_wrap__": _array_wrap,
    "_grad": vars(Tensor)["grad"],
    "apply_": _map_,
    "data_ptr": _data_ptr,
    "float_power_": lambda x, exponent: x.copy_(x.float_power(exponent)),
    "hardshrink": _functional("hardshrink"),
    "is_conj": always(False),
    "is_neg": always(False),
    "is_nonzero": lambda x: bool(x),
    "is_pinned": always(False),
    "is_same_size": lambda x, other: x.shape == other.shape,
    "map_": _map_,
    "prelu": _functional("prelu"),
    "put": lambda x, *args, **kwargs: _put_(x.clone(), *args, **kwargs),
    "put_": _put_,
    "record_stream": ignored,
    "resize_as": _method("reshape_as"),
    "sgn_": lambda x: x.copy_(x.sgn()),
    "storage": lambda x: Storage(x),
    "swapaxes_": _method("transpose_"),
    "swapdims_": _method("transpose_"),
    "to_dense": unchanged,
    "unsafe_chunk": _method("chunk"),
    "unsafe_split": _method("split"),
    "untyped_storage": lambda x: Storage(x),
    "volatile": property(always(False), ignored),
}
