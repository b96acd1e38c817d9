"""A captured function against the plain one, through whatever may change between two calls."""

import copy
import functools
import random
import sys
import types

import numpy as np
import pytest

import lazulite as lz
import lazulite.nn.functional as F
from lazulite import nn, optim
from lazulite.autograd import checkpoint
from lazulite.optim import lr_scheduler

SCALE = 1.0


def batch(i, rows=8):
    rng = np.random.default_rng(i)
    return lz.tensor(rng.normal(size=(rows, 4)), dtype=lz.float32), lz.tensor(
        rng.integers(3, size=rows)
    )


def network():
    first = nn.Linear(4, 6, bias=False)
    return nn.Sequential(first, nn.BatchNorm1d(6), nn.Tanh(), nn.Dropout(0.3), nn.Linear(6, 3))


def both(scenario, traces=None):
    """Run `scenario(wrap)` plainly and captured, and compare all that it yields."""
    results, made = [], []

    def capturing(function):
        made.append(lz.capture(function))
        return made[-1]

    for wrap in (lambda function: function, capturing):
        lz.manual_seed(0)
        results.append([np.array(x, float) for x in scenario(wrap)] + [lz.rand(2).numpy()])
    for plain, captured in zip(*results, strict=True):
        np.testing.assert_allclose(captured, plain, rtol=2e-4, atol=2e-5)
    if traces is not None:
        assert made[0].traces == traces


def trainer(model, opt):
    def step(x, y):
        opt.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        opt.step()
        return loss

    return step


def everything(model, opt):
    yield from (x.detach() for x in model.state_dict().values())
    yield from (p.grad for p in model.parameters() if p.grad is not None)
    for state in opt.state_dict()["state"].values():
        yield from state.values()


@pytest.fixture(autouse=True)
def interpreted(request):
    if "compiled" in request.node.name:
        yield
    else:
        with lz.core.programs.engine("interpreter"):
            yield


class Momentum(optim.Optimizer):
    def update(self, param, grad, state):
        velocity = 0.9 * state.get("v", 0) + grad
        return param - self.lr * velocity, {"v": velocity}


@pytest.mark.parametrize(
    ("make", "traces"),
    [
        (optim.SGD, 1),
        (functools.partial(optim.SGD, momentum=0.9, dampening=0.5), 1),
        (optim.AdamW, 1),
        (optim.NAdam, 1),
        (optim.RAdam, None),
        (optim.ASGD, 1),
        (optim.Adagrad, 1),
        (Momentum, 2),
    ],
)
def test_a_training_step(make, traces):
    def scenario(wrap):
        model = network()
        opt = make(model, lr=0.01)
        step = wrap(trainer(model, opt))
        yield from [step(*batch(i)).detach() for i in range(7)]
        yield from everything(model, opt)

    both(scenario, traces)


def test_a_compiled_step_is_planned_once_and_keeps_large_gradients():
    def scenario(wrap):
        model = nn.Sequential(nn.Linear(4, 300), nn.Tanh(), nn.Linear(300, 300), nn.Linear(300, 3))
        opt = optim.SGD(model, 0.1, momentum=0.5)
        step = wrap(trainer(model, opt))
        yield from [step(*batch(i)).item() for i in range(4)]
        with lz.profile() as report:
            step(*batch(5))
        assert len([flush for flush in report.flushes if flush]) == 1
        yield from everything(model, opt)

    both(scenario, 1)


@pytest.mark.parametrize("inside", [False, True])
def test_schedules_and_numbers_stay_fresh(inside):
    def scenario(wrap):
        model = network()
        opt = optim.Adam(model)
        parts = [lr_scheduler.LinearLR(opt, 0.1), lr_scheduler.ExponentialLR(opt, 0.5)]
        schedule = lr_scheduler.SequentialLR(opt, parts, [3])

        def step(x, y, weight, count):
            loss = F.cross_entropy(model(x + lz.randn_like(x)), y) * (1 - weight) / count
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            opt.step()
            opt.zero_grad()
            if inside:
                schedule.step()
            return {"loss": loss.detach(), "count": count}

        step = wrap(step)
        for i in range(6):
            yield from step(*batch(i), i / 10, count=i + 1).values()
            if not inside:
                schedule.step()
            yield opt.lr
        yield from everything(model, opt)

    both(scenario, 1)


def _set_scale(model, opt):
    global SCALE
    SCALE = 3.0


def _load(model, opt):
    model.load_state_dict({k: x * 2 for k, x in model.state_dict().items()})
    opt.load_state_dict(copy.deepcopy(opt.state_dict()))


CHANGES = {
    "eval": lambda model, opt: model.eval(),
    "part": lambda model, opt: model[3].eval(),
    "setting": lambda model, opt: setattr(model[3], "p", 0.7),
    "frozen": lambda model, opt: model[0].weight.requires_grad_(False),
    "replaced": lambda model, opt: setattr(model[4], "bias", nn.Parameter(lz.ones(3))),
    "layer": lambda model, opt: model.append(nn.Tanh()),
    "data": lambda model, opt: setattr(model[4].bias, "data", lz.ones(3)),
    "tied": lambda model, opt: setattr(model[1].bias, "data", model[1].weight.data),
    "written": lambda model, opt: model[4].weight.detach()[0].zero_(),
    "loaded": _load,
    "forgotten": lambda model, opt: opt.state.clear(),
    "decay": lambda model, opt: opt.param_groups[0].update(weight_decay=0.5),
    "hook": lambda model, opt: model[2].register_forward_hook(lambda m, x, y: y * 2),
    "gradient hook": lambda model, opt: model[4].bias.register_hook(lambda g: -g),
    "plain step": lambda model, opt: trainer(model, opt)(*batch(9)),
    "seed": lambda model, opt: lz.manual_seed(5),
    "global": _set_scale,
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_between_calls_is_noticed(change, monkeypatch):
    def scenario(wrap):
        monkeypatch.setattr(sys.modules[__name__], "SCALE", 1.0)
        model = network()
        opt = optim.Adam(model, 0.01)
        train = trainer(model, opt)
        step = wrap(lambda x, y: train(x * SCALE, y) * SCALE)
        for i in range(6):
            if i == 3:
                CHANGES[change](model, opt)
            yield step(*batch(i)).detach()
        yield from everything(model, opt)

    both(scenario)


def test_each_signature_and_mode_is_traced_once():
    def scenario(wrap):
        model = network()
        run = wrap(model)
        for _ in range(2):
            for rows, mode, grad in [(4, 1, 0), (5, 1, 0), (4, 0, 0), (4, 0, 1)]:
                model.train(bool(mode))
                with lz.set_grad_enabled(grad):
                    y = run(batch(rows, rows)[0])
                yield from (y.detach(), y.requires_grad)
            with lz.autocast("bfloat16"):
                yield run(batch(0, 4)[0]).requires_grad

    both(scenario, 5)


def test_gradients_pass_through_a_captured_function():
    def scenario(wrap):
        model, before = network(), nn.Linear(4, 4)
        run = wrap(lambda x: (model(x), model[0](x).detach()))
        for i in range(3):
            y, z = run(before(batch(i)[0]))
            (y.square().sum() + z.sum()).backward()
            yield from (p.grad.clone() for p in (*model.parameters(), *before.parameters()))

    both(scenario, 1)


def test_gradients_accumulate_between_two_functions():
    def scenario(wrap):
        model = network()
        opt = optim.SGD(model, 0.1)
        learn = wrap(lambda x, y: F.cross_entropy(model(x), y).backward())
        update = wrap(lambda: (opt.step(), opt.zero_grad()))
        for i in range(9):
            learn(*batch(i))
            if i % 3 == 1:
                update()
        yield from everything(model, opt)

    both(scenario, 2)


def test_lazy_parameters_checkpoints_and_two_steps_in_a_call():
    def scenario(wrap):
        model = nn.Sequential(nn.Linear(5), nn.Dropout(0.5), nn.Linear(3))
        opt = optim.Adam(model, 0.01)
        train = trainer(lambda x: checkpoint(model, x) if opt.defaults else x, opt)
        step = wrap(lambda x, y: train(x, y) + train(-x, y))
        yield from [step(*batch(i)).detach() for i in range(4)]
        yield from everything(model, opt)

    both(scenario, 2)


def test_state_that_is_replaced_is_carried():
    def scenario(wrap):
        box, total = types.SimpleNamespace(state=lz.zeros(4), counts=lz.zeros(2)), lz.zeros(())
        first = box.counts[:1]

        def step(x):
            nonlocal total
            box.state = (box.state + x.mean(0)).tanh()
            total = total + box.state.sum()
            first.add_(1)

        step, kept = wrap(step), []
        for i in range(5):
            if i == 3:
                box.state = lz.ones(4)
            step(batch(i)[0])
            kept += (box.state, total)
        yield from (*kept, box.counts)

    both(scenario, 1)


def test_arguments_that_are_written_or_alias_state():
    def scenario(wrap):
        total, data = lz.ones(4), lz.arange(12.0).reshape(3, 4)
        step = wrap(lambda x, y: (total.add_(x), x.mul_(2), y + total)[-1])
        for x, y in [
            (data[0], lz.ones(4)),
            (data[1], lz.ones(4)),
            (total, data[2]),
            (data[0], data[0]),
        ]:
            yield from (step(x, y), total.clone(), data.clone())

    both(scenario)


def test_a_count_of_calls_does_not_stop_capture():
    count, calls, counts = 0, [], {"n": 0}

    @lz.capture
    def double(x):
        nonlocal count
        count += 1
        counts["n"] += 1
        calls.append(1)
        return x * 2

    assert [double(lz.tensor(i)).item() for i in range(3)] == [0, 2, 4]
    assert (count, calls, counts) == (1, [1], {"n": 1})


def test_python_state_that_matters_keeps_python_running():
    class Warming(nn.Module):
        def __init__(self):
            self.steps, self.seen = 0, []

        def forward(self, x):
            self.steps += 1
            self.seen.append(x.sum())
            return x * self.steps

    model = Warming()
    run = lz.capture(model)
    with pytest.warns(UserWarning, match="it changes `steps`"):
        assert [run(lz.ones(())).item() for _ in range(10)] == list(range(1, 11))
    assert [x.item() for x in model.seen] == [1] * 10


def test_arrays_and_rates_that_the_function_reads_are_guarded():
    def scenario(wrap):
        array, opt = np.ones(4, np.float32), optim.SGD(network(), 0.5)
        run = wrap(lambda x: x * lz.tensor(array) * opt.lr)
        for i in range(4):
            array[0], opt.lr = i // 2, 1.0 + i % 2
            yield run(lz.ones(4))

    both(scenario)


def test_capture_nests_with_itself_and_vmap():
    def scenario(wrap):
        weight = lz.randn(4)
        inner = lz.capture(lambda x: (x * weight).sum())
        run = wrap(lambda x: lz.vmap(inner)(x) + lz.grad(lambda x: inner(x) ** 2)(x[0]).sum())
        for i in range(3):
            weight += 1
            yield from (run(batch(i)[0]), lz.vmap(inner)(batch(i)[0]))

    both(scenario, 1)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x, n, s: x.sum().item(), "cannot read"),
        (lambda x, n, s: s.weight.sum().item(), "cannot read"),
        (lambda x, n, s: s.weight.tolist(), "cannot read"),
        (lambda x, n, s: range(n), "cannot read"),
        (lambda x, n, s: x * random.random(), "draws from `random`"),
        (lambda x, n, s: x * np.random.rand(), "draws from `np.random`"),  # noqa: NPY002
        (lambda x, n, s: x * s.rng.random(), "draws from `rng`"),
        (lambda x, n, s: x * next(s.numbers), "iterator `numbers`"),
        (lambda x, n, s: setattr(s.weight, "data", x * 2), "another storage"),
        (lambda x, n, s: types.SimpleNamespace(y=x * 2), "cannot return"),
    ],
)
def test_what_would_go_stale_is_refused_and_changes_nothing(body, message):
    state = types.SimpleNamespace(
        weight=lz.ones(2), rng=np.random.default_rng(0), numbers=iter(range(9))
    )
    with pytest.raises((RuntimeError, TypeError), match=message):
        lz.capture(lambda x, n: body(x, n, state.weight.add_(1) is None or state))(lz.ones(2), 3)
    assert state.weight.tolist() == [1, 1]


@pytest.mark.cpu  # a GPU raises a step later
@pytest.mark.parametrize("at", [0, 2])
def test_a_compiled_step_with_a_bad_label_changes_nothing(at):
    def scenario(wrap):
        model = network()
        opt = optim.Adam(model, 0.01)
        schedule, train = lr_scheduler.ExponentialLR(opt, 0.5), trainer(model, opt)
        step = wrap(lambda x, y: (train(x, y), schedule.step()))
        for i in range(5):
            if i == at:
                with pytest.raises(IndexError, match="7"):
                    step(batch(i)[0], lz.full((8,), 7))
            step(*batch(i))
        yield from (*everything(model, opt), opt.lr)

    both(scenario)


@pytest.mark.parametrize("warm", [0, 2])
def test_ctrl_c_leaves_a_step_whole_or_absent(warm):
    def state(model, opt):
        lz.sync()
        steps = [each["step"] for each in opt.state.values()]
        return np.concatenate([*(p.detach().numpy().ravel() for p in model.parameters()), steps])

    def attempt(stop):
        lz.manual_seed(0)
        model = nn.Linear(4, 3)
        opt = optim.Adam(model, 0.1)
        step, (x, y), events = lz.capture(trainer(model, opt)), batch(0), [0]
        for _ in range(warm):
            step(x, y)
        before = state(model, opt)

        def interrupt(frame, event, arg):
            events[0] += event == "call"
            if events[0] == stop:
                events[0] += 1
                raise KeyboardInterrupt

        try:
            sys.setprofile(interrupt)
            step(x, y)
        except KeyboardInterrupt:
            pass
        finally:
            sys.setprofile(None)
        return before, state(model, opt), events[0]

    attempt(-1)
    _, whole, events = attempt(-1)
    for stop in range(1, events, max(events // 25, 1)):
        before, after, _ = attempt(stop)
        assert np.array_equal(after, before) or np.array_equal(after, whole), stop


def test_two_models_that_take_turns_to_be_frozen():
    def scenario(wrap):
        maker, critic = nn.Linear(4, 4), nn.Linear(4, 1)
        opts = optim.Adam(maker, 0.1), optim.RMSprop(critic, 0.1)

        def step(x):
            for opt, sign in zip(opts, (1, -1), strict=True):
                critic.requires_grad_(sign < 0)
                opt.zero_grad()
                (sign * (critic(maker(lz.randn(8, 4))) - critic(x)).tanh().mean()).backward()
                opt.step()

        step = wrap(step)
        for i in range(5):
            step(batch(i)[0])
        yield from (*everything(maker, opts[0]), *everything(critic, opts[1]))

    both(scenario, 2)


def test_a_compiled_step_with_a_loop_and_attention():
    class Reader(nn.Module):
        def __init__(self):
            self.table, self.rnn = nn.Embedding(3, 4), nn.GRU(4, 4, batch_first=True)

        def forward(self, ids):
            x, _ = self.rnn(self.table(ids))
            return F.scaled_dot_product_attention(x, x, x, dropout_p=0.2, is_causal=True)[:, -1]

    def scenario(wrap):
        model = Reader()
        step = wrap(trainer(model, optim.SGD(model, 0.5)))
        for i in range(3):
            ids = batch(i, 12)[1].reshape(2, 6)
            yield step(ids[:, :-1], ids[:, -1]).item()

    both(scenario, 1)


def test_an_installed_functions_globals_are_followed_or_its_write_is_refused():
    package = {"__name__": "numpy", "total": lz.ones(2)}
    exec("def add(x): return total.add_(x).sum()", package)
    direct = lz.capture(package["add"])
    assert [direct(lz.ones(2)).item() for _ in range(3)] == [4, 6, 8]
    add = package["add"]
    with pytest.raises(RuntimeError, match="a tensor that it makes itself, or finds"):
        lz.capture(lambda x: add(x))(lz.ones(2))
    assert package["total"].tolist() == [4, 4]


def test_a_random_permutation_is_drawn_afresh():
    def shuffled(x):
        return x[lz.randperm(len(x))]

    def draws(function):
        lz.manual_seed(0)
        return [function(lz.arange(9)).tolist() for _ in range(3)]

    captured = lz.capture(shuffled)
    assert draws(captured) == draws(shuffled)
    assert captured.traces == 1
