"""Pictures of training curves, confusion matrices and images, drawn with matplotlib.

Each function returns the figure. With a `path` it saves it there, in the format that the suffix
names, and needs no display. Without one, the figure is pyplot's: a notebook shows it, and so does
`plt.show()`.
"""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from lazulite.core.extras import require
from lazulite.report.images import as_array, pixels

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Destination = str | os.PathLike[str] | None

_MOST_NUMBERED = 20  # classes; past this, neither counts nor every name would be legible
_MOST_IMAGES = 256  # each takes its own axes, and so some 10 ms


@contextmanager
def _figure(width: float, height: float, path: Destination) -> Iterator[Figure]:
    matplotlib = require("matplotlib", "plot")
    # The first figure loads the back end, whose settings must outlast the block below: a notebook's
    # turns on interactive mode, without which it shows no figure by itself.
    if path is None:
        make = require("matplotlib.pyplot", "plot").figure
    else:
        make = require("matplotlib.figure", "plot").Figure
    figure = make(figsize=(width, height), layout="constrained")
    # Names are the user's text: "$5 to $10" is no formula.
    with matplotlib.rc_context({"text.parse_math": False}):
        yield figure
        if path is not None:
            figure.savefig(path)


def plot_history(curves: Mapping[str, Sequence[float]], path: Destination = None) -> Figure:
    """Draw values by epoch, with a panel for each: "loss" shares one with "val_loss"."""
    panels: dict[str, dict[str, Sequence[float]]] = {}
    for key, values in curves.items():
        name = key.removeprefix("val_")
        panels.setdefault(name, {})["training" if name == key else "validation"] = values
    if not any(map(len, curves.values())):
        raise ValueError("plot_history: there is no epoch to draw.")

    columns = min(len(panels), 3)
    rows = math.ceil(len(panels) / columns)
    with _figure(4.2 * columns, 3.2 * rows, path) as figure:
        for position, (name, lines) in enumerate(panels.items(), 1):
            axes: Any = figure.add_subplot(rows, columns, position, title=name, xlabel="epoch")
            for part, values in lines.items():
                epochs = range(1, len(values) + 1)
                color = "C0" if part == "training" else "C1"
                axes.plot(epochs, values, ".-" if len(values) < 50 else "-", c=color, label=part)
            axes.locator_params(axis="x", integer=True, min_n_ticks=1)
            axes.spines[["top", "right"]].set_visible(False)
            axes.grid(alpha=0.25)
            axes.legend(frameon=False)
    return figure


def plot_confusion_matrix(
    matrix: Any, classes: Sequence[str] | None = None, path: Destination = None
) -> Figure:
    """Draw a square of counts, with a row for each true class and a column for each predicted one.

    A cell's shade is its share of its row, so that a rare class shows as well as a common one.
    """
    counts = as_array(matrix)
    if counts.ndim != 2 or counts.shape[0] != counts.shape[1] or counts.size == 0:
        raise ValueError(f"plot_confusion_matrix: expected a square, not the shape {counts.shape}.")
    size = len(counts)
    names = [str(name) for name in (range(size) if classes is None else classes)]
    if len(names) != size:
        raise ValueError(f"plot_confusion_matrix: {len(names)} names for {size} classes.")
    totals = counts.sum(1, keepdims=True)
    shares = counts / np.where(totals == 0, 1, totals)

    side = 3 + 0.3 * min(size, _MOST_NUMBERED)
    with _figure(side, side, path) as figure:
        axes = figure.add_subplot(xlabel="predicted", ylabel="true")
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        step = math.ceil(size / _MOST_NUMBERED)
        axes.set_yticks(range(0, size, step), names[::step])
        axes.set_xticks(
            range(0, size, step), names[::step], rotation=45, ha="right", rotation_mode="anchor"
        )
        if size <= _MOST_NUMBERED:
            for (row, column), count in np.ndenumerate(counts):
                text = f"{count:.0f}" if count == round(count) else f"{count:.2f}"
                color = "white" if shares[row, column] > 0.5 else "black"
                axes.text(column, row, text, color=color, size=8, ha="center", va="center")
    return figure


def plot_images(
    images: Any,
    titles: Sequence[str] | None = None,
    path: Destination = None,
    *,
    columns: int = 8,
    colors: Sequence[str] | None = None,
    dataformats: str = "NCHW",
) -> Figure:
    """Draw a grid of up to 256 images, each under its title. `colors` are those of the titles."""
    shown = pixels(images, dataformats)
    if len(shown) > _MOST_IMAGES:
        raise ValueError(f"plot_images: a grid holds {_MOST_IMAGES} images, not {len(shown):,}.")
    if columns < 1:
        raise ValueError(f"plot_images: columns must be at least 1, not {columns}.")
    for name, given in (("titles", titles), ("colors", colors)):
        if given is not None and len(given) != len(shown):
            raise ValueError(f"plot_images: {len(given)} {name} for {len(shown)} images.")

    columns = min(columns, len(shown))
    rows = math.ceil(len(shown) / columns)
    with _figure(1.05 * columns, (1.05 if titles is None else 1.3) * rows, path) as figure:
        for i, image in enumerate(shown):
            axes = figure.add_subplot(rows, columns, i + 1)
            axes.imshow(image)
            axes.set_axis_off()
            if titles is not None:
                axes.set_title(str(titles[i]), size=8, c="black" if colors is None else colors[i])
    return figure
