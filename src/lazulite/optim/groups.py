"""An optimizer's groups of parameters, and how they follow the models that they came from."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any

from lazulite.core.strictness import Difference
from lazulite.core.tensors.tensor import Tensor
from lazulite.nn.module import Module
from lazulite.nn.structure import Watch
from lazulite.ops.complex_tensor import as_real

Group = dict[str, Any]  # "params", and a value for each setting


class Groups:
    """A group made from a module holds those of its current parameters that no other group claims.

    A group that lists a parameter has the first claim on it, and then that of the smaller module.
    """

    turns = 1  # the most times that a group lists one parameter

    def __init__(self) -> None:
        self.all: list[Group] = []
        self.followed: list[tuple[Group, Module]] = []
        self.watches: list[Watch] = []

    def add(self, group: Group) -> None:
        source = group["params"]
        if isinstance(source, Module):
            group["params"] = []
            self.followed.append((group, source))
        else:
            group["params"] = _listed(source)
            if not self._claimed().isdisjoint(map(id, group["params"])):
                raise ValueError("some parameters are in more than one group.")
            self.turns = max([self.turns, *Counter(map(id, group["params"])).values()])
        self.all.append(group)
        self.refresh()

    def replace(self, groups: list[Group]) -> None:
        """Use this very list. A group that stays in it goes on following its module."""
        self.all, kept = groups, set(map(id, groups))
        self.followed = [pair for pair in self.followed if id(pair[0]) in kept]
        self.refresh()

    def refresh(self) -> None:
        claimed = self._claimed()
        found = [(group, [*map(as_real, module.parameters())]) for group, module in self.followed]
        for group, params in sorted(found, key=lambda pair: len(pair[1])):
            group["params"][:] = [param for param in params if id(param) not in claimed]
            claimed.update(map(id, params))
        self.watches = [Watch(module) for _, module in self.followed]

    def _claimed(self) -> set[int]:
        following = {id(group) for group, _ in self.followed}
        return {id(p) for group in self.all if id(group) not in following for p in group["params"]}


def _listed(source: Tensor | Iterable[Any]) -> list[Tensor]:
    if isinstance(source, set):
        raise TypeError("a set has no order, so saved state would not match it: pass a list.")
    params = []
    for item in [source] if isinstance(source, Tensor) else source:
        named = isinstance(item, tuple) and len(item) == 2 and isinstance(item[0], str)
        param = item[1] if named else item
        if not isinstance(param, Tensor):
            raise TypeError(f"an optimizer trains tensors, not {type(param).__name__}.")
        if not param.is_leaf:
            raise ValueError(
                "an optimizer trains leaves, and this tensor was computed from others.\n"
                "  fix: pass x.detach().requires_grad_()."
            )
        params.append(as_real(param))
    return list(dict.fromkeys(params)) if Difference.SINGLE_UPDATES.holds() else params
