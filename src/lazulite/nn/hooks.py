"""Functions that users register to run before and after a call, a gradient, a save or a load."""

from __future__ import annotations

import uuid
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self, overload

from lazulite.autograd.function import Function
from lazulite.core.recording.grad_mode import is_grad_enabled
from lazulite.core.strictness import Difference
from lazulite.core.tensors.tensor import Tensor

Callback = Callable[..., Any]
Gradients = tuple[Tensor | None, ...]


class Hook:
    """A registered function. `remove()`, or the end of a `with` block, takes it off again."""

    def __init__(self, hooks: Hooks, event: str) -> None:
        self.id = uuid.uuid4().int  # a counter would repeat in a process that unpickles the hooks
        self._hooks, self._event = hooks, event

    def remove(self) -> None:
        self._hooks.tables[self._event].pop(self.id, None)
        self._hooks.options.pop(self.id, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.remove()


class Hooks:
    """An object's hooks, by event. A hook that is a module does not become a part of its owner."""

    def __init__(self) -> None:
        self.tables: defaultdict[str, OrderedDict[int, Callback]] = defaultdict(OrderedDict)
        self.options: dict[int, dict[str, bool]] = {}

    def add(self, event: str, function: Callback, prepend: bool = False, **options: bool) -> Hook:
        hook = Hook(self, event)
        self.tables[event][hook.id] = function
        self.tables[event].move_to_end(hook.id, last=not prepend)
        self.options[hook.id] = options
        return hook

    def on(self, event: str) -> list[Callback]:
        """The functions in order, as a copy: one may remove itself while it runs."""
        return list(self.tables[event].values())

    def with_options(self, event: str) -> Iterator[tuple[Callback, dict[str, bool]]]:
        return iter([(f, self.options.get(key, {})) for key, f in self.tables[event].items()])

    def __bool__(self) -> bool:
        return any(self.tables.values())


class Table:
    """One event's hooks as an attribute, under PyTorch's name, such as `module._forward_hooks`."""

    def __init__(self, event: str) -> None:
        self.event = event

    @overload
    def __get__(self, owner: None, kind: type) -> Self: ...
    @overload
    def __get__(self, owner: object, kind: type) -> OrderedDict[int, Callback]: ...
    def __get__(self, owner: object, kind: type) -> Any:
        return self if owner is None else hooks_of(owner).tables[self.event]

    def __set__(self, owner: object, table: OrderedDict[int, Callback]) -> None:
        hooks_of(owner).tables[self.event] = OrderedDict(table)


class WithoutOwner:
    """A hook that is not passed the module. Unlike a closure, it is copied with the module."""

    def __init__(self, function: Callback) -> None:
        self.function = function

    def __call__(self, owner: object, *args: Any) -> Any:
        return self.function(*args)


class WithoutInputGradients(WithoutOwner):
    """For PyTorch's older backward hook, whose `grad_input` is that of the module's last kernel."""

    def __call__(self, owner: object, *args: Any) -> Any:
        return self.function(owner, self, args[1])

    def __getitem__(self, index: int) -> None:
        Difference.FULL_BACKWARD_HOOKS.refuse("use register_full_backward_hook.")
        raise IndexError(index)


def hooks_of(owner: object) -> Hooks:
    """The hooks of a module or an optimizer. Until this is called, it has none to check."""
    hooks: Hooks = vars(owner).setdefault("_registered_hooks", Hooks())
    return hooks


def hooks_on(owner: object, event: str) -> list[Callback]:
    hooks = vars(owner).get("_registered_hooks")
    return hooks.on(event) if hooks else []


def call(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`module.forward`, with the module's forward and backward hooks around it."""
    hooks = hooks_of(module)
    after, out = None, None

    def finish(hook: Callback, options: dict[str, bool]) -> Any:
        given = (args, kwargs) if options.get("with_kwargs") else (args,)
        changed = hook(module, *given, out)
        return out if changed is None else changed

    try:
        for hook, options in hooks.with_options("forward_pre"):
            if options.get("with_kwargs"):
                args, kwargs = hook(module, args, kwargs) or (args, kwargs)
            elif (changed := hook(module, args)) is not None:
                args = changed if isinstance(changed, tuple) else (changed,)
        watched = is_grad_enabled() and (hooks.on("backward") or hooks.on("backward_pre"))
        backward = _Backward(module, hooks, args) if watched else None
        if backward:
            args = _intercepted(args, backward.reach_inputs)
        out = module.forward(*args, **kwargs)
        after = hooks.with_options("forward")
        for entry in after:
            out = finish(*entry)
    except Exception:
        for hook, options in after or hooks.with_options("forward"):
            if options.get("always_call"):
                finish(hook, options)
        raise
    if backward is None:
        return out
    if isinstance(out, tuple):
        return getattr(out, "_make", tuple)(_intercepted(out, backward.reach_outputs))
    return _intercepted((out,), backward.reach_outputs)[0]


class _Backward:
    """The backward hooks of one call of a module."""

    def __init__(self, module: Any, hooks: Hooks, args: Sequence[Any]) -> None:
        self.module = module
        self.before, self.after = hooks.on("backward_pre"), hooks.on("backward")
        self.arity, self.has_inputs = len(args), any(map(_has_history, args))
        self.grad_output: Gradients | None = None

    def reach_outputs(self, grads: Gradients) -> Gradients:
        for hook in self.before:
            grads = _replaced(grads, hook(self.module, grads))
        self.grad_output = grads
        if not self.has_inputs:  # the pass goes no further, so this is the last chance
            self.reach_inputs((None,) * self.arity)
        return grads

    def reach_inputs(self, grads: Gradients) -> Gradients:
        grad_output, self.grad_output = self.grad_output, None
        for hook in () if grad_output is None else self.after:
            grads = _replaced(grads, hook(self.module, grads, grad_output))
        return grads


def _replaced(grads: Gradients, result: Any) -> Gradients:
    if result is None:
        return grads
    if not isinstance(result, tuple | list) or len(result) != len(grads):
        raise RuntimeError(f"a backward hook returns None or a tuple of {len(grads)} gradients.")
    return tuple(result)


def _has_history(x: Any) -> bool:
    return isinstance(x, Tensor) and x.requires_grad


def _intercepted(values: Sequence[Any], rule: Callable[[Gradients], Gradients]) -> tuple[Any, ...]:
    """The same values, but their gradients pass through `rule`, with None for a constant's."""
    tracked = [i for i, x in enumerate(values) if _has_history(x)]
    count = len(values)

    def on_tracked(grads: Gradients) -> Gradients:
        every = rule(tuple(map(dict(zip(tracked, grads, strict=True)).get, range(count))))
        return tuple(every[i] for i in tracked)

    copies = BackwardHook.apply(on_tracked, *(values[i] for i in tracked)) if tracked else ()
    new = dict(zip(tracked, copies, strict=True))
    return tuple(new.get(i, x) for i, x in enumerate(values))


class BackwardHook(Function):
    @staticmethod
    def forward(ctx: Any, rule: Callable[[Gradients], Gradients], *tensors: Tensor) -> Any:
        ctx.rule = rule
        ctx.set_materialize_grads(False)
        return tensors

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        return None, *ctx.rule(grads)
