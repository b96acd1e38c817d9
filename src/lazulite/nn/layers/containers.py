"""Modules that hold other modules."""

from __future__ import annotations

from collections.abc import Callable, ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, Self

from lazulite.core.devices import CPU
from lazulite.core.recording.tape import local
from lazulite.core.tensors.tensor import Tensor
from lazulite.nn.module import Module
from lazulite.nn.parameter import Parameter
from lazulite.nn.structure import Role

_DEEP = 6  # blocks, from which inference gains by one plan for all

__all__ = ["ModuleDict", "ModuleList", "ParameterDict", "ParameterList", "Sequential"]

Layer = Callable[..., Any]


class Container(Module):
    """Items in order. Each is an attribute, so its name is its key in a `state_dict`."""

    _names: tuple[str, ...] = ()
    _item_role = Role.MODULE

    def _checked(self, item: Any) -> Any:
        """The item to keep: by default, a layer, a function or None."""
        name = type(self).__name__
        if isinstance(item, type):
            raise TypeError(f"{name}: got the class {item.__name__}; write {item.__name__}().")
        if item is not None and not callable(item):
            raise TypeError(f"{name}: a {type(item).__name__} is not a layer or a function.")
        return item

    def _add(self, name: str, item: Any) -> None:
        if not isinstance(name, str) or not name or "." in name:
            raise KeyError(f"{type(self).__name__}: a key is a string with no dot, not {name!r}.")
        if name not in self._names and hasattr(type(self), name):
            raise KeyError(f"{type(self).__name__}: the key {name!r} would hide an attribute.")
        super().__setattr__(name, self._checked(item))
        if name not in self._names:
            self._names += (name,)

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Module) or name in self._names:
            self._add(name, value)
        else:
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        self._names = tuple(kept for kept in self._names if kept != name)

    def _role_of(self, name: str) -> Role | None:
        item = name in self._names and self._item_role  # which may be None, or a plain function
        return super()._role_of(name) or item or None

    def _register(self, name: str, value: Any, role: Role | None) -> None:
        if role is self._item_role and name not in self._names:
            self._names += (name,)
        super()._register(name, value, role)

    def _items(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._names}

    def __len__(self) -> int:
        return len(self._names)

    def extra_repr(self) -> str:
        return ""

    def _printed(self) -> list[tuple[str, Any]]:
        return [("" if name.isdecimal() else name, x) for name, x in self._items().items()]


class Listed(Container):
    """A container that acts as a list."""

    def append(self, item: Any) -> Self:
        """Add an item at the end."""
        return self.extend([item])

    def extend(self, items: Iterable[Any]) -> Self:
        """Add items at the end."""
        taken = [int(name) + 1 for name in self._names if name.isdecimal()]
        for number, item in enumerate(list(map(self._checked, items)), max([len(self), *taken])):
            self._add(str(number), item)
        return self

    __iadd__ = extend

    def __add__(self, other: Iterable[Any]) -> Self:
        return self._like({}).extend([*self, *other])

    def __mul__(self, times: int) -> Self:
        return self._like({}).extend([*self] * times)

    __rmul__ = __mul__

    def insert(self, index: int, item: Any) -> Self:
        """Add an item before `index`."""
        items = list(self)
        items.insert(index, self._checked(item))
        return self._renumber(items)

    def pop(self, index: int | slice = -1) -> Any:
        """Remove an item, and return it."""
        item = self[index]
        del self[index]
        return item

    def _renumber(self, items: list[Any]) -> Self:
        for name in self._names:
            delattr(self, name)
        return self.extend(items)

    def _like(self, items: dict[str, Any]) -> Any:
        """A new container of these items. A subclass's constructor may take anything."""
        raise NotImplementedError

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self._like({name: getattr(self, name) for name in self._names[index]})
        return getattr(self, self._name_at(index))

    def __setitem__(self, index: int, item: Any) -> None:
        self._add(self._name_at(index), item)

    def __delitem__(self, index: int | slice) -> None:
        items = list(self)
        del items[index]
        self._renumber(items)

    def _name_at(self, index: int) -> str:
        if not -len(self) <= index < len(self):
            raise IndexError(
                f"index {index} is out of range for a {type(self).__name__} of {len(self)}."
            )
        return self._names[index]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__dict__.__getitem__, self._names)


class Keyed(Container):
    """A container that acts as a dict."""

    def update(self, items: Any) -> None:
        """Add or replace items, from a mapping or from pairs."""
        for key, item in dict(items).items():
            self[key] = item

    def keys(self) -> KeysView[str]:
        """The keys, in the order in which they were added."""
        return self._items().keys()

    def values(self) -> ValuesView[Any]:
        """The items, in order."""
        return self._items().values()

    def items(self) -> ItemsView[str, Any]:
        """Each key with its item."""
        return self._items().items()

    def get(self, key: str, default: Any = None) -> Any:
        """The item with this key, or else `default`."""
        return self._items().get(key, default)

    def pop(self, key: str) -> Any:
        """Remove an item, and return it."""
        item = self[key]
        delattr(self, key)
        return item

    def setdefault(self, key: str, default: Any = None) -> Any:
        """The item with this key, which is first set to `default` if there is none."""
        if key not in self._names:
            self[key] = default
        return self[key]

    def popitem(self) -> tuple[str, Any]:
        """Remove the last item, and return it with its key."""
        key = self._items().popitem()[0]
        return key, self.pop(key)

    def clear(self) -> None:
        """Remove every item."""
        for key in self._names:
            delattr(self, key)

    def __getitem__(self, key: str) -> Any:
        if key not in self._names:
            raise KeyError(key)
        return getattr(self, key)

    def __setitem__(self, key: str, item: Any) -> None:
        self._add(key, item)

    def __delitem__(self, key: str) -> None:
        self.pop(key)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __reversed__(self) -> Iterator[str]:
        return reversed(self._names)


class Sequential(Listed):
    """Layers and plain functions, applied in turn. A dict gives them names.

    nn.Sequential(nn.Linear(64), F.relu, nn.Linear(10))
    """

    def __init__(self, *layers: Layer | Mapping[str, Layer]) -> None:
        super().__init__()
        if len(layers) == 1 and isinstance(layers[0], Mapping):
            for name, layer in layers[0].items():
                self._add(name, layer)
        else:
            self.extend(layers)

    def forward(self, input: Any) -> Tensor | Any:
        layers = self.__dict__
        for name in self._names:
            input = layers[name](input)
        return input

    def _checked(self, item: Any) -> Any:
        if item is None or isinstance(item, list | tuple):
            hint = "use nn.Identity()." if item is None else "unpack it: nn.Sequential(*layers)."
            raise TypeError(f"Sequential: a {type(item).__name__} is not a layer.\n  fix: {hint}")
        return super()._checked(item)

    def _like(self, items: dict[str, Any]) -> Sequential:
        return Sequential(items)


class ModuleList(Listed):
    """A list of layers. A plain list works as well, and gives the same `state_dict` keys."""

    def __init__(self, modules: Iterable[Any] | None = None) -> None:
        super().__init__()
        self.extend(() if modules is None else modules)

    def _like(self, items: dict[str, Any]) -> ModuleList:
        return ModuleList(items.values())

    def __iter__(self) -> Iterator[Any]:
        tape, modules = local.tape, super().__iter__()
        infers = tape.in_module and not tape.grad_enabled and tape.device is CPU
        return tape.in_turn(modules) if infers and len(self._names) >= _DEEP else modules


class ModuleDict(Keyed):
    """Layers by name, as keys or as attributes."""

    def __init__(self, modules: Any = None) -> None:
        super().__init__()
        self.update(() if modules is None else modules)


def _as_parameter(item: Any) -> Any:
    return Parameter(item) if isinstance(item, Tensor) and not isinstance(item, Parameter) else item


class ParameterList(Listed):
    """A list in which each tensor becomes a parameter."""

    _checked = staticmethod(_as_parameter)
    _item_role = Role.PARAMETER

    def __init__(self, values: Iterable[Any] | None = None) -> None:
        super().__init__()
        self.extend(() if values is None else values)

    def _like(self, items: dict[str, Any]) -> ParameterList:
        return ParameterList(items.values())


class ParameterDict(Keyed):
    """A dict in which each tensor becomes a parameter. As in PyTorch, a plain dict is sorted."""

    _checked = staticmethod(_as_parameter)
    _item_role = Role.PARAMETER

    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        self.update(() if parameters is None else parameters)

    def update(self, items: Any) -> None:
        super().update(sorted(items.items()) if type(items) is dict else items)

    def copy(self) -> ParameterDict:
        """Another dict of the same parameters, in the same order."""
        return ParameterDict(list(self.items()))
