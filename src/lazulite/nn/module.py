"""The base class of layers and models."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping
from itertools import repeat
from types import FrameType, MappingProxyType
from typing import TYPE_CHECKING, Any, Self

from numpy import ndarray

from lazulite.core import devices
from lazulite.core.devices import Device
from lazulite.core.errors import DeviceError, DTypeError, ShapeError
from lazulite.core.ir import dtypes
from lazulite.core.ir.dtypes import DType
from lazulite.core.ir.primitives import filled
from lazulite.core.recording.tape import SOFT_BYTES, SOFT_VALUES, local
from lazulite.core.tensors import placement, views
from lazulite.core.tensors.tensor import Tensor, from_array
from lazulite.nn import init, loading, printing
from lazulite.nn.hooks import ForwardHooks, Hook
from lazulite.nn.parameter import Parameter, Rule, Unshaped, snapshot
from lazulite.nn.structure import Holder, descendants, is_structure, joined, members, note_change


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

    training = True
    _frozen = False
    _only_scales = False  # as a norm's weight does, whatever its number of dimensions
    _buffers: Mapping[str, bool] = MappingProxyType({})  # whether each is saved
    _hooks: ForwardHooks | None = None
    _arguments = ""  # of the constructor, for printing

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        module = super().__new__(cls)
        object.__setattr__(module, "_arguments", printing.plain_arguments(args, kwargs))
        return module

    def __init__(self) -> None:
        pass

    if TYPE_CHECKING:
        forward: Callable[..., Any]
    else:

        def forward(self, *args, **kwargs):
            """What the module computes. Call the module itself rather than this."""
            raise NotImplementedError(f"{type(self).__name__} does not define forward().")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # A training step comes here once for each layer, so the usual case makes no other call.
        for x in args:
            if isinstance(x, ndarray):
                args = tuple(map(self._accept, args, repeat(args)))
                break
        try:
            if kwargs or self._hooks:
                kwargs, hooks = {k: self._accept(x, args) for k, x in kwargs.items()}, self._hooks
                out = hooks.call(self, args, kwargs) if hooks else self.forward(*args, **kwargs)
            else:
                out = self.forward(*args)
        except (ShapeError, DTypeError, DeviceError) as error:
            _locate(error, sys._getframe())
            raise
        tape = local.tape
        crowded = len(tape.places) > SOFT_VALUES or tape.bytes > SOFT_BYTES
        if crowded and not any(_frames(_CALL, sys._getframe().f_back)):
            tape.pause()
        return out

    def _accept(self, x: Any, args: tuple[Any, ...] = ()) -> Any:
        """An array as a tensor, on the device of the parameters or else of the other arguments.

        NumPy's default float64 gives way to the parameters' type.
        """
        if not isinstance(x, ndarray) or x.dtype.kind not in "biuf":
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
        object.__setattr__(self, name, value)
        if value is not old and (is_structure(value) or is_structure(old)):
            note_change()

    def __delattr__(self, name: str) -> None:
        object.__delattr__(self, name)
        note_change()

    def add_module(self, name: str, module: Module | None) -> None:
        """Set an attribute to a module."""
        setattr(self, name, module)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Set an attribute to a parameter."""
        setattr(self, name, param)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Keep a tensor that is not trained, but is converted by `to` and, if persistent, saved."""
        setattr(self, name, tensor)
        self._buffers = {**self._buffers, name: persistent}

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> Hook:
        """Call `hook(module, args)` before `forward`. A result replaces the arguments.

        With `with_kwargs`, it is `hook(module, args, kwargs)`, and a result is a pair of those.
        """
        self._hooks = self._hooks or ForwardHooks()
        return Hook(self._hooks.before, hook, prepend, with_kwargs)

    def register_forward_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> Hook:
        """Call `hook(module, args, output)` after `forward`. A result replaces the output.

        With `with_kwargs`, it is `hook(module, args, kwargs, output)`.
        """
        self._hooks = self._hooks or ForwardHooks()
        return Hook(self._hooks.after, hook, prepend, with_kwargs)

    def get_submodule(self, target: str) -> Module:
        """The module at a path such as "body.0"."""
        found = dict(descendants(self, repeats=True)).get(target)
        if found is None:
            raise AttributeError(f"{type(self).__name__} has no module at {target!r}.")
        return found

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The modules that this one holds itself, with their names."""
        return _once_each(members(self, Module))

    def children(self) -> Iterator[Module]:
        """The modules of `named_children`."""
        return (child for _, child in self.named_children())

    def named_modules(self, *, prefix: str = "") -> Iterator[tuple[str, Module]]:
        """This module and all below it, with their paths."""
        return descendants(self, prefix)

    def modules(self) -> Iterator[Module]:
        """The modules of `named_modules`."""
        return (module for _, module in descendants(self))

    def named_parameters(
        self, prefix: str = "", recurse: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """Each parameter with its path. A tied one comes once."""
        return self._gather(lambda module: members(module, Parameter), prefix, recurse)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """The tensors of `named_parameters`."""
        return (param for _, param in self.named_parameters("", recurse))

    def named_buffers(self, prefix: str = "", recurse: bool = True) -> Iterator[tuple[str, Tensor]]:
        """Each registered buffer with its path. A shared one comes once."""
        return self._gather(Module._own_buffers, prefix, recurse)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """The tensors of `named_buffers`."""
        return (buffer for _, buffer in self.named_buffers("", recurse))

    def _own_buffers(self) -> Iterator[tuple[str, Tensor]]:
        return ((name, x) for name, x in members(self, Tensor) if name in self._buffers)

    def _gather(self, own: Callable[[Module], Any], prefix: str, recurse: bool) -> Iterator[Any]:
        modules = descendants(self, prefix) if recurse else [(prefix, self)]
        return _once_each((joined(path, name), x) for path, m in modules for name, x in own(m))

    def _saved(self, prefix: str = "") -> dict[str, Tensor]:
        """The tensors that make up the state, under each of their paths."""
        saved: dict[str, Tensor] = {}
        for path, module in descendants(self, prefix, repeats=True):
            buffers = [(name, x) for name, x in module._own_buffers() if module._buffers[name]]
            saved |= {joined(path, n): x for n, x in (*members(module, Parameter), *buffers)}
        return saved

    def state_dict(self) -> dict[str, Tensor]:
        """A view of each parameter and buffer, by path. `copy.deepcopy` it to keep these values."""
        return loading.views_of(self._saved())

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True
    ) -> loading.IncompatibleKeys:
        """Copy in saved tensors or arrays. If any does not fit, nothing changes.

        With `strict=False`, missing and unexpected keys are returned rather than raised.
        """
        return loading.load(type(self).__name__, self._saved(), state_dict, strict)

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

    def apply(self, function: Callable[[Module], object]) -> Self:
        """Call a function on each module, children first."""
        for module in _children_first(self, set()):
            function(module)
        return self

    def train(self, mode: bool = True) -> Self:
        """Switch dropout and the like on or off, here and below. Frozen modules stay off."""
        if not isinstance(mode, bool):
            raise ValueError(f"train: the mode is True or False, not {mode!r}.")
        self.training = mode and not self._frozen
        if not any(frame.f_locals["self"] is self for frame in _frames(_TRAIN, sys._getframe(1))):
            for child in self.children():  # one by one, since a subclass may override `train`
                child.train(mode)
        return self

    def eval(self) -> Self:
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

    def to(self, *targets: Any, device: Any = None, dtype: Any = None, **hints: bool) -> Self:
        """Move to a device, or convert floating-point parameters and buffers, in place.

        A target is a device, a type, or a tensor whose device and type to take.
        """
        if hints.keys() - {"non_blocking"}:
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
        tensors = (*self.parameters(), *self.buffers())
        wanted = [
            (x, dtype if dtype and x.dtype.is_floating_point else x.dtype, device or x.device)
            for x in tensors
        ]
        for _, kind, place in wanted:  # before any of them changes
            place.check(kind)
        for each in wanted:
            _convert(*each)
        return self

    def cpu(self) -> Self:
        """`to("cpu")`."""
        return self.to("cpu")

    def cuda(self, device: Any = None) -> Self:
        """`to("cuda")`, or to the GPU with this number or name."""
        return self.to("cuda" if device is None else device)

    def float(self) -> Self:
        """`to(lz.float32)`."""
        return self.to(dtypes.float32)

    def double(self) -> Self:
        """`to(lz.float64)`."""
        return self.to(dtypes.float64)

    def extra_repr(self) -> str:
        """The arguments to print. By default, those of the constructor, if they were plain."""
        return self._arguments

    def _printed(self) -> list[tuple[str, Any]]:
        """What to print inside this module, each with the keyword to go before it, if any."""
        return list(members(self, Module | Parameter))

    def __repr__(self) -> str:
        return printing.show(self)


_CALL, _TRAIN = Module.__call__.__code__, Module.train.__code__


def clear_gradients(params: Any, set_to_none: bool) -> None:
    for param in params:
        if set_to_none or param.grad is None:
            param.grad = None
        else:
            param.grad = filled(param.grad, 0)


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


def _convert(tensor: Tensor, dtype: DType, device: Device) -> None:
    if isinstance(tensor, Unshaped):
        tensor._dtype, tensor._device = dtype, device
    elif tensor.dtype is not dtype or tensor.device is not device:
        views.rebind(tensor, snapshot(tensor, dtype, device))
        if tensor.grad is not None:
            tensor.grad = snapshot(tensor.grad, dtype, device)


def _frames(code: object, frame: FrameType | None) -> Iterator[FrameType]:
    """The calls of some code that are under way, from `frame` outwards."""
    while frame is not None:
        if frame.f_code is code:
            yield frame
        frame = frame.f_back


def _locate(error: Exception, frame: FrameType) -> None:
    """Add the path of the module whose call `frame` is to an error's message, once."""
    cause, fix, remedy = str(error).partition("\n  fix:")
    if "\n  in: " in cause:
        return
    module, *outer = (call.f_locals["self"] for call in _frames(_CALL, frame))
    place = printing.heading(module)
    for root in reversed(outer):
        path = next((path for path, m in descendants(root) if m is module), None)
        if path:
            place = f"{type(root).__name__}.{path}, {place}"
            break
    error.args = (f"{cause}\n  in: {place}{fix}{remedy}",)
