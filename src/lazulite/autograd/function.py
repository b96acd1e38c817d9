"""Functions whose gradient the user writes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from lazulite.autograd.anomaly import probed
from lazulite.core.errors import ShapeError
from lazulite.core.ir.graph import Spec
from lazulite.core.ir.primitives import filled
from lazulite.core.recording.grad_mode import in_grad_mode
from lazulite.core.recording.tape import local
from lazulite.core.recording.values import Value
from lazulite.core.tensors.history import Custom, GradNode, output_of, released
from lazulite.core.tensors.tensor import Tensor, current_value, history_of, spec_of
from lazulite.core.tensors.writes import assign


class Context:
    """What `forward` leaves for `backward`. It takes any attribute."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self.saved_tensors: tuple[Any, ...] = ()
        self._dirty: tuple[Tensor, ...] = ()
        self._constant: tuple[Tensor, ...] = ()
        self._materializes = True

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep these as `saved_tensors`, with the values that they have when `forward` ends."""
        if not all(x is None or isinstance(x, Tensor) for x in tensors):
            raise TypeError("save_for_backward: takes tensors.\n  fix: set attributes of `ctx`.")
        self.saved_tensors = tensors

    def mark_dirty(self, *tensors: Tensor) -> None:
        """Name the inputs that `forward` wrote in place. It must return them too."""
        self._dirty = tensors

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        """Name the outputs that have no gradient."""
        self._constant = tensors

    def set_materialize_grads(self, value: bool) -> None:
        """Whether an output that was not used has zeros for its gradient, or else None."""
        self._materializes = value

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...


class Function:
    """Subclass this with a static `forward` and `backward`, and call `apply`. Both run every time.

    >>> class Rounded(Function):
    ...     @staticmethod
    ...     def forward(ctx, x):
    ...         return x.round()
    ...     @staticmethod
    ...     def backward(ctx, grad):
    ...         return grad
    >>> y = Rounded.apply(lz.tensor(0.7, requires_grad=True))

    If it has a static `setup_context(ctx, inputs, output)`, then `forward` takes no `ctx`.
    """

    setup_context: Any = None

    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        """The output, or a tuple of them. It keeps no history."""
        raise NotImplementedError("a Function needs a static `forward`.")

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        """From a gradient for each output to a gradient or None for each input."""
        raise NotImplementedError("a Function needs a static `backward` to be differentiated.")

    @classmethod
    def apply(cls, *args: Any) -> Any:
        """Run `forward`, and put `backward` in the history of its outputs."""
        if local.tape.tracing:
            raise RuntimeError("a composite cannot hold a Function.\n  fix: use `@gradient_of`.")
        ctx = Context(tuple(isinstance(x, Tensor) and x.requires_grad for x in args))
        needed = [i for i, needs in enumerate(ctx.needs_input_grad) if needs]
        parents: list[Any] = [history_of(probed(cls.__name__, args[i])) for i in needed]
        result = in_grad_mode(False, _forward, cls, ctx, args)
        outputs = result if isinstance(result, tuple) else (result,)
        if not all(_place(x, outputs) is not None for x in ctx._dirty):
            raise RuntimeError(f"{cls.__name__}: forward must return each input that is dirty.")

        step = None
        if parents and local.tape.grad_enabled:
            rule = _Rule(cls, ctx, args, outputs)
            intact = all(parent.intact() for parent in parents)
            step = GradNode(Custom(rule, len(outputs)), parents) if intact else released()
        finished = []
        for i, x in enumerate(outputs):
            if isinstance(x, Tensor):
                y = Tensor(
                    current_value(x), step and output_of(step, i) if _varies(x, ctx) else None
                )
                x = y if _place(x, ctx._dirty) is None else assign(x, y)
            finished.append(x)
        ctx.saved_tensors = ctx._dirty = ctx._constant = ()  # history must not hold its own outputs
        if not isinstance(result, tuple):
            return finished[0]
        return getattr(result, "_make", tuple)(finished)


def _forward(function: type[Function], ctx: Context, args: tuple[Any, ...]) -> Any:
    if function.setup_context is None:
        return function.forward(ctx, *args)
    result = function.forward(*args)
    function.setup_context(ctx, args, result)
    return result


def _place(x: Any, among: Sequence[Any]) -> int | None:
    return next((i for i, other in enumerate(among) if other is x), None)


def _varies(x: Any, ctx: Context) -> bool:
    return isinstance(x, Tensor) and x.is_floating_point() and _place(x, ctx._constant) is None


class _Rule:
    """One use of a function, as a step of history needs it."""

    def __init__(
        self, function: type[Function], ctx: Context, args: Sequence[Any], outputs: Sequence[Any]
    ) -> None:
        self.function, self.ctx, self.__name__ = function, ctx, function.__name__
        self.inputs, self.outputs = (
            [spec_of(x) if isinstance(x, Tensor) else None for x in given]
            for given in (args, outputs)
        )
        self.devices = [x.device if isinstance(x, Tensor) else None for x in outputs]
        # Each saved value has an origin, for second derivatives; for an output, that is its place.
        self.saved: list[tuple[Value, GradNode | int | None] | None] = []
        for x in ctx.saved_tensors:
            made_here = _varies(x, ctx) and (_place(x, args) is None or ctx._dirty)
            place = _place(x, outputs) if made_here else None
            origin = history_of(x) if x is not None and place is None else place
            self.saved.append(None if x is None else (current_value(x), origin))

    def __call__(self, step: GradNode, grads: Sequence[Tensor | None]) -> list[Tensor | None]:
        def restored(value: Value, origin: GradNode | int | None) -> Tensor:
            return Tensor(value, output_of(step, origin) if isinstance(origin, int) else origin)

        def handed(grad: Tensor | None, spec: Spec | None, device: Any) -> Tensor | None:
            if grad is not None:
                return Tensor(current_value(grad), history_of(grad))  # the user may write to it
            return filled(spec, 0, device) if spec and self.ctx._materializes else None

        self.ctx.saved_tensors = tuple(saved and restored(*saved) for saved in self.saved)
        try:
            given = self.function.backward(
                self.ctx, *map(handed, grads, self.outputs, self.devices)
            )
        finally:
            self.ctx.saved_tensors = ()
        given = given if isinstance(given, (tuple, list)) else (given,)
        count = len(self.inputs)
        if len(given) < count or any(extra is not None for extra in given[count:]):
            raise RuntimeError(
                f"{self.__name__}.backward: returned {len(given)} gradients for {count} inputs.\n"
                "  fix: return one for each, with None for those that have none."
            )
        return [self._fitted(i, given[i]) for i in range(count) if self.ctx.needs_input_grad[i]]

    def _fitted(self, position: int, grad: Any) -> Tensor | None:
        """A gradient in its input's type, summed over any dimensions that it was broadcast to."""
        spec: Any = self.inputs[position]
        if grad is None:
            return None
        if isinstance(grad, Tensor) and grad.ndim >= len(spec.shape):
            sizes = (1,) * (grad.ndim - len(spec.shape)) + spec.shape
            dims = [d for d, size in enumerate(grad.shape) if size != sizes[d]]
            if all(sizes[d] == 1 for d in dims):
                return (
                    (grad.sum(dims) if dims else grad).reshape(spec.shape).to(spec.dtype, copy=True)
                )
        found = getattr(grad, "_spec", type(grad).__name__)
        raise ShapeError(f"{self.__name__}.backward: input {position} is {spec}, but got {found}.")
