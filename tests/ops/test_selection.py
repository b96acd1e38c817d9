"""Splitting, arranging, scattering and sorting, against NumPy and finite differences."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal

import lazulite as lz
from lazulite.core.recording.tape import local
from support import Case, check, check_in_composite, table

M, CUBE = [(3, 5)], [(2, 3, 4)]
PLACES = np.array([[4, 0], [2, 1]])
REPEATS = np.array([[4, 4], [0, 2], [1, 1]])
ROWS = np.array([[0], [1], [2]])
MASK = np.array([True, False, True, True, False])


def backwards(join, parts, dim=-1):
    return join(list(parts)[::-1], dim)


def updated(x, index, value, ufunc=None):
    if ufunc is None:
        x[index] = value
    else:
        ufunc.at(x, index, value)
    return x


def parts(name, ours, cuts):
    """A function that cuts the last dimension at these positions."""
    return Case(
        name,
        lambda a: backwards(lz.cat, ours(a)),
        lambda a: backwards(np.concatenate, np.split(a, cuts, -1)),
        [(2, 10)],
    )


ARRANGING = [
    parts("split", lambda a: a.split(4, 1), [4, 8]),
    parts("split sizes", lambda a: lz.split(a, [3, 0, 7], -1), [3, 3]),
    parts("split many", lambda a: a.split(1, 1), range(1, 10)),
    parts("chunk", lambda a: a.chunk(3, 1), [4, 8]),
    parts("tensor_split", lambda a: a.tensor_split(3, 1), [4, 7]),
    Case("unbind", lambda a: backwards(lz.stack, a.unbind()), lambda a: a[::-1].T, M),
    Case(
        "narrow select", lambda a: a.narrow(2, -3, 2).select(1, -1), lambda a: a[:, -1, 1:3], CUBE
    ),
    Case(
        "movedim",
        lambda a: a.movedim((0, 1), (2, 0)),
        lambda a: np.moveaxis(a, (0, 1), (2, 0)),
        CUBE,
    ),
    Case("swapaxes ravel", lambda a: a.swapaxes(0, 2).ravel(), None, CUBE),
    Case(
        "like another",
        lambda a: a[:1].swapdims(0, 1).view_as(a[0]).expand_as(a).flatten().reshape_as(a),
        lambda a: a[[0, 0, 0]],
        M,
    ),
    Case(
        "new tensors",
        lambda a: a * a.new_full((5,), 2) + a.new_ones(5) + a.new_zeros(1) + lz.ones_like(a),
        lambda a: a * 2 + 2,
        M,
    ),
    Case("empty", lambda a: a + a.new_empty(5) + lz.empty_like(a), lambda a: a, M),
    Case("unflatten", lambda a: a.unflatten(-1, (2, -1)), lambda a: a.reshape(2, 3, 2, 2), CUBE),
    *(
        Case(name, getattr(lz, name), getattr(np, name), [shape])
        for name, shape in [("atleast_1d", ()), ("atleast_2d", (3,)), ("atleast_3d", (3,))]
    ),
    *(
        Case(
            n, lambda *xs, n=n: getattr(lz, n)(xs), lambda *xs, n=n: getattr(np, n)(xs), [(3,)] * 2
        )
        for n in ("concat", "concatenate", "hstack", "vstack", "dstack", "column_stack")
    ),
    Case(
        "broadcast_tensors",
        lambda *xs: lz.stack(lz.broadcast_tensors(*xs)),
        np.broadcast_arrays,
        [(2, 1), (3,)],
    ),
    Case(
        "meshgrid",
        lambda *xs: lz.stack(lz.meshgrid(*xs, indexing="xy")),
        np.meshgrid,
        [(2,), (3,), (1,)],
    ),
    Case("flip", lambda a: a.flip(0, -1), lambda a: a[::-1, :, ::-1], CUBE),
    Case("rot90", lz.rot90, np.rot90, CUBE),
    Case("roll", lambda a: a.roll((1, -6), (1, 2)), lambda a: np.roll(a, (1, -6), (1, 2)), CUBE),
    Case("roll flat", lambda a: lz.roll(a, 4), lambda a: np.roll(a, 4), M),
    Case("repeat", lambda a: a.repeat(2, 1, 2), lambda a: np.tile(a, (2, 1, 2)), M),
    Case("tile", lambda a: a.tile(2), lambda a: np.tile(a, 2), M),
    Case("repeat_interleave", lambda a: a.repeat_interleave(2, 0), lambda a: a.repeat(2, 0), M),
    Case("tril triu", lambda a: a.tril(1).triu(-1), lambda a: np.triu(np.tril(a, 1), -1), CUBE),
    Case("diagonal", lambda a: a.diagonal(-1, 2, 0), None, CUBE),
    Case("diag", lambda a: a.diag(1).diag(-2), lambda a: np.diag(np.diag(a, 1), -2), M),
    Case("diag_embed", lz.diag_embed, lambda a: a[..., None] * np.eye(5), M),
    Case("trace", lz.trace, np.trace, M),
    Case(
        "unfold", lambda a: a.unfold(0, 3, 2), lambda a: sliding_window_view(a, 3, 0)[::2], [(7, 2)]
    ),
]

SCATTERING = [
    Case("index_select", lambda a, i: a.index_select(1, i), lambda a, i: a[:, i], [*M, REPEATS[0]]),
    Case("take", lz.take, np.take, [*M, PLACES - 2]),
    Case(
        "take_along_dim",
        lambda a, i: a.take_along_dim(i, 1),
        lambda a, i: np.take_along_axis(a, i, 1),
        [*M, PLACES[:1]],
    ),
    Case(
        "scatter",
        lambda a, i, b: a.scatter(1, i, b),
        lambda a, i, b: updated(a, (ROWS[:2], i), b[:2, :2]),
        [*M, PLACES, (3, 3)],
    ),
    Case(
        "scatter number",
        lambda a, i: a.scatter(1, i, 2),
        lambda a, i: updated(a, (ROWS, i), 2),
        [*M, REPEATS],
    ),
    Case(
        "scatter_add",
        lambda a, i, b: a.scatter_add(1, i, b),
        lambda a, i, b: updated(a, (ROWS, i), b, np.add),
        [*M, REPEATS, (3, 2)],
    ),
    Case(
        "index_add",
        lambda a, i, b: a.index_add(1, i, b, alpha=2),
        lambda a, i, b: updated(a, np.s_[:, i], 2 * b, np.add),
        [*M, REPEATS[0], (3, 2)],
    ),
    Case(
        "index_copy",
        lambda a, i, b: a.index_copy(0, i, b),
        updated,
        [*M, PLACES[1], (2, 5)],
    ),
    Case(
        "index_fill",
        lambda a, i, b: a.index_fill(1, i, b),
        lambda a, i, b: updated(a, np.s_[:, i], b),
        [*M, np.array([4, -1, 0]), ()],
    ),
    Case(
        "index_put",
        lambda a, i, b: a.index_put((i // 2, i), b, accumulate=True),
        lambda a, i, b: updated(a, (i // 2, i), b, np.add),
        [*M, REPEATS, (2,)],
    ),
    Case("searchsorted", lz.searchsorted, np.searchsorted, [np.arange(-2, 3), np.arange(-3, 4)]),
    Case(
        "bucketize",
        lambda x, edges: lz.bucketize(x, edges, right=True),
        np.digitize,
        [np.array([[0, 1], [2, 9]]), np.array([1, 1, 2, 5])],
    ),
]

# These read a value, so they cannot be part of a composite.
FLUSHING = [
    Case("masked_select", lambda a: a.masked_select(MASK), lambda a: a[:, MASK].ravel(), M),
    Case(
        "masked_scatter",
        lambda a, b: a.masked_scatter(MASK, b),
        lambda a, b: updated(a, np.s_[:, MASK], b),
        [*M, (3, 3)],
    ),
    Case("argwhere", lambda a: lz.argwhere(a > 0), lambda a: np.argwhere(a > 0), M),
    Case("where alone", lambda a: lz.stack(lz.where(a > 0)), lambda a: np.where(a > 0), M),
    Case(
        "repeat by counts",
        lambda a: a.repeat_interleave(lz.tensor([2, 0, 1]), 0),
        lambda a: a[[0, 0, 2]],
        M,
    ),
    Case(
        "bincount",
        lambda i: i.bincount(minlength=7),
        lambda i: np.bincount(i, minlength=7),
        [REPEATS.ravel()],
    ),
    Case("bincount weights", lz.bincount, np.bincount, [REPEATS.ravel(), (6,)]),
    *(
        Case(
            f"scatter_reduce {name}",
            lambda a, i, b, name=name: a.scatter_reduce(1, i, b, name),
            lambda a, i, b, ufunc=ufunc: updated(a, (ROWS, i), b, ufunc),
            [*M, REPEATS, (3, 2)],
        )
        for name, ufunc in [("sum", np.add), ("amax", np.maximum), ("amin", np.minimum)]
    ),
    Case(
        "scatter_reduce mean",
        lambda a, b: a.scatter_reduce(0, lz.tensor([2, 0, 2]), b, "mean", include_self=False),
        lambda a, b: [b[1], a[1], (b[0] + b[2]) / 2],
        [(3,), (3,)],
    ),
    Case("sort", lambda a: a.sort(1).values, lambda a: np.sort(a, 1), CUBE, twice=True),
    Case("argsort", lambda a: a.argsort(0, descending=True), lambda a: np.argsort(-a, 0), M),
    Case("topk", lambda a: a.topk(2).values, lambda a: np.sort(a)[:, :-3:-1], M),
    Case("topk smallest", lambda a: a.topk(2, 0, False).indices, lambda a: a.argsort(0)[:2], M),
    Case("kthvalue", lambda a: a.kthvalue(2).values, lambda a: np.sort(a)[:, 1], M),
    Case("median", lz.median, np.median, M),
    Case("median dim", lambda a: a.median(2).values, lambda a: np.sort(a)[..., 1], CUBE),
    Case(
        "quantile",
        lambda a, q: a.quantile(q, 1),
        lambda a, q: np.quantile(a, q, 1),
        [*M, [0.1, 0.6]],
    ),
    Case("unique", lz.unique, np.unique, M),
    Case(
        "unique rows",
        lambda a: a.unique(dim=0),
        lambda a: np.unique(a, axis=0),
        [REPEATS[[0, 1, 0]]],
    ),
    Case("unique_consecutive", lz.unique_consecutive, lambda a: [4, 0, 2, 1], [REPEATS]),
    Case("isin", lz.isin, np.isin, [REPEATS, np.array([4, 7, 0])]),
]


@table(ARRANGING + SCATTERING + FLUSHING)
def test_values_and_gradients(case, engine):
    check(case._replace(twice=case.twice and engine == "interpreter"))


@table(ARRANGING + SCATTERING)
def test_inside_a_composite(case, interpreter):
    check_in_composite(case)


@pytest.mark.parametrize(
    "name", ["bool", "uint8", "int8", "int32", "uint32", "int64", "float16", "float32", "float64"]
)
def test_sorting_is_stable_in_every_type(name, interpreter):
    pool = [0, 1, 1, -1, 2**31 - 1, -(2**31), 7]
    if name.startswith("float"):
        pool = [0.0, -0.0, 1, -1.5, np.inf, -np.inf, np.nan, -np.nan, 1e-7]
    array = np.random.default_rng(0).choice(pool, (3, 200)).astype(name)
    ranks = np.unique(array, return_inverse=True)[1]  # equal for all NaNs, and for both zeros
    x = lz.tensor(array)
    assert_array_equal(x.argsort(), np.argsort(ranks, kind="stable"))
    assert_array_equal(x.argsort(descending=True), np.argsort(-ranks, kind="stable"))
    for k in (0, 1, 50, 200):
        assert_array_equal(x.topk(k).values, np.sort(array)[:, ::-1][:, :k])
        assert_array_equal(x.topk(k, largest=False).values, np.sort(array)[:, :k])


@pytest.mark.parametrize("size", [36, 1000, 4099])
def test_topk_of_long_rows(size, interpreter):
    rows = np.random.default_rng(size).normal(size=(4, size))
    rows[0, -1], rows[1, : size // 2], rows[2] = 9, np.nan, np.sort(rows[2])
    for k in (1, 7):
        assert_array_equal(lz.topk(lz.tensor(rows), k).values, np.sort(rows)[:, ::-1][:, :k])
        assert_array_equal(lz.tensor(rows.T).topk(k, 0, False).values.T, np.sort(rows)[:, :k])


@pytest.mark.parametrize("size", [0, 1, 8, 9, 100])
def test_long_scans(size, engine):
    x = np.random.default_rng(size).uniform(0.5, 1.5, (2, size))
    np.testing.assert_allclose(lz.cumprod(lz.tensor(x), 1).numpy(), x.cumprod(1))
    assert_array_equal(lz.cummax(lz.tensor(x), 1).values, np.maximum.accumulate(x, 1))


def test_unique_counts_and_maps_back(interpreter):
    values, inverse, counts = lz.tensor(REPEATS).unique(return_inverse=True, return_counts=True)
    assert_array_equal(values[inverse], REPEATS)
    assert counts.tolist() == [1, 2, 1, 2]


def test_nan_reaches_order_statistics(engine):
    x = lz.tensor([1, np.nan, 3, 0])
    lowest = lz.zeros(1).scatter_reduce(0, lz.zeros(4, dtype=lz.long), x, "amin")
    assert all(y.isnan() for y in (x.median(), x.median(0).values, x.quantile(0.1), lowest))


def test_a_scattered_extreme_shares_its_gradient_among_ties_and_sorts_nothing(engine):
    x, source = (lz.tensor(a, requires_grad=True) for a in ([9.0, 9, 9], [2.0, 2, 1, -4]))
    index = lz.tensor([0, 0, 0, 2])
    with lz.profile() as report:
        y = x.scatter_reduce(0, index, source, "amax", include_self=False)
        y.sum().backward()
        assert [t.tolist() for t in (y, x.grad)] == [[2, 9, -4], [0, 1, 0]]
    assert source.grad.tolist() == [0.5, 0.5, 0, 1]
    assert not any("sort" in kernel.name for kernel in report.kernels)
    least = x.long().scatter_reduce(0, index, source.long() + 20, "amin", include_self=False)
    assert least.tolist() == [21, 9, 16]


def test_parts_are_views(engine):
    x = lz.zeros(3, 4)
    x.chunk(2, 1)[1].add_(1)
    x.diagonal().fill_(5)
    x.unbind()[2].narrow(0, 0, 2).sub_(2)
    x.unfold(1, 1, 3)[0].mul_(2)
    assert x.tolist() == [[10, 0, 1, 2], [0, 5, 1, 1], [-2, -2, 5, 1]]
    with pytest.raises(RuntimeError, match="overlap"):
        x.unfold(1, 2, 1).zero_()


def test_shapes_change_in_place_unless_views_would_be_lost(interpreter):
    leaf = lz.ones(2, 3, requires_grad=True)
    x = leaf * 2
    assert x.t_().unsqueeze_(0).transpose_(1, 2).squeeze_().t_() is x
    x[0].sum().backward()
    assert (x.shape, leaf.grad.tolist()) == ((3, 2), [[2, 0, 0], [2, 0, 0]])
    row = x[0]
    assert row.unsqueeze_(0).shape == (1, 2)
    row.detach().fill_(7)
    assert x[0].tolist() == [7, 7]
    for refused in (x, leaf):
        with pytest.raises(RuntimeError, match="make a new tensor"):
            refused.unsqueeze_(0)


def test_batches_from_split_share_one_program():
    from lazulite.core import programs

    batches = lz.arange(400.0).split(10)
    totals = [batch.sum().item() for batch in batches[:4]]
    known = len(programs.by_key.recent)
    totals += [batch.sum().item() for batch in batches[4:]]
    assert totals == [100 * i + 45 for i in range(40)]
    assert len(programs.by_key.recent) == known


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: x.split([1, 1], 1), lz.ShapeError, "add up"),
        (lambda x: x.chunk(0), lz.ShapeError, "one or more"),
        (lambda x: x.narrow(1, 2, 2), IndexError, "do not fit"),
        (lambda x: x.repeat(2), lz.ShapeError, "each dimension"),
        (lambda x: x.movedim((0, 0), (0, 1)), lz.ShapeError, "distinct"),
        (lambda x: x.topk(4), lz.ShapeError, "cannot take 4"),
        (lambda x: x.index_select(0, lz.tensor([2])).numpy(), IndexError, "index 2 is out"),
        (lambda x: x.scatter(1, lz.tensor([[-1]]), 0).numpy(), IndexError, "index -1 is out"),
        (lambda x: x.scatter(1, lz.tensor([[0]]), x.long()), lz.DTypeError, "int64 into float32"),
        (lambda x: x.index_add(0, lz.tensor([0]), x), lz.ShapeError, r"shape \(1, 3\)"),
        (lambda x: lz.tensor([1, -1]).bincount().numpy(), IndexError, "index -1 is out"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(lz.ones(2, 3))


@pytest.mark.cpu
@pytest.mark.parametrize("rows", [5, 5000])
def test_a_mask_selects_a_copy_and_from_a_small_tensor_records_nothing(rows):
    array = np.arange(rows * 6.0).reshape(rows, 2, 3)
    x = lz.tensor(array)
    picked = x[1:][x[1:, :, 0] % 4 == 0]
    assert bool(local.tape.calls) == (rows > 5)
    x.zero_()
    np.testing.assert_array_equal(picked.numpy(), array[1:][array[1:, :, 0] % 4 == 0], strict=True)
