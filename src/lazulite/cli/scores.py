"""What `lazulite train` ends with: a model, and its scores beside those of a constant guess."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

import lazulite as lz
from lazulite import metrics
from lazulite.models.predictor import Predictor
from lazulite.models.processing import Array, Quantity
from lazulite.train import History

_UNEVEN = 1.5  # times as many samples in the commonest class as in the rarest


class Trained(NamedTuple):
    model: Predictor
    history: History
    origin: str  # what the saved weights come from
    scores: list[str]


def class_scores(logits: Array, labels: Array, known: Array, names: Sequence[str]) -> list[str]:
    """The lines to print for held-out `labels`. The guess is the commonest of the `known` ones."""
    counts = np.bincount(known, minlength=len(names))
    uneven, rarest = counts.max() >= _UNEVEN * counts.min(), int(counts.argmin())

    def scores(logits: Array) -> dict[str, float]:
        chosen: list[metrics.Metric] = [metrics.Accuracy(), metrics.F1("macro")]
        chosen += [metrics.AUC(), metrics.Recall("macro")] if uneven else []
        return _measured(chosen, logits, labels)

    guess = np.zeros_like(logits)
    guess[:, counts.argmax()] = 1
    lines = [
        _line("Validation", scores(logits)),
        _line(f"A constant guess, {names[int(counts.argmax())]!r:.80}", scores(guess)),
    ]
    if uneven:
        found = logits.argmax(1)[labels == rarest] == rarest
        recall = f"recall {found.mean():.4f} on {len(found):,}" if len(found) else "none"
        lines.append(f"The rarest class, {names[rarest]!r:.80}: {recall} held out")
    return lines


def quantity_scores(outputs: Array, values: Array, target: Quantity) -> list[str]:
    """The lines to print for held-out `values`. Both arrays are in the target's scale."""

    def scores(outputs: Array) -> dict[str, float]:
        found = _measured([metrics.R2(), metrics.MAE(), metrics.RMSE()], outputs, values)
        return found | {name: found[name] * target.scale for name in ("mae", "rmse")}

    return [
        _line("Validation", scores(outputs[:, 0])),
        _line(f"A constant guess, {target.mean:.6g}", scores(np.zeros_like(values))),
    ]


def _measured(chosen: Sequence[metrics.Metric], outputs: Array, truth: Array) -> dict[str, float]:
    for metric in chosen:
        metric.update(lz.tensor(outputs, dtype=lz.float32), lz.tensor(truth))
    return {metric.name: metric.compute() for metric in chosen}


def _line(title: str, scores: Mapping[str, float]) -> str:
    return f"{title}: " + "  ".join(f"{name} {value:.4f}" for name, value in scores.items())
