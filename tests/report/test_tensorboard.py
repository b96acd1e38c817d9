"""Event files, read back with TensorBoard's own reader."""

import io

import numpy as np
import pytest
from google.protobuf import text_format
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.projector import ProjectorConfig

import lazulite as lz
from lazulite import nn
from lazulite.report import SummaryWriter

pytestmark = pytest.mark.usefixtures("interpreter")


@pytest.fixture
def writer(tmp_path):
    with SummaryWriter(tmp_path / "run") as writer:
        yield writer


def read(writer):
    """What is on disk now, while the writer is still open."""
    return EventAccumulator(writer.log_dir).Reload()


def test_scalars(writer):
    for step, value in enumerate([2, np.float64(0.5), lz.ones(1, requires_grad=True) / 4]):
        writer.add_scalar("loss/größe", value, np.int64(step), walltime=7)
    events = read(writer).Scalars("loss/größe")
    assert [(e.step, e.value, e.wall_time) for e in events] == [
        (0, 2, 7),
        (1, 0.5, 7),
        (2, 0.25, 7),
    ]
    with pytest.raises(ValueError, match="'loss' needs one number"):
        writer.add_scalar("loss", lz.ones(2))


def test_images(writer):
    images = np.random.default_rng(0).integers(256, size=(9, 3, 4, 5), dtype=np.uint8)
    writer.add_image("one", images[0].transpose(1, 2, 0), 3, dataformats="HWC")
    writer.add_images("nine", lz.tensor(images) / 255)

    def decoded(tag):
        [event] = read(writer).Images(tag)
        return np.array(Image.open(io.BytesIO(event.encoded_image_string))).transpose(2, 0, 1)

    assert_array_equal(decoded("one"), images[0])
    assert decoded("nine").shape == (3, 8, 40)
    assert_array_equal(decoded("nine")[:, :4, 5:10], images[1])
    assert_array_equal(decoded("nine")[:, 4:, :5], images[8])


@pytest.mark.parametrize("bins", ["tensorflow", "auto", 5])
@pytest.mark.parametrize("values", [[-1.5, 0, 2, 2], [0, 0], [-1e30, 1e25]])
def test_histograms(writer, values, bins):
    writer.add_histogram("weights", lz.tensor([*values, np.nan]), 1, bins)
    histogram = read(writer).Histograms("weights")[0].histogram_value
    assert sum(histogram.bucket) == histogram.num == len(values)
    expected = [min(values), max(values), sum(values)]
    assert_allclose([histogram.min, histogram.max, histogram.sum], expected, rtol=1e-6)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = [nn.Sequential(nn.Linear(3))]

    def forward(self, x, y):
        [block] = self.blocks
        return x + block(block(y))


def test_the_graph_is_nested_by_module(writer):
    writer.add_graph(Residual(), (np.ones((2, 3), np.float32), lz.ones(4, 3)[:2]))
    nodes = {node.name: node for node in read(writer).Graph().node}
    box = "Residual/Sequential[blocks.0]/Linear[0]"
    weights = [f"{box}/weight", f"{box}/bias"]
    assert {name: list(node.input) for name, node in nodes.items()} == {
        **{name: [] for name in ("input", "input_1", *weights)},
        f"{box}/linear": ["input_1", *weights],
        f"{box}/linear_1": [f"{box}/linear", *weights],
        "Residual/add": ["input", f"{box}/linear_1"],
        "output": ["Residual/add"],
    }
    [shape] = nodes["Residual/add"].attr["_output_shapes"].list.shape
    assert [dim.size for dim in shape.dim] == [2, 3]


def test_a_second_writer_keeps_the_first_ones_events(writer):
    writer.add_scalar("x", 1, 1)
    with SummaryWriter(writer.log_dir) as second:
        second.add_scalar("x", 2, 2)
    assert [event.value for event in read(writer).Scalars("x")] == [1, 2]


def test_the_default_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    SummaryWriter(comment="-wide").close()
    assert len(list(tmp_path.glob("runs/*-wide/events.out.tfevents.*"))) == 1


def test_a_closed_writer_goes_on_and_a_later_one_can_purge(writer):
    for step in range(3):
        writer.add_scalar("x", step, step)
        writer.close()
    with SummaryWriter(writer.log_dir, purge_step=2) as resumed:
        resumed.add_scalar("x", 9, 2)
    assert [event.value for event in read(writer).Scalars("x")] == [0, 1, 9]


def test_curves_and_settings_get_folders_of_their_own(writer):
    writer.add_scalars("loss/all", {"train": 1, "test": lz.tensor(2.0)}, 5)
    writer.add_hparams({"lr": np.float32(0.5), "net": "mlp"}, {"best": lz.tensor(3.0)}, None, "one")
    for folder, tag, value in [("loss_all_test", "loss/all", 2), ("one", "best", 3)]:
        events = EventAccumulator(f"{writer.log_dir}/{folder}").Reload()
        assert [event.value for event in events.Scalars(tag)] == [value]
    assert b"mlp" in events.SummaryMetadata("_hparams_/session_start_info").plugin_data.content


def test_text_figures_sound_and_precision_curves(writer):
    writer.add_text("note", "größe")
    writer.add_figure("plot", Figure((2, 1), 50), close=False)
    writer.add_audio("sound", lz.zeros(1, 80), sample_rate=8000)
    writer.add_pr_curve("curve", lz.tensor([0, 1, 1]), lz.tensor([0.1, 0.4, 0.9]), num_thresholds=3)
    events = read(writer)
    assert events.Tensors("note/text_summary")[0].tensor_proto.string_val == ["größe".encode()]
    assert (events.Images("plot")[0].width, events.Audio("sound")[0].length_frames) == (100, 80)
    assert events.Tensors("curve")[0].tensor_proto.float_val[:3] == [2, 1, 0]


def test_an_embedding(writer, tmp_path):
    writer.add_embedding(lz.eye(3), ["a\tb", "c\nd", " "], lz.ones(3, 1, 2, 2), 7, '../"x"')
    config = ProjectorConfig()
    text_format.Parse((tmp_path / "run/projector_config.pbtxt").read_text(), config)
    [found] = config.embeddings
    assert found.tensor_name == '../"x":00007'
    assert_array_equal(np.loadtxt(tmp_path / "run" / found.tensor_path), np.eye(3))
    assert (tmp_path / "run" / found.metadata_path).read_text() == "a b\nc d\n' '\n"
    assert Image.open(tmp_path / "run" / found.sprite.image_path).size == (4, 4)


def test_a_grid_of_images(tmp_path):
    images = lz.tensor([-1.0, 0, 1]).reshape(3, 1, 1, 1)
    lz.report.save_image(images, tmp_path / "grid.png", nrow=2, padding=0, normalize=True)
    assert_array_equal(Image.open(tmp_path / "grid.png").convert("L"), [[0, 128], [255, 0]])
