"""A resumed run follows a script that has changed, or is refused with the cause."""

import shutil

import numpy as np
import pytest
from PIL import Image

import lazulite as lz
from lazulite import nn, optim
from lazulite.data import DataLoader, ImageFolder, Subset, SubsetRandomSampler, TensorDataset
from lazulite.data import transforms as T
from lazulite.files import FormatError
from lazulite.nn import functional as F
from lazulite.optim import lr_scheduler as schedules
from lazulite.train.fingerprint import differ, fingerprint

pytestmark = pytest.mark.usefixtures("interpreter")

X = np.random.default_rng(0).normal(size=(12, 3)).astype(np.float32)
Y = X.argmax(1)


class Rates(lz.train.Callback):
    def __init__(self):
        self.used = []

    def after_step(self, run):
        self.used.append(run.optimizer.lr)


def rates(folder, epochs, schedule=None, data=(X, Y), kind=optim.SGD, lr=0.1, **options):
    """The learning rate that each step leaves. An epoch is one step."""
    lz.manual_seed(0)
    model, seen = nn.Linear(3, 3), Rates()
    opt = kind(model, lr=lr)
    options["callbacks"] = [seen, *options.get("callbacks", ())]
    options |= {"scheduler": schedule and schedule(opt, epochs), "progress": False}
    lz.fit(model, data, F.cross_entropy, opt, epochs, checkpoint=folder, resume=True, **options)
    return seen.used


SCHEDULES = {
    "none": None,
    "cosine": schedules.CosineAnnealingLR,
    "cycle": lambda opt, epochs: schedules.OneCycleLR(opt, opt.lr, epochs + 1),
    "function": lambda opt, epochs: schedules.LambdaLR(opt, lambda epoch: 1 - epoch / epochs),
    "plateau": lambda opt, epochs: schedules.ReduceLROnPlateau(opt, patience=0, threshold=0.9),
    "steps": lambda opt, epochs: schedules.StepLR(opt, 2, 0.5),
}


@pytest.mark.parametrize("lr", [0.1, 0.01])
@pytest.mark.parametrize("name", SCHEDULES)
def test_more_epochs_and_another_rate_go_on_as_that_script_would(name, lr, tmp_path):
    rates(tmp_path / "resumed", 4, SCHEDULES[name])
    expected = rates(tmp_path / "whole", 8, SCHEDULES[name], lr=lr)[4:]
    assert rates(tmp_path / "resumed", 8, SCHEDULES[name], lr=lr) == pytest.approx(expected)
    assert rates(tmp_path / "resumed", 8, SCHEDULES[name], lr=lr) == []


def test_a_rate_that_a_callback_moved_is_kept(tmp_path):
    def halve(run):
        run.optimizer.lr /= 2

    found = [rates(tmp_path, epochs, callbacks=[halve]) for epochs in (1, 2, 3)]
    assert found == [[0.1], [0.05], [0.025]]


def test_the_same_objects_resume_after_a_failure(tmp_path):
    model, seen, failing = nn.Linear(3, 3), Rates(), [5, 8]
    opt = optim.SGD(model, lr=1)
    options = {"scheduler": schedules.ExponentialLR(opt, 0.5), "schedule_every": "step"}

    class Failing(lz.train.Callback):
        def after_step(self, run):
            if run.step in failing:
                raise OSError(failing.pop(0))

    def attempt():
        settings = {"checkpoint": tmp_path, "resume": True, "callbacks": [seen, Failing()]}
        lz.fit(model, (X, Y), F.cross_entropy, opt, 3, batch_size=4, **options, **settings)

    for _ in range(2):
        with pytest.raises(OSError, match="[58]"):
            attempt()
    assert seen.used == [0.5**n for n in (1, 2, 3, 4, 5, 4, 5, 6, 7, 8)]
    opt.lr = 1e-9
    with pytest.raises(FormatError, match="learning rate was changed after"):
        attempt()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"kind": optim.Adam}, "optimizer was SGD, and is now Adam"),
        ({"schedule": SCHEDULES["cosine"]}, "scheduler was None, and is now CosineAnnealingLR"),
        ({"data": (X[::-1], Y[::-1])}, "other data"),
        ({"data": (X, Y % 2)}, "other data"),
        ({"validation": (X + 1, Y)}, "other validation data"),
        ({"early_stopping": lz.train.EarlyStopping(9, "loss")}, "monitor was val_loss"),
        ({"epochs": 1}, "has done 2 epochs"),
        (
            {"epochs": 2, "lr": 0.5, "accumulate": 2},
            "no step would use the change in accumulate, lr",
        ),
    ],
)
def test_another_run_is_refused(change, cause, tmp_path):
    options = {"validation": (X, Y), "early_stopping": 9}
    rates(tmp_path, 2, **options)
    with pytest.raises(FormatError, match=cause):
        rates(tmp_path, **{"epochs": 3, **options, **change})


def test_more_patience_and_a_new_metric_are_followed(tmp_path):
    def steps(patience, **options):
        stopping = lz.train.EarlyStopping(patience, min_delta=100)
        return len(rates(tmp_path, 9, early_stopping=stopping, **options))

    assert [steps(2), steps(2), steps(3, metrics=lz.metrics.Accuracy())] == [3, 0, 1]
    accuracy = lz.load(tmp_path / "checkpoint.safetensors")["history"]["accuracy"]
    assert np.isnan(accuracy).tolist() == [True, True, True, False]


class Augmented:
    def __init__(self, labels):
        self.labels, self.rng = labels, np.random.default_rng()

    def __len__(self):
        return 12

    def __getitem__(self, i):
        return {"x": X[i] + self.rng.normal(), "noise": lz.rand(2), "y": self.labels[i]}


def test_data_is_told_apart_by_its_contents_and_not_by_its_rounding_or_augmentation(tmp_path):
    for name in ("first/cat/1.png", "second/cat/2.png"):
        (tmp_path / name).parent.mkdir(parents=True)
        Image.fromarray(np.eye(4, dtype=np.uint8)).save(tmp_path / name)
    shutil.copytree(tmp_path / "first", tmp_path / "moved")
    photos = [
        ImageFolder(tmp_path / name, T.RandomCrop(2)) for name in ("first", "moved", "second")
    ]
    whole = TensorDataset(X, Y)
    cases = [
        map(DataLoader, photos),
        map(DataLoader, [X, X * np.float32(1 + 1e-6), -X]),
        map(DataLoader, map(Augmented, [Y, Y, Y[::-1]])),
        [DataLoader(Subset(whole, rows)) for rows in ([0, 1], [0, 1], [1, 2])],
        [DataLoader(whole, sampler=SubsetRandomSampler(rows)) for rows in ([0, 1], [1, 0], [1, 2])],
        [[(X, Y)], [(lz.tensor(X), Y)], [(X, Y + 1)]],
    ]
    for case in cases:
        first, alike, other = map(fingerprint, case)
        assert (differ(first, alike), differ(first, other)) == (False, True)
