"""Shapes, as users see them."""

from __future__ import annotations

import math
from typing import Any, SupportsIndex, overload

from lazulite.core.strictness import Difference

_item = tuple.__getitem__


class Size(tuple[int, ...]):
    """A shape: a tuple that can also count its elements."""

    __slots__ = ()

    @overload
    def __getitem__(self, item: SupportsIndex) -> int: ...
    @overload
    def __getitem__(self, item: slice) -> Size: ...
    def __getitem__(self, item: Any) -> Any:
        return Size(_item(self, item)) if type(item) is slice else _item(self, item)

    def __add__(self, other: Any) -> Size:
        return Size((*self, *other)) if isinstance(other, tuple) else NotImplemented

    def __radd__(self, other: Any) -> Size:
        return Size((*other, *self)) if isinstance(other, tuple) else NotImplemented

    def __repr__(self) -> str:
        return repr(tuple(self)) if Difference.OWN_SPELLING.holds() else f"torch.Size({list(self)})"

    def numel(self) -> int:
        """The product of the sizes."""
        return math.prod(self)
