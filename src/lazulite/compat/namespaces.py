"""Modules whose names are looked up in the table, and stand-ins for whatever lazulite lacks."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from lazulite.compat.table import SOURCES

_ABSENT = object()


@cache
def _pytorch_names() -> dict[str, frozenset[str]]:
    """What PyTorch has in its main namespaces, so that `hasattr` and `import` answer as there."""
    blocks = Path(__file__).with_name("names.txt").read_text().split("\n\n")
    return {words[0].removesuffix(":"): frozenset(words[1:]) for words in map(str.split, blocks)}


def exists(path: str, as_module: bool = False) -> bool:
    """Whether PyTorch has this dotted name. Outside its main namespaces, it may have any."""
    parent, _, name = path.rpartition(".")
    if listed := _pytorch_names().get(parent):
        return f"{name}/" in listed or (name in listed and not as_module)
    if name == "_schema":  # libraries probe `torch.ops` with it, and allow for its absence
        return False
    return not name.startswith("__") or name in _own(parent)


def _own(path: str) -> dict[str, Any]:
    return {
        k: x for source in SOURCES.get(path, ()) if type(source) is dict for k, x in source.items()
    }


def _sources(path: str) -> Iterator[Any]:
    """The dicts and objects that serve a module, each loaded only when its turn comes."""
    pattern = path if path in SOURCES else next((p for p in SOURCES if fnmatchcase(path, p)), "")
    for source in SOURCES.get(pattern, ()):
        if not isinstance(source, str):
            yield source
            continue
        try:
            yield pkgutil.resolve_name(source.format(path.rpartition(".")[2]))
        except AttributeError:  # a pattern also matches modules that have no counterpart
            continue


def _served(path: str, name: str) -> Any:
    """What the table gives for a name in a module. Submodules are left to the import system."""
    if f"{path}.{name}" not in SOURCES:
        for source in _sources(path):
            if type(source) is dict:
                found = source.get(name, _ABSENT)
            else:
                found = _ABSENT if name.startswith("__") else getattr(source, name, _ABSENT)
            if found is not _ABSENT and not isinstance(found, ModuleType):
                return found
    return _ABSENT


class Namespace(ModuleType):
    """One of PyTorch's dotted names that is either a module or something that lazulite lacks.

    It can be imported, named in an annotation or a table, tested with `isinstance` and inherited
    from. Any other use raises.
    """

    def __getattr__(self, name: str) -> Any:
        path = f"{self.__name__}.{name}"
        if name == "__all__":
            return [each for each in dir(self) if not each.startswith("_")]
        if not exists(path):
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        found = _served(self.__name__, name)
        if found is _ABSENT:
            importable = self.__spec__ is not None and exists(path, as_module=True)
            found = importlib.import_module(path) if importable else Namespace(path)
        vars(self)[name] = found
        return found

    def __setattr__(self, name: str, value: Any) -> None:
        # Importing `torch.autograd.gradcheck` must not hide the function of that name.
        if not isinstance(value, Namespace) or _served(self.__name__, name) is _ABSENT:
            vars(self)[name] = value

    def __dir__(self) -> list[str]:
        names = {name.rstrip("/") for name in _pytorch_names().get(self.__name__, ())}
        return sorted(names or {name for x in _sources(self.__name__) for name in _names_in(x)})

    def __repr__(self) -> str:
        served = any(True for _ in _sources(self.__name__))
        return f"<{self.__name__}, which lazulite {'serves' if served else 'lacks'}>"

    def _lacking(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"lazulite lacks {self.__name__}.")

    __call__ = __iter__ = __len__ = __int__ = __float__ = __index__ = __enter__ = __exit__ = (
        _lacking
    )
    __lt__ = __le__ = __gt__ = __ge__ = __add__ = __radd__ = __mul__ = __rmul__ = _lacking

    def __bool__(self) -> bool:
        return self.__name__ in SOURCES or self._lacking()

    def __mro_entries__(self, bases: tuple[Any, ...]) -> tuple[type]:
        members = {"__new__": self._lacking, "__init_subclass__": lambda cls, **options: None}
        return (type(self.__name__.rpartition(".")[2], (), members),)

    def __instancecheck__(self, other: Any) -> bool:
        return False

    __subclasscheck__ = __instancecheck__

    def __getitem__(self, parameters: Any) -> Namespace:
        return self

    def __or__(self, other: Any) -> Any:
        return other

    __ror__ = __or__

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (self.__name__,)


def _names_in(source: Any) -> list[str]:
    return list(source) if type(source) is dict else dir(source)


def fill(module: ModuleType) -> None:
    """Put all that is served into a module's `__dict__`, which otherwise fills as it is used."""
    for name in dir(module):
        if not name.startswith("_") and (found := _served(module.__name__, name)) is not _ABSENT:
            vars(module)[name] = found


def mark_lacking(kind: type, path: str) -> None:
    """Give a class a stand-in for each attribute that it has only in PyTorch."""
    for name in _pytorch_names()[path]:
        if not hasattr(kind, name):
            setattr(kind, name, Namespace(f"{path}.{name}"))
