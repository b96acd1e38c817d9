"""Gradients for chosen inputs, by a rule of your own, checked, recomputed and watched for NaN."""

from lazulite.autograd import functional
from lazulite.autograd.anomaly import AnomalyError, detect_anomaly, set_detect_anomaly
from lazulite.autograd.checking import GradcheckError, gradcheck, gradgradcheck
from lazulite.autograd.checkpointing import checkpoint, checkpoint_sequential
from lazulite.autograd.function import Context, Function
from lazulite.autograd.passes import backward, grad

__all__ = [
    "AnomalyError", "Context", "Function", "GradcheckError", "backward", "checkpoint",
    "checkpoint_sequential", "detect_anomaly", "functional", "grad", "gradcheck", "gradgradcheck",
    "set_detect_anomaly",
]  # fmt: skip
