"""The base class of optimizers: it walks the parameters, keeps the state and stores the results."""

from __future__ import annotations

import copy
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from lazulite.core import devices
from lazulite.core.autodiff.backward import has_failed
from lazulite.core.autodiff.factored import FACTORED_BYTES
from lazulite.core.devices import Device
from lazulite.core.errors import DeviceError, ShapeError
from lazulite.core.ir import dtypes
from lazulite.core.lines import warn_once
from lazulite.core.recording.grad_mode import enable_grad, no_grad
from lazulite.core.recording.tape import flush
from lazulite.core.recording.values import Failed
from lazulite.core.strictness import Difference
from lazulite.core.tensors.tensor import Tensor, current_value, history_of, spec_of, sync
from lazulite.core.tensors.views import apart
from lazulite.nn.hooks import Callback, Hook, Hooks, hooks_of, hooks_on
from lazulite.nn.module import Module, clear_gradients
from lazulite.nn.parameter import snapshot
from lazulite.ops.capture.actions import current
from lazulite.optim.groups import Group, Groups
from lazulite.optim.settings import ADDED_LATER, required
from lazulite.optim.stepping import users_step, with_hooks
from lazulite.optim.writes import Write, record_writes, replace

State = dict[str, Any]  # what an optimizer remembers about one parameter
Parameters = Module | Iterable[Tensor] | Iterable[tuple[str, Tensor]] | Iterable[Group]
Changes = list[tuple[Tensor, State]]  # the state that parameters get if a step takes effect


class Optimizer:
    """Trains a model, a list of its parameters, or groups such as `{"params": ..., "lr": 0.1}`.

    One that is given a model follows changes to it. A subclass defines `update`:

        class SignDescent(optim.Optimizer):
            def update(self, param, grad, state):
                return param - self.lr * grad.sign(), state

        opt = SignDescent(model, lr=0.01)

    Or, as in PyTorch, it defines a `step` that writes the parameters in place.
    """

    _registered_hooks: Hooks | None = None
    _updating: Group | None = None

    def __init_subclass__(cls) -> None:
        if "step" in vars(cls):
            cls.step = users_step(vars(cls)["step"])  # type: ignore[method-assign]

    def __init__(
        self, params: Parameters, lr: float | Mapping[str, Any] | None = None, **defaults: Any
    ) -> None:
        """The keywords are each group's default settings. A dict of them may stand for `lr`."""
        lr = defaults.pop("defaults", lr)  # PyTorch's name for that dict
        first = lr if isinstance(lr, Mapping) else {} if lr is None else {"lr": lr}
        self.defaults = {**first, **defaults}
        self.state: defaultdict[Tensor, State] = defaultdict(dict)
        self._groups = Groups()
        self._last_gradient: object = False  # a weak reference, after the first step
        self._failures = 0
        self._spends_gradients = False  # whether a step clears them, and so need not store them

        if isinstance(params, Tensor):
            raise TypeError(f"{type(self).__name__}: put the tensor in a list.")
        given: list[Any] = (
            [{"params": params}] if isinstance(params, Module | set) else list(params)
        )
        for group in given if given and isinstance(given[0], dict) else [{"params": given}]:
            self.add_param_group(group)
        if not any(group["params"] for group in self.param_groups):
            raise ValueError(f"{type(self).__name__}: there are no parameters to train.")

    def update(self, param: Tensor, grad: Tensor, state: State) -> tuple[Tensor, State]:
        """One parameter's new value and state. `self.lr` and `self.group` are its settings."""
        raise NotImplementedError(f"{type(self).__name__} does not define update().")

    @property
    def param_groups(self) -> list[Group]:
        """Each group's parameters and settings. A changed setting holds from the next step on."""
        groups = self._groups
        for watch in groups.watches:
            if watch.changed():
                groups.refresh()
                kept = {id(param) for group in groups.all for param in group["params"]}
                for param in [param for param in self.state if id(param) not in kept]:
                    del self.state[param]
                break
        return groups.all

    @param_groups.setter
    def param_groups(self, param_groups: list[Group]) -> None:
        # A wrapper round another optimizer shares its list, and often skips `__init__`.
        vars(self).setdefault("_groups", Groups()).replace(param_groups)

    @property
    def group(self) -> Group:
        """The group that `update` is working on; at other times, the first."""
        return self._updating or self.param_groups[0]

    @property
    def lr(self) -> float:
        """The learning rate of `group`. Setting it sets that of every group."""
        if not (Difference.RATE_ATTRIBUTE.holds() or self._updating or "lr" in vars(self)):
            raise AttributeError(f"{type(self).__name__} has no attribute 'lr'.")
        lr: float = vars(self)["lr"] if "lr" in vars(self) else self.group["lr"]
        return lr

    @lr.setter
    def lr(self, lr: float) -> None:
        if type(self).update is Optimizer.update or not Difference.RATE_ATTRIBUTE.holds():
            vars(self)["lr"] = lr  # written for PyTorch, where it is any attribute
            return
        for group in self.param_groups:
            group["lr"] = lr

    def add_param_group(self, param_group: Group) -> None:
        """Train more parameters, or a module, with the default settings but for those given."""
        if not isinstance(param_group, dict) or "params" not in param_group:
            raise TypeError('a group is a dict such as {"params": ..., "lr": 0.1}.')
        group = {"params": None, **self.defaults, **param_group}
        if lacking := [name for name, setting in group.items() if setting is required]:
            raise ValueError(f"{type(self).__name__}: needs a value for {', '.join(lacking)}.")
        self._check(group)
        if not Difference.COPIED_GROUPS.holds():
            param_group.update(group)
            group = param_group
        self._groups.add(group)

    def _check(self, group: Group) -> None:
        """Raise if a group's settings make no sense."""
        for name in ("lr", "eps", "momentum", "weight_decay"):
            if isinstance(group.get(name), Real | Tensor) and not group[name] >= 0:
                raise ValueError(f"{type(self).__name__}: {name} is 0 or more, not {group[name]}.")

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forget the gradients, which `backward()` would otherwise add to."""
        for group in self.param_groups:
            clear_gradients(group["params"], set_to_none)

    @with_hooks
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a gradient, and run the pending work.

        If any of that work raises, as for a bad label, no parameter or state changes.
        A `closure` is called first, and its result returned.
        """
        loss = None if closure is None else enable_grad(closure)()
        if self._failures != Failed.count:
            self._drop_failed_gradients()
        for turn in range(self._groups.turns):
            try:
                self._step(None, turn)
            except DeviceError:  # raised before anything is written
                self._step_on_each_device(turn)
        return loss

    def step_and_zero_grad(self) -> None:
        """`step()` and then `zero_grad()`. It saves memory, as no gradient has to be stored."""
        # A `step` that was overridden or wrapped may read the gradients after the update.
        self._spends_gradients = getattr(self.step, "__func__", None) is _BUILT_IN_STEP
        self._spends_gradients &= not self._registered_hooks
        try:
            self.step()
        finally:
            self._spends_gradients = False
        self.zero_grad()

    def _step_on_each_device(self, turn: int) -> None:
        """The step for parameters that have moved since the last one, or are on several devices."""
        sync()  # so that a bad label raises before the first of them changes
        for param, state in self.state.items():
            state |= {k: x.to(param.device) for k, x in state.items() if isinstance(x, Tensor)}
        for device in dict.fromkeys(param.device for param in self._parameters()):
            self._step(device, turn)

    def _step(self, only_on: Device | None, turn: int) -> None:
        if current.capture is not None:
            current.capture.require_reached(self)
        groups = self.param_groups
        chosen = [
            [param for param in group["params"] if param.grad is not None] for group in groups
        ]
        if self._groups.turns > 1:
            chosen = [self._due(params, turn) for params in chosen]
        if only_on is not None:
            chosen = [[param for param in params if param.device is only_on] for params in chosen]
        every = chosen[0] if len(chosen) == 1 else [param for params in chosen for param in params]
        if not every:
            sync()
            return
        self._warn_if_never_cleared(every)
        # Parameters that share a storage are updated one after another, as in PyTorch.
        for some in apart(every):
            writes: list[Write] = []
            changes: Changes = []
            ids = () if some is every else set(map(id, some))
            for group, params in zip(groups, chosen, strict=True):
                if params := [param for param in params if id(param) in ids] if ids else params:
                    self._prepare(group, params, writes, changes)
            record_writes(writes, (self.state, changes))
        del writes  # or the flush would store whatever they hold
        if self._spends_gradients and only_on is None and self._groups.turns == 1:
            self.zero_grad()
        flush()

    def _due(self, params: list[Tensor], turn: int) -> list[Tensor]:
        """The parameters that a group lists often enough to be updated on this turn of a step."""
        return [param for param, count in Counter(params).items() if count > turn]

    def _prepare(
        self, group: Group, params: list[Any], writes: list[Write], changes: Changes
    ) -> None:
        """Add one group's step to `writes` and `changes`."""
        try:
            self._updating = group
            with no_grad():
                results = [self.update(p, p.grad, dict(self.state.get(p, ()))) for p in params]
        finally:
            self._updating = None
        for param, (new, state) in zip(params, results, strict=True):
            if new.shape != param.shape:
                raise ShapeError(
                    f"{type(self).__name__}.update: gave {new.shape} for a parameter {param.shape}."
                )
            writes.append(Write(replace, [param], [new]))
            old = self.state.get(param, {})
            if current.capture is not None and _are_alike(old, state):
                # Written in place, so that a captured step leaves Python's state as it is.
                changed = [key for key, x in old.items() if isinstance(x, Tensor)]
                writes += [Write(replace, [old[key]], [state[key]]) for key in changed]
            else:
                changes.append((param, state))

    def __capture__(self, reach: Any) -> None:
        reach.probe(_refreshed, self, None, "param_groups")
        reach.undone.append(self.state)
        reach.methods(type(self))
        reach.mentioned(vars(self), but=("state",))
        reach.attribute(self, "_registered_hooks")
        reach.attribute(self._groups, "all")
        self._capture_settings(reach)

    def _capture_settings(self, reach: Any) -> None:
        """A rule in Python may depend on any setting, and on any state."""
        reach.item(vars(self), "state", "state")

    def _drop_failed_gradients(self) -> None:
        """Their error has been raised already, so they count as absent."""
        self._failures = Failed.count
        for param in self._parameters():
            if param.grad is not None and has_failed(param.grad):
                param.grad = None

    def _warn_if_never_cleared(self, params: list[Any]) -> None:
        for param in params:  # one whose gradient need not be computed just for this
            if spec_of(param).nbytes < FACTORED_BYTES:
                break
        leaf: Any = history_of(param)
        if (added_to := getattr(leaf, "added_to", None)) is not None:
            leaf.total = None  # the next backward() starts a new run
            if added_to is self._last_gradient:
                warn_once(
                    "these gradients include those of the previous step(), because backward() adds"
                    " to them. Call zero_grad() between steps."
                )
        self._last_gradient = weakref.ref(current_value(param.grad))

    def _parameters(self) -> list[Tensor]:
        return [param for group in self.param_groups for param in group["params"]]

    def state_dict(self) -> dict[str, Any]:
        """The settings and the state as they are now, with parameters named by their position."""
        flush()  # a signal handler may have interrupted a step, whose state is then still to come
        for hook in hooks_on(self, "state_dict_pre"):
            hook(self)
        numbers = {id(param): i for i, param in enumerate(self._parameters())}
        state = {numbers[id(p)]: self.state[p] for p in self._parameters() if self.state.get(p)}
        saved = {
            "state": {i: {k: _copied(x) for k, x in each.items()} for i, each in state.items()},
            "param_groups": [
                {**_settings(group), "params": [numbers[id(p)] for p in group["params"]]}
                for group in self.param_groups
            ],
        }
        return self._through_hooks("state_dict", saved)

    def _through_hooks(self, event: str, saved: dict[str, Any]) -> dict[str, Any]:
        for hook in hooks_on(self, event):
            saved = hook(self, saved) or saved
        return saved

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take up saved settings and state, even before the parameters have their shapes.

        If they do not fit, nothing changes.
        """
        state_dict = self._through_hooks("load_state_dict_pre", dict(state_dict))
        groups, saved_groups = self.param_groups, state_dict["param_groups"]
        ours, theirs = ([len(g["params"]) for g in each] for each in (groups, saved_groups))
        if ours != theirs:
            raise ValueError(
                f"load_state_dict: the saved groups have {theirs} parameters; these have {ours}."
            )
        for name in sorted(self.defaults.keys() - ADDED_LATER):
            if any(name not in group for group in saved_groups):
                raise ValueError(
                    f"load_state_dict: this is from another kind of optimizer: it has no {name}."
                )
        settings = [{**g, **_settings(s)} for g, s in zip(groups, saved_groups, strict=True)]
        for group in settings:
            self._check(group)
        numbers = [number for group in saved_groups for number in group["params"]]
        state = {
            param: self._loaded(param, state_dict["state"][number])
            for number, param in zip(numbers, self._parameters(), strict=True)
            if number in state_dict["state"]
        }
        for group, new in zip(groups, settings, strict=True):
            group.update(new)
        self.state.clear()
        self.state.update(state)
        self.__setstate__({"state": self.state, "param_groups": groups})
        for hook in hooks_on(self, "load_state_dict"):
            hook(self)

    def _loaded(self, param: Tensor, saved: State) -> State:
        return {key: _copied(x, param) for key, x in saved.items()}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_last_gradient": False, "_failures": 0}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """As in PyTorch, loading ends here too, so that a subclass can update an old state."""
        vars(self).update({name: x for name, x in state.items() if name != "param_groups"})
        if "param_groups" in state:
            self.param_groups = state["param_groups"]

    def register_step_pre_hook(self, hook: Callback) -> Hook:
        """Call `hook(optimizer, args, kwargs)` before each step. It may return other arguments."""
        return hooks_of(self).add("step_pre", hook)

    def register_step_post_hook(self, hook: Callback) -> Hook:
        """Call `hook(optimizer, args, kwargs)` after each step."""
        return hooks_of(self).add("step", hook)

    def register_state_dict_pre_hook(self, hook: Callback, prepend: bool = False) -> Hook:
        """Call `hook(optimizer)` before the state is gathered."""
        return hooks_of(self).add("state_dict_pre", hook, prepend)

    def register_state_dict_post_hook(self, hook: Callback, prepend: bool = False) -> Hook:
        """Call `hook(optimizer, state_dict)` on the gathered state. A result replaces it."""
        return hooks_of(self).add("state_dict", hook, prepend)

    def register_load_state_dict_pre_hook(self, hook: Callback, prepend: bool = False) -> Hook:
        """Call `hook(optimizer, state_dict)` before loading. A result replaces the state."""
        return hooks_of(self).add("load_state_dict_pre", hook, prepend)

    def register_load_state_dict_post_hook(self, hook: Callback, prepend: bool = False) -> Hook:
        """Call `hook(optimizer)` after loading."""
        return hooks_of(self).add("load_state_dict", hook, prepend)

    def __repr__(self) -> str:
        groups = ", ".join(str(_settings(group)) for group in self.param_groups)
        return f"{type(self).__name__}({groups})"


_BUILT_IN_STEP = Optimizer.step


def _refreshed(optimizer: Optimizer, _: None) -> int:
    return len(optimizer.param_groups)


def _are_alike(old: State, new: State) -> bool:
    """Whether two states differ only in the values of their tensors."""

    def outline(state: State) -> dict[str, Any]:
        return {k: spec_of(x) if isinstance(x, Tensor) else id(x) for k, x in state.items()}

    return outline(old) == outline(new)


def _settings(group: Group) -> Group:
    return {key: copy.deepcopy(value) for key, value in group.items() if key != "params"}


def _copied(x: Any, param: Tensor | None = None) -> Any:
    """An entry of a state, parted from later writes. It takes a parameter's device and floats."""
    if not isinstance(x, Tensor | np.ndarray):
        return copy.deepcopy(x)
    dtype = dtypes.as_dtype(x.dtype)
    if param is None:
        return snapshot(x, dtype, x.device if isinstance(x, Tensor) else devices.CPU)
    return snapshot(x, param.dtype if dtype.is_floating_point else dtype, param.device)
