"""Keeping the ranks' copies of a model equal: one start, and the same gradients at each step.

The backward program ends by writing all gradients into one flat buffer. That is summed over the
ranks where it lies, and the update program reads it.
"""

from __future__ import annotations

import itertools
import weakref
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from lazulite.core.autodiff import backward
from lazulite.core.devices import CPU
from lazulite.core.errors import ShapeError
from lazulite.core.ir import dtypes
from lazulite.core.ir.graph import Spec
from lazulite.core.ir.primitives import Slice, filled
from lazulite.core.record import Composite, composite
from lazulite.core.recording.grad_mode import no_grad
from lazulite.core.recording.tape import local
from lazulite.core.recording.values import Value
from lazulite.core.tensors.tensor import Tensor, current_value, from_array, history_of, spec_of
from lazulite.core.tensors.writes import assign, assign_all
from lazulite.nn.layers.normalization import ChannelNorm
from lazulite.nn.module import Module
from lazulite.nn.parameter import Unshaped
from lazulite.nn.structure import Watch
from lazulite.ops.elementwise import where
from lazulite.ops.joining import cat
from lazulite.ops.promotion import cast, shaped
from lazulite.train import nccl, ranks

Specs = tuple[Spec, ...]


class Replicas:
    """This rank's copy of some modules and loose parameters. It starts with rank 0's values."""

    def __init__(self, parts: Sequence[Module | Tensor]) -> None:
        self._parts = parts
        self._equal: set[Tensor] = set()
        self._copied: dict[Tensor, weakref.ref[Value]] = {}  # what each other buffer then held
        self._survey()
        waiting = self._waiting
        streams = ranks.sent_by(
            0, self._copying(), lambda: [getattr(x, "stream", None) for x in waiting]
        )
        for x, stream in zip(waiting, streams, strict=True):
            if isinstance(x, Unshaped) and stream is not None:
                x.stream = stream
        self._copy_shaped()

    def _survey(self) -> None:
        """Find the tensors. Those that are new or have no shape are waiting to be made equal."""
        modules = [part for part in self._parts if isinstance(part, Module)]
        loose = [part for part in self._parts if isinstance(part, Tensor)]
        params = dict.fromkeys(itertools.chain(*(m.parameters() for m in modules), loose))
        tensors = params | dict.fromkeys(x for m in modules for x in m.buffers())
        norms = dict.fromkeys(n for m in modules for n in m.modules() if isinstance(n, ChannelNorm))
        equal = self._equal = self._equal.intersection(tensors)
        self._waiting = [x for x in tensors if x not in equal]
        self._params = [x for x in params if x in equal]
        self._statistics = [(norm, x) for norm in norms for x in norm.buffers() if x in equal]
        averaged = {x for _, x in self._statistics}
        self._others = [x for x in tensors if x in equal and not (x in params or x in averaged)]
        self._watches = list(map(Watch, modules))

    def _copying(self) -> str:
        return f"the copying of a model's {len(self._waiting)} tensors"

    def _copy_shaped(self) -> None:
        """Copy each waiting tensor from the first rank on which it has a shape, if there is one."""
        own = [not isinstance(x, Unshaped) for x in self._waiting]
        if not ranks.anyone(self._copying(), any(own)):
            return
        everyones = zip(*ranks.gathered(self._copying(), own), strict=True)
        for x, has_shape in zip(self._waiting, everyones, strict=True):
            if any(has_shape):
                copy_from(has_shape.index(True), x)
                self._equal.add(x)
        self._survey()

    def _trained(self) -> list[Tensor]:
        if any(map(Watch.changed, self._watches)):
            self._survey()
        if self._waiting:
            self._copy_shaped()
        return [param for param in self._params if history_of(param) is not None]

    def average(
        self, grads: dict[Any, Tensor], count: int, mean: bool, weight: Tensor | None = None
    ) -> None:
        """Replace the gradients of leaves with their mean over the ranks, or else their sum.

        Each rank counts by its `count` of samples, unless its loss was divided by another `weight`.
        The running statistics of norms are averaged too.
        """
        params = self._trained()
        leaves = [history_of(param) for param in params]
        statistics = [x for norm, x in self._statistics if norm.training]
        specs = tuple([spec_of(param) for param in params])
        found = [grads.pop(leaf, None) for leaf in leaves]
        present = bytes([grad is not None for grad in found])
        if params:
            local.tape.use(params[0].device)
        with no_grad():
            flat = _packed(count, weight, *statistics, *found, specs=specs, mean=mean)
            del found  # or the program would store each of them as well
            present = _exchange(current_value(flat), present)
            if statistics:
                assign_all(_mean_statistics, statistics, [flat], {})
            if any(present):
                means = _unpacked(flat, specs=specs, present=present)
                grads.update(zip(itertools.compress(leaves, present), means, strict=True))
        if self._others:
            self._copy_written_buffers()

    def _copy_written_buffers(self) -> None:
        """Those that cannot be averaged follow the last rank, whose share is never empty."""
        copied, what = self._copied, "the copying of buffers"
        own = [x not in copied or copied[x]() is not current_value(x) for x in self._others]
        if ranks.anyone(what, any(own)):
            written = map(any, zip(*ranks.gathered(what, own), strict=True))
            for x in itertools.compress(self._others, written):
                copy_from(ranks.world_size() - 1, x)
                copied[x] = weakref.ref(current_value(x))

    def average_grads(self, count: int, mean: bool, weight: Tensor | None) -> None:
        """`average`, for the gradients that the parameters hold."""
        grads = {}
        for param in self._trained():
            if param.grad is not None:
                grads[history_of(param)], param.grad = param.grad, None
        self.average(grads, count, mean, weight)
        backward.accumulate(grads, create_graph=False)


def copy_from(source: int, x: Tensor) -> None:
    """Give a tensor the values that it has on another rank."""
    array = ranks.sent_by(source, f"a broadcast from rank {source}", x.numpy)
    # One that has them already keeps its layout, and so the rounding that a checkpoint restored.
    if ranks.rank() != source and (isinstance(x, Unshaped) or not np.array_equal(x.numpy(), array)):
        write(x, array)


def write(x: Tensor, array: Any) -> None:
    new = from_array(array, x.dtype, x.device)
    if isinstance(x, Unshaped):
        x.become(new)
    elif x.shape != new.shape:
        raise ShapeError(f"a tensor has shape {x.shape} on this rank, and {new.shape} on another.")
    else:
        with no_grad():
            assign(x, new)


def _exchange(flat: Value, present: bytes) -> bytes:
    """Sum a new value over the ranks. Returns which gradients any of them had."""
    buffer, device = flat.stored(), flat.device
    device.backend.wait()  # a GPU's failed check must raise before its gradients are shared
    what = f"the exchange of {flat.spec} gradients on {device.type}"
    least, most = ranks.meet(what, zlib.crc32(present))
    if least != most:
        present = bytes(map(max, *ranks.gathered(what, present)))

    describe = getattr(device.backend, "layout_of", None)
    if describe and describe(buffer):  # each rank's compiler makes its own choice of layouts
        flat.buffer = device.backend.store(buffer.read(), flat.spec)
    if device is CPU:
        ranks.add_up(flat.stored().read())
    elif device.type == "cuda":
        nccl.add_up(flat)
    else:
        ranks.add_up(array := buffer.read().copy())
        flat.buffer = device.backend.store(array, flat.spec)
    return present


# The buffer holds the gradients times the weight, the statistics times the count, and those two.
# A sum has a weight of 0 there, so a rank that had no samples need not know which the loss is.


@composite
def _packed(count: Any, weight: Any, *tensors: Any, specs: Specs, mean: bool) -> Tensor:
    cut = len(tensors) - len(specs)
    wide = any(spec.dtype is dtypes.float64 for spec in specs)
    dtype = dtypes.float64 if wide else dtypes.float32
    count = cast(count, dtype)
    weight = cast((count if weight is None else weight) if mean else count > 0, dtype)
    parts = [
        filled(Spec(spec.shape, dtype), 0) if grad is None else _weighted(grad, weight)
        for grad, spec in zip(tensors[cut:], specs, strict=True)
    ]
    parts += [_weighted(x, count) for x in tensors[:cut]]
    return cat([shaped(x, (x.numel(),)) for x in (*parts, count, weight * mean)])


def _weighted(x: Tensor, weight: Tensor) -> Tensor:
    return where(weight > 0, cast(x, weight.dtype) * weight, 0)


@composite
def _unpacked(flat: Tensor, *, specs: Specs, present: bytes) -> tuple[Tensor, ...]:
    weight = flat[-1]
    scale = where(weight > 0, 1 / weight, 1)
    parts = itertools.compress(zip(_parts(flat, 0, specs), specs, strict=True), present)
    return tuple(cast(x * scale, spec.dtype) for x, spec in parts)


@Composite
def _mean_statistics(*operands: Tensor) -> tuple[Tensor, ...]:
    *olds, flat = operands
    specs, count = [spec_of(x) for x in olds], flat[-2]
    start = flat.shape[0] - 2 - sum(spec.size for spec in specs)
    news = []
    for old, total in zip(olds, _parts(flat, start, specs), strict=True):
        mean = total / count if old.dtype.is_floating_point else (total / count).round()
        news.append(where(count > 0, cast(mean, old.dtype), old))
    return tuple(news)


def _parts(flat: Tensor, start: int, specs: Sequence[Spec]) -> list[Tensor]:
    starts = itertools.accumulate((spec.size for spec in specs), initial=start)
    return [
        shaped(Slice((first,), (1,), (spec.size,))(flat), spec.shape)
        for first, spec in zip(starts, specs, strict=False)
    ]
