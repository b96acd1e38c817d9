"""Weight and spectral normalization in PyTorch's first form, which has other keys in a state dict.

The weight becomes a plain attribute, and a hook computes it again before each call.
"""

from __future__ import annotations

from typing import ClassVar, Self

from lazulite.core.recording.grad_mode import no_grad
from lazulite.core.tensors.tensor import Tensor
from lazulite.nn.module import AnyModule, Module
from lazulite.nn.parameter import Parameter
from lazulite.nn.utils.parametrizations import (
    as_matrix,
    lengths,
    output_dim,
    over_largest_singular_value,
    power_step,
    rescaled,
    singular_vectors,
)

__all__ = ["remove_spectral_norm", "remove_weight_norm", "spectral_norm", "weight_norm"]


def weight_norm(module: AnyModule, name: str = "weight", dim: int | None = 0) -> AnyModule:
    """`parametrizations.weight_norm`, with the parameters `weight_g` and `weight_v`."""
    weight = _parameter(module, name)
    for suffix, x in (("_g", lengths(weight.detach(), dim)), ("_v", weight)):
        module.register_parameter(name + suffix, Parameter(x, weight.requires_grad))
    _WeightNorm(name, dim).install(module)
    return module


def spectral_norm(
    module: AnyModule,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> AnyModule:
    """`parametrizations.spectral_norm`, with `weight_orig`, `weight_u` and `weight_v`."""
    weight, dim = _parameter(module, name), output_dim(module, dim)
    u, v = singular_vectors(weight, dim, eps, n_power_iterations)
    module.register_parameter(f"{name}_orig", weight)
    module.register_buffer(f"{name}_u", u)
    module.register_buffer(f"{name}_v", v)
    _SpectralNorm(name, dim, n_power_iterations, eps).install(module)
    setattr(module, name, weight.detach())  # a view, so that initializing it still has an effect
    return module


def remove_weight_norm(module: AnyModule, name: str = "weight") -> AnyModule:
    """Make the weight a plain parameter again, with its present value."""
    _WeightNorm.find(module, name).remove(module)
    return module


def remove_spectral_norm(module: AnyModule, name: str = "weight") -> AnyModule:
    """Make the weight a plain parameter again, with its present value."""
    _SpectralNorm.find(module, name).remove(module)
    return module


class WeightHook:
    """Computes the attribute `name` from those whose names add the `suffixes` to it."""

    name: str
    suffixes: ClassVar[tuple[str, ...]]

    def compute(self, *sources: Tensor) -> Tensor:
        raise NotImplementedError

    def sources(self, module: Module) -> list[Tensor]:
        return [getattr(module, self.name + suffix) for suffix in self.suffixes]

    def __call__(self, module: Module, args: object) -> None:
        setattr(module, self.name, self.compute(*self.sources(module)))

    def install(self, module: Module) -> None:
        delattr(module, self.name)
        setattr(module, self.name, self.compute(*self.sources(module)))
        module.register_forward_pre_hook(self)

    @classmethod
    def find(cls, module: Module, name: str) -> Self:
        for hook in module._forward_pre_hooks.values():
            if isinstance(hook, cls) and hook.name == name:
                return hook
        raise ValueError(f"{type(module).__name__} has no {cls.__name__.lstrip('_')} on {name!r}.")

    def remove(self, module: Module) -> None:
        sources, hooks = self.sources(module), module._forward_pre_hooks
        del hooks[next(key for key, hook in hooks.items() if hook is self)]
        for suffix in ("", *self.suffixes):
            delattr(module, self.name + suffix)
        setattr(module, self.name, Parameter(self.compute(*sources), sources[0].requires_grad))


class _WeightNorm(WeightHook):
    suffixes = ("_g", "_v")

    def __init__(self, name: str, dim: int | None) -> None:
        self.name, self.dim = name, dim

    def compute(self, *sources: Tensor) -> Tensor:
        return rescaled(*sources, dim=self.dim)


class _SpectralNorm(WeightHook):
    suffixes = ("_orig", "_u", "_v")

    def __init__(self, name: str, dim: int, iterations: int, eps: float) -> None:
        self.name, self.dim, self.iterations, self.eps = name, dim, iterations, eps

    def compute(self, *sources: Tensor) -> Tensor:
        return over_largest_singular_value(*sources, dim=self.dim)

    def __call__(self, module: Module, args: object) -> None:
        weight, u, v = self.sources(module)
        with no_grad():
            for _ in range(self.iterations * module.training):
                matrix = as_matrix(weight, self.dim)
                v.copy_(power_step(matrix.T, u, self.eps))
                u.copy_(power_step(matrix, v, self.eps))
        super().__call__(module, args)


def _parameter(module: Module, name: str) -> Parameter:
    weight = getattr(module, name, None)
    if not isinstance(weight, Parameter):
        raise ValueError(f"{type(module).__name__} has no parameter {name!r}, or not any more.")
    return weight
