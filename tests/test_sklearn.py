"""The estimators pass scikit-learn's own checks, and work in its pipelines."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import lazulite as lz
from lazulite import nn
from lazulite.data import TableEncoder
from lazulite.sklearn import Classifier, Regressor

pytestmark = pytest.mark.usefixtures("interpreter")


def frame(count, seed=0):
    """A row is urgent if its note says so and it is heavy."""
    rng = np.random.default_rng(seed)
    hurry, mass = rng.random(count) < 0.5, rng.choice([1.0, 2, 8, 9, np.nan], count)
    notes = [f"box {rng.integers(999)} can go {'now' if x else 'later'}" for x in hurry]
    return pd.DataFrame({"note": notes, "mass": mass}), (hurry & (mass > 5)).astype(int)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [Classifier, Regressor])
def test_the_estimator_checks_with_a_module(kind):
    """tests/peers runs them on the default network, which takes longer."""
    check_estimator(kind(nn.Linear, epochs=4, lr=0.3))


def test_the_default_network_takes_a_frame():
    model = Classifier(epochs=15, random_state=0).fit(*frame(120))
    assert model.score(*frame(60, seed=1)) > 0.95
    assert model.feature_names_in_.tolist() == ["note", "mass"]


def test_a_module_is_copied_and_its_outputs_are_checked():
    x = np.random.default_rng(0).normal(size=(64, 2, 3))
    y = 1000 + 50 * x[:, 0, 1]
    module = nn.Sequential(nn.Flatten(), nn.Linear(6, 1))
    before = module[1].weight.tolist()
    assert Regressor(module, lr=0.1).fit(x, y).score(x, y) > 0.99
    assert module[1].weight.tolist() == before
    with pytest.raises(ValueError, match=r"must give \(2, 2\), not \(2, 1\)"):
        Classifier(module).fit(x, y > 1000)


def test_the_encoder_in_a_pipeline():
    pipeline = make_pipeline(TableEncoder(), LogisticRegression(C=100))
    assert cross_val_score(pipeline, *frame(150), cv=2).min() > 0.9
    x, y = frame(50)
    steps = pipeline.fit(x, y)[:-1]
    assert steps.transform(x).shape == (50, len(steps.get_feature_names_out()))


def test_it_loads_only_when_it_is_used():
    assert lz.sklearn.Classifier is Classifier
    script = "import sys, lazulite.cli; sys.exit('sklearn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
