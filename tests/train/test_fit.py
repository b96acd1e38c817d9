"""`lz.fit`, `lz.evaluate` and `lz.predict`, against plain loops and values worked out by hand."""

import copy
import functools
import io
import itertools
import sys
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lazulite as lz
from lazulite import nn, optim
from lazulite.core import programs
from lazulite.core.recording.tape import Tape
from lazulite.data import DataLoader
from lazulite.metrics import MAE, Accuracy, ConfusionMatrix, Precision
from lazulite.nn import functional as F
from lazulite.optim import lr_scheduler
from lazulite.train import Callback, EarlyStopping

fit = functools.partial(lz.fit, progress=False)

X = np.random.default_rng(0).normal(size=(21, 4)).astype(np.float32)
Y = X[:, :3].argmax(1)


def network(*middle):
    return nn.Sequential(nn.Linear(4, 8), *middle, nn.ReLU(), nn.Linear(8, 3))


def weights(model):
    return np.concatenate([param.numpy().ravel() for param in model.parameters()])


class Constant(nn.Module):
    """Gives its one parameter for each sample."""

    def __init__(self):
        super().__init__()
        self.value = nn.Parameter(lz.zeros(()))

    def forward(self, x):
        return self.value.expand(len(x))


class Steps(Callback):
    def __init__(self, function):
        self.after_step = function


def test_it_trains_as_a_plain_loop_does(engine):
    model = network(nn.Dropout(0.2))
    twin = copy.deepcopy(model)
    loader = DataLoader((X, Y), 8, shuffle=True)
    opt, losses, hits = optim.SGD(twin, lr=0.1), np.zeros(2), np.zeros(2)
    scheduler = lr_scheduler.StepLR(opt, 1, 0.5)
    lz.manual_seed(1)
    for epoch in range(2):
        for x, y in loader:
            opt.zero_grad()
            scores = twin(x)
            (loss := F.cross_entropy(scores, y)).backward()
            nn.utils.clip_grad_norm_(twin.parameters(), 0.3)
            opt.step()
            losses[epoch] += loss.item() * len(x) / len(X)
            hits[epoch] += (scores.numpy().argmax(1) == y.numpy()).sum()
        scheduler.step()

    lz.manual_seed(1)
    opt = optim.SGD(model.eval(), lr=0.1)
    options = {"scheduler": lr_scheduler.StepLR(opt, 1, 0.5), "clip_grad_norm": 0.3}
    history = fit(
        model, loader, F.cross_entropy, opt, 2, validation=(X, Y), metrics=[Accuracy()], **options
    )
    assert_allclose(weights(model), weights(twin), atol=1e-6)
    assert list(history) == ["loss", "accuracy", "val_loss", "val_accuracy"]
    assert_allclose(history["loss"], losses, rtol=1e-6)
    assert_allclose(history["accuracy"], hits / len(X))
    assert history["val_loss"][-1] == pytest.approx(F.cross_entropy(twin.eval()(X), Y).item())
    assert not model[1].training


def test_each_step_is_one_flush_of_a_cached_program(monkeypatch):
    calls, seen = [], []
    for owner, name in ((Tape, "flush"), (programs, "_find")):
        original = getattr(owner, name)
        monkeypatch.setattr(
            owner, name, lambda *a, f=original, n=name, **k: calls.append(n) or f(*a, **k)
        )

    def note(run):
        seen.append(calls[:])
        calls.clear()

    options = {"batch_size": 7, "metrics": [Accuracy(), Precision("macro")]}
    fit(network(), (X, Y), F.cross_entropy, epochs=3, callbacks=[Steps(note)], **options)
    assert seen[3:] == [["flush"]] * 6


def test_it_compiles_from_the_first_step_in_its_own_thread_only():
    def compiles(rank):
        before = len(programs.by_key.recent)
        lz.sync(lz.ones((2,) * rank).cos())
        found.append(len(programs.by_key.recent) > before)

    def look(run):
        thread = threading.Thread(target=compiles, args=(2,))
        thread.start()
        thread.join()
        compiles(3)

    found = []
    fit(Constant(), (X, X[:, 0]), F.mse_loss, callbacks=[look])
    compiles(4)
    assert found == [False, True, False]


@pytest.mark.parametrize("ignored", [0, 2, 6])  # 6 leaves a batch with no label at all
@pytest.mark.parametrize(
    "settings", [{}, {"reduction": "sum"}, {"weight": np.float32([1, 5, 0.2])}], ids=str
)
@pytest.mark.parametrize("wrapped", [False, True])
def test_accumulated_batches_act_as_one(settings, ignored, wrapped, interpreter):
    small, large = (model := network()), copy.deepcopy(model)
    loss, data = (
        nn.CrossEntropyLoss(**settings),
        (X, np.where(np.arange(len(Y)) < ignored, -100, Y)),
    )
    if wrapped:
        loss = lambda x, y, inner=loss: inner(x.flatten(1), y.flatten())  # noqa: E731
    ours = fit(small, DataLoader(data, 4), loss, optim.SGD(small, lr=0.1), 2, accumulate=4)
    theirs = fit(large, DataLoader(data, 16), loss, optim.SGD(large, lr=0.1), 2)
    assert_allclose(weights(small), weights(large), atol=1e-6)
    assert_allclose(ours["loss"], theirs["loss"], rtol=1e-6)


def test_one_cycle_steps_with_each_update_and_a_plateau_sees_the_loss(interpreter):
    model = network()
    opt = optim.SGD(model, lr=0.1)
    cycle = lr_scheduler.OneCycleLR(opt, 0.1, total_steps=6)
    fit(model, (X, Y), F.cross_entropy, opt, 2, batch_size=4, accumulate=2, scheduler=cycle)
    assert cycle.last_epoch == 6
    plateau = lr_scheduler.ReduceLROnPlateau(opt)
    history = fit(model, (X, Y), F.cross_entropy, opt, validation=(-X, Y), scheduler=plateau)
    assert plateau.best == history["val_loss"][0]


@pytest.mark.parametrize("epochs", [5, 50])
@pytest.mark.parametrize("stopping", [2, EarlyStopping(2, "val_mae")])
def test_early_stopping_ends_with_the_best_weights(stopping, epochs, interpreter):
    model = Constant()  # it rises by 1 each epoch, towards 100; validation wants 4
    options = {"validation": (X, np.full(21, 4.0)), "metrics": MAE(), "early_stopping": stopping}
    opt = optim.SGD(model, lr=1)
    history = fit(model, (X, np.full(21, 100.0)), F.l1_loss, opt, epochs, **options)
    assert history["val_mae"] == pytest.approx([3, 2, 1, 0, 1, 2][:epochs], abs=1e-5)
    assert model.value.item() == pytest.approx(4)


def test_a_nan_loss_stops_the_run_and_leaves_the_last_good_checkpoint(tmp_path, engine):
    model, batches, good = network(), [(X[:8], Y[:8])] * 3, []

    def spoil(run):
        good.append(weights(model))
        if run.step == 4:
            batches[1] = (X[:8] * np.nan, Y[:8])

    with pytest.raises(FloatingPointError, match="NaN or infinite at step 5"):
        fit(model, batches, F.cross_entropy, None, 2, checkpoint=tmp_path, callbacks=[Steps(spoil)])
    assert_array_equal(weights(model), good[-1])
    model.load_state_dict(lz.load(tmp_path / "checkpoint.safetensors")["model"])
    assert_array_equal(weights(model), good[2])


def test_weights_that_turn_nan_are_not_saved(tmp_path, interpreter):
    with pytest.raises(FloatingPointError, match="value is NaN or infinite after step 1"):
        fit(Constant(), (X, Y), lambda out, y: (out - out).sqrt().sum(), checkpoint=tmp_path)
    assert not list(tmp_path.iterdir())


def test_batch_norm_gets_through_a_last_batch_of_one(interpreter):
    model = network(nn.BatchNorm1d())
    history = fit(model, (X, Y), F.cross_entropy, epochs=2, batch_size=10)
    assert np.isfinite(history["loss"]).all()
    assert model[1].num_batches_tracked.item() == 4
    assert model[1].training


def test_batch_norm_that_sees_only_single_values_does_not_pass_for_trained(engine):
    for norm in (nn.BatchNorm1d(), nn.BatchNorm1d(track_running_stats=False)):
        with pytest.raises(ValueError, match="one value for each channel"):
            fit(network(norm), (X, Y), F.cross_entropy, batch_size=1)
        assert norm.bias.tolist() == [0] * 8
    with pytest.raises(ValueError, match="one value for each channel"):
        fit(
            nn.Sequential(nn.BatchNorm1d(affine=False), network()),
            (X, Y),
            F.cross_entropy,
            batch_size=1,
        )
    assert network(nn.BatchNorm1d())(X[:1]).numpy().shape == (1, 3)  # as when inferring sizes


@pytest.mark.parametrize("error", [KeyboardInterrupt, FloatingPointError])
def test_early_stopping_keeps_the_best_weights_however_the_run_ends(error, interpreter):
    def fail(run):
        if run.epoch == 4 and error is KeyboardInterrupt:
            raise error
        run.optimizer.lr = 1 if run.epoch < 4 else float("inf")

    model = Constant()
    options = {"validation": (X, np.full(21, 2.0)), "early_stopping": 9, "callbacks": [fail]}
    with pytest.raises(error):
        fit(model, (X, np.full(21, 100.0)), F.l1_loss, optim.SGD(model, lr=1), 9, **options)
    assert model.value.item() == pytest.approx(2)


@pytest.mark.parametrize("where", ["epoch", "step", "data", "thread"])
def test_eval_of_the_model_is_undone_but_that_of_a_part_is_kept(where, interpreter):
    model = network(nn.BatchNorm1d(), nn.BatchNorm1d())

    def look(run):
        if run.epoch == 1:
            model[2].eval()

    def elsewhere(run):
        (thread := threading.Thread(target=model.eval)).start()
        thread.join()

    class Playing(list):
        def __iter__(self):
            return (model.eval() and batch for batch in super().__iter__())

    switch = {"epoch": lambda run: model.eval(), "step": Steps(lambda run: model.eval())}
    callbacks = [look, (switch | {"thread": elsewhere}).get(where, id)]
    data = (Playing if where == "data" else list)([(X, Y)] * 2)
    fit(model, data, F.cross_entropy, epochs=3, callbacks=callbacks)
    assert [norm.num_batches_tracked.item() for norm in model[1:3]] == [6, 2]


@pytest.mark.parametrize(
    ("last", "loss", "border"),
    [
        (lambda x: x, None, 0),
        (lambda x: x[:, 0], lambda x, y: F.binary_cross_entropy(x.sigmoid(), y), 0),
        (lambda x: x * 1, F.binary_cross_entropy_with_logits, 0),
        (lambda x: x * 1, lambda x, y: F.binary_cross_entropy_with_logits(x.squeeze(1), y), 0),
        (lambda x: (x - 0.5).sigmoid(), None, 0.5),
        (lambda x: x, nn.MSELoss(), 0.5),
    ],
)
def test_the_loss_or_the_last_activation_sets_a_binary_metrics_border(last, loss, border):
    model = nn.Sequential(nn.Linear(1, 1), last)
    model[0].load_state_dict({"weight": np.ones((1, 1)), "bias": np.zeros(1)})
    for scores in ([0.1, 0.3, 0.6, 0.9], [-0.1, 0.3, 0.6, 1.9]):
        x = np.float32(scores)[:, None]
        data = x, (x[:, 0] > border).astype(np.float32)
        assert lz.evaluate(model, data, Accuracy(), loss)["accuracy"] == 1


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.predictor = network()

    def forward(self, x, y):
        return F.cross_entropy(self.predictor(x), y)


class Both(Classifier):
    def forward(self, x, y):
        return (scores := self.predictor(x)), F.cross_entropy(scores, y)


class Either(Classifier):
    def forward(self, x, y=None):
        return self.predictor(x) if y is None else super().forward(x, y)


@pytest.mark.parametrize(
    ("kind", "names"),
    [(Classifier, []), (Both, ["accuracy", "val_accuracy"]), (Either, ["val_accuracy"])],
)
def test_without_a_loss_the_model_gives_it(kind, names, interpreter):
    model = kind()
    history = fit(model, (X, Y), epochs=3, validation=(X, Y), metrics=[Accuracy()][: len(names)])
    expected = lz.evaluate(model.predictor, (X, Y), [Accuracy()], F.cross_entropy)
    assert sorted(history) == sorted(["loss", "val_loss", *names])
    assert history["val_loss"][0] > history["val_loss"][-1] == pytest.approx(expected["loss"])
    assert not names or history["val_accuracy"][-1] == expected["accuracy"]


def test_callbacks_the_log_and_the_printed_lines(capsys, interpreter):
    class Writer(list):
        def add_scalar(self, *entry):
            self.append(entry)

    stop = Steps(lambda run: run.step == 5 and run.stop())
    seen, writer = [], Writer()
    options = {"batch_size": 7, "metrics": [ConfusionMatrix()], "log": writer}
    callbacks = [stop, lambda run: seen.append((run.epoch, run.step))]
    history = lz.fit(network(), (X, Y), F.cross_entropy, None, 10, callbacks=callbacks, **options)
    first, second = history["loss"]
    assert seen == [(1, 3), (2, 5)]
    assert [matrix.sum() for matrix in history["confusion_matrix"]] == [21, 14]
    assert writer == [("loss", first, 1), ("lr", 1e-3, 1), ("loss", second, 2), ("lr", 1e-3, 2)]
    lines = f"Epoch  1/10  loss {first:.4f}\nEpoch  2/10  loss {second:.4f}\n"
    assert capsys.readouterr() == (lines, "")
    fit(network(), (X, Y), F.cross_entropy)
    assert capsys.readouterr() == ("", "")


def test_the_last_line_says_which_weights_early_stopping_kept(capsys, interpreter):
    stopping = lz.train.EarlyStopping(2, min_delta=100)
    lz.fit(network(), (X, Y), F.cross_entropy, epochs=9, early_stopping=stopping)
    *epochs, last = capsys.readouterr().out.splitlines()
    assert (len(epochs), last) == (3, "Keeping the weights of epoch 1, which was the best")


def test_a_history_plots_its_numbers(tmp_path):
    history = lz.train.History(loss=[2.0, 1.0], val_loss=[3.0, 2.5], confusion_matrix=[X, X])
    [axes] = history.plot(tmp_path / "curves.png").axes
    assert [list(line.get_ydata()) for line in axes.lines] == [[2, 1], [3, 2.5]]
    assert (tmp_path / "curves.png").stat().st_size


def test_a_terminal_gets_a_bar(monkeypatch, capsys, interpreter):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    lz.fit(network(), (X, Y), F.cross_entropy, epochs=2, batch_size=7)
    assert "6/6" in terminal.getvalue()
    assert capsys.readouterr().out.count("Epoch") == 2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"data": iter([(X, Y)]), "epochs": 2}, "lasts for one epoch"),
        ({"data": []}, "no batches"),
        ({"data": X}, "no targets"),
        ({"data": "train.csv"}, "not str"),
        ({"data": [(X, Y)], "batch_size": 4}, "in batches already"),
        ({"validation": []}, "no samples"),
        ({"loss": nn.CrossEntropyLoss}, "the loss is a function"),
        ({"loss": nn.CrossEntropyLoss(reduction="none")}, r"one number, not of shape \(21,\)"),
        ({"optimizer": optim.SGD(nn.Linear(1, 1), lr=1)}, "none of this model's parameters"),
        ({"metrics": ["accuracy"]}, "objects such as Accuracy"),
        ({"metrics": [Accuracy(), Accuracy()]}, "two results are named"),
        ({"model": Classifier(), "loss": None, "metrics": Accuracy()}, "gives only a loss"),
        ({"resume": True}, "resume needs a checkpoint"),
        ({"accumulate": 0}, "accumulate is a whole number"),
        ({"early_stopping": EarlyStopping(1, "val_loss")}, "cannot monitor 'val_loss'"),
        ({"data": (X, Y + 1)}, "label 3 is out of range"),
    ],
)
def test_a_mistake_is_named(options, cause, interpreter):
    with pytest.raises((TypeError, ValueError, IndexError), match=cause):
        fit(**{"model": network(), "data": (X, Y), "loss": F.cross_entropy, **options})


def test_evaluate_weighs_batches_by_their_samples(engine):
    targets = np.float32([1, 1, 1, 1, 6])
    loader = DataLoader((targets, targets), 4, shuffle=True, drop_last=True)
    assert lz.evaluate(Constant(), loader, [MAE()], F.l1_loss) == {"loss": 2, "mae": 2}
    assert lz.evaluate(Constant(), loader, [MAE()]) == {"mae": 2}


@pytest.mark.parametrize(
    "loss",
    [
        F.cross_entropy,
        lambda scores, labels: F.cross_entropy(scores / 2, labels),
        functools.partial(F.nll_loss, weight=np.float32([1, 2, 5])),
        nn.CrossEntropyLoss(np.float32([3, 0, 1])),
    ],
)
def test_a_loss_with_weights_or_ignored_labels_is_that_of_one_batch(loss, interpreter):
    model, labels = network(), np.where(np.arange(21) % 7 < 3, -100, Y)
    for size in (2, 8):
        found = lz.evaluate(model, (X, labels), loss=loss, batch_size=size)
        assert found["loss"] == pytest.approx(loss(model(X), lz.tensor(labels)).item(), abs=1e-6)


def test_inference_is_in_eval_mode_without_history_and_restores_each_mode(interpreter):
    model, modes = network(nn.Dropout(), nn.Dropout().eval()), []
    model.register_forward_hook(lambda m, x, y: modes.append((m[1].training, y.requires_grad)))
    state = lz.get_rng_state().numpy()
    lz.evaluate(model, (X, Y), [Accuracy()])
    lz.predict(model, X)
    with pytest.raises(lz.ShapeError):
        lz.predict(model, X[:, :2])
    assert modes == [(False, False)] * 2
    assert [layer.training for layer in model] == [True, True, False, True, True]
    assert_array_equal(lz.get_rng_state().numpy(), state)


def test_predict_keeps_the_order_of_any_kind_of_data(interpreter):
    model = network()
    expected = model(X).numpy()
    shuffling = DataLoader((X, Y), 4, shuffle=True, drop_last=True)
    for data in (X.astype(np.float64), (X, Y), shuffling, iter([X[:5], X[5:]]), [[X, Y]]):
        assert_allclose(lz.predict(model, data), expected, atol=1e-6, strict=True)


def test_predict_with_several_inputs_and_outputs(interpreter):
    class Pair(nn.Module):
        def forward(self, a, b):
            return a + b, a * b

    for data in ((Y, Y), (Y, Y, X)):
        assert_array_equal(lz.predict(Pair(), data, batch_size=5), (Y + Y, Y * Y))
    with pytest.raises(lz.ShapeError, match="a row for each sample"):
        lz.predict(Classifier(), (X, Y))


def test_predict_asks_whether_an_optional_argument_is_an_input(interpreter):
    class Masked(nn.Module):
        def forward(self, x, mask=None):
            return x if mask is None else x * mask

    with pytest.raises(TypeError, match="targets=False if it is an input"):
        lz.predict(Masked(), (X, X > 0))
    assert_array_equal(lz.predict(Masked(), (X, X > 0), targets=False), X * (X > 0))
    assert_array_equal(lz.predict(Masked(), (X, Y), targets=True), X)
    with pytest.raises(lz.ShapeError, match="a row for each sample"):
        lz.predict(nn.Sequential(lambda x: x.T), X)


def test_inference_goes_through_a_subclass_and_follows_a_listed_sampler(interpreter):
    class Negated(DataLoader):
        def __iter__(self):
            return ((-x, y) for x, y in super().__iter__())

    class Wrapping(DataLoader):
        def __init__(self, inner):
            self.inner = inner

        def __iter__(self):
            return iter(self.inner)

    class Endless(DataLoader):
        def __len__(self):
            return 1

        def __iter__(self):
            return itertools.islice(super().__iter__(), 1)

    assert_array_equal(
        lz.predict(nn.Identity(), Endless(X, batch_sampler=itertools.repeat([3]))), X[3:4]
    )
    model, state = nn.Identity(), lz.get_rng_state().tolist()
    assert_array_equal(lz.predict(model, Negated((X, Y), 4, True, drop_last=True)), -X)
    assert_array_equal(lz.predict(model, DataLoader(X, 2, sampler=[7, 2, 7])), X[[7, 2, 7]])
    assert_array_equal(lz.predict(model, Wrapping([(X, Y)])), X)
    assert lz.get_rng_state().tolist() == state


def test_threads_that_predict_with_one_model_all_see_eval_mode():
    inside, first_is_done, results = threading.Event(), threading.Event(), []

    def second():
        results.append(lz.predict(model, X[:2]))

    def overlap(x):
        if len(x) == 1:
            thread.start()
            assert inside.wait(30)
        else:
            inside.set()
            assert first_is_done.wait(30)
        return x

    model, thread = nn.Sequential(overlap, nn.Dropout()), threading.Thread(target=second)
    lz.predict(model, X[:1])
    first_is_done.set()
    thread.join()
    assert_array_equal(results, [X[:2]])
    assert all(module.training for module in model.modules())
