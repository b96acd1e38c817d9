"""Distributions and transforms to test, each a function of a library and of its `tensor`."""

import numpy as np

A, B, P = [0.6, 2.5, 7.0], [1.5, 0.7, 3.0], [0.2, 0.5, 0.85]
WEIGHTS = [[0.2, 0.5, 0.3], [0.6, 0.1, 0.3]]
LOWER = np.array([[1.0, 0, 0], [0.5, 0.8, 0], [-0.3, 0.2, 1.5]])
COVARIANCE = LOWER @ LOWER.T


def scalars(names, *parameters):
    return {
        name: lambda D, t, name=name: getattr(D, name)(*map(t, parameters))
        for name in names.split()
    }


DISTRIBUTIONS = {
    **scalars("Normal Laplace Cauchy Gumbel Gamma Beta Weibull Kumaraswamy", A, B),
    **scalars("LogNormal", B, P),
    **scalars("Pareto", B, [9.0, 12.0, 8.0]),
    **scalars("InverseGamma", [9.0, 12.0, 8.0], B),
    **scalars("FisherSnedecor", A, [19.0, 22.0, 18.0]),
    **scalars("Exponential HalfNormal HalfCauchy Chi2 Poisson Dirichlet", A),
    **scalars("Bernoulli Geometric", P),
    **scalars("Uniform", P, B),
    **scalars("StudentT", [9.0, 12.0, 8.0], A, B),
    **scalars("NegativeBinomial", A, P),
    **scalars("Categorical OneHotCategorical", WEIGHTS),
    **scalars("RelaxedBernoulli", 0.9, P),
    **scalars("RelaxedOneHotCategorical", 1.5, WEIGHTS),
    **scalars("LowRankMultivariateNormal", WEIGHTS, LOWER[:, :2], B),
    "Bernoulli logits": lambda D, t: D.Bernoulli(logits=t(B) - 1),
    "Categorical logits": lambda D, t: D.Categorical(logits=t(WEIGHTS) * 3),
    "Binomial": lambda D, t: D.Binomial(12, t(P)),
    "Multinomial": lambda D, t: D.Multinomial(7, t(WEIGHTS)),
    "covariance": lambda D, t: D.MultivariateNormal(t(WEIGHTS), t(COVARIANCE)),
    "precision": lambda D, t: D.MultivariateNormal(t(A), precision_matrix=t(COVARIANCE)),
    "scale_tril": lambda D, t: D.MultivariateNormal(t(A), scale_tril=t([LOWER, 2 * LOWER]).tril()),
    "Independent": lambda D, t: D.Independent(D.Normal(t(WEIGHTS), t(B)), 1),
    "Mixture": lambda D, t: D.MixtureSameFamily(
        D.Categorical(t([P, A])), D.Normal(t(WEIGHTS), t(B))
    ),
    "squashed": lambda D, t: D.TransformedDistribution(
        D.Normal(t(P), t(P) / 2), [D.TanhTransform(), D.AffineTransform(t(A), -2.0, event_dim=1)]
    ),
}

TRANSFORMS = {
    **{
        name: lambda D, t, name=name: getattr(D, name + "Transform")()
        for name in ("Exp", "Sigmoid", "Softplus", "Tanh", "StickBreaking")
    },
    "Power": lambda D, t: D.PowerTransform(t(B)),
    "Affine": lambda D, t: D.AffineTransform(t(A), -t(B), event_dim=1),
    "Compose": lambda D, t: D.ComposeTransform([D.ExpTransform(), D.StickBreakingTransform()]),
    "inverse": lambda D, t: D.SigmoidTransform().inv,
    "Independent": lambda D, t: D.IndependentTransform(D.ExpTransform(), 2),
    "Reshape": lambda D, t: D.ReshapeTransform((2, 3), (6,)),
    "Cat": lambda D, t: D.CatTransform([D.ExpTransform(), D.TanhTransform()], -1, [1, 2]),
    "Stack": lambda D, t: D.StackTransform([D.ExpTransform(), D.TanhTransform()]),
    "cdf": lambda D, t: D.CumulativeDistributionTransform(D.Normal(t(P), t(B))),
    "interval": lambda D, t: D.biject_to(D.constraints.interval(-1.0, 3.0)),
}


def answer(function):
    """A result, or None if the library has no formula for it."""
    try:
        return function()
    except NotImplementedError:
        return None
