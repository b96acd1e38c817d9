"""Saving a run as it goes, and on Ctrl-C; and loading it again."""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from lazulite.core.tensors.tensor import Tensor, current_value
from lazulite.files import FormatError, load, load_metadata, save
from lazulite.files.atomic import remove_drafts
from lazulite.files.structure import Parts
from lazulite.train import ranks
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
        self.interrupted = False

    def open(self, run: Run, resume: bool) -> None:
        """Load the checkpoint into the run, or else set it aside. There need not be one."""
        found = ranks.sent_by(0, "the opening of a checkpoint", lambda: self._find(resume))
        if found is not None:
            self._load(run, *found)

    def _find(self, resume: bool) -> tuple[dict[str, Any], Any] | None:
        """The metadata and the state to resume from."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        if not os.access(self.path.parent, os.W_OK):  # better now than after the first epoch
            raise PermissionError(f"fit: cannot write checkpoints in {self.path.parent}.")
        remove_drafts(self.path)
        if not self.path.exists():
            return None
        if not resume:
            names = (self.path.with_stem(f"{self.path.stem}.{n}") for n in count(1))
            self.path.rename(next(name for name in names if not name.exists()))
            return None
        metadata = load_metadata(self.path)
        if metadata.get("checkpoint") != VERSION:
            raise FormatError(f"fit: {self.path} is not a checkpoint of version {VERSION}.")
        return metadata, load(self.path, "cpu")

    def after_step(self, run: Run) -> None:
        due = self.interrupted or bool(self.every and run.step % self.every == 0)
        if ranks.anyone("a checkpoint", due) and not ranks.anyone("a checkpoint", run.stopped):
            self._save(run)

    def after_epoch(self, run: Run) -> None:
        self._save(run)

    @contextmanager
    def catching_ctrl_c(self) -> Iterator[None]:
        """Put Ctrl-C off until the step ends and the run is saved. A second one acts at once."""

        def note(*_: object) -> None:
            self.interrupted = True
            signal.signal(signal.SIGINT, signal.default_int_handler)

        on_main_thread = threading.current_thread() is threading.main_thread()
        if not on_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
            yield
            return
        try:
            signal.signal(signal.SIGINT, note)
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        if self.interrupted:
            raise KeyboardInterrupt

    def _save(self, run: Run) -> None:
        state = run.state_dict()
        if ranks.rank() == 0:
            found = ((name, _layout(x)) for name, x in _tensors(state).items())
            layouts = {name: layout for name, layout in found if layout is not None}
            save(state, self.path, {"checkpoint": VERSION, "layouts": layouts})
        if ranks.anyone("the end of saving", self.interrupted):
            raise KeyboardInterrupt(f"saved at step {run.step}; pass resume=True to carry on.")

    def _load(self, run: Run, metadata: dict[str, Any], state: Any) -> None:
        try:
            tensors = _tensors(state)
            for name, layout in metadata["layouts"].items():
                _lay_out(tensors[name], layout)
            run.load_state_dict(state)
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
