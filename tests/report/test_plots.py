"""Plots hold the values that they were given."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import lazulite as lz
from lazulite.report import plot_confusion_matrix, plot_history, plot_images
from lazulite.report.images import pixels, tiled


def test_history_has_a_panel_for_each_quantity(tmp_path):
    curves = {"loss": [3, 2], "accuracy": [0.1, 0.2], "val_loss": [4, np.nan]}
    loss, accuracy = plot_history(curves, tmp_path / "curves.png").axes
    assert (loss.get_title(), accuracy.get_title()) == ("loss", "accuracy")
    assert [line.get_label() for line in loss.lines] == ["training", "validation"]
    assert_array_equal(loss.lines[1].get_xydata(), [[1, 4], [2, np.nan]])
    assert_array_equal(accuracy.lines[0].get_ydata(), [0.1, 0.2])
    with Image.open(tmp_path / "curves.png") as image:
        assert image.format == "PNG"


def test_without_a_path_the_figure_is_pyplots(monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    from matplotlib import pyplot

    assert plot_history({"loss": [1]}) is pyplot.gcf()
    pyplot.close("all")


def test_a_notebook_stays_interactive_after_its_first_plot(tmp_path):
    (tmp_path / "inline.py").write_text(
        "import matplotlib\n"
        "from matplotlib.backends.backend_agg import FigureCanvas\n"
        "matplotlib.interactive(True)\n"
    )
    script = (
        "import matplotlib, lazulite.report as report; matplotlib.use('module://inline');"
        "report.plot_history({'loss': [1]}); print(matplotlib.is_interactive())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path).strip() == b"True"


def test_confusion_matrix_shows_counts_and_keeps_names_as_text(tmp_path):
    names = [r"$\nonsense$", "<b>&", "absent"]
    matrix = lz.tensor([[3, 1, 0], [0, 1234567, 0], [0, 0, 0]])
    [axes] = plot_confusion_matrix(matrix, names, tmp_path / "matrix.svg").axes
    assert [label.get_text() for label in axes.get_yticklabels()] == names
    assert [text.get_text() for text in axes.texts][:5] == ["3", "1", "0", "0", "1234567"]
    assert axes.texts[1].get_position() == (1, 0)  # true 0, predicted 1
    assert_allclose(axes.images[0].get_array(), [[0.75, 0.25, 0], [0, 1, 0], [0, 0, 0]])
    assert "<b>" not in (tmp_path / "matrix.svg").read_text("utf-8")


def test_images_are_drawn_under_their_titles(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(3, 3, 4, 5), dtype=np.uint8)
    figure = plot_images(lz.tensor(images) / 255, "abc", tmp_path / "grid.png", columns=2)
    assert [axes.get_title() for axes in figure.axes] == ["a", "b", "c"]
    assert_array_equal(figure.axes[2].images[0].get_array(), images[2].transpose(1, 2, 0))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([0.2, 0.4], [51, 102]),
        ([3, 200], [3, 200]),
        ([True, False], [255, 0]),
        ([-1.0, 0.0, 4.0], [0, 51, 255]),
        ([0, 65535], [0, 255]),
        ([np.nan, np.inf, -np.inf, 0.2], [0, 255, 0, 51]),
    ],
)
def test_no_pixel_wraps_around(values, expected):
    assert pixels([values], "HW")[0, 0].tolist() == [[value] * 3 for value in expected]


def test_tiles_go_row_by_row():
    images = np.arange(1, 7).reshape(3, 1, 2, 1)
    assert tiled(images, 2)[..., 0].tolist() == [[1, 2, 3, 4], [5, 6, 0, 0]]


@pytest.mark.parametrize(
    ("draw", "cause"),
    [
        (lambda: plot_history({"loss": []}), "no epoch"),
        (lambda: plot_confusion_matrix(np.ones((2, 3))), "square"),
        (lambda: plot_confusion_matrix(np.ones((2, 2)), ["a"]), "1 names for 2"),
        (lambda: plot_images(np.ones((2, 8, 8, 3))), "as NCHW this has 8"),
        (lambda: plot_images(np.ones((2, 8, 8))), r"shape is \(2, 8, 8\)"),
        (lambda: plot_images(np.ones((2, 8, 8)), dataformats="HHW"), "once each"),
        (lambda: plot_images(np.ones((2, 1, 8, 8)), ["a"]), "1 titles for 2"),
        (lambda: plot_images(np.ones((999, 1, 1, 1))), "not 999"),
    ],
)
def test_a_mistake_is_named(draw, cause):
    with pytest.raises(ValueError, match=cause):
        draw()


def test_extras_are_imported_on_first_use():
    code = (
        f"import sys; sys.path[:] = {sys.path!r}; import lazulite.report;"
        "sys.exit('matplotlib' in sys.modules or 'tensorboardX' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
