"""Wrappers of modules that change no result, and private names of `torch.nn` that code uses."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from typing import Any

import lazulite as lz
from lazulite import nn
from lazulite.compat.inert import block
from lazulite.compat.processes import need_group
from lazulite.nn import parameter
from lazulite.nn.layers import convolution, losses, normalization, other_pooling, pooling
from lazulite.nn.layers.dropout import Dropping

ScriptModule = nn.Module
_BatchNorm, _InstanceNorm = normalization.BatchNorm, normalization.InstanceNorm
_NormBase = normalization.ChannelNorm
_ConvNd, _ConvTransposeNd = convolution.Convolution, convolution.TransposedConvolution
_Loss, _WeightedLoss = losses.Loss, losses.WeightedLoss
_DropoutNd, _MaxPoolNd, _AvgPoolNd = Dropping, pooling.MaxPool, pooling.AvgPool
_AdaptiveAvgPoolNd, _AdaptiveMaxPoolNd = pooling.AdaptiveAvgPool, pooling.AdaptiveMaxPool
_LPPoolNd, _MaxUnpoolNd = other_pooling.LPPool, other_pooling.MaxUnpool


def _ntuple(n: int, name: str = "parse") -> Callable[[Any], tuple[Any, ...]]:
    return lambda x: tuple(x) if isinstance(x, Iterable) else (x,) * n


_single, _pair, _triple, _quadruple = map(_ntuple, (1, 2, 3, 4))


def _get_clones(module: nn.Module, N: int) -> nn.ModuleList:
    return nn.ModuleList(copy.deepcopy(module) for _ in range(N))


def _get_activation_fn(activation: str) -> Any:
    if activation not in ("relu", "gelu"):
        raise RuntimeError(f"the activation is relu or gelu, not {activation}.")
    return getattr(nn.functional, activation)


_no_grad_uniform_, _no_grad_normal_ = nn.init.uniform_, nn.init.normal_
_no_grad_fill_, _no_grad_zero_ = nn.init.constant_, nn.init.zeros_
_no_grad_trunc_normal_ = nn.init.trunc_normal_


class DataParallel(nn.Module):
    """On one device, this only puts "module." before each name in the `state_dict`."""

    def __init__(
        self, module: nn.Module, device_ids: Any = None, output_device: Any = None, dim: int = 0
    ) -> None:
        super().__init__()
        every = range(lz.cuda.device_count())
        self.device_ids = list(device_ids or every) if every else []
        if len(self.device_ids) > 1:
            raise NotImplementedError(
                "lazulite lacks DataParallel over several GPUs.\n"
                "  fix: leave it one to see, as with CUDA_VISIBLE_DEVICES=0."
            )
        self.module = module.to(*self.device_ids) if self.device_ids else module

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        def placed(x: Any) -> Any:
            return x.to(*self.device_ids) if isinstance(x, lz.Tensor) else x

        return self.module(*map(placed, args), **{name: placed(x) for name, x in kwargs.items()})


class DistributedDataParallel(DataParallel):
    """In a group of one process, there is nothing to average."""

    require_backward_grad_sync = True
    join = no_sync = block

    def __init__(self, module: nn.Module, device_ids: Any = None, *args: Any, **options: Any):
        need_group()
        nn.Module.__init__(self)
        self.module, self.device_ids = module, list(device_ids or ())


def data_parallel(module: nn.Module, inputs: Any, device_ids: Any = None) -> Any:
    """One call of `DataParallel`."""
    return DataParallel(module, device_ids)(*(inputs if isinstance(inputs, tuple) else [inputs]))


class SyncBatchNorm(normalization.BatchNorm):
    """In a group of one process, this is batch norm for any number of dimensions."""

    _ranks = (2, 3, 4, 5)

    def __init__(self, *args: Any, process_group: Any = None, **options: Any) -> None:
        super().__init__(*args[:5], *args[6:], **options)
        self.process_group = process_group

    @classmethod
    def convert_sync_batchnorm(cls, module: nn.Module, process_group: Any = None) -> nn.Module:
        """The model, with one of these in place of each batch norm."""
        if not isinstance(module, normalization.BatchNorm):
            for name, child in module.named_children():
                setattr(module, name, cls.convert_sync_batchnorm(child))
            return module
        settings = module.eps, module.momentum, module.affine, module.track_running_stats
        synced = cls(module.num_features, *settings).train(module.training)
        for name in ("weight", "bias", "running_mean", "running_var", "num_batches_tracked"):
            setattr(synced, name, getattr(module, name))
        return synced


def is_lazy(param: Any) -> bool:
    """Whether a parameter or buffer still waits for its shape."""
    return isinstance(param, parameter.Unshaped)


class _CheckedOnly(type):
    """A class that `isinstance` can ask about, but that cannot be made."""

    stands_for: Any  # a class, or a tuple of them

    def __instancecheck__(cls, other: Any) -> bool:
        return isinstance(other, cls.stands_for)

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"lazulite lacks making an {cls.__name__}.")


class UninitializedParameter(metaclass=_CheckedOnly):
    stands_for = parameter.UnshapedParameter


def _padding(*kinds: str) -> type:
    layers = tuple(getattr(nn, f"{kind}Pad{axes}d") for kind in kinds for axes in (1, 2, 3))
    return _CheckedOnly(f"_{kinds[0]}PadNd", (), {"stands_for": layers})


_ConstantPadNd, _CircularPadNd = _padding("Constant", "Zero"), _padding("Circular")
_ReflectionPadNd, _ReplicationPadNd = _padding("Reflection"), _padding("Replication")


def consume_prefix_in_state_dict_if_present(state_dict: dict[str, Any], prefix: str) -> None:
    """Take a prefix off each key that has it, in place."""
    for key in [key for key in state_dict if key.startswith(prefix)]:
        state_dict[key.removeprefix(prefix)] = state_dict.pop(key)


class OptimizedModule(nn.Module):
    """What `compile` makes of a module: the same, with "_orig_mod." before each saved name."""

    def __init__(self, module: nn.Module) -> None:
        self._register("_orig_mod", module, None)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self._orig_mod(*args, **kwargs)

    @property
    def training(self) -> bool:  # type: ignore[override]
        return bool(self._orig_mod.training)

    def __getattr__(self, name: str) -> Any:
        if name == "_orig_mod" or name.startswith("__"):  # as while it is being copied
            raise AttributeError(name)
        return getattr(self._orig_mod, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_") and hasattr(nn.Module, name):  # such as its own hooks
            super().__setattr__(name, value)
        else:
            setattr(self._orig_mod, name, value)


def compile(model: Any = None, *, disable: bool = False, **options: Any) -> Any:
    """Every step is compiled anyway, so this changes only what PyTorch's changes in the names."""
    if model is None:
        return lambda model: compile(model, disable=disable)
    return OptimizedModule(model) if isinstance(model, nn.Module) and not disable else model
