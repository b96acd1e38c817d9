"""The keywords that any of PyTorch's tensor functions may take, such as `input=` and `out=`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any

from lazulite.core.errors import DTypeError
from lazulite.core.tensors.tensor import Tensor
from lazulite.ops.arguments import NUMPY_NAMES
from lazulite.ops.layouts import strided

_HINTS = ("memory_format", "pin_memory")  # these cannot change a result
_COMMON = frozenset({"input", "layout", "out", *_HINTS, *NUMPY_NAMES})


def add_common_keywords(namespace: dict[str, Any]) -> None:
    """Let each tensor function of a module take them: `add_common_keywords(globals())`."""
    wrappers: dict[Any, Any] = {}  # so that two names of one function stay one function
    for name, function in list(namespace.items()):
        if type(function) is FunctionType and not function.__module__.startswith("lazulite.core."):
            if function not in wrappers:
                wrapper = wrappers[function] = _accepting(function)
                wrapper.__module__, wrapper.__qualname__ = namespace["__name__"], name  # to pickle
            namespace[name] = wrappers[function]


def _accepting(function: Callable[..., Any]) -> Any:
    @functools.wraps(function, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        if kwargs and not _COMMON.isdisjoint(kwargs):
            return _translated(function, args, kwargs)
        return function(*args, **kwargs)

    return call


@functools.cache
def _parameters(function: Callable[..., Any]) -> frozenset[str]:
    return frozenset(inspect.signature(function).parameters)


def _translated(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    own = _parameters(function)
    common = {name: kwargs.pop(name) for name in _COMMON.intersection(kwargs) - own}
    if common.get("layout") not in (None, strided):
        raise ValueError(f"{function.__name__}: lazulite lacks the layout {common['layout']}.")
    renamed = {new: common[old] for old, new in NUMPY_NAMES.items() if old in common}
    if "input" in common and args:
        renamed["x"] = common["input"]
    elif "input" in common:
        args = (common["input"],)
    out = common.get("out")
    if isinstance(out, Tensor) and "device" in own:  # it makes a tensor, and `out` says what kind
        kwargs = {"dtype": out.dtype, "device": out.device, **kwargs}
    result = function(*args, **kwargs, **renamed)
    if out is None:
        return result
    if isinstance(result, Tensor):
        return _written(function.__name__, out, result)
    written = [_written(function.__name__, *pair) for pair in zip(out, result, strict=True)]
    return getattr(result, "_make", tuple)(written)


def _written(name: str, out: Tensor, result: Tensor) -> Tensor:
    if result.dtype.kind > out.dtype.kind:
        raise DTypeError(f"{name}: a {result.dtype.name} result does not fit in {out.dtype.name}.")
    written: Tensor = out.resize_(result.shape).copy_(result)
    return written
