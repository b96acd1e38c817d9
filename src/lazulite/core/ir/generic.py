"""Deriving something once for symbolic sizes, and finding it again at other sizes.

A call splits into its *signature*, which is all of it but the sizes, and a tuple of those sizes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

from lazulite.core.ir.symbolic import Evaluator, ShapeEnv

T = TypeVar("T")
Sizes = tuple[int, ...]

CHANGED = "its sizes have changed"  # why a variant without symbols is refused
_MOST_VARIANTS = 32
# A signature gets 8 symbolic traces, and earns another for every 4 calls that one serves. So code
# which pins every size soon stops being traced with symbols.
_FREE_DERIVATIONS, _HITS_FOR_ANOTHER = 8, 4


class Family(Generic[T]):
    """What has been derived for one signature. It hashes by identity, and so can stand for that."""

    __slots__ = ("children", "credit", "first", "groups", "refusal", "variants")

    def __init__(self) -> None:
        self.variants: list[tuple[Evaluator, T]] = []
        self.first: Sizes | None = None
        self.groups: list[int | None] = []  # sizes that have changed, and always been equal
        self.credit = _FREE_DERIVATIONS * _HITS_FOR_ANOTHER
        self.refusal: str | None = None  # why the latest variant was refused, when last asked
        self.children: dict[Any, Family[Any]] = {}  # such as the families of its gradients

    def matches(self, sizes: Sizes) -> Iterator[tuple[T, Any]]:
        """Each variant whose guards these sizes pass, oldest first, with its values for them."""
        self.refusal = None
        for evaluate, derived in self.variants:
            values = evaluate(sizes)
            if type(values) is not str:
                self.credit += 1
                yield derived, values
            elif values is not CHANGED or self.refusal is None:
                self.refusal = values

    def observe(self, sizes: Sizes) -> None:
        """Note which sizes change, and which stay equal."""
        if self.first is None:
            self.first, self.groups = sizes, [None] * len(sizes)
        if sizes == self.first and self.groups.count(None) == len(sizes):
            return
        known: dict[tuple[int | None, int, int], int] = {}
        self.groups = [
            None
            if group is None and now == then
            else known.setdefault((group, now, then), len(known))
            for group, now, then in zip(self.groups, sizes, self.first, strict=True)
        ]

    def keep(self, evaluate: Evaluator, derived: T) -> None:
        self.variants = [*self.variants[1 - _MOST_VARIANTS :], (evaluate, derived)]

    def template(self, sizes: Sizes, trace: Callable[[list[int]], tuple[T, Any]]) -> Any:
        """A variant for these sizes and its values; or None, if tracing them alone is better.

        The first sizes may be the only ones. At others, every size becomes a symbol.
        """
        for found in self.matches(sizes):
            return found
        if self.first is None or self.credit <= 0:
            self.first = sizes
            return None
        env = ShapeEnv(sizes, range(len(sizes)))
        self.credit -= _HITS_FOR_ANOTHER
        try:
            derived, expressions = env.settled(trace)
        except Exception:  # if it is the user's error, the plain trace gives it in plain numbers
            return None
        self.keep(evaluate := env.evaluator(expressions), derived)
        return derived, evaluate(sizes)
