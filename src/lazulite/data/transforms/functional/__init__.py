"""The functions behind the transforms. None of them draws random numbers."""

# ruff: noqa: F403 (each module lists its public names in `__all__`)

from lazulite.data.transforms.functional.colour import *
from lazulite.data.transforms.functional.converting import *
from lazulite.data.transforms.functional.cropping import *
from lazulite.data.transforms.functional.planes import *
from lazulite.data.transforms.functional.resampling import *
