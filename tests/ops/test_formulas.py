"""Elementwise formulas, logic, norms and products, against NumPy and finite differences."""

import math
import operator

import numpy as np
import pytest
from numpy.linalg import norm
from numpy.testing import assert_allclose

import lazulite as lz
from support import Case, between, check, check_in_composite, table

M, PAIR, CUBE = [(3, 5)], [(3, 5), (5,)], [(2, 3, 4)]
UNIT, ABOVE_ONE = between(0.1, 0.9, 3, 5), between(1.1, 3, 3, 5)
GAPS = np.array([[1, np.nan, 3], [np.inf, -np.inf, 0]])
WHOLE = [np.array([[7, -7, 0, 5], [-9, 4, 0, -1]]), np.array([2, 0, -4, -2])]


def namesakes(names, inputs, twice=False):
    return [Case(n, getattr(lz, n), getattr(np, n), inputs, twice) for n in names.split()]


FORMULAS = [
    *namesakes("tan sinh cosh asinh atan", M, twice=True),
    *namesakes("exp2 square deg2rad rad2deg negative", M),
    *namesakes("asin acos atanh log2 log10 reciprocal", [UNIT], twice=True),
    *namesakes("acosh", [ABOVE_ONE], twice=True),
    *namesakes("hypot logaddexp", PAIR, twice=True),
    *namesakes("fmax fmin fmod multiply subtract divide true_divide", PAIR),
    *namesakes("isnan isinf isposinf isneginf isfinite logical_not", [GAPS]),
    *namesakes("logical_and logical_or logical_xor", WHOLE),
    *(
        Case(name, getattr(lz, name), getattr(operator, name), WHOLE)
        for name in ("eq", "ne", "lt", "le", "gt", "ge")
    ),
    *namesakes(
        "bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift", [WHOLE[0], np.arange(4)]
    ),
    *namesakes("bitwise_not", WHOLE[:1]),
    Case("rsqrt", lz.rsqrt, lambda a: a**-0.5, [UNIT]),
    Case("frac", lz.frac, lambda a: np.modf(a)[0], M),
    Case(
        "logit",
        lambda a: a.logit() + a.logit(0.3),
        lambda a: logit(a) + logit(a.clip(0.3, 0.7)),
        [UNIT],
    ),
    Case("xlogy", lz.xlogy, lambda a, b: a * np.log(b), [(5,), UNIT]),
    Case("whole fmod", lambda a: a.fmod(-4), lambda a: np.fmod(a, -4), WHOLE[:1]),
    Case("round decimals", lambda a: a.round(decimals=1), None, M),
    Case("clamp_min clamp_max", lambda a: a.clamp_min(-1).clamp_max(0), lambda a: a.clip(-1, 0), M),
    Case("lerp", lz.lerp, lambda a, b, w: a + w * (b - a), [*PAIR, UNIT], twice=True),
    Case(
        "addcmul addcdiv",
        lambda a, b, c: a.addcmul(b, c, value=2).addcdiv(b, c),
        lambda a, b, c: a + 2 * b * c + b / c,
        [*PAIR, UNIT],
    ),
    Case("isclose", lambda a: a.isclose(a + 1e-5), lambda a: np.isclose(a, a + 1e-5), [GAPS]),
    Case(
        "masked_fill", lambda a: a.masked_fill(a[0] > 0, 2), lambda a: np.where(a[0] > 0, 2, a), M
    ),
]

REDUCTIONS = [
    *namesakes("nansum nanmean", [GAPS[0]]),
    Case("count_nonzero", lambda a: a.count_nonzero(1), lambda a: (a != 0).sum(1), WHOLE[:1]),
    Case("aminmax", lambda a: lz.stack(a.aminmax(dim=0)), lambda a: [a.min(0), a.max(0)], M),
    Case(
        "var_mean std_mean",
        lambda a: lz.stack([*lz.var_mean(a, 1), *lz.std_mean(a, 1, correction=0)]),
        lambda a: [a.var(1, ddof=1), a.mean(1), a.std(1), a.mean(1)],
        M,
    ),
    Case("NumPy's keywords", lambda a: a.sum(axis=1, keepdims=True), None, M),
    Case("norm", lz.norm, norm, CUBE, twice=True),
    *(
        Case(
            f"vector_norm {p}",
            lambda a, p=p: lz.linalg.vector_norm(a, p, 1),
            lambda a, p=p: norm(a, p, 1),
            M,
        )
        for p in (0, 1, 3, -1.5, math.inf)
    ),
    *(
        Case(f"matrix_norm {p}", lambda a, p=p: lz.linalg.norm(a, p), lambda a, p=p: norm(a, p), M)
        for p in ("fro", 1, -math.inf)
    ),
    Case("dist", lz.dist, lambda a, b: norm(a - b), PAIR),
    *(
        Case(f"cdist {n}", lz.cdist, lambda a, b: norm(a[:, None] - b, axis=2), [(n, 2), (3, 2)])
        for n in (4, 26)
    ),
    Case("cumsum", lambda a: a.cumsum(1), None, CUBE),
    Case("cumsum bool", lambda a: (a > 0).cumsum(1), None, M),
    Case("cumprod", lambda a: a.cumprod(1), None, [[[2.0, 3, 4, 5, 6], [3, 0, 2, 0, 1]]], True),
    Case("logcumsumexp", lambda a: a.logcumsumexp(0), np.logaddexp.accumulate, M),
    Case("cummax", lambda a: a.cummax(0).values, np.maximum.accumulate, M),
    Case("cummin", lambda a: a.cummin(0).indices, lambda a: [0, 1, 2, 2, 4], [[3, 1, 1, 2, 0]]),
    Case("diff", lambda a: a.diff(2, prepend=a), lambda a: np.diff(a, 2, prepend=a), M),
]

EQUATIONS = {
    "bij,bjk->bik": [(2, 3, 4), (2, 4, 2)],
    "...ij,...j": [(2, 1, 2, 3), (2, 3)],
    "i,j,ij,jk->k": [(2,), (3,), (2, 3), (3, 2)],
    "iji->j": [(3, 2, 3)],
    "ab,cb->cba": [(2, 3), (2, 1)],
    "ij,k->": [(2, 3), (2,)],
    "ba": [(2, 3)],
}
PRODUCTS = [
    *(
        Case(
            f"einsum {e}",
            lambda *xs, e=e: lz.einsum(e, *xs),
            lambda *xs, e=e: np.einsum(e, *xs),
            shapes,
        )
        for e, shapes in EQUATIONS.items()
    ),
    Case(
        "dot mv mm",
        lambda a, b: lz.dot(a.mm(a.T)[0], a.mv(b)),
        lambda a, b: (a @ a.T)[0] @ a @ b,
        PAIR,
    ),
    Case("bmm", lz.bmm, np.matmul, [(2, 3, 4), (2, 4, 2)]),
    Case("addmv", lz.addmv, lambda x, a, b: x + a @ b, [(3,), *PAIR]),
    Case(
        "addmm",
        lambda x, a: x.addmm(a, a.T, beta=2, alpha=3),
        lambda x, a: 2 * x + 3 * a @ a.T,
        [(3,), *M],
    ),
    Case("baddbmm", lambda a: lz.baddbmm(a * math.nan, a, a, beta=0), lambda a: a @ a, [(2, 2, 2)]),
    *namesakes("outer", [(3,), (4,)]),
    *namesakes("inner kron", [(2, 3), (3,)]),
    *namesakes("tensordot", [(2, 3, 4), (3, 4, 2)]),
    *namesakes("cross", [(2, 3), (2, 3)]),
    Case("linalg.cross", lz.linalg.cross, np.cross, [(3, 3), (1, 3)]),
    Case("vecdot", lz.linalg.vecdot, np.vecdot, PAIR),
    Case("logspace", lambda: lz.logspace(0, 2, 5, dtype=float), lambda: np.logspace(0, 2, 5), []),
]

CASES = FORMULAS + REDUCTIONS + PRODUCTS


def logit(p):
    return np.log(p / (1 - p))


@table(CASES)
def test_values_and_gradients(case, engine):
    check(case._replace(twice=case.twice and engine == "interpreter"))


@table(CASES)
def test_inside_a_composite(case, interpreter):
    check_in_composite(case)


def test_formulas_keep_their_digits_over_the_whole_range(engine):
    sizes = [0, 1e-30, 1e-6, 0.5, 0.9999, 1, 1.0001, 20, 89, 1e9, 1e30, np.inf, np.nan]
    x = np.array(sizes + [-size for size in sizes], np.float32)
    names = ["sinh", "cosh", "asinh", "acosh", "atanh", "asin", "acos", "atan", "log2", "log10"]
    results = [getattr(lz, name)(x) for name in names]
    pairs = [getattr(lz, name)(x[:, None], x) for name in ("hypot", "fmax")]
    with np.errstate(all="ignore"):
        for name, result in zip(names, results, strict=True):
            assert_allclose(result.numpy(), getattr(np, name)(x), rtol=2e-6, err_msg=name)
        for name, result in zip(("hypot", "fmax"), pairs, strict=True):
            assert_allclose(result.numpy(), getattr(np, name)(x[:, None], x), rtol=1e-6)


@pytest.mark.parametrize("dtype", [lz.float32, lz.float64])
def test_logarithms_of_powers_are_whole(dtype, engine):
    assert lz.tensor(2.0 ** np.arange(-60, 60), dtype).log2().tolist() == list(range(-60, 60))
    assert lz.tensor(10.0 ** np.arange(11), dtype).log10().tolist() == list(range(11))


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lz.norm, [0, 0]),
        (lambda x: x.norm(3), [0, 0]),
        (lambda x: x.norm(0.5), [0, 0]),
        (lambda x: lz.cdist(x.expand(30, 2), x[None]), [0, 0]),
        (lambda x: lz.hypot(x, x), [0, 0]),
        (lambda x: lz.xlogy(x, x), [0, 0]),
        (lambda x: lz.where(x > 0, x.rsqrt() + x.log2() + x.reciprocal(), 0), [0, 0]),
        (lambda x: x.cumprod(0), [1, 0]),
        (lambda x: (x + lz.tensor([-math.inf, 0])).logcumsumexp(0)[1], [0, 1]),
    ],
)
def test_gradients_at_zero(function, expected, engine):
    assert lz.grad(lambda x: function(x).sum())(lz.zeros(2)).tolist() == expected


def test_nan_to_num_and_comparisons(engine):
    x, most = lz.tensor(GAPS, lz.float32), lz.finfo(lz.float32).max
    assert x.nan_to_num().tolist() == [[1, 0, 3], [most, -most, 0]]
    assert x.clone().nan_to_num_(7, 8, 9).tolist() == [[1, 7, 3], [8, 9, 0]]
    assert (lz.allclose(x, x), x.allclose(x, equal_nan=True)) == (False, True)
    assert (lz.equal(x[1], x[1]), lz.equal(x[1], x[1:])) == (True, False)


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float32", "float64"])
def test_limits_of_floats(name):
    import ml_dtypes

    ours, theirs = lz.finfo(getattr(lz, name)), ml_dtypes.finfo(getattr(lz, name).numpy)
    for limit in ("bits", "eps", "max", "min", "tiny"):
        assert getattr(ours, limit) == float(getattr(theirs, limit))


def test_questions_about_types():
    assert (lz.iinfo(lz.int8).min, lz.iinfo(lz.uint8).max) == (-128, 255)
    assert lz.promote_types(lz.uint8, lz.int8) is lz.int16
    assert lz.result_type(lz.arange(2), 0.5) is lz.get_default_dtype() is lz.float32
    with pytest.raises(lz.DTypeError, match="floating-point"):
        lz.finfo(lz.int64)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: lz.einsum("ij,jk", x, x), lz.ShapeError, "'j' has sizes 3 and 2"),
        (lambda x: lz.einsum("ijk", x), lz.ShapeError, r"does not fit shape \(2, 3\)"),
        (lambda x: lz.einsum("ij->ik", x), ValueError, "unknown letter"),
        (lambda x: lz.einsum("i.j", x), ValueError, "not an equation"),
        (lambda x: lz.bmm(x, x.T), lz.ShapeError, r"\(b, n, k\)"),
        (lambda x: x.masked_fill(x, 0), lz.DTypeError, "mask must be bool"),
        (lambda x: lz.linalg.norm(x, 3), ValueError, "not 3"),
        (lambda x: x.long().norm(), lz.DTypeError, "floating-point"),
        (lambda x: x.long().fmod(0), ZeroDivisionError, "zero"),
        (lambda x: x.sum(0, axis=1), TypeError, "dim"),
        (lambda x: lz.arange(0, 2, 0.5, dtype=lz.long), lz.DTypeError, "steps of 0.5"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(lz.ones(2, 3))
