"""Saving a run as it goes, and on Ctrl-C or SIGTERM; and loading it again."""

from __future__ import annotations

import os
from itertools import count
from pathlib import Path
from typing import Any

from lazulite.core import programs
from lazulite.core.tensors.tensor import Tensor, current_value
from lazulite.files import FormatError, load, load_metadata, save
from lazulite.files.atomic import remove_drafts
from lazulite.files.structure import Parts
from lazulite.train import ranks, resuming, signals
from lazulite.train.callbacks import Callback
from lazulite.train.run import Run

VERSION = 1

# What the parts of a run raise when they are given a state that is not theirs.
_MISFITS = (AttributeError, ArithmeticError, LookupError, RuntimeError, TypeError, ValueError)


class Checkpoints(Callback):
    """Keeps one file in a folder up to date. It must be the last of the callbacks.

    Only rank 0 touches the folder, so the other machines of a job need not see it.
    """

    def __init__(self, folder: str | os.PathLike[str], every: int | None) -> None:
        self.path = Path(folder, "checkpoint.safetensors")
        self.every = every
        self.deferral = signals.Deferral()

    def open(self, run: Run, resume: bool) -> None:
        """Load the checkpoint into the run, if it is to `resume` and there is one."""
        self._setup = resuming.setup_of(run)
        self._is_another_runs = not resume
        found = ranks.sent_by(0, "the opening of a checkpoint", lambda: self._find(resume))
        if found is not None:
            self._load(run, *found)

    def _find(self, resume: bool) -> tuple[dict[str, Any], Any] | None:
        """The metadata and the state to resume from."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        if not os.access(self.path.parent, os.W_OK):  # better now than after the first epoch
            raise PermissionError(f"fit: cannot write checkpoints in {self.path.parent}.")
        remove_drafts(self.path)
        if not (resume and self.path.exists()):
            return None
        metadata = load_metadata(self.path)
        if metadata.get("checkpoint") != VERSION:
            raise FormatError(f"fit: {self.path} is not a checkpoint of version {VERSION}.")
        return metadata, load(self.path, "cpu")

    def after_step(self, run: Run) -> None:
        due = bool(self.deferral.received or (self.every and run.step % self.every == 0))
        if ranks.anyone("a checkpoint", due) and not ranks.anyone("a checkpoint", run.stopped):
            self._save(run)

    def after_epoch(self, run: Run) -> None:
        self._save(run)

    def _save(self, run: Run) -> None:
        state = run.state_dict() | {"setup": self._setup}
        if ranks.rank() == 0:
            found = ((name, _layout(x)) for name, x in _tensors(state).items())
            layouts = {name: layout for name, layout in found if layout is not None}
            plans = programs.journal()
            self._write(state, {"checkpoint": VERSION, "layouts": layouts, "plans": plans})
        if received := ranks.meet("the end of saving", self.deferral.received)[1]:
            signals.interrupt(received, f"saved at step {run.step}; pass resume=True to carry on.")

    def _write(self, state: Any, metadata: dict[str, Any]) -> None:
        """An earlier run's checkpoint is set aside only when this run's first is ready."""
        if self._is_another_runs and self.path.exists():
            save(state, ready := self.path.with_suffix(".new"), metadata)
            names = (self.path.with_stem(f"{self.path.stem}.{n}") for n in count(1))
            self.path.rename(next(name for name in names if not name.exists()))
            ready.rename(self.path)
        else:
            save(state, self.path, metadata)
        self._is_another_runs = False

    def _load(self, run: Run, metadata: dict[str, Any], state: Any) -> None:
        try:
            tensors = _tensors(state)
            for name, layout in metadata["layouts"].items():
                _lay_out(tensors[name], layout)
            self._setup = resuming.reconcile(run, self._setup, state)
            run.load_state_dict(state)
            programs.forget_sightings(metadata.get("plans"))
        except _MISFITS as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else error
            raise FormatError(f"fit: cannot resume from {self.path}: {cause}") from error


def _tensors(state: Any) -> dict[str, Tensor]:
    parts = Parts()
    parts.take_apart(state)
    return parts.tensors


def _layout(x: Tensor) -> Any:
    """How a back end has repacked a tensor, if it has. Kernels round differently for each way."""
    describe = getattr(x.device.backend, "layout_of", None)
    return describe and describe(current_value(x).stored())


def _lay_out(x: Tensor, layout: Any) -> None:
    if repack := getattr(x.device.backend, "laid_out", None):
        value = current_value(x)
        value.buffer = repack(value.stored(), layout)
