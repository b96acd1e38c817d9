"""Special functions under PyTorch's names: the gamma, normal and Bessel families."""

from lazulite.ops.activations import log_softmax, softmax
from lazulite.ops.activations import sigmoid as expit
from lazulite.ops.elementwise import erf, expm1, log1p, round
from lazulite.ops.formulas import exp2, logit, xlogy
from lazulite.ops.keywords import add_common_keywords
from lazulite.ops.reductions import logsumexp
from lazulite.ops.special import (
    digamma,
    entr,
    erfc,
    erfcx,
    erfinv,
    i0,
    i0e,
    i1,
    i1e,
    igamma,
    igammac,
    lgamma,
    log_ndtr,
    mvlgamma,
    ndtr,
    ndtri,
    polygamma,
    sinc,
    xlog1py,
    zeta,
)

__all__ = [
    "digamma", "entr", "erf", "erfc", "erfcx", "erfinv", "exp2", "expit", "expm1", "gammainc",
    "gammaincc", "gammaln", "i0", "i0e", "i1", "i1e", "log1p", "log_ndtr", "log_softmax", "logit",
    "logsumexp", "multigammaln", "ndtr", "ndtri", "polygamma", "psi", "round", "sinc", "softmax",
    "xlog1py", "xlogy", "zeta",
]  # fmt: skip

gammainc, gammaincc, gammaln, multigammaln, psi = igamma, igammac, lgamma, mvlgamma, digamma

add_common_keywords(globals())
