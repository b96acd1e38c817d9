"""What the table is written with: functions that change nothing, and sources of a few names."""

from __future__ import annotations

import inspect
import pkgutil
import re
from collections.abc import Callable, Iterable
from contextlib import ContextDecorator, nullcontext
from itertools import repeat
from typing import Any

from lazulite.core.tensors.tensor import Tensor


def ignored(*args: Any, **kwargs: Any) -> None:
    """A setting that cannot change a result."""


def unchanged(first: Any, *args: Any, **kwargs: Any) -> Any:
    """A conversion or a decorator that cannot change a result."""
    return first


def decorator(fn: Any = None, *args: Any, **kwargs: Any) -> Any:
    """`unchanged`, for a decorator that may first be called with options."""
    return fn if callable(fn) else unchanged


class block(ContextDecorator, nullcontext[None]):
    """A `with` block or a decorator that cannot change a result."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()


def only_if_disabled(name: str) -> Callable[..., Any]:
    """A block that lazulite lacks, but that programs leave in their code with `enabled=False`."""

    def enter(enabled: bool = True, **options: Any) -> Any:
        if enabled:
            raise NotImplementedError(f"lazulite lacks {name}.")
        return nullcontext()

    return enter


def always(answer: Any) -> Callable[..., Any]:
    """A question that has one answer here."""
    return lambda *args, **kwargs: answer


def setting(setter: str, getter: str, default: Any) -> dict[str, Callable[..., Any]]:
    """A setting that cannot change a result, but that a program may read back."""
    values = [default]

    def change(*args: Any, warn_only: bool = False, **named: Any) -> None:
        (values[0],) = (*args, *named.values())

    return {setter: change, getter: lambda: values[0]}


def check(cond: Any, message: Callable[[], str] | None = None) -> None:
    """`require`, with a message that is only made if it is needed."""
    if not cond:
        raise RuntimeError(message() if message else "a check failed.")


def require(condition: Any, message: str) -> None:
    """`assert`, as a function."""
    if not condition:
        raise AssertionError(message)


def _by_numbers(name: str) -> Callable[[Any, Any], bool]:
    def numbers(version: Any) -> tuple[int, ...]:
        found = [*map(int, re.findall(r"\d+", str(version).partition("+")[0])), 0, 0, 0]
        return tuple(found[:3])

    return lambda self, other: getattr(numbers(self), name)(numbers(other))


class Version(str):
    """A version that orders by its numbers, against text or a tuple: "2.14" comes after "2.8"."""

    __slots__ = ()
    __lt__, __le__, __gt__, __ge__ = map(_by_numbers, ("__lt__", "__le__", "__gt__", "__ge__"))


VERSION = Version("2.14.1")  # the release of PyTorch that `names.txt` and the peer tests follow


class Only:
    """A source of just these names from a module, which is imported when one is asked for."""

    def __init__(self, module: str, names: Iterable[str]) -> None:
        self._module, self._names = module, list(names)

    def __getattr__(self, name: str) -> Any:
        if name not in self._names:
            raise AttributeError(name)
        return pkgutil.resolve_name(f"{self._module}.{name}")

    def __dir__(self) -> list[str]:
        return self._names


GRAD_MODES = Only("lazulite", ["enable_grad", "inference_mode", "no_grad", "set_grad_enabled"])
INTERPOLATION = Only("lazulite.data.transforms", ["InterpolationMode"])


class Methods:
    """The source of functions that call a method: `relu_(x)`, or `_foreach_add_` for a list."""

    def __getattr__(self, name: str) -> Any:
        method = name.removeprefix("_foreach_")
        if not inspect.isfunction(function := getattr(Tensor, method)):
            raise AttributeError(name)
        if method == name:
            return function

        def for_each(tensors: Any, *args: Any, **kwargs: Any) -> list[Any]:
            lists = (arg if isinstance(arg, list | tuple) else repeat(arg) for arg in args)
            calls = zip(tensors, *lists, strict=False)
            if method.startswith("addc") and len(args) == 3:  # the method takes this by name
                return [getattr(x, method)(a, b, value=value) for x, a, b, value in calls]
            return [getattr(x, method)(*others, **kwargs) for x, *others in calls]

        return for_each
