"""Printing a model as its constructor, with parameter counts."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any

from lazulite.core.ir.dtypes import DType
from lazulite.nn.parameter import Parameter, UnshapedParameter, describe, pattern_of
from lazulite.nn.structure import Holder

if TYPE_CHECKING:
    from lazulite.nn.module import Module

_LONGEST_ARGUMENTS = 80


def spelled(value: Any) -> str:
    """A value as it would be written in code."""
    if isinstance(value, Holder):
        return heading(value)  # type: ignore[arg-type]
    return getattr(value, "__name__", None) or repr(value)


def arguments(*positional: Any, **keywords: Any) -> str:
    named = (f"{name}={spelled(value)}" for name, value in keywords.items())
    return ", ".join([*map(spelled, positional), *named])


def changed(module: Module, **defaults: Any) -> dict[str, Any]:
    """Those of a module's settings that differ from their defaults."""
    return {k: getattr(module, k) for k, value in defaults.items() if getattr(module, k) != value}


def plain_arguments(args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    """A constructor's arguments if all are short literals or functions, and otherwise nothing."""
    if not all(map(_is_plain, (*args, *kwargs.values()))):
        return ""
    text = arguments(*args, **kwargs)
    return text if len(text) <= _LONGEST_ARGUMENTS else ""


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return len(value) < _LONGEST_ARGUMENTS and all(isinstance(x, int | float) for x in value)
    return value is None or isinstance(value, int | float | str | DType | FunctionType)


def heading(module: Module) -> str:
    """A module on one line."""
    text = module.extra_repr() or ("..." if module._printed() else "")
    return f"{type(module).__name__}({text})"


def show(module: Module) -> str:
    lines = list(_lines(module, ()))
    width = max((len(code) for code, comment in lines if comment), default=0)
    return "\n".join(f"{code:{width}}  # {comment}" if comment else code for code, comment in lines)


def _lines(x: Any, outer: tuple[int, ...]) -> Iterator[tuple[str, str]]:
    """Code and a comment for each line. A nested module whose arguments describe it takes one."""
    if isinstance(x, Parameter):
        yield f"Parameter{describe(pattern_of(x))}".replace(",)", ")"), _count([x], "parameters")
        return
    if not isinstance(x, Holder) or id(x) in outer:
        yield spelled(x), ""
        return
    module: Any = x
    parts, text = module._printed(), module.extra_repr()
    params = list(module.parameters())
    if not parts or (outer and text):
        yield heading(module), _count(params, "parameters")
        return
    yield f"{type(module).__name__}(", ""
    if text:
        yield f"    {text},", ""
    for keyword, part in parts:
        inner = [list(line) for line in _lines(part, (*outer, id(x)))]
        inner[0][0] = f"{keyword}={inner[0][0]}" if keyword else inner[0][0]
        inner[-1][0] += ","
        yield from ((f"    {code}", comment) for code, comment in inner)
    yield ")", _count(params, "in all")


def _count(params: Sequence[Parameter], noun: str) -> str:
    shaped = [p for p in params if not isinstance(p, UnshapedParameter)]
    known = sum(p.numel() for p in shaped)
    if len(shaped) == len(params):
        return f"{known:,} {noun.removesuffix('s') if known == 1 else noun}" if known else ""
    return f"{known:,} so far" if shaped else "sized by its first input"
