"""`fit(..., capture=True)`: a run's step as a captured function, taken many times in one call."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from lazulite import nn
from lazulite.core.tensors.tensor import Tensor
from lazulite.ops.capture.function import Captured
from lazulite.ops.capture.repeating import call_on_slices
from lazulite.optim import Optimizer
from lazulite.train.batches import Batch, size_of
from lazulite.train.objective import Objective


def captured_step(
    objective: Objective,
    optimizer: Optimizer,
    clip_grad_norm: float | None,
    scheduler: Any,
    keep_gradients: bool,
) -> Captured:
    """A function of a step's number and a batch. It closes over no data and no counter."""

    def step(number: Any, *batch: Any) -> None:
        optimizer.zero_grad()
        objective.learn(batch, size_of(batch), None, number)
        if clip_grad_norm is not None:
            params = [param for group in optimizer.param_groups for param in group["params"]]
            nn.utils.clip_grad_norm_(params, clip_grad_norm)
        if keep_gradients:
            optimizer.step()
        else:
            optimizer.step_and_zero_grad()
        if scheduler is not None:
            scheduler.step()

    return Captured(step)


def steps_over_blocks(
    step: Captured,
    blocks: Iterator[tuple[Tensor, ...]],
    size: int,
    number: int,
    pause_every: int | None,
    on_the_rest: Callable[[Batch], object] | None,
) -> Iterator[int]:
    """Take a step on each batch of `size` rows, and yield how many each native call took.

    `number` steps are done already. A call ends at each multiple of `pause_every`.
    """
    for block in blocks:
        start, rows = 0, len(block[0])
        while most := (rows - start) // size:
            if pause_every:
                most = min(most, pause_every - number % pause_every)
            done = call_on_slices(step, number + 1, block, slice(start, start + size), most)
            start, number = start + done * size, number + done
            yield done
        if start < rows and on_the_rest is not None:
            on_the_rest(tuple(x[start:].clone() for x in block))
            yield 1
