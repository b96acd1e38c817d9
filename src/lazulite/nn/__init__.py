"""Layers, and the modules that are built from them."""

# ruff: noqa: F403 (each module lists its public names in `__all__`)

from lazulite.nn import functional as functional
from lazulite.nn import init as init
from lazulite.nn import utils as utils
from lazulite.nn.layers.activations import *
from lazulite.nn.layers.adaptive_softmax import *
from lazulite.nn.layers.attention import *
from lazulite.nn.layers.containers import *
from lazulite.nn.layers.convolution import *
from lazulite.nn.layers.distances import *
from lazulite.nn.layers.dropout import *
from lazulite.nn.layers.embedding import *
from lazulite.nn.layers.lazy import *
from lazulite.nn.layers.linear import *
from lazulite.nn.layers.losses import *
from lazulite.nn.layers.margins import *
from lazulite.nn.layers.normalization import *
from lazulite.nn.layers.other_pooling import *
from lazulite.nn.layers.padding import *
from lazulite.nn.layers.pooling import *
from lazulite.nn.layers.recurrent import *
from lazulite.nn.layers.shapes import *
from lazulite.nn.layers.transformer import *
from lazulite.nn.module import Buffer as Buffer
from lazulite.nn.module import Module as Module
from lazulite.nn.parameter import Parameter as Parameter
from lazulite.nn.quantization import quantize as quantize
