"""What `fit` prints: a line for each epoch, and on a terminal a bar below those."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from lazulite.train.callbacks import Callback, EarlyStopping

if TYPE_CHECKING:
    from lazulite.train.run import Run


class Lines(Callback):
    """Plain lines, which suit a log file or a notebook."""

    def before_fit(self, run: Run) -> None:
        if run.resumed:
            self.write(f"Resuming after {run.epoch} of {run.epochs} epochs, at step {run.step}")

    def after_epoch(self, run: Run) -> None:
        curves = run.history.curves().items()
        results = "  ".join(f"{name} {_short(values[-1])}" for name, values in curves)
        self.write(f"Epoch {run.epoch:{len(str(run.epochs))}}/{run.epochs}  {results}")

    def after_fit(self, run: Run) -> None:
        for callback in run.callbacks:
            if isinstance(callback, EarlyStopping) and 0 < callback.best_epoch < run.epoch:
                self.write(
                    f"Keeping the weights of epoch {callback.best_epoch}, which was the best"
                )

    def write(self, line: str) -> None:
        print(line, flush=True)


class Bar(Lines):
    def __init__(self) -> None:
        self.bar: Any = None

    def before_fit(self, run: Run) -> None:
        from tqdm import tqdm

        total = run.steps_per_epoch and run.steps_per_epoch * run.epochs
        self.bar = tqdm(total=total, initial=run.step, unit="step", leave=False, dynamic_ncols=True)
        super().before_fit(run)

    def after_step(self, run: Run) -> None:
        # True only if it was redrawn, so the loss is read a few times a second.
        if self.bar.update(run.step - self.bar.n):
            self.bar.set_postfix_str(f"loss {_short(run.loss)}")

    def write(self, line: str) -> None:
        self.bar.write(line)


@contextmanager
def showing_progress() -> Iterator[Callback]:
    if sys.stderr is None or not sys.stderr.isatty():
        yield Lines()
        return
    progress = Bar()
    try:
        yield progress
    finally:
        if progress.bar is not None:
            progress.bar.close()


def _short(value: float) -> str:
    return f"{value:.4f}" if 1e-2 <= abs(value) < 1e6 else f"{value:.4g}"
