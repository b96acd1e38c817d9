"""A training run: its loop, and the state from which it can be resumed."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import islice
from typing import Any

import numpy as np

from lazulite import nn
from lazulite.core import devices
from lazulite.core.recording.tape import flush
from lazulite.core.tensors.tensor import Tensor
from lazulite.data.loader import DataLoader, in_blocks
from lazulite.nn.layers.normalization import BatchNorm
from lazulite.nn.modes import Modes, evaluating
from lazulite.nn.parameter import UnshapedParameter
from lazulite.optim import Optimizer
from lazulite.optim.lr_scheduler import LRScheduler
from lazulite.train import randomness, ranks
from lazulite.train.batches import Batch, is_loader, on_device, size_of
from lazulite.train.callbacks import Callback, StepSchedule, is_built_in, weights_of
from lazulite.train.evaluation import measured
from lazulite.train.history import History
from lazulite.train.objective import Objective, reweighted
from lazulite.train.replicas import Replicas
from lazulite.train.shares import shares


class Run:
    """What callbacks are given. `epoch` and `step` count the epochs and updates that are done."""

    def __init__(
        self,
        objective: Objective,
        optimizer: Optimizer,
        data: Iterable[Any],
        validation: Iterable[Any] | None,
        epochs: int,
        accumulate: int,
        clip_grad_norm: float | None,
        callbacks: Sequence[Callback],
    ) -> None:
        self.model, self.optimizer, self.epochs = objective.model, optimizer, epochs
        self.history = History()
        self.epoch = self.step = 0
        self.stopped = self.resumed = False
        self.main_loss = "loss" if validation is None else "val_loss"
        self.data, self.validation = data, validation
        self.accumulate, self.clip_grad_norm = accumulate, clip_grad_norm
        self.callbacks = callbacks
        self.objective = objective
        # Its own metrics, so that a callback may use the user's in the middle of an epoch.
        self._training = Objective(self.model, objective.loss, copy.deepcopy(objective.metrics))
        self._replicas: Replicas | None = None
        self._position = 0  # the batches of this epoch that are done
        self._batched = False  # whether any batch has had more than one sample
        self._epoch_began: dict[str, Any] | None = None  # the random state, then
        try:
            self._length: int | None = len(data)  # type: ignore[arg-type]
        except TypeError:
            self._length = None
        self.steps_per_epoch = self._length and -(-self._length // accumulate)

    @property
    def loss(self) -> float:
        """The mean training loss of this epoch so far. On a GPU, reading it waits for the work.

        Until the epoch ends, it covers only this rank's shares.
        """
        return self._training.mean_loss()

    def stop(self) -> None:
        """End this epoch now, and start no other."""
        self.stopped = True

    def directions(self) -> dict[str, bool]:
        """For each name that the history gets, whether higher is better."""
        known = {"loss": False} | {m.name: m.higher_is_better for m in self.objective.metrics}
        prefixes = [""] if self.validation is None else ["", "val_"]
        return {prefix + name: higher for prefix in prefixes for name, higher in known.items()}

    def train(self, resumable: bool, capture: bool = False, pause_every: int | None = None) -> None:
        """Run the remaining epochs. `fit` calls this.

        If steps are captured, callbacks run at least at each multiple of `pause_every`.
        """
        self._pause_every = pause_every
        self._modes = Modes(self.model)
        self._notify("before_fit")
        alone = self.accumulate == 1 and ranks.world_size() == 1
        self._captures = capture and alone and self._training.can_be_captured()
        self._captured: Any = None
        try:
            self._train_epochs(resumable)
        except BaseException:
            for callback in self.callbacks:
                callback.after_error(self)
            raise
        self._notify("after_fit")
        self._check_weights()

    def _train_epochs(self, resumable: bool) -> None:
        if ranks.world_size() > 1:
            self._replicas = _replicated(self.model, self.optimizer, self.resumed)
        while self.epoch < self.epochs and not self.stopped:
            if not self._position:
                (self._training.zero_ if self._captured else self._training.reset)()
                randomness.agree(self.data)
                self._epoch_began = randomness.capture(self.data) if resumable else None
            self._train_epoch()
            self._finish_epoch()
            self._notify("after_epoch")

    def _notify(self, event: str) -> None:
        for callback in self.callbacks:
            getattr(callback, event)(self)
            self._modes.undo_eval()
        self._agree_on_stopping()

    def _agree_on_stopping(self) -> None:
        self.stopped = ranks.anyone("the end of fit's callbacks", self.stopped)

    def _remaining_batches(self) -> Iterator[Any]:
        """This epoch's batches. To resume in the middle, its start is played again."""
        if not self._position:
            return shares(self.data)
        assert self._epoch_began is not None
        now = randomness.capture(self.data)
        randomness.restore(self._epoch_began, self.data)
        batches = shares(self.data, start=self._position)
        randomness.restore(now, self.data)
        return batches

    def _train_epoch(self) -> None:
        inside = self._scheduler_to_capture()
        hooks = [c.after_step for c in self.callbacks if _has_after_step(c) and c is not inside]
        readers = [c for c in self.callbacks if _has_after_step(c) and not is_built_in(c)]
        others_may_stop = self._replicas is not None and ranks.anyone("an epoch", bool(hooks))
        if self._captures:
            steps = ((n, n) for n in self._captured_steps(inside, bool(readers)))
        else:
            steps = ((1, count) for count in self._plain_steps(bool(readers)))
        for updates, count in steps:
            self.step += updates
            self._position += count
            for hook in hooks:
                hook(self)
                self._modes.undo_eval()
            if others_may_stop:
                self._agree_on_stopping()
            if self.stopped:
                break
        if not self._position:
            raise ValueError(f"fit: the data gave no batches in epoch {self.epoch + 1}.")

    def _plain_steps(self, keep_gradients: bool) -> Iterator[int]:
        """Take each step of the epoch, and yield how many batches it had."""
        batches = on_device(self._remaining_batches(), self._training.device)
        while group := list(islice(batches, self.accumulate)):
            count = len(group)
            self._modes.undo_eval()  # the data's own code may have run the model, as a callback may
            self._update(group, keep_gradients)
            yield count

    def _scheduler_to_capture(self) -> StepSchedule | None:
        schedules = (c for c in self.callbacks if type(c) is StepSchedule and self._captures)
        return next((c for c in schedules if isinstance(c.scheduler, LRScheduler)), None)

    def _captured_steps(self, schedule: StepSchedule | None, watched: bool) -> Iterator[int]:
        """Take the epoch's steps, and yield how many each call took: one, if they are `watched`."""
        from lazulite.train.capturing import captured_step, steps_over_blocks

        self._captured = step = self._captured or captured_step(
            self._training,
            self.optimizer,
            self.clip_grad_norm,
            schedule and schedule.scheduler,
            watched,
        )

        def single(batch: Batch) -> None:
            self._modes.undo_eval()
            if size_of(batch) > 1 or not self._batched:
                self._batched = size_of(batch) > 1
                step(self.step + 1, *batch)
            else:  # see `_learn`
                self._update([batch], watched)
                if schedule is not None:
                    schedule.after_step(self)

        data: Any = self.data
        whole = is_loader(data) and type(data) is DataLoader and not (watched or self._position)
        on_cpu = self._training.device is devices.CPU is devices.default
        if whole and on_cpu and (blocks := in_blocks(data)) is not None:
            self._batched |= data.batch_size > 1 and len(data.sampler) >= data.batch_size
            every = self._pause_every
            rest = None if data.drop_last else single
            blocks = on_device(blocks, devices.CPU)
            yield from steps_over_blocks(step, blocks, data.batch_size, self.step, every, rest)
            return
        for batch in on_device(self._remaining_batches(), self._training.device):
            single(batch)
            yield 1

    def _update(self, group: list[Batch], keep_gradients: bool) -> None:
        """One step. All of it is recorded before `optimizer.step()` runs it as one program."""
        self.optimizer.zero_grad()
        if self._replicas is None:
            self._learn_all(group)
        else:
            self._learn_together(group, self._replicas)
        if self.clip_grad_norm is not None:
            nn.utils.clip_grad_norm_(parameters_of(self.optimizer), self.clip_grad_norm)
        if keep_gradients:
            self.optimizer.step()
        else:
            self.optimizer.step_and_zero_grad()

    def _learn_all(self, group: list[Batch]) -> Tensor | None:
        """Record a group's gradients, as of one large batch. Returns its labels' weight, if any."""
        if len(group) == 1:
            return self._learn(group.pop(), None)  # if it were kept, the program would store it
        whole, total = sum(map(size_of, group)), None
        while group:
            if (weight := self._learn(group.pop(0), whole)) is not None:
                total = weight if total is None else total + weight
            flush()  # so that only one batch's activations are in memory
        if total is not None:
            for param in dict.fromkeys([*self.model.parameters(), *parameters_of(self.optimizer)]):
                if param.grad is not None:
                    param.grad = reweighted(param.grad, whole, total.to(param.device))
        return total

    def _learn_together(self, group: list[Batch], replicas: Replicas) -> None:
        """With other ranks, the exchange of gradients cuts the step's program in two."""
        group[:] = filter(size_of, group)
        count = sum(map(size_of, group))
        with randomness.apart(self.step):
            weight = self._learn_all(group)
        replicas.average_grads(count, self._training.averages, weight)

    def _learn(self, batch: Batch, whole: int | None) -> Tensor | None:
        count = size_of(batch)
        if count > 1 or not self._batched:
            self._batched = count > 1
            return self._training.learn(batch, count, whole, self.step + 1)
        with ExitStack() as stack:  # a sample that is left over has no statistics of its own
            for module in self.model.modules():
                if isinstance(module, BatchNorm):
                    stack.enter_context(evaluating(module))
            return self._training.learn(batch, count, whole, self.step + 1)

    def _finish_epoch(self) -> None:
        self._training.gather()
        results = self._training.results()
        if self.validation is not None:
            validated = measured(self.objective, self.validation)
            results |= {f"val_{name}": value for name, value in validated.items()}
        for name, value in results.items():
            values = self.history.setdefault(name, [])
            values += [math.nan] * (self.epoch - len(values))  # a resumed script may add a metric
            values.append(value)
        self.epoch += 1
        self._position = 0

    def _check_weights(self) -> None:
        """An update can ruin the weights although its loss was finite. Minus infinity may mask."""
        for name, param in self.model.named_parameters():
            if not isinstance(param, UnshapedParameter) and not (param.numpy() < np.inf).all():
                raise FloatingPointError(
                    f"fit: {name} is NaN or infinite after step {self.step}.\n"
                    "  fix: lower the learning rate, or set clip_grad_norm."
                )

    def state_dict(self) -> dict[str, Any]:
        """Everything that the rest of the run depends on. It raises if the weights are NaN."""
        self._check_weights()
        self._agree_on_stopping()
        state = {
            "model": weights_of(self.model),
            "optimizer": self.optimizer.state_dict(),
            "callbacks": {name: c.state_dict() for name, c in self._named_callbacks()},
            "history": self.history,
            "random": randomness.capture(self.data),
            "epoch": self.epoch,
            "step": self.step,
            "stopped": self.stopped,
            "batched": self._batched,
        }
        if self._position:
            totals, *others = ranks.gathered("a checkpoint's totals", self._training.state_dict())
            state["unfinished"] = {
                "position": self._position,
                "batches": self._length,
                "random": self._epoch_began,
                "totals": totals,
                "other totals": others,
            }
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Carry on from what `state_dict` gave."""
        self.epoch, self.step = _count(state["epoch"]), _count(state["step"])
        self.stopped, self._batched = bool(state["stopped"]), bool(state["batched"])
        for name, values in state["history"].items():
            if not isinstance(name, str) or not isinstance(values, list) or not values:
                raise ValueError("its history is damaged")
            self.history[name] = [x.numpy() if isinstance(x, Tensor) else x for x in values]
        if unfinished := state.get("unfinished"):
            if unfinished["batches"] != self._length:
                raise ValueError(
                    f"it is from the middle of an epoch of {unfinished['batches']} batches, and"
                    f" this data has {self._length}"
                )
            self._position, self._epoch_began = _count(unfinished["position"]), unfinished["random"]
            randomness.restore(unfinished["random"], self.data)  # to find any damage now
            totals = [unfinished["totals"], *unfinished.get("other totals", ())]
            self._training.load(totals[ranks.rank() :: ranks.world_size()])
        self.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state["optimizer"])
        for name, callback in self._named_callbacks():
            if saved := state["callbacks"].get(name):
                callback.load_state_dict(saved)
        randomness.restore(state["random"], self.data)
        self.resumed = True

    def _named_callbacks(self) -> Iterator[tuple[str, Callback]]:
        """Names that stay the same if a resumed run has callbacks of other kinds as well."""
        kinds = [type(callback).__name__ for callback in self.callbacks]
        for place, callback in enumerate(self.callbacks):
            yield f"{kinds[place]}.{kinds[:place].count(kinds[place])}", callback


def _replicated(model: nn.Module, optimizer: Optimizer, resumed: bool) -> Replicas:
    """Start all ranks from rank 0's weights, and from what its optimizer remembers."""
    replicas = Replicas([model, *parameters_of(optimizer)])
    if not resumed and ranks.anyone("the start of fit()", bool(optimizer.state)):
        optimizer.load_state_dict(ranks.sent_by(0, "the start of fit()", optimizer.state_dict))
    return replicas


def _has_after_step(callback: Callback) -> bool:
    return getattr(callback.after_step, "__func__", None) is not Callback.after_step


def parameters_of(optimizer: Optimizer) -> list[Tensor]:
    return [param for group in optimizer.param_groups for param in group["params"]]


def _count(saved: Any) -> int:
    if not isinstance(saved, int) or not 0 <= saved < 2**62:
        raise ValueError(f"{saved!r:.20} is no count")
    return saved
