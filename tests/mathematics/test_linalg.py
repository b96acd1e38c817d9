"""Linear algebra, against NumPy and finite differences of two orders."""

import math

import numpy as np
import pytest
from numpy import linalg as npl

import lazulite as lz
from lazulite import linalg
from support import Case, assert_same, check, table

SQUARE, TALL, WIDE = (2, 3, 3), (4, 3), (2, 2, 4)
SINGULAR = np.array([[1.0, 2, 3], [2, 4, 6], [1, 0, 1]])


def positive(a):
    return a @ a.mT + np.eye(a.shape[-1])


def series(a):
    return sum(npl.matrix_power(a, k) / math.factorial(k) for k in range(60))


def unsigned(u, s, vh):
    return (u * u).sum(-1)[..., :1] * s + (u * u)[..., 0, :] + (vh * vh)[..., 0]


def twice(name, ours, theirs, *inputs):
    return Case(name, ours, theirs, inputs, twice=True)


CASES = [
    twice("inv", linalg.inv, npl.inv, SQUARE),
    twice("det", linalg.det, npl.det, SQUARE),
    Case("singular det", linalg.det, npl.det, [SINGULAR]),
    twice("slogdet", lambda a: a.slogdet().logabsdet, lambda a: npl.slogdet(a)[1], SQUARE),
    twice("solve", linalg.solve, npl.solve, (2, 1, 3, 3), (2, 3, 2)),
    Case("solve vector", linalg.solve, npl.solve, [SQUARE, (3,)]),
    Case(
        "solve right",
        lambda a, b: linalg.solve(a, b, left=False),
        lambda a, b: b @ npl.inv(a),
        [SQUARE, TALL],
    ),
    twice(
        "solve_triangular",
        lambda a, b: linalg.solve_triangular(a, b, upper=False),
        lambda a, b: npl.solve(np.tril(a), b),
        (3, 3),
        (2, 3, 2),
    ),
    twice(
        "cholesky",
        lambda a: linalg.cholesky(positive(a)),
        lambda a: npl.cholesky(positive(a)),
        SQUARE,
    ),
    Case(
        "cholesky_inverse",
        lambda a: linalg.cholesky(positive(a)).cholesky_inverse(),
        lambda a: npl.inv(positive(a)),
        [SQUARE],
    ),
    twice(
        "eigvalsh",
        lambda a: linalg.eigvalsh(a + a.mT),
        lambda a: npl.eigvalsh(a + a.mT),
        SQUARE,
    ),
    twice(
        "eigh",
        lambda a: linalg.eigh(a + a.mT)[1] ** 2,
        lambda a: npl.eigh(a + a.mT)[1] ** 2,
        SQUARE,
    ),
    twice("svdvals", linalg.svdvals, npl.svdvals, WIDE),
    *(
        case
        for shape in (TALL, WIDE)
        for case in (
            twice(
                f"svd {shape}",
                lambda a: unsigned(*linalg.svd(a, False)),
                lambda a: unsigned(*npl.svd(a, False)),
                shape,
            ),
            twice(
                f"qr {shape}",
                lambda a: linalg.qr(a).Q ** 2 @ linalg.qr(a).R,
                lambda a: npl.qr(a).Q ** 2 @ npl.qr(a).R,
                shape,
            ),
            twice(f"pinv {shape}", linalg.pinv, npl.pinv, shape),
            twice(f"lu {shape}", lambda a: linalg.multi_dot(linalg.lu(a)), lambda a: a, shape[-2:]),
        )
    ),
    Case(
        "lu_solve",
        lambda a, b: linalg.lu_solve(*linalg.lu_factor(a), b),
        npl.solve,
        [SQUARE, (3, 2)],
    ),
    Case(
        "lstsq",
        lambda a, b: linalg.lstsq(a, b).solution,
        lambda a, b: npl.lstsq(a, b)[0],
        [TALL, (4, 2)],
    ),
    twice("matrix_exp", linalg.matrix_exp, series, SQUARE),
    *(
        Case(
            f"power {n}",
            lambda a, n=n: a.matrix_power(n),
            lambda a, n=n: npl.matrix_power(a, n),
            [SQUARE],
        )
        for n in (-2, 5)
    ),
    *(
        Case(
            f"norm {p}",
            lambda a, p=p: linalg.matrix_norm(a, p),
            lambda a, p=p: npl.matrix_norm(a, ord=p),
            [WIDE],
        )
        for p in ("nuc", 2, -2)
    ),
    Case("cond", linalg.cond, npl.cond, [SQUARE]),
    Case("rank", linalg.matrix_rank, npl.matrix_rank, [SINGULAR]),
    Case(
        "multi_dot",
        lambda *xs: linalg.multi_dot(xs),
        lambda *xs: npl.multi_dot(xs),
        [(4,), TALL, (3, 5), (5,)],
    ),
    Case("tensorsolve", linalg.tensorsolve, npl.tensorsolve, [(4, 2, 2), (4,)]),
]


@table(CASES)
def test_values_and_gradients(case, interpreter):
    check(case)


def test_a_large_triangle_is_solved_in_blocks(engine):
    a, b = np.random.default_rng(0).normal(size=(2, 150, 150))
    a += 20 * np.eye(150)
    found = linalg.solve_triangular(lz.tensor(a), lz.tensor(b), upper=True)
    assert_same(found, npl.solve(np.triu(a), b))


def test_a_nan_reaches_only_the_unknowns_that_depend_on_it():
    b = lz.tensor([[1], [math.nan], [1]])
    found = linalg.solve_triangular(lz.ones(3, 3), b, upper=True)
    assert found.isnan().flatten().tolist() == [True, True, False]


def test_equal_eigenvalues_have_gradients_if_the_vectors_are_unused():
    a = lz.eye(3, requires_grad=True)
    (linalg.eigh(a).eigenvalues.sum() + linalg.svd(a).S.sum() + linalg.pinv(a).sum()).backward()
    assert_same(a.grad, np.float32(2 * np.eye(3) - 1), atol=1e-6)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (linalg.inv, "singular: element 3"),
        (lambda a: linalg.solve(a, a), "singular"),
        (linalg.lu_factor, "singular"),
        (linalg.cholesky, "not positive definite, from its leading minor of order 2"),
        (lambda a: linalg.svd(a / 0), "finite"),
    ],
)
def test_a_matrix_without_a_factorization_raises_and_changes_no_weight(function, message, engine):
    weight = lz.nn.Parameter(lz.tensor(SINGULAR))
    optimizer = lz.optim.SGD([weight], lr=1)
    function(weight)[0].sum().backward()
    with pytest.raises(linalg.LinAlgError, match=message):
        optimizer.step()
        lz.sync()
    assert_same(weight, SINGULAR)


def test_the_other_matrices_of_a_batch_are_solved_beside_a_bad_one():
    both = lz.tensor(np.stack([SINGULAR, 4 * np.eye(3)]))
    for function, expected, info in [(linalg.inv_ex, 0.25, 3), (linalg.cholesky_ex, 2.0, 2)]:
        result = function(both)
        assert result.info.tolist() == [info, 0]
        assert_same(result[0][1], expected * np.eye(3))
    assert linalg.eigvalsh(both * lz.tensor([math.nan, 1])[:, None, None])[1].tolist() == [4] * 3


def test_bad_operands_raise_at_once():
    with pytest.raises(lz.ShapeError, match="square"):
        linalg.inv(lz.ones(2, 3))
    with pytest.raises(lz.DTypeError, match="float32 and float64"):
        linalg.solve(lz.eye(2), lz.ones(2).double())


def test_a_low_rank_matrix_is_recovered():
    a = lz.randn(30, 3, dtype=lz.float64) @ lz.randn(3, 20, dtype=lz.float64)
    u, s, v = lz.svd_lowrank(a, 3)
    assert_same(u * s @ v.mT, a.numpy(), atol=1e-9)
