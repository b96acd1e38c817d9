# mypy: disable-error-code=override
# Written by scripts/make_stubs.py: run `make reference` rather than edit it.
"""The methods and attributes that `ops/` attaches to `Tensor`."""

from collections.abc import Callable
from collections.abc import Iterator
from collections.abc import Sequence
from lazulite.core.tensors.mirrors import Array
from lazulite.core.tensors.size import Size
from lazulite.core.tensors.tensor import Tensor
from lazulite.ops.arguments import Dims
from lazulite.ops.generators import Generator
from lazulite.ops.hooks import HookHandle
from lazulite.ops.matrices import SignedLog
from lazulite.ops.matrices import TriangularSolution
from lazulite.ops.matrices import USV
from lazulite.ops.reductions import Extremes
from lazulite.ops.reductions import Indexed
from lazulite.ops.statistics import Histogram
from typing import Any
from typing import Literal
from typing import Self
from typing import overload
import builtins

class TensorMethods:
    def __hash__(self) -> builtins.int: ...
    @property
    def H(self) -> Tensor:
        """The conjugate transpose of a matrix."""
    @property
    def T(self) -> Tensor:
        """A view with the dimensions in reverse order."""
    def __abs__(self) -> Tensor:
        """|x|."""
    def __add__(self, other: Any) -> Tensor: ...
    def __and__(self, other: Any) -> Tensor:
        """x & other."""
    def __array__(self, dtype: Any = None, copy: builtins.bool | None = None) -> Array: ...
    def __bool__(self) -> builtins.bool: ...
    def __contains__(self, element: Any) -> builtins.bool: ...
    def __cupy_get_ndarray__(self) -> Any:
        """The contents as a new CuPy array, which `cupy.asarray(x)` gives too."""
    def __deepcopy__(self, memo: dict[builtins.int, Any]) -> Tensor: ...
    def __dlpack__(self, *, copy: builtins.bool | None = None, **options: Any) -> Any: ...
    def __dlpack_device__(self) -> tuple[builtins.int, builtins.int]: ...
    def __eq__(self, other: Any) -> Any: ...
    def __float__(self) -> builtins.float: ...
    def __floordiv__(self, other: Any) -> Tensor:
        """x // other."""
    def __format__(self, spec: str) -> str: ...
    def __ge__(self, other: Any) -> Tensor:
        """x >= other."""
    def __getitem__(self, index: Any) -> Tensor: ...
    def __gt__(self, other: Any) -> Tensor:
        """x > other."""
    def __iadd__(self, other: Any) -> Self:
        """`add`, in place."""
    def __iand__(self, other: Any) -> Self:
        """`and`, in place."""
    def __ifloordiv__(self, other: Any) -> Self:
        """`floordiv`, in place."""
    def __ilshift__(self, other: Any) -> Self:
        """`lshift`, in place."""
    def __imod__(self, other: Any) -> Self:
        """`mod`, in place."""
    def __imul__(self, other: Any) -> Self:
        """`mul`, in place."""
    def __index__(self) -> builtins.int: ...
    def __int__(self) -> builtins.int: ...
    def __invert__(self) -> Tensor:
        """~x."""
    def __ior__(self, other: Any) -> Self:
        """`or`, in place."""
    def __ipow__(self, exponent: Any) -> Self:
        """`pow`, in place."""
    def __irshift__(self, other: Any) -> Self:
        """`rshift`, in place."""
    def __isub__(self, other: Any) -> Self:
        """`sub`, in place."""
    def __iter__(self) -> Iterator[Tensor]: ...
    def __itruediv__(self, other: Any) -> Self:
        """`truediv`, in place."""
    def __ixor__(self, other: Any) -> Self:
        """`xor`, in place."""
    def __le__(self, other: Any) -> Tensor:
        """x <= other."""
    def __len__(self) -> builtins.int: ...
    def __lshift__(self, other: Any) -> Tensor:
        """x << other."""
    def __lt__(self, other: Any) -> Tensor:
        """x < other."""
    def __matmul__(self, other: Any) -> Tensor:
        """x @ other: (..., n, k) and (..., k, m) give (..., n, m). Either may be a vector, (k,)."""
    def __mod__(self, other: Any) -> Tensor:
        """x % other, which has the sign of `other`."""
    def __mul__(self, other: Any) -> Tensor: ...
    def __ne__(self, other: Any) -> Any: ...
    def __neg__(self) -> Tensor:
        """-x."""
    def __or__(self, other: Any) -> Tensor:
        """x | other."""
    def __pos__(self) -> Tensor: ...
    def __pow__(self, exponent: Any) -> Tensor:
        """x ** exponent."""
    def __radd__(self, other: Any) -> Tensor: ...
    def __rand__(self, other: Any) -> Tensor: ...
    def __reduce__(self) -> tuple[Any, ...]: ...
    def __repr__(self) -> str: ...
    def __reversed__(self) -> Tensor: ...
    def __rfloordiv__(self, other: Any) -> Tensor: ...
    def __rlshift__(self, other: Any) -> Tensor: ...
    def __rmatmul__(self, other: Any) -> Tensor: ...
    def __rmod__(self, other: Any) -> Tensor: ...
    def __rmul__(self, other: Any) -> Tensor: ...
    def __ror__(self, other: Any) -> Tensor: ...
    def __rpow__(self, other: Any) -> Tensor: ...
    def __rrshift__(self, other: Any) -> Tensor: ...
    def __rshift__(self, other: Any) -> Tensor:
        """x >> other."""
    def __rsub__(self, other: Any) -> Tensor: ...
    def __rtruediv__(self, other: Any) -> Tensor: ...
    def __rxor__(self, other: Any) -> Tensor: ...
    def __setitem__(self, index: Any, value: Any) -> None: ...
    def __sub__(self, other: Any) -> Tensor: ...
    def __truediv__(self, other: Any) -> Tensor: ...
    def __xor__(self, other: Any) -> Tensor:
        """x ^ other."""
    def abs(self) -> Tensor:
        """|x|."""
    def abs_(self) -> Tensor:
        """`abs`, in place."""
    def absolute(self) -> Tensor:
        """|x|."""
    def absolute_(self) -> Tensor:
        """`abs`, in place."""
    def acos(self) -> Tensor:
        """The angle whose cosine is x."""
    def acos_(self) -> Tensor:
        """`acos`, in place."""
    def acosh(self) -> Tensor:
        """The inverse of `cosh`."""
    def acosh_(self) -> Tensor:
        """`acosh`, in place."""
    def add(self, other: Any, *older: Any, alpha: Any = None) -> Tensor:
        """x + alpha * other. PyTorch's older order, `x.add(alpha, other)`, works too."""
    def add_(self, other: Any, *older: Any, alpha: Any = None) -> Tensor:
        """`add`, in place."""
    def addbmm(self, a: Any, b: Any, *older: Any, beta: builtins.float = 1, alpha: builtins.float = 1) -> Tensor:
        """beta * x + alpha * summed_bmm(a, b). A zero `beta` leaves x unread."""
    def addbmm_(self, a: Any, b: Any, *older: Any, beta: builtins.float = 1, alpha: builtins.float = 1) -> Tensor:
        """`addbmm`, in place."""
    def addcdiv(self, tensor1: Any, tensor2: Any, *older: Any, value: Any = None) -> Tensor:
        """x + value * tensor1 / tensor2. In PyTorch's older order, `value` comes before the two."""
    def addcdiv_(self, tensor1: Any, tensor2: Any, *older: Any, value: Any = None) -> Tensor:
        """`addcdiv`, in place."""
    def addcmul(self, tensor1: Any, tensor2: Any, *older: Any, value: Any = None) -> Tensor:
        """x + value * tensor1 * tensor2. In PyTorch's older order, `value` comes before the two."""
    def addcmul_(self, tensor1: Any, tensor2: Any, *older: Any, value: Any = None) -> Tensor:
        """`addcmul`, in place."""
    def addmm(self, a: Any, b: Any, *older: Any, beta: builtins.float = 1, alpha: builtins.float = 1) -> Tensor:
        """beta * x + alpha * mm(a, b). A zero `beta` leaves x unread."""
    def addmm_(self, a: Any, b: Any, *older: Any, beta: builtins.float = 1, alpha: builtins.float = 1) -> Tensor:
        """`addmm`, in place."""
    def addmv(self, a: Any, b: Any, *older: Any, beta: builtins.float = 1, alpha: builtins.float = 1) -> Tensor:
        """beta * x + alpha * mv(a, b). A zero `beta` leaves x unread."""
    def addmv_(self, a: Any, b: Any, *older: Any, beta: builtins.float = 1, alpha: builtins.float = 1) -> Tensor:
        """`addmv`, in place."""
    def addr(self, a: Any, b: Any, *older: Any, beta: builtins.float = 1, alpha: builtins.float = 1) -> Tensor:
        """beta * x + alpha * outer(a, b). A zero `beta` leaves x unread."""
    def addr_(self, a: Any, b: Any, *older: Any, beta: builtins.float = 1, alpha: builtins.float = 1) -> Tensor:
        """`addr`, in place."""
    def adjoint(self) -> Tensor:
        """The conjugate transpose of each matrix."""
    def all(self, dim: Dims = None, keepdim: builtins.bool = False, *, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
        """Whether no element is zero."""
    def allclose(self, other: Any, rtol: builtins.float = 1e-05, atol: builtins.float = 1e-08, equal_nan: builtins.bool = False) -> builtins.bool:
        """Whether `isclose` holds everywhere."""
    def amax(self, dim: Dims = None, keepdim: builtins.bool = False, *, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
        """The largest element, or NaN if there is one. Tied elements share the gradient."""
    def amin(self, dim: Dims = None, keepdim: builtins.bool = False, *, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
        """The smallest element, or NaN if there is one. Tied elements share the gradient."""
    def aminmax(self, *, dim: builtins.int | None = None, keepdim: builtins.bool = False) -> Extremes:
        """`amin` and `amax`."""
    def angle(self) -> Tensor:
        """The angle from the positive real axis, from -pi to pi."""
    def any(self, dim: Dims = None, keepdim: builtins.bool = False, *, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
        """Whether any element is not zero."""
    def arccos(self) -> Tensor:
        """The angle whose cosine is x."""
    def arccos_(self) -> Tensor:
        """`acos`, in place."""
    def arccosh(self) -> Tensor:
        """The inverse of `cosh`."""
    def arccosh_(self) -> Tensor:
        """`acosh`, in place."""
    def arcsin(self) -> Tensor:
        """The angle whose sine is x."""
    def arcsin_(self) -> Tensor:
        """`asin`, in place."""
    def arcsinh(self) -> Tensor:
        """The inverse of `sinh`."""
    def arcsinh_(self) -> Tensor:
        """`asinh`, in place."""
    def arctan(self) -> Tensor:
        """The angle whose tangent is x."""
    def arctan2(self, other: Any) -> Tensor:
        """The angle of the point (other, x)."""
    def arctan2_(self, other: Any) -> Tensor:
        """`atan2`, in place."""
    def arctan_(self) -> Tensor:
        """`atan`, in place."""
    def arctanh(self) -> Tensor:
        """The inverse of `tanh`."""
    def arctanh_(self) -> Tensor:
        """`atanh`, in place."""
    def argmax(self, dim: builtins.int | None = None, keepdim: builtins.bool = False, *, axis: builtins.int | None = ..., keepdims: builtins.bool = ...) -> Tensor:
        """The position of the first largest element: along `dim`, or else in the flattened tensor."""
    def argmin(self, dim: builtins.int | None = None, keepdim: builtins.bool = False, *, axis: builtins.int | None = ..., keepdims: builtins.bool = ...) -> Tensor:
        """The position of the first smallest element: along `dim`, or else in the flattened tensor."""
    def argsort(self, dim: builtins.int = -1, descending: builtins.bool = False, *, stable: builtins.bool = True, axis: builtins.int = ...) -> Tensor:
        """The positions that `sort` returns."""
    def argwhere(self) -> Tensor:
        """`nonzero`: a row for each position."""
    def as_strided(self, size: Any, stride: Any, storage_offset: builtins.int | None = None) -> Tensor:
        """The view of contiguous `x` whose element i is at `storage_offset + sum(i * stride)`."""
    def asin(self) -> Tensor:
        """The angle whose sine is x."""
    def asin_(self) -> Tensor:
        """`asin`, in place."""
    def asinh(self) -> Tensor:
        """The inverse of `sinh`."""
    def asinh_(self) -> Tensor:
        """`asinh`, in place."""
    def atan(self) -> Tensor:
        """The angle whose tangent is x."""
    def atan2(self, other: Any) -> Tensor:
        """The angle of the point (other, x)."""
    def atan2_(self, other: Any) -> Tensor:
        """`atan2`, in place."""
    def atan_(self) -> Tensor:
        """`atan`, in place."""
    def atanh(self) -> Tensor:
        """The inverse of `tanh`."""
    def atanh_(self) -> Tensor:
        """`atanh`, in place."""
    def backward(self, gradient: Any = None, retain_graph: builtins.bool | None = None, create_graph: builtins.bool = False, inputs: Tensor | Sequence[Tensor] | None = None) -> None:
        """Add the gradient of `x` to the `grad` of each leaf that it came from, or only of `inputs`.

        Unless `x` is a scalar, `gradient` gives a weight for each of its elements.
        """
    def baddbmm(self, a: Any, b: Any, *older: Any, beta: builtins.float = 1, alpha: builtins.float = 1) -> Tensor:
        """beta * x + alpha * bmm(a, b). A zero `beta` leaves x unread."""
    def baddbmm_(self, a: Any, b: Any, *older: Any, beta: builtins.float = 1, alpha: builtins.float = 1) -> Tensor:
        """`baddbmm`, in place."""
    def bernoulli(self, p: Any = None, *, generator: Generator | None = None) -> Tensor:
        """1 with the probability in `x`, or with `p`, and else 0; in the shape and type of `x`."""
    def bernoulli_(self, p: Any = 0.5, *, generator: Generator | None = None) -> Tensor:
        """Fill `x` with ones, each with probability `p`, and zeros."""
    def bfloat16(self, memory_format: Any = None) -> Tensor:
        """`x.to(lz.bfloat16)`."""
    def bincount(self, weights: Tensor | None = None, minlength: builtins.int = 0) -> Tensor:
        """How often each of 0, 1, ... occurs in a vector, or the sum of its `weights`. It flushes."""
    def bitwise_and(self, other: Any) -> Tensor:
        """x & other."""
    def bitwise_and_(self, other: Any) -> Tensor:
        """`bitwise_and`, in place."""
    def bitwise_left_shift(self, other: Any) -> Tensor:
        """x << other."""
    def bitwise_left_shift_(self, other: Any) -> Tensor:
        """`bitwise_left_shift`, in place."""
    def bitwise_not(self) -> Tensor:
        """~x."""
    def bitwise_not_(self) -> Tensor:
        """`bitwise_not`, in place."""
    def bitwise_or(self, other: Any) -> Tensor:
        """x | other."""
    def bitwise_or_(self, other: Any) -> Tensor:
        """`bitwise_or`, in place."""
    def bitwise_right_shift(self, other: Any) -> Tensor:
        """x >> other."""
    def bitwise_right_shift_(self, other: Any) -> Tensor:
        """`bitwise_right_shift`, in place."""
    def bitwise_xor(self, other: Any) -> Tensor:
        """x ^ other."""
    def bitwise_xor_(self, other: Any) -> Tensor:
        """`bitwise_xor`, in place."""
    def bmm(self, other: Any = None, **named: Any) -> Tensor:
        """x @ other, for shapes (b, n, k) and (b, k, m)."""
    def bool(self, memory_format: Any = None) -> Tensor:
        """`x.to(lz.bool)`."""
    def broadcast_to(self, shape: Any) -> Tensor:
        """`x.expand(shape)`."""
    def byte(self, memory_format: Any = None) -> Tensor:
        """`x.to(lz.uint8)`."""
    def cauchy_(self, median: builtins.float = 0, sigma: builtins.float = 1, *, generator: Generator | None = None) -> Tensor:
        """Fill `x` with numbers drawn from a Cauchy distribution."""
    def cdouble(self, memory_format: Any = None) -> Tensor:
        """`x.to(lz.complex128)`."""
    def ceil(self) -> Tensor:
        """The smallest whole number that is not below x."""
    def ceil_(self) -> Tensor:
        """`ceil`, in place."""
    def cfloat(self, memory_format: Any = None) -> Tensor:
        """`x.to(lz.complex64)`."""
    def char(self, memory_format: Any = None) -> Tensor:
        """`x.to(lz.int8)`."""
    def cholesky_inverse(self, upper: builtins.bool = False) -> Tensor:
        """The inverse of the matrix whose Cholesky factor is `x`."""
    def cholesky_solve(self, L: Tensor, upper: builtins.bool = False) -> Tensor:
        """inverse(A) @ x, from the Cholesky factor of A."""
    def chunk(self, chunks: builtins.int, dim: builtins.int = 0, *, axis: builtins.int = ...) -> tuple[Tensor, ...]:
        """At most `chunks` views along `dim`, of one size but for a smaller last one."""
    def clamp(self, min: Any = None, max: Any = None) -> Tensor:
        """`x`, raised to `min` and then lowered to `max`. Either may be left out."""
    def clamp_(self, min: Any = None, max: Any = None) -> Tensor:
        """`clamp`, in place."""
    def clamp_max(self, max: Any) -> Tensor:
        """`x`, lowered to `max`."""
    def clamp_max_(self, max: Any) -> Tensor:
        """`clamp_max`, in place."""
    def clamp_min(self, min: Any) -> Tensor:
        """`x`, raised to `min`."""
    def clamp_min_(self, min: Any) -> Tensor:
        """`clamp_min`, in place."""
    def clip(self, min: Any = None, max: Any = None) -> Tensor:
        """`x`, raised to `min` and then lowered to `max`. Either may be left out."""
    def clip_(self, min: Any = None, max: Any = None) -> Tensor:
        """`clamp`, in place."""
    def clone(self, *, memory_format: Any = None) -> Tensor:
        """A copy that gradients flow through, and that writes to `x` do not reach."""
    def conj(self) -> Tensor:
        """The complex conjugate. Unlike PyTorch's, it is a copy and not a view."""
    def conj_physical(self) -> Tensor:
        """`conj`."""
    def contiguous(self, memory_format: Any = None) -> Tensor:
        """`x` if it is contiguous, and else a copy. No function needs this."""
    def copy_(self, source: Any, non_blocking: builtins.bool = False) -> Tensor:
        """Write `source` into `x`, broadcast to its shape and converted to its type."""
    def copysign(self, other: Any) -> Tensor:
        """The size of x with the sign of `other`."""
    def copysign_(self, other: Any) -> Tensor:
        """`copysign`, in place."""
    def corrcoef(self) -> Tensor:
        """Pearson's correlation of each row with each other."""
    def cos(self) -> Tensor:
        """The cosine of x radians."""
    def cos_(self) -> Tensor:
        """`cos`, in place."""
    def cosh(self) -> Tensor:
        """The hyperbolic cosine."""
    def cosh_(self) -> Tensor:
        """`cosh`, in place."""
    def count_nonzero(self, dim: Dims = None) -> Tensor:
        """How many elements are not zero."""
    def cov(self, *, correction: builtins.int = 1, fweights: Any = None, aweights: Any = None) -> Tensor:
        """The covariances of the rows. `fweights` repeats columns, and `aweights` weighs them."""
    def cpu(self) -> Tensor:
        """`x` on the CPU."""
    def cross(self, other: Tensor, dim: builtins.int | None = None) -> Tensor:
        """The cross product of the 3-vectors along `dim`: by default, the first of that size."""
    def cuda(self, device: Any = None, non_blocking: builtins.bool = False) -> Tensor:
        """`x` on an NVIDIA GPU: the one with this number or name, or else the first."""
    def cummax(self, dim: builtins.int) -> Indexed:
        """The largest element so far along `dim`, and its last position."""
    def cummin(self, dim: builtins.int) -> Indexed:
        """The smallest element so far along `dim`, and its last position."""
    def cumprod(self, dim: builtins.int, *, dtype: Any = None, axis: builtins.int = ...) -> Tensor:
        """The product of each element and those before it along `dim`."""
    def cumprod_(self, dim: builtins.int, *, dtype: Any = None) -> Tensor:
        """`cumprod`, in place."""
    def cumsum(self, dim: builtins.int, *, dtype: Any = None, axis: builtins.int = ...) -> Tensor:
        """The sum of each element and those before it along `dim`. That of integers is int64."""
    def cumsum_(self, dim: builtins.int, *, dtype: Any = None) -> Tensor:
        """`cumsum`, in place."""
    def cupy(self) -> Any:
        """The contents as a new CuPy array, which `cupy.asarray(x)` gives too."""
    @property
    def data(self) -> Tensor:
        """A view of `x` that gradients do not flow through."""
    @data.setter
    def data(self, value: Tensor) -> None:
        """A view of `x` that gradients do not flow through."""
    def deg2rad(self) -> Tensor:
        """Degrees as radians."""
    def deg2rad_(self) -> Tensor:
        """`deg2rad`, in place."""
    def det(self) -> Tensor:
        """The determinant of each matrix."""
    def detach(self) -> Tensor:
        """A view of `x` that gradients do not flow through."""
    def detach_(self) -> Tensor:
        """Drop the history of `x`."""
    def diag(self, diagonal: builtins.int = 0) -> Tensor:
        """The matrix with a vector on its diagonal; or a copy of a matrix's diagonal."""
    def diag_embed(self, offset: builtins.int = 0, dim1: builtins.int = -2, dim2: builtins.int = -1) -> Tensor:
        """Matrices of zeros, each with a vector of `x` at (i, i + offset)."""
    def diagflat(self, offset: builtins.int = 0) -> Tensor:
        """The matrix with all the elements of `x` on its diagonal."""
    def diagonal(self, offset: builtins.int = 0, dim1: builtins.int = 0, dim2: builtins.int = 1) -> Tensor:
        """A view of the elements at (i, i + offset) in two dimensions, along a new last one."""
    def diagonal_scatter(self, src: Tensor, offset: builtins.int = 0, dim1: builtins.int = 0, dim2: builtins.int = 1) -> Tensor:
        """`x`, with `src` in place of a diagonal."""
    def diff(self, n: builtins.int = 1, dim: builtins.int = -1, prepend: Any = None, append: Any = None) -> Tensor:
        """x[i + 1] - x[i] along `dim`, `n` times over, after joining on `prepend` and `append`."""
    def digamma(self) -> Tensor:
        """The derivative of `lgamma`."""
    def digamma_(self) -> Tensor:
        """`digamma`, in place."""
    def dim(self) -> builtins.int:
        """The number of dimensions."""
    def dist(self, other: Tensor, p: builtins.float = 2) -> Tensor:
        """The norm of x - other."""
    def div(self, other: Any, *, rounding_mode: str | None = None) -> Tensor:
        """x / other, rounded down if `rounding_mode` is "floor", or towards zero if it is "trunc"."""
    def div_(self, other: Any, *, rounding_mode: str | None = None) -> Tensor:
        """`div`, in place."""
    def divide(self, other: Any, *, rounding_mode: str | None = None) -> Tensor:
        """x / other, rounded down if `rounding_mode` is "floor", or towards zero if it is "trunc"."""
    def divide_(self, other: Any, *, rounding_mode: str | None = None) -> Tensor:
        """`div`, in place."""
    def dot(self, other: Any = None, **named: Any) -> Tensor:
        """x @ other, for shapes (k,) and (k,)."""
    def double(self, memory_format: Any = None) -> Tensor:
        """`x.to(lz.float64)`."""
    def dsplit(self, indices_or_sections: Any) -> tuple[Tensor, ...]:
        """`vsplit` along the third dimension."""
    def element_size(self) -> builtins.int:
        """The bytes in one element."""
    def eq(self, other: Any) -> Tensor:
        """x == other."""
    def eq_(self, other: Any) -> Tensor:
        """`eq`, in place."""
    def equal(self, other: Tensor) -> builtins.bool:
        """Whether the two have the same shape and the same elements."""
    def erf(self) -> Tensor:
        """The error function."""
    def erf_(self) -> Tensor:
        """`erf`, in place."""
    def erfc(self) -> Tensor:
        """1 - erf(x), accurate where it is small."""
    def erfc_(self) -> Tensor:
        """`erfc`, in place."""
    def erfinv(self) -> Tensor:
        """The inverse of `erf`."""
    def erfinv_(self) -> Tensor:
        """`erfinv`, in place."""
    def exp(self) -> Tensor:
        """e to the power x."""
    def exp2(self) -> Tensor:
        """2 to the power x."""
    def exp2_(self) -> Tensor:
        """`exp2`, in place."""
    def exp_(self) -> Tensor:
        """`exp`, in place."""
    def expand(self, *sizes: Any, size: Any = None) -> Tensor:
        """A view that repeats dimensions of size 1, and adds leading ones. -1 keeps a size."""
    def expand_as(self, other: Tensor) -> Tensor:
        """`x.expand(other.shape)`."""
    def expm1(self) -> Tensor:
        """exp(x) - 1, accurate near zero."""
    def expm1_(self) -> Tensor:
        """`expm1`, in place."""
    def exponential_(self, lambd: builtins.float = 1, *, generator: Generator | None = None) -> Tensor:
        """Fill `x` with numbers drawn from the exponential distribution of mean 1 / lambd."""
    def fill_(self, value: Any) -> Tensor:
        """Set every element of `x` to a number, or to the value of a 0-d tensor."""
    def fill_diagonal_(self, fill_value: Any) -> Tensor:
        """Set the diagonal of a matrix to a number."""
    def fix(self) -> Tensor:
        """x without its fraction."""
    def fix_(self) -> Tensor:
        """`trunc`, in place."""
    def flatten(self, start_dim: builtins.int = 0, end_dim: builtins.int = -1) -> Tensor:
        """`x` with the dimensions from `start_dim` to `end_dim` merged into one."""
    def flip(self, *flipped: Any, dims: Any = None) -> Tensor:
        """A copy in reverse order along each of `dims`."""
    def fliplr(self) -> Tensor:
        """A copy with its columns in reverse order."""
    def flipud(self) -> Tensor:
        """A copy with its rows in reverse order."""
    def float(self, memory_format: Any = None) -> Tensor:
        """`x.to(lz.float32)`."""
    def float_power(self, exponent: Any) -> Tensor:
        """x ** exponent, in float64."""
    def floor(self) -> Tensor:
        """The largest whole number that is not above x."""
    def floor_(self) -> Tensor:
        """`floor`, in place."""
    def floor_divide(self, other: Any) -> Tensor:
        """x // other."""
    def floor_divide_(self, other: Any) -> Tensor:
        """`floor_divide`, in place."""
    def fmax(self, other: Any) -> Tensor:
        """The larger of the two, or the one that is not NaN."""
    def fmax_(self, other: Any) -> Tensor:
        """`fmax`, in place."""
    def fmin(self, other: Any) -> Tensor:
        """The smaller of the two, or the one that is not NaN."""
    def fmin_(self, other: Any) -> Tensor:
        """`fmin`, in place."""
    def fmod(self, other: Any) -> Tensor:
        """The remainder of x / other, with the sign of `x`."""
    def fmod_(self, other: Any) -> Tensor:
        """`fmod`, in place."""
    def frac(self) -> Tensor:
        """x without its whole part."""
    def frac_(self) -> Tensor:
        """`frac`, in place."""
    def gather(self, dim: builtins.int, index: Any, *, sparse_grad: builtins.bool = False) -> Tensor:
        """out[i, j] = x[i, index[i, j]] for `dim` 1, and so on. The gradient is always dense."""
    def gcd(self, other: Any) -> Tensor:
        """The greatest common divisor."""
    def gcd_(self, other: Any) -> Tensor:
        """`gcd`, in place."""
    def ge(self, other: Any) -> Tensor:
        """x >= other."""
    def ge_(self, other: Any) -> Tensor:
        """`ge`, in place."""
    def geometric_(self, p: builtins.float, *, generator: Generator | None = None) -> Tensor:
        """Fill `x` with counts of the trials up to a first success, each of probability `p`."""
    def ger(self, other: Tensor) -> Tensor:
        """out[i, j] = x[i] * other[j]."""
    def get_device(self) -> builtins.int:
        """The number of the GPU that `x` is on, or -1 for the CPU."""
    @property
    def grad_fn(self) -> str | None:
        """The name of the last step in the history of `x`, or None for a leaf."""
    def greater(self, other: Any) -> Tensor:
        """x > other."""
    def greater_(self, other: Any) -> Tensor:
        """`gt`, in place."""
    def greater_equal(self, other: Any) -> Tensor:
        """x >= other."""
    def greater_equal_(self, other: Any) -> Tensor:
        """`ge`, in place."""
    def gt(self, other: Any) -> Tensor:
        """x > other."""
    def gt_(self, other: Any) -> Tensor:
        """`gt`, in place."""
    def half(self, memory_format: Any = None) -> Tensor:
        """`x.to(lz.float16)`."""
    def heaviside(self, other: Any) -> Tensor:
        """0 below zero, 1 above it, and `other` at zero."""
    def heaviside_(self, other: Any) -> Tensor:
        """`heaviside`, in place."""
    def histc(self, bins: builtins.int = 100, min: builtins.float = 0, max: builtins.float = 0) -> Tensor:
        """Counts in equal bins from `min` to `max`. If those are equal, the data gives the range."""
    def histogram(self, bins: Any = 100, *, range: Any = None, weight: Tensor | None = None, density: builtins.bool = False) -> Histogram:
        """`(hist, bin_edges)`, for a number of equal bins or for a vector of their edges."""
    def hsplit(self, indices_or_sections: Any) -> tuple[Tensor, ...]:
        """`vsplit` along the second dimension, or along a vector's only one."""
    def hypot(self, other: Any) -> Tensor:
        """sqrt(x * x + other * other), without overflow."""
    def hypot_(self, other: Any) -> Tensor:
        """`hypot`, in place."""
    def i0(self) -> Tensor:
        """The modified Bessel function of the first kind, of order 0."""
    def i0_(self) -> Tensor:
        """`i0`, in place."""
    def igamma(self, other: Any) -> Tensor:
        """The regularized lower incomplete gamma function of (x, other)."""
    def igamma_(self, other: Any) -> Tensor:
        """`igamma`, in place."""
    def igammac(self, other: Any) -> Tensor:
        """1 - `igamma`, accurate where it is small."""
    def igammac_(self, other: Any) -> Tensor:
        """`igammac`, in place."""
    @property
    def imag(self) -> Any:
        """A view of the imaginary part of a complex tensor."""
    @imag.setter
    def imag(self, value: Any) -> None:
        """A view of the imaginary part of a complex tensor."""
    def index_add(self, dim: builtins.int, index: Any, source: Any, *, alpha: Any = None) -> Tensor:
        """`x`, with out[:, index[j]] += alpha * source[:, j] for `dim` 1. Repeats add up."""
    def index_add_(self, dim: builtins.int, index: Any, source: Any, *, alpha: Any = None) -> Tensor:
        """`index_add`, in place."""
    def index_copy(self, dim: builtins.int, index: Any, source: Any) -> Tensor:
        """`x`, with out[:, index[j]] = source[:, j] for `dim` 1."""
    def index_copy_(self, dim: builtins.int, index: Any, source: Any) -> Tensor:
        """`index_copy`, in place."""
    def index_fill(self, dim: builtins.int, index: Any, value: Any) -> Tensor:
        """`x`, with out[:, index] = value for `dim` 1."""
    def index_fill_(self, dim: builtins.int, index: Any, value: Any) -> Tensor:
        """`index_fill`, in place."""
    def index_put(self, indices: Sequence[Any], values: Any, accumulate: builtins.bool = False) -> Tensor:
        """`x`, with out[indices] = values. If it is to `accumulate`, they are added, repeats too."""
    def index_put_(self, indices: Sequence[Any], values: Any, accumulate: builtins.bool = False) -> Tensor:
        """`index_put`, in place."""
    def index_reduce(self, dim: builtins.int, index: Tensor, source: Tensor, reduce: str, *, include_self: builtins.bool = True) -> Tensor:
        """`index_add`, with any reduction of `scatter_reduce`."""
    def index_reduce_(self, dim: builtins.int, index: Tensor, source: Tensor, reduce: str, *, include_self: builtins.bool = True) -> Tensor:
        """`index_reduce`, in place."""
    def index_select(self, dim: builtins.int, index: Any) -> Tensor:
        """A copy of `x[:, index]` for `dim` 1, where `index` is a vector."""
    def inner(self, other: Tensor) -> Tensor:
        """Products summed over the last dimension of each."""
    def int(self, memory_format: Any = None) -> Tensor:
        """`x.to(lz.int32)`."""
    def inverse(self) -> Tensor:
        """The inverse of each matrix. A singular one raises `linalg.LinAlgError`."""
    def is_complex(self) -> builtins.bool:
        """Whether the elements are complex numbers."""
    def is_contiguous(self, memory_format: Any = 'contiguous_format') -> builtins.bool:
        """Whether `x` is not a view that reorders, skips or repeats elements."""
    @property
    def is_cpu(self) -> builtins.bool:
        """Whether `x` is on the CPU."""
    @property
    def is_cuda(self) -> builtins.bool:
        """Whether `x` is on an NVIDIA GPU."""
    def is_floating_point(self) -> builtins.bool:
        """Whether the elements are floating-point numbers."""
    @property
    def is_meta(self) -> builtins.bool:
        """False: lazulite has no such tensors."""
    @property
    def is_mkldnn(self) -> builtins.bool:
        """False: lazulite has no such tensors."""
    @property
    def is_mps(self) -> builtins.bool:
        """Whether `x` is on an Apple GPU."""
    @property
    def is_nested(self) -> builtins.bool:
        """False: lazulite has no such tensors."""
    @property
    def is_quantized(self) -> builtins.bool:
        """False: lazulite has no such tensors."""
    def is_shared(self) -> builtins.bool:
        """Whether `share_memory_` has moved this tensor, or the one that it is a view of."""
    def is_signed(self) -> builtins.bool:
        """Whether the elements can be negative."""
    @property
    def is_sparse(self) -> builtins.bool:
        """False: lazulite has no such tensors."""
    @property
    def is_sparse_csr(self) -> builtins.bool:
        """False: lazulite has no such tensors."""
    @property
    def is_xla(self) -> builtins.bool:
        """False: lazulite has no such tensors."""
    @property
    def is_xpu(self) -> builtins.bool:
        """False: lazulite has no such tensors."""
    def isclose(self, other: Any, rtol: builtins.float = 1e-05, atol: builtins.float = 1e-08, equal_nan: builtins.bool = False) -> Tensor:
        """Whether |x - other| <= atol + rtol * |other|, for each element."""
    def isfinite(self) -> Tensor:
        """Whether x is a real number."""
    def isfinite_(self) -> Tensor:
        """`isfinite`, in place."""
    def isinf(self) -> Tensor:
        """Whether x is infinite."""
    def isinf_(self) -> Tensor:
        """`isinf`, in place."""
    def isnan(self) -> Tensor:
        """Whether x is NaN."""
    def isnan_(self) -> Tensor:
        """`isnan`, in place."""
    def isneginf(self) -> Tensor:
        """Whether x is -infinity."""
    def isneginf_(self) -> Tensor:
        """`isneginf`, in place."""
    def isposinf(self) -> Tensor:
        """Whether x is +infinity."""
    def isposinf_(self) -> Tensor:
        """`isposinf`, in place."""
    def isreal(self) -> Tensor:
        """Whether the imaginary part is zero."""
    def istft(self, n_fft: builtins.int, hop_length: builtins.int | None = None, win_length: builtins.int | None = None, window: Tensor | None = None, center: builtins.bool = True, normalized: builtins.bool = False, onesided: builtins.bool | None = None, length: builtins.int | None = None, return_complex: builtins.bool = False) -> Tensor:
        """The signal whose `stft` is nearest to `x`. It has `length` samples, if that is given."""
    @property
    def itemsize(self) -> builtins.int:
        """The bytes in one element."""
    def kron(self, other: Tensor) -> Tensor:
        """The Kronecker product: a block of `other` times each element of `x`."""
    def kthvalue(self, k: builtins.int, dim: builtins.int = -1, keepdim: builtins.bool = False) -> Indexed:
        """The `k`th smallest element along `dim`, counting from 1, and its position."""
    @property
    def layout(self) -> str:
        """Always `lz.strided`."""
    def lcm(self, other: Any) -> Tensor:
        """The least common multiple."""
    def lcm_(self, other: Any) -> Tensor:
        """`lcm`, in place."""
    def ldexp(self, other: Any) -> Tensor:
        """x * 2 ** other."""
    def ldexp_(self, other: Any) -> Tensor:
        """`ldexp`, in place."""
    def le(self, other: Any) -> Tensor:
        """x <= other."""
    def le_(self, other: Any) -> Tensor:
        """`le`, in place."""
    def lerp(self, end: Any, weight: Any) -> Tensor:
        """x + weight * (end - x)."""
    def lerp_(self, end: Any, weight: Any) -> Tensor:
        """`lerp`, in place."""
    def less(self, other: Any) -> Tensor:
        """x < other."""
    def less_(self, other: Any) -> Tensor:
        """`lt`, in place."""
    def less_equal(self, other: Any) -> Tensor:
        """x <= other."""
    def less_equal_(self, other: Any) -> Tensor:
        """`le`, in place."""
    def lgamma(self) -> Tensor:
        """The logarithm of the size of the gamma function."""
    def lgamma_(self) -> Tensor:
        """`lgamma`, in place."""
    def log(self) -> Tensor:
        """The natural logarithm."""
    def log10(self) -> Tensor:
        """The logarithm to base 10."""
    def log10_(self) -> Tensor:
        """`log10`, in place."""
    def log1p(self) -> Tensor:
        """log(1 + x), accurate near zero."""
    def log1p_(self) -> Tensor:
        """`log1p`, in place."""
    def log2(self) -> Tensor:
        """The logarithm to base 2."""
    def log2_(self) -> Tensor:
        """`log2`, in place."""
    def log_(self) -> Tensor:
        """`log`, in place."""
    def log_normal_(self, mean: builtins.float = 1, std: builtins.float = 2, *, generator: Generator | None = None) -> Tensor:
        """Fill `x` with numbers whose logarithms are drawn from a normal distribution."""
    def log_softmax(self, dim: builtins.int | None = None, dtype: Any = None, *, axis: builtins.int | None = ...) -> Tensor:
        """x - logsumexp(x) along `dim`."""
    def logaddexp(self, other: Any) -> Tensor:
        """log(exp(x) + exp(other)), without overflow."""
    def logaddexp2(self, other: Any) -> Tensor:
        """log2(2 ** x + 2 ** other)."""
    def logaddexp2_(self, other: Any) -> Tensor:
        """`logaddexp2`, in place."""
    def logaddexp_(self, other: Any) -> Tensor:
        """`logaddexp`, in place."""
    def logcumsumexp(self, dim: builtins.int) -> Tensor:
        """log(cumsum(exp(x))), without overflow."""
    def logdet(self) -> Tensor:
        """The logarithm of the determinant, or NaN where that is negative."""
    def logical_and(self, other: Any) -> Tensor:
        """Whether neither is zero."""
    def logical_and_(self, other: Any) -> Tensor:
        """`logical_and`, in place."""
    def logical_not(self) -> Tensor:
        """Whether x is zero."""
    def logical_not_(self) -> Tensor:
        """`logical_not`, in place."""
    def logical_or(self, other: Any) -> Tensor:
        """Whether either is not zero."""
    def logical_or_(self, other: Any) -> Tensor:
        """`logical_or`, in place."""
    def logical_xor(self, other: Any) -> Tensor:
        """Whether just one is zero."""
    def logical_xor_(self, other: Any) -> Tensor:
        """`logical_xor`, in place."""
    def logit(self, eps: builtins.float | None = None) -> Tensor:
        """log(x / (1 - x)), the inverse of `sigmoid`. With `eps`, x is kept that far from 0 and 1."""
    def logit_(self, eps: builtins.float | None = None) -> Tensor:
        """`logit`, in place."""
    def logsumexp(self, dim: Dims, keepdim: builtins.bool = False, *, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
        """log(sum(exp(x))), without overflow."""
    def long(self, memory_format: Any = None) -> Tensor:
        """`x.to(lz.int64)`."""
    def lt(self, other: Any) -> Tensor:
        """x < other."""
    def lt_(self, other: Any) -> Tensor:
        """`lt`, in place."""
    def lu(self, pivot: builtins.bool = True, get_infos: builtins.bool = False) -> tuple[Tensor, ...]:
        """The older form of `linalg.lu_factor`, or with `get_infos`, of `linalg.lu_factor_ex`."""
    @property
    def mH(self) -> Tensor:
        """The conjugate transpose of each matrix."""
    @property
    def mT(self) -> Tensor:
        """A view with the last two dimensions swapped."""
    def masked_fill(self, mask: Any, value: Any) -> Tensor:
        """`x`, with `value` wherever `mask` is true."""
    def masked_fill_(self, mask: Any, value: Any) -> Tensor:
        """`masked_fill`, in place."""
    def masked_scatter(self, mask: Any, source: Tensor) -> Tensor:
        """`x`, with the elements of `source` in turn wherever `mask` is true."""
    def masked_scatter_(self, mask: Any, source: Tensor) -> Tensor:
        """`masked_scatter`, in place."""
    def masked_select(self, mask: Any) -> Tensor:
        """A vector of the elements where `mask` is true. Its size depends on data, so this flushes."""
    def matmul(self, other: Any) -> Tensor:
        """x @ other: (..., n, k) and (..., k, m) give (..., n, m). Either may be a vector, (k,)."""
    def matrix_exp(self) -> Tensor:
        """The sum of x ** k / k!, with powers of the whole matrix."""
    def matrix_power(self, n: builtins.int) -> Tensor:
        """The product of `n` copies of each matrix, or of its inverse if `n` is negative."""
    @overload
    def max(self, dim: builtins.int, keepdim: builtins.bool = False) -> Indexed:
        """The largest element; with `dim`, `(values, indices)`; with a second tensor, `maximum`."""
    @overload
    def max(self, dim: Tensor | None = None, keepdim: builtins.bool = False, *, other: Any = None) -> Tensor:
        """The largest element; with `dim`, `(values, indices)`; with a second tensor, `maximum`."""
    def maximum(self, other: Any) -> Tensor:
        """The larger of the two, or NaN if either is."""
    def maximum_(self, other: Any) -> Tensor:
        """`maximum`, in place."""
    def mean(self, dim: Dims = None, keepdim: builtins.bool = False, *, dtype: Any = None, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
        """The sum, divided by the number of elements in it."""
    @overload
    def median(self, dim: None = None, keepdim: builtins.bool = False) -> Tensor:
        """The middle element, or the lower of two; with `dim`, `(values, indices)`. NaN propagates."""
    @overload
    def median(self, dim: builtins.int, keepdim: builtins.bool = False) -> Indexed:
        """The middle element, or the lower of two; with `dim`, `(values, indices)`. NaN propagates."""
    @overload
    def min(self, dim: builtins.int, keepdim: builtins.bool = False) -> Indexed:
        """The smallest element; with `dim`, `(values, indices)`; with a second tensor, `minimum`."""
    @overload
    def min(self, dim: Tensor | None = None, keepdim: builtins.bool = False, *, other: Any = None) -> Tensor:
        """The smallest element; with `dim`, `(values, indices)`; with a second tensor, `minimum`."""
    def minimum(self, other: Any) -> Tensor:
        """The smaller of the two, or NaN if either is."""
    def minimum_(self, other: Any) -> Tensor:
        """`minimum`, in place."""
    def mm(self, other: Any = None, **named: Any) -> Tensor:
        """x @ other, for shapes (n, k) and (k, m)."""
    def mode(self, dim: builtins.int = -1, keepdim: builtins.bool = False, *, axis: builtins.int = ..., keepdims: builtins.bool = ...) -> Indexed:
        """The commonest element along `dim`, or the smallest of several, and its last position."""
    def moveaxis(self, source: Any, destination: Any) -> Tensor:
        """A view with one or more dimensions in new places. The others keep their order."""
    def movedim(self, source: Any, destination: Any) -> Tensor:
        """A view with one or more dimensions in new places. The others keep their order."""
    def msort(self) -> Tensor:
        """The elements in order along the first dimension."""
    def mul(self, other: Any) -> Tensor:
        """x * other."""
    def mul_(self, other: Any) -> Tensor:
        """`mul`, in place."""
    def multinomial(self, num_samples: builtins.int, replacement: builtins.bool = False, *, generator: Generator | None = None) -> Tensor:
        """Positions drawn from weights: (n,) gives (num_samples,), and (b, n) gives a row for each."""
    def multiply(self, other: Any) -> Tensor:
        """x * other."""
    def multiply_(self, other: Any) -> Tensor:
        """`mul`, in place."""
    def mv(self, other: Any = None, **named: Any) -> Tensor:
        """x @ other, for shapes (n, k) and (k,)."""
    def mvlgamma(self, p: builtins.int) -> Tensor:
        """The logarithm of the gamma function in `p` dimensions."""
    def mvlgamma_(self, p: builtins.int) -> Tensor:
        """`mvlgamma`, in place."""
    def nan_to_num(self, nan: builtins.float | None = None, posinf: builtins.float | None = None, neginf: builtins.float | None = None) -> Tensor:
        """`x` with NaN as 0, and each infinity as the furthest finite number; or as those given."""
    def nan_to_num_(self, nan: builtins.float | None = None, posinf: builtins.float | None = None, neginf: builtins.float | None = None) -> Tensor:
        """`nan_to_num`, in place."""
    def nanmean(self, dim: Dims = None, keepdim: builtins.bool = False, *, dtype: Any = None, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
        """The mean of the elements that are not NaN."""
    @overload
    def nanmedian(self, dim: None = None, keepdim: builtins.bool = False) -> Tensor:
        """`median` of the elements that are not NaN."""
    @overload
    def nanmedian(self, dim: builtins.int, keepdim: builtins.bool = False) -> Indexed:
        """`median` of the elements that are not NaN."""
    def nanquantile(self, q: Any, dim: builtins.int | None = None, keepdim: builtins.bool = False, *, interpolation: str = 'linear', axis: builtins.int | None = ..., keepdims: builtins.bool = ...) -> Tensor:
        """`quantile` of the elements that are not NaN."""
    def nansum(self, dim: Dims = None, keepdim: builtins.bool = False, *, dtype: Any = None, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
        """The sum of the elements that are not NaN."""
    def narrow(self, dim: builtins.int, start: builtins.int, length: builtins.int) -> Tensor:
        """The view of `length` positions along `dim`, from `start` on."""
    @property
    def nbytes(self) -> builtins.int:
        """The bytes in all the elements."""
    def ndimension(self) -> builtins.int:
        """The number of dimensions."""
    def ne(self, other: Any) -> Tensor:
        """x != other."""
    def ne_(self, other: Any) -> Tensor:
        """`ne`, in place."""
    def neg(self) -> Tensor:
        """-x."""
    def neg_(self) -> Tensor:
        """`neg`, in place."""
    def negative(self) -> Tensor:
        """-x."""
    def negative_(self) -> Tensor:
        """`neg`, in place."""
    def nelement(self) -> builtins.int:
        """The number of elements."""
    def new(self, *given: Any, device: Any = None) -> Tensor:
        """`Tensor(*given)`, with the type of `x` and on its device."""
    def new_empty(self, *sizes: Any, **options: Any) -> Tensor:
        """A tensor to be written later, with the type of `x`."""
    def new_full(self, size: Any, fill_value: Any, **options: Any) -> Tensor:
        """`full`, with the type of `x`."""
    def new_ones(self, *sizes: Any, **options: Any) -> Tensor:
        """A tensor of ones, with the type of `x`."""
    def new_tensor(self, data: Any, dtype: Any = None, **options: Any) -> Tensor:
        """`tensor`, with the type of `x`."""
    def new_zeros(self, *sizes: Any, **options: Any) -> Tensor:
        """A tensor of zeros, with the type of `x`."""
    def nextafter(self, other: Any) -> Tensor:
        """The number next to x, in the direction of `other`."""
    def nextafter_(self, other: Any) -> Tensor:
        """`nextafter`, in place."""
    @overload
    def nonzero(self, *, as_tuple: Literal[False] = False) -> Tensor:
        """The positions of the elements that are not zero: a row for each, or a tensor for each axis.

        The result's shape depends on the data, so this runs the pending work.
        """
    @overload
    def nonzero(self, *, as_tuple: Literal[True]) -> tuple[Tensor, ...]:
        """The positions of the elements that are not zero: a row for each, or a tensor for each axis.

        The result's shape depends on the data, so this runs the pending work.
        """
    @overload
    def nonzero(self, *, as_tuple: builtins.bool) -> Any:
        """The positions of the elements that are not zero: a row for each, or a tensor for each axis.

        The result's shape depends on the data, so this runs the pending work.
        """
    def norm(self, p: Any = 'fro', dim: Dims = None, keepdim: builtins.bool = False, dtype: Any = None, *, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
        """`lz.linalg.vector_norm` over `dim`, or over all elements. "fro" stands for 2."""
    def normal_(self, mean: builtins.float = 0, std: builtins.float = 1, *, generator: Generator | None = None) -> Tensor:
        """Fill `x` with numbers drawn from a normal distribution."""
    def not_equal(self, other: Any) -> Tensor:
        """x != other."""
    def not_equal_(self, other: Any) -> Tensor:
        """`ne`, in place."""
    def numel(self) -> builtins.int:
        """The number of elements."""
    def numpy(self, *, force: builtins.bool = False) -> Array:
        """The contents, as a new array. Under `lazulite run`, it shares the tensor's memory."""
    def outer(self, other: Tensor) -> Tensor:
        """out[i, j] = x[i] * other[j]."""
    def permute(self, *order: Any, dims: Any = None) -> Tensor:
        """A view whose dimension i is dimension `dims[i]` of `x`."""
    def pin_memory(self) -> Tensor:
        """A copy. Transfers to a GPU need no pinned memory here."""
    def pinverse(self, rcond: builtins.float = 1e-15) -> Tensor:
        """The pseudo-inverse, without the singular values under `rcond` times the largest."""
    def polygamma(self, n: builtins.int) -> Tensor:
        """The nth derivative of `digamma` at x."""
    def polygamma_(self, n: builtins.int) -> Tensor:
        """`polygamma`, in place."""
    def positive(self) -> Tensor:
        """`x` itself."""
    def pow(self, exponent: Any) -> Tensor:
        """x ** exponent."""
    def pow_(self, exponent: Any) -> Tensor:
        """`pow`, in place."""
    def prod(self, dim: Dims = None, keepdim: builtins.bool = False, *, dtype: Any = None, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
        """The product. That of integers or bools is int64."""
    def quantile(self, q: Any, dim: builtins.int | None = None, keepdim: builtins.bool = False, *, interpolation: str = 'linear', axis: builtins.int | None = ..., keepdims: builtins.bool = ...) -> Tensor:
        """The value below which a share `q` of the elements lie. Several come as a first dimension."""
    def rad2deg(self) -> Tensor:
        """Radians as degrees."""
    def rad2deg_(self) -> Tensor:
        """`rad2deg`, in place."""
    def random_(self, low: builtins.int | None = None, to: builtins.int | None = None, *, generator: Generator | None = None) -> Tensor:
        """Fill `x` with integers drawn uniformly from [low, to), from [0, low), or from 0 up."""
    def ravel(self) -> Tensor:
        """`x` as a vector."""
    @property
    def real(self) -> Any:
        """A view of the real part."""
    @real.setter
    def real(self, value: Any) -> None:
        """A view of the real part."""
    def reciprocal(self) -> Tensor:
        """1 / x."""
    def reciprocal_(self) -> Tensor:
        """`reciprocal`, in place."""
    def register_hook(self, hook: Callable[[Tensor], Any]) -> HookHandle:
        """Call `hook(grad)` whenever the gradient of `x` is complete. It may return another to use."""
    def relu(self) -> Tensor:
        """max(x, 0)."""
    def relu_(self) -> Tensor:
        """`relu`, in place."""
    def remainder(self, other: Any) -> Tensor:
        """x % other, which has the sign of `other`."""
    def remainder_(self, other: Any) -> Tensor:
        """`remainder`, in place."""
    def renorm(self, p: builtins.float, dim: builtins.int, maxnorm: builtins.float) -> Tensor:
        """`x`, with each slice along `dim` scaled down if its `p`-norm is over `maxnorm`."""
    def renorm_(self, p: builtins.float, dim: builtins.int, maxnorm: builtins.float) -> Tensor:
        """`renorm`, in place."""
    def repeat(self, *counts: Any, repeats: Any = None) -> Tensor:
        """Copies of `x` end to end, so many along each dimension: (2, 3) by (2, 2) gives (4, 6)."""
    def repeat_interleave(self, repeats: Any = None, dim: builtins.int | None = None, *, output_size: builtins.int | None = None) -> Tensor:
        """Each position along `dim`, or of flat `x`, so many times: [1, 2] by 2 gives [1, 1, 2, 2].

        `repeats` may be a tensor with a count for each position; reading it runs the pending work.
        Given alone, such a tensor repeats its own positions.
        """
    def reshape(self, *sizes: Any, shape: Any = None) -> Tensor:
        """`x` in a new shape, of which one size may be -1. It is a view wherever PyTorch's is."""
    def reshape_as(self, other: Tensor) -> Tensor:
        """`x.reshape(other.shape)`."""
    def resize(self, *sizes: Any, shape: Any = None) -> Tensor:
        """`x` in a new shape, of which one size may be -1. It is a view wherever PyTorch's is."""
    def resize_(self, *sizes: Any, memory_format: Any = None) -> Tensor:
        """Give `x` another shape. It keeps as many of its elements as fit, and gains zeros."""
    def resize_as_(self, other: Tensor) -> Tensor:
        """`x.resize_(other.shape)`."""
    def resolve_conj(self) -> Tensor:
        """`x` itself, since no tensor is a conjugated or negated view."""
    def resolve_neg(self) -> Tensor:
        """`x` itself, since no tensor is a conjugated or negated view."""
    def retain_grad(self) -> None:
        """Let `backward()` fill the `grad` of `x`, although it is not a leaf."""
    @property
    def retains_grad(self) -> builtins.bool:
        """Whether `retain_grad` was called."""
    def roll(self, shifts: Any, dims: Any = None) -> Tensor:
        """A copy, shifted along `dims` or as if flat. What leaves at one end enters at the other."""
    def rot90(self, k: builtins.int = 1, dims: Sequence[builtins.int] = (0, 1)) -> Tensor:
        """A copy, turned by `k` quarters from the first of `dims` towards the second."""
    def round(self, *, decimals: builtins.int = 0) -> Tensor:
        """The nearest whole number, or number with so many decimals; the even one in a tie."""
    def round_(self, *, decimals: builtins.int = 0) -> Tensor:
        """`round`, in place."""
    def rsqrt(self) -> Tensor:
        """1 / sqrt(x)."""
    def rsqrt_(self) -> Tensor:
        """`rsqrt`, in place."""
    def scatter(self, dim: builtins.int, index: Any, src: Any = None, *, value: Any = None, reduce: str | None = None) -> Tensor:
        """`x`, with out[i, index[i, j]] = src[i, j] for `dim` 1. `src` may be a number."""
    def scatter_(self, dim: builtins.int, index: Any, src: Any = None, *, value: Any = None, reduce: str | None = None) -> Tensor:
        """`scatter`, in place."""
    def scatter_add(self, dim: builtins.int, index: Any, src: Any) -> Tensor:
        """`x`, with out[i, index[i, j]] += src[i, j] for `dim` 1."""
    def scatter_add_(self, dim: builtins.int, index: Any, src: Any) -> Tensor:
        """`scatter_add`, in place."""
    def scatter_reduce(self, dim: builtins.int, index: Tensor, src: Tensor, reduce: str, *, include_self: builtins.bool = True) -> Tensor:
        """`scatter`, where all that meets in one place is combined by `reduce`.

        That is "sum", "mean", "prod", "amax" or "amin". Unless `include_self`, an element of `x` counts
        only where nothing lands.
        """
    def scatter_reduce_(self, dim: builtins.int, index: Tensor, src: Tensor, reduce: str, *, include_self: builtins.bool = True) -> Tensor:
        """`scatter_reduce`, in place."""
    def select(self, dim: builtins.int, index: builtins.int) -> Tensor:
        """The view at one position along `dim`, without that dimension."""
    def select_scatter(self, src: Tensor, dim: builtins.int, index: builtins.int) -> Tensor:
        """`x`, with `src` in place of `x.select(dim, index)`."""
    def set_(self, source: Tensor) -> Tensor:
        """Let `x` have the shape of `source`, and share its elements."""
    def sgn(self) -> Tensor:
        """x / |x|, or 0 at zero."""
    def share_memory_(self) -> Tensor:
        """Move `x` into memory that child processes share, if it is on the CPU.

        A child gets it by forking, or through `multiprocessing`. Each read then compares the tensor
        with that memory, and each write runs at once. Indexing touches only the part that it selects.
        """
    def short(self, memory_format: Any = None) -> Tensor:
        """`x.to(lz.int16)`."""
    def sigmoid(self) -> Tensor:
        """1 / (1 + exp(-x))."""
    def sigmoid_(self) -> Tensor:
        """`sigmoid`, in place."""
    def sign(self) -> Tensor:
        """1 where x is positive, -1 where it is negative, and 0 elsewhere."""
    def sign_(self) -> Tensor:
        """`sign`, in place."""
    def signbit(self) -> Tensor:
        """Whether x is negative, or is -0.0."""
    def signbit_(self) -> Tensor:
        """`signbit`, in place."""
    def sin(self) -> Tensor:
        """The sine of x radians."""
    def sin_(self) -> Tensor:
        """`sin`, in place."""
    def sinc(self) -> Tensor:
        """sin(pi * x) / (pi * x), or 1 at zero."""
    def sinc_(self) -> Tensor:
        """`sinc`, in place."""
    def sinh(self) -> Tensor:
        """The hyperbolic sine."""
    def sinh_(self) -> Tensor:
        """`sinh`, in place."""
    @overload
    def size(self, dim: None = None) -> Size:
        """The shape, or the size of one dimension."""
    @overload
    def size(self, dim: builtins.int) -> builtins.int:
        """The shape, or the size of one dimension."""
    def slice_scatter(self, src: Tensor, dim: builtins.int = 0, start: Any = None, end: Any = None, step: builtins.int = 1) -> Tensor:
        """`x`, with `src` in place of a slice along `dim`."""
    def slogdet(self) -> SignedLog:
        """`(sign, logabsdet)`: the determinant's sign, and the logarithm of its size."""
    def softmax(self, dim: builtins.int | None = None, dtype: Any = None, *, axis: builtins.int | None = ...) -> Tensor:
        """exp(x) / sum(exp(x)) along `dim`."""
    def sort(self, dim: builtins.int = -1, descending: builtins.bool = False, *, stable: builtins.bool = True, axis: builtins.int = ...) -> Indexed:
        """The elements in order along `dim`, and where they were. Equal ones keep their order."""
    def split(self, split_size_or_sections: Any = None, dim: builtins.int = 0, *, split_size: Any = None, axis: builtins.int = ...) -> tuple[Tensor, ...]:
        """Views along `dim`: of one size, but for a smaller last one; or of each size in a list."""
    def split_with_sizes(self, split_size_or_sections: Any = None, dim: builtins.int = 0, *, split_size: Any = None, axis: builtins.int = ...) -> tuple[Tensor, ...]:
        """Views along `dim`: of one size, but for a smaller last one; or of each size in a list."""
    def sqrt(self) -> Tensor:
        """The square root."""
    def sqrt_(self) -> Tensor:
        """`sqrt`, in place."""
    def square(self) -> Tensor:
        """x * x."""
    def square_(self) -> Tensor:
        """`square`, in place."""
    def squeeze(self, dim: Dims = None, *more: builtins.int, axis: Dims = ...) -> Tensor:
        """A view without the dimensions of size 1: all of them, or those among `dim`."""
    def squeeze_(self, *args: Any, **kwargs: Any) -> Tensor:
        """`squeeze`, in place."""
    def std(self, dim: Dims = None, unbiased: builtins.bool | None = None, keepdim: builtins.bool = False, *, correction: builtins.float | None = None, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
        """The square root of `var`."""
    def stft(self, n_fft: builtins.int, hop_length: builtins.int | None = None, win_length: builtins.int | None = None, window: Tensor | None = None, center: builtins.bool = True, pad_mode: str = 'reflect', normalized: builtins.bool = False, onesided: builtins.bool | None = None, return_complex: builtins.bool | None = None) -> Tensor:
        """The spectrum of each window of a signal: (..., samples) gives (..., frequencies, frames).

        With `return_complex=False`, the real and imaginary parts come along a new last dimension.
        """
    def storage_offset(self) -> builtins.int:
        """How many elements of its base come before the first one of a view."""
    @overload
    def stride(self, dim: None = None) -> tuple[builtins.int, ...]:
        """How many elements apart the neighbours along each dimension are, or along one."""
    @overload
    def stride(self, dim: builtins.int) -> builtins.int:
        """How many elements apart the neighbours along each dimension are, or along one."""
    def sub(self, other: Any, *older: Any, alpha: Any = None) -> Tensor:
        """x - alpha * other. PyTorch's older order, `x.sub(alpha, other)`, works too."""
    def sub_(self, other: Any, *older: Any, alpha: Any = None) -> Tensor:
        """`sub`, in place."""
    def subtract(self, other: Any, *older: Any, alpha: Any = None) -> Tensor:
        """x - alpha * other. PyTorch's older order, `x.sub(alpha, other)`, works too."""
    def subtract_(self, other: Any, *older: Any, alpha: Any = None) -> Tensor:
        """`sub`, in place."""
    def sum(self, dim: Dims = None, keepdim: builtins.bool = False, *, dtype: Any = None, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
        """The sum. That of integers or bools is int64."""
    def sum_to_size(self, *sizes: Any) -> Tensor:
        """The sum over the dimensions along which a tensor of this shape would be broadcast to `x`."""
    def svd(self, some: builtins.bool = True, compute_uv: builtins.bool = True) -> USV:
        """The older form of `linalg.svd`: it returns V rather than Vh, and is reduced by default."""
    def swapaxes(self, dim0: builtins.int, dim1: builtins.int) -> Tensor:
        """A view with two dimensions swapped."""
    def swapdims(self, dim0: builtins.int, dim1: builtins.int) -> Tensor:
        """A view with two dimensions swapped."""
    def t(self) -> Tensor:
        """The transpose of a matrix, as a view."""
    def t_(self, *args: Any, **kwargs: Any) -> Tensor:
        """`t`, in place."""
    def take(self, index: Tensor) -> Tensor:
        """The elements at these positions of flat `x`, in the shape of `index`."""
    def take_along_dim(self, indices: Tensor, dim: builtins.int | None = None) -> Tensor:
        """`gather`, where the two broadcast outside `dim`. Without one, both are flattened."""
    def tan(self) -> Tensor:
        """The tangent."""
    def tan_(self) -> Tensor:
        """`tan`, in place."""
    def tanh(self) -> Tensor:
        """The hyperbolic tangent."""
    def tanh_(self) -> Tensor:
        """`tanh`, in place."""
    def tensor_split(self, indices_or_sections: Any, dim: builtins.int = 0) -> tuple[Tensor, ...]:
        """Views along `dim`: so many, whose sizes differ by at most one; or cut at each position."""
    def tile(self, *repeats: Any, dims: Any = None) -> Tensor:
        """`repeat`, where leading counts of 1 may be left out."""
    def to(self, *targets: Any, device: Any = None, dtype: Any = None, non_blocking: builtins.bool = False, copy: builtins.bool = False, memory_format: Any = None) -> Tensor:
        """`x` with a type, on a device, or like another tensor. It is `x` itself if nothing changes."""
    def tolist(self) -> Any:
        """The contents as nested lists of Python numbers; for a 0-d tensor, the number."""
    def topk(self, k: builtins.int, dim: builtins.int = -1, largest: builtins.bool = True, sorted: builtins.bool = True, *, axis: builtins.int = ...) -> Indexed:
        """The `k` largest or smallest elements along `dim`, always best first, and their positions."""
    def trace(self) -> Tensor:
        """The sum of a matrix's diagonal."""
    def transpose(self, dim0: builtins.int, dim1: builtins.int) -> Tensor:
        """A view with two dimensions swapped."""
    def transpose_(self, *args: Any, **kwargs: Any) -> Tensor:
        """`transpose`, in place."""
    def triangular_solve(self, A: Tensor, upper: builtins.bool = True, transpose: builtins.bool = False, unitriangular: builtins.bool = False) -> TriangularSolution:
        """The older form of `linalg.solve_triangular`, which returns a copy of `A` as well."""
    def tril(self, diagonal: builtins.int = 0) -> Tensor:
        """Each matrix with zeros above its diagonal, or above the one `diagonal` to the right."""
    def tril_(self, diagonal: builtins.int = 0) -> Tensor:
        """`tril`, in place."""
    def triu(self, diagonal: builtins.int = 0) -> Tensor:
        """Each matrix with zeros below its diagonal, or below the one `diagonal` to the right."""
    def triu_(self, diagonal: builtins.int = 0) -> Tensor:
        """`triu`, in place."""
    def true_divide(self, other: Any, *, rounding_mode: str | None = None) -> Tensor:
        """x / other, rounded down if `rounding_mode` is "floor", or towards zero if it is "trunc"."""
    def true_divide_(self, other: Any, *, rounding_mode: str | None = None) -> Tensor:
        """`div`, in place."""
    def trunc(self) -> Tensor:
        """x without its fraction."""
    def trunc_(self) -> Tensor:
        """`trunc`, in place."""
    def type(self, dtype: Any = None, non_blocking: builtins.bool = False) -> Tensor | Any:
        """`x` with a type: a dtype, a class such as `LongTensor`, or a name. With none, that name."""
    def type_as(self, other: Tensor) -> Tensor:
        """`x` with the type of `other`, and on its device."""
    def unbind(self, dim: builtins.int = 0, *, axis: builtins.int = ...) -> tuple[Tensor, ...]:
        """The view at each position along `dim`."""
    def unflatten(self, dim: builtins.int, sizes: Any) -> Tensor:
        """A view with one dimension divided into several, of which one may be -1."""
    def unfold(self, dimension: builtins.int, size: builtins.int, step: builtins.int) -> Tensor:
        """A view of the windows of `size`, `step` apart along a dimension, in a new last one."""
    def uniform_(self, a: builtins.float = 0, b: builtins.float = 1, *, to: Any = None, generator: Generator | None = None) -> Tensor:
        """Fill `x` with numbers drawn uniformly between `a` and `b`, which PyTorch calls `to`."""
    @overload
    def unique(self, sorted: builtins.bool = True, *, dim: builtins.int | None = None) -> Tensor:
        """The distinct elements, or slices along `dim`, always in order.

        On request, also the position in the result of each one of `x`, and how often each occurs.
        """
    @overload
    def unique(self, sorted: builtins.bool = True, return_inverse: builtins.bool = False, return_counts: builtins.bool = False, dim: builtins.int | None = None) -> Any:
        """The distinct elements, or slices along `dim`, always in order.

        On request, also the position in the result of each one of `x`, and how often each occurs.
        """
    @overload
    def unique_consecutive(self, *, dim: builtins.int | None = None) -> Tensor:
        """`unique`, but it merges only neighbours, and keeps their order."""
    @overload
    def unique_consecutive(self, return_inverse: builtins.bool = False, return_counts: builtins.bool = False, dim: builtins.int | None = None) -> Any:
        """`unique`, but it merges only neighbours, and keeps their order."""
    def unsqueeze(self, dim: builtins.int, *, axis: builtins.int = ...) -> Tensor:
        """A view with a new dimension of size 1 at `dim`."""
    def unsqueeze_(self, *args: Any, **kwargs: Any) -> Tensor:
        """`unsqueeze`, in place."""
    def var(self, dim: Dims = None, unbiased: builtins.bool | None = None, keepdim: builtins.bool = False, *, correction: builtins.float | None = None, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
        """sum((x - mean) ** 2) / (n - correction). The correction is 1, unless `unbiased` is False."""
    def vdot(self, other: Tensor) -> Tensor:
        """The dot product of the conjugate of one vector with another."""
    def view(self, *sizes: Any, size: Any = None) -> Tensor:
        """`x` in a new shape, and always a view: it need not be contiguous."""
    def view_as(self, other: Tensor) -> Tensor:
        """`x.view(other.shape)`."""
    def vsplit(self, indices_or_sections: Any) -> tuple[Tensor, ...]:
        """`tensor_split` along the first dimension. A number of parts must divide it."""
    @overload
    def where(self) -> tuple[Tensor, ...]:
        """`x` where the condition holds, and `other` elsewhere."""
    @overload
    def where(self, x: Any, other: Any) -> Tensor:
        """`x` where the condition holds, and `other` elsewhere."""
    def xlogy(self, other: Any) -> Tensor:
        """x * log(other), or 0 where x is 0."""
    def xlogy_(self, other: Any) -> Tensor:
        """`xlogy`, in place."""
    def zero_(self) -> Tensor:
        """Set every element of `x` to zero."""
