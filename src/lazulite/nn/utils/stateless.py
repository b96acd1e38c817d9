"""A module as a function of its parameters and buffers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from lazulite.core.tensors.tensor import Tensor
from lazulite.nn.module import Module
from lazulite.nn.structure import Role, descendants, joined, members
from lazulite.ops.joining import stack

__all__ = ["functional_call", "stack_module_state"]

_ROLES = "_declared_roles"


def _with(container: Any, path: list[str], x: Any) -> Any:
    """A copy of a list, tuple or dict, with `x` at a path within it."""
    if not path:
        return x
    if isinstance(container, dict):
        key = next(key for key in container if str(key) == path[0])
        copy = container.copy()
        copy[key] = _with(container[key], path[1:], x)
        return copy
    items, at = list(container), int(path[0])
    items[at] = _with(items[at], path[1:], x)
    return getattr(container, "_make", type(container))(items)


def functional_call(
    module: Module,
    parameter_and_buffer_dicts: Mapping[str, Tensor] | Sequence[Mapping[str, Tensor]],
    args: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """Call a module with these tensors, by `state_dict` key, in place of its own.

    A tied parameter is replaced under all its names. With `strict`, each one must be given.

    >>> functional_call(nn.Linear(2, 1), {"weight": lz.ones(1, 2), "bias": lz.ones(1)}, lz.ones(2))
    tensor([3.])
    """
    dicts: Any = parameter_and_buffer_dicts
    dicts = [dicts] if isinstance(dicts, Mapping) else dicts
    given = {name: x for each in dicts for name, x in each.items()}
    if len(given) < sum(map(len, dicts)):
        raise ValueError("functional_call: a name is in more than one of the dictionaries.")
    places = {
        joined(path, name): (owner, name, x)
        for path, owner in descendants(module, repeats=True)
        for name, x in members(owner, Tensor)
    }
    new: dict[Any, Tensor] = {}
    for key in given.keys() & places.keys():
        if new.setdefault(id(places[key][2]) if tie_weights else key, given[key]) is not given[key]:
            raise ValueError(
                f"functional_call: {key} is tied, but its names got different tensors."
            )
    chosen = {key: new.get(id(x) if tie_weights else key) for key, (_, _, x) in places.items()}
    if strict:
        state = [key for key, (owner, name, _) in places.items() if owner._role_of(name)]
        missing = [key for key in state if chosen[key] is None]
        if missing or (unknown := sorted(given.keys() - places.keys())):
            problem = f"lacks {missing}" if missing else f"has the unknown keys {unknown}"
            raise RuntimeError(f"functional_call: the state {problem}.")

    before: dict[tuple[int, str], tuple[dict[str, Any], Any]] = {}
    try:
        for key, (owner, name, _) in places.items():
            if (x := chosen[key]) is not None:
                (head, *path), fields = name.split("."), vars(owner)
                before.setdefault((id(owner), head), (fields, fields[head]))
                before.setdefault((id(owner), _ROLES), (fields, dict(owner._declared_roles)))
                if owner._role_of(head) is Role.PARAMETER:  # so that `parameters()` still finds it
                    owner._declare(head, Role.PARAMETER)
                fields[head] = _with(fields[head], path, x)
        args = () if args is None else args if isinstance(args, tuple) else (args,)
        return module(*args, **(kwargs or {}))
    finally:
        for (_, field), (fields, old) in before.items():
            fields[field] = old


def stack_module_state(models: Sequence[Module]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The parameters and the buffers of like models, each stacked into a new leaf, for `vmap`."""
    if len({(type(model), model.training) for model in models}) != 1:
        raise ValueError("stack_module_state: needs models of one class, and in one mode.")

    def stacked(states: list[dict[str, Any]]) -> dict[str, Tensor]:
        return {
            name: stack([state[name].detach() for state in states]).requires_grad_(x.requires_grad)
            for name, x in states[0].items()
        }

    parameters = stacked([dict(model.named_parameters()) for model in models])
    return parameters, stacked([dict(model.named_buffers()) for model in models])
