"""Pruning: holding some of a weight's elements at zero.

The parameter moves to `weight_orig`, beside a buffer `weight_mask`, and `weight` is their product.
An `amount` is a count, or if a float a share, of what earlier pruning has left.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from numbers import Integral
from typing import Any, Self

import numpy as np

from lazulite.core.errors import ShapeError
from lazulite.core.tensors import views
from lazulite.core.tensors.tensor import Tensor
from lazulite.nn.hooks import hooks_on
from lazulite.nn.module import AnyModule, Module
from lazulite.nn.utils.parametrizations import as_matrix
from lazulite.nn.utils.weight_hooks import WeightHook
from lazulite.nn.utils.weights import parameters_to_vector
from lazulite.ops.creation import ones_like, tensor
from lazulite.ops.promotion import widened
from lazulite.ops.random import rand, rand_like

__all__ = [
    "BasePruningMethod", "L1Unstructured", "RandomUnstructured", "custom_from_mask",
    "global_unstructured", "identity", "is_pruned", "l1_unstructured", "ln_structured",
    "random_structured", "random_unstructured", "remove",
]  # fmt: skip


class BasePruningMethod:
    """A rule for pruning. A subclass defines `compute_mask`, and says what that is given.

    With a `PRUNING_TYPE` of "unstructured", a weight that has been pruned before comes as a vector
    of what is left. With "structured", it comes without the slices along `self.dim` that are gone.
    With "global", it always comes whole.
    """

    PRUNING_TYPE = "global"
    dim: int

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        """`default_mask`, with zeros at the elements of `t` to prune."""
        raise NotImplementedError(f"{type(self).__name__} does not define compute_mask().")

    @classmethod
    def apply(
        cls, module: Module, name: str, *args: Any, importance_scores: Any = None, **kwargs: Any
    ) -> Self:
        """Prune a module's parameter by the rule that is made from the other arguments."""
        method, mask = cls(*args, **kwargs), _mask(module, name).clone()
        scores = getattr(module, name) if importance_scores is None else importance_scores
        left = method._left(mask) if hasattr(module, f"{name}_orig") else ...
        mask[left] = method.compute_mask(scores.detach()[left], mask[left].clone()).to(mask.dtype)
        custom_from_mask(module, name, mask)
        return method

    def _left(self, mask: Tensor) -> Any:
        """The index of what earlier pruning has left."""
        if self.PRUNING_TYPE != "structured":
            return mask == 1 if self.PRUNING_TYPE == "unstructured" else ...
        return *[slice(None)] * (self.dim % mask.ndim), (as_matrix(mask, self.dim) != 0).any(1)


class _Lowest(BasePruningMethod):
    PRUNING_TYPE = "unstructured"
    _scores: Callable[[Tensor], Tensor]

    def __init__(self, amount: float) -> None:
        self.amount = amount

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        """`default_mask`, with zeros at the `amount` of elements that score the lowest."""
        scores = self._scores(t).flatten()
        return default_mask * _kept(scores, ones_like(scores) != 0, self.amount).view(t.shape)


class L1Unstructured(_Lowest):
    """The elements nearest to zero go first."""

    _scores = staticmethod(Tensor.abs)


class RandomUnstructured(_Lowest):
    """Elements go in a random order."""

    _scores = staticmethod(rand_like)


def custom_from_mask(module: AnyModule, name: str, mask: Tensor) -> AnyModule:
    """Prune the elements at which the mask is zero."""
    if mask.shape != getattr(module, name).shape:
        raise ShapeError(f"prune: mask {mask.shape} does not fit {getattr(module, name).shape}.")
    old = _mask(module, name)
    module.register_buffer(f"{name}_mask", old * mask.detach().to(old.device, old.dtype))
    if hasattr(module, f"{name}_orig"):
        _Pruning.find(module, name)(module, ())
    else:
        module.register_parameter(f"{name}_orig", getattr(module, name))
        _Pruning(name).install(module)
    return module


def identity(module: AnyModule, name: str) -> AnyModule:
    """Prune nothing, but take the form of a pruned module, so that one's state can be loaded."""
    return custom_from_mask(module, name, _mask(module, name))


def global_unstructured(
    parameters: Iterable[tuple[Module, str]],
    pruning_method: type[BasePruningMethod],
    importance_scores: dict[tuple[Module, str], Tensor] | None = None,
    **kwargs: Any,
) -> None:
    """Prune several (module, name) pairs as one vector, by `pruning_method(**kwargs)`."""
    if pruning_method.PRUNING_TYPE != "unstructured":
        raise TypeError('global_unstructured: needs a PRUNING_TYPE of "unstructured".')
    pairs = list(parameters)
    masks = [_mask(*pair) for pair in pairs]
    values = parameters_to_vector((importance_scores or {}).get(p, getattr(*p)) for p in pairs)
    kept = parameters_to_vector(masks).clone()
    left = kept != 0
    kept[left] = pruning_method(**kwargs).compute_mask(values.detach()[left], kept[left]).to(kept)
    for pair, old, new in zip(pairs, masks, kept.split([m.numel() for m in masks]), strict=True):
        custom_from_mask(*pair, new.reshape(old.shape))


def l1_unstructured(
    module: AnyModule, name: str, amount: float, importance_scores: Tensor | None = None
) -> AnyModule:
    """Prune the elements that are nearest to zero, or whose `importance_scores` are."""
    scores: Any = None if importance_scores is None else {(module, name): importance_scores}
    global_unstructured([(module, name)], L1Unstructured, scores, amount=amount)
    return module


def random_unstructured(module: AnyModule, name: str, amount: float) -> AnyModule:
    """Prune elements at random."""
    global_unstructured([(module, name)], RandomUnstructured, amount=amount)
    return module


def ln_structured(
    module: AnyModule,
    name: str,
    amount: float,
    n: float,
    dim: int,
    importance_scores: Tensor | None = None,
) -> AnyModule:
    """Prune the slices along `dim` that have the smallest n-norm."""
    values = getattr(module, name) if importance_scores is None else importance_scores
    return _prune_slices(module, name, as_matrix(values.detach(), dim).norm(n, 1), amount, dim)


def random_structured(module: AnyModule, name: str, amount: float, dim: int) -> AnyModule:
    """Prune slices along `dim` at random."""
    mask = _mask(module, name)
    return _prune_slices(module, name, rand(mask.shape[dim], device=mask.device), amount, dim)


def remove(module: AnyModule, name: str) -> AnyModule:
    """Write the zeros into the parameter, and drop the mask: so training can change them again."""
    hook = _Pruning.find(module, name)
    original = hook.sources(module)[0]
    hook.remove(module)
    views.rebind(original, getattr(module, name))
    setattr(module, name, original)  # an optimizer may hold it
    return module


def is_pruned(module: Module) -> bool:
    """Whether this module, or any below it, has a mask."""
    hooks = (hook for each in module.modules() for hook in hooks_on(each, "forward_pre"))
    return any(isinstance(hook, _Pruning) for hook in hooks)


class _Pruning(WeightHook):
    suffixes = ("_orig", "_mask")

    def __init__(self, name: str) -> None:
        self.name = name

    def compute(self, *sources: Tensor) -> Tensor:
        return sources[0] * sources[1]


def _mask(module: Module, name: str) -> Tensor:
    return getattr(module, f"{name}_mask", ones_like(getattr(module, name)))


def _prune_slices(
    module: AnyModule, name: str, scores: Tensor, amount: float, dim: int
) -> AnyModule:
    mask = _mask(module, name)
    kept = _kept(scores, (as_matrix(mask, dim) != 0).any(1), amount)
    along_dim = kept.reshape(-1, *[1] * (mask.ndim - 1)).movedim(0, dim)
    return custom_from_mask(module, name, along_dim.expand(mask.shape))


def _kept(scores: Tensor, left: Tensor, amount: float) -> Tensor:
    """Which of the entries that are `left` remain, without the `amount` that score the lowest."""
    kept = np.array(left)
    places = np.flatnonzero(kept)
    count = amount if isinstance(amount, Integral) else round(amount * len(places))
    if not 0 <= count <= len(places):
        raise ValueError(
            f"prune: the amount {amount} is not within the {len(places)} that are left."
        )
    kept[places[np.argsort(widened(scores).numpy()[places], kind="stable")[: int(count)]]] = False
    return tensor(kept, device=scores.device)
