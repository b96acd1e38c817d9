"""A training run: its loop, and the state from which it can be resumed."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from lazulite.core.tensors.tensor import Tensor
from lazulite.nn.modes import Modes
from lazulite.nn.parameter import UnshapedParameter
from lazulite.optim import Optimizer
from lazulite.optim.lr_scheduler import LRScheduler
from lazulite.train import randomness, ranks
from lazulite.train.batches import Batch, on_device
from lazulite.train.callbacks import Callback, StepSchedule, is_built_in, weights_of
from lazulite.train.evaluation import measured
from lazulite.train.history import History
from lazulite.train.objective import Objective
from lazulite.train.shares import shares
from lazulite.train.updates import Updater

if TYPE_CHECKING:
    from lazulite.train.capturing import CapturedUpdater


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
        self._updater = Updater(self._training, optimizer, clip_grad_norm)
        self._captured: CapturedUpdater | None = None
        self._position = 0  # the batches of this epoch that are done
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
        try:
            self._hooked = [callback for callback in self.callbacks if _has_after_step(callback)]
            self._keep_gradients = not all(map(is_built_in, self._hooked))
            if ranks.world_size() > 1:
                self._updater.replicate(self.resumed)
            elif capture and self.accumulate == 1 and self._training.can_be_captured():
                self._capture()
            self._train_epochs(resumable)
        except BaseException:
            for callback in self.callbacks:
                callback.after_error(self)
            raise
        self._notify("after_fit")
        self._check_weights()

    def _capture(self) -> None:
        """A built-in scheduler is stepped inside the captured step, and so loses its hook."""
        from lazulite.train.capturing import CapturedUpdater

        scheduler = None
        for callback in self._hooked:
            if isinstance(callback, StepSchedule) and isinstance(callback.scheduler, LRScheduler):
                scheduler = callback.scheduler
                self._hooked.remove(callback)
                break
        self._captured = CapturedUpdater(self._updater, scheduler, self._keep_gradients)

    def _train_epochs(self, resumable: bool) -> None:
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

    def _remaining_batches(self) -> Iterator[Batch]:
        """This epoch's batches. To resume in the middle, its start is played again."""
        if not self._position:
            return on_device(shares(self.data), self._training.device)
        assert self._epoch_began is not None
        now = randomness.capture(self.data)
        randomness.restore(self._epoch_began, self.data)
        batches = shares(self.data, start=self._position)
        randomness.restore(now, self.data)
        return on_device(batches, self._training.device)

    def _train_epoch(self) -> None:
        others_may_stop = ranks.world_size() > 1 and ranks.anyone("an epoch", bool(self._hooked))
        for steps, batches in self._many_steps() or self._single_steps():
            self.step += steps
            self._position += batches
            for callback in self._hooked:
                callback.after_step(self)
                self._modes.undo_eval()
            if others_may_stop:
                self._agree_on_stopping()
            if self.stopped:
                break
        if not self._position:
            raise ValueError(f"fit: the data gave no batches in epoch {self.epoch + 1}.")

    def _single_steps(self) -> Iterator[tuple[int, int]]:
        """Take the rest of the epoch. After each step, yield 1 and the number of its batches."""
        batches = self._remaining_batches()
        while group := list(islice(batches, self.accumulate)):
            count = len(group)
            self._modes.undo_eval()  # the data's own code may have run the model, as a callback may
            if self._captured is None:
                self._updater.update(group, self.step + 1, self._keep_gradients)
            else:
                self._captured.update(group.pop(), self.step + 1)
            yield 1, count

    def _many_steps(self) -> Iterator[tuple[int, int]] | None:
        """The same with many steps for each yield, unless something has to follow each one."""
        followed = self._keep_gradients or any(isinstance(c, StepSchedule) for c in self._hooked)
        if self._captured is None or followed or self._position:
            return None
        calls = self._captured.epoch(self.data, self.step, self._pause_every)
        return None if calls is None else ((count, count) for count in calls)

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
            "batched": self._updater.batched,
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
        self.stopped, self._updater.batched = bool(state["stopped"]), bool(state["batched"])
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


def _has_after_step(callback: Callback) -> bool:
    return getattr(callback.after_step, "__func__", None) is not Callback.after_step


def _count(saved: Any) -> int:
    if not isinstance(saved, int) or not 0 <= saved < 2**62:
        raise ValueError(f"{saved!r:.20} is no count")
    return saved
