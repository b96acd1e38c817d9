"""A block in eval mode concerns only its thread, and gives each module its own mode back."""

import os
import threading

import pytest

from lazulite import nn
from lazulite.nn.modes import evaluating, training


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_ends_only_the_blocks_of_other_threads():
    theirs, ours = nn.Dropout(), nn.Dropout()
    entered, forked = threading.Event(), threading.Event()

    def serve():
        with evaluating(theirs):
            entered.set()
            forked.wait(10)

    thread = threading.Thread(target=serve)
    thread.start()
    assert entered.wait(10)
    with evaluating(ours):
        if (child := os.fork()) == 0:
            status = 1
            try:
                with evaluating(theirs):
                    pass
                status = int(not theirs.training or ours.training)
            finally:
                os._exit(status)
    forked.set()
    thread.join()
    assert os.waitpid(child, 0)[1] == 0
    assert theirs.training
    assert ours.training


def test_another_thread_keeps_its_mode():
    model, seen = nn.Sequential(nn.Dropout()), []
    with evaluating(model):
        thread = threading.Thread(target=lambda: seen.append(model[0].training))
        thread.start()
        thread.join()
        seen.append(model[0].training)
    assert seen == [True, False]


def test_an_override_of_train_is_told_of_the_way_back():
    class Merging(nn.Module):
        merged = False

        def train(self, mode=True):
            self.merged = not mode
            return super().train(mode)

    model = nn.Sequential(Merging(), Merging().eval())
    with evaluating(model):
        assert [layer.merged for layer in model] == [True, True]
    assert [(layer.merged, layer.training) for layer in model] == [(False, True), (True, False)]


def test_what_is_frozen_in_a_block_stays_in_eval_mode():
    model = nn.Sequential(nn.Dropout(), nn.Dropout())
    with training(model):
        model[0].freeze()
    assert [layer.training for layer in model] == [False, True]
