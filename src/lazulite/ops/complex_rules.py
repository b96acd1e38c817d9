"""Operations on complex numbers, as real ones on their parts.

A composite is traced as if its operands were real, and its primitives are then replaced by the
rules here. That is right only if its formula does not count on real numbers, as x * x does for a
squared size. So only the operations in `SUPPORTED` are lowered, and every other one raises.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from lazulite.core.errors import DTypeError
from lazulite.core.ir import primitives
from lazulite.core.ir.dtypes import Kind
from lazulite.core.ir.graph import Call, Op, Spec
from lazulite.core.ir.primitives import Cast, Contract, Elementwise, Reduce, filled
from lazulite.core.record import Composite
from lazulite.core.recording.tape import call_for
from lazulite.core.tensors.tensor import Tensor
from lazulite.ops.elementwise import atan2, where
from lazulite.ops.joining import cat, stack
from lazulite.ops.promotion import cast
from lazulite.ops.replaying import replay

SUPPORTED = frozenset(
    """
    abs add add_scaled addbmm addcdiv addcmul addmm addmv addr baddbmm bilinear cat clone conv
    conv_transpose cos cumprod cumsum diag_embed diff div einsum eq exp exp2 expand expm1 flip full
    gather index index_fill index_put index_select index_write isclose isfinite isinf isnan lerp
    linear log log1p logical_and logical_not logical_or logical_xor mask_put masked masked_fill
    masked_put matmul mean mul narrowed ne neg pad permute pow power prod reciprocal repeat
    repeat_interleave reshape roll rows rsqrt scatter sigmoid sin slice sqrt square stack sub
    sub_scaled sum tan tanh triangle unfold where write
    """.split()  # noqa: SIM905
)

_LINEAR_FUNCTIONS = ("add", "sub", "neg", "where")
_LINEAR = (
    *(primitives.Broadcast, primitives.Gather, primitives.Permute, primitives.Reshape),
    *(primitives.Scan, primitives.Scatter, primitives.Slice, primitives.StopGradient),
    *(primitives.Windows, primitives.Write),
)


class Pair(NamedTuple):
    re: Tensor
    im: Tensor


def unpacked(parts: Tensor) -> Pair:
    return Pair(parts[..., 0], parts[..., 1])


def packed(z: Pair) -> Tensor:
    return cast(stack(z, -1), z.re.dtype)  # the parts of a Python number stay weak


def _paired(x: Any) -> Pair:
    return x if isinstance(x, Pair) else Pair(x, filled(x, 0))


def _product(times: Callable[[Tensor, Tensor], Tensor], a: Any, b: Any) -> Pair:
    if not isinstance(a, Pair):
        return Pair(times(a, b.re), times(a, b.im))
    if not isinstance(b, Pair):
        return Pair(times(a.re, b), times(a.im, b))
    return Pair(times(a.re, b.re) - times(a.im, b.im), times(a.re, b.im) + times(a.im, b.re))


def _mul(a: Any, b: Any) -> Pair:
    return _product(Tensor.mul, a, b)


def _div(a: Any, b: Any) -> Pair:
    if not isinstance(b, Pair):
        return Pair(a.re / b, a.im / b)
    scale = b.re.abs().maximum(b.im.abs()).detach()  # so that the squares cannot overflow
    re, im = b.re / scale, b.im / scale
    return _div(_mul(a, Pair(re, -im)), (re * re + im * im) * scale)


def _turned(size: Tensor, angle: Tensor) -> Pair:
    return Pair(size * angle.cos(), where(size.isinf() & (angle == 0), 0, size * angle.sin()))


def _exp(z: Pair) -> Pair:
    return _turned(z.re.exp(), z.im)


def _expm1(z: Pair) -> Pair:
    return Pair(z.re.expm1() * z.im.cos() - 2 * (z.im / 2).sin() ** 2, z.re.exp() * z.im.sin())


def _log(z: Pair) -> Pair:
    return Pair(z.re.hypot(z.im).log(), atan2(z.im, z.re))


def _log1p(z: Pair) -> Pair:
    near = (z.re * (2 + z.re) + z.im * z.im).log1p() / 2
    size, angle = _log(Pair(1 + z.re, z.im))
    return Pair(where(z.re.hypot(z.im) < 0.5, near, size), angle)


def _sqrt(z: Pair) -> Pair:
    large = (z.re.hypot(z.im) / 2 + where(z.re < 0, -z.re, z.re) / 2).sqrt()
    small = where(large == 0, 0, z.im / (2 * large))
    sign = large.new_ones(()).copysign(z.im.detach())
    return Pair(where(z.re < 0, small * sign, large), where(z.re < 0, large * sign, small))


def _pow(a: Any, b: Any) -> Pair:
    a, whole = _paired(a), _paired(b)
    re, im = _exp(_mul(b, _log(a)))
    is_one = (whole.re == 0) & (whole.im == 0)
    is_zero = (a.re == 0) & (a.im == 0) & (whole.re > 0)
    return Pair(where(is_one, 1, where(is_zero, 0, re)), where(is_one | is_zero, 0, im))


def _tanh(z: Pair) -> Pair:
    real, slope = z.re.tanh(), z.im.tan()
    return _div(Pair(real, slope), Pair(filled(real, 1), real * slope))


def _equal(a: Any, b: Any) -> Tensor:
    a, b = _paired(a), _paired(b)
    return (a.re == b.re) & (a.im == b.im)


_FORMULAS: dict[str, Callable[..., Any]] = {
    "abs": lambda z: z.re.hypot(z.im),
    "cos": lambda z: Pair(z.re.cos() * z.im.cosh(), -z.re.sin() * z.im.sinh()),
    "div": _div,
    "eq": _equal,
    "exp": _exp,
    "expm1": _expm1,
    "log": _log,
    "log1p": _log1p,
    "mul": _mul,
    "ne": lambda a, b: ~_equal(a, b),
    "pow": _pow,
    "sin": lambda z: Pair(z.re.sin() * z.im.cosh(), z.re.cos() * z.im.sinh()),
    "sqrt": _sqrt,
    "tanh": _tanh,
}


def _is_linear(op: Op) -> bool:
    if isinstance(op, Elementwise | Reduce):
        return op.function in _LINEAR_FUNCTIONS
    return op.dtype.is_floating_point if isinstance(op, Cast) else isinstance(op, _LINEAR)


def _reduced_product(z: Pair, dims: Sequence[int]) -> Pair:
    """By halves, which needs no logarithm, and so has a gradient at zero too."""
    for dim in dims:
        size = z.re.shape[dim]
        padding = (1 << math.ceil(math.log2(size or 1))) - size
        shape = (*z.re.shape[:dim], padding, *z.re.shape[dim + 1 :])
        z = Pair(
            *(cat([x, x.new_full(shape, unit)], dim) for x, unit in zip(z, (1, 0), strict=True))
        )
        while z.re.shape[dim] > 1:
            z = _mul(*map(Pair, z.re.chunk(2, dim), z.im.chunk(2, dim)))
    return z


def _apply(name: str, call: Call, operands: list[Any]) -> list[Any]:
    op = call.op
    if not any(isinstance(x, Pair) for x in operands):
        return replay(call, operands)
    if call.body is not None:
        known = list(operands)
        for inner, slots in call.body.equations:
            known += _apply(name, inner, [known[slot] for slot in slots])
        return [known[slot] for slot in call.body.outputs]
    if _is_linear(op):
        both = [
            _paired(x) if spec.dtype.is_floating_point else (x, x)
            for x, spec in zip(operands, call.inputs, strict=True)
        ]
        return [Pair(*(op(*part) for part in zip(*both, strict=True)))]
    if isinstance(op, Contract):
        return [_product(op, *operands)]
    if isinstance(op, Elementwise) and op.function in _FORMULAS:
        return [_FORMULAS[op.function](*operands)]
    if isinstance(op, Reduce) and op.function == "mul":
        return [_reduced_product(operands[0], op.dims)]
    if isinstance(op, Cast) and op.dtype.kind is Kind.BOOL:
        return [(operands[0].re != 0) | (operands[0].im != 0)]
    raise unsupported(name)


def unsupported(name: str) -> DTypeError:
    return DTypeError(
        f"{name}: lazulite lacks this for complex tensors.\n"
        "  fix: work on `.real` and `.imag`, on `.abs()`, or on `lz.view_as_real(z)`."
    )


@functools.cache
def lowered(op: Op, is_complex: tuple[bool, ...]) -> Composite:
    """`op` on parts. A result of floats is the parts of a complex one, but for that of `abs`."""
    if op.name not in SUPPORTED:
        raise unsupported(op.name)

    def body(*operands: Tensor | None, **static: Any) -> Tensor:
        pairs = list(zip(operands, is_complex, strict=True))
        specs = [None if x is None else _stand_in(x, flag) for x, flag in pairs]
        inputs = [unpacked(x) if flag else x for x, flag in pairs if x is not None]
        (result,) = _apply(op.name, call_for(op, specs, static), inputs)
        if op.name != "abs" and not isinstance(result, Pair) and result.dtype.is_floating_point:
            result = _paired(result)  # such as a part of a tensor that holds no complex operand
        return packed(result) if isinstance(result, Pair) else result

    return Composite(body, op.name)


def _stand_in(x: Tensor, is_parts: bool) -> Spec:
    """The spec of the real tensor that stands in for an operand."""
    return Spec(tuple(x.shape)[: x.ndim - is_parts], x.dtype)
