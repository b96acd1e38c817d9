"""The rarer functions are not loaded with the package, and are all there when they are used."""

import subprocess
import sys

SCRIPT = """
import sys
import lazulite as lz
from lazulite.ops import on_demand

assert not [name for name in on_demand.MODULES if f"lazulite.ops.{name}" in sys.modules]
before = set(vars(lz.Tensor))
z = lz.ones(2) * 1j
z.real = 3
assert z.tolist() == [3 + 1j] * 2
assert lz.lgamma(input=lz.ones(1)).item() == lz.ones(1).lgamma().item() == 0
assert set(vars(lz.Tensor)) == before, set(vars(lz.Tensor)) - before
assert not [name for name, x in vars(lz.Tensor).items() if isinstance(x, on_demand.Unloaded)]
"""


def test_each_method_has_a_stand_in_until_it_is_loaded():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)
