"""Optimizers. Each is a rule for one parameter; the base class does the rest."""

# ruff: noqa: F403 (each module lists its public names in `__all__`)

from lazulite.optim import lr_scheduler as lr_scheduler
from lazulite.optim import swa_utils as swa_utils
from lazulite.optim.adam import *
from lazulite.optim.adaptive import *
from lazulite.optim.lbfgs import *
from lazulite.optim.matrices import *
from lazulite.optim.optimizer import Optimizer as Optimizer
from lazulite.optim.optimizer import State as State
from lazulite.optim.sgd import *
