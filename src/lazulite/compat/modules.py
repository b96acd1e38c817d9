"""Wrappers of modules that change no result, and private names of `torch.nn` that code uses."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import lazulite as lz
from lazulite import nn
from lazulite.nn.layers import convolution, losses, normalization

ScriptModule = nn.Module
_BatchNorm, _InstanceNorm = normalization.BatchNorm, normalization.InstanceNorm
_NormBase = normalization.ChannelNorm
_ConvNd, _ConvTransposeNd = convolution.Convolution, convolution.TransposedConvolution
_Loss, _WeightedLoss = losses.Loss, losses.WeightedLoss


def _ntuple(n: int, name: str = "parse") -> Callable[[Any], tuple[Any, ...]]:
    return lambda x: tuple(x) if isinstance(x, Iterable) else (x,) * n


_single, _pair, _triple, _quadruple = map(_ntuple, (1, 2, 3, 4))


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


class OptimizedModule(nn.Module):
    """What `compile` makes of a module: the same, with "_orig_mod." before each saved name."""

    def __init__(self, module: nn.Module) -> None:
        vars(self)["_orig_mod"] = module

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
