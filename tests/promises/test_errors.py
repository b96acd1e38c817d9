"""Promise 3: an error loses nothing."""

import contextlib
import dis
import functools
import inspect
import itertools
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lazulite as lz
from lazulite import nn, optim
from lazulite.core import programs
from lazulite.core.recording.tape import local
from lazulite.nn import functional as F
from support import as_if_large


@pytest.mark.parametrize("reads", ["never", "before backward", "after backward"])
def test_a_bad_label_leaves_training_as_if_its_step_had_not_been(reads, engine):
    def train(labels):
        lz.manual_seed(0)
        model, total, errors = nn.Linear(2, 3), lz.zeros(()), []
        opt = optim.Adam(model, lr=0.1)
        for label in labels:
            try:
                opt.zero_grad()
                loss = F.cross_entropy(model(lz.ones(1, 2)), lz.tensor([label]))
                total += loss.detach()
                if reads == "before backward":
                    loss.item()
                loss.backward()
                if reads == "after backward":
                    loss.item()
                opt.step()
                if loss.is_cuda:  # or it would raise at the next step, and skip that too
                    lz.sync()
            except IndexError as error:
                errors.append(str(error))
        return np.array([*model.weight.numpy().flat, total.item()]), errors

    found, errors = train([3, 0, 1, 2, -1, 0])
    np.testing.assert_allclose(found, train([0, 1, 2, 0])[0], rtol=1e-6)
    assert len(errors) == 2
    assert "-1" in errors[1]
    assert __file__ in errors[1]


class SignDescent(optim.Optimizer):
    def update(self, param, grad, state):
        return param - self.lr * grad.sign(), {"steps": state.get("steps", 0) + 1}


@pytest.mark.parametrize("kind", [optim.Adam, SignDescent])
@pytest.mark.parametrize("groups", [1, 2])
def test_a_bad_label_that_reaches_no_gradient_still_undoes_the_step(kind, groups, engine):
    def train(labels):
        params = [nn.Parameter(lz.ones(1, 3)) for _ in range(groups)]
        opt, errors = kind([{"params": [param]} for param in params], lr=0.1), 0
        for label in labels:
            opt.zero_grad()
            scores = sum(params)
            F.cross_entropy(scores, lz.tensor([0])).backward()
            _accuracy = F.accuracy(scores, lz.tensor([label]))
            try:
                opt.step()
                if scores.is_cuda:  # or it would raise at the next step, and skip that too
                    lz.sync()
            except IndexError:
                errors += 1
        state = [float(lz.as_tensor(x).sum()) for x in opt.state[params[-1]].values()]
        return [*params[-1].tolist()[0], *state], errors

    found, errors = train([7, 0, 7, 1])
    assert errors == 2
    np.testing.assert_allclose(found, train([0, 1])[0], atol=1e-6)


def test_a_bad_index_fails_only_what_depends_on_it(engine):
    x, bad = lz.tensor([1.0, 2.0]), lz.tensor([7])
    before = x + 1
    picked, line = x[bad] * 2, inspect.currentframe().f_lineno
    x[bad] = 0
    after = before + 1
    with pytest.raises(IndexError, match=f"(?s)index 7 .* line {line}"):
        after.tolist()
    assert (x.tolist(), before.tolist(), after.tolist()) == ([1, 2], [2, 3], [3, 4])
    with pytest.raises(IndexError, match="earlier error"):
        picked + 1
    assert picked.fill_(4).tolist() == [4]


def test_an_undone_write_gives_no_gradient(interpreter):
    w, x = lz.ones(1, requires_grad=True), lz.zeros(3)
    x[lz.tensor([7])] = w * 2
    with pytest.raises(IndexError, match="index 7"):
        lz.sync()
    with pytest.raises(IndexError, match="earlier error"):
        x.sum().backward()
    assert w.grad is None


@pytest.mark.cpu  # a GPU raises in whichever thread reads first
def test_an_error_in_one_thread_spares_the_reader_in_another(engine):
    with ThreadPoolExecutor(1) as pool:
        good, bad = pool.submit(lambda: (lz.ones(1) + 1, lz.ones(1)[lz.tensor([7])])).result()
        assert good.item() == 2
        with pytest.raises(IndexError, match="index 7"):
            bad.item()
        with pytest.raises(IndexError, match="index 7"):
            pool.submit(lz.sync).result()


@pytest.mark.parametrize(("shape", "error"), [((2**50,), MemoryError), ((1,) * 70, ValueError)])
@pytest.mark.cpu
def test_work_that_cannot_run_raises_once(shape, error, interpreter):
    good, impossible = lz.ones(1) + 1, lz.ones(shape) + 1
    with pytest.raises(error):
        lz.sync()
    assert (good + 1).item() == 3
    with pytest.raises(RuntimeError, match="earlier error"):
        impossible.numpy()


@functools.cache
def signal_points(code):
    """The instructions that follow a call, and the jumps back. Python runs handlers there."""
    listing = dis.Bytecode(code)

    def catcher(at):
        return [e.target for e in listing.exception_entries if e.start <= at.offset < e.end]

    return {
        this.offset
        for last, this in itertools.pairwise(listing)
        if this.opname == "JUMP_BACKWARD"
        or (last.opname.startswith("CALL") and catcher(last) == catcher(this))
    }


def interrupted(function, point, handler):
    """Run `handler` at the nth point where a signal could arrive. Returns whether there was one."""
    points, fired = itertools.count(), []

    def trace(frame, event, arg):
        code = frame.f_code
        finalizer = code.co_name == "__del__" or code.co_flags & inspect.CO_GENERATOR
        if finalizer or not frame.f_globals["__name__"].startswith(("lazulite", "contextlib")):
            return None  # Python drops what a finalizer raises
        frame.f_trace, frame.f_trace_opcodes = trace, True
        possible = event == "call" or (event == "opcode" and frame.f_lasti in signal_points(code))
        if possible and next(points) == point:
            fired.append(True)
            handler()
        return trace

    outer = sys.gettrace()
    sys._getframe().f_trace_opcodes = True  # Python 3.12 needs one frame to ask beforehand
    try:
        sys.settrace(trace)
        function()
    except (KeyboardInterrupt, RuntimeError):
        assert fired
    finally:
        sys.settrace(outer)
    return bool(fired)


def ctrl_c():
    raise KeyboardInterrupt


class Training:
    """Each step takes 2 from every weight."""

    def __init__(self, viewed=True):
        self.a, self.b = nn.Parameter(lz.tensor([0.0, 0.0])), nn.Parameter(lz.tensor([0.0]))
        self.view = self.a.detach()[1] if viewed else self.b
        self.opt = optim.SGD([self.a, self.b], lr=1)

    def step(self):
        self.opt.zero_grad()
        for _ in range(2):
            (self.a.sum() + self.b.sum()).backward()
        self.opt.step()

    def read(self):
        (weight,) = {*self.a.tolist(), self.b.item(), self.view.item()}
        return weight


@pytest.mark.parametrize("viewed", [False, True])
def test_ctrl_c_at_any_point_leaves_a_step_whole_or_absent(viewed):
    training = Training(viewed)
    with programs.engine("compiler"), as_if_large():
        for point in itertools.count():
            training.step()
            before = training.read()
            if not interrupted(training.step, point, ctrl_c):
                break
            assert lz.is_grad_enabled(), point
            assert training.read() in (before, before - 2), point
    assert point > 100


def test_ctrl_c_while_new_shapes_are_worked_out_leaves_recording_intact(interpreter):
    tape = local.tape
    for point in itertools.count(0, 7):
        w = lz.tensor(np.ones(1000 + point), requires_grad=True)
        if not interrupted(lambda: (w * 2).backward(w.detach()), point, ctrl_c):  # noqa: B023
            break
        assert local.tape is tape, point
        assert lz.grad(lambda x: (x * 2).sum())(w).numpy().mean() == 2
    assert point > 100


def test_a_signal_handler_that_reads_tensors_cannot_repeat_a_step():
    training = Training()
    with programs.engine("compiler"):
        for point in itertools.count():
            training.step()
            before, seen = training.read(), []
            if not interrupted(training.step, point, lambda: seen.append(training.b.item())):  # noqa: B023
                break
            assert {*seen, training.read()} <= {before, before - 2}, point
            assert not seen or training.read() == before - 2, point
    assert point > 100


@pytest.mark.parametrize("action", ["raises", "reads", "records"])
def test_a_signal_at_any_point_of_the_short_path_changes_no_result(action):
    x, y, seen = lz.tensor([1.0, 2.0]), lz.tensor([3.0, 4.0]), []
    handlers = {"raises": ctrl_c, "reads": lambda: seen.append((y * 5.0).numpy())}
    handler = handlers.get(action, lambda: seen.append(y * 5.0))
    with programs.engine("compiler"):
        for point in itertools.count():
            assert (x * 2.0).tolist() == (x * 2.0).tolist() == [2, 4]
            result = x * float(point)
            if not interrupted(result.numpy, point, handler):
                break
            assert result.tolist() == [point, 2 * point]
            assert all(each.tolist() == [15, 20] for each in seen)
    assert point > 10


def test_a_bad_index_raises_after_good_ones_have_taken_the_short_path():
    x = lz.tensor([1.0, 2.0])
    with programs.engine("compiler"):
        for position in 0, 1, 0, 2, 1:
            index = lz.tensor([position])
            with pytest.raises(IndexError) if position == 2 else contextlib.nullcontext():
                assert x[index].item() == position + 1
