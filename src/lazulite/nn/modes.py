"""Train or eval mode for a block, in this thread only.

So a model can be evaluated in one thread while another trains it, and neither disturbs the other.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from lazulite.nn.module import Module
from lazulite.nn.training_flag import this_thread


class Modes:
    """The modes that a model's modules have in this thread, as they were at one moment."""

    def __init__(self, model: Module) -> None:
        self.model, self.modules = model, list(model.modules())
        self.noted = {id(module): module.training for module in self.modules}

    def restore(self) -> None:
        """Go back to those modes, through `train`: an override may do more than set them."""
        for module in self.modules:  # parents first, as they set their children too
            if module.training != self.noted[id(module)]:
                module.train(bool(self.noted[id(module)]))

    def undo_eval(self) -> None:
        """Undo `eval()` of the whole model. A part that was switched by itself is meant to stay."""
        if self.model.training:
            self.noted.update(this_thread.modes)
        else:
            self.restore()


@contextmanager
def _own_mode(model: Module, mode: bool) -> Iterator[None]:
    before, outer = Modes(model), this_thread.modes
    own = this_thread.modes = outer | before.noted
    try:
        model.train(mode)
        yield
    finally:
        try:
            before.restore()
        finally:
            this_thread.modes = outer
        for module in before.modules:
            if before.noted[id(module)] and not own[id(module)]:  # it was frozen in the block
                module.training = False


def training(model: Module) -> AbstractContextManager[None]:
    return _own_mode(model, True)


def evaluating(model: Module) -> AbstractContextManager[None]:
    return _own_mode(model, False)
