"""Probability distributions, with samples, densities and divergences that have gradients."""

# ruff: noqa: F403 (each module lists its public names in `__all__`)

from lazulite.distributions import constraints as constraints
from lazulite.distributions import transforms as transforms
from lazulite.distributions import utils as utils
from lazulite.distributions.categorical import *
from lazulite.distributions.combined import *
from lazulite.distributions.constraint_registry import biject_to as biject_to
from lazulite.distributions.constraint_registry import transform_to as transform_to
from lazulite.distributions.counts import *
from lazulite.distributions.distribution import Distribution as Distribution
from lazulite.distributions.gamma import *
from lazulite.distributions.invertible import *
from lazulite.distributions.kl import kl_divergence as kl_divergence
from lazulite.distributions.kl import register_kl as register_kl
from lazulite.distributions.multivariate_normal import *
from lazulite.distributions.normal import *
from lazulite.distributions.relaxed import *
from lazulite.distributions.transforms import *
