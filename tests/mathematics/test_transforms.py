"""Transforms of functions, against loops and finite differences."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lazulite as lz
from lazulite import func, nn
from lazulite.autograd import functional, gradcheck, gradgradcheck
from lazulite.nn import functional as F
from support import recorded


def draw(*shape, seed=0, **options):
    return lz.tensor(np.random.default_rng((seed, *shape)).normal(size=shape), **options)


def same(ours, expected, tolerance=1e-9):
    for a, b in zip(lz.ops.trees.leaves(ours), lz.ops.trees.leaves(expected), strict=True):
        assert_allclose(a.numpy(), b.numpy(), tolerance, tolerance, strict=True)


def looped(function, *batches):
    return lz.stack([function(*members) for members in zip(*batches, strict=True)])


def written(x, w):
    out = lz.zeros(4, 4, dtype=x.dtype)
    out[1:3] = x[:2] * w[0]
    out[0] += x[2]
    return out.mul_(2)


def partly_detached(x, w):
    with lz.no_grad():
        scale = (x * w).sum()
    return x * x.detach() * scale + w.detach() * w + x.T.T


def attended(x, w):
    return F.scaled_dot_product_attention(x[None], w[None], (x * w)[None], is_causal=True)


FUNCTIONS = {
    "arithmetic": lambda x, w: (x * w).tanh().cumsum(1) / (1 + w.exp()),
    "products": lambda x, w: F.linear(x, w).relu() @ x,
    "reductions": lambda x, w: (x + w).max(1).values * w.prod() + (x * w).logsumexp(0).sum(),
    "movement": lambda x, w: lz.cat([x.T, w.T.flip(0)], 1)[1:, ::2].unfold(0, 2, 1),
    "indexing": lambda x, w: (
        w[x.argmax(0)[:3]] * x[w.sum(1).argmax()] + x.scatter(1, w.argmin(1, True), 0)
    ),
    "embedding": lambda x, w: F.embedding(x.argmax(0), w, padding_idx=0) * x.sum(),
    "convolution": lambda x, w: F.max_pool2d(F.conv2d(x[None], w.view(3, 1, 2, 2), padding=1), 2),
    "norm and loss": lambda x, w: F.cross_entropy(F.layer_norm(x, (4,), w[0], w[1]), x.argmax(1)),
    "attention": attended,
    "linear algebra": lambda x, w: lz.linalg.solve(w @ w.T, x) * (x @ x.T).det(),
    "writes": written,
    "stopped gradients": partly_detached,
    "a gradient": lambda x, w: func.grad(lambda v: (x @ v.T).sin().sum())(w),
    "another vmap": lambda x, w: lz.vmap(lambda row: (row * w).sum(0) * x[0])(x),
}


@pytest.mark.parametrize("in_dims", [(0, 0), (0, None), (None, 0)], ids=str)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_vmap_is_a_loop_with_its_gradients(name, in_dims, interpreter):
    args = [draw(*(2,) * (d == 0), 3, 4, seed=i, requires_grad=True) for i, d in enumerate(in_dims)]
    batches = [x if d == 0 else [x, x] for x, d in zip(args, in_dims, strict=True)]
    results = lz.vmap(FUNCTIONS[name], in_dims)(*args), looped(FUNCTIONS[name], *batches)
    same(*results)
    same(*(lz.autograd.grad(y, args, draw(*y.shape), materialize_grads=True) for y in results))


def test_gradients_reach_what_the_function_closes_over(engine):
    layer, x = nn.Linear(4, 2).double(), draw(5, 4)
    hidden = layer.weight.exp()
    results = lz.vmap(lambda row: layer(row) * (hidden @ row))(x), layer(x) * (x @ hidden.T)
    same(*results)
    same(*(lz.autograd.grad(y.sum(), [*layer.parameters()], retain_graph=True) for y in results))
    assert not lz.vmap(lambda row: layer(row).detach())(x).requires_grad


def test_per_sample_gradients_are_one_operation(engine):
    model = nn.Sequential(
        nn.Conv2d(1, 3, 3), nn.GroupNorm(1, 3), nn.Flatten(), nn.Linear(12, 2)
    ).double()
    x, labels = draw(3, 1, 4, 4), lz.tensor([0, 1, 1])
    params = {name: p.detach() for name, p in model.named_parameters()}

    def loss(params, sample, label):
        return F.cross_entropy(func.functional_call(model, params, sample[None]), label[None])

    each = lz.vmap(func.grad(loss), (None, 0, 0))
    grads = each(params, x, labels)
    for i in range(3):
        alone = F.cross_entropy(model(x[i : i + 1]), labels[i : i + 1])
        same([g[i] for g in grads.values()], lz.autograd.grad(alone, [*model.parameters()]))
    assert set(recorded(lambda: each(params, x, labels))) == {"clone", "vmap"}


def test_a_recurrent_layer_is_mapped_at_changing_sizes():
    layer = nn.GRU(2, 3).double()
    for size in (2, 2, 3, 3, 5, 4):
        x = draw(size, 3, 2)
        results = (
            lz.vmap(lambda steps: layer(steps)[0])(x),
            layer(x.transpose(0, 1))[0].transpose(0, 1),
        )
        same(*results)
        same(*(lz.autograd.grad(y.sum(), [*layer.parameters()]) for y in results))


def test_a_shared_weight_has_no_gradient_for_each_sample():
    weight, table = lz.ones(8, 8, 3, 3, requires_grad=True), lz.ones(600, 8, requires_grad=True)
    y = lz.vmap(lambda ids: F.conv2d(F.embedding(ids, table).T.reshape(8, 3, 3), weight))(
        lz.zeros(7, 9).long()
    )
    lz.sync()
    y.sum().backward()
    tape = lz.core.recording.tape.local.tape
    graph = tape.decoded().graph
    network = lz.core.ir.expand.expand(graph._replace(outputs=tuple(range(len(graph.specs())))))
    assert max(node.spec.size for node in network[1]) == table.numel()
    assert 7 * weight.numel() not in {node.spec.size for node in network[1]}


def test_nests_dims_and_chunks():
    x, w = draw(3, 5), draw(3)

    def function(pair, scale):
        return {"sum": pair[0] + pair[1] * scale, "shared": w}

    for chunk_size in (None, 2):
        mapped = lz.vmap(
            function, ((1, None), None), {"sum": 1, "shared": None}, chunk_size=chunk_size
        )
        same(mapped((x, w), 2.0), [x + 2 * w[:, None], w])


def test_randomness_must_be_chosen():
    x = lz.ones(4, 50)
    with pytest.raises(RuntimeError, match="randomness="):
        lz.vmap(F.dropout)(x)
    assert len(lz.vmap(F.dropout, randomness="same")(x).unique(dim=0)) == 1
    assert len(lz.vmap(F.dropout, randomness="different")(x).unique(dim=0)) == 4
    draws = lz.vmap(lambda a: lz.distributions.Gamma(a, 1).sample(), randomness="different")
    assert len(lz.vmap(draws, randomness="different")(x).unique()) == 200


def test_an_ensemble_updates_its_own_statistics():
    models = [nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3)).double() for _ in range(2)]
    (params, buffers), x = func.stack_module_state(models), draw(6, 4)
    base = copy.deepcopy(models[0])
    y = lz.vmap(lambda p, b: func.functional_call(base, (p, b), x, strict=True))(params, buffers)
    same(y, lz.stack([model(x) for model in models]))
    same(buffers["1.running_var"], lz.stack([model[1].running_var for model in models]))
    assert base[1].num_batches_tracked == 0
    assert isinstance(base[0].weight, nn.Parameter)


def test_what_vmap_cannot_do_raises_and_loses_nothing():
    x, norm, kept = lz.ones(2, 5, 3), nn.BatchNorm1d(3), []
    with pytest.raises(RuntimeError, match="Python cannot read"):
        lz.vmap(lambda v: v if v.sum() > 0 else -v)(x)
    with pytest.raises(RuntimeError, match="from outside it"):
        lz.vmap(norm)(x)
    assert norm.running_mean.tolist() == [0, 0, 0]
    lz.vmap(lambda v: kept.append(v + 1) or v)(x)
    with pytest.raises(RuntimeError, match="made inside vmap"):
        kept[0] + 1
    with pytest.raises(lz.ShapeError, match="one size"):
        lz.vmap(lz.add)(x, lz.ones(3, 5, 3))
    assert lz.vmap(lambda v: v * x.sum().item())(x).max() == 30


class Doubled(lz.autograd.Function):
    forward = staticmethod(lambda ctx, x: x * x)
    backward = staticmethod(lambda ctx, grad: 7 * grad)


def test_a_users_gradient_is_followed_inside_vmap_and_refused_outside():
    x = lz.ones(3, requires_grad=True)
    assert lz.vmap(func.grad(Doubled.apply))(x).tolist() == [7, 7, 7]
    with pytest.raises(RuntimeError, match="inside vmap"):
        lz.vmap(Doubled.apply)(x).sum().backward()


def curved(x, w):
    return (w @ x.sin()).softmax(0) * x.prod(), (x**3).sum() / w.norm()


def test_every_jacobian_agrees_with_differences(interpreter):
    x, w = draw(3), draw(2, 3)
    exact = functional.jacobian(curved, (x, w))
    step = lz.tensor([1e-6, 0, 0], lz.float64)
    same(exact[0][0][:, 0], (curved(x + step, w)[0] - curved(x - step, w)[0]) / 2e-6, 1e-6)
    same(func.jacrev(curved, (0, 1), chunk_size=2)(x, w), exact)
    same(func.jacfwd(curved, (0, 1))(x, w), exact)
    same(functional.jacobian(curved, (x, w), vectorize=True), exact)
    along = [
        sum(lz.tensordot(J, v, v.ndim) for J, v in zip(row, (x, w), strict=True)) for row in exact
    ]
    same(func.jvp(curved, (x, w), (x, w))[1], along)
    same(functional.jvp(curved, (x, w), (x, w))[1], along)
    seeds = (draw(2), draw())
    back = [seeds[0] @ exact[0][0] + seeds[1] * exact[1][0]]
    same(func.vjp(curved, x, w)[1](seeds)[:1], back)
    same(functional.vjp(curved, (x, w), seeds)[1][:1], back)


def test_second_derivatives_agree_whichever_way_they_are_taken(interpreter):
    x, w = draw(3), draw(2, 3)

    def scalar(v):
        return curved(v, w)[0][0] + lz.linalg.eigh(v.outer(v) + w.T @ w)[1][0, 0] ** 2

    exact = functional.hessian(scalar, x)
    same(func.hessian(scalar)(x), exact)
    same(func.jacfwd(func.jacrev(scalar))(x), exact)
    same(func.jacrev(func.jacfwd(scalar))(x), exact)
    same(func.jacfwd(func.jacfwd(scalar))(x), exact)
    same(lz.vmap(func.hessian(scalar))(lz.stack([x, x]))[1], exact)
    same(functional.hvp(scalar, x, w[0])[1], exact @ w[0])
    same(functional.vhp(scalar, x, w[0])[1], exact @ w[0])


def test_a_loss_on_derivatives_trains_the_weights(interpreter):
    def loss(w, x):
        def field(point):
            return (w @ point).tanh().sum()

        return (lz.vmap(func.hessian(field))(x) ** 2).sum() + func.jvp(field, (x[0],), (x[1],))[1]

    assert gradcheck(loss, (draw(2, 3, requires_grad=True), draw(2, 3, seed=1, requires_grad=True)))


def test_aux_results_and_unused_inputs():
    x = lz.ones(2)
    grads, (value, aux) = func.grad_and_value(lambda a, b: (a.sum(), a * 3), (0, 1), True)(x, x)
    assert (grads[1].tolist(), value.item(), aux.requires_grad) == ([0, 0], 2, False)
    with pytest.raises(RuntimeError, match="strict"):
        functional.jacobian(lambda a, b: a, (x, x), strict=True)
    y = x.requires_grad_() ** 2
    assert lz.autograd.grad(y, x, lz.eye(2), is_grads_batched=True)[0].tolist() == [[2, 0], [0, 2]]


def test_gradcheck_finds_a_wrong_rule(interpreter):
    x = draw(3, requires_grad=True)
    assert gradgradcheck(lambda v: v.sin().cumprod(0), x)
    assert not gradcheck(Doubled.apply, x, raise_exception=False)
    with pytest.raises(lz.autograd.GradcheckError, match="the gradient is 7"):
        gradcheck(Doubled.apply, x)
    same(x, draw(3), 0)


def test_functional_call_follows_ties_and_plain_lists():
    model = nn.Sequential(nn.Linear(2, 2, bias=False), nn.Linear(2, 2, bias=False))
    model[1].weight = model[0].weight
    assert func.functional_call(model, {"0.weight": 2 * lz.eye(2)}, lz.ones(2)).tolist() == [4, 4]

    class Scaled(nn.Module):
        def __init__(self):
            self.scales = [nn.Parameter(lz.ones(()))]

        def forward(self):
            return self.scales[0]

    scaled = Scaled()
    assert (func.functional_call(scaled, {"scales.0": lz.tensor(5.0)}), scaled()) == (5, 1)
