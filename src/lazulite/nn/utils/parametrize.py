"""Computing a module's tensor from others, each time that it is read, to keep a constraint."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from lazulite.core.recording.grad_mode import no_grad
from lazulite.core.tensors import views
from lazulite.core.tensors.tensor import Tensor
from lazulite.nn.layers.containers import ModuleDict, ModuleList
from lazulite.nn.module import AnyModule, Module
from lazulite.nn.parameter import Parameter

__all__ = [
    "ParametrizationList", "cached", "is_parametrized", "register_parametrization",
    "remove_parametrizations", "type_before_parametrizations",
]  # fmt: skip


class ParametrizationList(ModuleList):
    """The modules that compute a tensor in turn, and what they start from.

    That is `original`; or `original0`, `original1` and so on, if the first takes several tensors.
    """

    def __init__(self, modules: Sequence[Module], original: Tensor, unsafe: bool = False) -> None:
        super().__init__(modules)
        self.unsafe = unsafe
        start = self._inverted(original)
        self.is_tensor = isinstance(start, Tensor)
        self.ntensors = 1 if self.is_tensor else len(start)
        if self.is_tensor and start is not original:
            views.rebind(original, start)  # the same object, which an optimizer may hold
        for name, x in zip(
            self._original_names(), [original] if self.is_tensor else start, strict=True
        ):
            if not isinstance(original, Parameter):
                self.register_buffer(name, x)
            else:
                setattr(self, name, x if self.is_tensor else Parameter(x, original.requires_grad))

    def _original_names(self) -> list[str]:
        return ["original"] if self.is_tensor else [f"original{i}" for i in range(self.ntensors)]

    def originals(self) -> list[Tensor]:
        """The tensors that are stored."""
        return [getattr(self, name) for name in self._original_names()]

    @no_grad
    def _inverted(self, value: Any, must: bool = False) -> Any:
        for module in reversed(list(self)):
            try:
                value = getattr(module, "right_inverse", _no_inverse)(value)
            except NotImplementedError:
                if must:
                    raise RuntimeError(f"{type(module).__name__} has no right_inverse.") from None
        return value

    @no_grad
    def right_inverse(self, value: Tensor) -> None:
        """Store what gives this value, by each module's `right_inverse`."""
        start = self._inverted(value, must=True)
        for x, new in zip(self.originals(), [start] if self.is_tensor else start, strict=True):
            x.copy_(new)

    def forward(self) -> Tensor:
        first, *rest = self
        x: Tensor = first(*self.originals())
        for module in rest:
            x = module(x)
        return x


def _no_inverse(value: Tensor) -> Tensor:
    raise NotImplementedError


def register_parametrization(
    module: AnyModule, tensor_name: str, parametrization: Module, *, unsafe: bool = False
) -> AnyModule:
    """Make `module.weight`, or another parameter or buffer, the result of a module.

        class Symmetric(nn.Module):
            def forward(self, x):
                return x.triu() + x.triu(1).T

        register_parametrization(nn.Linear(3, 3), "weight", Symmetric())

    If that has a `right_inverse`, the tensor keeps its value and can be assigned. Only with
    `unsafe` may the shape or type change.
    """
    lists, old = _lists(module), getattr(module, tensor_name, None)
    registered = tensor_name in lists or tensor_name in module._buffers
    if not (isinstance(old, Parameter) or (registered and old is not None)):
        raise ValueError(f"{type(module).__name__} has no parameter or buffer {tensor_name!r}.")
    before, shape = old.detach().clone(), old.shape
    parametrization.train(module.training)
    first = None if tensor_name in lists else ParametrizationList([parametrization], old, unsafe)
    if not unsafe:
        new = parametrization(old) if first is None else first()
        if (new.shape, new.dtype) != (shape, before.dtype):
            views.rebind(old, before)
            raise ValueError(
                f"the parametrization turns {tensor_name} from {before.dtype} {shape} into"
                f" {new.dtype} {new.shape}.\n  fix: pass unsafe=True, if that is meant."
            )
    if first is None:
        lists[tensor_name].append(parametrization)
    else:
        delattr(module, tensor_name)
        lists[tensor_name] = first
        _install(module, lists)
    return module


def remove_parametrizations(
    module: AnyModule, tensor_name: str, leave_parametrized: bool = True
) -> AnyModule:
    """Make a tensor plain again: with its present value, or else with the stored one."""
    lists = _lists(module)
    if tensor_name not in lists:
        raise ValueError(f"{type(module).__name__} has no parametrization of {tensor_name!r}.")
    stored, *others = lists[tensor_name].originals()
    if others and not leave_parametrized:
        raise ValueError(f"{tensor_name} is computed from several tensors, so it has no original.")
    if leave_parametrized:
        with no_grad():
            value = lists[tensor_name]()
        if others:
            stored = (
                Parameter(value, stored.requires_grad) if isinstance(stored, Parameter) else value
            )
        else:
            views.rebind(stored, value)
    del lists[tensor_name]
    _install(module, lists)
    if isinstance(stored, Parameter):
        module.register_parameter(tensor_name, stored)
    else:
        module.register_buffer(tensor_name, stored)
    return module


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Whether a tensor of the module, or any, has a parametrization."""
    return bool(_lists(module)) if tensor_name is None else tensor_name in _lists(module)


def type_before_parametrizations(module: Module) -> type[Module]:
    """The module's own class. While it is parametrized, it has a subclass of that."""
    kind: type[Module] = vars(type(module)).get("_unparametrized", type(module))
    return kind


class _Cache(threading.local):
    values: dict[Module, Tensor] | None = None


_cache = _Cache()


@contextmanager
def cached() -> Iterator[None]:
    """In this block, each parametrized tensor is computed only once."""
    outer = _cache.values
    try:
        _cache.values = {} if outer is None else outer
        yield
    finally:
        _cache.values = outer


def _lists(module: Module) -> ModuleDict:
    lists = vars(module).get("parametrizations")
    return lists if isinstance(lists, ModuleDict) else ModuleDict()


def _install(module: Module, lists: ModuleDict) -> None:
    """Give the module a property for each list. The class is new, as copies share the old one."""
    kind = type_before_parametrizations(module)
    if lists:
        module.add_module("parametrizations", lists)
        body = {name: _computed(name) for name in lists} | {"_unparametrized": kind}
        module.__class__ = type(f"Parametrized{kind.__name__}", (kind,), body)
    else:
        delattr(module, "parametrizations")
        module.__class__ = kind


def _computed(name: str) -> property:
    def get(module: Module) -> Tensor:
        steps, values = _lists(module)[name], {} if _cache.values is None else _cache.values
        if steps not in values:
            values[steps] = steps()
        return values[steps]

    return property(get, lambda module, value: _lists(module)[name].right_inverse(value))
