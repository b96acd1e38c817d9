"""Bounds on what the planner launches and moves at real sizes. Nothing here is run."""

import numpy as np
import pytest

import lazulite as lz
from benchmarks.networks import NETWORKS
from benchmarks.planning import accepting, planning
from benchmarks.suites.gpu_plans import counted
from lazulite import nn
from lazulite.nn import functional as F


def planned(function, *shapes, dtype=lz.float32, gradient=False):
    """The counts for a function of stored tensors, and for its gradient if that is asked for."""
    with planning() as planner:
        inputs = [lz.ones(shape, dtype=dtype, requires_grad=gradient) for shape in shapes]
        counts = planner.restart()
        out = function(*inputs)
        if gradient:
            out.backward(out.detach())
        lz.sync()
    assert not counts.downloaded
    return counts


def test_a_resnets_max_pooling_is_three_kernels():
    shape = (64, 64, 112, 112)
    counts = planned(lambda x: F.max_pool2d(x, 3, 2, 1), shape, gradient=True)
    loops = [name.partition(" ")[2] for name in counts.kernels]  # in the order of memory
    assert loops == ["4096x56x56 | 3x3", "4096x56x56 | 3x3", "4096x112x112 | 2x2"]
    assert counts.arena <= 2 * np.prod(shape)  # half of the input's bytes
    assert counts.moved <= 4.5 * 4 * np.prod(shape)


def test_an_embeddings_gradient_sorts_one_row_of_indices():
    def embedded(table):
        return F.embedding(lz.randint(50_000, (16, 1024)), table)

    counts = planned(embedded, (50_000, 768), gradient=True)
    assert [name for name in counts.kernels if "merge" in name] == [
        f"merge 16384 | {runs}" for runs in (64, 8, 8, 4)
    ]
    assert "scatter 16384x768 | 2" in counts.kernels


def test_choosing_among_a_vocabulary_takes_a_few_kernels():
    assert len(planned(lambda x: x.topk(40), (8, 50_000)).kernels) <= 8


def test_attention_stores_no_scores_but_only_its_dropout_mask():
    shape, pairs = (4, 8, 2048, 64), 4 * 8 * 2048**2

    def attend(q, k, v, **options):
        seen = lz.arange(2048) < lz.arange(1000, 1004).view(4, 1, 1, 1)
        return F.scaled_dot_product_attention(q, k, v, seen, scale=0.1, **options)

    for rate, mask in ((0.0, 0), (0.1, 2 * pairs)):
        counts = planned(
            lambda *xs, rate=rate: attend(*xs, dropout_p=rate),
            *[shape] * 3,
            dtype=lz.bfloat16,
            gradient=True,
        )
        assert [call.name for call in counts.calls] == ["attention", "attention_gradient"]
        assert counts.arena <= mask + 10 * 2 * np.prod(shape)


@pytest.mark.parametrize("precision", ["float32", "tf32", "bfloat16"])
def test_convolutions_are_channels_last_only_for_tensor_cores(precision):
    function = lz.autocast(precision)(F.conv2d)
    counts = planned(function, (32, 64, 56, 56), (64, 64, 3, 3), gradient=True)
    operands = [x for call in counts.calls for x in call.request.inputs + call.request.outputs]
    assert [x.strides[1] == 1 for x in operands] == [precision != "float32"] * 9


@pytest.mark.parametrize(("rows", "calls"), [(1, 0), (8, 1)])
def test_a_few_rows_meet_a_weight_in_the_library_without_a_copy_of_it(rows, calls):
    with planning() as planner:
        layer, x = nn.Linear(576, 1536, bias=False), lz.ones(rows, 576)
        counts = planner.restart()
        layer(x).tolist()
    assert len(counts.calls) == calls
    assert counts.moved < 1.1 * layer.weight.numel() * 4


@pytest.mark.parametrize(("name", "launches"), [("smile_mlp", 20), ("cifar_cnn", 50)])
def test_a_training_step_sends_its_batch_and_reads_nothing(name, launches):
    counts, network = counted(name, "float32", accepting), NETWORKS[name]
    assert counts.uploaded == sum(x.nbytes for x in network.batches()[0])
    assert not counts.downloaded
    assert len(counts.kernels) + len(counts.calls) <= launches


def test_a_librarys_large_operands_are_not_copied():
    counts = planned(lambda a, b: a @ b, (4096, 1024), (1024, 2048), gradient=True)
    assert len(counts.calls) == 3
    assert not [name for name in counts.kernels if name.startswith(("copy", "pack"))]


@pytest.mark.parametrize("precision", ["tf32", "bfloat16"])
def test_tensor_cores_get_aligned_rows_for_an_odd_vocabulary(precision):
    def loss(x, weight):
        logits = lz.autocast(precision)(F.linear)(x, weight)
        return F.cross_entropy(logits, lz.zeros(4096, dtype=lz.int64))

    counts = planned(loss, (4096, 768), (50_257, 768), gradient=True)
    operands = [x for call in counts.calls for x in call.request.inputs + call.request.outputs]
    assert [max(x.strides[1:]) * x.dtype.itemsize % 16 for x in operands] == [0] * 9
    assert not [name for name in counts.kernels if name.startswith("pack")]
