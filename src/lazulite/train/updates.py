"""One update of the weights, from one batch, from several, or from the shares of several ranks."""

from __future__ import annotations

from contextlib import ExitStack

from lazulite import nn
from lazulite.core.recording.tape import flush
from lazulite.core.tensors.tensor import Tensor
from lazulite.nn.layers.normalization import BatchNorm
from lazulite.nn.modes import evaluating
from lazulite.optim import Optimizer
from lazulite.train import randomness, ranks
from lazulite.train.batches import Batch, size_of
from lazulite.train.objective import Objective, reweighted
from lazulite.train.replicas import Replicas


class Updater:
    def __init__(
        self, objective: Objective, optimizer: Optimizer, clip_grad_norm: float | None
    ) -> None:
        self.objective, self.optimizer, self.clip_grad_norm = objective, optimizer, clip_grad_norm
        self.replicas: Replicas | None = None
        self.batched = False  # whether any batch has had more than one sample

    def replicate(self, resumed: bool) -> None:
        """Start all ranks from rank 0's weights, and from what its optimizer remembers."""
        optimizer, what = self.optimizer, "the start of fit()"
        self.replicas = Replicas([self.objective.model, *parameters_of(optimizer)])
        if not resumed and ranks.anyone(what, bool(optimizer.state)):
            optimizer.load_state_dict(ranks.sent_by(0, what, optimizer.state_dict))

    def is_left_over(self, count: int) -> bool:
        """Note a batch's size, and say whether it is a lone sample that follows larger batches."""
        self.batched |= count > 1
        return self.batched and count <= 1

    def update(self, group: list[Batch], step: int, keep_gradients: bool) -> None:
        """Take the step with this number, from 1. The group is emptied, to free its batches."""
        self.optimizer.zero_grad()
        if self.replicas is None:
            self._learn_all(group, step)
        else:  # the exchange of gradients cuts the step's program in two
            group[:] = filter(size_of, group)
            count = sum(map(size_of, group))
            with randomness.apart(step - 1):
                weight = self._learn_all(group, step)
            self.replicas.average_grads(count, self.objective.averages, weight)
        apply_gradients(self.optimizer, self.clip_grad_norm, keep_gradients)

    def _learn_all(self, group: list[Batch], step: int) -> Tensor | None:
        """Record a group's gradients, as of one large batch. Returns its labels' weight, if any."""
        if len(group) == 1:
            return self._learn(group.pop(), None, step)  # a program stores what is still held
        whole, total = sum(map(size_of, group)), None
        while group:
            if (weight := self._learn(group.pop(0), whole, step)) is not None:
                total = weight if total is None else total + weight
            flush()  # so that only one batch's activations are in memory
        if total is not None:
            params = [*self.objective.model.parameters(), *parameters_of(self.optimizer)]
            for param in dict.fromkeys(params):
                if param.grad is not None:
                    param.grad = reweighted(param.grad, whole, total.to(param.device))
        return total

    def _learn(self, batch: Batch, whole: int | None, step: int) -> Tensor | None:
        count = size_of(batch)
        if not self.is_left_over(count):
            return self.objective.learn(batch, count, whole, step)
        with ExitStack() as stack:  # a lone sample has no statistics of its own
            for module in self.objective.model.modules():
                if isinstance(module, BatchNorm):
                    stack.enter_context(evaluating(module))
            return self.objective.learn(batch, count, whole, step)


def apply_gradients(optimizer: Optimizer, clip_grad_norm: float | None, keep: bool) -> None:
    """Clip and step. Gradients that are not kept need never be stored."""
    if clip_grad_norm is not None:
        nn.utils.clip_grad_norm_(parameters_of(optimizer), clip_grad_norm)
    if keep:
        optimizer.step()
    else:
        optimizer.step_and_zero_grad()


def parameters_of(optimizer: Optimizer) -> list[Tensor]:
    return [param for group in optimizer.param_groups for param in group["params"]]
