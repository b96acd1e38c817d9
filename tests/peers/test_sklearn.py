"""scikit-learn's estimator checks, on the default network."""

import pytest
from sklearn.utils.estimator_checks import check_estimator

from lazulite.sklearn import Classifier, Regressor


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [Classifier, Regressor])
def test_the_estimator_checks(kind, interpreter):
    check_estimator(kind(epochs=2))
