"""Every call of cuBLASLt, through nvmath's raw bindings: the higher ones cannot be captured."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from nvmath import CudaDataType
from nvmath.bindings import cublasLt as lt
from nvmath.bindings.cublas import ComputeType, Operation

from lazulite.backends.cuda.driver import Driver
from lazulite.compiler.gpu.requests import ALIGNMENT, Operand, Request

_WORKSPACE = 32 << 20  # the most that a method may use
_NOT_SUPPORTED = 15  # a cublasStatus_t
_TYPES = {
    "float16": CudaDataType.CUDA_R_16F,
    "bfloat16": CudaDataType.CUDA_R_16BF,
    "float32": CudaDataType.CUDA_R_32F,
    "float64": CudaDataType.CUDA_R_64F,
}


class Library:
    def __init__(self, driver: Driver) -> None:
        self.handle, self.stream = lt.create(), driver.stream.ptr

    def answer(self, request: Request) -> Matmul | None:
        matmul = Matmul(self, request)
        return matmul if matmul.choose() else None


class Matmul:
    """cuBLASLt's matrices are column-major, so it computes out.T = right.T @ left.T."""

    def __init__(self, library: Library, request: Request) -> None:
        self.library = library
        (left, right), (out,) = request.inputs, request.outputs
        compute = ComputeType.COMPUTE_32F_FAST_TF32 if request.tf32 else ComputeType.COMPUTE_32F
        if out.dtype.name == "float64":
            compute = ComputeType.COMPUTE_64F
        self.scales = np.array([1, 0], out.dtype.numpy)  # alpha and beta
        self.product = lt.matmul_desc_create(compute, _TYPES[out.dtype.name])
        weakref.finalize(self, lt.matmul_desc_destroy, self.product)
        names = lt.MatmulDescAttribute
        for name, x in ((names.TRANSA, right), (names.TRANSB, left)):
            operation = Operation.N if _is_row_major(x) else Operation.T
            _set(lt.matmul_desc_set_attribute, self.product, name, operation, np.int32)
        self.a, self.b, self.d = map(self._layout, (right, left, out))
        self.method = lt.MatmulHeuristicResult(1)

    def _layout(self, x: Operand) -> int:
        (batch, rows, columns), (apart, down, across) = x.shape, x.strides
        sizes = (columns, rows, down) if _is_row_major(x) else (rows, columns, across)
        layout: int = lt.matrix_layout_create(_TYPES[x.dtype.name], *sizes)
        weakref.finalize(self, lt.matrix_layout_destroy, layout)
        if batch > 1:
            names, setter = lt.MatrixLayoutAttribute, lt.matrix_layout_set_attribute
            _set(setter, layout, names.BATCH_COUNT, batch, np.int32)
            _set(setter, layout, names.STRIDED_BATCH_OFFSET, apart, np.int64)
        return layout

    def choose(self) -> bool:
        """Take the method that the heuristics put first, if any. Timing would not repeat."""
        wishes, found = lt.matmul_preference_create(), np.zeros(1, np.int32)
        names, setter = lt.MatmulPreferenceAttribute, lt.matmul_preference_set_attribute
        try:
            _set(setter, wishes, names.MAX_WORKSPACE_BYTES, _WORKSPACE, np.uint64)
            for matrix in "ABCD":
                name = getattr(names, f"MIN_ALIGNMENT_{matrix}_BYTES")
                _set(setter, wishes, name, ALIGNMENT, np.uint32)
            described = (self.library.handle, self.product, self.a, self.b, self.d, self.d)
            lt.matmul_algo_get_heuristic(*described, wishes, 1, self.method.ptr, found.ctypes.data)
        except lt.cuBLASLtError as error:
            if error.status != _NOT_SUPPORTED:
                raise
        finally:
            lt.matmul_preference_destroy(wishes)
        self.workspace_bytes = int(self.method.workspace_size)
        return bool(found[0])

    def run(self, *addresses: int) -> None:
        left, right, out, workspace = addresses
        alpha, library = self.scales.ctypes.data, self.library
        beta = alpha + self.scales.itemsize
        lt.matmul(
            *(library.handle, self.product, alpha, right, self.a, left, self.b),
            *(beta, out, self.d, out, self.d),
            self.method.ptr,  # a result starts with its method
            *(workspace, self.workspace_bytes, library.stream),
        )


def _is_row_major(x: Operand) -> bool:
    return x.strides[2] == 1 and x.strides[1] >= x.shape[2]


def _set(setter: Callable[..., None], target: int, name: int, value: int, kind: Any) -> None:
    held = np.array([value], kind)
    setter(target, name, held.ctypes.data, held.nbytes)
