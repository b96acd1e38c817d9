"""Turning a table into a matrix of features, in a way that is learnt from the training rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import wraps
from typing import Any, Literal, Self

import numpy as np

from lazulite.data.features import Categorical, Hashed, Report, Rule, Scaled, Tokens, learn
from lazulite.data.table import Table, as_table

TEXT_WIDTH = 1024  # the features that `transform` folds the terms of one column of text into


class _AlsoOnTheClass:
    """A method that, called on the class, works on a new instance."""

    def __init__(self, method: Callable[..., TableEncoder]) -> None:
        self.method, self.__doc__ = method, method.__doc__

    def __get__(self, instance: Any, owner: type) -> Callable[..., TableEncoder]:
        if instance is not None:
            return self.method.__get__(instance)

        @wraps(self.method.__get__(owner))
        def on_new(*args: Any, **kwargs: Any) -> TableEncoder:
            given = args and isinstance(args[0], owner)
            return self.method(*args, **kwargs) if given else self.method(owner(), *args, **kwargs)

        return on_new


@dataclass(repr=False)
class TableEncoder:
    """Scales numbers, gives dates their cycles, marks gaps, and encodes categories and free text.

        encoder = TableEncoder.fit(train.drop("species"))
        x = encoder.transform(validation)          # float32, (rows, len(encoder.features))
        encoder.ignored                            # {"tag": "an identifier", ...}
        same = TableEncoder.from_dict(json.loads(json.dumps(encoder.to_dict())))

    Both take a `Table`, a data frame, a dictionary of lists or records. `transform` finds its
    columns by name, and needs none of those that were ignored. `TableEncoder()` is also a step
    for a scikit-learn `Pipeline`.
    """

    columns: list[Rule] = field(default_factory=list)
    ignored: dict[str, str] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)  # the training table's own marks for gaps
    version: Literal[2] = 2

    def __repr__(self) -> str:
        return f"TableEncoder({', '.join(column.name for column in self.columns)})"

    @_AlsoOnTheClass
    def fit(self, table: Any, y: Any = None) -> TableEncoder:
        """Learn from these rows. Columns that are constant or name their rows are left out."""
        table = as_table(table)
        if not len(table):
            raise ValueError("the table has no rows to learn from.")
        learnt = {name: learn(table, name) for name in table.names}
        ignored = {name: why for name, why in learnt.items() if isinstance(why, str)}
        if len(ignored) == len(learnt):
            reasons = "; ".join(f"{name!r} is {why}" for name, why in list(ignored.items())[:10])
            raise ValueError(f"the table has no column to learn from: {reasons or 'none is left'}.")
        self.columns = [rule for rule in learnt.values() if not isinstance(rule, str)]
        self.ignored, self.missing = ignored, table.missing
        return self

    @property
    def features(self) -> list[str]:
        """A name for each column of the matrix."""
        terms = [f"{c.name} terms {i}" for c in self._texts() for i in range(_folded_width(c))]
        return self.dense_features + terms

    @property
    def dense_features(self) -> list[str]:
        """A name for each column of the matrix that `encode` gives."""
        return [feature for column in self.columns for feature in column.features]

    @property
    def vocabulary(self) -> int:
        """How many different tokens `encode` can give."""
        return sum(column.vocabulary for column in self.columns)

    def transform(self, table: Any) -> np.ndarray:
        """The table's rows as a float32 matrix. Rare categories count as unknown."""
        table = self._table(table)
        matrix, start = self._dense(table, len(self.features)), len(self.dense_features)
        for column in self._texts():
            (ids, weights), width = column.tokens(table), _folded_width(column)
            signs = 1 - 2 * (ids // width % 2)  # so that terms which share a feature do not add up
            np.add.at(matrix, (np.arange(len(ids))[:, None], start + ids % width), weights * signs)
            start += width
        return matrix

    def encode(self, table: Any) -> tuple[np.ndarray, ...]:
        """The arguments of a `TableNetwork`: a matrix and, for any tokens, ids and weights.

        Unlike `transform`, this keeps each term of a text and each rare category apart.
        """
        table = self._table(table)
        matrix, parts, start = self._dense(table, len(self.dense_features)), [], 0
        for column in self.columns:
            if column.vocabulary and not isinstance(column, Scaled):
                ids, weights = column.tokens(table)
                parts.append(Tokens(ids + start, weights))
                start += column.vocabulary
        return matrix, *map(np.hstack, zip(*parts, strict=True))

    def check(self, table: Any, report: Report) -> None:
        """Give `report` a sentence on each column with unseen categories, or with new gaps.

        It raises if nearly every value is new, in a column that had only a few categories.
        """
        table = self._table(table)
        for column in self.columns:
            column.check(table, report)

    def to_dict(self) -> dict[str, Any]:
        """All that was learnt, as plain data for JSON."""
        return asdict(self)

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        """The encoder that `to_dict` describes."""
        try:
            data = migrated(data)
            if data["version"] != cls.version:
                raise ValueError(f"this TableEncoder is of version {data['version']!r:.20}.")
            columns = [_rule_of(column)(**column) for column in data["columns"]]
            return cls(columns, dict(data["ignored"]), list(data["missing"]))
        except (KeyError, TypeError) as error:
            raise ValueError(f"this does not describe a TableEncoder: {error}") from None

    def fit_transform(self, table: Any, y: Any = None) -> np.ndarray:
        """`fit`, and then `transform` of the same rows."""
        table = as_table(table)
        return self.fit(table).transform(table)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The `features`, for scikit-learn."""
        return np.array(self.features, object)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The settings, for scikit-learn. There are none."""
        return {}

    def set_params(self) -> Self:
        """Change no setting, for scikit-learn."""
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return bool(self.columns)

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, Tags, TargetTags, TransformerTags

        takes = InputTags(allow_nan=True, categorical=True, string=True)
        return Tags(None, TargetTags(False), TransformerTags(["float32"]), input_tags=takes)

    def _table(self, data: Any) -> Table:
        if not self.columns:
            raise ValueError("this TableEncoder has learnt nothing yet: call fit first.")
        return as_table(data).with_missing(self.missing)

    def _texts(self) -> list[Hashed]:
        return [column for column in self.columns if isinstance(column, Hashed)]

    def _dense(self, table: Table, width: int) -> np.ndarray:
        matrix, start = np.zeros((len(table), width), np.float32), 0
        for column in self.columns:
            stop = start + len(column.features)
            column.write(table, matrix[:, start:stop])
            start = stop
        return matrix


def migrated(data: dict[str, Any]) -> dict[str, Any]:
    """A description in today's form. One of version 1, which has no number, keeps its features."""
    if "version" in data:
        return data
    for_text = {"rare": [], "exact": [], "loose": "case"}
    for_others = {"spelling": "", "unit": "", "cycles": []}
    columns = [c | (for_text if c["kind"] == "text" else for_others) for c in data["columns"]]
    return data | {"columns": columns, "missing": [], "version": 2}


def _rule_of(column: dict[str, Any]) -> type[Rule]:
    return Scaled if column["kind"] != "text" else Hashed if "buckets" in column else Categorical


def _folded_width(column: Hashed) -> int:
    return min(column.vocabulary, TEXT_WIDTH)
