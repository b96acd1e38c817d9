"""What goes to cuBLASLt and cuDNN, in which precision, and what happens when they decline."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lazulite as lz
from lazulite.backends.cuda import cudnn
from lazulite.compiler.gpu import matrices, plan
from lazulite.core import programs
from lazulite.nn import functional as F
from tests.cuda.emulated.cudnn import Graph, NotSupported

pytestmark = pytest.mark.usefixtures("libraries")


def compare(function, *shapes, precision="float32", dtype=lz.float32, tolerance=2e-6):
    """Check a result and its gradients against float64 on the CPU. Returns the steps' names."""
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=shape).astype(dtype.numpy) for shape in shapes]

    def results(dtype, device):
        inputs = [lz.tensor(x, dtype, device, requires_grad=True) for x in arrays]
        with lz.autocast(precision):
            out = function(*inputs)
        out.backward(lz.tensor(np.random.default_rng(1).normal(size=out.shape), dtype, device))
        return [x.numpy().astype(float) for x in (out, *(x.grad for x in inputs))]

    with lz.profile() as report:
        found = results(dtype, "cuda")
    with programs.engine("interpreter"):
        for a, b in zip(found, results(lz.float64, "cpu"), strict=True):
            assert_allclose(a, b, rtol=0, atol=tolerance * abs(b).max())
    return [kernel.name for kernel in report.kernels]


def called(names):
    return sorted(name.split()[0] for name in names if "(library)" in name)


@pytest.mark.parametrize(
    ("equation", "shapes", "packs"),
    [
        ("ik,kj->ij", [(5, 7), (7, 3)], False),
        ("ki,jk->ji", [(7, 5), (3, 7)], False),
        ("abk,jk->abj", [(2, 5, 8), (3, 8)], False),
        ("bik,bjk->bij", [(3, 5, 7), (3, 4, 7)], False),
        ("bihk,bjhk->bhij", [(2, 5, 3, 4), (2, 6, 3, 4)], True),  # two batch axes, one stride
        ("ik,k->i", [(5, 7), (7,)], False),
    ],
)
def test_products_are_copied_only_if_no_strides_describe_them(equation, shapes, packs):
    names = compare(lambda a, b: lz.einsum(equation, a, b), *shapes)
    assert "matmul" in called(names)
    assert any(name.startswith("pack") for name in names) == packs


@pytest.mark.parametrize("precision", ["tf32", "bfloat16"])
@pytest.mark.parametrize("equation", ["ik,jk->ij", "bki,bkj->bji"])
def test_misaligned_rows_are_padded_for_tensor_cores(equation, precision, gpu, monkeypatch):
    monkeypatch.setattr(matrices, "_PACKING_REUSE", 1)
    sizes = {"b": 2, "i": 19, "j": 21, "k": 17}
    shapes = [[sizes[c] for c in names] for names in equation.partition("-")[0].split(",")]
    compare(lambda a, b: lz.einsum(equation, a, b), *shapes, precision=precision, tolerance=0.02)
    operands = [x for request in gpu.routines.recent for x in request.inputs + request.outputs]
    assert [max(x.strides[1:]) * x.dtype.itemsize % 16 for x in operands] == [0] * 9


def test_large_operands_that_move_are_used_in_place_between_graphs(machine, monkeypatch):
    monkeypatch.setattr(plan, "_MOST_COPIED", 0)
    weight, held = lz.randn(8, 8), []
    for _ in range(4):
        held.append(x := lz.randn(8, 8))
        expected = (x.numpy() @ weight.numpy()).cumsum(0).cumsum(1)
        machine.counts.clear()
        assert_allclose((x @ weight).cumsum(0).cumsum(1).numpy(), expected, atol=1e-4)
    launched = [machine.counts[key] for key in (("matmul", "float32"), "replay", "launch")]
    assert launched == [1, 1, 0]


def test_operands_that_are_misaligned_reversed_or_at_a_run_time_offset():
    compare(lambda a, b: a[1:, 1:] @ b.flip(0), (6, 8), (7, 3))


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda x, w: F.conv1d(x, w, padding="same", dilation=1), [(2, 3, 9), (5, 3, 4)]),
        (
            lambda x, w: F.conv2d(x, w, None, (2, 1), (1, 2), (1, 2), 2),
            [(2, 4, 9, 8), (6, 2, 3, 2)],
        ),
        (lambda x, w: F.conv3d(x, w), [(1, 1, 4, 5, 6), (3, 1, 2, 3, 2)]),
        (lambda x, w: F.conv_transpose2d(x, w, None, 2, 1, 1), [(2, 4, 5, 3), (4, 3, 3, 3)]),
    ],
)
def test_all_three_passes_of_a_convolution(function, shapes):
    passes = ["convolution", "convolution_input_gradient", "convolution_weight_gradient"]
    assert called(compare(function, *shapes)) == passes


def network(x, kernel, weight):
    return F.linear(F.conv2d(x, kernel, padding=1).tanh().flatten(1), weight)


NETWORK = [(4, 3, 5, 5), (8, 3, 3, 3), (6, 200)]


@pytest.mark.parametrize(("precision", "given"), [("tf32", "float32"), ("bfloat16", "bfloat16")])
def test_only_autocast_lets_a_library_round(precision, given, machine):
    compare(network, *NETWORK)
    machine.counts.clear()
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        compare(network, *NETWORK, precision=precision, tolerance=1e-4)
    compare(network, *NETWORK, precision=precision, tolerance=0.03)
    assert {key[1] for key in machine.counts if key[0] in ("matmul", "conv_wgrad")} == {given}


@pytest.mark.parametrize(("dtype", "tolerance"), [(lz.float64, 1e-13), (lz.float16, 0.01)], ids=str)
def test_other_types(dtype, tolerance):
    assert len(called(compare(network, *NETWORK, dtype=dtype, tolerance=tolerance))) == 6


def attend(q, k, v, **options):
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    return F.scaled_dot_product_attention(q, k, v, enable_gqa=True, **options).transpose(1, 2)


HEADS = [(2, 6, 4, 8), (2, 7, 2, 8), (2, 7, 2, 16)]
BFLOAT16 = {"precision": "bfloat16", "tolerance": 0.03}


@pytest.mark.parametrize("causal", [False, True])
def test_attention_in_half_precision_is_two_calls(causal):
    names = compare(lambda *xs: attend(*xs, is_causal=causal), *HEADS, **BFLOAT16)
    assert called(names) == ["attention", "attention_gradient"]


def test_float32_attention_is_made_of_products():
    assert set(called(compare(attend, *HEADS))) == {"matmul"}


SEEN = np.random.default_rng(2).random((2, 1, 6, 7)) < 0.6
SEEN[0, 0, 3] = SEEN[1, 0, 0, 0] = False  # one query sees no key, and another none if causal


@pytest.mark.parametrize(
    "options",
    [
        {"scale": 0.2},
        {"attn_mask": SEEN},
        {"attn_mask": SEEN[:, :, :1], "is_causal": True},
        {"attn_mask": np.where(SEEN[0, 0], np.arange(7) - 1000.0, -np.inf)},
        {"dropout_p": 0.4},
        {"dropout_p": 1.0},
        {"dropout_p": 0.2, "attn_mask": SEEN, "scale": -0.5, "is_causal": True},
    ],
    ids="+".join,
)
def test_scales_masks_and_dropout_stay_in_those_calls(options):
    def function(*xs):
        lz.manual_seed(0)
        mask = options.get("attn_mask")
        if mask is not None:
            mask = lz.tensor(mask, None if mask.dtype == bool else lz.float32, xs[0].device)
        return attend(*xs, **options | {"attn_mask": mask})

    assert called(compare(function, *HEADS, **BFLOAT16)) == ["attention", "attention_gradient"]


def test_a_learned_bias_gets_its_gradient_under_dropout():
    def function(q, k, v, bias):
        lz.manual_seed(0)
        return attend(q, k, v, attn_mask=bias, dropout_p=0.3)

    assert "attention_gradient" in called(compare(function, *HEADS, (4, 6, 7), **BFLOAT16))


@pytest.mark.parametrize(("most", "calls"), [(500, 2), (200, 4), (1, 4)])
def test_a_gradient_with_a_large_workspace_runs_in_parts(most, calls, machine, monkeypatch):
    monkeypatch.setattr(cudnn, "_MOST_WORKSPACE", most)

    def function(*xs):
        lz.manual_seed(0)
        mask = lz.tensor(np.tri(6, 8, 2, bool), device=xs[0].device)
        return attend(*xs, attn_mask=mask, dropout_p=0.2)

    compare(function, (2, 6, 4, 8), (2, 8, 2, 8), (2, 8, 2, 16), **BFLOAT16)
    assert machine.counts["sdpa_backward", "bfloat16"] == calls


@pytest.mark.parametrize(
    ("kind", "message", "reported"),
    [
        (NotSupported, "cudnn_status: CUDNN_STATUS_EXECUTION_FAILED", "EXECUTION_FAILED"),
        (NotSupported, "CUDNN_STATUS_NOT_SUPPORTED_RUNTIME_PREREQUISITE_MISSING", "PREREQUISITE"),
        (NotSupported, "No valid engine configs", "not installed properly"),
        (RuntimeError, "code: CUDNN_STATUS_BAD_PARAM", "BAD_PARAM"),
    ],
)
def test_a_failure_of_cudnn_is_not_taken_for_a_refusal(
    kind, message, reported, machine, monkeypatch
):
    def fail(graph):
        raise kind(message)

    monkeypatch.setattr(Graph, "build_plans", fail)
    for function, shapes in ((attend, HEADS), (network, NETWORK)):
        with pytest.raises(lz.DeviceError, match=reported):
            compare(function, *shapes, **BFLOAT16)


def test_what_the_libraries_decline_runs_on_our_kernels(machine, monkeypatch):
    monkeypatch.setattr(machine, "declines", True)
    assert not called(compare(network, *NETWORK))
    assert not called(compare(attend, *HEADS, **BFLOAT16))
