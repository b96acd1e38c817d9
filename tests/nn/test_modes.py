"""A block in eval mode gives each module its own mode back."""

import os
import threading

import pytest

from lazulite import nn
from lazulite.nn.modes import evaluating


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
