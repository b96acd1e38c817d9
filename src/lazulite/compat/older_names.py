"""Names that PyTorch has deprecated, and that older scripts still use."""

from functools import partial
from typing import Any

from lazulite import nn
from lazulite.autograd import function
from lazulite.nn import functional as F
from lazulite.nn import init


class Autograd:
    InplaceFunction, FunctionCtx = function.Function, function.Context


class Layers:
    Container, NLLLoss2d = nn.Module, nn.NLLLoss


class Functional:
    upsample = F.interpolate
    upsample_nearest = partial(F.interpolate, mode="nearest")
    upsample_bilinear = partial(F.interpolate, mode="bilinear", align_corners=True)


for _name in (f"{kind}max_pool{rank}d" for kind in ("", "adaptive_") for rank in (1, 2, 3)):
    setattr(Functional, f"{_name}_with_indices", partial(getattr(F, _name), return_indices=True))


class Utils:
    clip_grad_norm = nn.utils.clip_grad_norm_


# Each rule under its name without the underscore.
Init = type("Init", (), {name.removesuffix("_"): getattr(init, name) for name in init.__all__})


def _with_stack_level(function: Any) -> Any:
    def call(
        input: Any, dim: Any = None, _stacklevel: int = 3, dtype: Any = None, **names: Any
    ) -> Any:
        return function(input, dtype=dtype, **({} if dim is None else {"dim": dim}), **names)

    call.__name__ = call.__qualname__ = function.__name__
    call.__module__ = "torch.nn.functional"  # so that a model which holds it can be pickled
    return call


class Softmaxes:
    """Before `dtype`, these take an argument for a warning of PyTorch's, which old code passes."""

    softmax, log_softmax, softmin = map(_with_stack_level, (F.softmax, F.log_softmax, F.softmin))
