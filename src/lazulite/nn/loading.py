"""Taking a module's state out, and putting it back whole or not at all."""

from __future__ import annotations

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Container, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lazulite.core.ir import dtypes
from lazulite.core.recording.grad_mode import no_grad
from lazulite.core.tensors import views, writes
from lazulite.core.tensors.tensor import Tensor, current_value, sync
from lazulite.nn.hooks import hooks_on
from lazulite.nn.parameter import (
    Parameter,
    Unshaped,
    UnshapedError,
    describe,
    fits,
    pattern_of,
    snapshot,
)
from lazulite.nn.structure import (
    Holder,
    Role,
    descendants,
    joined,
    members,
    tensors_of,
    visit_children,
)
from lazulite.ops.complex_tensor import ComplexTensor, as_real

EXTRA = "_extra_state"  # the key of what a module's `get_extra_state` returns
State = dict[str, Any]


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not (self.missing_keys or self.unexpected_keys):
            return "<All keys matched successfully>"
        return f"IncompatibleKeys(missing_keys={self[0]}, unexpected_keys={self[1]})"


def state_of(module: Any, destination: State | None, prefix: str, keep_vars: bool) -> State:
    """`Module.state_dict`. Each child adds its own entries, since a subclass may override that."""
    state: Any = destination
    if destination is None:
        state = OrderedDict()
        vars(state)["_metadata"] = {}  # where PyTorch keeps the version of each module
    metadata = getattr(state, "_metadata", {})[prefix[:-1]] = {"version": module._version}
    for hook in hooks_on(module, "state_dict_pre"):
        hook(module, prefix, keep_vars)
    module._save_to_state_dict(state, prefix, keep_vars)

    def add(name: str, child: Any) -> None:
        child.state_dict(destination=state, prefix=f"{prefix}{name}.", keep_vars=keep_vars)

    visit_children(module, "state_dict", add)
    for hook in hooks_on(module, "state_dict"):
        changed = hook(module, state, prefix, metadata)
        state = state if changed is None else changed
    if destination is None and not keep_vars:
        _check_shaped(state)
    return state


def _check_shaped(state: State) -> None:
    unshaped = [key for key, x in state.items() if isinstance(x, Unshaped)]
    if unshaped:
        raise UnshapedError(
            f"state_dict: these parameters have no shape yet: {', '.join(unshaped)}.\n"
            "  fix: call the model once, or give those layers their input sizes."
        )


def save_own(module: Any, state: State, prefix: str, keep_vars: bool) -> None:
    for name, x in _own_tensors(module).items():
        state[prefix + name] = x if keep_vars or isinstance(x, Unshaped) else x.detach()
    if hasattr(module, "get_extra_state"):
        state[prefix + EXTRA] = module.get_extra_state()


def _own_tensors(module: Holder) -> dict[str, Tensor]:
    """The parameters, and then the buffers that are saved."""
    found = tensors_of(module, Role.PARAMETER, Role.BUFFER)
    return dict(sorted(found, key=lambda pair: module._role_of(pair[0]) is Role.BUFFER))


def load(model: Any, saved: Mapping[str, Any], strict: bool, assign: bool) -> IncompatibleKeys:
    """`Module.load_state_dict`.

    Each module writes its tensors in turn, so that users' overrides and hooks see the new values.
    If anything then turns out not to fit, the old values are put back.
    """
    if not isinstance(saved, Mapping):
        raise TypeError(f"load_state_dict: expected a dict of tensors, not {type(saved).__name__}.")
    # The entries may be views of this very model, so take their values before the first write.
    state = {key: _as_it_is(x) if _is_shaped(x) else x for key, x in saved.items()}
    sync(*map(as_real, filter(_is_shaped, state.values())))
    modules = descendants(model, repeats=True)
    targets = {joined(path, n): x for path, m in modules for n, x in _own_tensors(m).items()}
    olds = [(x, _as_it_is(x)) for x in targets.values() if _is_shaped(x)]
    keys, errors = IncompatibleKeys([], []), []
    last: list[Callable[[], object]] = []  # changes that could not be undone

    try:
        errors += _broken_ties(targets, state)
        options = {"assign_to_params_buffers": assign, "postpone": last.append}
        _Load(getattr(saved, "_metadata", None) or {}, options, keys, errors).visit(
            model, state, ""
        )
        problems = [f"{key}: missing" for key in keys.missing_keys if strict]
        problems += [f"{key}: not in the model" for key in keys.unexpected_keys if strict]
        if problems or errors:
            heading = (
                f"load_state_dict: this does not fit {type(model).__name__}, which is unchanged."
            )
            raise RuntimeError("\n  ".join([heading, *problems, *errors]))
        sync()
    except BaseException:
        with no_grad():
            for x, old in olds:
                fitting = (x.shape, x.dtype) == (old.shape, old.dtype)
                (writes.assign if fitting else views.rebind)(x, old)
        raise
    for change in last:
        change()
    return keys


class _Load(NamedTuple):
    """A walk over a model that gives each module its part of the saved entries."""

    metadata: Mapping[str, State]  # by path, if the saved dict still has it
    options: State
    keys: IncompatibleKeys
    errors: list[str]

    def visit(self, module: Any, state: State, prefix: str) -> None:
        metadata = {**self.metadata.get(prefix[:-1], {}), **self.options}
        module._load_from_state_dict(state, prefix, metadata, True, *self.keys, self.errors)
        parts = _by_child(module, state, prefix)

        def enter(name: str, child: Any) -> None:
            self.visit(child, parts.pop(name, {}), f"{prefix}{name}.")

        visit_children(module, "load", enter)
        self.keys.unexpected_keys.extend(key for name in parts if name for key in parts[name])
        for hook in hooks_on(module, "load_state_dict"):
            hook(module, self.keys)


def load_own(
    module: Any, state: State, prefix: str, metadata: State, strict: bool, *lists: list[str]
) -> None:
    """`Module._load_from_state_dict`."""
    missing, unexpected, errors = lists
    for hook in hooks_on(module, "load_state_dict_pre"):
        hook(module, state, prefix, metadata, strict, *lists)
    postpone = metadata.get("postpone", lambda change: change())
    targets = _own_tensors(module)
    for name, target in targets.items():
        key, pattern = prefix + name, pattern_of(target)
        source: Any = state.get(key)
        if key not in state:
            missing += [key] * strict
        elif not _is_array(source):
            errors.append(f"{key}: a {type(source).__name__}, not a tensor")
        elif not fits(shape := tuple(source.shape), pattern):
            errors.append(f"{key}: shape {shape}, but the model has {describe(pattern)}")
        elif metadata.get("assign_to_params_buffers") and not isinstance(target, Unshaped):
            postpone(partial(_replace, module, name, target, _as_it_is(source)))
        elif isinstance(target, Unshaped):
            postpone(partial(_take, target, snapshot(source, target.dtype, target.device)))
        else:
            with no_grad():
                writes.assign(target, snapshot(source, target.dtype, target.device))
    known = set(targets)
    if hasattr(module, "set_extra_state"):
        known.add(EXTRA)
        if prefix + EXTRA in state:
            postpone(partial(module.set_extra_state, state[prefix + EXTRA]))
        else:
            missing += [prefix + EXTRA] * strict
    if strict:
        own = _by_child(module, state, prefix)[""]
        unexpected += [key for key in own if str(key)[len(prefix) :] not in known]


def _take(target: Tensor, source: Tensor) -> None:
    if isinstance(target, Unshaped):  # a tied one may have its shape by now
        target.become(source)


def _replace(module: Any, name: str, old: Tensor, new: Tensor) -> None:
    if name not in vars(module):  # it sits in a plain container
        views.rebind(old, new)
    else:
        trained = isinstance(old, Parameter)
        setattr(module, name, Parameter(new, old.requires_grad) if trained else new)


def _by_child(module: Holder, state: State, prefix: str) -> defaultdict[str, State]:
    """The entries under `prefix`, by the name of the child that they are for, or else under ""."""
    nested = any("." in str(key)[len(prefix) :] for key in state)
    children = dict(members(module, Holder)) if nested else {}
    parts: defaultdict[str, State] = defaultdict(dict)
    for key, x in state.items():
        if str(key).startswith(prefix):
            parts[_child_named_by(str(key)[len(prefix) :], children)][key] = x
    return parts


def _child_named_by(path: str, children: Container[str]) -> str:
    while path := path.rpartition(".")[0]:  # the name of a child in a plain list has dots itself
        if path in children:
            break
    return path


def _broken_ties(targets: Mapping[str, Tensor], state: State) -> list[str]:
    firsts: dict[int, str] = {}
    problems = []
    for key, target in targets.items():
        if _is_array(state.get(key)) and (first := firsts.setdefault(id(target), key)) != key:
            a, b = (snapshot(state[k], target.dtype, target.device) for k in (first, key))
            if a.shape != b.shape or not ((a == b) | ((a != a) & (b != b))).all():
                problems.append(f"{key}: differs from {first}, to which it is tied")
    return problems


def _is_array(x: Any) -> bool:
    return isinstance(x, Tensor | np.ndarray | np.generic) or hasattr(x, "__dlpack__")


def _is_shaped(x: Any) -> bool:
    return isinstance(x, Tensor) and not isinstance(x, Unshaped)


def _as_it_is(x: Any) -> Tensor:
    """The present value of a tensor or array, which later writes to that do not reach."""
    if isinstance(x, ComplexTensor):
        return ComplexTensor(_as_it_is(x.parts))
    if isinstance(x, Tensor):
        return Tensor(current_value(x))
    return snapshot(x, dtypes.as_dtype(np.asarray(x).dtype))
