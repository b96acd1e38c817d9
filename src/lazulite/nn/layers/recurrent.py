"""Recurrent layers, which run over a whole sequence, and cells, which take one step."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lazulite.core.errors import ShapeError
from lazulite.core.ir.graph import Shape
from lazulite.core.tensors.tensor import Tensor
from lazulite.nn import init
from lazulite.nn.functional.dense import check_floating
from lazulite.nn.functional.noise import check_probability, dropout
from lazulite.nn.functional.recurrent import CELLS, recurrence
from lazulite.nn.layers.affine import sizes
from lazulite.nn.module import Module
from lazulite.nn.parameter import Pattern, UnshapedParameter, pattern_of
from lazulite.nn.printing import arguments, changed
from lazulite.nn.utils.rnn import PackedSequence, pad_packed_sequence
from lazulite.ops.joining import cat, stack

__all__ = ["GRU", "LSTM", "RNN", "GRUCell", "LSTMCell", "RNNBase", "RNNCell", "RNNCellBase"]

_WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr")


class Recurrent(Module):
    """What layers and cells share: sets of weights, all drawn from ±1 / sqrt(hidden_size).

    A single size is the hidden one; the input's then comes from the first call.
    """

    mode: str
    proj_size = 0

    def __init__(self, inputs: int | None, hidden: int | None, bias: bool) -> None:
        super().__init__()
        self._given_size, self.hidden_size = sizes(type(self).__name__, inputs, hidden)
        if not self.hidden_size:
            raise ValueError(f"{type(self).__name__}: hidden_size must be at least 1.")
        self.bias = bias
        self._names: list[tuple[str, ...]] = []

    def _add_weights(self, suffix: str, inputs: int | None, dtype: Any, device: Any) -> None:
        gates = CELLS[self.mode].gates * self.hidden_size
        patterns: list[Pattern | None] = [(gates, inputs), (gates, self._state_sizes()[0])]
        patterns += [(gates,) if self.bias else None] * 2
        patterns += [(self.proj_size, self.hidden_size) if self.proj_size else None]
        self._names.append(tuple(name + suffix for name in _WEIGHTS))
        for name, pattern in zip(self._names[-1], patterns, strict=True):
            setattr(self, name, pattern and UnshapedParameter(pattern, dtype, device))

    def _weights(self, position: int) -> list[Any]:
        return [getattr(self, name) for name in self._names[position]]

    @property
    def _all_weights(self) -> list[list[str]]:
        return [
            [name for name in names if getattr(self, name) is not None] for names in self._names
        ]

    @property
    def all_weights(self) -> list[list[Tensor]]:
        """The parameters of each layer and direction."""
        return [[getattr(self, name) for name in names] for names in self._all_weights]

    def _draw(self, inputs: int | None) -> None:
        """Shape the parameters that have no shape yet, once the input's size is known."""
        if inputs is None:
            return
        for param in self.parameters(recurse=False):
            if isinstance(param, UnshapedParameter):
                param.draw(tuple(inputs if n is None else n for n in param.pattern), self._fill)
        if type(self).reset_parameters is not Recurrent.reset_parameters:
            self.reset_parameters()

    def _fill(self, param: Tensor) -> None:
        bound = 1 / math.sqrt(self.hidden_size)
        init.uniform_(param, -bound, bound)

    def reset_parameters(self) -> None:
        """Draw the default weights again."""
        for param in self.parameters(recurse=False):
            param._redraw(self._fill)

    @property
    def input_size(self) -> int | None:
        """The input's number of features, or None until the first input shows it."""
        return pattern_of(getattr(self, self._names[0][0]))[1]

    def _state_sizes(self) -> Shape:
        return (self.proj_size or self.hidden_size, self.hidden_size)[: CELLS[self.mode].states]

    def _prepare(self, x: Tensor, forms: dict[int, str]) -> None:
        """Check that the input has one of these numbers of dimensions, and size the weights."""
        check_floating(type(self).__name__, x)
        if x.ndim not in forms:
            wanted = " or ".join(forms.values())
            raise ShapeError(f"{type(self).__name__}: input {x.shape} must be {wanted}.")
        if self.input_size is None:
            self._draw(x.shape[-1])

    def _states(self, hx: Any, lead: Shape) -> Sequence[Any]:
        """A tensor or None for each state. `lead` is their shape, but for the last size."""
        wanted = [(*lead, size) for size in self._state_sizes()]
        if hx is None:
            return [None] * len(wanted)
        states = [self._accept(s) for s in (hx if isinstance(hx, tuple | list) else [hx])]
        if [s.shape for s in states] != wanted:
            raise ShapeError(
                f"{type(self).__name__}: for this input the state is {_listed(wanted)},"
                f" not {_listed([s.shape for s in states])}."
            )
        return states

    def _options(self) -> dict[str, Any]:
        options = changed(self, bias=True)
        return options | {"nonlinearity": "relu"} if self.mode == "RNN_RELU" else options

    def extra_repr(self) -> str:
        known = [size for size in (self.input_size, self.hidden_size) if size is not None]
        return arguments(*known, **self._options())

    def _printed(self) -> list[tuple[str, Any]]:
        return [part for part in super()._printed() if not part[0].startswith(_WEIGHTS)]


class RNNBase(Recurrent):
    """Layers on top of each other: `output, state = layer(input, state)`.

    The input is (length, batch, input_size), or has its batch first, or none. The output has the
    top layer's hidden state for each step, and both directions side by side. A state is
    (num_layers * directions, batch, hidden_size), and zeros if not given. `dropout` acts between
    the layers. A `PackedSequence` gives another, and the states at each sequence's own end.
    """

    def __init__(
        self,
        input_size: int | None = None,
        hidden_size: int | None = None,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        name = type(self).__name__
        check_probability(dropout)
        if num_layers < 1:
            raise ValueError(f"{name}: num_layers must be at least 1, not {num_layers}.")
        if proj_size and not (self.mode == "LSTM" and 0 < proj_size < self.hidden_size):
            raise ValueError(f"{name}: proj_size is for an LSTM, and less than its hidden_size.")
        self.num_layers, self.batch_first, self.dropout = num_layers, batch_first, dropout
        self.bidirectional, self.proj_size = bidirectional, proj_size
        directions = ("", "_reverse")[: 1 + bidirectional]
        for layer in range(num_layers):
            inputs = self._state_sizes()[0] * len(directions) if layer else None
            for direction in directions:
                self._add_weights(f"_l{layer}{direction}", inputs, dtype, device)
        self._draw(self._given_size)

    def forward(self, input: Any, hx: Any = None) -> tuple[Any, Any]:
        if isinstance(input, PackedSequence):
            self._prepare(input.data, {2: "(steps, features) when packed"})
            x, lengths = pad_packed_sequence(input)
            x, last = self._run(x, self._states(hx, (len(self._names), len(lengths))), lengths)
            return input._replace(data=x[input.places()]), _one_or_pair(last)
        batched = "(batch, length, features)" if self.batch_first else "(length, batch, features)"
        self._prepare(input, {3: batched, 2: "(length, features)"})
        if input.ndim == 2:
            states = self._states(hx, (len(self._names),))
            x, last = self._run(input[:, None], [s if s is None else s[:, None] for s in states])
            return x[:, 0], _one_or_pair([s[:, 0] for s in last])
        x = input.transpose(0, 1) if self.batch_first else input
        x, last = self._run(x, self._states(hx, (len(self._names), x.shape[1])))
        return x.transpose(0, 1) if self.batch_first else x, _one_or_pair(last)

    def _run(
        self, x: Tensor, states: Sequence[Any], lengths: Tensor | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        """The output and the last states, for an input (length, batch, features)."""
        last: list[list[Tensor]] = []
        for layer in range(self.num_layers):
            x = dropout(x, self.dropout, self.training) if layer else x
            outputs = []
            for reverse in (False, True)[: 1 + self.bidirectional]:
                initial = [s if s is None else s[len(last)] for s in states]
                output, *final = self._sweep(x, len(last), initial, reverse, lengths)
                outputs.append(output)
                last.append(final)
            x = cat(outputs, 2) if self.bidirectional else outputs[0]
        return x, [stack(each) for each in zip(*last, strict=True)]

    def _sweep(
        self, x: Tensor, position: int, initial: list[Any], reverse: bool, lengths: Tensor | None
    ) -> list[Tensor]:
        """The output of one direction of one layer, and its last states."""
        operands, count = (*self._weights(position), *initial), len(initial)
        if lengths is None:
            results = recurrence(x, *operands, mode=self.mode, reverse=reverse)
            return [results[0], *(y[0 if reverse else -1] for y in results[:count])]
        # Each sequence is turned round within its own length, so padding always comes last.
        steps, rows, ends = np.arange(len(x))[:, None], np.arange(len(lengths)), lengths.numpy() - 1
        order = (np.where(steps <= ends, ends - steps, steps), rows) if reverse else ()
        results = recurrence(x[order], *operands, mode=self.mode, reverse=False)
        return [results[0][order], *(y[ends, rows] for y in results[:count])]

    def flatten_parameters(self) -> None:
        """A hint that changes nothing: the compiler chooses the weights' layout."""

    def _options(self) -> dict[str, Any]:
        own = changed(
            self, num_layers=1, batch_first=False, dropout=0, bidirectional=False, proj_size=0
        )
        return own | super()._options()


class RNN(RNNBase):
    """h = tanh(W_ih x + b_ih + W_hh h + b_hh) at each step, or with "relu". See `RNNBase`."""

    def __init__(
        self,
        input_size: int | None = None,
        hidden_size: int | None = None,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *options: Any,
        **keywords: Any,
    ) -> None:
        self.mode, self.nonlinearity = _elman_mode(nonlinearity), nonlinearity
        super().__init__(input_size, hidden_size, num_layers, *options, **keywords)


class LSTM(RNNBase):
    """Long short-term memory: `output, (h, c) = lstm(input, (h, c))`. See `RNNBase` for shapes.

        i, f, g, o = W_ih x + b_ih + W_hh h + b_hh, in four parts
        c = sigmoid(f) * c + sigmoid(i) * tanh(g)
        h = sigmoid(o) * tanh(c)

    With `proj_size`, a weight W_hr then takes h to that size.
    """

    mode = "LSTM"


class GRU(RNNBase):
    """Gated recurrent units. See `RNNBase` for shapes.

    With (xr, xz, xn) the parts of W_ih x + b_ih, and (hr, hz, hn) those of W_hh h + b_hh:

        r, z = sigmoid(xr + hr), sigmoid(xz + hz)
        h = (1 - z) * tanh(xn + r * hn) + z * h
    """

    mode = "GRU"


class RNNCellBase(Recurrent):
    """One step: `state = cell(input, state)`, for an input (batch, input_size) or (input_size,)."""

    def __init__(
        self,
        input_size: int | None = None,
        hidden_size: int | None = None,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        self._add_weights("", None, dtype, device)
        self._draw(self._given_size)

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        self._prepare(input, {2: "(batch, features)", 1: "(features,)"})
        states = self._states(hx, input.shape[:-1])
        x = input[None]
        if input.ndim == 1:
            x, states = x[None], [s if s is None else s[None] for s in states]
        results = recurrence(x, *self._weights(0), *states, mode=self.mode, reverse=False)
        return _one_or_pair([y.view(*input.shape[:-1], y.shape[2]) for y in results[: len(states)]])


class RNNCell(RNNCellBase):
    """One step of an `RNN`."""

    def __init__(
        self,
        input_size: int | None = None,
        hidden_size: int | None = None,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self.mode, self.nonlinearity = _elman_mode(nonlinearity), nonlinearity
        super().__init__(input_size, hidden_size, bias, device, dtype)


class LSTMCell(RNNCellBase):
    """One step of an `LSTM`: `h, c = cell(input, (h, c))`."""

    mode = "LSTM"


class GRUCell(RNNCellBase):
    """One step of a `GRU`."""

    mode = "GRU"


def _elman_mode(nonlinearity: str) -> str:
    if nonlinearity not in ("tanh", "relu"):
        raise ValueError(f"RNN: nonlinearity is 'tanh' or 'relu', not {nonlinearity!r}.")
    return f"RNN_{nonlinearity.upper()}"


def _one_or_pair(states: Sequence[Tensor]) -> Any:
    return states[0] if len(states) == 1 else tuple(states)


def _listed(shapes: Sequence[Shape]) -> str:
    return " and ".join(map(str, shapes))
