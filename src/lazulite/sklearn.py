"""A classifier and a regressor with scikit-learn's interface. They need the `sklearn` extra."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable
from typing import Any, Self

import numpy as np

import lazulite as lz
from lazulite import nn, optim
from lazulite.core.extras import require
from lazulite.data import DataLoader, Table
from lazulite.data import TableEncoder as TableEncoder
from lazulite.data.features import mean_and_scale
from lazulite.data.splitting import time_order
from lazulite.data.table import as_table
from lazulite.models import fit_table_network
from lazulite.models.processing import Array, outputs_of
from lazulite.nn import functional as F
from lazulite.ops.generators import drawing_from, next_key

require("sklearn", "sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin  # noqa: E402
from sklearn.utils import check_random_state, multiclass, validation  # noqa: E402

__all__ = ["Classifier", "Regressor", "TableEncoder"]


class _Estimator(BaseEstimator):
    def __init__(
        self,
        module: nn.Module | Callable[[int], nn.Module] | None = None,
        *,
        epochs: int | None = None,
        batch_size: int | None = None,
        lr: float | None = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.module = module
        self.epochs = epochs
        self.batch_size = batch_size
        self.lr = lr
        self.random_state = random_state
        self.verbose = verbose

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.module is None
        return tags

    def _checked(self, X: Any, y: Any, numeric: bool) -> tuple[Any, Array]:
        """The training data: a table for the default network, and an array for a module."""
        if self._is_table(X):
            y = validation.validate_data(self, y=y, y_numeric=numeric)
            validation.check_consistent_length(X, y)
            return self._rows(X, reset=True), y
        X, y = validation.validate_data(
            self, X, y, y_numeric=numeric, ensure_min_samples=2, **self._array_checks()
        )
        return self._from_array(X), y

    def _rows(self, X: Any, reset: bool) -> Any:
        if not self._is_table(X):
            return self._from_array(
                validation.validate_data(self, X, reset=reset, **self._array_checks())
            )
        validation.validate_data(self, X, reset=reset, skip_check_array=True)
        table = as_table(X)
        return table if self._names() == table.names else table.renamed(self._names())

    def _is_table(self, X: Any) -> bool:
        return self.module is None and hasattr(X, "columns")

    def _array_checks(self) -> dict[str, Any]:
        if self.module is None:
            return {"ensure_all_finite": "allow-nan"}
        return {"allow_nd": True, "dtype": [np.float32, np.int64]}

    def _from_array(self, X: Array) -> Any:
        if self.module is not None:
            return X
        return Table(dict(zip(self._names(), X.astype(np.float64).T, strict=True)))

    def _names(self) -> list[str]:
        numbered = [f"x{place}" for place in range(self.n_features_in_)]
        return list(getattr(self, "feature_names_in_", numbered))

    def _fit(self, rows: Any, y: Array, classes: int | None) -> None:
        given = self.random_state is not None
        seed = int(check_random_state(self.random_state).randint(2**31)) if given else next_key()
        with drawing_from(lz.Generator().manual_seed(seed)):
            fit = self._fit_default if self.module is None else self._fit_module
            self.module_, self.history_ = fit(rows, y, classes)

    def _fit_default(self, rows: Table, y: Array, classes: int | None) -> tuple[nn.Module, Any]:
        if timed := time_order(rows):
            rows, y = rows.take(timed[1]), y[timed[1]]
        self.encoder_ = TableEncoder.fit(rows)
        return fit_table_network(
            self.encoder_.encode(rows),
            y,
            classes,
            vocabulary=self.encoder_.vocabulary,
            ordered=bool(timed),
            epochs=self.epochs,
            batch_size=self.batch_size,
            lr=self.lr,
            progress=self.verbose,
        )

    def _fit_module(self, X: Array, y: Array, classes: int | None) -> tuple[nn.Module, Any]:
        outputs, given = classes or 1, self.module
        assert given is not None
        module = copy.deepcopy(given) if isinstance(given, nn.Module) else given(outputs)
        X = _for_module(module, X)
        shape = outputs_of(module, [X[:2]]).shape
        if shape != (2, outputs) and (classes or shape != (2,)):
            raise ValueError(f"for 2 samples the module must give (2, {outputs}), not {shape}.")
        epochs = 50 if self.epochs is None else self.epochs
        lr = 0.01 if self.lr is None else self.lr
        batches = DataLoader((X, y), self.batch_size or 64, shuffle=True)
        optimizer = optim.AdamW(module, lr)
        schedule = optim.lr_scheduler.OneCycleLR(optimizer, lr, epochs * len(batches))
        loss = F.cross_entropy if classes else lambda output, y: F.mse_loss(output.flatten(), y)
        history = lz.fit(
            module, batches, loss, optimizer, epochs, scheduler=schedule, progress=self.verbose
        )
        return module.eval(), history

    def _outputs(self, X: Any) -> Array:
        validation.check_is_fitted(self, "module_")
        rows = self._rows(X, reset=False)
        if self.module is None:
            self.encoder_.check(rows, warnings.warn)
        arrays = (
            self.encoder_.encode(rows) if self.module is None else [_for_module(self.module_, rows)]
        )
        # In float32 a row's last digits depend on its batch, which scikit-learn does not allow.
        exact = copy.deepcopy(self.module_).cpu().double()
        wide = [x.astype(np.float64) if x.dtype.kind == "f" else x for x in arrays]
        return outputs_of(exact, wide).reshape(len(arrays[0]), -1)


def _for_module(module: nn.Module, X: Array) -> Array:
    """As float32, unless these are whole numbers that an embedding could look up."""
    embeds = any(isinstance(layer, nn.Embedding) for layer in module.modules())
    return X if embeds else X.astype(np.float32)


class Classifier(ClassifierMixin, _Estimator):
    """A network that predicts classes, for pipelines, searches and cross-validation.

        model = lazulite.sklearn.Classifier(random_state=0).fit(frame, labels)
        model.predict_proba(new_frame)

    Args:
        module: by default the network of `lazulite train`, which takes arrays, and data frames
            with gaps, dates and text. Or your own, which gets the array as it is and gives a logit
            for each class: a module, which is copied, or a function from the number of outputs to
            a module. The trained one is `module_`.
        epochs, batch_size, lr: by default they follow the size of the data. For your own module
            they are 50, 64 and 0.01, for AdamW on a one-cycle schedule.
        random_state: a seed. Without one, the run follows `lz.manual_seed`.
        verbose: whether to show progress.
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Train a new network."""
        rows, y = self._checked(X, y, numeric=False)
        multiclass.check_classification_targets(y)
        self.classes_, numbers = np.unique(y, return_inverse=True)
        self._fit(rows, numbers, len(self.classes_))
        return self

    def predict_proba(self, X: Any) -> Array:
        """The probability of each of `classes_`, for each sample."""
        logits = self._outputs(X)
        odds = np.exp(logits - logits.max(1, keepdims=True))
        return odds / odds.sum(1, keepdims=True)

    def predict(self, X: Any) -> Array:
        """The likeliest class for each sample."""
        best = self._outputs(X).argmax(1)
        return self.classes_[best]


class Regressor(RegressorMixin, _Estimator):
    """A network that predicts a number. It takes the same settings as `Classifier`.

    The network has one output, and learns the target in standard deviations from its mean.
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Train a new network."""
        rows, y = self._checked(X, y, numeric=True)
        self.mean_, self.scale_ = mean_and_scale(y.astype(np.float64))
        self._fit(rows, ((y - self.mean_) / self.scale_).astype(np.float32), None)
        return self

    def predict(self, X: Any) -> Array:
        """The number for each sample."""
        return self._outputs(X)[:, 0] * self.scale_ + self.mean_
