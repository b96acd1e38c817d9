"""A module's attributes as PyTorch's three dicts: `_modules`, `_parameters` and `_buffers`.

The attributes are the only store, so these dicts are live views of them.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterator, Mapping, MutableMapping, MutableSet
from typing import Any, Self, overload

from lazulite.nn.structure import Holder, Role


class Members(MutableMapping[str, Any]):
    """The attributes of a module that have one of some roles. New entries get the first role."""

    def __init__(self, module: Holder, roles: tuple[Role, ...]) -> None:
        self._module, self._roles = module, roles

    def __getitem__(self, name: str) -> Any:
        if self._module._role_of(name) not in self._roles:
            raise KeyError(name)
        return vars(self._module)[name]

    def __setitem__(self, name: str, value: Any) -> None:
        role = self._module._role_of(name)
        self._module._register(name, value, role if role in self._roles else self._roles[0])

    def __delitem__(self, name: str) -> None:
        if name not in self:
            raise KeyError(name)
        delattr(self._module, name)

    def _names(self) -> list[str]:
        return [name for name in vars(self._module) if self._module._role_of(name) in self._roles]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names())

    def __reversed__(self) -> Iterator[str]:
        return reversed(self._names())

    def __len__(self) -> int:
        return len(self._names())

    def popitem(self, last: bool = True) -> tuple[str, Any]:
        if not self:
            raise KeyError("there is nothing to remove.")
        name = self._names()[-1 if last else 0]
        return name, self.pop(name)

    def copy(self) -> OrderedDict[str, Any]:
        return OrderedDict((name, self[name]) for name in self)

    # Unlike the inherited ones, these can be reversed.
    def keys(self) -> Any:
        return self.copy().keys()

    def values(self) -> Any:
        return self.copy().values()

    def items(self) -> Any:
        return self.copy().items()

    def __repr__(self) -> str:
        return repr(dict(self))


class Registry:
    """The attribute that gives a module's `Members`. Assigning a dict replaces them all."""

    def __init__(self, *roles: Role) -> None:
        self._roles = roles

    @overload
    def __get__(self, module: None, kind: type) -> Self: ...
    @overload
    def __get__(self, module: Holder, kind: type) -> Members: ...
    def __get__(self, module: Holder | None, kind: type) -> Any:
        return self if module is None else Members(module, self._roles)

    def __set__(self, module: Holder, new: Mapping[str, Any]) -> None:
        entries = [(name, value, module._role_of(name)) for name, value in new.items()]
        Members(module, self._roles).clear()
        for name, value, role in entries:
            module._register(name, value, role if role in self._roles else self._roles[0])


class UnsavedBuffers(MutableSet[str]):
    """The names of the buffers that a module leaves out of its state dict."""

    def __init__(self, module: Holder) -> None:
        self._module, self._members = module, Members(module, (Role.UNSAVED_BUFFER,))

    def __contains__(self, name: object) -> bool:
        return name in self._members

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)

    def add(self, name: str) -> None:
        self._members[name] = getattr(self._module, name, None)

    def discard(self, name: str) -> None:
        if name in self:
            self._module._register(name, self._members[name], Role.BUFFER)
