"""Private names of `torch.optim` that other libraries' optimizers and schedules use."""

from typing import Any

from lazulite.compat.inert import always
from lazulite.optim.lr_scheduler import LRScheduler

_LRScheduler = LRScheduler
ParamsT = Any
required = object()  # the default of a setting that has none
_default_to_fused_or_foreach = always((False, False))
