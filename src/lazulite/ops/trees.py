"""Nested lists, tuples and dictionaries, whose leaves the transforms of functions work on."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """The same nest, with `function` applied to each leaf. None counts as holding nothing."""
    if isinstance(tree, dict):
        copy = tree.copy()
        for key, item in tree.items():
            copy[key] = mapped(function, item)
        return copy
    if isinstance(tree, (list, tuple)):
        items = [mapped(function, item) for item in tree]
        return getattr(tree, "_make", type(tree))(items)
    return None if tree is None else function(tree)


def leaves(tree: Any) -> list[Any]:
    """The leaves, in the order in which `mapped` meets them."""
    if isinstance(tree, (dict, list, tuple)):
        return [
            x for item in (tree.values() if isinstance(tree, dict) else tree) for x in leaves(item)
        ]
    return [] if tree is None else [tree]


def refilled(tree: Any, items: Iterable[Any]) -> Any:
    """The same nest, with other leaves."""
    stream = iter(items)
    return mapped(lambda _: next(stream), tree)


def spread_over(name: str, prefix: Any, tree: Any) -> list[Any]:
    """For each leaf of `tree`, what stands in its place in `prefix`, which may end sooner."""
    if not isinstance(prefix, (dict, list, tuple)):
        return [prefix] * len(leaves(tree))
    if isinstance(prefix, dict) and isinstance(tree, dict) and prefix.keys() == tree.keys():
        pairs = [(prefix[key], item) for key, item in tree.items()]
    elif (
        isinstance(tree, (list, tuple))
        and not isinstance(prefix, dict)
        and len(prefix) == len(tree)
    ):
        pairs = list(zip(prefix, tree, strict=True))
    else:
        found = mapped(lambda x: type(x).__name__, tree)
        raise ValueError(f"{name} must be nested as {found} is.")
    return [x for pair in pairs for x in spread_over(name, *pair)]
