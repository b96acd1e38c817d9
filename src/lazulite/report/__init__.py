"""Ways to look at a model and its training: plots, a table of layers, and TensorBoard."""

from lazulite.report.grids import make_grid, save_image
from lazulite.report.layers import Summary, summary
from lazulite.report.plots import plot_confusion_matrix, plot_history, plot_images
from lazulite.report.tensorboard import SummaryWriter

__all__ = [
    "Summary",
    "SummaryWriter",
    "make_grid",
    "plot_confusion_matrix",
    "plot_history",
    "plot_images",
    "save_image",
    "summary",
]
