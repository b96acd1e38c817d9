# Written by scripts/make_stubs.py: run `make reference` rather than edit it.
"""Special functions under PyTorch's names: the gamma, normal and Bessel families."""

from lazulite.core.tensors.tensor import Tensor
from lazulite.ops.arguments import Dims
from typing import Any

def digamma(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """The derivative of `lgamma`."""
def entr(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """-x * log(x): 0 at zero, and -infinity below it."""
def erf(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """The error function."""
def erfc(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """1 - erf(x), accurate where it is small."""
def erfcx(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """exp(x * x) * erfc(x), without overflow."""
def erfinv(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """The inverse of `erf`."""
def exp2(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """2 to the power x."""
def expit(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """1 / (1 + exp(-x))."""
def expm1(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """exp(x) - 1, accurate near zero."""
def gammainc(x: Any, other: Any, *, out: Tensor | None = ...) -> Tensor:
    """The regularized lower incomplete gamma function of (x, other)."""
def gammaincc(x: Any, other: Any, *, out: Tensor | None = ...) -> Tensor:
    """1 - `igamma`, accurate where it is small."""
def gammaln(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """The logarithm of the size of the gamma function."""
def i0(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """The modified Bessel function of the first kind, of order 0."""
def i0e(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """exp(-|x|) * i0(x)."""
def i1(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """The modified Bessel function of the first kind, of order 1."""
def i1e(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """exp(-|x|) * i1(x)."""
def log1p(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """log(1 + x), accurate near zero."""
def log_ndtr(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """log(ndtr(x)), accurate in both tails."""
def log_softmax(x: Any, dim: int | None = None, dtype: Any = None, *, axis: int | None = ..., out: Tensor | None = ...) -> Tensor:
    """x - logsumexp(x) along `dim`."""
def logit(x: Any, eps: float | None = None, *, out: Tensor | None = ...) -> Tensor:
    """log(x / (1 - x)), the inverse of `sigmoid`. With `eps`, x is kept that far from 0 and 1."""
def logsumexp(x: Tensor, dim: Dims, keepdim: bool = False, *, axis: Dims = ..., keepdims: bool = ..., out: Tensor | None = ...) -> Tensor:
    """log(sum(exp(x))), without overflow."""
def multigammaln(x: Any, p: int, *, out: Tensor | None = ...) -> Tensor:
    """The logarithm of the gamma function in `p` dimensions."""
def ndtr(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """The probability that a standard normal number is below x."""
def ndtri(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """The inverse of `ndtr`."""
def polygamma(n: int, x: Any, *, out: Tensor | None = ...) -> Tensor:
    """The `n`th derivative of `digamma`."""
def psi(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """The derivative of `lgamma`."""
def round(x: Any, *, decimals: int = 0, out: Tensor | None = ...) -> Tensor:
    """The nearest whole number, or number with so many decimals; the even one in a tie."""
def sinc(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """sin(pi * x) / (pi * x), or 1 at zero."""
def softmax(x: Any, dim: int | None = None, dtype: Any = None, *, axis: int | None = ..., out: Tensor | None = ...) -> Tensor:
    """exp(x) / sum(exp(x)) along `dim`."""
def xlog1py(x: Any, other: Any, *, out: Tensor | None = ...) -> Tensor:
    """x * log(1 + other), or 0 where x is 0."""
def xlogy(x: Any, other: Any, *, out: Tensor | None = ...) -> Tensor:
    """x * log(other), or 0 where x is 0."""
def zeta(x: Any, other: Any, *, out: Tensor | None = ...) -> Tensor:
    """The Hurwitz zeta function: the sum of (other + k) ** -x, for k from 0."""
