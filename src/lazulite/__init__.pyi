# Written by scripts/make_stubs.py: run `make reference` rather than edit it.
"""Deep learning that reads like PyTorch, and runs each step of a plain loop as one program."""

from collections.abc import Callable
from collections.abc import Iterable
from collections.abc import Sequence
from lazulite.core.devices import Device
from lazulite.core.ir.dtypes import DType
from lazulite.ops.arguments import Dims
from lazulite.ops.complex_tensor import ComplexType
from lazulite.ops.matrices import PLU
from lazulite.ops.matrices import SignedLog
from lazulite.ops.matrices import TriangularSolution
from lazulite.ops.matrices import USV
from lazulite.ops.protocols import Size as _Size
from lazulite.ops.reductions import Extremes
from lazulite.ops.reductions import Indexed
from lazulite.ops.statistics import Histogram
from typing import Any
from typing import Literal
from typing import overload
import builtins
import numpy

from lazulite.ops.constructors import BFloat16Tensor as BFloat16Tensor
from lazulite.ops.constructors import BoolTensor as BoolTensor
from lazulite.ops.constructors import ByteTensor as ByteTensor
from lazulite.ops.constructors import CharTensor as CharTensor
from lazulite.core.errors import DTypeError as DTypeError
from lazulite.core.errors import DeviceError as DeviceError
from lazulite.ops.constructors import DoubleTensor as DoubleTensor
from lazulite.ops.constructors import FloatTensor as FloatTensor
from lazulite.ops.generators import Generator as Generator
from lazulite.ops.constructors import HalfTensor as HalfTensor
from lazulite.ops.constructors import IntTensor as IntTensor
from lazulite.ops.constructors import LongTensor as LongTensor
from lazulite.core.errors import ShapeError as ShapeError
from lazulite.ops.constructors import ShortTensor as ShortTensor
from lazulite.core.tensors.size import Size as Size
from lazulite.core.tensors.tensor import Tensor as Tensor
def abs(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """|x|."""
def absolute(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """|x|."""
def acos(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """The angle whose cosine is x."""
def acosh(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """The inverse of `cosh`."""
def add(x: Any, other: Any, *older: Any, alpha: Any = None, out: Tensor | None = ...) -> Tensor:
    """x + alpha * other. PyTorch's older order, `x.add(alpha, other)`, works too."""
def addbmm(x: Any, a: Any, b: Any, *older: Any, beta: builtins.float = 1, alpha: builtins.float = 1, out: Tensor | None = ...) -> Tensor:
    """beta * x + alpha * summed_bmm(a, b). A zero `beta` leaves x unread."""
def addcdiv(x: Any, tensor1: Any, tensor2: Any, *older: Any, value: Any = None, out: Tensor | None = ...) -> Tensor:
    """x + value * tensor1 / tensor2. In PyTorch's older order, `value` comes before the two."""
def addcmul(x: Any, tensor1: Any, tensor2: Any, *older: Any, value: Any = None, out: Tensor | None = ...) -> Tensor:
    """x + value * tensor1 * tensor2. In PyTorch's older order, `value` comes before the two."""
def addmm(x: Any, a: Any, b: Any, *older: Any, beta: builtins.float = 1, alpha: builtins.float = 1, out: Tensor | None = ...) -> Tensor:
    """beta * x + alpha * mm(a, b). A zero `beta` leaves x unread."""
def addmv(x: Any, a: Any, b: Any, *older: Any, beta: builtins.float = 1, alpha: builtins.float = 1, out: Tensor | None = ...) -> Tensor:
    """beta * x + alpha * mv(a, b). A zero `beta` leaves x unread."""
def addr(x: Any, a: Any, b: Any, *older: Any, beta: builtins.float = 1, alpha: builtins.float = 1, out: Tensor | None = ...) -> Tensor:
    """beta * x + alpha * outer(a, b). A zero `beta` leaves x unread."""
def adjoint(x: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """The conjugate transpose of each matrix."""
def all(x: Tensor, dim: Dims = None, keepdim: builtins.bool = False, *, axis: Dims = ..., keepdims: builtins.bool = ..., out: Tensor | None = ...) -> Tensor:
    """Whether no element is zero."""
def allclose(x: Any, other: Any, rtol: builtins.float = 1e-05, atol: builtins.float = 1e-08, equal_nan: builtins.bool = False) -> builtins.bool:
    """Whether `isclose` holds everywhere."""
def amax(x: Tensor, dim: Dims = None, keepdim: builtins.bool = False, *, axis: Dims = ..., keepdims: builtins.bool = ..., out: Tensor | None = ...) -> Tensor:
    """The largest element, or NaN if there is one. Tied elements share the gradient."""
def amin(x: Tensor, dim: Dims = None, keepdim: builtins.bool = False, *, axis: Dims = ..., keepdims: builtins.bool = ..., out: Tensor | None = ...) -> Tensor:
    """The smallest element, or NaN if there is one. Tied elements share the gradient."""
def aminmax(x: Tensor, *, dim: builtins.int | None = None, keepdim: builtins.bool = False, axis: builtins.int | None = ..., keepdims: builtins.bool = ...) -> Extremes:
    """`amin` and `amax`."""
def angle(x: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """The angle from the positive real axis, from -pi to pi."""
def any(x: Tensor, dim: Dims = None, keepdim: builtins.bool = False, *, axis: Dims = ..., keepdims: builtins.bool = ..., out: Tensor | None = ...) -> Tensor:
    """Whether any element is not zero."""
def arange(start: Any = 0, end: Any = None, step: Any = 1, *, dtype: Any = None, device: Any = None, requires_grad: builtins.bool = False, out: Tensor | None = ...) -> Tensor:
    """start, start + step, ... up to but without `end`. `arange(n)` counts from 0."""
def arccos(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """The angle whose cosine is x."""
def arccosh(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """The inverse of `cosh`."""
def arcsin(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """The angle whose sine is x."""
def arcsinh(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """The inverse of `sinh`."""
def arctan(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """The angle whose tangent is x."""
def arctan2(x: Any, other: Any, *, out: Tensor | None = ...) -> Tensor:
    """The angle of the point (other, x)."""
def arctanh(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """The inverse of `tanh`."""
def argmax(x: Tensor, dim: builtins.int | None = None, keepdim: builtins.bool = False, *, axis: builtins.int | None = ..., keepdims: builtins.bool = ..., out: Tensor | None = ...) -> Tensor:
    """The position of the first largest element: along `dim`, or else in the flattened tensor."""
def argmin(x: Tensor, dim: builtins.int | None = None, keepdim: builtins.bool = False, *, axis: builtins.int | None = ..., keepdims: builtins.bool = ..., out: Tensor | None = ...) -> Tensor:
    """The position of the first smallest element: along `dim`, or else in the flattened tensor."""
def argsort(x: Tensor, dim: builtins.int = -1, descending: builtins.bool = False, *, stable: builtins.bool = True, axis: builtins.int = ..., out: Tensor | None = ...) -> Tensor:
    """The positions that `sort` returns."""
def argwhere(x: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """`nonzero`: a row for each position."""
def as_strided(x: Tensor, size: Any, stride: Any, storage_offset: builtins.int | None = None, *, out: Tensor | None = ...) -> Tensor:
    """The view of contiguous `x` whose element i is at `storage_offset + sum(i * stride)`."""
def as_tensor(data: Any, dtype: Any = None, device: Any = None, *, out: Tensor | None = ...) -> Tensor:
    """`data` itself if it is a tensor of that type, and else a copy. History is kept."""
def asarray(obj: Any, *, dtype: Any = None, device: Any = None, copy: builtins.bool | None = None, requires_grad: builtins.bool = False, out: Tensor | None = ...) -> Tensor:
    """`as_tensor`, or with `copy`, always a new tensor."""
def asin(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """The angle whose sine is x."""
def asinh(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """The inverse of `sinh`."""
def atan(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """The angle whose tangent is x."""
def atan2(x: Any, other: Any, *, out: Tensor | None = ...) -> Tensor:
    """The angle of the point (other, x)."""
def atanh(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """The inverse of `tanh`."""
def atleast_1d(*tensors: Any) -> Tensor | Any:
    """Each tensor, or a view of it, with 1 or more dimensions."""
def atleast_2d(*tensors: Any) -> Tensor | Any:
    """Each tensor, or a view of it, with 2 or more dimensions."""
def atleast_3d(*tensors: Any) -> Tensor | Any:
    """Each tensor, or a view of it, with 3 or more dimensions."""
from lazulite.core.recording.precision import autocast as autocast
from . import autograd as autograd
def baddbmm(x: Any, a: Any, b: Any, *older: Any, beta: builtins.float = 1, alpha: builtins.float = 1, out: Tensor | None = ...) -> Tensor:
    """beta * x + alpha * bmm(a, b). A zero `beta` leaves x unread."""
def bartlett_window(window_length: builtins.int, periodic: builtins.bool = True, **options: Any) -> Tensor:
    """A triangle."""
def bernoulli(x: Tensor, p: Any = None, *, generator: Generator | None = None, out: Tensor | None = ...) -> Tensor:
    """1 with the probability in `x`, or with `p`, and else 0; in the shape and type of `x`."""
bfloat16: DType
def bincount(x: Tensor, weights: Tensor | None = None, minlength: builtins.int = 0, *, out: Tensor | None = ...) -> Tensor:
    """How often each of 0, 1, ... occurs in a vector, or the sum of its `weights`. It flushes."""
def binomial(count: Tensor, prob: Tensor, generator: Generator | None = None, *, out: Tensor | None = ...) -> Tensor:
    """The numbers of successes in `count` trials, each of probability `prob`."""
def bitwise_and(x: Any, other: Any, *, out: Tensor | None = ...) -> Tensor:
    """x & other."""
def bitwise_left_shift(x: Any, other: Any, *, out: Tensor | None = ...) -> Tensor:
    """x << other."""
def bitwise_not(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """~x."""
def bitwise_or(x: Any, other: Any, *, out: Tensor | None = ...) -> Tensor:
    """x | other."""
def bitwise_right_shift(x: Any, other: Any, *, out: Tensor | None = ...) -> Tensor:
    """x >> other."""
def bitwise_xor(x: Any, other: Any, *, out: Tensor | None = ...) -> Tensor:
    """x ^ other."""
def blackman_window(window_length: builtins.int, periodic: builtins.bool = True, **options: Any) -> Tensor:
    """Blackman's sum of three cosines."""
def block_diag(*tensors: Tensor, out: Tensor | None = ...) -> Tensor:
    """The matrix with these matrices along its diagonal. A vector counts as a row."""
def bmm(x: Any, other: Any = None, **named: Any) -> Tensor:
    """x @ other, for shapes (b, n, k) and (b, k, m)."""
bool: DType
def broadcast_shapes(*shapes: Any) -> _Size:
    """The shape that tensors of these shapes broadcast to."""
def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """A view of each tensor in the shape that they all broadcast to."""
def broadcast_to(x: Tensor, shape: Any, *, out: Tensor | None = ...) -> Tensor:
    """`x.expand(shape)`."""
def bucketize(x: Any, boundaries: Any, *, out_int32: builtins.bool = False, right: builtins.bool = False, out: Tensor | None = ...) -> Tensor:
    """The bucket of each element, between sorted `boundaries`."""
def can_cast(from_: Any, to: Any) -> builtins.bool:
    """Whether a result of the first type may be written into a tensor of the second."""
from lazulite.ops.capture.function import capture as capture
def cartesian_prod(*tensors: Tensor, out: Tensor | None = ...) -> Tensor:
    """A row for each way to choose one element from each vector."""
def cat(tensors: Iterable[Tensor], dim: builtins.int = 0, *, axis: builtins.int = ..., out: Tensor | None = ...) -> Tensor:
    """The tensors end to end along `dim`: (2, 3) and (4, 3) give (6, 3)."""
def cdist(x1: Tensor, x2: Tensor, p: builtins.float = 2.0, compute_mode: str = 'use_mm_for_euclid_dist_if_necessary', *, out: Tensor | None = ...) -> Tensor:
    """The distance of each row of (..., n, d) from each row of (..., m, d), as (..., n, m)."""
cdouble: ComplexType
def ceil(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """The smallest whole number that is not below x."""
cfloat: ComplexType
channels_last: str
channels_last_3d: str
def cholesky_inverse(x: Tensor, upper: builtins.bool = False, *, out: Tensor | None = ...) -> Tensor:
    """The inverse of the matrix whose Cholesky factor is `x`."""
def cholesky_solve(x: Tensor, L: Tensor, upper: builtins.bool = False, *, out: Tensor | None = ...) -> Tensor:
    """inverse(A) @ x, from the Cholesky factor of A."""
def chunk(x: Tensor, chunks: builtins.int, dim: builtins.int = 0, *, axis: builtins.int = ...) -> tuple[Tensor, ...]:
    """At most `chunks` views along `dim`, of one size but for a smaller last one."""
def clamp(x: Any, min: Any = None, max: Any = None, *, out: Tensor | None = ...) -> Tensor:
    """`x`, raised to `min` and then lowered to `max`. Either may be left out."""
def clamp_max(x: Any, max: Any, *, out: Tensor | None = ...) -> Tensor:
    """`x`, lowered to `max`."""
def clamp_min(x: Any, min: Any, *, out: Tensor | None = ...) -> Tensor:
    """`x`, raised to `min`."""
def clip(x: Any, min: Any = None, max: Any = None, *, out: Tensor | None = ...) -> Tensor:
    """`x`, raised to `min` and then lowered to `max`. Either may be left out."""
def clone(x: Tensor, *, memory_format: Any = None, out: Tensor | None = ...) -> Tensor:
    """A copy that gradients flow through, and that writes to `x` do not reach."""
def column_stack(tensors: Iterable[Tensor], *, out: Tensor | None = ...) -> Tensor:
    """`cat` along the second dimension, with each vector as a column."""
def combinations(x: Tensor, r: builtins.int = 2, with_replacement: builtins.bool = False, *, out: Tensor | None = ...) -> Tensor:
    """A row for each way to choose `r` elements of a vector."""
from . import compat as compat
def complex(real: Tensor, imag: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """real + 1j * imag."""
complex128: ComplexType
complex64: ComplexType
def concat(tensors: Iterable[Tensor], dim: builtins.int = 0, *, axis: builtins.int = ..., out: Tensor | None = ...) -> Tensor:
    """The tensors end to end along `dim`: (2, 3) and (4, 3) give (6, 3)."""
def concatenate(tensors: Iterable[Tensor], dim: builtins.int = 0, *, axis: builtins.int = ..., out: Tensor | None = ...) -> Tensor:
    """The tensors end to end along `dim`: (2, 3) and (4, 3) give (6, 3)."""
def conj(x: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """The complex conjugate. Unlike PyTorch's, it is a copy and not a view."""
def conj_physical(x: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """`conj`."""
contiguous_format: str
def copysign(x: Any, other: Any, *, out: Tensor | None = ...) -> Tensor:
    """The size of x with the sign of `other`."""
def corrcoef(x: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Pearson's correlation of each row with each other."""
def cos(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """The cosine of x radians."""
def cosh(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """The hyperbolic cosine."""
def count_nonzero(x: Tensor, dim: Dims = None, *, axis: Dims = ..., out: Tensor | None = ...) -> Tensor:
    """How many elements are not zero."""
def cov(x: Tensor, *, correction: builtins.int = 1, fweights: Any = None, aweights: Any = None, out: Tensor | None = ...) -> Tensor:
    """The covariances of the rows. `fweights` repeats columns, and `aweights` weighs them."""
def cross(x: Tensor, other: Tensor, dim: builtins.int | None = None, *, axis: builtins.int | None = ..., out: Tensor | None = ...) -> Tensor:
    """The cross product of the 3-vectors along `dim`: by default, the first of that size."""
from . import cuda as cuda
def cummax(x: Tensor, dim: builtins.int, *, axis: builtins.int = ...) -> Indexed:
    """The largest element so far along `dim`, and its last position."""
def cummin(x: Tensor, dim: builtins.int, *, axis: builtins.int = ...) -> Indexed:
    """The smallest element so far along `dim`, and its last position."""
def cumprod(x: Tensor, dim: builtins.int, *, dtype: Any = None, axis: builtins.int = ..., out: Tensor | None = ...) -> Tensor:
    """The product of each element and those before it along `dim`."""
def cumsum(x: Tensor, dim: builtins.int, *, dtype: Any = None, axis: builtins.int = ..., out: Tensor | None = ...) -> Tensor:
    """The sum of each element and those before it along `dim`. That of integers is int64."""
def cumulative_trapezoid(y: Tensor, x: Tensor | None = None, *, dx: Any = None, dim: builtins.int = -1, axis: builtins.int = ..., out: Tensor | None = ...) -> Tensor:
    """`trapezoid` up to each sample after the first."""
from . import data as data
from lazulite.core.recording.inspection import debug as debug
default_generator: Generator
def deg2rad(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """Degrees as radians."""
def det(x: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """The determinant of each matrix."""
def detach(x: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """A view of `x` that gradients do not flow through."""
device = Device
def diag(x: Tensor, diagonal: builtins.int = 0, *, out: Tensor | None = ...) -> Tensor:
    """The matrix with a vector on its diagonal; or a copy of a matrix's diagonal."""
def diag_embed(x: Tensor, offset: builtins.int = 0, dim1: builtins.int = -2, dim2: builtins.int = -1, *, out: Tensor | None = ...) -> Tensor:
    """Matrices of zeros, each with a vector of `x` at (i, i + offset)."""
def diagflat(x: Tensor, offset: builtins.int = 0, *, out: Tensor | None = ...) -> Tensor:
    """The matrix with all the elements of `x` on its diagonal."""
def diagonal(x: Tensor, offset: builtins.int = 0, dim1: builtins.int = 0, dim2: builtins.int = 1, *, out: Tensor | None = ...) -> Tensor:
    """A view of the elements at (i, i + offset) in two dimensions, along a new last one."""
def diagonal_scatter(x: Tensor, src: Tensor, offset: builtins.int = 0, dim1: builtins.int = 0, dim2: builtins.int = 1, *, out: Tensor | None = ...) -> Tensor:
    """`x`, with `src` in place of a diagonal."""
def diff(x: Tensor, n: builtins.int = 1, dim: builtins.int = -1, prepend: Any = None, append: Any = None, *, axis: builtins.int = ..., out: Tensor | None = ...) -> Tensor:
    """x[i + 1] - x[i] along `dim`, `n` times over, after joining on `prepend` and `append`."""
def digamma(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """The derivative of `lgamma`."""
def dist(x: Tensor, other: Tensor, p: builtins.float = 2, *, out: Tensor | None = ...) -> Tensor:
    """The norm of x - other."""
from . import distributed as distributed
from . import distributions as distributions
def div(x: Any, other: Any, *, rounding_mode: str | None = None, out: Tensor | None = ...) -> Tensor:
    """x / other, rounded down if `rounding_mode` is "floor", or towards zero if it is "trunc"."""
def divide(x: Any, other: Any, *, rounding_mode: str | None = None, out: Tensor | None = ...) -> Tensor:
    """x / other, rounded down if `rounding_mode` is "floor", or towards zero if it is "trunc"."""
def dot(x: Any, other: Any = None, **named: Any) -> Tensor:
    """x @ other, for shapes (k,) and (k,)."""
double: DType
def dsplit(x: Tensor, indices_or_sections: Any) -> tuple[Tensor, ...]:
    """`vsplit` along the third dimension."""
def dstack(tensors: Iterable[Tensor], *, out: Tensor | None = ...) -> Tensor:
    """`cat` along the third dimension, which is added where it is missing."""
dtype = DType
e: builtins.float
def einsum(equation: str, *operands: Any, out: Tensor | None = ...) -> Tensor:
    """A sum of products, with a letter for each dimension. Letters not in the result are summed.

    >>> einsum("bij,bjk->bik", lz.ones(2, 3, 4), lz.ones(2, 4, 5)).shape
    (2, 3, 5)
    """
def empty(*sizes: Any, size: Any = None, dtype: Any = None, device: Any = None, requires_grad: builtins.bool = False, out: Tensor | None = ...) -> Tensor:
    """A tensor to be written later, float32 by default."""
def empty_like(x: Tensor, *, memory_format: Any = None, **options: Any) -> Tensor:
    """A tensor to be written later, with the shape and type of `x`."""
from lazulite.core.recording.grad_mode import enable_grad as enable_grad
def eq(x: Any, other: Any, *, out: Tensor | None = ...) -> Tensor:
    """x == other."""
def equal(x: Tensor, other: Tensor) -> builtins.bool:
    """Whether the two have the same shape and the same elements."""
def erf(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """The error function."""
def erfc(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """1 - erf(x), accurate where it is small."""
def erfinv(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """The inverse of `erf`."""
from lazulite.train.evaluation import evaluate as evaluate
def exp(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """e to the power x."""
def exp2(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """2 to the power x."""
def expm1(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """exp(x) - 1, accurate near zero."""
from . import export as export
from lazulite.export.exporting import export_onnx as export_onnx
def eye(n: builtins.int, m: builtins.int | None = None, *, dtype: Any = None, device: Any = None, requires_grad: builtins.bool = False, out: Tensor | None = ...) -> Tensor:
    """An (n, m) matrix with ones on its diagonal and zeros elsewhere. It is square by default."""
from . import fft as fft
from . import files as files
from lazulite.ops.limits import finfo as finfo
from lazulite.train.fitting import fit as fit
def fix(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """x without its fraction."""
def flatten(x: Tensor, start_dim: builtins.int = 0, end_dim: builtins.int = -1, *, out: Tensor | None = ...) -> Tensor:
    """`x` with the dimensions from `start_dim` to `end_dim` merged into one."""
def flip(x: Tensor, *flipped: Any, dims: Any = None, out: Tensor | None = ...) -> Tensor:
    """A copy in reverse order along each of `dims`."""
def fliplr(x: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """A copy with its columns in reverse order."""
def flipud(x: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """A copy with its rows in reverse order."""
float: DType
float16: DType
float32: DType
float64: DType
def float_power(x: Any, exponent: Any, *, out: Tensor | None = ...) -> Tensor:
    """x ** exponent, in float64."""
def floor(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """The largest whole number that is not above x."""
def floor_divide(x: Any, other: Any, *, out: Tensor | None = ...) -> Tensor:
    """x // other."""
def fmax(x: Any, other: Any, *, out: Tensor | None = ...) -> Tensor:
    """The larger of the two, or the one that is not NaN."""
def fmin(x: Any, other: Any, *, out: Tensor | None = ...) -> Tensor:
    """The smaller of the two, or the one that is not NaN."""
def fmod(x: Any, other: Any, *, out: Tensor | None = ...) -> Tensor:
    """The remainder of x / other, with the sign of `x`."""
def frac(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """x without its whole part."""
def from_dlpack(data: Any, *, out: Tensor | None = ...) -> Tensor:
    """A copy of another library's array, which must be in main memory."""
def from_numpy(array: numpy.ndarray[Any, Any], *, out: Tensor | None = ...) -> Tensor:
    """A copy of an array. The two share memory only under `lazulite run`."""
def full(size: Any, fill_value: Any, *, dtype: Any = None, device: Any = None, requires_grad: builtins.bool = False, out: Tensor | None = ...) -> Tensor:
    """A tensor with one value everywhere, and by default with that value's type."""
def full_like(x: Tensor, fill_value: Any, *, memory_format: Any = None, **options: Any) -> Tensor:
    """`full`, with the shape and type of `x`."""
from . import func as func
def gather(x: Tensor, dim: builtins.int, index: Any, *, sparse_grad: builtins.bool = False, axis: builtins.int = ..., out: Tensor | None = ...) -> Tensor:
    """out[i, j] = x[i, index[i, j]] for `dim` 1, and so on. The gradient is always dense."""
def gcd(x: Any, other: Any, *, out: Tensor | None = ...) -> Tensor:
    """The greatest common divisor."""
def ge(x: Any, other: Any, *, out: Tensor | None = ...) -> Tensor:
    """x >= other."""
def ger(x: Tensor, other: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """out[i, j] = x[i] * other[j]."""
from lazulite.core.devices import get_default_device as get_default_device
def get_default_dtype() -> DType:
    """The type that Python's floats become. It is float32 at first."""
from lazulite.core.programs import get_num_threads as get_num_threads
def get_rng_state(*, out: Tensor | None = ...) -> Tensor:
    """The state of the default generator."""
def grad(function: Callable[..., Any], argnums: builtins.int | Sequence[builtins.int] = 0, has_aux: builtins.bool = False) -> Callable[..., Any]:
    """A function that returns the gradient of `function`, and any `aux`. See `value_and_grad`.

    >>> grad(grad(lambda x: x**3))(2.0)
    tensor(12.)
    """
def gradient(x: Tensor, *, spacing: Any = 1, dim: Dims = None, edge_order: builtins.int = 1, axis: Dims = ...) -> tuple[Tensor, ...]:
    """The slope along each of `dim`, by central differences. For autodiff, see `grad`.

    `spacing` is one step, or for each dimension a step or a vector of positions.
    """
def greater(x: Any, other: Any, *, out: Tensor | None = ...) -> Tensor:
    """x > other."""
def greater_equal(x: Any, other: Any, *, out: Tensor | None = ...) -> Tensor:
    """x >= other."""
def gt(x: Any, other: Any, *, out: Tensor | None = ...) -> Tensor:
    """x > other."""
half: DType
def hamming_window(window_length: builtins.int, periodic: builtins.bool = True, alpha: builtins.float = 0.54, beta: builtins.float = 0.46, **options: Any) -> Tensor:
    """alpha - beta * cos(2 pi n / length)."""
def hann_window(window_length: builtins.int, periodic: builtins.bool = True, **options: Any) -> Tensor:
    """A raised cosine that starts at zero. Unless `periodic`, it ends at zero too."""
def heaviside(x: Any, other: Any, *, out: Tensor | None = ...) -> Tensor:
    """0 below zero, 1 above it, and `other` at zero."""
def histc(x: Tensor, bins: builtins.int = 100, min: builtins.float = 0, max: builtins.float = 0, *, out: Tensor | None = ...) -> Tensor:
    """Counts in equal bins from `min` to `max`. If those are equal, the data gives the range."""
def histogram(x: Tensor, bins: Any = 100, *, range: Any = None, weight: Tensor | None = None, density: builtins.bool = False) -> Histogram:
    """`(hist, bin_edges)`, for a number of equal bins or for a vector of their edges."""
def hsplit(x: Tensor, indices_or_sections: Any) -> tuple[Tensor, ...]:
    """`vsplit` along the second dimension, or along a vector's only one."""
def hstack(tensors: Iterable[Tensor], *, out: Tensor | None = ...) -> Tensor:
    """`cat` along the second dimension, or for vectors, along their only one."""
def hypot(x: Any, other: Any, *, out: Tensor | None = ...) -> Tensor:
    """sqrt(x * x + other * other), without overflow."""
def i0(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """The modified Bessel function of the first kind, of order 0."""
def igamma(x: Any, other: Any, *, out: Tensor | None = ...) -> Tensor:
    """The regularized lower incomplete gamma function of (x, other)."""
def igammac(x: Any, other: Any, *, out: Tensor | None = ...) -> Tensor:
    """1 - `igamma`, accurate where it is small."""
from lazulite.ops.limits import iinfo as iinfo
def imag(x: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """A view of the imaginary part of a complex tensor."""
def index_add(x: Tensor, dim: builtins.int, index: Any, source: Any, *, alpha: Any = None, axis: builtins.int = ..., out: Tensor | None = ...) -> Tensor:
    """`x`, with out[:, index[j]] += alpha * source[:, j] for `dim` 1. Repeats add up."""
def index_copy(x: Tensor, dim: builtins.int, index: Any, source: Any, *, axis: builtins.int = ..., out: Tensor | None = ...) -> Tensor:
    """`x`, with out[:, index[j]] = source[:, j] for `dim` 1."""
def index_fill(x: Tensor, dim: builtins.int, index: Any, value: Any, *, axis: builtins.int = ..., out: Tensor | None = ...) -> Tensor:
    """`x`, with out[:, index] = value for `dim` 1."""
def index_put(x: Tensor, indices: Sequence[Any], values: Any, accumulate: builtins.bool = False, *, out: Tensor | None = ...) -> Tensor:
    """`x`, with out[indices] = values. If it is to `accumulate`, they are added, repeats too."""
def index_reduce(x: Tensor, dim: builtins.int, index: Tensor, source: Tensor, reduce: str, *, include_self: builtins.bool = True, axis: builtins.int = ..., out: Tensor | None = ...) -> Tensor:
    """`index_add`, with any reduction of `scatter_reduce`."""
def index_select(x: Tensor, dim: builtins.int, index: Any, *, axis: builtins.int = ..., out: Tensor | None = ...) -> Tensor:
    """A copy of `x[:, index]` for `dim` 1, where `index` is a vector."""
inf: builtins.float
from lazulite.core.recording.grad_mode import inference_mode as inference_mode
def initial_seed() -> builtins.int:
    """The seed of the default generator."""
def inner(x: Tensor, other: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Products summed over the last dimension of each."""
int: DType
int16: DType
int32: DType
int64: DType
int8: DType
def inverse(x: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """The inverse of each matrix. A singular one raises `linalg.LinAlgError`."""
def is_complex(x: Tensor) -> builtins.bool:
    """Whether the elements are complex numbers."""
def is_floating_point(x: Tensor) -> builtins.bool:
    """Whether the elements are floating-point numbers."""
from lazulite.core.recording.grad_mode import is_grad_enabled as is_grad_enabled
def is_tensor(x: Any) -> builtins.bool:
    """Whether `x` is a tensor."""
def isclose(x: Any, other: Any, rtol: builtins.float = 1e-05, atol: builtins.float = 1e-08, equal_nan: builtins.bool = False, *, out: Tensor | None = ...) -> Tensor:
    """Whether |x - other| <= atol + rtol * |other|, for each element."""
def isfinite(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """Whether x is a real number."""
def isin(elements: Any, test_elements: Any, *, assume_unique: builtins.bool = False, invert: builtins.bool = False, out: Tensor | None = ...) -> Tensor:
    """Whether each element is among `test_elements`, or with `invert`, whether it is not."""
def isinf(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """Whether x is infinite."""
def isnan(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """Whether x is NaN."""
def isneginf(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """Whether x is -infinity."""
def isposinf(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """Whether x is +infinity."""
def isreal(x: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Whether the imaginary part is zero."""
def istft(x: Tensor, n_fft: builtins.int, hop_length: builtins.int | None = None, win_length: builtins.int | None = None, window: Tensor | None = None, center: builtins.bool = True, normalized: builtins.bool = False, onesided: builtins.bool | None = None, length: builtins.int | None = None, return_complex: builtins.bool = False, *, out: Tensor | None = ...) -> Tensor:
    """The signal whose `stft` is nearest to `x`. It has `length` samples, if that is given."""
def kaiser_window(window_length: builtins.int, periodic: builtins.bool = True, beta: builtins.float = 12.0, **options: Any) -> Tensor:
    """Kaiser's window, which a larger `beta` makes narrower."""
def kron(x: Tensor, other: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """The Kronecker product: a block of `other` times each element of `x`."""
def kthvalue(x: Tensor, k: builtins.int, dim: builtins.int = -1, keepdim: builtins.bool = False, *, axis: builtins.int = ..., keepdims: builtins.bool = ...) -> Indexed:
    """The `k`th smallest element along `dim`, counting from 1, and its position."""
def lcm(x: Any, other: Any, *, out: Tensor | None = ...) -> Tensor:
    """The least common multiple."""
def ldexp(x: Any, other: Any, *, out: Tensor | None = ...) -> Tensor:
    """x * 2 ** other."""
def le(x: Any, other: Any, *, out: Tensor | None = ...) -> Tensor:
    """x <= other."""
def lerp(x: Any, end: Any, weight: Any, *, out: Tensor | None = ...) -> Tensor:
    """x + weight * (end - x)."""
def less(x: Any, other: Any, *, out: Tensor | None = ...) -> Tensor:
    """x < other."""
def less_equal(x: Any, other: Any, *, out: Tensor | None = ...) -> Tensor:
    """x <= other."""
def lgamma(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """The logarithm of the size of the gamma function."""
from . import linalg as linalg
def linspace(start: Any, end: Any, steps: builtins.int, *, dtype: Any = None, device: Any = None, requires_grad: builtins.bool = False, out: Tensor | None = ...) -> Tensor:
    """`steps` evenly spaced numbers, from `start` to `end` inclusive."""
from lazulite.files.saving import load as load
from lazulite.files.saving import load_metadata as load_metadata
def log(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """The natural logarithm."""
def log10(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """The logarithm to base 10."""
def log1p(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """log(1 + x), accurate near zero."""
def log2(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """The logarithm to base 2."""
def log_softmax(x: Any, dim: builtins.int | None = None, dtype: Any = None, *, axis: builtins.int | None = ..., out: Tensor | None = ...) -> Tensor:
    """x - logsumexp(x) along `dim`."""
def logaddexp(x: Any, other: Any, *, out: Tensor | None = ...) -> Tensor:
    """log(exp(x) + exp(other)), without overflow."""
def logaddexp2(x: Any, other: Any, *, out: Tensor | None = ...) -> Tensor:
    """log2(2 ** x + 2 ** other)."""
def logcumsumexp(x: Tensor, dim: builtins.int, *, axis: builtins.int = ..., out: Tensor | None = ...) -> Tensor:
    """log(cumsum(exp(x))), without overflow."""
def logdet(x: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """The logarithm of the determinant, or NaN where that is negative."""
def logical_and(x: Any, other: Any, *, out: Tensor | None = ...) -> Tensor:
    """Whether neither is zero."""
def logical_not(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """Whether x is zero."""
def logical_or(x: Any, other: Any, *, out: Tensor | None = ...) -> Tensor:
    """Whether either is not zero."""
def logical_xor(x: Any, other: Any, *, out: Tensor | None = ...) -> Tensor:
    """Whether just one is zero."""
def logit(x: Any, eps: builtins.float | None = None, *, out: Tensor | None = ...) -> Tensor:
    """log(x / (1 - x)), the inverse of `sigmoid`. With `eps`, x is kept that far from 0 and 1."""
def logspace(start: Any, end: Any, steps: builtins.int, base: builtins.float = 10.0, *, dtype: Any = None, device: Any = None, requires_grad: builtins.bool = False, out: Tensor | None = ...) -> Tensor:
    """`base` to the power of each number in `linspace(start, end, steps)`."""
def logsumexp(x: Tensor, dim: Dims, keepdim: builtins.bool = False, *, axis: Dims = ..., keepdims: builtins.bool = ..., out: Tensor | None = ...) -> Tensor:
    """log(sum(exp(x))), without overflow."""
long: DType
from . import lora as lora
def lt(x: Any, other: Any, *, out: Tensor | None = ...) -> Tensor:
    """x < other."""
def lu(x: Tensor, pivot: builtins.bool = True, get_infos: builtins.bool = False) -> tuple[Tensor, ...]:
    """The older form of `linalg.lu_factor`, or with `get_infos`, of `linalg.lu_factor_ex`."""
def lu_unpack(LU_data: Tensor, LU_pivots: Tensor, unpack_data: builtins.bool = True, unpack_pivots: builtins.bool = True) -> PLU:
    """`(P, L, U)`, from the results of `linalg.lu_factor`. What is not asked for is empty."""
def manual_seed(seed: builtins.int) -> Generator:
    """Seed the default generator, so that what follows gives the same bits on every run."""
def masked_fill(x: Tensor, mask: Any, value: Any, *, out: Tensor | None = ...) -> Tensor:
    """`x`, with `value` wherever `mask` is true."""
def masked_scatter(x: Tensor, mask: Any, source: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """`x`, with the elements of `source` in turn wherever `mask` is true."""
def masked_select(x: Tensor, mask: Any, *, out: Tensor | None = ...) -> Tensor:
    """A vector of the elements where `mask` is true. Its size depends on data, so this flushes."""
def matmul(x: Any, other: Any, *, out: Tensor | None = ...) -> Tensor:
    """x @ other: (..., n, k) and (..., k, m) give (..., n, m). Either may be a vector, (k,)."""
def matrix_exp(x: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """The sum of x ** k / k!, with powers of the whole matrix."""
def matrix_power(x: Tensor, n: builtins.int, *, out: Tensor | None = ...) -> Tensor:
    """The product of `n` copies of each matrix, or of its inverse if `n` is negative."""
@overload
def max(x: Tensor, dim: builtins.int, keepdim: builtins.bool = False) -> Indexed:
    """The largest element; with `dim`, `(values, indices)`; with a second tensor, `maximum`."""
@overload
def max(x: Tensor, dim: Tensor | None = None, keepdim: builtins.bool = False, *, other: Any = None) -> Tensor:
    """The largest element; with `dim`, `(values, indices)`; with a second tensor, `maximum`."""
def maximum(x: Any, other: Any, *, out: Tensor | None = ...) -> Tensor:
    """The larger of the two, or NaN if either is."""
def mean(x: Tensor, dim: Dims = None, keepdim: builtins.bool = False, *, dtype: Any = None, axis: Dims = ..., keepdims: builtins.bool = ..., out: Tensor | None = ...) -> Tensor:
    """The sum, divided by the number of elements in it."""
@overload
def median(x: Tensor, dim: None = None, keepdim: builtins.bool = False) -> Tensor:
    """The middle element, or the lower of two; with `dim`, `(values, indices)`. NaN propagates."""
@overload
def median(x: Tensor, dim: builtins.int, keepdim: builtins.bool = False) -> Indexed:
    """The middle element, or the lower of two; with `dim`, `(values, indices)`. NaN propagates."""
def meshgrid(*tensors: Any, indexing: str | None = 'ij') -> tuple[Tensor, ...]:
    """Each vector spread over the grid that they all span. "xy" swaps the first two dimensions."""
from . import metrics as metrics
@overload
def min(x: Tensor, dim: builtins.int, keepdim: builtins.bool = False) -> Indexed:
    """The smallest element; with `dim`, `(values, indices)`; with a second tensor, `minimum`."""
@overload
def min(x: Tensor, dim: Tensor | None = None, keepdim: builtins.bool = False, *, other: Any = None) -> Tensor:
    """The smallest element; with `dim`, `(values, indices)`; with a second tensor, `minimum`."""
def minimum(x: Any, other: Any, *, out: Tensor | None = ...) -> Tensor:
    """The smaller of the two, or NaN if either is."""
def mm(x: Any, other: Any = None, **named: Any) -> Tensor:
    """x @ other, for shapes (n, k) and (k, m)."""
def mode(x: Tensor, dim: builtins.int = -1, keepdim: builtins.bool = False, *, axis: builtins.int = ..., keepdims: builtins.bool = ...) -> Indexed:
    """The commonest element along `dim`, or the smallest of several, and its last position."""
from . import models as models
def moveaxis(x: Tensor, source: Any, destination: Any, *, out: Tensor | None = ...) -> Tensor:
    """A view with one or more dimensions in new places. The others keep their order."""
def movedim(x: Tensor, source: Any, destination: Any, *, out: Tensor | None = ...) -> Tensor:
    """A view with one or more dimensions in new places. The others keep their order."""
from . import mps as mps
def msort(x: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """The elements in order along the first dimension."""
def mul(x: Any, other: Any, *, out: Tensor | None = ...) -> Tensor:
    """x * other."""
def multinomial(x: Tensor, num_samples: builtins.int, replacement: builtins.bool = False, *, generator: Generator | None = None, out: Tensor | None = ...) -> Tensor:
    """Positions drawn from weights: (n,) gives (num_samples,), and (b, n) gives a row for each."""
def multiply(x: Any, other: Any, *, out: Tensor | None = ...) -> Tensor:
    """x * other."""
def mv(x: Any, other: Any = None, **named: Any) -> Tensor:
    """x @ other, for shapes (n, k) and (k,)."""
def mvlgamma(x: Any, p: builtins.int, *, out: Tensor | None = ...) -> Tensor:
    """The logarithm of the gamma function in `p` dimensions."""
nan: builtins.float
def nan_to_num(x: Any, nan: builtins.float | None = None, posinf: builtins.float | None = None, neginf: builtins.float | None = None, *, out: Tensor | None = ...) -> Tensor:
    """`x` with NaN as 0, and each infinity as the furthest finite number; or as those given."""
def nanmean(x: Tensor, dim: Dims = None, keepdim: builtins.bool = False, *, dtype: Any = None, axis: Dims = ..., keepdims: builtins.bool = ..., out: Tensor | None = ...) -> Tensor:
    """The mean of the elements that are not NaN."""
@overload
def nanmedian(x: Tensor, dim: None = None, keepdim: builtins.bool = False) -> Tensor:
    """`median` of the elements that are not NaN."""
@overload
def nanmedian(x: Tensor, dim: builtins.int, keepdim: builtins.bool = False) -> Indexed:
    """`median` of the elements that are not NaN."""
def nanquantile(x: Tensor, q: Any, dim: builtins.int | None = None, keepdim: builtins.bool = False, *, interpolation: str = 'linear', axis: builtins.int | None = ..., keepdims: builtins.bool = ..., out: Tensor | None = ...) -> Tensor:
    """`quantile` of the elements that are not NaN."""
def nansum(x: Tensor, dim: Dims = None, keepdim: builtins.bool = False, *, dtype: Any = None, axis: Dims = ..., keepdims: builtins.bool = ..., out: Tensor | None = ...) -> Tensor:
    """The sum of the elements that are not NaN."""
def narrow(x: Tensor, dim: builtins.int, start: builtins.int, length: builtins.int, *, axis: builtins.int = ..., out: Tensor | None = ...) -> Tensor:
    """The view of `length` positions along `dim`, from `start` on."""
def ne(x: Any, other: Any, *, out: Tensor | None = ...) -> Tensor:
    """x != other."""
def neg(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """-x."""
def negative(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """-x."""
newaxis: None
def nextafter(x: Any, other: Any, *, out: Tensor | None = ...) -> Tensor:
    """The number next to x, in the direction of `other`."""
from . import nn as nn
from lazulite.core.recording.grad_mode import no_grad as no_grad
@overload
def nonzero(x: Tensor, *, as_tuple: Literal[False] = False) -> Tensor:
    """The positions of the elements that are not zero: a row for each, or a tensor for each axis.

    The result's shape depends on the data, so this runs the pending work.
    """
@overload
def nonzero(x: Tensor, *, as_tuple: Literal[True]) -> tuple[Tensor, ...]:
    """The positions of the elements that are not zero: a row for each, or a tensor for each axis.

    The result's shape depends on the data, so this runs the pending work.
    """
@overload
def nonzero(x: Tensor, *, as_tuple: builtins.bool) -> Any:
    """The positions of the elements that are not zero: a row for each, or a tensor for each axis.

    The result's shape depends on the data, so this runs the pending work.
    """
def norm(x: Tensor, p: Any = 'fro', dim: Dims = None, keepdim: builtins.bool = False, dtype: Any = None, *, axis: Dims = ..., keepdims: builtins.bool = ..., out: Tensor | None = ...) -> Tensor:
    """`lz.linalg.vector_norm` over `dim`, or over all elements. "fro" stands for 2."""
def normal(mean: Any = 0.0, std: Any = 1.0, size: Any = None, *, generator: Generator | None = None, **options: Any) -> Tensor:
    """Normal numbers, for tensors of means or deviations; or for two numbers, in a given `size`.

    No gradient flows to either. `mean + std * lz.randn_like(mean)` has one.
    """
def not_equal(x: Any, other: Any, *, out: Tensor | None = ...) -> Tensor:
    """x != other."""
def numel(x: Tensor) -> builtins.int:
    """The number of elements."""
def ones(*sizes: Any, size: Any = None, dtype: Any = None, device: Any = None, requires_grad: builtins.bool = False, out: Tensor | None = ...) -> Tensor:
    """A tensor of ones, float32 by default."""
def ones_like(x: Tensor, *, memory_format: Any = None, **options: Any) -> Tensor:
    """A tensor of ones, with the shape and type of `x`."""
from . import optim as optim
def outer(x: Tensor, other: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """out[i, j] = x[i] * other[j]."""
def pca_lowrank(A: Tensor, q: builtins.int | None = None, center: builtins.bool = True, niter: builtins.int = 2) -> USV:
    """`svd_lowrank` of rows less their mean. The columns of V are the principal directions."""
def permute(x: Tensor, *order: Any, dims: Any = None, out: Tensor | None = ...) -> Tensor:
    """A view whose dimension i is dimension `dims[i]` of `x`."""
pi: builtins.float
def pinverse(x: Tensor, rcond: builtins.float = 1e-15, *, out: Tensor | None = ...) -> Tensor:
    """The pseudo-inverse, without the singular values under `rcond` times the largest."""
def poisson(x: Tensor, generator: Generator | None = None, *, out: Tensor | None = ...) -> Tensor:
    """Numbers drawn from Poisson distributions with these rates."""
def polar(abs: Tensor, angle: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """abs * exp(1j * angle)."""
def polygamma(n: builtins.int, x: Any, *, out: Tensor | None = ...) -> Tensor:
    """The `n`th derivative of `digamma`."""
def positive(x: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """`x` itself."""
def pow(x: Any, exponent: Any, *, out: Tensor | None = ...) -> Tensor:
    """x ** exponent."""
from lazulite.train.evaluation import predict as predict
from lazulite.core.devices import preferred_device as preferred_device
preserve_format: str
def prod(x: Tensor, dim: Dims = None, keepdim: builtins.bool = False, *, dtype: Any = None, axis: Dims = ..., keepdims: builtins.bool = ..., out: Tensor | None = ...) -> Tensor:
    """The product. That of integers or bools is int64."""
from lazulite.core.recording.inspection import profile as profile
def promote_types(type1: Any, type2: Any) -> DType:
    """The smallest type that serves for both."""
def quantile(x: Tensor, q: Any, dim: builtins.int | None = None, keepdim: builtins.bool = False, *, interpolation: str = 'linear', axis: builtins.int | None = ..., keepdims: builtins.bool = ..., out: Tensor | None = ...) -> Tensor:
    """The value below which a share `q` of the elements lie. Several come as a first dimension."""
from lazulite.nn.quantization import quantize as quantize
def rad2deg(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """Radians as degrees."""
def rand(*sizes: Any, size: Any = None, generator: Generator | None = None, dtype: Any = None, device: Any = None, requires_grad: builtins.bool = False, out: Tensor | None = ...) -> Tensor:
    """Numbers drawn uniformly from [0, 1)."""
def rand_like(x: Tensor, **options: Any) -> Tensor:
    """Numbers drawn uniformly from [0, 1), with the shape and type of `x`."""
def randint(low: Any = 0, high: Any = None, size: Any = None, *, generator: Generator | None = None, dtype: Any = None, device: Any = None, requires_grad: builtins.bool = False, out: Tensor | None = ...) -> Tensor:
    """Integers drawn uniformly from [low, high): `randint(10, (3,))` or `randint(5, 10, (3,))`."""
def randint_like(x: Tensor, low: builtins.int = 0, high: builtins.int | None = None, **options: Any) -> Tensor:
    """`randint`, with the shape and type of `x`."""
def randn(*sizes: Any, size: Any = None, generator: Generator | None = None, dtype: Any = None, device: Any = None, requires_grad: builtins.bool = False, out: Tensor | None = ...) -> Tensor:
    """Numbers drawn from the standard normal."""
def randn_like(x: Tensor, **options: Any) -> Tensor:
    """Numbers drawn from the standard normal, with the shape and type of `x`."""
def randperm(n: builtins.int, *, generator: Generator | None = None, dtype: Any = None, device: Any = None, requires_grad: builtins.bool = False, out: Tensor | None = ...) -> Tensor:
    """The integers from 0 to n - 1 in a random order. It runs the pending work."""
def ravel(x: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """`x` as a vector."""
def real(x: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """A view of the real part."""
def reciprocal(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """1 / x."""
def relu(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """max(x, 0)."""
def remainder(x: Any, other: Any, *, out: Tensor | None = ...) -> Tensor:
    """x % other, which has the sign of `other`."""
def renorm(x: Tensor, p: builtins.float, dim: builtins.int, maxnorm: builtins.float, *, axis: builtins.int = ..., out: Tensor | None = ...) -> Tensor:
    """`x`, with each slice along `dim` scaled down if its `p`-norm is over `maxnorm`."""
def repeat_interleave(x: Tensor, repeats: Any = None, dim: builtins.int | None = None, *, output_size: builtins.int | None = None, axis: builtins.int | None = ..., out: Tensor | None = ...) -> Tensor:
    """Each position along `dim`, or of flat `x`, so many times: [1, 2] by 2 gives [1, 1, 2, 2].

    `repeats` may be a tensor with a count for each position; reading it runs the pending work.
    Given alone, such a tensor repeats its own positions.
    """
from . import report as report
def reshape(x: Tensor, *sizes: Any, shape: Any = None, out: Tensor | None = ...) -> Tensor:
    """`x` in a new shape, of which one size may be -1. It is a view wherever PyTorch's is."""
def resolve_conj(x: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """`x` itself, since no tensor is a conjugated or negated view."""
def resolve_neg(x: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """`x` itself, since no tensor is a conjugated or negated view."""
def result_type(x: Any, other: Any) -> DType:
    """The type of `x + other`, for tensors or numbers."""
def roll(x: Tensor, shifts: Any, dims: Any = None, *, out: Tensor | None = ...) -> Tensor:
    """A copy, shifted along `dims` or as if flat. What leaves at one end enters at the other."""
def rot90(x: Tensor, k: builtins.int = 1, dims: Sequence[builtins.int] = (0, 1), *, out: Tensor | None = ...) -> Tensor:
    """A copy, turned by `k` quarters from the first of `dims` towards the second."""
def round(x: Any, *, decimals: builtins.int = 0, out: Tensor | None = ...) -> Tensor:
    """The nearest whole number, or number with so many decimals; the even one in a tie."""
def row_stack(tensors: Iterable[Tensor], *, out: Tensor | None = ...) -> Tensor:
    """`cat` along the first dimension, with each vector as a row."""
def rsqrt(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """1 / sqrt(x)."""
def rsub(x: Any, other: Any, *, alpha: Any = None, out: Tensor | None = ...) -> Tensor:
    """other - alpha * x."""
from lazulite.files.saving import save as save
def scalar_tensor(s: Any, *, dtype: Any = None, **options: Any) -> Tensor:
    """A 0-d tensor of a number, which has the default floating-point type unless given another."""
def scatter(x: Tensor, dim: builtins.int, index: Any, src: Any = None, *, value: Any = None, reduce: str | None = None, axis: builtins.int = ..., out: Tensor | None = ...) -> Tensor:
    """`x`, with out[i, index[i, j]] = src[i, j] for `dim` 1. `src` may be a number."""
def scatter_add(x: Tensor, dim: builtins.int, index: Any, src: Any, *, axis: builtins.int = ..., out: Tensor | None = ...) -> Tensor:
    """`x`, with out[i, index[i, j]] += src[i, j] for `dim` 1."""
def scatter_reduce(x: Tensor, dim: builtins.int, index: Tensor, src: Tensor, reduce: str, *, include_self: builtins.bool = True, axis: builtins.int = ..., out: Tensor | None = ...) -> Tensor:
    """`scatter`, where all that meets in one place is combined by `reduce`.

    That is "sum", "mean", "prod", "amax" or "amin". Unless `include_self`, an element of `x` counts
    only where nothing lands.
    """
def searchsorted(sorted_sequence: Any, values: Any, *, out_int32: builtins.bool = False, right: builtins.bool = False, side: str | None = None, sorter: Tensor | None = None, out: Tensor | None = ...) -> Tensor:
    """Where each value belongs in a sorted last dimension: before its equals, or to their right."""
def select(x: Tensor, dim: builtins.int, index: builtins.int, *, axis: builtins.int = ..., out: Tensor | None = ...) -> Tensor:
    """The view at one position along `dim`, without that dimension."""
def select_scatter(x: Tensor, src: Tensor, dim: builtins.int, index: builtins.int, *, axis: builtins.int = ..., out: Tensor | None = ...) -> Tensor:
    """`x`, with `src` in place of `x.select(dim, index)`."""
from lazulite.core.devices import set_default_device as set_default_device
def set_default_dtype(d: Any) -> None:
    """Choose the type of Python's floats, of new tensors and of new parameters, in all threads."""
def set_default_tensor_type(t: Any) -> None:
    """`set_default_dtype` and `set_default_device`, for a type such as `FloatTensor`."""
from lazulite.core.recording.grad_mode import set_grad_enabled as set_grad_enabled
from lazulite.core.programs import set_num_threads as set_num_threads
def set_printoptions(precision: builtins.int | None = None, threshold: builtins.float | None = None, edgeitems: builtins.int | None = None, linewidth: builtins.int | None = None, profile: str | None = None, sci_mode: builtins.bool | None = None) -> None:
    """Choose how tensors print. One with over `threshold` elements shows only its edges."""
def set_rng_state(state: Tensor) -> None:
    """Restore the default generator to a state from `get_rng_state`."""
def sgn(x: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """x / |x|, or 0 at zero."""
short: DType
def sigmoid(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """1 / (1 + exp(-x))."""
def sign(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """1 where x is positive, -1 where it is negative, and 0 elsewhere."""
def signbit(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """Whether x is negative, or is -0.0."""
def sin(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """The sine of x radians."""
def sinc(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """sin(pi * x) / (pi * x), or 1 at zero."""
def sinh(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """The hyperbolic sine."""
def slice_scatter(x: Tensor, src: Tensor, dim: builtins.int = 0, start: Any = None, end: Any = None, step: builtins.int = 1, *, axis: builtins.int = ..., out: Tensor | None = ...) -> Tensor:
    """`x`, with `src` in place of a slice along `dim`."""
def slogdet(x: Tensor) -> SignedLog:
    """`(sign, logabsdet)`: the determinant's sign, and the logarithm of its size."""
def softmax(x: Any, dim: builtins.int | None = None, dtype: Any = None, *, axis: builtins.int | None = ..., out: Tensor | None = ...) -> Tensor:
    """exp(x) / sum(exp(x)) along `dim`."""
def sort(x: Tensor, dim: builtins.int = -1, descending: builtins.bool = False, *, stable: builtins.bool = True, axis: builtins.int = ...) -> Indexed:
    """The elements in order along `dim`, and where they were. Equal ones keep their order."""
from . import special as special
def split(x: Tensor, split_size_or_sections: Any = None, dim: builtins.int = 0, *, split_size: Any = None, axis: builtins.int = ...) -> tuple[Tensor, ...]:
    """Views along `dim`: of one size, but for a smaller last one; or of each size in a list."""
def sqrt(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """The square root."""
def square(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """x * x."""
def squeeze(x: Tensor, dim: Dims = None, *more: builtins.int, axis: Dims = ..., out: Tensor | None = ...) -> Tensor:
    """A view without the dimensions of size 1: all of them, or those among `dim`."""
def stack(tensors: Iterable[Tensor], dim: builtins.int = 0, *, axis: builtins.int = ..., out: Tensor | None = ...) -> Tensor:
    """Tensors of one shape along a new dimension: two of (4, 3) give (2, 4, 3)."""
def std(x: Tensor, dim: Dims = None, unbiased: builtins.bool | None = None, keepdim: builtins.bool = False, *, correction: builtins.float | None = None, axis: Dims = ..., keepdims: builtins.bool = ..., out: Tensor | None = ...) -> Tensor:
    """The square root of `var`."""
def std_mean(x: Tensor, dim: Dims = None, unbiased: builtins.bool | None = None, keepdim: builtins.bool = False, **options: Any) -> tuple[Tensor, Tensor]:
    """`std` and `mean`."""
def stft(x: Tensor, n_fft: builtins.int, hop_length: builtins.int | None = None, win_length: builtins.int | None = None, window: Tensor | None = None, center: builtins.bool = True, pad_mode: str = 'reflect', normalized: builtins.bool = False, onesided: builtins.bool | None = None, return_complex: builtins.bool | None = None, *, out: Tensor | None = ...) -> Tensor:
    """The spectrum of each window of a signal: (..., samples) gives (..., frequencies, frames).

    With `return_complex=False`, the real and imaginary parts come along a new last dimension.
    """
strided: str
def sub(x: Any, other: Any, *older: Any, alpha: Any = None, out: Tensor | None = ...) -> Tensor:
    """x - alpha * other. PyTorch's older order, `x.sub(alpha, other)`, works too."""
def subtract(x: Any, other: Any, *older: Any, alpha: Any = None, out: Tensor | None = ...) -> Tensor:
    """x - alpha * other. PyTorch's older order, `x.sub(alpha, other)`, works too."""
def sum(x: Tensor, dim: Dims = None, keepdim: builtins.bool = False, *, dtype: Any = None, axis: Dims = ..., keepdims: builtins.bool = ..., out: Tensor | None = ...) -> Tensor:
    """The sum. That of integers or bools is int64."""
from lazulite.report.layers import summary as summary
def svd(x: Tensor, some: builtins.bool = True, compute_uv: builtins.bool = True) -> USV:
    """The older form of `linalg.svd`: it returns V rather than Vh, and is reduced by default."""
def svd_lowrank(A: Tensor, q: builtins.int | None = 6, niter: builtins.int | None = 2, M: Any = None) -> USV:
    """The `q` leading singular triples of A - M, roughly, from a random projection."""
def swapaxes(x: Tensor, dim0: builtins.int, dim1: builtins.int, *, out: Tensor | None = ...) -> Tensor:
    """A view with two dimensions swapped."""
def swapdims(x: Tensor, dim0: builtins.int, dim1: builtins.int, *, out: Tensor | None = ...) -> Tensor:
    """A view with two dimensions swapped."""
from lazulite.core.tensors.tensor import sync as sync
def t(x: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """The transpose of a matrix, as a view."""
def take(x: Tensor, index: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """The elements at these positions of flat `x`, in the shape of `index`."""
def take_along_dim(x: Tensor, indices: Tensor, dim: builtins.int | None = None, *, axis: builtins.int | None = ..., out: Tensor | None = ...) -> Tensor:
    """`gather`, where the two broadcast outside `dim`. Without one, both are flattened."""
def tan(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """The tangent."""
def tanh(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """The hyperbolic tangent."""
def tensor(data: Any, dtype: Any = None, device: Any = None, requires_grad: builtins.bool = False, *, out: Tensor | None = ...) -> Tensor:
    """A copy, with no history, of a number, nested list, array, table or tensor."""
def tensor_split(x: Tensor, indices_or_sections: Any, dim: builtins.int = 0, *, axis: builtins.int = ...) -> tuple[Tensor, ...]:
    """Views along `dim`: so many, whose sizes differ by at most one; or cut at each position."""
def tensordot(a: Tensor, b: Tensor, dims: Any = 2, *, out: Tensor | None = ...) -> Tensor:
    """Products summed over the last `dims` of `a` and the first of `b`, or over two lists."""
def tile(x: Tensor, *repeats: Any, dims: Any = None, out: Tensor | None = ...) -> Tensor:
    """`repeat`, where leading counts of 1 may be left out."""
def topk(x: Tensor, k: builtins.int, dim: builtins.int = -1, largest: builtins.bool = True, sorted: builtins.bool = True, *, axis: builtins.int = ...) -> Indexed:
    """The `k` largest or smallest elements along `dim`, always best first, and their positions."""
def trace(x: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """The sum of a matrix's diagonal."""
from . import train as train
def transpose(x: Tensor, dim0: builtins.int, dim1: builtins.int, *, out: Tensor | None = ...) -> Tensor:
    """A view with two dimensions swapped."""
def trapezoid(y: Tensor, x: Tensor | None = None, *, dx: Any = None, dim: builtins.int = -1, axis: builtins.int = ..., out: Tensor | None = ...) -> Tensor:
    """The integral along `dim` of samples at positions `x`, or `dx` apart, by straight lines."""
def trapz(y: Tensor, x: Tensor | None = None, *, dx: Any = None, dim: builtins.int = -1, axis: builtins.int = ..., out: Tensor | None = ...) -> Tensor:
    """The integral along `dim` of samples at positions `x`, or `dx` apart, by straight lines."""
def triangular_solve(x: Tensor, A: Tensor, upper: builtins.bool = True, transpose: builtins.bool = False, unitriangular: builtins.bool = False) -> TriangularSolution:
    """The older form of `linalg.solve_triangular`, which returns a copy of `A` as well."""
def tril(x: Tensor, diagonal: builtins.int = 0, *, out: Tensor | None = ...) -> Tensor:
    """Each matrix with zeros above its diagonal, or above the one `diagonal` to the right."""
def tril_indices(row: builtins.int, col: builtins.int, offset: builtins.int = 0, *, dtype: Any = ..., device: Any = None, out: Tensor | None = ...) -> Tensor:
    """The rows and the columns of the elements that `tril` keeps, as shape (2, count)."""
def triu(x: Tensor, diagonal: builtins.int = 0, *, out: Tensor | None = ...) -> Tensor:
    """Each matrix with zeros below its diagonal, or below the one `diagonal` to the right."""
def triu_indices(row: builtins.int, col: builtins.int, offset: builtins.int = 0, *, dtype: Any = ..., device: Any = None, out: Tensor | None = ...) -> Tensor:
    """The rows and the columns of the elements that `triu` keeps, as shape (2, count)."""
def true_divide(x: Any, other: Any, *, rounding_mode: str | None = None, out: Tensor | None = ...) -> Tensor:
    """x / other, rounded down if `rounding_mode` is "floor", or towards zero if it is "trunc"."""
def trunc(x: Any, *, out: Tensor | None = ...) -> Tensor:
    """x without its fraction."""
uint32: DType
uint8: DType
def unbind(x: Tensor, dim: builtins.int = 0, *, axis: builtins.int = ...) -> tuple[Tensor, ...]:
    """The view at each position along `dim`."""
def unflatten(x: Tensor, dim: builtins.int, sizes: Any, *, axis: builtins.int = ..., out: Tensor | None = ...) -> Tensor:
    """A view with one dimension divided into several, of which one may be -1."""
@overload
def unique(x: Tensor, sorted: builtins.bool = True, *, dim: builtins.int | None = None) -> Tensor:
    """The distinct elements, or slices along `dim`, always in order.

    On request, also the position in the result of each one of `x`, and how often each occurs.
    """
@overload
def unique(x: Tensor, sorted: builtins.bool = True, return_inverse: builtins.bool = False, return_counts: builtins.bool = False, dim: builtins.int | None = None) -> Any:
    """The distinct elements, or slices along `dim`, always in order.

    On request, also the position in the result of each one of `x`, and how often each occurs.
    """
@overload
def unique_consecutive(x: Tensor, *, dim: builtins.int | None = None) -> Tensor:
    """`unique`, but it merges only neighbours, and keeps their order."""
@overload
def unique_consecutive(x: Tensor, return_inverse: builtins.bool = False, return_counts: builtins.bool = False, dim: builtins.int | None = None) -> Any:
    """`unique`, but it merges only neighbours, and keeps their order."""
def unravel_index(indices: Tensor, shape: Any) -> tuple[Tensor, ...]:
    """For positions in a flattened tensor of this shape, their position along each dimension."""
def unsqueeze(x: Tensor, dim: builtins.int, *, axis: builtins.int = ..., out: Tensor | None = ...) -> Tensor:
    """A view with a new dimension of size 1 at `dim`."""
def value_and_grad(function: Callable[..., Any], argnums: builtins.int | Sequence[builtins.int] = 0, has_aux: builtins.bool = False) -> Callable[..., tuple[Any, Any]]:
    """A function that returns the scalar result of `function`, and its gradient.

    The gradient is for the argument at `argnums`, or a tuple for several. An argument may be nested
    lists, tuples and dictionaries of tensors, and its gradient has the same form. No `.grad` is
    touched. With `has_aux`, the result is a pair, of which only the first part is differentiated.

    >>> value_and_grad(lambda x: x**3)(2.0)
    (tensor(8.), tensor(12.))
    """
def var(x: Tensor, dim: Dims = None, unbiased: builtins.bool | None = None, keepdim: builtins.bool = False, *, correction: builtins.float | None = None, axis: Dims = ..., keepdims: builtins.bool = ..., out: Tensor | None = ...) -> Tensor:
    """sum((x - mean) ** 2) / (n - correction). The correction is 1, unless `unbiased` is False."""
def var_mean(x: Tensor, dim: Dims = None, unbiased: builtins.bool | None = None, keepdim: builtins.bool = False, **options: Any) -> tuple[Tensor, Tensor]:
    """`var` and `mean`."""
def vdot(x: Tensor, other: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """The dot product of the conjugate of one vector with another."""
def view_as_complex(x: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """A view of a real tensor, whose last dimension holds a real part and an imaginary one."""
def view_as_real(x: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """A view of the real and imaginary parts, along a new last dimension."""
from lazulite.autograd.vectorizing import vmap as vmap
def vsplit(x: Tensor, indices_or_sections: Any) -> tuple[Tensor, ...]:
    """`tensor_split` along the first dimension. A number of parts must divide it."""
def vstack(tensors: Iterable[Tensor], *, out: Tensor | None = ...) -> Tensor:
    """`cat` along the first dimension, with each vector as a row."""
@overload
def where(condition: Any) -> tuple[Tensor, ...]:
    """`x` where the condition holds, and `other` elsewhere. Alone, the positions where it holds."""
@overload
def where(condition: Any, x: Any, other: Any) -> Tensor:
    """`x` where the condition holds, and `other` elsewhere. Alone, the positions where it holds."""
def xlogy(x: Any, other: Any, *, out: Tensor | None = ...) -> Tensor:
    """x * log(other), or 0 where x is 0."""
def zeros(*sizes: Any, size: Any = None, dtype: Any = None, device: Any = None, requires_grad: builtins.bool = False, out: Tensor | None = ...) -> Tensor:
    """A tensor of zeros, float32 by default."""
def zeros_like(x: Tensor, *, memory_format: Any = None, **options: Any) -> Tensor:
    """A tensor of zeros, with the shape and type of `x`."""
__version__: str
