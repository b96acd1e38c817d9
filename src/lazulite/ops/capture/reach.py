"""The state that a function can reach, and guards that tell when any of it has changed.

The walk follows closures, defaults, containers, and the globals, attributes and methods that the
code mentions. The library's own objects, such as modules, count with all their attributes. A class
that knows better defines `__capture__(self, reach)`.
"""

from __future__ import annotations

import random
import sys
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cache, partial
from io import IOBase
from operator import call, getitem, is_
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from lazulite.core.tensors.tensor import Tensor
from lazulite.ops.capture.mentions import Mentions, mentions
from lazulite.ops.complex_tensor import ComplexTensor
from lazulite.ops.generators import Generator

PLAIN = (type(None), bool, int, float, complex, str, bytes, np.generic)
_STATELESS = ("lazulite.core.", "lazulite.ops.", "lazulite.report.")
_RANDOM = (random.Random, np.random.Generator, np.random.RandomState)


class Place(NamedTuple):
    """Somewhere that holds a value: `get(holder, key)`."""

    get: Callable[[Any, Any], Any]
    holder: Any
    key: Any
    value: Any  # that it held when it was found
    name: str  # of the variable or attribute that it is, or is a part of

    def now(self) -> Any:
        try:
            return self.get(self.holder, self.key)
        except (LookupError, AttributeError, ValueError):
            return None

    def set(self, value: Any) -> None:
        if self.get is getattr:
            setattr(self.holder, self.key, value)
        else:
            self.holder[self.key] = value


class Guards:
    """Places, lengths and probes as they were at one moment. Checking them takes no Python loop."""

    def __init__(self, places: list[Place], sized: list[Place], probes: list[Place]) -> None:
        self.places, self.sized, self.probes = places, sized, probes
        columns: list[list[Any]] = [[place[i] for place in places] for i in range(4)]
        self.gets, self.holders, self.keys, self.values = columns
        self.containers, self.lengths = [p.holder for p in sized], [p.value for p in sized]

    def broken(self) -> str | None:
        """The name of something that has changed, if anything has."""
        for probe in self.probes:
            if probe.get(probe.holder, probe.key) != probe.value:
                return probe.name
        if list(map(len, self.containers)) != self.lengths:
            return next(p.name for p in self.sized if len(p.holder) != p.value)
        try:
            if all(map(is_, map(call, self.gets, self.holders, self.keys), self.values)):
                return None
        except (LookupError, AttributeError, ValueError):
            pass
        return next((p.name for p in self.places if not same(p.now(), p.value)), None)


def same(a: Any, b: Any) -> bool:
    """Whether two values are one object, or equal constants."""
    if a is b or type(a) is not type(b):
        return a is b
    if type(a) is tuple:
        return len(a) == len(b) and all(map(same, a, b))
    return isinstance(a, PLAIN) and repr(a) == repr(b)


class Reach:
    """All that can be reached from some objects."""

    def __init__(self, roots: Sequence[Any]) -> None:
        self.first = next(iter(roots), None)  # whose globals count, wherever it is installed
        self.tensors: list[Tensor] = []
        self.arrays: list[tuple[np.ndarray[Any, Any], str]] = []
        self.generators: list[Generator] = []
        self.streams: list[tuple[Any, str]] = []  # other libraries' random generators
        self.iterators: list[str] = []
        self.undone: list[dict[Any, Any]] = []  # what actions change, and a failed step restores
        self.places: list[Place] = []
        self.sized: list[Place] = []
        self.probes: list[Place] = []
        self.code = Mentions(*[frozenset()] * len(Mentions._fields))
        self.seen: dict[int, Any] = {}
        self._fixed: set[int] = set()  # holders that the library's code reads, unseen by this
        self._partly: list[tuple[Mapping[Any, Any], set[Any]]] = []
        self._later: dict[Callable[[], object], str] = {}
        self._waiting = [(root, "an argument") for root in roots]
        while self._waiting:
            while self._waiting:
                self._visit(*self._waiting.pop())
            self._follow_mentions()
        self._drop_tallies()

    # For `__capture__`.

    def visit(self, x: Any, name: str) -> None:
        self._waiting.append((x, name))

    def skip(self, x: Any) -> None:
        self.seen[id(x)] = x

    def attribute(self, holder: Any, name: str) -> None:
        self._place(getattr, holder, name, name)

    def item(self, holder: Any, key: Any, name: str) -> None:
        self._place(dict.get if isinstance(holder, dict) else getitem, holder, key, name)

    def whole(self, mapping: Mapping[Any, Any], name: str | None = None) -> None:
        """Every entry. Without a name, they are attributes and have their own."""
        self.skip(mapping)
        self.sized.append(Place(getitem, mapping, None, len(mapping), name or "an attribute"))
        for key in list(mapping):
            self.item(mapping, key, name or key)

    def mentioned(self, mapping: Mapping[Any, Any], but: Collection[Any] = ()) -> None:
        """The entries whose keys the code mentions."""
        self.skip(mapping)
        self._partly.append((mapping, set(but)))

    def if_mentioned(self, name: str, then: Callable[[], object]) -> None:
        self._later[then] = name

    def probe(self, function: Callable[[Any, Any], Any], holder: Any, key: Any, name: str) -> None:
        """Guard on what a function gives, by equality."""
        self.probes.append(Place(function, holder, key, function(holder, key), name))

    def methods(self, kind: type) -> None:
        """What the user's classes define, if it is mentioned or if the library may call it."""
        known = {name for base in kind.__mro__ if _is_library(base) for name in vars(base)}
        for base in kind.__mro__:
            if not _is_library(base) and id(base) not in self.seen:
                self.skip(base)
                called = [name for name in vars(base) if name in known or name.startswith("__")]
                self.mentioned(vars(base), but=called)
                for name in called:
                    if name not in ("__init__", "__new__", "__repr__", "__annotations__"):
                        self.visit(vars(base)[name], name)

    def instance(self, x: Any) -> None:
        """An object's attributes and methods."""
        kind = type(x)
        self.methods(kind)
        ours = any(base.__module__.startswith("lazulite.") for base in kind.__mro__)
        if isinstance(attributes := getattr(x, "__dict__", None), dict):
            if ours:
                self.whole(attributes)
            else:  # a new attribute may hide the class's, or be one that the code looks for
                self.mentioned(attributes)
                self.sized.append(Place(getitem, attributes, None, len(attributes), "an attribute"))
            if ours and _is_library(kind):
                self._fixed.add(id(attributes))
        for base in kind.__mro__ if ours or not _is_library(kind) else ():
            for name, member in vars(base).items():
                if isinstance(member, MemberDescriptorType) and hasattr(x, name):
                    self.attribute(x, name)

    # The walk.

    def _place(self, get: Any, holder: Any, key: Any, name: str) -> None:
        value = Place(get, holder, key, None, name).now()
        self.places.append(Place(get, holder, key, value, name))
        if not isinstance(value, PLAIN):
            self.visit(value, name)

    def _visit(self, x: Any, name: str) -> None:
        if isinstance(x, PLAIN) or id(x) in self.seen:
            return
        if isinstance(x, type):
            self.methods(x)
            return
        self.skip(x)
        if isinstance(x, ComplexTensor):
            self.attribute(x, "parts")
        elif isinstance(x, Tensor):
            self.tensors.append(x)
        elif hasattr(type(x), "__capture__"):
            x.__capture__(self)
        elif isinstance(x, FunctionType):
            self._function(x)
        elif isinstance(x, dict | list | deque | tuple | set):
            self._container(x, name)
        elif isinstance(x, np.ndarray):
            self.arrays.append((x, name))
        elif isinstance(x, Generator):
            self.generators.append(x)
        elif isinstance(x, _RANDOM):
            self.streams.append((x, name))
        elif isinstance(x, Iterator):
            if not isinstance(x, IOBase):
                self.iterators.append(name)
        elif isinstance(x, ModuleType):
            if not _is_installed(x.__name__):
                self.mentioned(vars(x))
        elif parts := _parts(x):
            self._waiting += [(part, name) for part in parts]
        elif not type(x).__module__.startswith(_STATELESS):
            self.instance(x)

    def _container(self, x: Any, name: str) -> None:
        if isinstance(x, dict):
            self.whole(x, name)
        elif isinstance(x, tuple):
            self._waiting += [(item, name) for item in x]
        elif isinstance(x, set):
            self.probe(lambda items, _: frozenset(items), x, None, name)
        else:
            self.sized.append(Place(getitem, x, None, len(x), name))
            for position in range(len(x)):
                self.item(x, position, name)
        self.methods(type(x))

    def _function(self, function: Any) -> None:
        code = function.__code__
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._place(getattr, cell, "cell_contents", name)
        if function is not self.first and _is_installed(function.__globals__.get("__name__", "")):
            return
        found = mentions(code)
        self.code = Mentions(*map(frozenset.union, self.code, found))
        for name in sorted(found.globals & function.__globals__.keys()):
            self.item(function.__globals__, name, name)
        self.mentioned(vars(function))
        for default in (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()):
            self.visit(default, "a default argument")

    def _follow_mentions(self) -> None:
        names = self.code.attributes | self.code.strings
        for mapping, done in self._partly:
            for key in sorted((names & mapping.keys()) - done):
                done.add(key)
                self.item(mapping, key, key)
        for then in [then for then, name in self._later.items() if name in names]:
            del self._later[then]
            then()
            self.visit(None, "")  # so that there is another round

    def _drop_tallies(self) -> None:
        """A count or a log that the code only adds to has no say in what it computes."""
        code = self.code
        unread = code.tallied - code.read - code.strings
        self.logs = [p.holder for p in self.sized if p.name in unread]
        self.sized = [p for p in self.sized if p.name not in unread]
        self.places = [
            p
            for p in self.places
            if p.name not in unread or not isinstance(p.value, PLAIN) or id(p.holder) in self._fixed
        ]


def _parts(x: Any) -> list[Any]:
    """What a wrapper round functions holds."""
    if isinstance(x, MethodType):
        return [x.__func__, x.__self__]
    if isinstance(x, partial):
        return [x.func, x.args, x.keywords]
    if isinstance(x, property):
        return [x.fget, x.fset]
    if isinstance(x, staticmethod | classmethod):
        return [x.__func__]
    return [x.__self__] if type(x).__name__ == "builtin_function_or_method" else []


def _is_library(kind: type) -> bool:
    return _is_installed(kind.__module__)


@cache
def _is_installed(module: str) -> bool:
    """Whether a module is Python's, this library or another package, rather than the user's."""
    package = module.partition(".")[0]
    path = getattr(sys.modules.get(package), "__file__", None) or ""
    installed = package != "__main__" and ("site-packages" in path or "dist-packages" in path)
    return installed or package == "lazulite" or package in sys.stdlib_module_names


def random_state(stream: Any) -> str:
    if isinstance(stream, np.random.Generator):
        return repr(stream.bit_generator.state)
    if hasattr(stream, "getstate"):
        return str(hash(stream.getstate()))
    _, words, *rest = stream.get_state()
    return repr((hash(words.tobytes()), rest))
