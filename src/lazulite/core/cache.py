"""Dictionaries of bounded size, whose lookups cost no more than a plain one's."""

from __future__ import annotations

import weakref
from typing import Generic, TypeVar

from lazulite.core import forking

K = TypeVar("K")
V = TypeVar("V")


class Cache(Generic[K, V]):
    """Holds entries of total weight `2 * limit` at most, dropping those unused for longest.

    Hot paths read `recent` directly, and call `get` only when that misses. When `recent` is
    full it becomes `older`, from which `get` brings back whatever is still in use.
    """

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.recent: dict[K, V] = {}
        self._older: dict[K, V] = {}
        self._weight = 0

    def get(self, key: K, weight: int = 1) -> V | None:
        found = self.recent.get(key)
        if found is None:
            found = self._older.pop(key, None)
            if found is not None:
                self.put(key, found, weight)
        return found

    def put(self, key: K, value: V, weight: int = 1) -> V:
        if self._weight + weight > self.limit:
            self._older = self.recent.copy()
            self.recent.clear()
            self._weight = 0
        self._weight += weight
        self.recent[key] = value
        return value

    def clear(self) -> None:
        self.recent.clear()
        self._older = {}
        self._weight = 0


class InternTable(dict[K, "weakref.ref[V]"]):
    """One object for each key, held weakly. Look one up with `table.get(key, missing)()`.

    Dead entries are swept as the table grows. A `WeakValueDictionary` would remove each in a
    callback, which is slower, and which swallows a Ctrl-C that arrives while it runs.
    """

    limit = 1024

    def intern(self, key: K, value: V) -> V:
        """The object for a key: this one, unless another thread has just added its own."""
        with forking.interning:
            if len(self) > self.limit:
                for dead in [key for key, ref in self.copy().items() if ref() is None]:
                    self.pop(dead, None)
                self.limit = 2 * len(self) + 1024
            found = self.get(key, missing)()
            if found is None:
                self[key], found = weakref.ref(value), value
            return found


def missing() -> None:
    """Stands in for a weak reference whose object is gone."""
