"""Recurrence: one direction of one layer, over a whole sequence, as a single operation.

Only the product with the hidden state has to wait for the step before. So the inputs' products are
one product before the loop, and each weight's gradient is one product after the backward sweep.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any, NamedTuple

from lazulite.core.errors import ShapeError
from lazulite.core.ir.graph import Spec
from lazulite.core.ir.primitives import Contract, Reduce, Slice, filled
from lazulite.core.record import Composite, composite, gradient_of
from lazulite.core.tensors.tensor import Tensor
from lazulite.nn.functional.dense import check_floating, linear
from lazulite.ops.elementwise import where
from lazulite.ops.joining import cat
from lazulite.ops.loops import loop
from lazulite.ops.promotion import cast, shaped

Tensors = Sequence[Tensor]


class Cell(NamedTuple):
    """The elementwise work of a step, between the products.

    `forward(from_input, from_hidden, *states)` gives the new states, the hidden one first, and then
    whatever else its gradient reads. `backward(grads, results, *states)` gives the gradient for
    each argument of `forward`. Results other than states have gradients only at second order.
    """

    gates: int
    states: int
    results: int
    forward: Callable[..., Tensors]
    backward: Callable[..., Sequence[Tensor | None]]
    two_products: bool = False  # whether the input's product and the state's have unequal gradients


def _elman(activation: Callable[[Tensor], Tensor], slope: Callable[..., Tensor]) -> Cell:
    def backward(grads: Tensors, results: Tensors, h: Tensor) -> Sequence[Tensor | None]:
        by_sum = slope(grads[0], results[0])
        return by_sum, by_sum, None

    return Cell(1, 1, 1, lambda a, b, h: (activation(a + b),), backward)


def _through_tanh(grad: Tensor, out: Tensor) -> Tensor:
    return grad * (1 - out * out)


def _through_sigmoid(grad: Tensor, out: Tensor) -> Tensor:
    return grad * (out * (1 - out))


def _lstm(from_input: Tensor, from_hidden: Tensor, h: Tensor, c: Tensor) -> Tensors:
    i, f, g, o = _split(from_input + from_hidden, 4)
    i, f, g, o = i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()
    c = f * c + i * g
    return o * c.tanh(), c, i, f, g, o


def _lstm_backward(
    grads: Tensors, results: Tensors, h: Tensor, c: Tensor
) -> Sequence[Tensor | None]:
    dh, dc, di, df, dg, do = grads
    _, new_c, i, f, g, o = results
    squashed = new_c.tanh()
    dc = dc + _through_tanh(dh * o, squashed)
    by_sum = _joined(
        _through_sigmoid(di + dc * g, i),
        _through_sigmoid(df + dc * c, f),
        _through_tanh(dg + dc * i, g),
        _through_sigmoid(do + dh * squashed, o),
    )
    return by_sum, by_sum, None, dc * f


def _gru(from_input: Tensor, from_hidden: Tensor, h: Tensor) -> Tensors:
    (xr, xz, xn), (hr, hz, hn) = _split(from_input, 3), _split(from_hidden, 3)
    r, z = (xr + hr).sigmoid(), (xz + hz).sigmoid()
    n = (xn + r * hn).tanh()
    return n + z * (h - n), r, z, n, hn


def _gru_backward(grads: Tensors, results: Tensors, h: Tensor) -> Sequence[Tensor | None]:
    dh, dr, dz, dn, dhn = grads
    _, r, z, n, hn = results
    dn = _through_tanh(dn + dh * (1 - z), n)
    dr, dz = _through_sigmoid(dr + dn * hn, r), _through_sigmoid(dz + dh * (h - n), z)
    return _joined(dr, dz, dn), _joined(dr, dz, dhn + dn * r), dh * z


CELLS = {
    "RNN_TANH": _elman(lambda x: x.tanh(), _through_tanh),
    "RNN_RELU": _elman(lambda x: x.relu(), lambda grad, out: where(out <= 0, 0, grad)),
    "LSTM": Cell(4, 2, 6, _lstm, _lstm_backward),
    "GRU": Cell(3, 1, 5, _gru, _gru_backward, two_products=True),
}


@Composite
def _step(*operands: Any, mode: str) -> Tensors:
    """From the states, the input's product and the weights to a cell's results."""
    *states, from_input, w_hh, b_hh, w_hr = operands
    results = CELLS[mode].forward(from_input, linear(states[0], w_hh, b_hh), *states)
    return results if w_hr is None else (linear(results[0], w_hr), *results[1:], results[0])


@composite
def recurrence(
    x: Tensor,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None,
    b_hh: Tensor | None,
    w_hr: Tensor | None,
    *initial: Tensor | None,
    mode: str,
    reverse: bool,
) -> tuple[Tensor, ...]:
    """Each of a cell's results at every step, as (length, batch, size), for such an `x`.

    A state that is None starts as zeros. `w_hr` projects the hidden state after each step; what
    it was before that is then the last result.
    """
    cell = CELLS[mode]
    _check_input(mode.partition("_")[0], x, w_ih)
    from_input = linear(x, w_ih, b_ih)
    states = _started(cell, x, w_hh, initial)
    stacked = [True] * (cell.results + (w_hr is not None))
    return loop(_step, states, [from_input], [w_hh, b_hh, w_hr], stacked, reverse, mode=mode)


recurrence.op.sparse_gradients = True  # type: ignore[attr-defined]


@Composite
def _step_back(*operands: Any, mode: str) -> Tensors:
    """One step backward: the gradients of the earlier states and of the step's products."""
    cell, rest = CELLS[mode], iter(operands)
    *_, w_hh, w_hr = operands
    count = cell.results + (w_hr is not None)
    later, before, results, given = (
        list(islice(rest, n)) for n in (cell.states,) * 2 + (count,) * 2
    )
    given[: cell.states] = map(_added, later, given)
    given = [filled(y, 0) if g is None else g for g, y in zip(given, results, strict=True)]
    by_hidden = given[0]
    if w_hr is not None:
        given[0], results[0] = given.pop() + by_hidden @ w_hr, results.pop()
    by_input, by_product, *earlier = cell.backward(given, results, *before)
    assert by_input is not None and by_product is not None
    earlier[0] = _added(by_product @ w_hh, earlier[0])
    kept = [by_input, *[by_product] * cell.two_products, *[by_hidden] * (w_hr is not None)]
    return (*earlier, *kept)  # type: ignore[arg-type]


@gradient_of(recurrence)
def _through_time(
    grads: Sequence[Tensor | None],
    outs: Tensors,
    x: Tensor,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None,
    b_hh: Tensor | None,
    w_hr: Tensor | None,
    *initial: Tensor | None,
    mode: str,
    reverse: bool,
) -> list[Tensor | None]:
    cell = CELLS[mode]
    first = _started(cell, x, w_hh, initial)
    before = [
        cat([y[1:], start[None]] if reverse else [start[None], y[:-1]])
        for y, start in zip(outs, first, strict=False)
    ]
    stacked = [False] * cell.states + [True] * (1 + cell.two_products + (w_hr is not None))
    zeros, sequences = [filled(start, 0) for start in first], [*before, *outs, *grads]
    results = loop(_step_back, zeros, sequences, [w_hh, w_hr], stacked, not reverse, mode=mode)
    carried, by_input = results[: cell.states], results[cell.states]
    by_product = results[cell.states + cell.two_products]

    over_steps = Contract("tbo", "tbi", "oi")
    found = [
        by_input @ w_ih,
        over_steps(by_input, cast(x, w_ih.dtype)),
        over_steps(by_product, before[0]),
        *(Reduce("add", (0, 1))(g) for g in (by_input, by_product)),
        over_steps(results[-1], outs[-1]),
        *carried,
    ]
    return [
        None if y is None else cast(shaped(g, y.shape), y.dtype)
        for g, y in zip(found, (x, w_ih, w_hh, b_ih, b_hh, w_hr, *initial), strict=True)
    ]


def _started(cell: Cell, x: Tensor, w_hh: Tensor, initial: Sequence[Tensor | None]) -> Tensors:
    """The states before the first step, in the weights' type."""
    sizes = w_hh.shape[1], w_hh.shape[0] // cell.gates
    return [
        filled(Spec((x.shape[1], size), w_hh.dtype), 0) if s is None else cast(s, w_hh.dtype)
        for s, size in zip(initial, sizes, strict=False)
    ]


def _split(x: Tensor, gates: int) -> Tensors:
    batch, size = x.shape[0], x.shape[1] // gates
    return [Slice((0, gate * size), (1, 1), (batch, size))(x) for gate in range(gates)]


def _joined(*gates: Tensor) -> Tensor:
    return cat(gates, 1)


def _added(x: Tensor, other: Tensor | None) -> Tensor:
    return x if other is None else x + other


def _check_input(name: str, x: Tensor, w_ih: Tensor) -> None:
    check_floating(name, x)
    if x.shape[2] != w_ih.shape[1]:
        raise ShapeError(
            f"{name}: the input has {x.shape[2]} features, but weight {w_ih.shape} needs"
            f" {w_ih.shape[1]}.\n  fix: make input_size {x.shape[2]}, or leave it out to infer it."
        )
    if not x.shape[0]:
        raise ShapeError(f"{name}: a sequence needs at least one step, and this has none.")
