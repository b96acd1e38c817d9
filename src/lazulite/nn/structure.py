"""Finding the layers and parameters that a module holds, and noticing when they change."""

from __future__ import annotations

import enum
import threading
from collections.abc import Callable, Iterator, Mapping
from operator import is_
from types import MappingProxyType
from typing import Any

from lazulite.core.strictness import Difference
from lazulite.core.tensors.tensor import Tensor
from lazulite.nn.parameter import Parameter

CONTAINERS = (list, tuple, dict)

_edition = object()  # replaced whenever any module gains or loses a part


class Role(enum.Enum):
    MODULE = enum.auto()
    PARAMETER = enum.auto()
    BUFFER = enum.auto()
    UNSAVED_BUFFER = enum.auto()


class Holder:
    """What this file needs to know of a module: its parts are among its attributes."""

    # For the attributes whose values do not show their role: buffers, None, and so on.
    _declared_roles: Mapping[str, Role] = MappingProxyType({})

    def _role_of(self, name: str) -> Role | None:
        shown = self._shows(name) and role_shown_by(vars(self).get(name))
        return shown or self._declared_roles.get(name)

    def _shows(self, name: str) -> bool:
        """Whether a layer or parameter counts. PyTorch's users hide one by writing `__dict__`."""
        return Difference.ANY_ATTRIBUTE.holds() or name in vars(self).get("_assigned", ())

    def _note_assigned(self, name: str) -> None:
        vars(self).setdefault("_assigned", set()).add(name)

    def _register(self, name: str, value: Any, role: Role | None) -> None:
        """Set an attribute and its role, with no check."""
        vars(self)[name] = value
        self._note_assigned(name)
        self._declare(name, role)
        if role not in (Role.BUFFER, Role.UNSAVED_BUFFER):
            note_change()

    def _declare(self, name: str, role: Role | None) -> None:
        roles = {other: kept for other, kept in self._declared_roles.items() if other != name}
        # A new dict, because a shallow copy of the module shares the old one.
        vars(self)["_declared_roles"] = roles if role is None else roles | {name: role}


def role_shown_by(value: Any) -> Role | None:
    if isinstance(value, Holder):
        return Role.MODULE
    return Role.PARAMETER if isinstance(value, Parameter) else None


PARTS = (Holder, Parameter)
_SEARCHED = PARTS + CONTAINERS


def note_change() -> None:
    global _edition
    _edition = object()


def contents(name: str, value: Any, within: tuple[int, ...] = ()) -> Iterator[tuple[str, Any]]:
    """A value, and the parts and containers inside it if it is a list, tuple or dict."""
    yield name, value
    searched = isinstance(value, CONTAINERS) and Difference.PLAIN_CONTAINERS.holds()
    if searched and id(value) not in within:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(item, _SEARCHED):
                yield from contents(f"{name}.{key}", item, (*within, id(value)))


def members(module: Holder, kind: Any) -> list[tuple[str, Any]]:
    """What a module itself holds of some kind, in attributes or in plain containers."""
    found, any_name = [], Difference.ANY_ATTRIBUTE.holds()
    for name, value in list(vars(module).items()):
        if isinstance(value, CONTAINERS):
            found += [member for member in contents(name, value) if isinstance(member[1], kind)]
        elif isinstance(value, kind) and (any_name or module._role_of(name)):
            found.append((name, value))
    return found


def tensors_of(module: Holder, *roles: Role) -> Iterator[tuple[str, Tensor]]:
    """The tensors that a module itself holds in some roles."""
    for name, x in members(module, Tensor):
        if (role_shown_by(x) or module._declared_roles.get(name)) in roles:
            yield name, x


class _Walks(threading.local):
    def __init__(self) -> None:
        self.inside: frozenset[tuple[str, int]] = frozenset()


_walks = _Walks()


def visit_children(module: Holder, purpose: str, visit: Callable[[str, Any], object]) -> None:
    """One level of a walk whose recursion goes through a method that users may override.

    A child that the walk is already inside is left out, since a module may refer to its owner.
    """
    outer = _walks.inside
    try:
        _walks.inside = inside = outer | {(purpose, id(module))}
        for name, child in members(module, Holder):
            if (purpose, id(child)) not in inside:
                visit(name, child)
    finally:
        _walks.inside = outer


def descendants(root: Any, prefix: str = "", repeats: bool = False) -> Iterator[tuple[str, Any]]:
    """A module and all below it, parents first. With `repeats`, once for each path to it."""
    return _visit(root, prefix, repeats, set())


def _visit(module: Any, path: str, repeats: bool, seen: set[int]) -> Iterator[tuple[str, Any]]:
    seen.add(id(module))
    yield path, module
    for name, child in members(module, Holder):
        if id(child) not in seen:
            yield from _visit(child, joined(path, name), repeats, seen)
    if repeats:
        seen.remove(id(module))


def joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def is_structure(value: Any) -> bool:
    """Whether a value is a part, holds one, or is a container that may be waiting for one."""
    if not isinstance(value, CONTAINERS):
        return isinstance(value, PARTS)
    return any(isinstance(x, PARTS) or _may_gain_parts(x) for _, x in contents("", value))


def _may_gain_parts(container: Any) -> bool:
    """False for a container of data, such as a vocabulary or a log of losses."""
    if not isinstance(container, list | dict):
        return False
    return all(x is None or callable(x) for x in _items(container))


def _items(container: Any) -> Any:
    return container.values() if isinstance(container, dict) else container


class Watch:
    """Tells whether a module's parts may have changed since it was made, without a walk."""

    def __init__(self, root: Holder) -> None:
        self._edition = _edition
        self._containers = [
            (container, list(_items(container)))
            for _, module in descendants(root)
            for _, container in members(module, list | dict)
            if is_structure(container)
        ]

    def changed(self) -> bool:
        if self._edition is not _edition:
            return True
        for container, items in self._containers:
            if len(container) != len(items) or not all(map(is_, _items(container), items)):
                return True
        return False
