"""Tensor functions, written on the primitives. Importing one attaches its method to `Tensor`.

Importing any of them loads all the everyday ones, so a tensor always has its methods.
"""

import importlib

# The modules whose public names are also `lazulite`'s. `on_demand` lists the rarer ones.
EVERYDAY = """
    activations aliases arranging constructors conversion creation einsum elementwise formulas
    generators gradients indexing joining layouts limits logic movement norms printing products
    protocols random reductions sampling scans scattering sorting splitting
""".split()  # noqa: SIM905

for _name in ("hooks", "on_demand", "operators", "strided", *EVERYDAY):
    importlib.import_module(f"{__name__}.{_name}")
