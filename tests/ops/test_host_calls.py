"""NumPy functions between two parts of a program, and barriers within one."""

import numpy as np
import pytest

import lazulite as lz
from lazulite import nn, optim
from lazulite.core.ir.expand import expand
from lazulite.core.ir.graph import Spec
from lazulite.core.ir.primitives import Barrier, host_call
from lazulite.core.record import composite, gradient_of
from lazulite.core.recording.tape import local
from support import Case, check


@composite
def inverse(x):
    return host_call(np.linalg.inv, [Spec(x.shape, x.dtype)], x * 2)[0] * 2


@gradient_of(inverse)
def _(grad, out, x):
    return -inverse(x).T @ grad @ out.T


def test_values_and_gradients(engine):
    case = Case("inverse", lambda x: inverse(x + 1).sin(), None, [(3, 3)], twice=True)
    check(case._replace(reference=lambda x: np.sin(np.linalg.inv(x + 1))))


def test_several_results_numbers_and_settings(engine):
    def parts(x, shift, axis):
        return x.max(axis) + shift, x.argmax(axis)

    specs = [Spec((2,), lz.float32), Spec((2,), lz.int64)]
    top, where = host_call(parts, specs, lz.tensor([[1.0, 5], [7, 2]]) + 1, 10, axis=1)
    assert ((top * 2).tolist(), where.tolist()) == ([32, 36], [1, 0])


def test_an_error_in_one_undoes_the_step(engine):
    param = nn.Parameter(lz.zeros(2, 2))
    opt = optim.SGD([param], lr=1)
    (inverse(param).sum() + param.sum()).backward()
    with pytest.raises(np.linalg.LinAlgError, match="(?s)Singular.*test_host_calls"):
        opt.step()
    assert not param.any()


def test_work_behind_a_barrier_is_not_merged(engine):
    x = lz.ones(3)
    lz.sync()
    y = x.exp() + x.exp() + Barrier("again")(x).exp()
    graph = local.tape.decoded().graph
    nodes = expand(graph._replace(outputs=(len(graph.specs()) - 1,))).nodes
    assert [node.primitive.name for node in nodes].count("exp") == 2
    np.testing.assert_allclose(y.numpy(), 3 * np.e, rtol=1e-6)
