"""Private names of `torch.optim` that other libraries' optimizers and schedules use."""

from typing import Any

from lazulite.compat.inert import always
from lazulite.optim.settings import required as required

ParamsT = Any
_default_to_fused_or_foreach = always((False, False))
