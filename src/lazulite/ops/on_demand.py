"""The rarer tensor functions, which are loaded on first use so that a program starts sooner."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Iterable
from typing import Any

from lazulite.core.tensors.tensor import Tensor
from lazulite.ops import complex_tensor  # noqa: F401 (any operand may be a complex number)
from lazulite.ops.keywords import add_common_keywords

MODULES = """
    blocks calculus combinatorics complex_numbers draws fourier matrices numbers shared_memory
    special statistics window_functions
""".split()  # noqa: SIM905

# What those modules attach to `Tensor`. A test keeps this list complete.
METHODS = """
    H adjoint angle cdouble cfloat cholesky_inverse cholesky_solve conj conj_physical copysign
    copysign_ corrcoef cov det diagonal_scatter digamma digamma_ dsplit erfc erfc_ erfinv erfinv_
    fliplr flipud float_power gcd gcd_ heaviside heaviside_ histc histogram hsplit i0 i0_ igamma
    igamma_ igammac igammac_ imag inverse is_complex is_shared isreal istft lcm lcm_ ldexp ldexp_
    lgamma lgamma_ logaddexp2 logaddexp2_ logdet lu mH matrix_exp matrix_power mode msort mvlgamma
    mvlgamma_ nanmedian nanquantile pinverse polygamma polygamma_ positive real resolve_conj
    resolve_neg select_scatter sgn share_memory_ signbit signbit_ sinc sinc_ slice_scatter slogdet
    stft svd triangular_solve vdot vsplit
""".split()  # noqa: SIM905


@functools.cache
def functions() -> dict[str, Any]:
    """Load the modules, and return their public names."""
    return public_names(MODULES)


def public_names(names: Iterable[str]) -> dict[str, Any]:
    """What some modules of `ops` export, with the keywords that `lazulite`'s functions all take."""
    modules = [importlib.import_module(f"lazulite.ops.{name}") for name in names]
    found = {name: getattr(module, name) for module in modules for name in module.__all__}
    namespace = {"__name__": "lazulite", **found}
    add_common_keywords(namespace)
    return {name: namespace[name] for name in found}


class Unloaded:
    """Stands in for an attribute of `Tensor`, until loading its module replaces it."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, x: Tensor | None, owner: type) -> Any:
        functions()
        return vars(Tensor)[self.name].__get__(x, owner)


class UnloadedProperty(Unloaded):
    def __set__(self, x: Tensor, value: Any) -> None:
        functions()
        setattr(x, self.name, value)


for _name in METHODS:
    setattr(Tensor, _name, (UnloadedProperty if _name in ("real", "imag") else Unloaded)(_name))
