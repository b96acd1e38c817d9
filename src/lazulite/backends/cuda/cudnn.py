"""Every call of cuDNN, through the graphs of its Python front end."""

from __future__ import annotations

import ctypes
import importlib
import itertools
import math
import operator
import os
import re
import sys
from typing import Any

from lazulite.backends.cuda.driver import Driver
from lazulite.compiler.gpu.requests import ALIGNMENT, Operand, Request, Routine
from lazulite.core.errors import DeviceError
from lazulite.core.ir.dtypes import float16, float32

_TYPES = {"float16": "HALF", "bfloat16": "BFLOAT16", "float32": "FLOAT", "float64": "DOUBLE"}
_CONVOLUTIONS = {  # each takes the request's two inputs in their order
    "convolution": "conv_fprop",
    "convolution_input_gradient": "conv_dgrad",
    "convolution_weight_gradient": "conv_wgrad",
}
_POINTWISE = (1, 1), ((0, 0), (0, 0)), (1, 1)  # a stride, padding and dilation
_INEXACT = ("NONDETERMINISTIC", "DOWN_CONVERT_INPUTS", "REDUCED_PRECISION_REDUCTION")
# The last two spread a NaN, or an outlier's rounding error, to outputs that do not read it.
_UNWANTED = (*_INEXACT, "FFT", "WINOGRAD")

# The front end reports these as "not supported" too. Only its message tells them apart.
_FAULT = re.compile(
    r"CUDNN_STATUS_\w*(INTERNAL_ERROR|EXECUTION_FAILED|ALLOC|SUBLIBRARY|PREREQUISITE|INCOMPATIBLE_CUDA)"
)
_AMPERE = 80  # the first compute capability with fused attention
_MOST_WORKSPACE = 512 << 20  # for attention's gradient, whose workspace is quadratic in length
_ONE = ctypes.c_float(1)  # dropout's factors, which cuDNN reads from the host


def load() -> Any:
    """The front end, with the libraries that it needs."""
    from cuda.pathfinder import load_nvidia_dynamic_lib

    # cuDNN opens these by name, which does not find them inside wheels.
    for name in ("cudart", "nvrtc", "cublasLt", "cudnn"):
        load_nvidia_dynamic_lib(name)
    if sys.platform == "linux":  # or it prefers CUDA 12's runtime, where that is installed too
        os.environ.setdefault("CUDNN_FRONTEND_CUDART_LIB_NAME", "libcudart.so.13")
    return importlib.import_module("cudnn")


class Library:
    def __init__(self, driver: Driver) -> None:
        self.cudnn, self.capability = load(), driver.capability
        self.target = {"handle": self.cudnn.create_handle()}  # what a graph is planned for
        self.cudnn.set_stream(stream=driver.stream.ptr, **self.target)

    def answer(self, request: Request) -> Routine | None:
        """None means that cuDNN works, but has no engine for this. A failure raises."""
        try:
            graph = Graph(self, request)
            if request.name == "attention_gradient" and graph.workspace_bytes > _MOST_WORKSPACE:
                return InParts(self, request, -(-graph.workspace_bytes // _MOST_WORKSPACE))
            return graph
        except (self.cudnn.cudnnGraphNotSupportedError, RuntimeError) as error:
            refused = isinstance(error, self.cudnn.cudnnGraphNotSupportedError)
            if _FAULT.search(str(error)) or not (refused or "STATUS_NOT_SUPPORTED" in str(error)):
                raise DeviceError(f"cuDNN failed to plan {request.name}: {error}") from error
        self._check_health(request.name in _CONVOLUTIONS)
        return None

    def _check_health(self, convolution: bool) -> None:
        """Some failures, such as a driver that will not load, read exactly like a refusal."""
        x, w, totals = (1, 8, 64, 64), (8, 8, 1, 1), (1, 8, 64, 1)
        if convolution:
            image, weight = (Operand.dense(shape, range(4), float32) for shape in (x, w))
            plain = Request("convolution", (image, weight), (image,), False, *_POINTWISE)
        elif self.capability >= _AMPERE:
            q = Operand.dense(x, range(4), float16)
            plain = Request("attention", (q, q, q), (q, Operand.dense(totals, range(4), float32)))
        else:
            return
        try:
            Graph(self, plain)
        except (self.cudnn.cudnnGraphNotSupportedError, RuntimeError) as error:
            raise DeviceError(
                f"cuDNN cannot plan even the plainest {plain.name}, so it or NVIDIA's driver is"
                " not installed properly.\n  fix: run with CUDNN_LOGLEVEL_DBG=2 and"
                " CUDNN_LOGDEST_DBG=stderr to see its reasons."
            ) from error


class Graph:
    def __init__(self, library: Library, request: Request) -> None:
        cudnn, self.target = library.cudnn, library.target
        self.graph = graph = described(cudnn, request, **self.target)
        self.factors = dict.fromkeys(_factors(request), ctypes.addressof(_ONE))
        graph.validate()
        graph.build_operation_graph()
        graph.create_execution_plans([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
        exact = request.inputs[0].dtype.name == "float32" and not request.tf32
        unwanted = (*_UNWANTED, "TENSOR_CORE") if exact else _UNWANTED
        graph.deselect_numeric_notes([getattr(cudnn.numerical_note, name) for name in unwanted])
        graph.check_support()
        graph.build_plans()  # the first that the heuristics allow: timing would not repeat
        self.workspace_bytes = int(graph.get_workspace_size())

    def run(self, *addresses: int) -> None:
        tensors = dict(enumerate(addresses[:-1], 1)) | self.factors
        self.graph.execute(tensors, addresses[-1], **self.target)


class InParts:
    """Attention for some of the batch, or some heads, at a time. The parts share a workspace."""

    def __init__(self, library: Library, request: Request, wanted: int) -> None:
        batch, heads = request.inputs[1].shape[:2]
        cuts = [(n, 1) for n in range(1, batch + 1) if batch % n == 0]
        cuts += [(batch, n) for n in range(2, heads + 1) if heads % n == 0]
        operands = request.inputs + request.outputs
        cuts = [
            cut for cut in cuts if not any(n % ALIGNMENT for x in operands for n in _steps(x, cut))
        ]
        cut = next((cut for cut in cuts if math.prod(cut) >= wanted), cuts[-1])
        parts = tuple(_part(x, cut) for x in operands)
        count = len(request.inputs)
        self.part = Graph(library, request._replace(inputs=parts[:count], outputs=parts[count:]))
        self.workspace_bytes = self.part.workspace_bytes
        steps = [*(_steps(x, cut) for x in operands), (0, 0)]
        self.offsets = [
            [i * down + j * across for down, across in steps]
            for i, j in itertools.product(*map(range, cut))
        ]

    def run(self, *addresses: int) -> None:
        for offsets in self.offsets:
            self.part.run(*map(operator.add, addresses, offsets))


def _steps(x: Operand, cut: tuple[int, int]) -> tuple[int, ...]:
    """The bytes from one part to the next, along the batch and the heads. A bias may be shared."""
    axes = zip(x.shape, x.strides, cut, strict=False)
    return tuple(size // n * stride * x.dtype.itemsize * (n > 1) for size, stride, n in axes)


def _part(x: Operand, cut: tuple[int, int]) -> Operand:
    shape = (*(max(size // n, 1) for size, n in zip(x.shape, cut, strict=False)), *x.shape[2:])
    packed = x == Operand.dense(x.shape, range(4), x.dtype)  # as the log-sum-exp has to stay
    return Operand.dense(shape, range(4), x.dtype) if packed else x._replace(shape=shape)


def _factors(request: Request) -> range:
    """The numbers of the tensors for dropout's scale and, in a gradient, for its inverse."""
    first = len(request.inputs + request.outputs) + 1
    return range(first, first + request.dropout * (1 if request.name == "attention" else 2))


def described(cudnn: Any, request: Request, **target: Any) -> Any:
    """A graph whose tensors are numbered from 1, in the request's order."""
    if len(request.stride) == 1:
        request = _as_images(request)

    def kind(name: str) -> Any:
        return getattr(cudnn.data_type, _TYPES[name])

    given = request.inputs[0].dtype.name
    wide = kind("float64" if given == "float64" else "float32")
    graph = cudnn.pygraph(
        io_data_type=kind(given), intermediate_data_type=wide, compute_data_type=wide, **target
    )
    inputs = [
        graph.tensor(dim=list(shape), stride=list(strides), data_type=kind(dtype.name), uid=uid)
        for uid, (shape, strides, dtype) in enumerate(request.inputs, 1)
    ]
    if request.name in _CONVOLUTIONS:
        before, after = map(list, zip(*request.padding, strict=True))
        steps = {"stride": list(request.stride), "dilation": list(request.dilation)}
        convolve = getattr(graph, _CONVOLUTIONS[request.name])
        outputs = [convolve(*inputs, pre_padding=before, post_padding=after, **steps)]
    else:
        scale = 1 / math.sqrt(request.inputs[0].shape[-1])
        settings: dict[str, Any] = {"attn_scale": scale, "use_causal_mask": request.causal}
        if request.dropout:
            ones = [1] * 4
            number = {"dim": ones, "stride": ones, "data_type": wide, "is_pass_by_value": True}
            factors = (graph.tensor(uid=uid, **number) for uid in _factors(request))
            settings["dropout"] = (inputs.pop(), *factors)
        if request.bias:
            settings["bias"] = inputs.pop()
        if request.name == "attention":
            outputs = graph.sdpa(*inputs, generate_stats=True, **settings)
        else:
            outputs = graph.sdpa_backward(*inputs, use_deterministic_algorithm=True, **settings)
    first = len(request.inputs) + 1
    for uid, (out, x) in enumerate(zip(outputs, request.outputs, strict=True), first):
        out.set_output(True).set_dim(list(x.shape)).set_stride(list(x.strides)).set_uid(uid)
        out.set_data_type(kind(x.dtype.name))
    return graph


def _as_images(request: Request) -> Request:
    """cuDNN has no convolution along one axis."""

    def one_row(x: Operand) -> Operand:
        (*lead, length), (*apart, step) = x.shape, x.strides
        return Operand((*lead, 1, length), (*apart, length * step, step), x.dtype)

    return request._replace(
        inputs=tuple(map(one_row, request.inputs)),
        outputs=tuple(map(one_row, request.outputs)),
        stride=(1, *request.stride),
        padding=((0, 0), *request.padding),
        dilation=(1, *request.dilation),
    )
