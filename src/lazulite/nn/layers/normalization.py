"""Normalization layers. Each can take its size from its first input."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from lazulite.core.errors import ShapeError
from lazulite.core.ir import dtypes
from lazulite.core.ir.graph import Shape
from lazulite.core.tensors.tensor import Tensor
from lazulite.nn import functional as F
from lazulite.nn import init
from lazulite.nn.functional.dense import check_features
from lazulite.nn.functional.normalization import channel_norm, channels_of, check_groups
from lazulite.nn.layers.affine import inferred, whole
from lazulite.nn.module import Module
from lazulite.nn.parameter import Parameter, Unshaped, UnshapedParameter
from lazulite.nn.printing import arguments, changed
from lazulite.ops.arguments import integers
from lazulite.ops.creation import zeros

__all__ = [
    "BatchNorm1d", "BatchNorm2d", "BatchNorm3d", "GroupNorm", "InstanceNorm1d", "InstanceNorm2d",
    "InstanceNorm3d", "LayerNorm", "RMSNorm",
]  # fmt: skip

_INITIAL = {
    "weight": init.ones_,
    "bias": init.zeros_,
    "running_mean": init.zeros_,
    "running_var": init.ones_,
}


class Norm(Module):
    """A layer whose parameters and statistics all have one shape, which may wait for an input."""

    weight: Parameter | None
    bias: Parameter | None
    _only_scales = True
    _shape: Shape | None = None  # until it is given, or an input shows it

    def __init__(
        self, axes: int, eps: Any, affine: bool, bias: bool, device: Any, dtype: Any
    ) -> None:
        super().__init__()
        self.eps = eps
        self.weight = UnshapedParameter((None,) * axes, dtype, device) if affine else None
        self.bias = UnshapedParameter((None,) * axes, dtype, device) if affine and bias else None

    def _tensors(self) -> dict[str, Any]:
        return {name: x for name in _INITIAL if (x := getattr(self, name, None)) is not None}

    def _known(self) -> Shape | None:
        """The shape, which a loaded file may have settled too."""
        shapes = (x.shape for x in self._tensors().values() if not isinstance(x, Unshaped))
        return self._shape or next(shapes, None)

    def _channels(self) -> int | None:
        shape = self._known()
        return shape[0] if shape else None

    def _settle(self, shape: Sequence[int]) -> None:
        shape = self._known() or tuple(whole(type(self).__name__, size) for size in shape)
        fresh = {name: x for name, x in self._tensors().items() if isinstance(x, Unshaped)}
        for name, x in fresh.items():
            x.draw(shape, _INITIAL[name])
        self._shape = shape
        built_in = (Norm.reset_parameters, ChannelNorm.reset_parameters)
        if fresh and type(self).reset_parameters not in built_in:
            self.reset_parameters()

    def reset_parameters(self) -> None:
        """Make the scales one and the shifts zero."""
        for name, x in self._tensors().items():
            if not isinstance(x, Unshaped):
                _INITIAL[name](x)

    def _printed(self) -> list[tuple[str, Any]]:
        return [part for part in super()._printed() if part[0] not in _INITIAL]

    def _described(self, *sizes: Any, **defaults: Any) -> str:
        options = changed(self, **defaults)
        if self.weight is not None and self.bias is None and not isinstance(self, RMSNorm):
            options["bias"] = False
        return arguments(*(size for size in sizes if size is not None), **options)


class ChannelNorm(Norm):
    """Statistics by channel, which the layer can track for use in eval mode."""

    running_mean: Tensor | None
    running_var: Tensor | None
    num_batches_tracked: Tensor | None
    _ranks: ClassVar[tuple[int, ...]]  # the numbers of axes that an input may have
    _version = 2

    def __init__(
        self,
        num_features: int | None = None,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(1, eps, affine, bias, device, dtype)
        self.momentum = momentum
        self.affine = affine
        self.track_running_stats = tracks = track_running_stats
        for name in ("running_mean", "running_var"):
            self.register_buffer(name, Unshaped((None,), dtype, device) if tracks else None)
        count = zeros((), dtype=dtypes.int64, device=device) if tracks else None
        self.register_buffer("num_batches_tracked", count)
        if num_features is not None:
            self._settle((num_features,))

    @inferred
    def num_features(self) -> int | None:
        """The number of channels, or None until the first input shows it."""
        return self._channels()

    def reset_running_stats(self) -> None:
        """Forget the batches seen so far."""
        for name, x in self.named_buffers(recurse=False):
            if not isinstance(x, Unshaped):
                _INITIAL.get(name, init.zeros_)(x)

    def reset_parameters(self) -> None:
        """Reset the scales, the shifts and the running statistics."""
        super().reset_parameters()
        self.reset_running_stats()

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, local_metadata: dict[str, Any], *rest: Any
    ) -> None:
        """Weights from the first versions of PyTorch have no count of batches."""
        if local_metadata.get("version", 1) < 2 and self.num_batches_tracked is not None:
            state_dict.setdefault(prefix + "num_batches_tracked", self.num_batches_tracked)
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *rest)

    def _check_input_dim(self, x: Tensor) -> None:
        if x.ndim not in self._ranks:
            raise ShapeError(
                f"{type(self).__name__}: input {x.shape} has {x.ndim} dimensions,"
                f" not {' or '.join(map(str, self._ranks))}."
            )

    def _normalize(self, name: str, x: Tensor, momentum: float | None, *count: Any) -> Tensor:
        if self._shape is None:
            self._settle((channels_of(name, x),))
        running = (self.running_mean, self.running_var, *count)
        training = self.training or running[0] is None
        if training and not self.track_running_stats:
            running = (None, None)
        return channel_norm(name, x, running, self.weight, self.bias, training, momentum, self.eps)


class BatchNorm(ChannelNorm):
    """`F.batch_norm`, with learnt scales and shifts, and running statistics for eval mode.

    With `momentum=None`, those are the plain average of all batches.
    """

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        return self._normalize("batch_norm", input, self.momentum, self.num_batches_tracked)

    def extra_repr(self) -> str:
        return self._described(
            self.num_features, eps=1e-5, momentum=0.1, affine=True, track_running_stats=True
        )


class BatchNorm1d(BatchNorm):
    """Batch norm over (batch, channels) or (batch, channels, length)."""

    _ranks = (2, 3)


class BatchNorm2d(BatchNorm):
    """Batch norm over (batch, channels, height, width): `nn.BatchNorm2d()` infers the channels."""

    _ranks = (4,)


class BatchNorm3d(BatchNorm):
    """Batch norm over (batch, channels, depth, height, width)."""

    _ranks = (5,)


class InstanceNorm(ChannelNorm):
    """`F.instance_norm`. By default it has no parameters, and tracks no statistics."""

    def __init__(
        self,
        num_features: int | None = None,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(
            num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias
        )

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        if input.ndim == self._ranks[0]:
            return self.forward(input[None])[0]
        return self._normalize("instance_norm", input, self.momentum or 0.0)

    def extra_repr(self) -> str:
        return self._described(
            self.num_features, eps=1e-5, momentum=0.1, affine=False, track_running_stats=False
        )


class InstanceNorm1d(InstanceNorm):
    """Instance norm over (batch, channels, length), with or without the batch."""

    _ranks = (2, 3)


class InstanceNorm2d(InstanceNorm):
    """Instance norm over (batch, channels, height, width), with or without the batch."""

    _ranks = (3, 4)


class InstanceNorm3d(InstanceNorm):
    """Instance norm over (batch, channels, depth, height, width), with or without the batch."""

    _ranks = (4, 5)


class GroupNorm(Norm):
    """`F.group_norm`, with learnt scales and shifts: `nn.GroupNorm(8)` infers the channels."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int | None = None,
        eps: float = 1e-5,
        affine: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(1, eps, affine, bias, device, dtype)
        self.num_groups = whole("GroupNorm", num_groups)
        self.affine = affine
        if num_channels is not None:
            self._settle((num_channels,))

    @inferred
    def num_channels(self) -> int | None:
        """The number of channels, or None until the first input shows it."""
        return self._channels()

    def _settle(self, shape: Sequence[int]) -> None:
        check_groups(self.num_groups, shape[0])
        super()._settle(shape)

    def forward(self, input: Tensor) -> Tensor:
        if self._shape is None:
            self._settle((channels_of("group_norm", input),))
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return self._described(self.num_groups, self.num_channels, eps=1e-5, affine=True)


class FeatureNorm(Norm):
    """Statistics over the last axes. With no shape given, it takes the last one."""

    def __init__(self, shape: Any, eps: float | None, affine: bool, *options: Any) -> None:
        shape = () if shape is None else integers((shape,))
        super().__init__(len(shape) or 1, eps, affine, *options)
        self.elementwise_affine = affine
        if shape:
            self._settle(shape)

    @inferred
    def normalized_shape(self) -> Shape | None:
        """The sizes of the last dimensions, or None until the first input shows them."""
        return self._known()

    def _shape_for(self, x: Tensor) -> Any:
        self._settle((check_features(x, type(self).__name__),))
        return self._shape

    def _size(self) -> Any:
        shape = self._known()
        return shape[0] if shape and len(shape) == 1 else shape


class LayerNorm(FeatureNorm):
    """`F.layer_norm`, with learnt scales and shifts: `nn.LayerNorm(256)` or `nn.LayerNorm()`."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int] | None = None,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(normalized_shape, eps, elementwise_affine, bias, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(
            input, self._shape or self._shape_for(input), self.weight, self.bias, self.eps
        )

    def extra_repr(self) -> str:
        return self._described(self._size(), eps=1e-5, elementwise_affine=True)


class RMSNorm(FeatureNorm):
    """`F.rms_norm`, with learnt scales."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int] | None = None,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(normalized_shape, eps, elementwise_affine, False, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return F.rms_norm(input, self._shape or self._shape_for(input), self.weight, self.eps)

    def extra_repr(self) -> str:
        return self._described(self._size(), eps=None, elementwise_affine=True)
