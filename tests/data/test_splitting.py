"""Holding out a part of each kind of data."""

import numpy as np
import pandas as pd
import pytest

import lazulite as lz
from lazulite.data import ConcatDataset, Subset, Table, TensorDataset, random_split, split
from lazulite.data.splitting import time_order

LABELS = np.repeat([0, 1, 2], [50, 40, 10])  # sorted by class
ROWS = np.arange(100)


class Labelled:
    targets = LABELS.tolist()

    def __len__(self):
        return 100


KINDS = {
    "arrays": ((ROWS, LABELS), {}, lambda part: part[0]),
    "one-hot": ((ROWS, np.eye(3)[LABELS]), {}, lambda part: part[0]),
    "frames": ((pd.Series(ROWS), pd.Series(LABELS).map(str)), {}, lambda part: part[0]),
    "given": (ROWS, {"stratify": LABELS}, lambda part: part),
    "pairs": (list(zip(ROWS, LABELS, strict=True)), {}, lambda part: part.indices),
    "targets": (Subset(Labelled(), ROWS), {}, lambda part: part.indices),
    "table": (Table({"n": ROWS, "y": LABELS}), {"stratify": "y"}, lambda part: part["n"]),
}


@pytest.mark.parametrize("kind", KINDS)
def test_sorted_data_is_shuffled_and_stratified(kind):
    data, options, rows_of = KINDS[kind]
    rest, held = (np.asarray(rows_of(part), int) for part in split(data, **options))
    assert sorted([*rest, *held]) == list(ROWS)
    assert np.bincount(LABELS[held]).tolist() == [10, 8, 2]
    assert (np.diff(LABELS[rest]) < 0).sum() > 10


def test_tensors():
    for data in (lz.tensor(ROWS), lz.tensor(LABELS)), TensorDataset(ROWS, LABELS):
        _, held = split(data, 0.1)
        labels = held[1].tolist() if isinstance(data, tuple) else [int(y) for _, y in held]
        assert np.bincount(labels).tolist() == [5, 4, 1]


def test_each_class_is_in_proportion_for_any_sizes():
    rng = np.random.default_rng(0)
    for _ in range(200):
        labels = rng.integers(0, 5, rng.integers(2, 60))
        (_, rest), (_, held) = split((labels, labels), rng.uniform(0.01, 0.99))
        assert min(len(rest), len(held)) > 0
        fair = np.bincount(labels, minlength=5) * len(held) / len(labels)
        assert np.abs(np.bincount(held, minlength=5) - fair).max() < 1


def test_a_split_follows_the_seed():
    def held(seed):
        return split(ROWS, generator=lz.Generator().manual_seed(seed))[1].tolist()

    assert held(1) == held(1) != held(2)


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="between 0 and 1, not 20"):
        split(ROWS, 20)
    with pytest.raises(ValueError, match="two samples or more"):
        split(ROWS[:1])
    with pytest.raises(ValueError, match="needs 100 labels"):
        split(ROWS, stratify=[1, 2])


@pytest.mark.parametrize(
    ("lengths", "sizes"), [([7, 0, 3], [7, 0, 3]), ([0.35, 0.35, 0.3], [4, 3, 3]), ([1], [10])]
)
def test_random_parts_join_up_to_the_whole(lengths, sizes):
    parts = random_split(range(10), lengths)
    whole = ConcatDataset(parts)
    assert [len(part) for part in parts] == sizes
    assert sorted(whole) == list(range(10)) != list(whole)
    assert whole[-1] == parts[-1][-1]


@pytest.mark.parametrize("lengths", [[7, 2], [11, -1], [0.5, 0.4], [4.5, 5.5], []])
def test_lengths_must_add_up(lengths):
    with pytest.raises(ValueError, match="neither shares"):
        random_split(range(10), lengths)


DAYS = np.datetime64("2024-01-01") + np.arange(30)


@pytest.mark.parametrize(
    ("columns", "first"),
    [
        ({"day": DAYS}, [0, 1]),
        ({"day": DAYS[::-1]}, [29, 28]),
        ({"day": np.tile(DAYS, 3)}, [0, 30]),
        ({"day": [*DAYS[:9], None, *DAYS[9:]]}, [0, 1]),
        ({"year": np.repeat([2001, 2002, 2003], 5)}, [0, 1]),
        ({"day": np.random.default_rng(0).permutation(DAYS)}, None),
        ({"month": np.tile(np.arange(1, 13), 5)}, None),
        ({"height": np.arange(30)}, None),
    ],
)
def test_time_order(columns, first):
    found = time_order(Table(columns))
    assert (found and found[1][:2].tolist()) == first
