"""The base class of distributions, and how their methods become single operations."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self, TypeVar, cast

from lazulite.core.errors import ShapeError
from lazulite.core.ir.graph import Shape
from lazulite.core.ir.primitives import Check
from lazulite.core.record import Composite, record
from lazulite.core.recording.grad_mode import in_grad_mode
from lazulite.core.tensors.tensor import Tensor
from lazulite.distributions import constraints
from lazulite.distributions.constraints import Constraint
from lazulite.distributions.utils import broadcast_all, lazy_property
from lazulite.ops.arguments import integers
from lazulite.ops.creation import as_tensor
from lazulite.ops.generators import next_key
from lazulite.ops.promotion import common_shape
from lazulite.ops.protocols import Size

Method = TypeVar("Method", bound=Callable[..., Any])

_UNUSED_BY_OTHER_METHODS = frozenset(
    ["_fuses_as", "cdf", "entropy", "log_prob", "mean", "mode", "rsample", "sample", "stddev"]
)


def require(constraint: Constraint, value: Tensor, what: str) -> Tensor:
    """Record a check of a value. It raises when the pending work runs, and does not make it run."""
    value = value.detach()
    valid = constraint.check(value)
    if constraint.event_dim or valid.shape != value.shape:
        return Check(ValueError, f"{what} must be in {constraint}, but is not.")(valid, valid)
    return Check(ValueError, f"{what} must be in {constraint}, but has {{}}.")(valid, value)


def fused(method: Method) -> Method:
    """Record a method of a distribution as one composite of its parameters and its arguments.

    The composite checks the parameters too, so whatever uses a bad one fails with it. Keyword-only
    arguments are static. For a subclass that overrides what the method may use, it runs as it is.
    """

    def body(*operands: Tensor, state: Any, sizes: tuple[Shape, Shape], **static: Any) -> Any:
        twin: Any = object.__new__(state[0])
        _, twin._given, twin._validate_args = state
        twin._batch_shape, twin._event_shape = sizes
        vars(twin).update(zip(twin._given, operands, strict=False))
        if twin._validate_args:
            twin._check_arguments()
        return method(twin, *operands[len(twin._given) :], **static)

    op = Composite(body, method.__qualname__)
    code = method.__code__
    positional = code.co_varnames[1 : code.co_argcount]

    @functools.wraps(method)
    def recorded(self: Distribution, *args: Any, **static: Any) -> Any:
        kind, fields = self._fuses_as, vars(self)
        if kind is None:
            return method(self, *args, **static)
        if len(args) < len(positional):
            args += tuple(static.pop(name) for name in positional[len(args) :] if name in static)
        names = (*self._given, *[name for name in self._derived() if name in fields])
        static["state"] = (kind, names, self._validate_args)
        static["sizes"] = (self._batch_shape, self._event_shape)
        return record(op, (*map(fields.__getitem__, names), *args), static)

    return cast(Method, recorded)


class Distribution:
    """A batch of distributions. A sample has shape `sample_shape + batch_shape + event_shape`.

    Parameters and values are checked unless `validate_args` is False. A bad one raises ValueError
    when the pending work runs.
    """

    has_rsample = False
    has_enumerate_support = False
    arg_constraints: Mapping[str, Constraint] = {}
    support: Any = None
    _validate_args = __debug__
    _fuses_as: ClassVar[type | None] = None  # the built-in class whose composites serve this one
    _given: tuple[str, ...] = ()  # the attributes that are all of a built-in distribution's state

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        ours = [kind for kind in cls.__mro__ if kind.__module__.startswith(__package__)]
        theirs = {name for kind in cls.__mro__[:-1] if kind not in ours for name in vars(kind)}
        used = {*dir(ours[0]), *(name for kind in ours for name in inspect.get_annotations(kind))}
        overridden = {name for name in theirs & used if not name.startswith("__")}
        cls._fuses_as = ours[0] if overridden <= _UNUSED_BY_OTHER_METHODS else None

    def _derived(self) -> tuple[str, ...]:
        """Parameters that follow from those given, unless the user has changed them since."""
        return ()

    def __init__(
        self,
        batch_shape: Sequence[int] = (),
        event_shape: Sequence[int] = (),
        validate_args: bool | None = None,
    ) -> None:
        self._batch_shape, self._event_shape = Size(batch_shape), Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        if self._validate_args:
            self._checked() if self._given and self._fuses_as else self._check_arguments()

    def _from_scalars(self, validate_args: bool | None, **parameters: Any) -> None:
        """Start a distribution of numbers, whose parameters broadcast to its batch shape."""
        values = broadcast_all(*parameters.values())
        self._given = tuple(parameters)
        for name, value in zip(parameters, values, strict=True):
            setattr(self, name, value)
        Distribution.__init__(self, values[0].shape, (), validate_args)

    def _check_arguments(self) -> tuple[Tensor, ...]:
        kind = type(self)
        return tuple(
            require(constraint, getattr(self, name), f"{kind.__name__}: {name}")
            for name, constraint in self.arg_constraints.items()
            if not constraints.is_dependent(constraint)
            and (name in vars(self) or not isinstance(getattr(kind, name, None), lazy_property))
        )

    @fused
    def _checked(self) -> Tensor:
        return self._check_arguments()[0]

    def _validate_sample(self, value: Tensor) -> None:
        name, shape = type(self).__name__, self._batch_shape + self._event_shape
        if not isinstance(value, Tensor):
            raise ValueError(f"{name}: the value must be a tensor, not {type(value).__name__}.")
        if value.shape[max(value.ndim - len(self._event_shape), 0) :] != self._event_shape:
            raise ShapeError(f"{name}: shape {value.shape} must end in {tuple(self._event_shape)}.")
        common_shape(name, (value.shape, shape))
        if self.support is not None and not constraints.is_dependent(self.support):
            require(self.support, value, f"{name}: the value")

    def _validated(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return value

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Whether distributions check their parameters and values, unless they are told."""
        Distribution._validate_args = bool(value)

    @property
    def batch_shape(self) -> Size:
        """The shape of the batch of independent distributions."""
        return self._batch_shape

    @property
    def event_shape(self) -> Size:
        """The shape of one sample of one distribution."""
        return self._event_shape

    @property
    def mean(self) -> Tensor:
        """The expected value."""
        raise NotImplementedError(f"{type(self).__name__} has no mean.")

    @property
    def mode(self) -> Tensor:
        """The most likely value."""
        raise NotImplementedError(f"{type(self).__name__} has no mode.")

    @property
    def variance(self) -> Tensor:
        """The variance of each element."""
        raise NotImplementedError(f"{type(self).__name__} has no variance.")

    @property
    def stddev(self) -> Tensor:
        """The square root of the variance."""
        return self.variance.sqrt()

    def _extended_shape(self, sample_shape: Sequence[int] = ()) -> Size:
        return Size((*integers((sample_shape,)), *self._batch_shape, *self._event_shape))

    def _draw(self, key: Any, *, shape: Shape) -> Tensor:
        """A sample of the whole shape, from a random key."""
        raise NotImplementedError(f"{type(self).__name__} cannot be sampled in this way.")

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Samples that have no history."""
        if not self.has_rsample and type(self)._draw is not Distribution._draw:
            return in_grad_mode(False, self._drawn, sample_shape)
        return in_grad_mode(False, self.rsample, sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Samples through which gradients reach the parameters."""
        if not self.has_rsample:
            raise NotImplementedError(
                f"{type(self).__name__} has no rsample.\n  fix: use `sample`."
            )
        return self._drawn(sample_shape)

    def _drawn(self, sample_shape: Sequence[int]) -> Tensor:
        key = next_key()
        if self._fuses_as is None and self._given:
            key = as_tensor(key, device=getattr(self, self._given[0]).device)
        return self._draw(key, shape=tuple(self._extended_shape(sample_shape)))

    def sample_n(self, n: int) -> Tensor:
        """`sample((n,))`."""
        return self.sample((n,))

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density, or of the probability."""
        raise NotImplementedError(f"{type(self).__name__} has no log_prob.")

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of a sample at or below `value`."""
        raise NotImplementedError(f"{type(self).__name__} has no cdf.")

    def icdf(self, value: Tensor) -> Tensor:
        """The inverse of `cdf`."""
        raise NotImplementedError(f"{type(self).__name__} has no icdf.")

    def entropy(self) -> Tensor:
        """The entropy, in nats."""
        raise NotImplementedError(f"{type(self).__name__} has no entropy.")

    def perplexity(self) -> Tensor:
        """exp(entropy)."""
        return self.entropy().exp()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """Every possible value, along a new first dimension."""
        raise NotImplementedError(f"{type(self).__name__} cannot list its values.")

    def _listed(self, values: Tensor, expand: bool) -> Tensor:
        values = values.view(-1, *(1,) * len(self._batch_shape), *self._event_shape)
        return values.expand(-1, *self._extended_shape()) if expand else values

    def _get_checked_instance(self, cls: type, _instance: Any = None) -> Any:
        """What `expand` fills in. PyTorch's subclasses call this."""
        return object.__new__(type(self)) if _instance is None else _instance

    def _resized(self, batch_shape: Sequence[int], instance: Any) -> Self:
        """A shallow copy with another batch shape, without what it has computed for this one."""
        new = copy.copy(self) if instance is None else instance
        vars(new).update(vars(self) | vars(new), _batch_shape=Size(batch_shape))
        for name in list(vars(new)):
            if isinstance(getattr(type(new), name, None), lazy_property) and name not in new._given:
                delattr(new, name)
        return new

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> Self:
        """This distribution, broadcast to a larger batch."""
        if not self._given:
            raise NotImplementedError(f"{type(self).__name__} cannot be expanded.")
        new = self._resized(batch_shape, _instance)
        for name in self._given:
            x = getattr(self, name)
            setattr(new, name, x.expand(*batch_shape, *x.shape[len(self._batch_shape) :]))
        return new

    def __repr__(self) -> str:
        known = ((name, vars(self)[name]) for name in self.arg_constraints if name in vars(self))
        shown = (f"{name}: {x.item() if x.numel() == 1 else x.size()}" for name, x in known)
        return f"{type(self).__name__}({', '.join(shown)})"
