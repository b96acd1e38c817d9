"""cuDNN's graphs of one operation, computed by NumPy from the tensors that they describe."""

import ctypes
import math
from functools import partial
from types import SimpleNamespace

import ml_dtypes
import numpy as np

from tests.cuda.emulated.machine import machine, rounded

_WORKSPACE = 3000


class NotSupported(Exception):
    pass


class Tensor(SimpleNamespace):
    def __getattr__(self, name):
        """`set_dim` and its like."""
        if not name.startswith("set_"):
            raise AttributeError(name)
        return lambda value: setattr(self, name[4:], value) or self


def _convolve(which, operands, pre_padding, post_padding, stride, dilation):
    """Of the image, the filter and the result, fill in the one at `which` from the others."""
    x, w, y = operands
    assert x.ndim in (4, 5)
    groups, padding = x.shape[1] // w.shape[1], list(zip(pre_padding, post_padding, strict=True))
    inside = [slice(a, a + n) for a, n in zip(pre_padding, x.shape[2:], strict=True)]
    x = np.pad(x, [(0, 0), (0, 0), *padding])
    axes = list(zip(x.shape[2:], w.shape[2:], y.shape[2:], stride, dilation, strict=True))
    assert all((n - d * (k - 1) - 1) // s + 1 == m for n, k, m, s, d in axes)
    xs, ys = (a.reshape(len(a), groups, -1, *a.shape[2:]) for a in (x, y))
    ws = w.reshape(groups, -1, *w.shape[1:])
    for tap in np.ndindex(w.shape[2:]):
        at = [slice(k * d, k * d + m * s, s) for k, (*_, m, s, d) in zip(tap, axes, strict=True)]
        seen, weights, p = xs[..., *at], ws[..., *tap], "pqr"[: len(tap)]
        if which == 0:
            seen += np.einsum(f"ngo{p},goc->ngc{p}", ys, weights)
        elif which == 1:
            weights += np.einsum(f"ngo{p},ngc{p}->goc", ys, seen)
        else:
            ys += np.einsum(f"ngc{p},goc->ngo{p}", seen, weights)
    return [(xs.reshape(x.shape)[..., *inside], ws.reshape(w.shape), ys.reshape(y.shape))[which]]


def _attend(operands, count, extras, attn_scale, use_causal_mask):
    q, k, v = operands[:3]
    named = dict(zip(extras, operands[count:], strict=False))
    group, kept = q.shape[1] // k.shape[1], named.get("dropout", 1)
    k, v = k.repeat(group, 1), v.repeat(group, 1)
    scores = q @ k.mT * attn_scale + named.get("bias", 0)
    assert np.isfinite(scores).all()
    if use_causal_mask:
        scores = np.where(np.tri(*scores.shape[2:]), scores, -np.inf)
    if count == 3:
        stats = np.logaddexp.reduce(scores, -1, keepdims=True)
        return np.exp(scores - stats) * kept @ v, stats
    out, grad, stats = operands[3:6]
    weights = np.exp(scores - stats)
    slopes = weights * (grad @ v.mT * kept - (grad * out).sum(-1, keepdims=True)) * attn_scale
    shared = (slopes.mT @ q, (weights * kept).mT @ grad)
    return slopes @ k, *(x.reshape(len(x), -1, group, *x.shape[2:]).sum(2) for x in shared)


class Graph:
    def __init__(self, io_data_type, intermediate_data_type, compute_data_type, handle):
        self.barred, self.steps, self.factors = [], [], []

    def tensor(self, dim, stride, data_type, uid, is_pass_by_value=False):
        self.factors += [uid] * is_pass_by_value
        return Tensor(dim=dim, stride=stride, data_type=data_type, uid=uid)

    def _operation(self, name, compute, inputs, count):
        self.name, self.compute, self.inputs = name, compute, inputs
        self.outputs = [Tensor() for _ in range(count)]
        return self.outputs

    def _convolution(self, name, order, inputs, settings):
        def compute(operands):
            return _convolve(order.index(2), [operands[i] for i in order], **settings)

        return self._operation(name, compute, inputs, 1)[0]

    def conv_fprop(self, image, weight, **settings):
        return self._convolution("conv_fprop", (0, 1, 2), [image, weight], settings)

    def conv_dgrad(self, loss, filter, **settings):
        return self._convolution("conv_dgrad", (2, 1, 0), [loss, filter], settings)

    def conv_wgrad(self, image, loss, **settings):
        return self._convolution("conv_wgrad", (0, 2, 1), [image, loss], settings)

    def sdpa(self, q, k, v, generate_stats, **settings):
        return self._attention("sdpa", [q, k, v], 1 + generate_stats, **settings)

    def sdpa_backward(self, q, k, v, o, dO, stats, use_deterministic_algorithm, **settings):
        assert use_deterministic_algorithm
        assert stats.stride[:3] == [stats.dim[1] * stats.dim[2], stats.dim[2], 1]
        return self._attention("sdpa_backward", [q, k, v, o, dO, stats], 3, **settings)

    def _attention(self, name, inputs, results, bias=None, dropout=None, **settings):
        assert dropout is None or len(dropout) == results  # with its scale, and then the inverse
        given = {"bias": bias, "dropout": dropout and dropout[0]}
        extras = {key: x for key, x in given.items() if x is not None}
        compute = partial(_attend, count=len(inputs), extras=extras, **settings)
        return self._operation(name, compute, [*inputs, *extras.values()], results)

    def validate(self):
        assert all(x.output for x in self.outputs)
        if "sdpa" in self.name:
            assert self.inputs[0].data_type in (np.float16, ml_dtypes.bfloat16)
            assert all(x.stride[3] == 1 for x in self.inputs + self.outputs)

    def build_operation_graph(self):
        self.steps.append("graph")

    def create_execution_plans(self, modes):
        self.steps.append("plans")

    def deselect_numeric_notes(self, notes):
        assert self.steps == ["graph", "plans"]
        self.barred = notes

    def check_support(self):
        if machine.declines and self.inputs[0].dim != [1, 8, 64, 64]:
            raise NotSupported

    def build_plans(self):
        assert {"NONDETERMINISTIC", "FFT", "WINOGRAD"} <= set(self.barred)

    def get_workspace_size(self):
        if self.name == "sdpa_backward":
            q, k = self.inputs[:2]
            return 2 * math.prod(q.dim[:3]) * k.dim[2]
        return _WORKSPACE

    def execute(self, tensor_to_device_buffer, workspace, handle):
        inputs, outputs = (
            [machine.view(tensor_to_device_buffer[x.uid], x.dim, x.stride, x.data_type) for x in xs]
            for xs in (self.inputs, self.outputs)
        )
        scratch = machine.find(workspace)
        for uid in self.factors:
            assert ctypes.c_float.from_address(tensor_to_device_buffer[uid]).value == 1

        def run():
            scratch[: self.get_workspace_size()] = 0xFF
            operands = [rounded(x, "TENSOR_CORE" not in self.barred) for x in inputs]
            results = self.compute(operands + [np.zeros(out.shape) for out in outputs])
            for out, result in zip(outputs, results, strict=True):
                out[...] = result

        machine.counts[self.name, inputs[0].dtype.name] += 1
        machine.streams[handle.stream].put(run)


def _named(*names):
    return SimpleNamespace(**{name: name for name in names})


NAMES = {
    "create_handle": SimpleNamespace,
    "set_stream": lambda handle, stream: setattr(handle, "stream", stream),
    "cudnnGraphNotSupportedError": NotSupported,
    "pygraph": Graph,
    "heur_mode": _named("A", "FALLBACK"),
    "numerical_note": _named(
        "NONDETERMINISTIC",
        "DOWN_CONVERT_INPUTS",
        "REDUCED_PRECISION_REDUCTION",
        "TENSOR_CORE",
        "FFT",
        "WINOGRAD",
    ),
    "data_type": SimpleNamespace(
        HALF=np.float16, BFLOAT16=ml_dtypes.bfloat16, FLOAT=np.float32, DOUBLE=np.float64
    ),
}
