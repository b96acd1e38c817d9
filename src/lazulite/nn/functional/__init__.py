"""Layers and losses as functions: `from lazulite.nn import functional as F`."""

# ruff: noqa: F403 (each module lists its public names in `__all__`)

from lazulite.nn.functional.activations import *
from lazulite.nn.functional.attention import *
from lazulite.nn.functional.classification import *
from lazulite.nn.functional.convolution import *
from lazulite.nn.functional.ctc import *
from lazulite.nn.functional.dense import *
from lazulite.nn.functional.distances import *
from lazulite.nn.functional.lookup import *
from lazulite.nn.functional.losses import *
from lazulite.nn.functional.margins import *
from lazulite.nn.functional.multihead import *
from lazulite.nn.functional.noise import *
from lazulite.nn.functional.normalization import *
from lazulite.nn.functional.other_pooling import *
from lazulite.nn.functional.padding import *
from lazulite.nn.functional.patches import *
from lazulite.nn.functional.pooling import *
from lazulite.nn.functional.resizing import *
from lazulite.nn.functional.warping import *
