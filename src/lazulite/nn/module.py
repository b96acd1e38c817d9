"""The base class of layers and models."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import repeat
from typing import TYPE_CHECKING, Annotated, Any, Protocol, Self, TypeAlias, TypeVar

from numpy import ndarray

from lazulite.core import devices
from lazulite.core.arrays import is_pytorch, unwrapped
from lazulite.core.errors import DeviceError, DTypeError, ShapeError
from lazulite.core.ir import dtypes
from lazulite.core.ir.dtypes import DType
from lazulite.core.ir.primitives import filled
from lazulite.core.recording.grad_mode import no_grad
from lazulite.core.recording.tape import local
from lazulite.core.strictness import Difference
from lazulite.core.tensors import placement, views
from lazulite.core.tensors.tensor import Tensor, from_array
from lazulite.core.tensors.writes import mark_as_buffer
from lazulite.nn import hooks, init, loading, printing
from lazulite.nn.hooks import Callback, Hook, Hooks, hooks_of
from lazulite.nn.parameter import Parameter, Rule, Unshaped, snapshot
from lazulite.nn.registry import Registry, UnsavedBuffers
from lazulite.nn.structure import (
    Holder,
    Role,
    descendants,
    is_structure,
    joined,
    members,
    note_change,
    role_shown_by,
    tensors_of,
    visit_children,
)
from lazulite.nn.training_flag import TrainingFlag
from lazulite.ops.capture.actions import current
from lazulite.ops.complex_tensor import as_real

_BUFFERS = (Role.BUFFER, Role.UNSAVED_BUFFER)
_Output = TypeVar("_Output", covariant=True)
AnyModule = TypeVar("AnyModule", bound="Module")  # unlike `Self`, Jedi follows this to a subclass


class _HasForward(Protocol[_Output]):
    """Through this, type checkers give `model(x)` the type that the model's `forward` returns."""

    @property
    def forward(self) -> Callable[..., _Output]: ...


# Jedi cannot match a protocol. It skips this alias, and then follows the call to `forward` itself.
_Calling: TypeAlias = Annotated[_HasForward[_Output], "a module"]


class Module(Holder):
    """A function with parameters. Make its layers in `__init__`, and call them in `forward`.

    Layers and parameters are ordinary attributes, or sit in plain lists, tuples and dicts.

        class Gated(nn.Module):
            def __init__(self, width):
                super().__init__()
                self.value, self.gate = nn.Linear(width), nn.Linear(width)

            def forward(self, x):
                return self.value(x) * self.gate(x).sigmoid()
    """

    training = TrainingFlag()
    _frozen = False
    _only_scales = False  # as a norm's weight does, whatever its number of dimensions
    _registered_hooks: Hooks | None = None
    _arguments = ""  # of the constructor, for printing

    # PyTorch's own attributes, which much code reads and writes.
    _modules, _parameters = Registry(Role.MODULE), Registry(Role.PARAMETER)
    _buffers, _non_persistent_buffers_set = Registry(*_BUFFERS), property(UnsavedBuffers)
    _forward_pre_hooks, _forward_hooks = hooks.Table("forward_pre"), hooks.Table("forward")
    _backward_pre_hooks, _backward_hooks = hooks.Table("backward_pre"), hooks.Table("backward")
    _version = 1  # of the layout of the state dict; `_load_from_state_dict` is told the saved one

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        module = super().__new__(cls)
        object.__setattr__(module, "_arguments", printing.plain_arguments(args, kwargs))
        return module

    def __init__(self) -> None:
        pass

    if TYPE_CHECKING:
        forward: Callable[..., Any]
        """What the module computes. Call the module itself rather than this."""
    else:

        def forward(self, *args, **kwargs):
            """What the module computes. Call the module itself rather than this."""
            raise NotImplementedError(f"{type(self).__name__} does not define forward().")

    if TYPE_CHECKING:

        def __call__(self: _Calling[_Output], *args: Any, **kwargs: Any) -> _Output:
            """Run `forward`, and the module's hooks. NumPy arrays become tensors."""
            return self.forward(*args, **kwargs)

    else:

        def __call__(self, *args, **kwargs):
            # A step comes here once for each layer, so the usual case makes no other call.
            for x in args:
                if type(x) is not Tensor and (isinstance(x, ndarray) or is_pytorch(x)):
                    args = tuple(map(self._accept, args, repeat(args)))
                    break
            tape = local.tape
            outermost = not tape.in_module
            try:
                if outermost:
                    tape.passing(id(self))
                    tape.in_module = True
                if not kwargs and self._registered_hooks is None:
                    out = self.forward(*args)
                else:
                    # A comprehension would make `self` and `args` cells, which slows every call.
                    kwargs = dict(
                        zip(kwargs, map(self._accept, kwargs.values(), repeat(args)), strict=True)
                    )
                    if self._registered_hooks:
                        out = hooks.call(self, args, kwargs)
                    else:
                        out = self.forward(*args, **kwargs)
            except (ShapeError, DTypeError, DeviceError) as error:
                _locate(error, self, outermost)
                raise
            finally:
                if outermost:
                    tape.in_module = False
            return out

    def _accept(self, x: Any, args: tuple[Any, ...] = ()) -> Any:
        """An array as a tensor, on the device of the parameters or else of the other arguments.

        NumPy's default float64 gives way to the parameters' type.
        """
        if (
            not isinstance(x := unwrapped(x), ndarray)
            or (x.dtype.kind not in "biuf" and x.dtype.name != "bfloat16")
            or not Difference.ARRAY_INPUT.holds()
        ):
            return x
        wide = dtypes.as_dtype(x.dtype) is dtypes.float64
        if len(devices.opened) == 1 and not wide:  # the search for a parameter is slow
            return placement.accepted(x, devices.CPU)
        param = next((p for p in self.parameters() if p.dtype.is_floating_point), None)
        if param is not None and wide:
            return from_array(x, param.dtype, param.device)
        return placement.accepted(x, placement.home(args) if param is None else param.device)

    def __setattr__(self, name: str, value: Any) -> None:
        old = getattr(self, name, None) if name in vars(self) else None
        if isinstance(old, Parameter) and not (value is None or is_structure(value)):
            raise TypeError(
                f"{name!r} is a parameter, and a {type(value).__name__} in its place would not be"
                f" trained.\n  fix: assign nn.Parameter(...), or write {name}.copy_(...) inside"
                " `with lz.no_grad():`."
            )
        if isinstance(value, Tensor) and "_as_buffer" in vars(value):
            self.register_buffer(name, value, vars(value).pop("_as_buffer"))
            return
        if self._declared_roles.get(name) in _BUFFERS and isinstance(value, Tensor):
            mark_as_buffer(value)
            if value is not old and local.tape.in_module:
                local.tape.transaction.restore_on_error(vars(self), name)
        role, declared = role_shown_by(value), name in self._declared_roles
        if role and old is None and not declared and not Difference.KEPT_PLACE.holds():
            vars(self).pop(name, None)
        object.__setattr__(self, name, value)
        if role:
            self._note_assigned(name)
        if role and declared:
            self._declare(name, None)
        elif value is None and role_shown_by(old):  # an empty place, as in PyTorch's dicts
            self._declare(name, role_shown_by(old))
        if value is not old and (is_structure(value) or is_structure(old)):
            note_change()

    def __capture__(self, reach: Any) -> None:
        vars(self).setdefault("training", True)  # so that a first `train()` is no change
        reach.attribute(self, "training")
        reach.instance(self)

    def __delattr__(self, name: str) -> None:
        object.__delattr__(self, name)
        vars(self).get("_assigned", set()).discard(name)
        if name in self._declared_roles:
            self._declare(name, None)
        note_change()

    def add_module(self, name: str, module: Module | None) -> None:
        """Set an attribute to a module."""
        setattr(self, name, module)
        if module is None:
            self._register(name, None, Role.MODULE)

    register_module = add_module

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Set an attribute to a parameter."""
        if not (param is None or isinstance(param, Parameter)):
            raise TypeError(
                f"register_parameter: {name!r} is a {type(param).__name__}, not a Parameter."
            )
        self._register(name, param, Role.PARAMETER)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Keep a tensor that is not trained, but is converted by `to` and, if persistent, saved."""
        if isinstance(tensor, Parameter):  # by its type alone, it would be trained
            tensor = tensor.detach()
        setattr(self, name, tensor)
        self._declare(name, Role.BUFFER if persistent else Role.UNSAVED_BUFFER)
        if tensor is not None:
            mark_as_buffer(tensor)

    def register_forward_pre_hook(
        self, hook: Callback, *, prepend: bool = False, with_kwargs: bool = False
    ) -> Hook:
        """Call `hook(module, args)` before `forward`. A result replaces the arguments.

        With `with_kwargs`, it is `hook(module, args, kwargs)`, and a result is a pair of those.
        """
        return hooks_of(self).add("forward_pre", hook, prepend, with_kwargs=with_kwargs)

    def register_forward_hook(
        self,
        hook: Callback,
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> Hook:
        """Call `hook(module, args, output)` after `forward`. A result replaces the output.

        With `with_kwargs`, it is `hook(module, args, kwargs, output)`. With `always_call`, it runs
        even if `forward` raises, and the output is then None.
        """
        options = {"with_kwargs": with_kwargs, "always_call": always_call}
        return hooks_of(self).add("forward", hook, prepend, **options)

    def register_full_backward_pre_hook(self, hook: Callback, prepend: bool = False) -> Hook:
        """Call `hook(module, grad_output)` as gradients reach the outputs. It may return others."""
        return hooks_of(self).add("backward_pre", hook, prepend)

    def register_full_backward_hook(self, hook: Callback, prepend: bool = False) -> Hook:
        """Call `hook(module, grad_input, grad_output)`. A result replaces `grad_input`.

        Both are tuples: one entry for each positional argument and each output, which is None for
        whatever has no gradient.
        """
        return hooks_of(self).add("backward", hook, prepend)

    def register_backward_hook(self, hook: Callback) -> Hook:
        """The older name of `register_full_backward_hook`."""
        if not Difference.FULL_BACKWARD_HOOKS.holds() and (self._modules or self._parameters):
            hook = hooks.WithoutInputGradients(hook)
        return self.register_full_backward_hook(hook)

    def get_submodule(self, target: str) -> Module:
        """The module at a path such as "body.0"."""
        module, path = self, target
        while path and isinstance(child := vars(module).get(path.partition(".")[0]), Module):
            module, path = child, path.partition(".")[2]
        found = dict(descendants(module, repeats=True)).get(path) if path else module
        if found is None:
            raise AttributeError(f"{type(self).__name__} has no module at {target!r}.")
        return found

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Put a module at a path such as "body.0". With `strict`, one must be there already."""
        if not target:
            raise ValueError("set_submodule: the path is empty.")
        if strict:
            self.get_submodule(target)
        path, _, name = target.rpartition(".")
        setattr(self.get_submodule(path), name, module)

    def get_parameter(self, target: str) -> Parameter:
        """The parameter at a path such as "body.0.weight"."""
        return self._tensor_at(target, "parameter", Role.PARAMETER)

    def get_buffer(self, target: str) -> Tensor:
        """The buffer at a path such as "norm.running_mean"."""
        return self._tensor_at(target, "buffer", *_BUFFERS)

    def _tensor_at(self, target: str, noun: str, *roles: Role) -> Any:
        named = self._named_members(lambda m: tensors_of(m, *roles), remove_duplicate=False)
        found = next((x for path, x in named if path == target), None)
        if found is None:
            raise AttributeError(f"{type(self).__name__} has no {noun} at {target!r}.")
        return found

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The modules that this one holds itself, with their names."""
        return _once_each(members(self, Module))

    def children(self) -> Iterator[Module]:
        """The modules of `named_children`."""
        return (child for _, child in self.named_children())

    def named_modules(
        self, memo: set[Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """This module and all below it, with their paths, but for those in `memo`."""
        every = descendants(self, prefix, repeats=not remove_duplicate)
        return ((path, m) for path, m in every if m not in memo) if memo else every

    def modules(self, remove_duplicate: bool = True) -> Iterator[Module]:
        """The modules of `named_modules`."""
        return (module for _, module in descendants(self, repeats=not remove_duplicate))

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """Each parameter with its path. By default, a tied one comes once."""
        options = prefix, recurse, remove_duplicate
        return self._named_members(lambda module: tensors_of(module, Role.PARAMETER), *options)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """The tensors of `named_parameters`."""
        return (param for _, param in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """Each registered buffer with its path. By default, a shared one comes once."""
        options = prefix, recurse, remove_duplicate
        return self._named_members(lambda module: tensors_of(module, *_BUFFERS), *options)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """The tensors of `named_buffers`."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def _named_members(
        self,
        get_members_fn: Callable[[Module], Iterable[tuple[str, Any]]],
        prefix: str = "",
        recurse: bool = True,
        remove_duplicate: bool = True,
    ) -> Iterator[tuple[str, Any]]:
        modules = descendants(self, prefix, not remove_duplicate) if recurse else [(prefix, self)]
        named = (
            (joined(path, name), x)
            for path, module in modules
            for name, x in get_members_fn(module)
            if x is not None
        )
        return _once_each(named) if remove_duplicate else named

    def state_dict(
        self, destination: dict[str, Any] | None = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """A view of each parameter and buffer, by path. `copy.deepcopy` it to keep these values.

        With `keep_vars`, it holds the parameters themselves. A module that defines
        `get_extra_state()` and `set_extra_state(state)` has other data saved as well.
        """
        return loading.state_of(self, destination, prefix, keep_vars)

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        """Add this module's own entries, but not those of its children. A subclass may override."""
        loading.save_own(self, destination, prefix, keep_vars)

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> loading.IncompatibleKeys:
        """Copy in saved tensors or arrays. If any does not fit, nothing changes.

        With `strict=False`, missing and unexpected keys are returned rather than raised. With
        `assign`, the model gets new parameters, of the saved tensors' types and devices.
        """
        return loading.load(self, state_dict, strict, assign)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Load this module's own entries. A subclass may override it, and rename keys first."""
        lists = missing_keys, unexpected_keys, error_msgs
        loading.load_own(self, state_dict, prefix, local_metadata, strict, *lists)

    def register_state_dict_pre_hook(self, hook: Callback) -> Hook:
        """Call `hook(module, prefix, keep_vars)` before this module's state is gathered."""
        return hooks_of(self).add("state_dict_pre", hook)

    def register_state_dict_post_hook(self, hook: Callback) -> Hook:
        """Call `hook(module, state_dict, prefix, local_metadata)`, which may change the dict."""
        return hooks_of(self).add("state_dict", hook)

    def register_load_state_dict_pre_hook(self, hook: Callback) -> Hook:
        """Call `hook(module, state_dict, prefix, ...)` before this module's entries are loaded.

        The rest are `local_metadata, strict, missing_keys, unexpected_keys, error_msgs`.
        """
        return hooks_of(self).add("load_state_dict_pre", hook)

    def register_load_state_dict_post_hook(self, hook: Callback) -> Hook:
        """Call `hook(module, incompatible_keys)` after loading. It may edit the two lists."""
        return hooks_of(self).add("load_state_dict", hook)

    _register_state_dict_hook = register_state_dict_post_hook

    def _register_load_state_dict_pre_hook(self, hook: Callback, with_module: bool = False) -> Hook:
        adapted = hook if with_module else hooks.WithoutOwner(hook)
        return self.register_load_state_dict_pre_hook(adapted)

    def initialize(self, rule: Rule) -> Self:
        """Redraw the weights, now or when they get their shape, and make the biases zero.

        `rule(weight)` fills a tensor in place, as `nn.init.xavier_uniform_` does. It is used for
        parameters of two or more dimensions; others, such as a norm's scale, keep their values.
        """
        scales = {id(p) for m in self.modules() if m._only_scales for p in m.parameters(False)}
        for path, param in self.named_parameters():
            if "bias" in path.rpartition(".")[2].split("_"):
                param._redraw(init.zeros_)
            elif param.ndim > 1 and id(param) not in scales:
                param._redraw(rule)
        return self

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call a function on each module, children first."""
        for module in _children_first(self, set()):
            fn(module)
        return self

    def train(self: AnyModule, mode: bool = True) -> AnyModule:
        """Switch dropout and the like on or off, here and below. Frozen modules stay off."""
        if not isinstance(mode, bool):
            raise ValueError(f"train: the mode is True or False, not {mode!r}.")
        self.training = mode and not self._frozen
        visit_children(self, "train", lambda _, child: child.train(mode))
        return self

    def eval(self: AnyModule) -> AnyModule:
        """`train(False)`."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Start or stop taking gradients for every parameter. See also `freeze`."""
        for param in self.parameters():
            param.requires_grad_(requires_grad)
        return self

    def freeze(self) -> Self:
        """Stop training this module: it takes no gradients, and stays in eval mode."""
        for module in self.modules():
            module._frozen = True
        self.zero_grad()
        return self.requires_grad_(False).eval()

    def unfreeze(self) -> Self:
        """Take gradients again, and follow the next `train()`."""
        for module in self.modules():
            module._frozen = False
        return self.requires_grad_(True)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forget the parameters' gradients."""
        clear_gradients(self.parameters(), set_to_none)

    def to(
        self: AnyModule, *targets: Any, device: Any = None, dtype: Any = None, **hints: Any
    ) -> AnyModule:
        """Move to a device, or convert floating-point parameters and buffers, in place.

        A target is a device, a type, or a tensor whose device and type to take.
        """
        if hints.keys() - {"non_blocking", "memory_format"}:
            raise TypeError(f"to: unsupported arguments {sorted(hints)}.")
        for target in targets:
            if isinstance(target, Tensor):
                device, dtype = target.device, target.dtype
            elif isinstance(target, DType):
                dtype = target
            else:
                device = target
        device = None if device is None else devices.device(device)
        if dtype is not None:
            dtype = dtypes.as_dtype(dtype)
            if not dtype.is_floating_point:
                raise DTypeError(f"to: a module converts to floating-point types, not {dtype}.")

        def wanted(x: Tensor) -> tuple[DType, devices.Device]:
            return dtype if dtype and x.dtype.is_floating_point else x.dtype, device or x.device

        def converted(x: Tensor) -> Tensor:
            return x if wanted(x) == (x.dtype, x.device) else snapshot(x, *wanted(x))

        tensors = (*self.parameters(), *self.buffers())
        for kind, place in map(wanted, tensors):  # before any of them changes
            place.check(kind)
        for x in tensors:
            if isinstance(x, Unshaped):
                x._dtype, x._device = wanted(x)
        self._apply(converted)
        return self

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Give each parameter, gradient and buffer the value `fn(x)`. `to` comes through here."""
        if recurse:
            visit_children(self, "apply", lambda _, child: child._apply(fn))
        with no_grad():
            for name, x in tensors_of(self, Role.PARAMETER, *_BUFFERS):
                if isinstance(x, Unshaped) or (new := fn(x)) is x:
                    continue
                if self._role_of(name) in _BUFFERS and not Difference.CONVERTED_BUFFERS.holds():
                    setattr(self, name, new)
                else:
                    views.rebind(as_real(x), as_real(new))
                    x.grad = None if x.grad is None else fn(x.grad)
        return self

    def to_empty(self, *, device: Any, recurse: bool = True) -> Self:
        """Move to a device without the values: every parameter and buffer becomes zeros."""
        return self._apply(lambda x: x.new_zeros(x.shape, device=device), recurse)

    def cpu(self: AnyModule) -> AnyModule:
        """`to("cpu")`."""
        return self.to("cpu")

    def cuda(self: AnyModule, device: Any = None) -> AnyModule:
        """`to("cuda")`, or to the GPU with this number or name."""
        return self.to("cuda" if device is None else device)

    def float(self) -> Self:
        """`to(lz.float32)`."""
        return self.to(dtypes.float32)

    def double(self) -> Self:
        """`to(lz.float64)`."""
        return self.to(dtypes.float64)

    def half(self) -> Self:
        """`to(lz.float16)`."""
        return self.to(dtypes.float16)

    def bfloat16(self) -> Self:
        """`to(lz.bfloat16)`."""
        return self.to(dtypes.bfloat16)

    def type(self, dst_type: Any) -> Self:
        """`to(dtype=dst_type)`."""
        return self.to(dtype=dst_type)

    def share_memory(self) -> Self:
        """Move the parameters and buffers into memory that child processes share."""
        return self._apply(Tensor.share_memory_)

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """Does nothing, since every model is compiled."""

    def _get_name(self) -> str:
        return type(self).__name__

    def extra_repr(self) -> str:
        """The arguments to print. By default, those of the constructor, if they were plain."""
        return self._arguments

    def _printed(self) -> list[tuple[str, Any]]:
        """What to print inside this module, each with the keyword to go before it, if any."""
        return members(self, Module | Parameter)

    def __repr__(self) -> str:
        return printing.show(self)


def Buffer(data: Tensor, *, persistent: bool = True) -> Tensor:
    """A tensor that a module registers as a buffer: `self.count = nn.Buffer(lz.zeros(()))`."""
    buffer = data.detach()
    vars(buffer)["_as_buffer"] = persistent
    return buffer


def as_input(module: Module, x: Any) -> Any:
    """An argument as the module's `forward` would get it: an array becomes a tensor."""
    return module._accept(x)


def clear_gradients(params: Any, set_to_none: bool) -> None:
    if current.capture is not None and set_to_none:
        current.capture.note_cleared(params := list(params))
    for param in params:
        if set_to_none or param.grad is None:
            param.grad = None
        else:
            grad = param.grad = param.grad.detach() if param.grad.requires_grad else param.grad
            grad.copy_(filled(grad, 0))  # in place, for whatever shares its memory


def _once_each(named: Any) -> Iterator[Any]:
    seen = set()
    for name, x in named:
        if id(x) not in seen:
            seen.add(id(x))
            yield name, x


def _children_first(module: Module, seen: set[int]) -> Iterator[Module]:
    seen.add(id(module))
    for child in module.children():
        if id(child) not in seen:
            yield from _children_first(child, seen)
    yield module


def _locate(error: Exception, module: Module, outermost: bool) -> None:
    """Name the module that raised an error in its message, with its path as the calls unwind."""
    cause, fix, remedy = str(error).partition("\n  fix:")
    if "\n  in: " not in cause:
        vars(error)["raised_in"] = module
    if (culprit := vars(error).get("raised_in")) is None:
        return
    path = next((path for path, m in descendants(module) if m is culprit), None)
    if path is not None:
        place = f"{type(module).__name__}.{path}, " * bool(path) + printing.heading(culprit)
        cause = cause.partition("\n  in: ")[0]
        error.args = (f"{cause}\n  in: {place}{fix}{remedy}",)
    if outermost:
        del vars(error)["raised_in"]  # so that the error can be pickled
