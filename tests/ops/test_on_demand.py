"""The rarer functions are not loaded with the package, and are all there when they are used."""

import pickle
import subprocess
import sys

import lazulite as lz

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


def test_importing_the_package_loads_no_tensors_and_any_way_in_loads_their_methods():
    script = """
import pickle, sys, lazulite
assert not {"numpy", "lazulite.ops"} & set(sys.modules)
assert pickle.loads(sys.stdin.buffer.read()).cumsum(0).sort().values[-1] == 2
from lazulite import *
assert ones(1, dtype=float64).item() == 1
"""
    subprocess.run([sys.executable, "-c", script], input=pickle.dumps(lz.ones(2).cpu()), check=True)
